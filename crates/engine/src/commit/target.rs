//! What a sink writes to.

use std::collections::HashMap;
use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Component, Path, PathBuf};
use std::sync::Arc;

use anabranch_pipeline::{Diagnostic, Name, Span};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::Sink;
use crate::error::{AtPath, Error, Result};
use crate::plan::NodeId;

pub struct Target {
    pub step: Name,
    /// The place of its path in the pipeline file.
    pub span: Span,
    /// The path as the user wrote it.
    pub name: String,
    pub destination: Destination,
    /// The node that writes its rows. Where several targets share one, each has a copy of its own.
    pub writer: NodeId,
}

/// Paths here are absolute, and have no symbolic links.
#[derive(Serialize, Deserialize)]
pub enum Destination {
    File(PathBuf),
    Folder(PathBuf, Mode),
    /// A pipe or a device, or standard output if `None`. It cannot be replaced, only written to.
    Stream(Option<PathBuf>),
    /// What the sink changes in place. It is staged beside that path, as a file or a folder is.
    #[serde(skip)]
    Managed(PathBuf, Arc<dyn Sink>),
}

/// What becomes of a folder's old files.
#[derive(Clone, Copy, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Mode {
    /// They all go.
    Overwrite,
    /// Those in the Hive folders that get rows go.
    Replace,
    /// They all stay.
    Append,
}

impl Destination {
    /// `mode` is given for a folder.
    pub fn new(name: &str, base: &Path, mode: Option<Mode>) -> Result<Self> {
        if name == "-" || name == "/dev/stdout" {
            return Ok(Self::Stream(None));
        }
        let written = base.join(name).components().collect::<PathBuf>();
        let found = fs::metadata(&written).ok();
        let is_descriptor = ["/dev/stderr", "/dev/fd", "/proc/self/fd"].iter().any(|start| written.starts_with(start));
        if mode.is_none() && found.as_ref().is_some_and(|found| is_descriptor || !found.is_file() && !found.is_dir()) {
            return Ok(Self::Stream(Some(written)));
        }
        let path = real_path(&written).at_path(name)?;
        if let Some(table) = path.ancestors().find(|folder| folder.join("_delta_log").is_dir()) {
            let inside = format!(
                "`{name}` is in the table {}, which would not list the rows, and a vacuum would delete them",
                table.display()
            );
            return Err(Diagnostic::new(inside).help("write to it with `table:` in place of `path:`").into());
        }
        let device = |path: &Path| fs::metadata(path).map(|found| found.dev()).ok();
        match (found, mode) {
            (Some(found), None) if found.is_dir() => {
                Err(Diagnostic::new(format!("`{name}` is a folder")).help("end the path in `/`").into())
            }
            (Some(found), Some(_)) if !found.is_dir() => Err(Error::user(format!("`{name}` is a file, not a folder"))),
            (Some(found), _) if path.parent().and_then(device) != Some(found.dev()) && found.is_dir() => {
                Err(Diagnostic::new(format!("`{name}` is a mount point, which cannot be replaced in one step"))
                    .help("write to a folder inside it")
                    .into())
            }
            (_, Some(_)) if std::env::current_dir().is_ok_and(|working| working.starts_with(&path)) => {
                let refusal =
                    Diagnostic::new(format!("`{name}` holds the working folder, which a commit would replace"));
                Err(refusal.help("run from outside it, or write to a folder inside it").into())
            }
            (_, None) => Ok(Self::File(path)),
            (_, Some(mode)) => Ok(Self::Folder(path, mode)),
        }
    }

    /// The file or folder that a commit changes.
    pub fn path(&self) -> Option<&Path> {
        match self {
            Self::File(path) | Self::Folder(path, _) | Self::Managed(path, _) => Some(path),
            Self::Stream(_) => None,
        }
    }
}

/// The canonical form of a path whose last parts may not exist yet.
pub fn real_path(path: &Path) -> std::io::Result<PathBuf> {
    let mut real = PathBuf::new();
    for component in std::path::absolute(path)?.components() {
        match component {
            Component::ParentDir => drop(real.pop()),
            other => real.push(other),
        }
        if real.is_symlink() {
            real = real.canonicalize()?;
        }
    }
    Ok(real)
}

/// An error for each target that is also another's, or lies inside another's.
pub(crate) fn conflicts(targets: &[Target]) -> Vec<Diagnostic> {
    let key = |target: &Target| match &target.destination {
        // Any number of sinks can discard their rows.
        Destination::Stream(Some(path)) => (path != Path::new("/dev/null")).then(|| path.clone()),
        other => Some(other.path().unwrap_or(Path::new("-")).to_owned()),
    };
    let mut owners: HashMap<PathBuf, usize> = HashMap::new();
    for (index, target) in targets.iter().enumerate().rev() {
        owners.extend(key(target).map(|path| (path, index)));
    }
    let conflict = |(index, target): (usize, &Target)| {
        let path = key(target)?;
        let other = &targets[*path.ancestors().filter_map(|path| owners.get(path)).find(|owner| **owner != index)?];
        let message = format!("`{}` writes to `{}`, and so does `{}`", target.step.value, other.name, other.step.value);
        Some(
            Diagnostic::new(message)
                .at(target.span)
                .help("give each sink a target of its own, or combine the rows with `union`"),
        )
    };
    targets.iter().enumerate().filter_map(conflict).collect()
}
