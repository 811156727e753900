//! A pipeline with the settings of one run.

use std::collections::BTreeMap;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anabranch_driver::distributed::Cluster;
use anabranch_driver::{Job, Report};
use anabranch_engine::plan::Blueprint;
use anabranch_pipeline::{Diagnostic, RunIdentity, Size, read_plain_file, read_text};
use chrono::{DateTime, Utc};
use uuid::Uuid;

use crate::layers::Layers;
use crate::origin::Origin;
use crate::{Error, Registry, Step};

/// A pipeline, with the settings to run it with.
#[derive(Clone)]
#[must_use]
pub struct Pipeline {
    pub(crate) blueprint: Blueprint,
    pub(crate) origin: Origin,
    /// `run_start` and `run_end`, where the user has given them.
    pub(crate) interval: [Option<DateTime<Utc>>; 2],
    pub(crate) cluster: Option<Arc<dyn Cluster>>,
    /// A file of Kettle's or Hop's, which is translated once its variables have their values.
    pub(crate) foreign: Option<PathBuf>,
    /// Where such a file's translation does something else than the file.
    pub(crate) differences: Vec<Diagnostic>,
    /// What its steps are called in the translation.
    pub(crate) step_names: BTreeMap<String, String>,
    /// The given parameters on which its translation depends.
    pub(crate) variables: BTreeMap<String, String>,
    /// The step of such a file that is to be shown, whose stage then stands for the file.
    pub(crate) previewed: Option<String>,
    pub(crate) registry: Registry,
    pub(crate) layers: Layers,
    /// Whether the files that it needs have been read.
    pub(crate) is_resolved: bool,
}

impl Pipeline {
    /// Reads a pipeline file, or a `.ktr` or `.hpl` file. Its relative paths start at its folder.
    pub fn load(path: impl AsRef<Path>) -> Result<Self, Error> {
        Self::load_by(path.as_ref(), read_text)
    }

    /// As [`Self::load`], but refuses a pipe or a device, which could take for ever.
    pub(crate) fn load_plain(path: &Path) -> Result<Self, Error> {
        Self::load_by(path, read_plain_file)
    }

    fn load_by(path: &Path, read: fn(&Path) -> io::Result<String>) -> Result<Self, Error> {
        let foreign = anabranch_kettle::is_importable(path).then(|| path.to_owned());
        let text = match foreign {
            Some(_) => String::new(),
            None => read(path)
                .map_err(|error| Error::invalid(format!("{}: {error}", path.display())))?,
        };
        let name = path.file_stem().unwrap_or_default().to_string_lossy();
        let folder = path.parent().unwrap_or(path);
        Ok(Self {
            foreign,
            ..Self::new(text, &name, &path.to_string_lossy(), folder.to_owned())
        })
    }

    /// Takes the text of a pipeline file. Its relative paths start at the working folder.
    ///
    /// Mistakes in it are reported when it is checked or run, all at once:
    ///
    /// ```
    /// let text = "
    /// steps:
    ///   fruit: {rows: {columns: {name: text}, values: [[apple]]}}
    ///   long: {filter: length(nmae) > 4}
    /// ";
    /// let error = anabranch::Pipeline::from_yaml(text).check().unwrap_err();
    /// assert!(error.is_invalid());
    /// assert!(error.to_string().contains("did you mean `name`?"));
    /// ```
    pub fn from_yaml(text: impl Into<String>) -> Self {
        Self::new(text.into(), "pipeline", "pipeline", PathBuf::new())
    }

    /// Builds a pipeline in code.
    ///
    /// ```
    /// use anabranch::{Pipeline, Step};
    /// use serde_json::json;
    ///
    /// let folder = tempfile::tempdir()?;
    /// let report = Pipeline::from_steps([
    ///     Step::new("numbers", "rows", json!({"columns": {"n": "int"}, "values": [[1], [2], [3]]})),
    ///     Step::new("odd", "filter", "n % 2 = 1").copies(2),
    ///     Step::new("out", "write", folder.path().join("odd.csv").to_str()),
    /// ])
    /// .run()?;
    /// assert_eq!(report.targets[0].rows, 2);
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn from_steps(steps: impl IntoIterator<Item = Step>) -> Self {
        Self::from_yaml(format!(
            "steps:\n{}",
            steps.into_iter().map(Step::into_line).collect::<String>()
        ))
    }

    fn new(text: String, name: &str, file: &str, folder: PathBuf) -> Self {
        let origin = Origin::new(file, &text);
        let run = RunIdentity {
            id: Uuid::now_v7().to_string(),
            start: Utc::now(),
            end: Utc::now(),
        };
        let mut blueprint = Blueprint::new(text, name.to_owned(), folder, run);
        file.clone_into(&mut blueprint.file);
        Self {
            blueprint,
            origin,
            interval: [None; 2],
            cluster: None,
            foreign: None,
            differences: Vec::new(),
            step_names: BTreeMap::new(),
            variables: BTreeMap::new(),
            previewed: None,
            registry: Registry::default(),
            layers: Layers::default(),
            is_resolved: false,
        }
    }

    /// Gives a parameter its value, as `--param` does.
    pub fn param(mut self, name: impl Into<String>, value: impl Into<String>) -> Self {
        self.blueprint.params.insert(name.into(), value.into());
        self
    }

    /// Uses this profile of the project, as `--profile` does.
    pub fn profile(mut self, name: impl Into<String>) -> Self {
        self.blueprint.includes.profile = Some(name.into());
        self
    }

    /// Uses so many threads. Default: one for each core.
    pub fn threads(mut self, threads: usize) -> Self {
        self.layers.run.threads = Some(threads);
        self
    }

    /// Holds so many bytes of rows in memory, and the rest on disk. Default: half of the machine's
    /// memory.
    pub fn memory(mut self, bytes: usize) -> Self {
        self.layers.run.memory = Some(Size(bytes as u64));
        self
    }

    /// Whether branches share one pass over a source, whatever the file and the environment say.
    pub fn consolidate(mut self, consolidate: bool) -> Self {
        self.layers.run.consolidate = Some(consolidate);
        self
    }

    /// Makes this run another attempt of the one with this id, as `--run-id` does.
    pub fn run_id(mut self, id: impl Into<String>) -> Self {
        self.blueprint.run.id = id.into();
        self
    }

    /// Lets the pipeline name what `registry` holds.
    pub fn registry(mut self, registry: Registry) -> Self {
        self.registry = registry;
        self
    }

    /// Validates the pipeline against its sources, and returns the warnings.
    pub fn check(self) -> Result<Vec<Diagnostic>, Error> {
        self.with_job(Arc::default(), Job::check)
    }

    /// Runs the pipeline, and blocks until it has committed or failed.
    pub fn run(self) -> Result<Report, Error> {
        self.started()?.with_job(Arc::default(), Job::run)
    }
}
