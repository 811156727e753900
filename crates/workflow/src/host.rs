//! What a workflow needs of the program around it.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::time::Duration;

use anabranch_pipeline::{Diagnostic, Document, Preferences, RunIdentity};
use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;
use tokio_util::sync::CancellationToken;

use crate::fault::Fault;
use crate::report::TaskReport;

/// Runs a workflow's pipelines, and shows how it gets on.
pub trait Host: Sync {
    /// Runs a pipeline, and gives the rows that it wrote if those are known. The pipeline must run with
    /// the receipts of a [`crate::Landing`].
    fn run(&self, launch: &Launch<'_>) -> Result<Option<u64>, Fault>;

    /// Clears away what a pipeline that has landed may have left at its targets.
    fn tidy(&self, call: &Call);

    /// The first rows of a `step`, up to the `limit`.
    fn rows(
        &self,
        call: &Call,
        step: &str,
        limit: usize,
        token: &CancellationToken,
    ) -> Result<Vec<RecordBatch>, Fault>;

    /// Plans a pipeline, or with a `step` what that step needs, and runs nothing.
    fn inspect(&self, call: &Call, step: Option<&str>) -> Result<Inspection, Fault>;

    /// The text of the workflow that a `call` names, or `None` if it names anything else.
    fn workflow_text(&self, call: &Call) -> Result<Option<String>, Fault>;

    /// For so long, a database that does not answer uses up none of a task's retries.
    fn outage(&self) -> Duration;

    /// `label` names the task, with its loop's row and the tasks that it is inside.
    fn tell(&self, label: &str, event: Event<'_>);
}

/// A pipeline or a workflow, with all that its caller gives it.
#[derive(Clone)]
pub struct Call {
    pub source: Source,
    /// Templates, in which `${env.NAME}` stands for a secret.
    pub params: BTreeMap<String, String>,
    /// Whether `params` are all of the caller's, of which a pipeline takes those that it declares.
    pub shares: bool,
    pub profile: Option<String>,
    pub run: RunIdentity,
}

#[derive(Clone)]
pub enum Source {
    File(PathBuf),
    /// A pipeline that stands for a query. It belongs to no project.
    Generated {
        text: String,
        folder: PathBuf,
    },
}

/// One try at a pipeline.
pub struct Launch<'a> {
    pub call: &'a Call,
    /// The task's key in the journal.
    pub key: &'a str,
    pub label: &'a str,
    /// The task of the outermost workflow that it belongs to.
    pub task: &'a str,
    /// The task's `memory`.
    pub memory: Option<u64>,
    /// Those of the workflows around it.
    pub settings: Preferences,
    /// How many pipelines may run beside each other.
    pub width: usize,
    pub token: &'a CancellationToken,
}

/// What planning a pipeline has found.
pub struct Inspection {
    pub document: Document,
    /// Where the relative paths of its first file start.
    pub folder: PathBuf,
    /// Those of the step that was asked for, if it could be planned.
    pub columns: Option<SchemaRef>,
    pub errors: Vec<Diagnostic>,
    pub warnings: Vec<Diagnostic>,
}

pub enum Event<'a> {
    Started,
    /// The text of a `log`, or a line that a program has printed.
    Printed(&'a str),
    /// A try has failed. Another follows after the pause, if there is one.
    Faulted(&'a Fault, Option<Duration>),
    Ended(&'a TaskReport),
}
