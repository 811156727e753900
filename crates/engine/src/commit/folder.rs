//! Folder targets. A folder's next content is built whole beside it, with hard links to the files that stay, so that
//! one exchange of names publishes it. In a bucket, the new objects appear, the old ones go, and the manifest comes last.

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::fs;
use std::io::ErrorKind;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use anabranch_pipeline::Diagnostic;
use serde::{Deserialize, Serialize};

use super::disk::{replace, tree};
use super::target::WORK;
use super::{Content, CursorChanges, Landing, Ledger, Mode, Write};
use crate::error::{AtPath, Result};
use crate::formats::Compression;
use crate::formats::Format;
use crate::storage::{self, Object, Upload, parent, read_versioned, sync, to_json};

const MANIFEST: &str = ".anabranch";
const VERSION: u32 = 1;

#[derive(Serialize, Deserialize)]
pub struct Folder {
    pub(super) path: PathBuf,
    pub(super) mode: Mode,
}

/// The file in a folder that says what we wrote there. A stored format.
#[derive(Default, Serialize, Deserialize)]
struct Manifest {
    version: u32,
    /// Relative to the folder.
    files: BTreeSet<PathBuf>,
    /// The writes that have appended since the folder was last overwritten.
    appended: Vec<Write>,
    cursors: BTreeMap<String, String>,
}

impl Manifest {
    fn of(folder: &Path) -> Result<Self> {
        Ok(read_versioned(&folder.join(MANIFEST), VERSION)?.unwrap_or_default())
    }

    fn save(&self, folder: &Path) -> Result<()> {
        storage::write(&folder.join(MANIFEST), &to_json(self)?)
    }

    fn change_cursors(&mut self, changes: &CursorChanges) {
        for (name, cursor) in changes {
            match cursor {
                Some(cursor) => self.cursors.insert(name.clone(), cursor.clone()),
                None => self.cursors.remove(name),
            };
        }
    }
}

impl Ledger for Folder {
    fn has_landed(&self, write: &Write) -> Result<bool> {
        Ok(self.mode == Mode::Append && Manifest::of(&self.path)?.appended.contains(write))
    }

    fn content(&self) -> Result<Content> {
        Ok(if !files_in(&self.path)?.is_empty() {
            Content::Rows
        } else if Manifest::of(&self.path)?.files.is_empty() {
            Content::Empty
        } else {
            Content::Emptied
        })
    }

    fn cursor(&self, name: &str) -> Result<Option<String>> {
        Ok(Manifest::of(&self.path)?.cursors.remove(name))
    }

    fn cursor_names(&self) -> Result<Vec<String>> {
        Ok(Manifest::of(&self.path)?.cursors.into_keys().collect())
    }

    fn change_cursors(&self, changes: &CursorChanges) -> Result<()> {
        let mut manifest = Manifest { version: VERSION, ..Manifest::of(&self.path)? };
        manifest.change_cursors(changes);
        manifest.save(&self.path)
    }
}

/// The files below `folder`, relative to it, but for our own.
fn files_in(folder: &Path) -> Result<Vec<PathBuf>> {
    let mut files: Vec<PathBuf> = match Object::at(folder)? {
        Some(objects) => objects.descendants()?.into_iter().map(|(path, _)| path).collect(),
        None if fs::symlink_metadata(folder).is_err_and(|error| error.kind() == ErrorKind::NotFound) => Vec::new(),
        None => relative(tree(folder)?.into_iter().filter(|(_, is_folder)| !is_folder).map(|(path, _)| path), folder),
    };
    files.retain(|path| path != Path::new(MANIFEST) && !path.starts_with(WORK));
    Ok(files)
}

fn relative(paths: impl Iterator<Item = PathBuf>, folder: &Path) -> Vec<PathBuf> {
    paths.filter_map(|path| Some(path.strip_prefix(folder).ok()?.to_owned())).collect()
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

impl Folder {
    /// Refuses at the start what would be refused at the end.
    pub(super) fn check(&self) -> Result<()> {
        survivors(&self.path, &Manifest::of(&self.path)?, self.mode, &[]).map(drop)
    }

    /// Completes `staged`, which holds the run's files, so that it can be published.
    pub(super) fn prepare(&self, staged: &Path, Landing { write, cursors }: Landing) -> Result<()> {
        let (folder, is_in_bucket) = (&self.path, storage::is_object(staged));
        let new = match is_in_bucket {
            true => relative(Upload::all(staged)?.into_iter().map(|upload| upload.destination), folder),
            false => files_in(staged)?,
        };
        let mut manifest = Manifest { version: VERSION, ..Manifest::of(folder)? };
        let kept = survivors(folder, &manifest, self.mode, &new)?;
        manifest.files = kept.iter().filter(|file| manifest.files.contains(*file)).cloned().collect();
        refuse_mixture(folder, manifest.files.first(), new.first())?;
        match self.mode {
            Mode::Overwrite => manifest.appended.clear(),
            Mode::Replace => {}
            Mode::Append => manifest.appended.push(write),
        }
        manifest.change_cursors(&cursors);
        if is_in_bucket {
            manifest.files.extend(new);
            return manifest.save(staged);
        }
        assemble(self, staged, manifest, &new, &kept)
    }
}

/// Removes the objects that the manifest in `staged` no longer lists, and puts it in place. A file has none.
pub(super) fn finish_in_bucket(folder: &Path, staged: &Path) -> Result<()> {
    let path = folder.join(MANIFEST);
    if storage::stamp(&staged.join(MANIFEST))?.is_none() {
        return Ok(());
    }
    // A run that is taken for dead in here must not undo later commits. None begins while `staged` is there.
    let (stamp, old) = (storage::stamp(&path)?, Manifest::of(folder)?);
    let Some(new): Option<Manifest> = read_versioned(&staged.join(MANIFEST), VERSION)? else { return Ok(()) };
    Object::new(folder)?.delete_below(old.files.difference(&new.files))?;
    Object::new(&path)?.put_over(stamp, &to_json(&new)?)
}

/// Removes the objects that only the manifest in `staged` lists, when not all of them can be completed.
pub(super) fn withdraw_from_bucket(folder: &Path, staged: &Path) -> Result<()> {
    let new = Manifest::of(staged)?;
    Object::new(folder)?.delete_below(new.files.difference(&Manifest::of(folder)?.files))
}

/// Turns `staged` into the whole of the folder's next content, and syncs it.
fn assemble(target: &Folder, staged: &Path, mut manifest: Manifest, new: &[PathBuf], kept: &[PathBuf]) -> Result<()> {
    let folder = &target.path;
    let taken: HashSet<&PathBuf> = kept.iter().chain(new).collect();
    let is_kept: HashSet<&PathBuf> = kept.iter().collect();
    for file in new {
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
    if target.mode != Mode::Overwrite && folder.exists() {
        copy_subfolders(folder, staged)?;
    }
    for file in kept {
        fs::hard_link(folder.join(file), staged.join(file)).at_path(folder.join(file))?;
    }
    manifest.save(staged)?;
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
    let inner = Compression::of(file).and_then(|outer| name.strip_suffix(outer.suffix())).unwrap_or(&name);
    let (stem, extension) = name.split_at(inner.rfind('.').unwrap_or(inner.len()));
    file.with_file_name(format!("{stem}_{number:06}{extension}"))
}
