//! `zip`. The archive appears whole, or not at all.

use std::fs::File;
use std::io;
use std::path::PathBuf;

use anabranch_core::{AtPath, Error, Result};
use anabranch_pipeline::{Diagnostic, FilePattern, Name, Node, Spanned};
use itertools::Itertools;
use schemars::JsonSchema;
use serde::Deserialize;
use zip::ZipWriter;
use zip::write::SimpleFileOptions;

use super::files::Draft;
use super::{Action, Context, Effect, Options};
use crate::fault::Fault;
use crate::paths::{LocalFiles, Resource};
use crate::scope::Scope;

/// Packs files into a zip archive, each under its own name.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct ZipFiles {
    /// A path, or a glob.
    from: Spanned<FilePattern>,
    /// A regular expression. If `from` is a folder, it stands for its files whose whole names match.
    matching: Option<Name>,
    /// The archive. One that is there is replaced.
    to: Spanned<FilePattern>,
    /// Whether nothing is done if the archive is there.
    #[serde(default)]
    skip_existing: bool,
    /// Whether the files are deleted once they are in the archive.
    #[serde(default)]
    delete: bool,
}

struct Packing {
    from: LocalFiles,
    to: PathBuf,
    skips_existing: bool,
    deletes: bool,
}

impl Options for ZipFiles {
    const NAME: &str = "zip";

    fn into_action(self, scope: &Scope<'_>, node: &Node) -> Result<Action, Fault> {
        let folder = &scope.workflow.folder;
        let packing = || {
            Ok::<_, Diagnostic>(Packing {
                from: LocalFiles::new(&self.from, folder)?
                    .matching(self.matching.as_ref(), false)?,
                to: LocalFiles::new(&self.to, folder)?.path,
                skips_existing: self.skip_existing,
                deletes: self.delete,
            })
        };
        Action::effect(packing(), scope, node)
    }
}

impl Effect for Packing {
    fn perform(&self, context: &Context<'_>) -> Result<()> {
        if self.to.exists() && self.skips_existing {
            return Ok(());
        }
        // An earlier try may have deleted files that only its archive has now.
        if self.to.exists() && self.deletes && context.is_repeat {
            return Err(Error::user(format!(
                "an earlier try has made {}, and may have deleted some of its files",
                self.to.display()
            )));
        }
        let mut sources = self.from.existing()?;
        sources.retain(|source| *source != self.to);
        if sources.is_empty() && !self.from.is_many() {
            return Err(rustix::io::Errno::NOENT).at_path(&self.from.path);
        }
        let mut draft = Draft::of(&self.to)?;
        self.pack(&sources, draft.file(), context)?;
        draft.publish()?;
        let doomed = sources.iter().filter(|_| self.deletes);
        doomed
            .map(|path| anabranch_storage::remove(path))
            .try_collect()
    }

    fn lands_once(&self) -> bool {
        false
    }

    fn makes(&self) -> Option<Resource> {
        Some(Resource::at(&self.to))
    }
}

impl Packing {
    fn pack(&self, sources: &[PathBuf], archive: &mut File, context: &Context<'_>) -> Result<()> {
        let mut writer = ZipWriter::new(archive);
        for source in sources {
            if context.token.is_cancelled() {
                return Err(Error::Cancelled);
            }
            let mut file = File::open(source).at_path(source)?;
            let bytes = file.metadata().at_path(source)?.len();
            let options = SimpleFileOptions::default().large_file(bytes >= u64::from(u32::MAX));
            let name = source.file_name().unwrap_or_default().to_string_lossy();
            writer.start_file(name, options).at_path(source)?;
            io::copy(&mut file, &mut writer).at_path(source)?;
        }
        writer.finish().map(drop).at_path(&self.to)
    }
}
