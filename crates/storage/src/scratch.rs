//! A job's temporary folder, which is made when it is first needed and is open to its owner alone.

use std::collections::HashMap;
use std::fs::{self, File, Permissions};
use std::io::Read;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf, absolute};

use anabranch_core::{AtPath, OrLog, Result};
use parking_lot::Mutex;

use crate::lease::Lease;

const PREFIX: &str = "anabranch-scratch-";

pub struct Scratch {
    parent: PathBuf,
    lease: Mutex<Option<Lease>>,
    /// The copies of streams that can be read only once.
    spooled: Mutex<HashMap<PathBuf, PathBuf>>,
}

impl Default for Scratch {
    fn default() -> Self {
        Self::within(std::env::temp_dir())
    }
}

impl Scratch {
    /// The help for a worker that cannot see the client's copy of a stream.
    pub const SHARE_IT: &str =
        "a stream passes through a temporary file; set TMPDIR to a shared folder";

    pub fn within(parent: PathBuf) -> Self {
        Self {
            parent,
            lease: Mutex::default(),
            spooled: Mutex::default(),
        }
    }

    /// Removes the folders of killed runs. One that cannot be removed is another user's, and no
    /// concern of this run.
    pub fn sweep(&self) {
        let folders = Lease::existing(&self.parent, PREFIX).unwrap_or_default();
        for lease in folders
            .iter()
            .filter_map(|folder| Lease::take(folder).ok().flatten())
        {
            lease
                .remove()
                .or_log("remove a dead run's temporary folder");
        }
    }

    pub fn path(&self) -> Result<PathBuf> {
        let mut lease = self.lease.lock();
        if let Some(lease) = &*lease {
            return Ok(lease.path().to_owned());
        }
        let path = lease
            .insert(Lease::create(
                &absolute(&self.parent).at_path(&self.parent)?,
                PREFIX,
            )?)
            .path();
        fs::set_permissions(path, Permissions::from_mode(0o700)).at_path(path)?;
        Ok(path.to_owned())
    }

    /// A file with all that the stream called `name` holds. The stream is opened and read the first
    /// time only.
    pub fn spool<R: Read>(
        &self,
        name: &Path,
        open: impl FnOnce() -> std::io::Result<R>,
    ) -> Result<PathBuf> {
        let mut spooled = self.spooled.lock();
        if let Some(copy) = spooled.get(name) {
            return Ok(copy.clone());
        }
        let copy = self.path()?.join(format!("input-{}", spooled.len()));
        std::io::copy(
            &mut open().at_path(name)?,
            &mut File::create(&copy).at_path(&copy)?,
        )
        .at_path(&copy)?;
        spooled.insert(name.to_owned(), copy.clone());
        Ok(copy)
    }
}

impl Drop for Scratch {
    fn drop(&mut self) {
        // Whatever stays is swept by a later run.
        self.lease
            .get_mut()
            .iter()
            .for_each(|lease| lease.remove().or_log("remove the temporary folder"));
    }
}
