//! Finds the files that a path, a folder or a glob names, on `disk` or in a `bucket`.
//!
//! A listing holds one commit of each folder that we write, and each file can be read only as it
//! was listed.

mod bucket;
pub mod chunks;
pub(crate) mod compression;
mod disk;
mod hive;
pub(crate) mod lines;
pub mod name_filter;
pub mod part;
mod pipe;
pub mod read_ahead;
mod seen;
pub mod zip;

use std::io::Read;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anabranch_core::{AtPath, Error, Result};
use anabranch_pipeline::Diagnostic;
use anabranch_storage::{Blob, Prefetch, Scratch, Snapshot, Stamp};
use serde::{Deserialize, Serialize};

use compression::Compression;
use hive::parse_hive_folder;

pub use hive::hive_folder;
pub use seen::SeenFiles;

/// How often a listing starts again because of a commit.
const MAX_LISTINGS: usize = 100;
/// A guess, for the number of rows in a compressed file.
const COMPRESSION_RATIO: u64 = 4;
const WILDCARDS: [char; 3] = ['*', '?', '['];
#[derive(Clone, Serialize, Deserialize)]
pub struct InputFile {
    /// Where its bytes are, from the root.
    pub path: PathBuf,
    /// What the user calls it.
    pub name: String,
    pub stamp: Stamp,
    /// The `key=value` folders above it, inside the folder that was named.
    pub partition_values: Vec<(String, Option<String>)>,
    /// Set for a regular file on disk. An object is read on condition of its stamp.
    snapshot: Option<Arc<Snapshot>>,
    /// Each process looks into a zip for itself.
    #[serde(skip)]
    member: Option<zip::Member>,
    /// Set in the copy that a [`read_ahead::ReadAhead`] gives.
    #[serde(skip)]
    prefetch: Option<Arc<Prefetch>>,
}

impl InputFile {
    pub fn new(path: PathBuf, name: &str, stamp: Stamp) -> Self {
        Self {
            path,
            name: name.to_owned(),
            stamp,
            partition_values: Vec::new(),
            snapshot: None,
            member: None,
            prefetch: None,
        }
    }

    /// The file that is `below` the folder that the user calls `base`, and that is at `root`.
    fn below(base: &Path, root: &Path, below: &Path, stamp: Stamp) -> Self {
        let partition_values = below
            .parent()
            .into_iter()
            .flatten()
            .filter_map(|name| parse_hive_folder(name.to_str()?))
            .collect();
        Self {
            partition_values,
            ..Self::new(root.join(below), &base.join(below).to_string_lossy(), stamp)
        }
    }

    /// The bytes that were listed. A read fails if it cannot give those.
    pub fn open(&self) -> Result<Blob> {
        match &self.snapshot {
            Some(snapshot) => snapshot
                .open(&self.path, &self.name, self.stamp.bytes)
                .map(Blob::from),
            None => {
                let blob = Blob::open(&self.path, &self.name, Some(&self.stamp))?;
                Ok(self
                    .prefetch
                    .iter()
                    .fold(blob, |blob, ahead| blob.with(ahead)))
            }
        }
    }

    /// Whether it is in a bucket, and not inside a zip there.
    fn is_plain_object(&self) -> bool {
        self.member.is_none() && anabranch_storage::is_object(&self.path)
    }

    /// The file's size, which for a file in a zip is not the zip's size.
    pub fn bytes(&self) -> u64 {
        self.member
            .as_ref()
            .map_or(self.stamp.bytes, |member| member.bytes)
    }

    /// About how many bytes [`Self::open_unpacked`] gives.
    pub fn unpacked_bytes(&self) -> u64 {
        self.bytes()
            .saturating_mul(if Compression::of(self.name.as_ref()).is_some() {
                COMPRESSION_RATIO
            } else {
                1
            })
    }

    /// Whether it can be read only from its start.
    pub fn is_packed(&self) -> bool {
        self.member.is_some() || Compression::of(self.name.as_ref()).is_some()
    }

    /// The name under which it was listed, which for a file in a zip is that of the zip.
    pub fn outer_name(&self) -> &str {
        self.member
            .as_ref()
            .map_or(&self.name, |member| &member.zip_name)
    }

    fn open_stream(&self) -> Result<Box<dyn Read + Send>> {
        match self
            .member
            .as_ref()
            .and_then(|member| member.packed.as_ref())
        {
            Some((archive, position)) => zip::read(archive, *position, &self.name),
            None => Ok(Box::new(self.open()?)),
        }
    }

    /// The file's bytes, out of its zip, and unpacked if its name says that it is compressed.
    pub fn open_unpacked(&self) -> Result<Box<dyn Read + Send>> {
        let raw = self.open_stream()?;
        Ok(match Compression::of(self.name.as_ref()) {
            Some(Compression::Gzip) => Box::new(flate2::read::MultiGzDecoder::new(raw)),
            Some(_) => Box::new(zstd::Decoder::new(raw).at_path(&self.name)?),
            None => raw,
        })
    }

