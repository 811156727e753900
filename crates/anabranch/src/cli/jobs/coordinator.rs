//! An attempt at a workflow. It holds no slot: each of its pipelines is a run in the queue, and its
//! journal is in the state.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::Duration;

use anabranch_core::Monitor;
use anabranch_jobs::{
    AttemptOrder, Channel, Ending, Outcome, Queue, Status, TaskSpec, WorkflowRun,
};
use anabranch_workflow::{
    Call, Entry, Event, Execution, Fault, FaultKind, Host, Inspection, Journal, Launch, Report,
    RunStatus,
};
use arrow::array::RecordBatch;
use serde_json::json;
use tokio_util::sync::CancellationToken;

use super::refusal;
use crate::cli::console;
use crate::cli::workflow::{LocalHost, failure, summary, warn};
use crate::{Error, Pipeline};

const DRAINING: &str = "its worker is draining";
const FIRST_POLL: Duration = Duration::from_millis(20);
const LAST_POLL: Duration = Duration::from_millis(500);
const PROGRESS_INTERVAL: Duration = Duration::from_millis(250);

/// The journal of a workflow's run.
pub(super) struct StateJournal(pub WorkflowRun);

struct QueueHost<'a> {
    local: LocalHost,
    run: WorkflowRun,
    order: &'a AttemptOrder,
    channel: &'a Channel,
    is_draining: AtomicBool,
}

pub(super) fn coordinate(
    file: Pipeline,
    channel: &Channel,
    order: &AttemptOrder,
    queue: Queue,
    monitor: &Monitor,
) -> Result<Ending, Error> {
    let run = channel.coordinate(order, queue).map_err(refusal)?;
    let workflow = file.workflow()?;
    let journal = StateJournal(run.clone());
    let local = LocalHost {
        caller: file,
        journal: None,
        is_quiet: false,
    };
    let host = &QueueHost {
        is_draining: AtomicBool::new(false),
        local,
        run,
        order,
        channel,
    };
    let execution = &Execution::new(&workflow, host, &journal, monitor.token())?;
    let (working, ended) = mpsc::channel::<()>();
    let report = std::thread::scope(|threads| {
        threads.spawn(move || {
            let mut shown = None;
            let mut is_last = false;
            while !is_last {
                is_last = shown.is_some()
                    && ended.recv_timeout(PROGRESS_INTERVAL) != Err(RecvTimeoutError::Timeout);
                // The worker could never leave while the workflow waits for a pipeline that needs one.
                if host.run.is_draining().unwrap_or(false) {
                    host.is_draining.store(true, Relaxed);
                    execution.halt(suspended(DRAINING));
                }
                let progress = execution.progress();
                if shown.as_ref() != Some(&progress) {
                    channel.graph(json!(shown.insert(progress)));
                }
            }
        });
        let _working = working;
        execution.run(&workflow.name)
    });
    warn(&report.warnings);
    console::note(&summary(&report));
    Ok(ending(&report))
}

fn ending(report: &Report) -> Ending {
    let outcome = match report.status {
        RunStatus::Succeeded => Outcome::Succeeded,
        RunStatus::Failed => Outcome::Failed,
        RunStatus::Cancelled => Outcome::Cancelled,
        RunStatus::Suspended => Outcome::Lost,
    };
    Ending {
        outcome,
        error: failure(report).map(|cause| cause.message),
        outline: report
            .failed_task
            .as_ref()
            .map(|task| format!("task `{task}` failed")),
        report: Some(json!(report)),
        tables: Vec::new(),
        is_outage: false,
    }
}

impl Journal for StateJournal {
    fn get(&self, key: &str) -> anabranch_core::Result<Option<Entry>> {
        let text = self
            .0
            .recall(key)
            .map_err(|error| anabranch_core::Error::user(error.to_string()))?;
        let entry = text.as_deref().map(serde_json::from_str).transpose();
        entry.map_err(|error| anabranch_core::Error::user(error.to_string()))
    }

    fn put(&self, key: &str, entry: &Entry) -> anabranch_core::Result<()> {
        let noted = self.0.note(key, &json!(entry).to_string());
        noted.map_err(|error| anabranch_core::Error::user(error.to_string()))
    }
}

fn suspended(cause: impl Into<String>) -> Fault {
    Fault {
        kind: FaultKind::Suspended,
        ..Fault::failed(cause)
    }
}

/// Unless the request was wrong, the pipeline's run may well go on, and the next attempt finds it.
fn of_queue(error: anabranch_jobs::Error) -> Fault {
    match error {
        anabranch_jobs::Error::Invalid(cause) => Fault::failed(cause),
        other => suspended(other.to_string()),
    }
}

impl QueueHost<'_> {
    fn wait_for(&self, id: &str, token: &CancellationToken) -> Result<Option<u64>, Fault> {
        let mut pause = FIRST_POLL;
        let mut is_asked_to_stop = false;
        loop {
            let standing = self.run.standing(id).map_err(of_queue)?;
            match standing.status {
                Status::Succeeded => return Ok(standing.rows),
                Status::Failed => return Err(Fault::failed(standing.error.unwrap_or_default())),
                Status::Cancelled => return Err(Fault::failed("its run was cancelled")),
                _ if self.channel.is_orphaned() => return Err(suspended("its worker is gone")),
                _ if token.is_cancelled() && !is_asked_to_stop => {
                    self.run.cancel(id).map_err(of_queue)?;
                    is_asked_to_stop = true;
                }
                _ if self.is_draining.load(Relaxed) && !is_asked_to_stop => {
                    return Err(suspended(DRAINING));
                }
                Status::Queued | Status::Running => std::thread::sleep(pause),
            }
            pause = pause.mul_f32(1.1).min(LAST_POLL);
        }
    }
}

impl Host for QueueHost<'_> {
    fn run(&self, launch: &Launch<'_>) -> Result<Option<u64>, Fault> {
        let Launch { call, settings, .. } = launch;
        let pipeline = self.local.load(call)?;
        let of_files = pipeline.layers.file.or(*settings).memory.map(|size| size.0);
        let spec = TaskSpec {
            task: launch.task.to_owned(),
            label: launch.label.to_owned(),
            key: launch.key.to_owned(),
            pipeline: pipeline.blueprint.file,
            params: pipeline
                .blueprint
                .params
                .into_iter()
                .chain(pipeline.variables)
                .collect(),
            profile: call.profile.clone(),
            memory: launch
                .memory
                .or(of_files)
                .unwrap_or(self.order.job().memory),
            settings: *settings,
        };
        self.run.launch(&call.run.id, &spec).map_err(of_queue)?;
        self.wait_for(&call.run.id, launch.token)
    }

    fn tidy(&self, call: &Call) {
        self.local.tidy(call);
    }

    fn rows(
        &self,
        call: &Call,
        step: &str,
        limit: usize,
        token: &CancellationToken,
    ) -> Result<Vec<RecordBatch>, Fault> {
        self.local.rows(call, step, limit, token)
    }

    fn inspect(&self, call: &Call, step: Option<&str>) -> Result<Inspection, Fault> {
        self.local.inspect(call, step)
    }

    fn workflow_text(&self, call: &Call) -> Result<Option<String>, Fault> {
        self.local.workflow_text(call)
    }

    fn outage(&self) -> Duration {
        self.order.job().outage()
    }

    fn tell(&self, label: &str, event: Event<'_>) {
        self.local.tell(label, event);
    }
}
