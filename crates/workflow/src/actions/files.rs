//! `copy`, `move` and `delete`. A file appears at its new place whole, or not at all.

use std::fs::{self, File};
use std::io::{self, ErrorKind, Read};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use anabranch_core::{AtPath, Error, Result};
use anabranch_pipeline::{Diagnostic, FilePattern, Name, Node, Spanned};
use anabranch_storage::{create_folder, real_path, sync};
use itertools::Itertools;
use schemars::JsonSchema;
use serde::Deserialize;
use tempfile::NamedTempFile;
use tokio_util::sync::CancellationToken;
use walkdir::WalkDir;

use super::{Action, Context, Effect, Options};
use crate::fault::Fault;
use crate::paths::{LocalFiles, Resource};
use crate::scope::Scope;

/// A copy looks for a cancellation after each piece of this size.
const PIECE_BYTES: u64 = 64 << 20;

/// Copies files or folders.
#[derive(Deserialize, JsonSchema)]
pub(super) struct CopyFiles(Ends);

/// Moves files or folders.
#[derive(Deserialize, JsonSchema)]
pub(super) struct MoveFiles(Ends);

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Ends {
    /// A path, or a glob.
    from: Spanned<FilePattern>,
    /// The new path. It is the folder to put them in if it is one, ends in `/`, or `from` is a glob.
    to: Spanned<FilePattern>,
    /// Whether a file that is there is replaced. Default: true for `copy`, and false for `move`.
    overwrite: Option<bool>,
    /// Whether a file whose target is there is passed over.
    #[serde(default)]
    skip_existing: bool,
    /// A regular expression. If `from` is a folder, it stands for its files whose whole names match.
    matching: Option<Name>,
}

/// Deletes files, if they are there.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct DeleteFiles {
    /// Paths or globs.
    path: Vec<Spanned<FilePattern>>,
    /// Whether a folder goes with all that it holds. A path that ends in `/` says the same.
    #[serde(default)]
    recursive: bool,
    /// A regular expression. A folder then stands for its files whose whole names match.
    matching: Option<Name>,
    /// With `matching`: whether the files in a folder's folders count too.
    #[serde(default)]
    subfolders: bool,
}

struct Transfer {
    from: LocalFiles,
    to: PathBuf,
    is_into_folder: bool,
    overwrites: bool,
    skips_existing: bool,
    is_move: bool,
}

/// Each with whether folders may go.
struct Deletion(Vec<(LocalFiles, bool)>);

impl Options for CopyFiles {
    const NAME: &str = "copy";

    fn into_action(self, scope: &Scope<'_>, node: &Node) -> Result<Action, Fault> {
        Action::effect(self.0.transfer(&scope.workflow.folder, false), scope, node)
    }
}

impl Options for MoveFiles {
    const NAME: &str = "move";

    fn into_action(self, scope: &Scope<'_>, node: &Node) -> Result<Action, Fault> {
        Action::effect(self.0.transfer(&scope.workflow.folder, true), scope, node)
    }
}

impl Options for DeleteFiles {
    const NAME: &str = "delete";
    const SHORT_FOR: Option<&str> = Some("path");

    fn into_action(self, scope: &Scope<'_>, node: &Node) -> Result<Action, Fault> {
        let targets = self.path.iter().map(|pattern| {
            let files = LocalFiles::new(pattern, &scope.workflow.folder)?;
            let files = files.matching(self.matching.as_ref(), self.subfolders)?;
            Ok((files, self.recursive || pattern.path.ends_with('/')))
        });
        Action::effect(targets.try_collect().map(Deletion), scope, node)
    }
}

