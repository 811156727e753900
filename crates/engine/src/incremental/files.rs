//! `incremental: {files: once}`.

use std::collections::BTreeMap;
use std::hash::Hasher;
use std::io::BufRead;
use std::sync::Arc;

use anabranch_pipeline::Diagnostic;
use serde::{Deserialize, Serialize};
use twox_hash::XxHash3_64;

use super::{Incremental, Position, misfit};
use crate::columns::{names, resolve};
use crate::error::{AtPath, Result};
use crate::formats::files::InputFile;
use crate::formats::{Format, Inspected};
use crate::plan::StepPlanner;
use crate::storage::{Stamp, is_object};

/// A file as it was when it was loaded.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Loaded {
    stamp: Stamp,
    /// That of its bytes, by which one that was only touched or copied is known again. An object's stamp does that.
    hash: Option<u64>,
}

impl Incremental {
    /// Those of the `files` of `pattern` that have not been loaded. There are none until the cursors are known.
    pub(crate) fn new_files(
        &self,
        step: &mut StepPlanner<'_, '_>,
        pattern: &str,
        files: &[Arc<InputFile>],
    ) -> Result<Vec<Arc<InputFile>>> {
        let (name, position) = self.enrol(step, pattern)?;
        let mut loaded = match position {
            Some(Position::Files(loaded)) => loaded.clone(),
            Some(Position::Column(_)) => return Err(misfit(&name, "it follows a column").into()),
            None => BTreeMap::new(),
        };
        if step.blueprint.cursors.is_none() {
            return Ok(Vec::new());
        }
        let new = files.iter().filter(|file| !loaded.contains_key(&file.name)).cloned().collect();
        if step.is_on_worker() {
            return Ok(new);
        }
        for file in files {
            if loaded.get(&file.name).is_some_and(|known| known.stamp == file.stamp) {
                continue;
            }
            let hash = (!is_object(&file.path)).then(|| hash_of(file)).transpose()?;
            let known = loaded.insert(file.name.clone(), Loaded { stamp: file.stamp.clone(), hash });
            if known.is_some_and(|known| hash.is_none() || known.hash != hash) {
                let help =
                    "put new rows in a file of a new name, or load everything again after `anabranch cursor reset`";
                return Err(Diagnostic::new(format!("{} has changed since it was loaded", file.name))
                    .help(help)
                    .into());
            }
        }
        if let Some(reading) = step.readings.last_mut() {
            reading.next = Some(Position::Files(loaded));
        }
        Ok(new)
    }
}

/// The columns of the `new` files, or of the last of `all` if none is new.
///
/// Inferred types come from `all`, so that they do not change with each day's values. That takes only a sample, and is
/// given up once the header has gained a column.
pub(crate) fn inspect(
    new: &[Arc<InputFile>],
    all: &[Arc<InputFile>],
    format: Format,
    inspect: impl Fn(&[Arc<InputFile>]) -> Result<Inspected>,
) -> Result<Inspected> {
    let latest = inspect(if new.is_empty() { &all[all.len().saturating_sub(1)..] } else { new });
    if !format.is_inferred() {
        return latest;
    }
    let has_gained = |old: &Inspected, latest: &Inspected| {
        format.is_grid() && names(&latest.schema).any(|name| resolve(name, names(&old.schema)).is_err())
    };
    match (inspect(all), latest) {
        (Ok(old), Ok(latest)) if has_gained(&old, &latest) => Ok(latest),
        (Err(_), Ok(latest)) => Ok(latest),
        (old, _) => old,
    }
}

fn hash_of(file: &InputFile) -> Result<u64> {
    let (mut bytes, mut hasher) = (std::io::BufReader::with_capacity(1 << 20, file.open()?), XxHash3_64::new());
    while let block @ [_, ..] = bytes.fill_buf().at_path(&file.name)? {
        hasher.write(block);
        let length = block.len();
        bytes.consume(length);
    }
    Ok(hasher.finish())
}
