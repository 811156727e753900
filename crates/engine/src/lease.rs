//! Temporary folders that a later run can tell from a live run's.
//!
//! The owner holds a lock on the folder itself. The kernel releases it however the process ends, so a folder that can
//! be locked has been abandoned.

use std::fs::{self, File, TryLockError};
use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use crate::error::{AtPath, Result};

#[derive(Debug)]
pub(crate) struct Lease {
    path: PathBuf,
    _lock: File,
}

impl Lease {
    /// Creates a folder in `parent`, named `prefix` and a unique suffix.
    pub fn create(parent: &Path, prefix: &str) -> Result<Self> {
        loop {
            let path = parent.join(format!("{prefix}{}", uuid::Uuid::new_v4().simple()));
            fs::create_dir(&path).at_path(parent)?;
            // Another run's sweep can take the folder in the instant before it is locked.
            if let Some(lease) = Self::take(&path)? {
                return Ok(lease);
            }
        }
    }

    /// Takes over a folder, unless it is gone or its owner lives.
    pub fn take(path: &Path) -> Result<Option<Self>> {
        Self::acquire(path, File::try_lock)
    }

    /// Takes over a folder once its owner has let go, unless it is gone.
    pub fn wait_for(path: &Path) -> Result<Option<Self>> {
        Self::acquire(path, |folder| folder.lock().map_err(TryLockError::Error))
    }

    fn acquire(path: &Path, lock: fn(&File) -> Result<(), TryLockError>) -> Result<Option<Self>> {
        let folder = match File::open(path) {
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(None),
            opened => opened.at_path(path)?,
        };
        match lock(&folder) {
            Ok(()) => Ok(path.is_dir().then(|| Self { path: path.to_owned(), _lock: folder })),
            Err(TryLockError::WouldBlock) => Ok(None),
            Err(TryLockError::Error(error)) => Err(error).at_path(path),
        }
    }

    /// The folders that [`Lease::create`] has made in `parent` with this prefix.
    pub fn existing(parent: &Path, prefix: &str) -> Result<Vec<PathBuf>> {
        let mut found = Vec::new();
        for entry in fs::read_dir(parent).at_path(parent)? {
            let entry = entry.at_path(parent)?;
            let name = entry.file_name();
            let suffix = name.to_str().and_then(|name| name.strip_prefix(prefix));
            if suffix.is_some_and(|suffix| uuid::Uuid::try_parse(suffix).is_ok()) {
                found.push(entry.path());
            }
        }
        Ok(found)
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    pub fn remove(&self) -> Result<()> {
        fs::remove_dir_all(&self.path).at_path(&self.path)
    }
}
