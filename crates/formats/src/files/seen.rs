//! What a job has seen of its sources' files, by which it tells a failure that another start can
//! get past.
//!
//! A read of a file that has changed fails, in the words of whichever library or worker met it. The
//! job does not go by those words: it looks at the files again.

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anabranch_core::{Error, Result};
use anabranch_storage::{Object, Snapshot, Stamp, Tolerance};
use parking_lot::Mutex;

use super::{InputFile, never_at_rest};

/// After so many changes, a job reports the failure as it is.
const MAX_CHANGES: usize = 40;

#[derive(Default)]
pub struct SeenFiles(Mutex<Seen>);

#[derive(Default)]
struct Seen {
    /// The last of each file on disk, in any plan.
    snapshots: HashMap<PathBuf, Arc<Snapshot>>,
    /// The listings of the last plan.
    listings: Vec<Listed>,
    /// While a plan is being made, the version of each file and folder that its steps have listed.
    versions: Option<HashMap<PathBuf, String>>,
    /// Whether two steps of that plan have met different versions.
    is_torn: bool,
    changes: usize,
}

struct Listed {
    /// The folder in a bucket that holds the files, if they were found by listing it.
    root: Option<PathBuf>,
    files: Vec<Arc<InputFile>>,
}

impl SeenFiles {
    /// The result of `plan`, which is called again if it `has_failed` and a file has changed
    /// meanwhile.
    pub fn while_planning<T>(&self, plan: impl Fn() -> T, has_failed: impl Fn(&T) -> bool) -> T {
        loop {
            let mut seen = self.0.lock();
            seen.listings.clear();
            seen.versions = Some(HashMap::new());
            seen.is_torn = false;
            drop(seen);
            let planned = plan();
            self.0.lock().versions = None;
            if !has_failed(&planned) || !self.have_changed() {
                return planned;
            }
        }
    }

    /// Makes the `error` of the last plan's tasks start the run again, if a file has changed since
    /// it was listed.
    pub fn blame(&self, error: Error) -> Error {
        match error {
            Error::Step { .. } | Error::User(_) if self.have_changed() => {
                Error::conflict(error.to_string())
            }
            other => other,
        }
    }

    fn have_changed(&self) -> bool {
        let mut seen = self.0.lock();
        let have_changed = seen.changes < MAX_CHANGES
            && (seen.is_torn
                || seen
                    .listings
                    .iter()
                    .any(|listed| listed.has_changed().unwrap_or(false)));
        seen.changes += usize::from(have_changed);
        have_changed
    }

    pub(super) fn snapshot(
        &self,
        path: &Path,
        tolerance: Tolerance,
    ) -> std::io::Result<Arc<Snapshot>> {
        let snapshots = &mut self.0.lock().snapshots;
        let snapshot = Snapshot::take(path, tolerance, snapshots.get(path))?;
        snapshots.insert(path.to_owned(), snapshot.clone());
        Ok(snapshot)
    }

    /// Notes the `files` of `pattern`, and the `commits` of the folders that they are in. Fails if
    /// another step of the same plan has seen another version of any.
    pub(super) fn note(
        &self,
        pattern: &str,
        root: Option<&Path>,
        files: &[Arc<InputFile>],
        commits: impl IntoIterator<Item = (PathBuf, String)>,
    ) -> Result<()> {
        let seen = &mut *self.0.lock();
        seen.listings.push(Listed {
            root: root.map(Path::to_owned),
            files: files.to_vec(),
        });
        let Some(versions) = &mut seen.versions else {
            return Ok(());
        };
        let mut found = files
            .iter()
            .map(|file| (file.path.clone(), file.stamp.version.clone()))
            .chain(commits);
        if found.any(|(path, version)| {
            *versions.entry(path).or_insert_with(|| version.clone()) != version
        }) {
            seen.is_torn = true;
            return Err(never_at_rest(pattern));
        }
        Ok(())
    }
}

impl Listed {
    fn has_changed(&self) -> Result<bool> {
        if let Some(root) = &self.root {
            let objects = Object::new(root)?.descendants()?.into_iter();
            let stamps: HashMap<PathBuf, Stamp> = objects
                .map(|(below, stamp)| (root.join(below), stamp))
                .collect();
            return Ok(self
                .files
                .iter()
                .any(|file| stamps.get(&file.path) != Some(&file.stamp)));
        }
        for file in &self.files {
            let is_current = match &file.snapshot {
                Some(snapshot) => snapshot.is_current(&file.path),
                None if anabranch_storage::is_object(&file.path) => {
                    anabranch_storage::stamp(&file.path)?.as_ref() == Some(&file.stamp)
                }
                None => true,
            };
            if !is_current {
                return Ok(true);
            }
        }
        Ok(false)
    }
}
