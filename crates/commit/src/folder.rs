//! Folder targets. A folder's next content is built whole beside it, with hard links to the files
//! that stay, so that one exchange of names publishes it. A folder in a `bucket` is published
//! object by object.

use std::collections::HashSet;
use std::fs;
use std::io::ErrorKind;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use anabranch_core::{AtPath, Error, Result};
use anabranch_pipeline::Diagnostic;
use anabranch_storage::{Object, parent};
use chrono::{DateTime, Utc};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::disk::{replace, tree};
use crate::manifest::{FolderSchema, MANIFEST, Manifest};
use crate::sink::{Content, CursorChanges, Landing, Ledger, Trace, Write};
use crate::staging::WORK;
use crate::{access, bucket, names};

#[derive(Serialize, Deserialize)]
pub struct Folder {
    pub path: PathBuf,
    mode: Mode,
    /// The columns of the files that this run writes.
    #[serde(skip)]
    schema: Option<FolderSchema>,
    /// The one that the manifest recorded when the run was planned.
    #[serde(skip)]
    planned_on: Option<FolderSchema>,
}

/// What becomes of the files that a folder has.
struct OldFiles {
    kept: Vec<PathBuf>,
    gone: Vec<PathBuf>,
}

impl Ledger for Folder {
    fn has_landed(&self, write: &Write) -> Result<bool> {
        Ok(self.mode == Mode::Append && Manifest::of(&self.path)?.appended.contains(write))
    }

