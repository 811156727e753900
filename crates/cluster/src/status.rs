//! What a scheduler knows of its executors.

use std::net::SocketAddr;

use anabranch_pipeline::Diagnostic;
use serde::{Deserialize, Serialize};

use crate::Key;
use crate::wire::{Refusal, Request, SchedulerClient};

/// A cluster at one moment. It serialises as the JSON of `cluster status`.
#[derive(Serialize, Deserialize)]
pub struct ClusterStatus {
    /// The program and version of every process.
    pub version: String,
    /// In order of name.
    pub executors: Vec<ExecutorStatus>,
}

/// One executor.
#[derive(Clone, Serialize, Deserialize)]
pub struct ExecutorStatus {
    /// What reports call it.
    pub name: String,
    /// An id that changes each time that the executor joins.
    pub id: String,
    /// Whether it takes runs.
    pub health: Health,
    /// Where it serves shuffled rows.
    pub address: SocketAddr,
    /// The id of the executor's process, on its own machine.
    pub pid: u32,
    /// The threads of each task.
    pub threads: usize,
    /// How many tasks it runs at once.
    pub slots: usize,
    /// The bytes of rows that its slots may hold between them.
    pub memory_limit: usize,
    /// The bytes that the process has in memory.
    pub memory_used: u64,
    /// The tasks that the executor is running.
    pub tasks: Vec<RunningTask>,
}

/// Whether an executor takes runs.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Health {
    /// The executor has yet to send a heartbeat.
    Joining,
    /// The executor takes runs.
    Ready,
    /// The executor's heartbeat is overdue.
    Silent,
    /// The executor finishes the runs that it has, and then stops.
    Draining,
}

/// An executor's part of one stage of a run.
#[derive(Clone, Serialize, Deserialize)]
pub struct RunningTask {
    /// The pipeline's name.
    pub pipeline: String,
    /// The run's id.
    pub run_id: String,
    /// As `explain` numbers them. In stage 0, executors check that they can run the plan.
    pub stage: usize,
}

/// Asks the scheduler at `HOST:PORT`.
pub async fn status(scheduler: &str, key: &Key) -> Result<ClusterStatus, Diagnostic> {
    ask(scheduler, key)
        .await
        .map(|(status, _)| status)
        .map_err(|refusal| refusal.explain(scheduler))
}

pub(crate) async fn ask(
    scheduler: &str,
    key: &Key,
) -> Result<(ClusterStatus, SchedulerClient), Refusal> {
    let scheduler_client = SchedulerClient::open(scheduler, key).await?;
    Ok((
        scheduler_client.ask(Request::Status).await?.0,
        scheduler_client,
    ))
}
