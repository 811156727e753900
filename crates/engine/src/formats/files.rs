//! Finds the files that a path, a folder or a glob names.

use std::fs;
use std::path::{Path, PathBuf, absolute};
use std::sync::Arc;

use anabranch_pipeline::Diagnostic;
use itertools::Itertools;
use serde::{Deserialize, Serialize};

pub use super::hive::hive_folder;
use super::hive::parse_hive_folder;
use crate::error::{AtPath, Error, Result};
use crate::runtime::Scratch;
use crate::storage::{self, Blob, Object, Stamp};

const MAX_FOLDER_DEPTH: usize = 32;
const WILDCARDS: [char; 3] = ['*', '?', '['];
/// The folder that makes the one above it a table.
pub const TABLE_LOG: &str = "_delta_log";

#[derive(Serialize, Deserialize)]
pub(crate) struct InputFile {
    /// Where its bytes are, from the root.
    pub path: PathBuf,
    /// What the user calls it.
    pub name: String,
    pub stamp: Stamp,
    /// The `key=value` folders above it, inside the folder that was named.
    pub partition_values: Vec<(String, Option<String>)>,
}

impl InputFile {
    /// The file that is `below` the folder that the user calls `base`, and that is at `root`.
    fn below(base: &Path, root: &Path, below: &Path, stamp: Stamp) -> Arc<Self> {
        let partition_values =
            below.parent().into_iter().flatten().filter_map(|name| parse_hive_folder(name.to_str()?)).collect();
        let name = base.join(below).to_string_lossy().into_owned();
        Arc::new(Self { path: root.join(below), name, stamp, partition_values })
    }

    pub fn open(&self) -> Result<Blob> {
        Blob::open(&self.path, &self.name, Some(&self.stamp))
    }

    /// Refuses a file that is not the one that was listed, which may have been on another machine.
    pub fn check_is_unchanged(&self) -> Result<()> {
        let (name, path) = (&self.name, self.path.display());
        match storage::stamp(&self.path)? {
            Some(found) if found == self.stamp => Ok(()),
            Some(_) => Err(Error::user(format!("{name} is another file than the client saw, or has changed since"))),
            None => Err(Error::user(format!("{name} cannot be read at {path}: there is no such file"))),
        }
    }
}

#[derive(Serialize, Deserialize)]
pub(crate) struct Listing {
    /// In order of name.
    pub files: Vec<Arc<InputFile>>,
    /// Whether it is a copy of a stream, which could not be read again.
    pub is_stream: bool,
}

impl Listing {
    fn one(path: PathBuf, name: &str, stamp: Stamp, is_stream: bool) -> Self {
        let file = InputFile { path, name: name.to_owned(), stamp, partition_values: Vec::new() };
        Self { files: vec![Arc::new(file)], is_stream }
    }

    fn on_disk(path: &Path, name: &str, is_stream: bool) -> Result<Self> {
        Ok(Self::one(absolute(path).at_path(name)?, name, fs::metadata(path).at_path(name)?.into(), is_stream))
    }

    fn of(mut files: Vec<Arc<InputFile>>) -> Self {
        files.sort_by(|a, b| a.name.cmp(&b.name));
        files.dedup_by(|a, b| a.path == b.path);
        Self { files, is_stream: false }
    }
}

/// The files of `pattern`, which is relative to `folder`. A folder or a glob may have none.
pub(crate) fn list(pattern: &str, folder: &Path, scratch: &Scratch) -> Result<Listing> {
    if pattern == "-" {
        return Listing::on_disk(&scratch.spool(Path::new("-"), || Ok(std::io::stdin()))?, "standard input", true);
    }
    let path = storage::locate(pattern, folder)?;
    if storage::is_object(&path) {
        return list_objects(pattern, path);
    }
    let (base, wild) = if path.exists() { (pattern, "") } else { split_glob(pattern) };
    let (root, mut paths) = (absolute(folder.join(".").join(base)).at_path(pattern)?, Vec::new());
    match fs::metadata(&path) {
        Ok(found) if found.is_file() => return Listing::on_disk(&path, pattern, false),
        Ok(found) if found.is_dir() => walk(&root, 0, &mut paths)?,
        Ok(_) => return Listing::on_disk(&scratch.spool(&path, || fs::File::open(&path))?, pattern, true),
        Err(_) if is_glob(pattern) => {
            let whole = Path::new(&glob::Pattern::escape(&root.to_string_lossy())).join(wild.trim_end_matches('/'));
            for found in glob::glob(&whole.to_string_lossy()).map_err(|error| invalid_glob(pattern, &error))? {
                let found = found.at_path(pattern)?;
                if is_wanted(found.strip_prefix(&root).unwrap_or(&found), wild) {
                    walk(&found, 0, &mut paths)?;
                }
            }
        }
        Err(error) => return Err(error).at_path(pattern),
    }
    let files = paths.iter().map(|path| {
        let stamp = fs::metadata(path).at_path(path)?.into();
        Ok(InputFile::below(base.as_ref(), &root, path.strip_prefix(&root).unwrap_or(path), stamp))
    });
    files.collect::<Result<_>>().map(Listing::of)
}

