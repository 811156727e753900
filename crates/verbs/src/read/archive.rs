//! `archive`: where a source's files go once the run has committed.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use anabranch_commit::Move;
use anabranch_core::{AtPath, Error, Result};
use anabranch_formats::files::{InputFile, split_glob};
use anabranch_pipeline::Name;
use anabranch_storage::{is_object, parent, real_path};

pub(super) struct Archive {
    folder: PathBuf,
    /// The folder in which the source's files are looked for, as their names start and from the
    /// root.
    spelt_base: PathBuf,
    base: PathBuf,
}

impl Archive {
    /// `files` are those that `pattern` has, from the pipeline's `folder`.
    pub fn new(
        archive: &Name,
        pattern: &str,
        folder: &Path,
        files: &[Arc<InputFile>],
    ) -> Result<Self> {
        let is_one_file = files.iter().any(|file| file.name == pattern);
        let spelt_base = if is_one_file {
            parent(pattern.as_ref())
        } else {
            split_glob(pattern).0.as_ref()
        };
        let real = |name: &str| {
            real_path(&anabranch_storage::locate(name, &folder.join("."))?).at_path(name)
        };
        let base = real(&spelt_base.to_string_lossy())?;
        let folder = real(archive)?;
        let bucket =
            |path: &Path| is_object(path).then(|| path.iter().nth(1).map(ToOwned::to_owned));
        let refusal = if folder == base {
            archive
                .error("this is the folder that the files are in")
                .help("name another, such as `done/`")
        } else if bucket(&folder) != bucket(&base) {
            archive.error("a file can be moved only within its bucket, or on disk")
        } else if folder.is_file() {
            archive.error(format!("`{}` is a file, not a folder", archive.value))
        } else {
            return Ok(Self {
                folder,
                spelt_base: spelt_base.to_owned(),
                base,
            });
        };
        Err(Error::from(refusal))
    }

    fn below(&self, file: &InputFile) -> PathBuf {
        let name = Path::new(&file.name);
        name.strip_prefix(&self.spelt_base)
            .unwrap_or(name.file_name().map_or(name, Path::new))
            .to_owned()
    }

    /// Whether `file` has been archived already. With `inbox/done/2026/`, all of `inbox/done/` is
    /// the archive.
    pub fn holds(&self, file: &InputFile) -> bool {
        let top = self
            .folder
            .strip_prefix(&self.base)
            .ok()
            .and_then(|inside| inside.iter().next());
        top.is_some_and(|top| self.below(file).starts_with(top))
    }

    pub fn moves(&self, files: &[Arc<InputFile>]) -> Vec<Move> {
        let one = |file: &Arc<InputFile>| Move {
            from: self.base.join(self.below(file)),
            to: self.folder.join(self.below(file)),
            stamp: file.stamp.clone(),
        };
        files.iter().map(one).collect()
    }
}
