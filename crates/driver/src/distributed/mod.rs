//! What a cluster builds on. The engine decides what runs where; the cluster starts the tasks and
//! carries the blocks.
//!
//! The client plans, makes the staging folders, and hands the [`Cluster`] an [`WorkOrder`]. Each
//! worker makes the same plan from it, as an [`Assignment`], and runs its task of each stage. Every
//! task ends in an [`Outcome`]. The client commits only when it has exactly one for each task, all
//! of them good.
//!
//! No task is ever repeated. If a worker is lost, the whole attempt is given up with its staging
//! folders, and the job starts another. So no row can be written twice, whatever a worker that was
//! given up on goes on to do.

mod assignment;
mod client;

use std::sync::Arc;

use anabranch_commit::Staging;
use anabranch_core::{Error, Restart, Result};
use anabranch_engine::plan::{Blueprint, PlanInputs, Preview, TaskId};
use anabranch_engine::runtime::{Shuffle, Tally};
use anabranch_pipeline::Diagnostic;
use async_trait::async_trait;
use futures::stream::BoxStream;
use serde::{Deserialize, Serialize};

pub use assignment::Assignment;
pub(crate) use client::drive;

/// The stage in which every worker plans, and shows that it sees the sources and the targets.
const PREPARE: usize = 0;

/// Workers that a job can run on.
#[async_trait]
pub trait Cluster: Send + Sync {
    /// The names of the workers to plan for. Their number holds for all attempts.
    fn workers(&self) -> Vec<String>;

    /// Starts the tasks of `order`, a stage at a time.
    async fn start(&self, order: &WorkOrder) -> Result<ClusterAttempt>;
}

/// An order that is being carried out. Dropping it stops the tasks, and frees their blocks.
pub struct ClusterAttempt {
    /// Who stands for each of the plan's workers. After a loss, one may stand for several.
    pub workers: Vec<String>,
    pub events: BoxStream<'static, Event>,
    pub shuffle: Arc<dyn Shuffle>,
}

#[derive(Serialize, Deserialize)]
pub enum Event {
    /// The sources have given so many more rows.
    Progress(u64),
    Ended(TaskId, Box<Outcome>),
    /// Every task has ended.
    Finished,
    /// The attempt cannot go on, for this reason.
    Lost(String),
}

/// All that a worker needs to plan and run its tasks. It holds secrets, and is never shown or
/// stored.
#[derive(Serialize, Deserialize)]
pub struct WorkOrder {
    blueprint: Blueprint,
    preview: Option<Preview>,
    plan_inputs: PlanInputs,
    /// The fingerprint of the client's plan.
    fingerprint: u64,
    staging: Staging,
    /// In order of stage.
    pub tasks: Vec<TaskId>,
    /// The pipeline's name, which can be shown.
    pub pipeline: String,
}

impl WorkOrder {
    pub fn run_id(&self) -> &str {
        &self.blueprint.run.id
    }
}

/// How a task ended.
#[derive(Default, Serialize, Deserialize)]
pub struct Outcome {
    tally: Tally,
    fault: Option<Fault>,
}

impl Outcome {
    pub fn has_failed(&self) -> bool {
        self.fault.is_some()
    }

    /// The worker that could not supply a block, if that is why the task failed.
    pub fn blamed(&self) -> Option<usize> {
        if let Some(Fault::Restart(Restart::Lost { worker, .. })) = self.fault {
            worker
        } else {
            None
        }
    }
}

impl From<Error> for Outcome {
    fn from(error: Error) -> Self {
        Self {
            tally: Tally::default(),
            fault: Some(error.into()),
        }
    }
}

/// An [`Error`] on its way to the client.
#[derive(Serialize, Deserialize)]
enum Fault {
    User(Diagnostic),
    Step { step: String, cause: Diagnostic },
    Restart(Restart),
}

impl From<Error> for Fault {
    fn from(error: Error) -> Self {
        match error {
            Error::Step { step, cause } => Self::Step { step, cause },
            Error::Restart(restart) if !matches!(restart, Restart::Conflict(_)) => {
                Self::Restart(restart)
            }
            Error::Cancelled => Self::Restart(Restart::Lost {
                worker: None,
                cause: "a task was cut off".to_owned(),
            }),
            other => Self::User(other.into_diagnostic()),
        }
    }
}
