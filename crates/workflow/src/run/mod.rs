//! One attempt at a workflow. `schedule` or `flow` starts each task when its turn has come, `task` goes through
//! its condition and its loop, and `attempt` does its action once for one row.

mod attempt;
mod flow;
mod handed;
mod schedule;
mod site;
mod task;

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU64, AtomicUsize};
use std::thread::{Builder, Scope};
use std::time::Instant;

use anabranch_pipeline::Diagnostic;
use parking_lot::Mutex;
use tokio_util::sync::CancellationToken;

use self::handed::Latest;
use self::site::Site;
use crate::check::validate;
use crate::definition::Workflow;
use crate::fault::{Fault, FaultKind};
use crate::host::Host;
use crate::journal::{Entry, Journal};
use crate::report::{Progress, Report, RunStatus, TaskProgress, TaskReport, TaskStatus};

/// Further tasks wait for a thread.
const MAX_THREADS: usize = 256;
const STACK_BYTES: usize = 32 << 20;
/// Of the tasks and the rows of loops in one run, with those of nested workflows.
const MAX_ACTIONS: u64 = 1_000_000;

pub struct Execution<'a> {
    workflow: &'a Workflow,
    host: &'a dyn Host,
    journal: &'a dyn Journal,
    token: CancellationToken,
    /// Why no further task starts.
    halt: Mutex<Option<Fault>>,
    /// Cancelled once there is such a reason, which ends every wait.
    halted: CancellationToken,
    threads: AtomicUsize,
    actions: AtomicU64,
    progress: Mutex<Progress>,
    warnings: Mutex<Vec<String>>,
}

/// What has come of one workflow's tasks.
struct Finish {
    tasks: Vec<TaskReport>,
    /// What they have handed on.
    values: Latest,
    verdict: Verdict,
}

/// How a workflow has ended.
#[derive(Clone, Default)]
enum Verdict {
    #[default]
    Succeeded,
    /// The last task of a flow, which has this name, was skipped.
    Skipped(String),
    Failed {
        task: String,
        /// It names the task.
        cause: String,
    },
}

impl Verdict {
    /// That of a flow whose last task has this `report`.
    fn of(report: &TaskReport) -> Self {
        match report.status {
            TaskStatus::Skipped => Self::Skipped(report.task.clone()),
            _ => Self::of_all(std::slice::from_ref(report)),
        }
    }

    /// That of a workflow which fails if any of its `tasks` does.
    fn of_all(tasks: &[TaskReport]) -> Self {
        let mut failed = tasks.iter().filter(|task| task.is_fatal());
        let Some(first) = failed.next() else {
            return Self::Succeeded;
        };
        let others = match failed.count() {
            0 => String::new(),
            more => format!(" (and {more} more)"),
        };
        let cause = first.error.as_deref().unwrap_or_default();
        Self::Failed {
            task: first.task.clone(),
            cause: format!("task `{}`{others} failed: {cause}", first.task),
        }
    }
}

impl<'a> Execution<'a> {
    /// Refuses a workflow whose own file is invalid. Cancelling `token` stops its tasks.
    pub fn new(
        workflow: &'a Workflow,
        host: &'a dyn Host,
        journal: &'a dyn Journal,
        token: CancellationToken,
    ) -> Result<Self, Fault> {
        validate(workflow, host)?;
        let tasks = workflow.tasks.iter().map(|task| TaskProgress {
            task: task.name.value.clone(),
            action: task.action,
            status: TaskStatus::Waiting,
            seconds: None,
            items: None,
            items_ended: 0,
            items_failed: 0,
        });
        let progress = Progress {
            tasks: tasks.collect(),
            edges: workflow.edges(),
        };
        Ok(Self {
            workflow,
            host,
            journal,
            token,
            halt: Mutex::default(),
            halted: CancellationToken::new(),
            threads: AtomicUsize::default(),
            actions: AtomicU64::default(),
            progress: Mutex::new(progress),
            warnings: Mutex::default(),
        })
    }