impl Ends {
    fn transfer(self, folder: &Path, is_move: bool) -> Result<Transfer, Diagnostic> {
        if self.skip_existing && self.overwrite == Some(true) {
            return Err(Diagnostic::new(
                "give either `overwrite` or `skip_existing`",
            ));
        }
        let from = LocalFiles::new(&self.from, folder)?.matching(self.matching.as_ref(), false)?;
        let to = LocalFiles::new(&self.to, folder)?;
        if to.is_glob() {
            return Err(self
                .to
                .error("`to` cannot hold a wildcard")
                .help("name the folder"));
        }
        Ok(Transfer {
            is_into_folder: from.is_many() || self.to.path.ends_with('/'),
            from,
            to: to.path,
            overwrites: self.overwrite.unwrap_or(!is_move),
            skips_existing: self.skip_existing,
            is_move,
        })
    }
}

impl Effect for Transfer {
    fn perform(&self, context: &Context<'_>) -> Result<()> {
        for (source, target) in &self.pairs(context.is_repeat)? {
            create_folder(folder_of(target))?;
            let renamed = self.is_move.then(|| fs::rename(source, target));
            match renamed {
                Some(Err(error)) if error.kind() == ErrorKind::CrossesDevices => {
                    copy_tree(source, target, context.token)?;
                    remove(source)?;
                }
                Some(renamed) => renamed
                    .at_path(source)
                    .and_then(|()| sync(folder_of(target)))?,
                None => copy_tree(
                    &source.canonicalize().at_path(source)?,
                    target,
                    context.token,
                )?,
            }
        }
        Ok(())
    }

    fn check_start(&self) -> Result<()> {
        self.pairs(false).map(drop)
    }

    fn lands_once(&self) -> bool {
        false
    }

    fn makes(&self) -> Option<Resource> {
        Some(Resource::at(&self.to))
    }
}

impl Transfer {
    /// Each source that is left, with its target.
    fn pairs(&self, is_repeat: bool) -> Result<Vec<(PathBuf, PathBuf)>> {
        let mut sources = self.from.existing()?;
        let was_moved = self.is_move && is_repeat && self.target_of(&self.from.path).exists();
        if sources.is_empty() && !self.from.is_many() && !was_moved {
            return Err(rustix::io::Errno::NOENT).at_path(&self.from.path);
        }
        sources.retain(|source| !(self.skips_existing && self.target_of(source).exists()));
        let targets = sources
            .iter()
            .map(|source| self.target_of(source))
            .collect_vec();
        if let Some(shared) = targets.iter().duplicates().next() {
            return Err(Error::user(format!(
                "several files would become {}",
                shared.display()
            )));
        }
        for (source, target) in sources.iter().zip(&targets) {
            self.check(source, target, is_repeat)?;
        }
        Ok(sources.into_iter().zip(targets).collect())
    }

    /// A folder becomes `to` itself unless it is to go inside, so that a second copy replaces the first.
    fn target_of(&self, source: &Path) -> PathBuf {
        match self.is_into_folder || source.is_file() && self.to.is_dir() {
            true => self.to.join(source.file_name().unwrap_or_default()),
            false => self.to.clone(),
        }
    }

    fn check(&self, source: &Path, target: &Path, is_repeat: bool) -> Result<()> {
        if real_path(target)
            .at_path(target)?
            .starts_with(real_path(source).at_path(source)?)
        {
            return Err(Error::user(format!(
                "{} would go into itself",
                source.display()
            )));
        }
        // A move between disks that was cut short has left its copy.
        let is_own_copy = || is_repeat && has_same_bytes(source, target).unwrap_or(false);
        if !self.overwrites && target.exists() && !is_own_copy() {
            let taken = Diagnostic::new(format!("{} is there already", target.display()));
            return Err(taken.help("to replace it, add `overwrite: true`").into());
        }
        Ok(())
    }
}

fn has_same_bytes(one: &Path, other: &Path) -> io::Result<bool> {
    let [one, other] =
        [one, other].map(|path| File::open(path).map(|file| io::BufReader::new(file).bytes()));
    itertools::process_results(one?, |one| {
        itertools::process_results(other?, |other| one.eq(other))
    })?
}

