//! `unzip`. Each file appears whole, or not at all.

use std::fs::File;
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use anabranch_core::{AtPath, Error, Result};
use anabranch_masks::Pattern;
use anabranch_pipeline::{Diagnostic, FilePattern, Name, Node, Spanned};
use schemars::JsonSchema;
use serde::Deserialize;
use zip::ZipArchive;

use super::files::Draft;
use super::{Action, Context, Effect, Options};
use crate::fault::Fault;
use crate::paths::{LocalFiles, Resource};
use crate::scope::Scope;

/// An archive may unpack to so many times its own size, and to [`ALWAYS_ALLOWED_BYTES`] in any case.
const MAX_GROWTH: u64 = 1000;
const ALWAYS_ALLOWED_BYTES: u64 = 1 << 30;

/// Unpacks zip archives into a folder.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct UnzipFiles {
    /// A path, or a glob.
    from: Spanned<FilePattern>,
    /// A regular expression. If `from` is a folder, it stands for its archives whose whole names match.
    matching: Option<Name>,
    /// A regular expression. Only the files whose whole paths in the archive match are unpacked.
    only: Option<Name>,
    /// The folder. A file that is there is replaced.
    to: Spanned<FilePattern>,
    /// Whether a file that is there is left as it is.
    #[serde(default)]
    skip_existing: bool,
}

struct Unpacking {
    from: LocalFiles,
    only: Option<Pattern>,
    to: PathBuf,
    skips_existing: bool,
}

impl Options for UnzipFiles {
    const NAME: &str = "unzip";

    fn into_action(self, scope: &Scope<'_>, node: &Node) -> Result<Action, Fault> {
        let folder = &scope.workflow.folder;
        let unpacking = || {
            Ok::<_, Diagnostic>(Unpacking {
                from: LocalFiles::new(&self.from, folder)?
                    .matching(self.matching.as_ref(), false)?,
                only: self
                    .only
                    .as_ref()
                    .map(|it| Pattern::new(it).map_err(|cause| it.error(cause)))
                    .transpose()?,
                to: LocalFiles::new(&self.to, folder)?.path,
                skips_existing: self.skip_existing,
            })
        };
        Action::effect(unpacking(), scope, node)
    }
}

impl Effect for Unpacking {
    fn perform(&self, context: &Context<'_>) -> Result<()> {
        let archives = self.from.existing()?;
        if archives.is_empty() && !self.from.is_many() {
            return Err(rustix::io::Errno::NOENT).at_path(&self.from.path);
        }
        archives
            .iter()
            .try_for_each(|archive| self.unpack(archive, context))
    }

    fn lands_once(&self) -> bool {
        false
    }

    fn makes(&self) -> Option<Resource> {
        Some(Resource::at(&self.to))
    }
}

impl Unpacking {
    fn unpack(&self, path: &Path, context: &Context<'_>) -> Result<()> {
        let file = File::open(path).at_path(path)?;
        let own_bytes = file.metadata().at_path(path)?.len();
        let mut archive = ZipArchive::new(file).at_path(path)?;
        let refusal = |cause: String| Error::user(format!("{}: {cause}", path.display()));
        let mut wanted = Vec::new();
        let mut bytes = 0_u64;
        for index in 0..archive.len() {
            let entry = archive.by_index(index).at_path(path)?;
            let spelt = entry.name().at_path(path)?;
            let Some(name) = entry.enclosed_name().filter(|_| !entry.is_symlink()) else {
                return Err(refusal(format!(
                    "`{spelt}` is a link, or leads out of the folder"
                )));
            };
            if entry.is_file() && self.only.as_ref().is_none_or(|it| it.matches(&spelt)) {
                bytes = bytes.saturating_add(entry.size());
                wanted.push((index, self.to.join(name)));
            }
        }
        if bytes > ALWAYS_ALLOWED_BYTES.max(own_bytes.saturating_mul(MAX_GROWTH)) {
            return Err(refusal(format!(
                "it would unpack to over {MAX_GROWTH} times its size"
            )));
        }
        for (index, target) in wanted {
            if context.token.is_cancelled() {
                return Err(Error::Cancelled);
            }
            if self.skips_existing && target.exists() {
                continue;
            }
            let entry = archive.by_index(index).at_path(path)?;
            let size = entry.size();
            let mut draft = Draft::of(&target)?;
            if io::copy(&mut entry.take(size + 1), draft.file()).at_path(path)? != size {
                return Err(refusal(
                    "a file has another size than the archive says".to_owned(),
                ));
            }
            draft.publish()?;
        }
        Ok(())
    }
}
