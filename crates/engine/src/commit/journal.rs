//! The record from which another run can finish a commit.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::{disk, folder};
use crate::error::{AtPath, Result};

const FILE: &str = "journal";
const VERSION: u32 = 1;
/// What a staging folder calls the target's next content.
pub(super) const DATA: &str = "data";

/// A stored format. Each staging folder of a commit gets a copy, and the commit is decided once the first has it.
#[derive(Serialize, Deserialize)]
pub(super) struct Journal {
    version: u32,
    pub run_id: String,
    pub pipeline: String,
    /// In the order of publishing.
    pub entries: Vec<Entry>,
}

#[derive(Serialize, Deserialize)]
pub(super) struct Entry {
    pub staging: PathBuf,
    pub target: PathBuf,
    /// That of the new content. Publishing a folder leaves the old one in its place, which this tells apart.
    inode: u64,
}

impl Entry {
    pub fn new(staging: &Path, target: &Path) -> Result<Self> {
        let inode = fs::metadata(staging.join(DATA)).at_path(target)?.ino();
        Ok(Self { staging: staging.to_owned(), target: target.to_owned(), inode })
    }

    /// Does nothing if it has been done.
    pub fn publish(&self) -> Result<()> {
        let data = self.staging.join(DATA);
        if fs::metadata(&data).is_ok_and(|found| found.ino() == self.inode) {
            disk::replace(&data, &self.target)?;
        }
        if data.is_dir() {
            folder::rescue(&data, &self.target)?;
            // Once its manifest has been removed, all of the old folder would seem worth rescuing.
            disk::replace(&data, &self.staging.join("replaced"))?;
        }
        Ok(())
    }
}

impl Journal {
    pub fn new(run_id: &str, pipeline: &str, entries: Vec<Entry>) -> Self {
        Self { version: VERSION, run_id: run_id.to_owned(), pipeline: pipeline.to_owned(), entries }
    }

    pub fn read(staging: &Path) -> Result<Option<Self>> {
        let mut journal: Option<Self> = disk::read_versioned(&staging.join(FILE), VERSION)?;
        journal.iter_mut().for_each(|journal| journal.follow(staging));
        Ok(journal)
    }

    /// Corrects the paths if a folder above `staging` has been moved, or is mounted elsewhere.
    fn follow(&mut self, staging: &Path) {
        let Some(own) = self.entries.iter().find(|entry| entry.staging.file_name() == staging.file_name()) else {
            return;
        };
        let written = own.staging.clone();
        let Some((old, new)) =
            written.ancestors().zip(staging.ancestors()).find(|(old, new)| old.file_name() != new.file_name())
        else {
            return;
        };
        for path in self.entries.iter_mut().flat_map(|entry| [&mut entry.staging, &mut entry.target]) {
            if let Ok(below) = path.strip_prefix(old) {
                *path = new.join(below);
            }
        }
    }

    /// Leaves a whole copy in `staging`, or none.
    pub fn write(&self, staging: &Path) -> Result<()> {
        let draft = staging.join("journal.draft");
        fs::write(&draft, serde_json::to_vec(self).at_path(&draft)?).at_path(&draft)?;
        disk::sync(&draft)?;
        disk::replace(&draft, &staging.join(FILE))
    }

    pub fn is_decided(&self) -> bool {
        self.entries.first().is_some_and(|first| first.staging.join(FILE).exists())
    }
}
