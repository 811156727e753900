//! Lets one run at a time commit in a folder, or to a table of a site.

use std::collections::BTreeSet;
use std::fs::{self, File, TryLockError};
use std::io::{self, ErrorKind};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use itertools::Itertools;

use super::Site;
use crate::Monitor;
use crate::error::{AtPath, Result};
use crate::storage::{Beacon, is_object};

/// The lock is on an empty folder of our own, because the user may hold the one above it with `flock`.
const NAME: &str = ".anabranch-lock";
/// How often a run asks again for a site's lock.
pub const POLL: Duration = Duration::from_millis(50);

/// All that one commit holds.
#[derive(Default)]
pub(super) struct Locks {
    folders: Vec<FolderLock>,
    buckets: Vec<Beacon>,
    sites: Vec<Arc<dyn Site>>,
}

impl Locks {
    /// Waits for `sites`, and for those of `folders` that exist. All runs take them in one order, so none deadlocks.
    pub fn take(folders: impl Iterator<Item = PathBuf>, sites: &[Arc<dyn Site>], monitor: &Monitor) -> Result<Self> {
        let mut locks = Self::default();
        for folder in folders.collect::<BTreeSet<_>>() {
            if is_object(&folder) {
                locks.buckets.push(Beacon::wait_for(&folder.join(NAME))?);
            } else if folder.is_dir() {
                let wait = |held: &File| held.lock().map_err(TryLockError::Error);
                locks.folders.extend(FolderLock::acquire(&folder.join(NAME), wait).at_path(&folder)?);
            }
        }
        for site in sites.iter().sorted_by_key(|site| site.address()) {
            locks.sites.push(site.clone());
            while !site.try_lock()? {
                monitor.check_is_wanted()?;
                std::thread::sleep(POLL);
            }
        }
        Ok(locks)
    }

    /// Fails if one has been taken over.
    pub fn check(&self) -> Result<()> {
        self.buckets.iter().try_for_each(Beacon::check)
    }
}

impl Drop for Locks {
    fn drop(&mut self) {
        self.sites.iter().for_each(|site| site.unlock());
    }
}

/// A lock on an empty folder, which is there only while it is held.
pub struct FolderLock {
    path: PathBuf,
    _held: File,
}

impl FolderLock {
    /// `None` if another holds it.
    pub fn take(path: &Path) -> Result<Option<Self>> {
        Self::acquire(path, File::try_lock).at_path(path)
    }

    fn acquire(path: &Path, lock: fn(&File) -> Result<(), TryLockError>) -> io::Result<Option<Self>> {
        // Each holder removes it, so the one that was waited for may be gone.
        loop {
            fs::create_dir(path)
                .or_else(|error| if error.kind() == ErrorKind::AlreadyExists { Ok(()) } else { Err(error) })?;
            let held = match File::open(path) {
                Err(error) if error.kind() == ErrorKind::NotFound => continue,
                opened => opened?,
            };
            match lock(&held) {
                Err(TryLockError::WouldBlock) => return Ok(None),
                locked => locked?,
            }
            if fs::metadata(path).map(|found| found.ino()).ok() == Some(held.metadata()?.ino()) {
                return Ok(Some(Self { path: path.to_owned(), _held: held }));
            }
        }
    }
}

impl Drop for FolderLock {
    fn drop(&mut self) {
        // If it stays, the next run takes it over.
        fs::remove_dir(&self.path).ok();
    }
}
