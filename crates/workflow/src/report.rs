//! What a run of a workflow did, and how far it is.

use serde::Serialize;

/// It serialises as the JSON of `--report`.
#[derive(Debug, Serialize)]
pub struct Report {
    pub workflow: String,
    pub run_id: String,
    pub status: RunStatus,
    pub error: Option<String>,
    /// The first task that made the workflow fail.
    pub failed_task: Option<String>,
    pub seconds: f64,
    /// In the file's order.
    pub tasks: Vec<TaskReport>,
    pub warnings: Vec<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum RunStatus {
    Succeeded,
    Failed,
    Cancelled,
    /// Another attempt will go on with it.
    Suspended,
}

/// A task, or one row of its loop.
#[derive(Clone, Debug, Default, Serialize)]
pub struct TaskReport {
    pub task: String,
    pub action: &'static str,
    pub status: TaskStatus,
    pub seconds: f64,
    pub error: Option<String>,
    /// Whether an earlier attempt of the run had finished it.
    pub earlier: bool,
    /// Whether a crash can never make its work happen twice.
    pub lands_once: bool,
    pub may_fail: bool,
    /// The id of the pipeline's run.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub run_id: Option<String>,
    /// The rows that its pipelines wrote.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub rows: Option<u64>,
    /// One for each row of its loop.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub items: Option<Vec<TaskReport>>,
    /// Those of the workflow that it runs.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub tasks: Vec<TaskReport>,
}

/// A report has only the last three.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum TaskStatus {
    Waiting,
    Running,
    Succeeded,
    Failed,
    #[default]
    Skipped,
}

impl TaskStatus {
    pub fn name(self) -> &'static str {
        match self {
            Self::Waiting => "waiting",
            Self::Running => "running",
            Self::Succeeded => "succeeded",
            Self::Failed => "failed",
            Self::Skipped => "skipped",
        }
    }
}

impl TaskReport {
    /// The rows that these tasks wrote, if any of them has counted some.
    pub(crate) fn total_rows(tasks: &[Self]) -> Option<u64> {
        tasks
            .iter()
            .filter_map(|it| it.rows)
            .reduce(|sum, rows| sum + rows)
    }

    /// Whether it makes its workflow fail.
    pub(crate) fn is_fatal(&self) -> bool {
        self.status == TaskStatus::Failed && !self.may_fail
    }
}

/// The outermost workflow's graph while it runs.
#[derive(Clone, PartialEq, Serialize)]
pub struct Progress {
    pub tasks: Vec<TaskProgress>,
    pub edges: Vec<Edge>,
}

#[derive(Clone, PartialEq, Serialize)]
pub struct TaskProgress {
    pub task: String,
    pub action: &'static str,
    pub status: TaskStatus,
    /// Once it has ended.
    pub seconds: Option<f64>,
    /// The rows of its loop, once they are known.
    pub items: Option<usize>,
    pub items_ended: usize,
    pub items_failed: usize,
}

#[derive(Clone, PartialEq, Serialize)]
pub struct Edge {
    pub from: String,
    pub to: String,
    /// What must become of `from`.
    pub outcome: &'static str,
    /// Whether it is one of an `after_any`.
    pub any: bool,
}
