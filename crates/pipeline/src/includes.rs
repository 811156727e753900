//! What a pipeline or a workflow takes from other files, as plain data. It is read from disk once, so
//! that every pass and every worker sees the same.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{self, Read};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use crate::{Diagnostic, MAX_FILE_BYTES};

/// The name of a project's file.
pub const PROJECT_FILE: &str = "anabranch.yaml";
const PROFILE_VARIABLE: &str = "ANABRANCH_PROFILE";

/// The other files of a document, and the choices among what they offer.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Includes {
    pub(crate) project: Option<ProjectFile>,
    /// The project's profile that applies.
    pub profile: Option<String>,
    /// By its way from the pipeline's folder, each block's text, or why it has none.
    pub(crate) blocks: BTreeMap<PathBuf, Result<String, String>>,
    /// Set while a test runs.
    pub test: Option<TestChoice>,
    /// Whether a workflow has given the parameters. They are then templates, in which `${env.NAME}`
    /// stands for a secret.
    pub is_task: bool,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct ProjectFile {
    /// The way to its folder from the pipeline's.
    pub folder: PathBuf,
    pub text: String,
}

/// The test that runs.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct TestChoice {
    /// The test's name.
    pub name: String,
    /// The type in which to read each column of an expected file.
    pub expected_types: Vec<(String, String)>,
}

/// The text of a YAML file.
pub fn read_text(path: &Path) -> io::Result<String> {
    let mut text = String::new();
    // One character more than a file may have is enough for the parser to refuse it.
    let mut start = File::open(path)?.take(MAX_FILE_BYTES as u64 + 4);
    start.read_to_string(&mut text).map(|_| text)
}

/// As [`read_text`], but refuses a pipe or a device, which could take for ever.
pub fn read_plain_file(path: &Path) -> io::Result<String> {
    match fs::metadata(path)?.is_file() {
        true => read_text(path),
        false => Err(io::Error::other("it is no file")),
    }
}

impl Includes {
    /// With the project of `folder`, if there is one, and its `profile` or else that of the
    /// environment.
    pub fn near(folder: &Path, profile: Option<String>) -> Result<Self, Diagnostic> {
        let project = ProjectFile::nearest(&folder.join("."))?;
        if let (None, Some(profile)) = (&project, &profile) {
            return Err(Diagnostic::new(format!(
                "there is no {PROJECT_FILE} in this folder or above, and so no profile `{profile}`"
            )));
        }
        let of_environment = || std::env::var(PROFILE_VARIABLE).ok();
        Ok(Self {
            profile: profile.or_else(of_environment).filter(|it| !it.is_empty()),
            project,
            ..Self::default()
        })
    }

    /// For a file that a workflow's task runs.
    #[must_use]
    pub fn for_task(self) -> Self {
        Self {
            is_task: true,
            ..self
        }
    }

    /// With this `profile`.
    #[must_use]
    pub fn with_profile(self, profile: Option<String>) -> Self {
        Self { profile, ..self }
    }

    /// Reads the `blocks` that a document lacks, and says whether there were any.
    pub fn add_blocks(&mut self, folder: &Path, blocks: Vec<PathBuf>) -> bool {
        let are_any = !blocks.is_empty();
        for block in blocks {
            let read = || read_plain_file(&folder.join(&block)).map_err(|error| error.to_string());
            self.blocks.entry(block.clone()).or_insert_with(read);
        }
        are_any
    }

    /// Whether there is a project.
    pub fn has_project(&self) -> bool {
        self.project.is_some()
    }

    /// The text of the project's file and of each block.
    pub fn texts(&self) -> impl Iterator<Item = &str> {
        let project = self.project.iter().map(|project| &project.text);
        project
            .chain(self.blocks.values().flatten())
            .map(String::as_str)
    }
}

impl ProjectFile {
    fn nearest(folder: &Path) -> Result<Option<Self>, Diagnostic> {
        let Ok(real) = folder.canonicalize() else {
            return Ok(None);
        };
        let mut way = PathBuf::new();
        for above in real.ancestors() {
            let path = above.join(PROJECT_FILE);
            if let Ok(found) = fs::metadata(&path) {
                let refusal = |cause| Diagnostic::new(format!("{}: {cause}", path.display()));
                // In a folder such as /tmp, anybody could redirect the connections of all below it.
                let trusted = [folder, above, Path::new("/proc/self")].map(fs::metadata);
                let is_shared = above.metadata().is_ok_and(|it| it.mode() & 0o002 != 0);
                if is_shared && !trusted.iter().flatten().any(|it| it.uid() == found.uid()) {
                    let cause = "it belongs to another user, in a folder that all may write to";
                    return Err(refusal(io::Error::other(cause)));
                }
                let text = read_plain_file(&path).map_err(refusal)?;
                return Ok(Some(Self { folder: way, text }));
            }
            way.push("..");
        }
        Ok(None)
    }
}