    fn landed_runs(&self, _: DateTime<Utc>) -> Result<Vec<String>> {
        Ok(Manifest::of(&self.path)?
            .appended
            .into_iter()
            .map(|write| write.run_id)
            .collect())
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

    fn trace_of(&self, pipeline: &str) -> Result<Option<Trace>> {
        let Some(manifest) = Manifest::read(&self.path)? else {
            return Ok(files_in(&self.path)?
                .iter()
                .any(|file| is_part_file(file))
                .then_some(Trace::LostLedger));
        };
        let mut writes = manifest.appended.iter().chain(&manifest.replaced_by);
        Ok(writes
            .any(|write| write.pipeline == pipeline && write.sources.is_none())
            .then_some(Trace::PlainWrite))
    }

    fn is_being_overwritten(&self) -> bool {
        !self.keeps_files()
    }

    fn change_cursors(&self, changes: &CursorChanges) -> Result<()> {
        let mut manifest = Manifest::of(&self.path)?;
        manifest.change_cursors(changes);
        manifest.save(&self.path)
    }
}

/// The files below `folder`, relative to it, but for our own.
fn files_in(folder: &Path) -> Result<Vec<PathBuf>> {
    let mut files: Vec<PathBuf> = match Object::at(folder)? {
        Some(objects) => objects
            .descendants()?
            .into_iter()
            .map(|(path, _)| path)
            .collect(),
        None if fs::symlink_metadata(folder)
            .is_err_and(|error| error.kind() == ErrorKind::NotFound) =>
        {
            Vec::new()
        }
        None => relative(
            tree(folder)?
                .into_iter()
                .filter(|(_, is_folder)| !is_folder)
                .map(|(path, _)| path),
            folder,
        ),
    };
    files.retain(|path| !path.starts_with(MANIFEST) && !path.starts_with(WORK));
    Ok(files)
}

/// Whether `file` is named as ours are, such as `part-0.csv` or `part-0_000002.csv`.
fn is_part_file(file: &Path) -> bool {
    let name = file.file_name().unwrap_or_default().to_string_lossy();
    let numbers = name
        .strip_prefix("part-")
        .and_then(|rest| rest.split(['.', '_']).next());
    numbers.is_some_and(|number| number.parse::<u32>().is_ok())
}

fn relative(paths: impl Iterator<Item = PathBuf>, folder: &Path) -> Vec<PathBuf> {
    paths
        .filter_map(|path| Some(path.strip_prefix(folder).ok()?.to_owned()))
        .collect()
}

/// Sorts out the old files, given the `new` ones. Refuses to drop any that we did not write.
fn old_files(folder: &Path, manifest: &Manifest, mode: Mode, new: &[PathBuf]) -> Result<OldFiles> {
    let replaced: HashSet<&Path> = new.iter().filter_map(|file| file.parent()).collect();
    let (gone, kept): (Vec<_>, _) = files_in(folder)?.into_iter().partition(|file| match mode {
        Mode::Overwrite => true,
        Mode::Replace => file.ancestors().any(|folder| replaced.contains(folder)),
        Mode::Append => false,
    });
    match gone
        .iter()
        .filter(|file| !manifest.files.contains(*file))
        .min()
    {
        Some(foreign) => {
            let refusal = Diagnostic::new(format!(
                "{} holds `{}`, which Anabranch did not write",
                folder.display(),
                foreign.display()
            ));
            Err(refusal
                .help("move it away, or write to another folder")
                .into())
        }
        None => Ok(OldFiles { kept, gone }),
    }
}

impl Folder {
    pub fn new(path: PathBuf, mode: Mode) -> Self {
        Self {
            path,
            mode,
            schema: None,
            planned_on: None,
        }
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    /// Whether any of its old files may stay beside the new ones.
    pub fn keeps_files(&self) -> bool {
        self.mode != Mode::Overwrite
    }

    /// The schema that its manifest records, unless all of the files that had it are gone.
    pub fn recorded_schema(&self) -> Result<Option<FolderSchema>> {
        let Manifest {
            schema: Some(schema),
            files,
            ..
        } = Manifest::of(&self.path)?
        else {
            return Ok(None);
        };
        let mut stamps = files
            .iter()
            .filter_map(|file| anabranch_storage::stamp(&self.path.join(file)).transpose());
        Ok(stamps.next().transpose()?.map(|_| schema))
    }

    /// Notes the `schema` of the run's files, and the recorded one that they have been fitted to.
    pub fn expect(&mut self, schema: FolderSchema, planned_on: Option<FolderSchema>) {
        self.schema = Some(schema);
        self.planned_on = planned_on;
    }

    /// Refuses at the start what would be refused at the end.
    pub fn check(&self) -> Result<()> {
        old_files(&self.path, &Manifest::of(&self.path)?, self.mode, &[]).map(drop)
    }

    /// Completes `staged`, which holds the run's files, so that it can be published.
    pub fn prepare(&self, staged: &Path, Landing { write, cursors }: Landing) -> Result<()> {
        let folder = &self.path;
        let is_in_bucket = anabranch_storage::is_object(staged);
        let new = if is_in_bucket {
            bucket::files_to_come(staged, folder)?
        } else {
            files_in(staged)?
        };
        let mut manifest = Manifest::of(folder)?;
        let old = old_files(folder, &manifest, self.mode, &new)?;
        manifest.files = old
            .kept
            .iter()
            .filter(|file| manifest.files.contains(*file))
            .cloned()
            .collect();
        manifest.torn = manifest
            .disturbed()
            .filter(|file| manifest.files.contains(*file))
            .cloned()
            .collect();
        manifest.pending = None;
        manifest.commit = uuid::Uuid::new_v4().simple().to_string();
        refuse_mixture(folder, manifest.files.first(), new.first())?;
        if !new.is_empty() {
            if !manifest.files.is_empty()
                && manifest.schema != self.planned_on
                && manifest.schema != self.schema
            {
                return Err(Error::conflict(format!(
                    "another run has changed the columns of {}",
                    folder.display()
                )));
            }
            manifest.schema.clone_from(&self.schema);
        }
        if self.mode != Mode::Append {
            manifest.replaced_by = Some(write.clone());
        }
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
        self.assemble(staged, manifest, &new, &old)
    }

    /// Turns `staged` into the whole of the folder's next content, and syncs it.
    fn assemble(
        &self,
        staged: &Path,
        mut manifest: Manifest,
        new: &[PathBuf],
        old: &OldFiles,
    ) -> Result<()> {
        let folder = &self.path;
        let taken: HashSet<&PathBuf> = old.kept.iter().chain(new).collect();
        let kept: HashSet<&PathBuf> = old.kept.iter().collect();
        for file in new {
            let mut name = file.clone();
            if kept.contains(file) {
                name = (manifest.appended.len()..)
                    .map(|number| numbered(file, number))
                    .find(|name| !taken.contains(name))
                    .unwrap_or_default();
                fs::rename(staged.join(file), staged.join(&name)).at_path(folder)?;
            }
            manifest.files.insert(name);
        }
        if self.keeps_files() && folder.exists() {
            copy_subfolders(folder, staged)?;
        }
        for file in &old.kept {
            fs::hard_link(folder.join(file), staged.join(file)).at_path(folder.join(file))?;
        }
        // Its cursors hold values, so a new manifest is as private as the rows.
        let old_manifest = Some(folder.join(MANIFEST)).filter(|old| old.exists());
        let like = old_manifest.or_else(|| Some(staged.join(manifest.files.first()?)));
        access::finish_folder(staged, folder, &kept, &old.gone)?;
        names::write_new(&staged.join(MANIFEST), &manifest.encode()?, like.as_deref())?;
        anabranch_storage::sync(staged)
    }
}

/// Refuses to put a file beside one of another format or under other keys, since no reader could
/// take both.
fn refuse_mixture(folder: &Path, old: Option<&PathBuf>, new: Option<&PathBuf>) -> Result<()> {
    let layout = |file: &Path| {
        let keys = parent(file)
            .iter()
            .map(|name| name.to_string_lossy().split('=').next().map(str::to_owned));
        (
            keys.collect::<Vec<_>>(),
            split_name(file).1.split('.').nth(1).map(str::to_owned),
        )
    };
    match old.zip(new).filter(|(old, new)| layout(old) != layout(new)) {
        Some((old, new)) => {
            let message = format!(
                "{} holds `{}`, and `{}` is laid out differently",
                folder.display(),
                old.display(),
                new.display()
            );
            Err(Diagnostic::new(message)
                .help("keep its `format` and `partition_by`, or use `mode: overwrite`")
                .into())
        }
        None => Ok(()),
    }
}

/// Makes the folders below `folder` again below `staged`.
fn copy_subfolders(folder: &Path, staged: &Path) -> Result<()> {
    for (old, _) in tree(folder)?
        .iter()
        .skip(1)
        .filter(|(old, is_folder)| *is_folder && *old != folder.join(MANIFEST))
    {
        let new = staged.join(old.strip_prefix(folder).unwrap_or(old));
        fs::create_dir_all(&new).at_path(old)?;
    }
    Ok(())
}

/// Moves to `folder` what others put in its `old` content after the new was assembled.
pub(crate) fn rescue(old: &Path, folder: &Path) -> Result<()> {
    let manifest = Manifest::of(old)?;
    let inode = |path: PathBuf| fs::symlink_metadata(path).map(|found| found.ino()).ok();
    let is_linked = |file: &Path| inode(old.join(file)) == inode(folder.join(file));
    files_in(old)?
        .iter()
        .filter(|file| !manifest.files.contains(*file) && !is_linked(file))
        .try_for_each(|file| {
            let place = folder.join(file);
            fs::create_dir_all(parent(&place)).at_path(&place)?;
            replace(&old.join(file), &place)
        })
}

/// `part-0.csv.gz` as `part-0_000002.csv.gz`, which sorts after it and after the numbers before.
fn numbered(file: &Path, number: usize) -> PathBuf {
    let (stem, extensions) = split_name(file);
    file.with_file_name(format!("{stem}_{number:06}{extensions}"))
}

/// The name of a part file as its stem, and the extensions of its format and its compression.
fn split_name(file: &Path) -> (&str, &str) {
    let name = file
        .file_name()
        .and_then(|name| name.to_str())
        .unwrap_or_default();
    let plain = [".gz", ".zst"]
        .iter()
        .find_map(|suffix| name.strip_suffix(suffix))
        .unwrap_or(name);
    name.split_at(plain.rfind('.').unwrap_or(plain.len()))
}

/// What becomes of a folder's old files.
#[derive(Clone, Copy, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Mode {
    /// The old files all go.
    Overwrite,
    /// The old files in the Hive folders that get rows go.
    Replace,
    /// The old files all stay.
    Append,
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_number_goes_before_all_extensions() {
        assert_eq!(
            numbered("day=1/part-0.csv.gz".as_ref(), 2),
            Path::new("day=1/part-0_000002.csv.gz")
        );
        assert_eq!(
            numbered("part-v1.5.parquet".as_ref(), 12),
            Path::new("part-v1.5_000012.parquet")
        );
    }
}
