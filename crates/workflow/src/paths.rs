//! The files that a task names.

use std::path::{Path, PathBuf};

use anabranch_core::{AtPath, Result};
use anabranch_pipeline::{Diagnostic, FilePattern, Name, Spanned};
use anabranch_storage::{is_object, locate};
use glob::{MatchOptions, Pattern};
use walkdir::{DirEntry, WalkDir};

/// A path or a glob on this machine.
pub(crate) struct LocalFiles {
    pub path: PathBuf,
    glob: Option<String>,
    /// If it is set, a folder stands for those of its files that it chooses.
    selection: Option<Selection>,
}

/// Which of a folder's files count.
struct Selection {
    names: anabranch_masks::Pattern,
    has_subfolders: bool,
}

impl LocalFiles {
    /// A relative `pattern` starts at `folder`.
    pub fn new(pattern: &Spanned<FilePattern>, folder: &Path) -> Result<Self, Diagnostic> {
        let path = locate(&pattern.path, folder)
            .map_err(|error| error.into_diagnostic().at(pattern.span))?;
        if pattern.path.is_empty() {
            return Err(pattern.error("the path is empty"));
        }
        if is_object(&path) {
            let remote = pattern.error("a task handles only the files of this machine");
            return Err(remote.help("a pipeline can read, write and `archive` files in a bucket"));
        }
        let escaped = PathBuf::from(Pattern::escape(&folder.to_string_lossy()));
        let glob = pattern
            .glob
            .as_ref()
            .map(|glob| escaped.join(glob).to_string_lossy().into_owned());
        if let Some(Err(error)) = glob.as_deref().map(Pattern::new) {
            return Err(pattern.error(format!("`{}` is no glob: {}", pattern.path, error.msg)));
        }
        Ok(Self {
            path,
            glob,
            selection: None,
        })
    }

    /// Has each folder stand for its files whose whole names match the regular expression.
    pub fn matching(self, names: Option<&Name>, has_subfolders: bool) -> Result<Self, Diagnostic> {
        let Some(names) = names else {
            return match has_subfolders {
                true => Err(Diagnostic::new("`subfolders` goes with `matching`")),
                false => Ok(self),
            };
        };
        let selection = Selection {
            names: anabranch_masks::Pattern::new(names).map_err(|cause| names.error(cause))?,
            has_subfolders,
        };
        Ok(Self {
            selection: Some(selection),
            ..self
        })
    }

    pub fn is_glob(&self) -> bool {
        self.glob.is_some()
    }

    /// Whether it stands for any number of files, and not for one that must be there.
    pub fn is_many(&self) -> bool {
        self.is_glob() || self.selection.is_some() && self.path.is_dir()
    }

    /// In the order of their names. As in a shell, a wildcard does not match a hidden file.
    pub fn existing(&self) -> Result<Vec<PathBuf>> {
        let mut found = Vec::new();
        for path in self.named()? {
            let Some(selection) = self.selection.as_ref().filter(|_| path.is_dir()) else {
                found.push(path);
                continue;
            };
            let depth = if selection.has_subfolders {
                usize::MAX
            } else {
                1
            };
            let entries = WalkDir::new(&path)
                .max_depth(depth)
                .sort_by_file_name()
                .into_iter();
            let is_own_record =
                |entry: &DirEntry| entry.file_name().to_string_lossy().ends_with(".anabranch");
            for entry in entries.filter_entry(|entry| !is_own_record(entry)) {
                let entry = entry.at_path(&path)?;
                let name = entry.file_name().to_string_lossy();
                if entry.path().is_file() && selection.names.matches(&name) {
                    found.push(entry.into_path());
                }
            }
        }
        Ok(found)
    }

    fn named(&self) -> Result<Vec<PathBuf>> {
        let Some(glob) = &self.glob else {
            return Ok(Vec::from_iter(
                self.path.symlink_metadata().ok().map(|_| self.path.clone()),
            ));
        };
        let options = MatchOptions {
            require_literal_leading_dot: true,
            ..MatchOptions::new()
        };
        let paths = glob::glob_with(glob, options).map_err(|error| Diagnostic::new(error.msg))?;
        paths
            .map(|path| path.map_err(std::io::Error::from).at_path(&self.path))
            .collect()
    }
}

/// What a task makes, or a pipeline needs.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Resource {
    /// This file, or any in this folder.
    Files(PathBuf),
    /// A table of any database.
    Tables,
    Anything,
}

/// What stands for a text whose value is not known before the run.
pub(crate) const UNKNOWN_TEXT: &str = "unknown_value";

impl Resource {
    /// The files at `path`, as far as it has no wildcard or unknown value.
    pub fn at(path: &Path) -> Self {
        let whole = match is_object(path) {
            true => path.to_owned(),
            false => std::path::absolute(path).unwrap_or_else(|_| path.to_owned()),
        };
        let mut known = PathBuf::new();
        for name in whole.iter().map(|name| name.to_string_lossy()) {
            if name.contains(['*', '?', '[', '{']) || name.contains(UNKNOWN_TEXT) {
                break;
            }
            if name != ".." || !known.pop() {
                known.push(&*name);
            }
        }
        Self::Files(known)
    }

    pub fn overlaps(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::Files(one), Self::Files(other)) => {
                one.starts_with(other) || other.starts_with(one)
            }
            (Self::Tables, Self::Tables) | (Self::Anything, _) | (_, Self::Anything) => true,
            _ => false,
        }
    }
}