fn list_objects(pattern: &str, path: PathBuf) -> Result<Listing> {
    if !pattern.ends_with('/')
        && let Some(stamp) = storage::stamp(&path)?
    {
        return Ok(Listing::one(path, pattern, stamp, false));
    }
    let (base, wild) = split_glob(pattern);
    let glob = glob::Pattern::new(wild.trim_end_matches('/')).map_err(|error| invalid_glob(pattern, &error))?;
    let options = glob::MatchOptions { require_literal_separator: true, ..glob::MatchOptions::new() };
    let (root, mut files) = (Path::new(base.trim_end_matches('/')), Vec::new());
    for (below, stamp) in Object::new(root)?.descendants()? {
        // What a glob matches may be a folder.
        let is_match = |start: &Path| !start.as_os_str().is_empty() && glob.matches_path_with(start, options);
        if !wild.is_empty() && !below.ancestors().any(is_match) {
            continue;
        }
        if let Some(log) = below.ancestors().find(|folder| folder.ends_with(TABLE_LOG)) {
            return Err(is_a_table(storage::parent(&root.join(log))));
        }
        if is_wanted(&below, wild) {
            files.push(InputFile::below(root, root, &below, stamp));
        }
    }
    Ok(Listing::of(files))
}

/// The folders before the first that has a wildcard, and the rest.
fn split_glob(pattern: &str) -> (&str, &str) {
    let Some(wildcard) = pattern.find(WILDCARDS) else { return (pattern, "") };
    pattern.split_at(pattern[..wildcard].rfind('/').map_or(0, |slash| slash + 1))
}

fn invalid_glob(pattern: &str, error: &glob::PatternError) -> Error {
    Error::user(format!("`{pattern}` is not a valid glob: {}", error.msg))
}

fn is_a_table(folder: &Path) -> Error {
    let table = Diagnostic::new(format!("{} is a table, whose files hold old rows too", folder.display()));
    table.help("read it with `table:` in place of `path:`").into()
}

/// Whether each name in `path` holds data, or starts with `_` as a part of the glob does.
fn is_wanted(path: &Path, glob: &str) -> bool {
    let is_asked_for = |name: &str| name.starts_with('_') && glob.split('/').any(|part| part.starts_with('_'));
    path.iter().map(|name| name.to_string_lossy()).all(|name| holds_data(&name) || is_asked_for(&name))
}

fn is_glob(text: &str) -> bool {
    text.contains(WILDCARDS)
}

/// False for hidden names, for markers such as `_SUCCESS`, and for the note that Excel keeps beside an open workbook.
fn holds_data(name: &str) -> bool {
    !name.starts_with('.') && !name.starts_with("~$") && (!name.starts_with('_') || name.contains('='))
}

/// Adds `path` if it is a file, and otherwise the files below it that hold data.
fn walk(path: &Path, depth: usize, files: &mut Vec<PathBuf>) -> Result<()> {
    if !fs::metadata(path).at_path(path)?.is_dir() {
        files.push(path.to_owned());
        return Ok(());
    }
    if depth == MAX_FOLDER_DEPTH {
        return Err(Diagnostic::new(format!(
            "{}: folders are nested more than {MAX_FOLDER_DEPTH} deep",
            path.display()
        ))
        .into());
    }
    for entry in fs::read_dir(path).at_path(path)? {
        let name = entry.at_path(path)?.file_name();
        if name == TABLE_LOG {
            return Err(is_a_table(path));
        }
        if holds_data(&name.to_string_lossy()) {
            walk(&path.join(&name), depth + 1, files)?;
        }
    }
    Ok(())
}

pub(super) fn different_columns<'a>(
    file: &InputFile,
    theirs: impl Iterator<Item = &'a str> + Clone,
    first_file: &str,
    ours: impl Iterator<Item = &'a str> + Clone,
) -> Diagnostic {
    let lacking = |all: &mut dyn Iterator<Item = &'a str>, others: Vec<&str>| {
        all.filter(|name| crate::columns::resolve(name, others.iter().copied()).is_err())
            .map(crate::columns::abbreviate)
            .take(10)
            .join("`, `")
    };
    let differences = [
        ("lacks", lacking(&mut ours.clone(), theirs.clone().collect())),
        ("adds", lacking(&mut theirs.clone(), ours.collect())),
    ];
    let differences = differences
        .iter()
        .filter(|(_, names)| !names.is_empty())
        .map(|(how, names)| format!(" {how} `{names}`"))
        .join(" and");
    Diagnostic::new(format!("{} does not have the columns of {first_file}: it{differences}", file.name))
        .help("read them in separate steps, and combine those with `union: {missing: fill}`")
}
