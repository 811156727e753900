//! The runs of a workflow's tasks, and its journal.
//!
//! A workflow's attempt gives up its slot and its memory as soon as it knows what it is. Each of its
//! pipelines is then a run of its own, which is placed and moved like any other.

use std::collections::BTreeMap;

use anabranch_pipeline::{Preferences, holds_password};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{AttemptId, Queue, runs};
use crate::store::{Tx, embedded};
use crate::{Error, JobSpec, Result, Status, patiently};

/// The pipeline of a workflow's task.
// A stored format, of the store's version.
#[derive(Clone, Serialize, Deserialize)]
pub struct TaskSpec {
    /// The task of the job's own workflow that it belongs to.
    pub task: String,
    /// The same, with its loop's row and any tasks of nested workflows.
    pub label: String,
    /// Its key in the journal.
    pub key: String,
    /// The absolute path of its file.
    pub pipeline: String,
    /// In these values, `${env.NAME}` stands for a secret.
    pub params: BTreeMap<String, String>,
    /// The project's profile.
    pub profile: Option<String>,
    /// The bytes that its run reserves.
    pub memory: u64,
    /// Those of the workflows around it.
    pub settings: Preferences,
}

impl TaskSpec {
    /// The `job` as this task's run has it. Its retries, its timeout and its webhooks are the workflow's.
    pub(super) fn within(&self, job: JobSpec) -> JobSpec {
        JobSpec {
            pipeline: self.pipeline.clone(),
            params: self.params.clone(),
            profile: self.profile.clone(),
            memory: self.memory,
            outage: Some(job.outage().as_secs() as u32),
            retries: 0,
            timeout: None,
            on_success: None,
            on_failure: None,
            ..job
        }
    }
}

/// A workflow's run, as one attempt sees it: its own, or that of one of its tasks. Each call outlasts a
/// short outage of the state's database.
#[derive(Clone)]
pub struct WorkflowRun {
    pub(crate) queue: Queue,
    pub(crate) id: String,
    /// The attempt that must be held for anything to be changed. A task's has none: what it notes has landed.
    pub(crate) attempt: Option<AttemptId>,
}

/// Where a task's run stands.
pub struct TaskStanding {
    /// The run's status.
    pub status: Status,
    /// That of its last attempt.
    pub error: Option<String>,
    /// The rows that its last attempt wrote.
    pub rows: Option<u64>,
}

impl WorkflowRun {
    fn write(&self, work: impl Fn(&mut Tx<'_>) -> Result<()>) -> Result<()> {
        let sql = "SELECT run FROM attempts WHERE run = $1 AND number = $2 AND holder IS NOT NULL";
        patiently(|| {
            self.queue.store.write(|tx| match &self.attempt {
                Some(id) if tx.value::<String>(sql, &[&id.run, &id.number])?.is_none() => {
                    Err(Error::Conflict("this attempt has been given up".to_owned()))
                }
                _ => work(tx),
            })
        })
    }

    /// Frees the attempt's slot and memory.
    pub(crate) fn release(&self) -> Result<()> {
        let sql =
            "UPDATE attempts SET is_workflow = 1, memory = 0 WHERE run = $1 AND holder IS NOT NULL";
        self.write(|tx| tx.execute(sql, &[&self.id]))
    }

    /// The journal's entry for `key`.
    pub fn recall(&self, key: &str) -> Result<Option<String>> {
        let sql = "SELECT entry FROM journal WHERE run = $1 AND task_key = $2";
        patiently(|| self.queue.store.read(|tx| tx.value(sql, &[&self.id, &key])))
    }

    /// Gives the journal this `entry` for `key`.
    pub fn note(&self, key: &str, entry: &str) -> Result<()> {
        let sql = "INSERT INTO journal VALUES ($1, $2, $3) ON CONFLICT (run, task_key) DO UPDATE SET entry = $3";
        self.write(|tx| tx.execute(sql, &[&self.id, &key, &entry]))
    }

    /// Queues the run `id` of a task, unless it is under way or has succeeded.
    pub fn launch(&self, id: &str, spec: &TaskSpec) -> Result<()> {
        if let Some((name, _)) = spec
            .params
            .iter()
            .find(|(name, value)| holds_password(name, value))
        {
            return Err(Error::Invalid(format!(
                "the parameter `{name}` holds a password, which would be stored; use ${{env.NAME}} for it"
            )));
        }
        let params = serde_json::to_string(&spec.params)?;
        let stored = serde_json::to_string(spec)?;
        self.write(|tx| {
            tx.execute(
                "INSERT INTO runs (id, number, job, status, cause, params, run_start, run_end, queued, due, parent)
                 SELECT $1, (SELECT max(number) + 1 FROM runs), job, 'cancelled', 'task', '{}', run_start, run_end, NOW, NOW, id
                 FROM runs WHERE id = $2 ON CONFLICT (id) DO NOTHING",
                &[&id, &self.id],
            )?;
            tx.execute(
                "UPDATE runs SET params = $2, task_spec = $3, task = $4, label = $5, memory = $6
                 WHERE id = $1 AND status IN ('failed', 'cancelled')",
                &[&id, &params, &stored, &spec.task, &spec.label, &spec.memory],
            )?;
            runs::queue_again(tx, id)
        })
    }

    /// Where the run `id` of a task stands.
    pub fn standing(&self, id: &str) -> Result<TaskStanding> {
        #[derive(Deserialize)]
        struct Found {
            status: Status,
            error: Option<String>,
            #[serde(deserialize_with = "embedded")]
            report: Option<Value>,
        }
        let sql = "SELECT status, error, report
                   FROM runs LEFT JOIN attempts ON run = runs.id AND attempts.number = runs.attempts WHERE runs.id = $1";
        let found: Option<Found> = patiently(|| self.queue.store.read(|tx| tx.one(sql, &[&id])))?;
        let found = found.ok_or_else(|| Error::Missing(format!("there is no run `{id}`")))?;
        let targets = found
            .report
            .as_ref()
            .and_then(|report| report["targets"].as_array());
        Ok(TaskStanding {
            status: found.status,
            error: found.error,
            rows: targets.map(|targets| {
                targets
                    .iter()
                    .filter_map(|target| target["rows"].as_u64())
                    .sum()
            }),
        })
    }

    /// Whether the worker of the workflow's own attempt is draining.
    pub fn is_draining(&self) -> Result<bool> {
        let sql = "SELECT run FROM attempts JOIN workers ON workers.id = holder WHERE run = $1 AND draining = 1";
        let found = self
            .queue
            .store
            .read(|tx| tx.value::<String>(sql, &[&self.id]))?;
        Ok(found.is_some())
    }

    /// Stops the run `id` of a task, unless it has ended.
    pub fn cancel(&self, id: &str) -> Result<()> {
        self.write(|tx| runs::stop(tx, id))
    }
}
