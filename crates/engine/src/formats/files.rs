//! Finds the files that a path, a folder or a glob names.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf, absolute};
use std::sync::Arc;

use anabranch_pipeline::Diagnostic;
use itertools::Itertools;
use percent_encoding::{AsciiSet, CONTROLS, percent_decode_str, utf8_percent_encode};
use serde::{Deserialize, Serialize};

use crate::error::{AtPath, Error, Result};
use crate::runtime::Scratch;

/// The name of a Hive folder whose value is null.
const HIVE_NULL: &str = "__HIVE_DEFAULT_PARTITION__";
/// What Hive escapes in a folder's name.
const HIVE_ESCAPED: &AsciiSet = &CONTROLS
    .add(b'"')
    .add(b'#')
    .add(b'%')
    .add(b'\'')
    .add(b'*')
    .add(b'/')
    .add(b':')
    .add(b'=')
    .add(b'?')
    .add(b'\\')
    .add(b'[')
    .add(b']')
    .add(b'^')
    .add(b'{');
const MAX_FOLDER_DEPTH: usize = 32;

#[derive(Serialize, Deserialize)]
pub(crate) struct InputFile {
    /// Where its bytes are, from the root.
    pub path: PathBuf,
    /// What the user calls it.
    pub name: String,
    pub bytes: u64,
    /// When it was last written, in seconds and nanoseconds.
    modified: (i64, i64),
    /// The `key=value` folders above it, inside the folder that was named.
    pub partition_values: Vec<(String, Option<String>)>,
}

impl InputFile {
    fn new(path: &Path, name: String, partition_values: Vec<(String, Option<String>)>) -> Result<Arc<Self>> {
        let (found, path) = (fs::metadata(path).at_path(&name)?, absolute(path).at_path(&name)?);
        let (bytes, modified) = (found.len(), (found.mtime(), found.mtime_nsec()));
        Ok(Arc::new(Self { path, name, bytes, modified, partition_values }))
    }

    /// Refuses a file that is not the one that was listed, which may have been on another machine.
    pub fn check_is_unchanged(&self) -> Result<()> {
        let (name, path) = (&self.name, self.path.display());
        // Opening it makes a network file system ask its server.
        match fs::File::open(&self.path).and_then(|file| file.metadata()) {
            Ok(found) if (found.len(), (found.mtime(), found.mtime_nsec())) == (self.bytes, self.modified) => Ok(()),
            Ok(_) => Err(Error::user(format!("{name} is another file than the client saw, or has changed since"))),
            Err(error) => Err(Error::user(format!("{name} cannot be read at {path}: {error}"))),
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

/// The files of `pattern`, which is relative to `folder`.
pub(crate) fn list(pattern: &str, folder: &Path, scratch: &Scratch) -> Result<Listing> {
    let path = folder.join(pattern);
    let one = |path: PathBuf, name: &str, is_stream| {
        Ok(Listing { files: vec![InputFile::new(&path, name.to_owned(), Vec::new())?], is_stream })
    };
    if pattern == "-" {
        return one(scratch.spool(Path::new("-"), || Ok(std::io::stdin()))?, "standard input", true);
    }
    let (base, mut paths) =
        (Path::new(pattern).components().take_while(|part| !is_glob(&part.as_os_str().to_string_lossy())), Vec::new());
    let base: PathBuf = if path.exists() { pattern.into() } else { base.collect() };
    match fs::metadata(&path) {
        Ok(found) if found.is_file() => return one(path, pattern, false),
        Ok(found) if found.is_dir() => walk(&path, 0, &mut paths)?,
        Ok(_) => return one(scratch.spool(&path, || fs::File::open(&path))?, pattern, true),
        Err(_) if is_glob(pattern) => {
            let fixed = glob::Pattern::escape(&folder.join(&base).to_string_lossy());
            let whole = Path::new(&fixed).join(Path::new(pattern).strip_prefix(&base).unwrap_or(Path::new(pattern)));
            let matches = glob::glob(&whole.to_string_lossy());
            for found in
                matches.map_err(|error| Diagnostic::new(format!("`{pattern}` is not a valid glob: {}", error.msg)))?
            {
                let found = found.at_path(pattern)?;
                let below = found.strip_prefix(folder.join(&base)).unwrap_or(&found);
                let is_asked_for =
                    |name: &str| name.starts_with('_') && pattern.split('/').any(|part| part.starts_with('_'));
                if below.iter().map(|name| name.to_string_lossy()).all(|name| holds_data(&name) || is_asked_for(&name))
                {
                    walk(&found, 0, &mut paths)?;
                }
            }
        }
        Err(error) => return Err(error).at_path(pattern),
    }
    if paths.is_empty() {
        let help = "a relative path starts at the pipeline file's folder".to_owned();
        let empty = Diagnostic::new(format!("`{pattern}` has no files"));
        return Err(Diagnostic { help: (!path.exists()).then_some(help), ..empty }.into());
    }
    let root = folder.join(&base);
    let files = paths.into_iter().sorted_by(|a, b| a.as_os_str().cmp(b.as_os_str())).dedup().map(|path| {
        let below = path.strip_prefix(&root).unwrap_or(&path);
        let name = base.join(below).to_string_lossy().into_owned();
        let partition_values =
            below.parent().into_iter().flatten().filter_map(|name| parse_hive_folder(name.to_str()?)).collect();
        InputFile::new(&path, name, partition_values)
    });
    Ok(Listing { files: files.collect::<Result<_>>()?, is_stream: false })
}

fn is_glob(text: &str) -> bool {
    text.contains(['*', '?', '['])
}

/// False for hidden names, and for markers such as `_SUCCESS`.
fn holds_data(name: &str) -> bool {
    !name.starts_with('.') && (!name.starts_with('_') || name.contains('='))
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
        if name == "_delta_log" {
            let table = Diagnostic::new(format!("{} is a table, whose files hold old rows too", path.display()));
            return Err(table.help("read it with `table:` in place of `path:`").into());
        }
        if holds_data(&name.to_string_lossy()) {
            walk(&path.join(&name), depth + 1, files)?;
        }
    }
    Ok(())
}

fn parse_hive_folder(name: &str) -> Option<(String, Option<String>)> {
    let (key, value) = name.split_once('=')?;
    let decode =
        |text| percent_decode_str(text).decode_utf8().map_or_else(|_| text.to_owned(), |text| text.into_owned());
    Some((decode(key), (value != HIVE_NULL).then(|| decode(value))))
        .filter(|(key, _)| !key.is_empty() && !crate::columns::is_hidden(key))
}

/// The name of the folder for one value of a key. Whatever they hold, it is one visible path component.
pub fn hive_folder(key: &str, value: Option<&str>) -> String {
    let encode = |text| utf8_percent_encode(text, HIVE_ESCAPED).to_string();
    let value = match value {
        None => HIVE_NULL.to_owned(),
        Some(HIVE_NULL) => HIVE_NULL.replacen('_', "%5F", 1),
        Some(value) => encode(value),
    };
    let key = encode(key);
    format!("{}={value}", key.strip_prefix('.').map_or(key.clone(), |rest| format!("%2E{rest}")))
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
