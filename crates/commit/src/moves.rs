//! Moves a source's files to their archive, as the last step of a commit.

use std::fs::{self, File};
use std::path::{Path, PathBuf};

use anabranch_core::{AtPath, Error, Result};
use anabranch_pipeline::Diagnostic;
use anabranch_storage::{Object, Stamp, is_object, parent, sync};
use rustix::fs::{Access, CWD, RenameFlags, renameat_with};
use rustix::io::Errno;
use serde::{Deserialize, Serialize};

/// Part of a stored format, the journal.
#[derive(Clone, Serialize, Deserialize)]
pub struct Move {
    pub from: PathBuf,
    /// If that name is taken, the file gets a number.
    pub to: PathBuf,
    /// The file as it was read.
    pub stamp: Stamp,
}

impl Move {
    /// Refuses, before the commit is decided, a move that could not be made.
    pub fn check(&self) -> Result<()> {
        if !self.is_due()? {
            return Err(Error::conflict(format!(
                "{} has changed since it was read",
                self.from.display()
            )));
        }
        if is_object(&self.from) {
            return Ok(());
        }
        anabranch_storage::create_folder(parent(&self.to))?;
        [&self.from, &self.to].into_iter().try_for_each(|file| {
            rustix::fs::access(parent(file), Access::WRITE_OK).map_err(|error| {
                Diagnostic::new(format!(
                    "{} cannot be archived: {}: {error}",
                    self.from.display(),
                    parent(file).display()
                ))
                .into()
            })
        })
    }

    /// False once it has been moved, even if another file has taken its name.
    fn is_due(&self) -> Result<bool> {
        Ok(anabranch_storage::stamp(&self.from)?.as_ref() == Some(&self.stamp))
    }

    /// Does nothing if it has been done.
    pub(crate) fn make(&self) -> Result<()> {
        if !self.is_due()? {
            return Ok(());
        }
        let mut number = 1;
        while !move_unless_taken(&self.from, &numbered(&self.to, number))? {
            number += 1;
        }
        Ok(())
    }
}

/// `orders.csv.gz` as `orders_2.csv.gz`. The first has no number.
fn numbered(path: &Path, number: usize) -> PathBuf {
    let name = path.file_name().unwrap_or_default().to_string_lossy();
    let (stem, extensions) = name.split_at(name.find('.').unwrap_or(name.len()));
    if number == 1 {
        path.to_owned()
    } else {
        path.with_file_name(format!("{stem}_{number}{extensions}"))
    }
}

fn move_unless_taken(from: &Path, to: &Path) -> Result<bool> {
    if anabranch_storage::stamp(to)?.is_some() {
        return Ok(false);
    }
    if let Some(object) = Object::at(from)? {
        return object
            .copy_to(to)
            .and_then(|()| anabranch_storage::remove(from))
            .map(|()| true);
    }
    anabranch_storage::create_folder(parent(to))?;
    match renameat_with(CWD, from, CWD, to, RenameFlags::NOREPLACE) {
        Ok(()) => {}
        Err(Errno::EXIST) => return Ok(false),
        // Network file systems do not know the flag.
        Err(Errno::INVAL) => fs::rename(from, to).at_path(from)?,
        Err(Errno::XDEV) => {
            let copy = tempfile::NamedTempFile::new_in(parent(to)).at_path(to)?;
            fs::copy(from, copy.path())
                .and_then(|_| File::open(copy.path())?.sync_all())
                .at_path(to)?;
            copy.persist_noclobber(to).at_path(to)?;
            sync(parent(to))?;
            anabranch_storage::remove(from)?;
        }
        Err(error) => return Err(error).at_path(from),
    }
    [to, from]
        .into_iter()
        .try_for_each(|file| sync(parent(file)))
        .map(|()| true)
}
