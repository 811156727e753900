//! Paths, which may be `s3://` URLs, and the stamp that tells one version of a file from another.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Component, Path, PathBuf};

use serde::{Deserialize, Serialize};

/// One state of a file.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Stamp {
    pub bytes: u64,
    /// When a file on disk was last written, or an object's ETag.
    pub version: String,
}

impl From<&fs::Metadata> for Stamp {
    fn from(found: &fs::Metadata) -> Self {
        Self {
            bytes: found.len(),
            version: format!("{}.{:09}", found.mtime(), found.mtime_nsec()),
        }
    }
}

pub fn is_object(path: &Path) -> bool {
    path.as_os_str()
        .as_encoded_bytes()
        .starts_with(SCHEME.as_bytes())
}

/// The canonical form of a path whose last parts may not exist yet.
pub fn real_path(path: &Path) -> std::io::Result<PathBuf> {
    if is_object(path) {
        return Ok(path.to_owned());
    }
    let mut real = PathBuf::new();
    for component in std::path::absolute(path)?.components() {
        match component {
            Component::ParentDir => drop(real.pop()),
            other => real.push(other),
        }
        if real.is_symlink() {
            real = real.canonicalize()?;
        }
    }
    Ok(real)
}

pub fn parent(path: &Path) -> &Path {
    path.parent().unwrap_or(path)
}

pub(crate) const SCHEME: &str = "s3://";