    /// How many of a text file's bytes are whole lines, each with its line end. That is all of an
    /// object, which appears whole, and all of a compressed file, which cannot be unpacked if it is
    /// cut short.
    pub fn whole_lines(&self) -> Result<u64> {
        if self.snapshot.is_none() || self.is_packed() {
            return Ok(self.stamp.bytes);
        }
        anabranch_storage::whole_lines(&mut self.open()?, self.stamp.bytes).at_path(&self.name)
    }

    /// A file on disk, of which only the first `bytes` are read.
    pub fn up_to(&self, bytes: u64) -> Self {
        Self {
            stamp: Stamp {
                bytes,
                ..self.stamp.clone()
            },
            ..self.clone()
        }
    }

    /// Refuses a file that is not the one that was listed, which may have been on another machine.
    pub fn check_is_unchanged(&self) -> Result<()> {
        let name = &self.name;
        let path = self.path.display();
        match anabranch_storage::stamp(&self.path)? {
            Some(_) if self.snapshot.is_some() && self.open().is_ok() => Ok(()),
            Some(found) if self.snapshot.is_none() && found == self.stamp => Ok(()),
            Some(_) => Err(Error::user(format!(
                "{name} is another file than the client saw, or has changed since"
            ))),
            None => Err(Error::user(format!(
                "{name} cannot be read at {path}: there is no such file"
            ))),
        }
    }
}

#[derive(Serialize, Deserialize)]
pub struct Listing {
    /// In order of name.
    pub files: Vec<Arc<InputFile>>,
    /// Whether it is a copy of a stream, which could not be read again.
    pub is_stream: bool,
}

impl Listing {
    fn of(mut files: Vec<Arc<InputFile>>) -> Self {
        files.sort_by(|a, b| a.name.cmp(&b.name));
        files.dedup_by(|a, b| a.path == b.path);
        Self {
            files,
            is_stream: false,
        }
    }
}

/// The files of `pattern`, which is relative to `folder`. A folder or a glob may have none.
pub fn list(
    pattern: &str,
    folder: &Path,
    scratch: &Scratch,
    seen: &SeenFiles,
    may_be_text: fn(&Path) -> bool,
) -> Result<Listing> {
    match anabranch_storage::locate(pattern, folder)? {
        path if anabranch_storage::is_object(&path) => bucket::list(pattern, path, seen),
        _ => disk::list(pattern, folder, scratch, seen, may_be_text),
    }
}

/// The pipeline is not at fault, and another run may well succeed.
fn never_at_rest(pattern: &str) -> Error {
    let busy = Diagnostic::new(format!("{pattern} changed each time that it was listed"));
    Error::Unreachable(busy.help("run again when its writers are done"))
}

/// The folders before the first that has a wildcard, and the rest.
pub fn split_glob(pattern: &str) -> (&str, &str) {
    let Some(wildcard) = pattern.find(WILDCARDS) else {
        return (pattern, "");
    };
    pattern.split_at(pattern[..wildcard].rfind('/').map_or(0, |slash| slash + 1))
}

fn invalid_glob(pattern: &str, error: &glob::PatternError) -> Error {
    Error::user(format!("`{pattern}` is not a valid glob: {}", error.msg))
}

fn is_a_table(folder: &Path) -> Error {
    let table = Diagnostic::new(format!(
        "{} is a table, whose files hold old rows too",
        folder.display()
    ));
    table
        .help("read it with `table:` in place of `path:`")
        .into()
}

/// Refuses Parquet files that a folder or a glob has picked out of a table. `is_table` is asked
/// once for each folder.
fn refuse_segments(
    files: &[Arc<InputFile>],
    is_table: impl Fn(&Path) -> Result<bool>,
) -> Result<()> {
    let segments = files.iter().filter(|file| {
        file.path
            .extension()
            .is_some_and(|found| found == "parquet")
    });
    // A table's own folders, such as its log, start with `_`.
    let is_own = |folder: &&Path| {
        folder
            .file_name()
            .is_some_and(|name| !holds_data(&name.to_string_lossy()))
    };
    let folders = segments.flat_map(|file| {
        file.path
            .ancestors()
            .skip(1)
            .take_while(|folder| !is_own(folder))
    });
    for folder in folders.collect::<std::collections::BTreeSet<_>>() {
        if is_table(folder)? {
            return Err(is_a_table(folder));
        }
    }
    Ok(())
}

/// Whether each name in `path` holds data, or starts with `_` as a part of the glob does.
fn is_wanted(path: &Path, glob: &str) -> bool {
    let is_asked_for =
        |name: &str| name.starts_with('_') && glob.split('/').any(|part| part.starts_with('_'));
    path.iter()
        .map(|name| name.to_string_lossy())
        .all(|name| holds_data(&name) || is_asked_for(&name))
}

fn is_glob(text: &str) -> bool {
    text.contains(WILDCARDS)
}

/// False for hidden names, for markers such as `_SUCCESS`, and for the note that Excel keeps beside
/// an open workbook.
fn holds_data(name: &str) -> bool {
    !name.starts_with('.')
        && !name.starts_with("~$")
        && (!name.starts_with('_') || name.contains('='))
}
