//! Lets one run at a time commit in a folder.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::io::{self, ErrorKind};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use crate::error::{AtPath, Result};

/// The lock is on an empty folder of our own, because the user may hold the one above it with `flock`.
const NAME: &str = ".anabranch-lock";

pub struct Lock {
    path: PathBuf,
    _held: File,
}

impl Lock {
    /// Waits for those of `folders` that exist. All runs take them in one order, so none deadlocks.
    pub(super) fn all<'a>(folders: impl Iterator<Item = &'a Path>) -> Result<Vec<Self>> {
        let folders: BTreeSet<&Path> = folders.filter(|folder| folder.is_dir()).collect();
        folders.into_iter().map(|folder| Self::one(folder.join(NAME)).at_path(folder)).collect()
    }

    fn one(path: PathBuf) -> io::Result<Self> {
        // Each holder removes it, so the one that was waited for may be gone.
        loop {
            fs::create_dir(&path)
                .or_else(|error| if error.kind() == ErrorKind::AlreadyExists { Ok(()) } else { Err(error) })?;
            let held = match File::open(&path) {
                Err(error) if error.kind() == ErrorKind::NotFound => continue,
                opened => opened?,
            };
            held.lock()?;
            if fs::metadata(&path).map(|found| found.ino()).ok() == Some(held.metadata()?.ino()) {
                return Ok(Self { path, _held: held });
            }
        }
    }
}

impl Drop for Lock {
    fn drop(&mut self) {
        // If it stays, the next run takes it over.
        fs::remove_dir(&self.path).ok();
    }
}