    pub fn progress(&self) -> Progress {
        self.progress.lock().clone()
    }

    /// Runs each task that no earlier attempt has finished. The key of each task starts with `name`.
    pub fn run(&self, name: &str) -> Report {
        let started = Instant::now();
        let Finish { tasks, verdict, .. } =
            self.run_all(self.workflow, &Site::root(name, &self.token));
        let (failed_task, failure) = match verdict {
            Verdict::Failed { task, cause } => (Some(task), Some(cause)),
            Verdict::Succeeded | Verdict::Skipped(_) => (None, None),
        };
        let (status, error) = match (self.halt.lock().take(), failure) {
            (Some(halt), _) if halt.kind == FaultKind::Suspended => {
                (RunStatus::Suspended, Some(halt.causes()))
            }
            (Some(halt), _) => (RunStatus::Failed, Some(halt.causes())),
            _ if self.token.is_cancelled() => (
                RunStatus::Cancelled,
                Some("the run was cancelled".to_owned()),
            ),
            (None, None) => (RunStatus::Succeeded, None),
            (None, error) => (RunStatus::Failed, error),
        };
        Report {
            workflow: self.workflow.params.redact(&self.workflow.name),
            run_id: self.workflow.run.id.clone(),
            status,
            error,
            failed_task,
            seconds: started.elapsed().as_secs_f64(),
            tasks,
            warnings: std::mem::take(&mut self.warnings.lock()),
        }
    }

    fn run_all(&self, workflow: &Workflow, site: &Site) -> Finish {
        match workflow.is_flow {
            true => self.run_flow(workflow, site),
            false => self.run_tasks(workflow, site),
        }
    }

    /// Whether nothing more may start at `site`.
    fn is_over(&self, site: &Site) -> bool {
        site.token.is_cancelled() || self.halted.is_cancelled()
    }

    /// Lets the tasks that are under way end, and starts no other: not even one that follows a failure.
    pub fn halt(&self, fault: Fault) -> Fault {
        self.halt.lock().get_or_insert_with(|| fault.clone());
        self.halted.cancel();
        fault
    }

    fn recall(&self, site: &Site) -> Result<Option<Entry>, Fault> {
        if self.actions.fetch_add(1, Relaxed) >= MAX_ACTIONS {
            let many = format!("a run may have {MAX_ACTIONS} tasks and rows of loops at most");
            return Err(self.halt(Fault::failed(many)));
        }
        self.journal
            .get(&site.key())
            .map_err(|error| self.lost_journal(error.into()))
    }

    fn note(&self, site: &Site, entry: &Entry) -> Result<(), Fault> {
        self.note_at(&site.key(), entry)
    }

    fn note_at(&self, key: &str, entry: &Entry) -> Result<(), Fault> {
        self.journal
            .put(key, entry)
            .map_err(|error| self.lost_journal(error.into()))
    }

    fn lost_journal(&self, cause: Diagnostic) -> Fault {
        self.halt(Fault::failed(format!(
            "the workflow's journal cannot be kept: {cause}"
        )))
    }

    /// Changes what is shown of the task at `site`, if that is one of the outermost workflow.
    fn show(&self, site: &Site, change: impl FnOnce(&mut TaskProgress)) {
        if let (Some(position), false) = (site.outermost, site.is_nested) {
            change(&mut self.progress.lock().tasks[position]);
        }
    }

    /// Starts `work` on a thread of its own, unless the run has all that it may.
    fn spawn<'s>(&'s self, threads: &'s Scope<'s, '_>, work: impl FnOnce() + Send + 's) -> bool {
        let is_started = self.threads.fetch_add(1, Relaxed) < MAX_THREADS && {
            let counted = move || {
                work();
                self.threads.fetch_sub(1, Relaxed);
            };
            Builder::new()
                .stack_size(STACK_BYTES)
                .spawn_scoped(threads, counted)
                .is_ok()
        };
        if !is_started {
            self.threads.fetch_sub(1, Relaxed);
        }
        is_started
    }
}
