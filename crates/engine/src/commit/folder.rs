//! Folder targets. A folder's next content is built whole beside it, with hard links to the files that stay, so that
//! one exchange of names publishes it.

use std::collections::{BTreeSet, HashSet};
use std::fs;
use std::io::ErrorKind;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use anabranch_pipeline::Diagnostic;
use serde::{Deserialize, Serialize};

use super::Mode;
use super::Write;
use super::disk::{parent, read_versioned, replace, sync, tree};
use crate::error::{AtPath, Result};
use crate::formats::Format;

const MANIFEST: &str = ".anabranch";
const VERSION: u32 = 1;

/// The file in a folder that says what we wrote there. A stored format.
#[derive(Default, Serialize, Deserialize)]
pub(super) struct Manifest {
    version: u32,
    /// Relative to the folder.
    files: BTreeSet<PathBuf>,
    /// The writes that have appended since the folder was last overwritten.
    appended: Vec<Write>,
}

impl Manifest {
    pub fn of(folder: &Path) -> Result<Self> {
        Ok(read_versioned(&folder.join(MANIFEST), VERSION)?.unwrap_or_default())
    }

    pub fn has_appended(&self, write: &Write) -> bool {
        self.appended.contains(write)
    }
}

/// The files below `folder`, relative to it, but for the manifest.
fn files_in(folder: &Path) -> Result<Vec<PathBuf>> {
    match fs::symlink_metadata(folder) {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(Vec::new()),
        _ => {
            let files = tree(folder)?.into_iter().filter(|(_, is_folder)| !is_folder);
            Ok(files
                .filter_map(|(path, _)| Some(path.strip_prefix(folder).ok()?.to_owned()))
                .filter(|path| path != Path::new(MANIFEST))
                .collect())
        }
    }
}

/// The old files that stay beside `new` ones. Refuses to drop any that we did not write.
fn survivors(folder: &Path, manifest: &Manifest, mode: Mode, new: &[PathBuf]) -> Result<Vec<PathBuf>> {
    let replaced: HashSet<&Path> = new.iter().filter_map(|file| file.parent()).collect();
    let (gone, kept): (Vec<_>, _) = files_in(folder)?.into_iter().partition(|file| match mode {
        Mode::Overwrite => true,
        Mode::Replace => file.ancestors().any(|folder| replaced.contains(folder)),
        Mode::Append => false,
    });
    match gone.iter().filter(|file| !manifest.files.contains(*file)).min() {
        Some(foreign) => {
            let refusal = Diagnostic::new(format!(
                "{} holds `{}`, which Anabranch did not write",
                folder.display(),
                foreign.display()
            ));
            Err(refusal.help("move it away, or write to another folder").into())
        }
        None => Ok(kept),
    }
}

/// Refuses at the start what would be refused at the end.
pub(super) fn check(folder: &Path, manifest: &Manifest, mode: Mode) -> Result<()> {
    survivors(folder, manifest, mode, &[]).map(drop)
}

/// Turns `staged`, which holds the run's files, into the whole of the folder's next content, and syncs it.
pub(super) fn assemble(folder: &Path, staged: &Path, mode: Mode, write: Write) -> Result<()> {
    let old = Manifest::of(folder)?;
    let new = files_in(staged)?;
    let kept = survivors(folder, &old, mode, &new)?;
    refuse_mixture(folder, kept.iter().find(|file| old.files.contains(*file)), new.first())?;
    let mut manifest = Manifest { version: VERSION, files: BTreeSet::new(), appended: old.appended };
    match mode {
        Mode::Overwrite => manifest.appended.clear(),
        Mode::Replace => {}
        Mode::Append => manifest.appended.push(write),
    }

    let taken: HashSet<&PathBuf> = kept.iter().chain(&new).collect();
    let is_kept: HashSet<&PathBuf> = kept.iter().collect();
    for file in &new {
        let mut name = file.clone();
        if is_kept.contains(file) {
            name = (manifest.appended.len()..)
                .map(|number| numbered(file, number))
                .find(|name| !taken.contains(name))
                .unwrap_or_default();
            fs::rename(staged.join(file), staged.join(&name)).at_path(folder)?;
        }
        manifest.files.insert(name);
    }
    if mode != Mode::Overwrite && folder.exists() {
        copy_subfolders(folder, staged)?;
    }
    for file in &kept {
        fs::hard_link(folder.join(file), staged.join(file)).at_path(folder.join(file))?;
        manifest.files.extend(old.files.get(file).cloned());
    }
    fs::write(staged.join(MANIFEST), serde_json::to_vec(&manifest).at_path(folder)?).at_path(folder)?;
    let is_new = |path: &Path| path.strip_prefix(staged).is_ok_and(|file| !is_kept.contains(&file.to_owned()));
    tree(staged)?.iter().filter(|(path, _)| is_new(path)).try_for_each(|(path, _)| sync(path))
}

/// Refuses to put a file beside one of another format or under other keys, since no reader could take both.
fn refuse_mixture(folder: &Path, old: Option<&PathBuf>, new: Option<&PathBuf>) -> Result<()> {
    let layout = |file: &Path| {
        let keys = parent(file).iter().map(|name| name.to_string_lossy().split('=').next().map(str::to_owned));
        (keys.collect::<Vec<_>>(), Format::of(file))
    };
    match old.zip(new).filter(|(old, new)| layout(old) != layout(new)) {
        Some((old, new)) => {
            let message = format!(
                "{} holds `{}`, and `{}` is laid out differently",
                folder.display(),
                old.display(),
                new.display()
            );
            Err(Diagnostic::new(message).help("keep its `format` and `partition_by`, or use `mode: overwrite`").into())
        }
        None => Ok(()),
    }
}

/// Makes the folders below `folder` again below `staged`, with their permissions.
fn copy_subfolders(folder: &Path, staged: &Path) -> Result<()> {
    for (old, _) in tree(folder)?.iter().skip(1).filter(|(_, is_folder)| *is_folder) {
        let new = staged.join(old.strip_prefix(folder).unwrap_or(old));
        fs::create_dir_all(&new)
            .and_then(|()| fs::set_permissions(&new, fs::metadata(old)?.permissions()))
            .at_path(old)?;
    }
    Ok(())
}

/// Moves to `folder` what others put in its `old` content after the new was assembled.
pub(super) fn rescue(old: &Path, folder: &Path) -> Result<()> {
    let manifest = Manifest::of(old)?;
    let inode = |path: PathBuf| fs::symlink_metadata(path).map(|found| found.ino()).ok();
    let is_linked = |file: &Path| inode(old.join(file)) == inode(folder.join(file));
    files_in(old)?.iter().filter(|file| !manifest.files.contains(*file) && !is_linked(file)).try_for_each(|file| {
        let place = folder.join(file);
        fs::create_dir_all(parent(&place)).at_path(&place)?;
        replace(&old.join(file), &place)
    })
}

/// `part-0.csv.gz` as `part-0_000002.csv.gz`, which sorts after it and after the numbers before.
fn numbered(file: &Path, number: usize) -> PathBuf {
    let name = file.file_name().unwrap_or_default().to_string_lossy();
    let inner = [".gz", ".zst"].iter().find_map(|outer| name.strip_suffix(outer)).unwrap_or(&name);
    let (stem, extension) = name.split_at(inner.rfind('.').unwrap_or(inner.len()));
    file.with_file_name(format!("{stem}_{number:06}{extension}"))
}
