//! The file system operations that a commit is made of.

use std::fs;
use std::path::{Path, PathBuf};

use anabranch_core::{AtPath, Result};
use anabranch_storage::{parent, sync};
use rustix::fs::{CWD, RenameFlags, renameat_with};

/// `root` and everything below it, each with whether it is a folder. Links are not followed.
pub(crate) fn tree(root: &Path) -> Result<Vec<(PathBuf, bool)>> {
    let mut found = vec![(
        root.to_owned(),
        fs::symlink_metadata(root).at_path(root)?.is_dir(),
    )];
    let mut next = 0;
    while let Some((path, is_folder)) = found.get(next).cloned() {
        next += 1;
        for entry in is_folder
            .then(|| fs::read_dir(&path))
            .transpose()
            .at_path(&path)?
            .into_iter()
            .flatten()
        {
            let entry = entry.at_path(&path)?;
            found.push((entry.path(), entry.file_type().at_path(&path)?.is_dir()));
        }
    }
    Ok(found)
}

/// Puts `new` in the place of `target`, in one step. An old folder ends up at `new`.
pub(crate) fn replace(new: &Path, target: &Path) -> Result<()> {
    if !new.is_symlink() && new.is_dir() && target.exists() {
        exchange(new, target)
    } else {
        fs::rename(new, target)
    }
    .at_path(target)?;
    sync(parent(target))
}

pub(crate) fn exchange(one: &Path, other: &Path) -> std::io::Result<()> {
    Ok(renameat_with(CWD, one, CWD, other, RenameFlags::EXCHANGE)?)
}