/// Links inside a folder stay links.
fn copy_tree(source: &Path, target: &Path, token: &CancellationToken) -> Result<()> {
    for entry in WalkDir::new(source).follow_root_links(false) {
        let entry = entry.at_path(source)?;
        let path = entry.path();
        let inner = path.strip_prefix(source).unwrap_or(path);
        let target: PathBuf = target.components().chain(inner.components()).collect();
        if entry.file_type().is_dir() {
            create_folder(&target)?;
        } else if entry.file_type().is_symlink() {
            anabranch_storage::remove(&target)?;
            std::os::unix::fs::symlink(fs::read_link(path).at_path(path)?, &target)
                .at_path(&target)?;
        } else if entry.file_type().is_file() {
            copy_file(path, &target, token)?;
        } else {
            return Err(Error::user(format!("{} is no plain file", path.display())));
        }
    }
    Ok(())
}

fn copy_file(source: &Path, target: &Path, token: &CancellationToken) -> Result<()> {
    let file = File::open(source).at_path(source)?;
    let mut draft = Draft::of(target)?;
    let permissions = file.metadata().at_path(source)?.permissions();
    draft.file().set_permissions(permissions).at_path(target)?;
    while !token.is_cancelled() {
        if io::copy(&mut (&file).take(PIECE_BYTES), draft.file()).at_path(target)? == 0 {
            return draft.publish();
        }
    }
    Err(Error::Cancelled)
}

impl Effect for Deletion {
    fn perform(&self, context: &Context<'_>) -> Result<()> {
        let own_folder = context.scope.workflow.folder.join(".");
        let own_folder = own_folder.canonicalize().at_path(&own_folder)?;
        let mut doomed = Vec::new();
        for (files, is_recursive) in &self.0 {
            // With a `/` at its end, a link would stand for what it leads to.
            let paths = files
                .existing()?
                .into_iter()
                .map(|path| path.components().collect::<PathBuf>());
            doomed.extend(paths.map(|path| (path, *is_recursive)));
        }
        for (path, is_recursive) in doomed
            .iter()
            .filter(|(path, _)| path.is_dir() && !path.is_symlink())
        {
            if own_folder.starts_with(path.canonicalize().at_path(path)?) {
                return Err(Error::user(format!(
                    "{} holds the workflow itself",
                    path.display()
                )));
            }
            if !is_recursive && path.read_dir().at_path(path)?.next().is_some() {
                let folder =
                    Diagnostic::new(format!("{} is a folder that is not empty", path.display()));
                return Err(folder
                    .help("to delete all that it holds, add `recursive: true`")
                    .into());
            }
        }
        doomed.iter().try_for_each(|(path, _)| remove(path))
    }

    fn lands_once(&self) -> bool {
        false
    }
}

fn folder_of(path: &Path) -> &Path {
    path.parent()
        .filter(|it| !it.as_os_str().is_empty())
        .unwrap_or(Path::new("."))
}

fn remove(path: &Path) -> Result<()> {
    match path.is_dir() && !path.is_symlink() {
        true => fs::remove_dir_all(path).at_path(path),
        false => anabranch_storage::remove(path),
    }
}

/// A hidden file beside a path, which takes that path's place once it is whole.
pub(super) struct Draft<'a> {
    file: NamedTempFile,
    path: &'a Path,
}

impl<'a> Draft<'a> {
    pub fn of(path: &'a Path) -> Result<Self> {
        create_folder(folder_of(path))?;
        let mut builder = tempfile::Builder::new();
        builder
            .prefix(".anabranch-")
            .permissions(fs::Permissions::from_mode(0o666));
        let file = builder.tempfile_in(folder_of(path)).at_path(path)?;
        Ok(Self { file, path })
    }

    pub fn file(&mut self) -> &mut File {
        self.file.as_file_mut()
    }

    pub fn publish(self) -> Result<()> {
        self.file.as_file().sync_all().at_path(self.path)?;
        self.file.persist(self.path).at_path(self.path)?;
        sync(folder_of(self.path))
    }
}
