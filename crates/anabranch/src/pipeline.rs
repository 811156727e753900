//! A pipeline with the settings of one run.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anabranch_core::Monitor;
use anabranch_driver::distributed::Cluster;
use anabranch_driver::{Failure, Job, Report};
use anabranch_engine::plan::Blueprint;
use anabranch_kettle::Options;
use anabranch_pipeline::{Diagnostic, MAX_FILE_BYTES, RunIdentity};
use chrono::{DateTime, Utc};
use uuid::Uuid;

use crate::error::Origin;
use crate::identity::{end_of, start_of};
use crate::{Error, Registry, Step};

const CONSOLIDATE: &str = "ANABRANCH_CONSOLIDATE";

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
    foreign: Option<PathBuf>,
    /// Where such a file's translation does something else than the file.
    differences: Vec<Diagnostic>,
    /// What its steps are called in the translation.
    pub(crate) step_names: BTreeMap<String, String>,
    registry: Registry,
}

/// The text of a YAML file.
pub(crate) fn read_text(path: &Path) -> Result<String, Error> {
    let mut text = String::new();
    // One character more than a file may have is enough for the parser to refuse it.
    let read = File::open(path).and_then(|file| {
        file.take(MAX_FILE_BYTES as u64 + 4)
            .read_to_string(&mut text)
    });
    read.map(|_| text)
        .map_err(|error| Error::invalid(format!("{}: {error}", path.display())))
}

impl Pipeline {
    /// Reads a pipeline file, or a `.ktr` or `.hpl` file. Its relative paths start at its folder.
    pub fn load(path: impl AsRef<Path>) -> Result<Self, Error> {
        let path = path.as_ref();
        let foreign = anabranch_kettle::is_importable(path).then(|| path.to_owned());
        let text = if foreign.is_some() {
            String::new()
        } else {
            read_text(path)?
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
            registry: Registry::default(),
        }
    }

    /// Gives a parameter its value, as `--param` does.
    pub fn param(mut self, name: impl Into<String>, value: impl Into<String>) -> Self {
        self.blueprint.params.insert(name.into(), value.into());
        self
    }

    /// Uses so many threads. Default: one for each core.
    pub fn threads(mut self, threads: usize) -> Self {
        self.blueprint.settings.threads = threads;
        self
    }

    /// Holds so many bytes of rows in memory, and the rest on disk. Default: half of the machine's
    /// memory.
    pub fn memory(mut self, bytes: usize) -> Self {
        self.blueprint.settings.memory = bytes;
        self
    }

    /// Whether branches share one pass over a source, whatever the file and the environment say.
    pub fn consolidate(mut self, consolidate: bool) -> Self {
        self.blueprint.settings.consolidate = Some(consolidate);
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
        self.translated()?
            .started()?
            .with_job(Arc::default(), Job::run)
    }

    /// Translates a file of Kettle's or Hop's, with the parameters so far as its variables.
    pub(crate) fn translated(mut self) -> Result<Self, Error> {
        let Some(path) = self.foreign.take() else {
            return Ok(self);
        };
        let options = Options {
            variables: std::mem::take(&mut self.blueprint.params),
            ..Options::default()
        };
        let import = anabranch_kettle::import(&path, &options);
        let Some(text) = import.pipeline else {
            return Err(Error::blocked(&path, &import));
        };
        self.origin = Origin::new(&format!("{} as YAML", path.display()), &text);
        self.differences = import
            .differences
            .into_iter()
            .map(|it| Diagnostic { span: None, ..it })
            .collect();
        (self.blueprint.text, self.step_names) = (text, import.steps);
        Ok(self)
    }

    /// Fixes the run's start for all later attempts.
    pub(crate) fn started(mut self) -> Result<Self, Error> {
        self.interval[0] =
            Some(self.interval[0].map_or_else(|| start_of(&self.blueprint, true), Ok)?);
        Ok(self)
    }

    pub(crate) fn with_job<T>(
        mut self,
        monitor: Arc<Monitor>,
        work: impl FnOnce(Job) -> Result<T, Failure>,
    ) -> Result<T, Error> {
        self = self.translated()?;
        let start = self.interval[0].map_or_else(|| start_of(&self.blueprint, false), Ok)?;
        self.blueprint.run.start = start;
        self.blueprint.run.end = self.interval[1]
            .or_else(|| end_of(&self.blueprint))
            .unwrap_or(start);
        self.blueprint.settings.consolidate_by_default = match std::env::var(CONSOLIDATE)
            .unwrap_or_default()
            .to_lowercase()
            .as_str()
        {
            "" | "true" | "1" | "yes" | "on" => true,
            "false" | "0" | "no" | "off" => false,
            _ => {
                return Err(Error::invalid(format!(
                    "{CONSOLIDATE} must be true or false"
                )));
            }
        };
        let job = Job::new(self.blueprint, self.registry.0, monitor)
            .on(self.cluster)
            .warning_of(self.differences);
        work(job).map_err(|failure| Error::new(failure, self.origin))
    }
}
