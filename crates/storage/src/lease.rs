//! Temporary folders that a later run can tell from a live run's.
//!
//! The owner holds a lock on the folder itself. The kernel releases it however the process ends, so
//! a folder that can be locked has been abandoned. In a bucket, a [`ObjectLease`] stands for the
//! lock.

use std::fs::{self, File, TryLockError};
use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use anabranch_core::{AtPath, Monitor, Result};

use crate::object_lease::ObjectLease;
use crate::path::is_object;
use crate::s3::Object;
use crate::upload::Upload;

const LEASE_OBJECT: &str = "held";

pub struct Lease {
    path: PathBuf,
    hold: Hold,
}

enum Hold {
    Lock { _folder: File },
    ObjectLease(ObjectLease),
}

impl Lease {
    /// Creates a folder in `parent`, named `prefix` and a unique suffix.
    pub fn create(parent: &Path, prefix: &str) -> Result<Self> {
        loop {
            let path = parent.join(format!("{prefix}{}", uuid::Uuid::new_v4().simple()));
            if !is_object(parent) {
                fs::create_dir(&path).at_path(parent)?;
            }
            // Another run's sweep can take the folder in the instant before it is locked.
            if let Some(lease) = Self::take(&path)? {
                return Ok(lease);
            }
        }
    }

    /// Takes over a folder, unless it is gone or its owner lives.
    pub fn take(path: &Path) -> Result<Option<Self>> {
        Self::acquire(path, File::try_lock, ObjectLease::take)
    }

    /// Takes over a folder once its owner has let go, unless it is gone.
    pub fn wait_for(path: &Path) -> Result<Option<Self>> {
        Self::acquire(
            path,
            |folder| folder.lock().map_err(TryLockError::Error),
            |at| ObjectLease::wait_for(at, &Monitor::default()).map(Some),
        )
    }

    fn acquire(
        path: &Path,
        lock: fn(&File) -> Result<(), TryLockError>,
        light: fn(&Path) -> Result<Option<ObjectLease>>,
    ) -> Result<Option<Self>> {
        let lease = |hold| Self {
            path: path.to_owned(),
            hold,
        };
        if is_object(path) {
            return Ok(light(&path.join(LEASE_OBJECT))?
                .map(Hold::ObjectLease)
                .map(lease));
        }
        let folder = match File::open(path) {
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(None),
            opened => opened.at_path(path)?,
        };
        match lock(&folder) {
            Ok(()) => Ok(path.is_dir().then(|| lease(Hold::Lock { _folder: folder }))),
            Err(TryLockError::WouldBlock) => Ok(None),
            Err(TryLockError::Error(error)) => Err(error).at_path(path),
        }
    }

    /// The folders that [`Lease::create`] has made in `parent` with this prefix.
    pub fn existing(parent: &Path, prefix: &str) -> Result<Vec<PathBuf>> {
        let is_ours = |name: &String| {
            name.strip_prefix(prefix)
                .is_some_and(|id| uuid::Uuid::try_parse(id).is_ok())
        };
        Ok(crate::files::names_in(parent)?
            .into_iter()
            .filter(is_ours)
            .map(|name| parent.join(name))
            .collect())
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    /// Fails if another run has taken it over, and may have removed a part of it.
    pub fn check(&self) -> Result<()> {
        if let Hold::ObjectLease(object_lease) = &self.hold {
            object_lease.check()
        } else {
            Ok(())
        }
    }

    pub fn remove(&self) -> Result<()> {
        let Some(folder) = Object::at(&self.path)? else {
            return fs::remove_dir_all(&self.path).at_path(&self.path);
        };
        Upload::all(&self.path)?
            .iter()
            .try_for_each(Upload::abort)?;
        folder.delete_below(folder.descendants()?.iter().map(|(path, _)| path))
    }
}
