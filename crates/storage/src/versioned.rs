//! JSON that carries the version of its stored format.

use std::path::Path;

use anabranch_core::{AtPath, Error, Result};
use anabranch_pipeline::Diagnostic;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::files::read;

/// A JSON file that has a `version`, or `None` if there is no file.
pub fn read_versioned<T: DeserializeOwned>(path: &Path, known: u32) -> Result<Option<T>> {
    read(path)?
        .map(|bytes| decode_versioned(&bytes, known, &path.display().to_string()))
        .transpose()
}

/// JSON that has a `version`. Messages call it `name`.
pub fn decode_versioned<T: DeserializeOwned>(json: &[u8], known: u32, name: &str) -> Result<T> {
    #[derive(Deserialize)]
    struct Versioned {
        version: u32,
    }
    if serde_json::from_slice::<Versioned>(json)
        .at_path(name)?
        .version
        > known
    {
        return Err(
            Diagnostic::new(format!("{name} was written by a later release"))
                .help("upgrade Anabranch")
                .into(),
        );
    }
    serde_json::from_slice(json).at_path(name)
}

pub fn to_json(value: &impl Serialize) -> Result<String> {
    serde_json::to_string(value).map_err(|error| Error::user(error.to_string()))
}
