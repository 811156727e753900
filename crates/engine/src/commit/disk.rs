//! The file system operations that a commit is made of.

use std::fs::{self, File};
use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use anabranch_pipeline::Diagnostic;
use rustix::fs::{CWD, RenameFlags, renameat_with};
use serde::Deserialize;
use serde::de::DeserializeOwned;

use crate::error::{AtPath, Result};

/// `root` and everything below it, each with whether it is a folder. Links are not followed.
pub(super) fn tree(root: &Path) -> Result<Vec<(PathBuf, bool)>> {
    let mut found = vec![(root.to_owned(), fs::symlink_metadata(root).at_path(root)?.is_dir())];
    let mut next = 0;
    while let Some((path, is_folder)) = found.get(next).cloned() {
        next += 1;
        for entry in is_folder.then(|| fs::read_dir(&path)).transpose().at_path(&path)?.into_iter().flatten() {
            let entry = entry.at_path(&path)?;
            found.push((entry.path(), entry.file_type().at_path(&path)?.is_dir()));
        }
    }
    Ok(found)
}

pub fn sync(path: &Path) -> Result<()> {
    File::open(path).and_then(|file| file.sync_all()).at_path(path)
}

pub(super) fn parent(path: &Path) -> &Path {
    path.parent().unwrap_or(path)
}

/// Puts `new` in the place of `target`, in one step. An old folder ends up at `new`.
pub(super) fn replace(new: &Path, target: &Path) -> Result<()> {
    if !new.is_symlink() && new.is_dir() && target.exists() { exchange(new, target) } else { fs::rename(new, target) }
        .at_path(target)?;
    sync(parent(target))
}

pub(super) fn exchange(one: &Path, other: &Path) -> std::io::Result<()> {
    Ok(renameat_with(CWD, one, CWD, other, RenameFlags::EXCHANGE)?)
}

/// A JSON file that has a `version`, or `None` if there is no file.
pub fn read_versioned<T: DeserializeOwned>(path: &Path, known: u32) -> Result<Option<T>> {
    #[derive(Deserialize)]
    struct Versioned {
        version: u32,
    }
    let bytes = match fs::read(path) {
        Err(error) if error.kind() == ErrorKind::NotFound => return Ok(None),
        read => read.at_path(path)?,
    };
    if serde_json::from_slice::<Versioned>(&bytes).at_path(path)?.version > known {
        return Err(Diagnostic::new(format!("{} was written by a later release", path.display()))
            .help("upgrade Anabranch")
            .into());
    }
    serde_json::from_slice(&bytes).at_path(path)
}
