//! The record from which another run can finish a commit.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::{disk, folder};
use crate::Registry;
use crate::error::{AtPath, Error, Result};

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
    #[serde(flatten)]
    method: Method,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
enum Method {
    /// A rename of the content that has this inode. That leaves an old folder in its place, which this tells apart.
    Inode(u64),
    /// A call of the publisher that has this name.
    Publisher(String),
}

impl Entry {
    pub fn renaming(staging: &Path, target: &Path) -> Result<Self> {
        let inode = fs::metadata(staging.join(DATA)).at_path(target)?.ino();
        Ok(Self { staging: staging.to_owned(), target: target.to_owned(), method: Method::Inode(inode) })
    }

    pub fn calling(publisher: &str, staging: &Path, target: &Path) -> Self {
        Self { staging: staging.to_owned(), target: target.to_owned(), method: Method::Publisher(publisher.to_owned()) }
    }

    /// Does nothing if it has been done.
    fn publish(&self, registry: &Registry) -> Result<()> {
        let data = self.staging.join(DATA);
        let inode = match &self.method {
            Method::Inode(inode) => *inode,
            Method::Publisher(name) => return registry.publisher_named(name)?(&data, &self.target),
        };
        if fs::metadata(&data).is_ok_and(|found| found.ino() == inode) {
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

    /// Publishes each entry, after a call of `fence`. A program that heeds none of our locks may have changed a target
    /// since the commit was decided, so that its entry can never be published. Then the answer says how.
    pub fn publish(&self, registry: &Registry, fence: impl Fn() -> Result<()>) -> Result<Option<String>> {
        let mut stale = None;
        for entry in &self.entries {
            match fence().and_then(|()| entry.publish(registry)) {
                Err(Error::Stale(cause)) => stale = Some(cause),
                other => other?,
            }
        }
        Ok(stale)
    }

    pub fn is_decided(&self) -> bool {
        self.entries.first().is_some_and(|first| first.staging.join(FILE).exists())
    }
}
