//! Hands the tasks that Ballista launches to the engine.

use std::collections::HashMap;
use std::fmt;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use anabranch_core::{Error, Monitor};
use anabranch_driver::distributed::{Assignment, Event, Outcome};
use anabranch_engine::plan::{Registry, TaskId};
use anabranch_storage::Scratch;
use async_trait::async_trait;
use ballista_core::JobId;
use ballista_core::serde::protobuf::ShuffleWritePartition;
use ballista_executor::execution_engine::{ExecutionEngine, QueryStageExecutor};
use datafusion::common::{Result, exec_datafusion_err, exec_err};
use datafusion::execution::TaskContext;
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::metrics::MetricsSet;
use datafusion::prelude::SessionConfig;
use futures::StreamExt;
use parking_lot::Mutex;
use tokio::runtime::Handle;
use tokio::sync::Notify;
use tokio::time::timeout;
use tonic::Status;

use crate::Key;
use crate::shuffle::{Blocks, Home};
use crate::stage::Stage;
use crate::wire::{Request, SchedulerClient, Submission};

const PROGRESS_INTERVAL: Duration = Duration::from_secs(1);

/// By attempt and worker.
type Engagements = HashMap<(String, usize), Arc<Engagement>>;

#[derive(Clone)]
pub(super) struct Tasks {
    scheduler_client: SchedulerClient,
    cluster_key: Key,
    registry: Registry,
    work_folder: PathBuf,
    engaged: Arc<Mutex<Engagements>>,
    /// The process's own runtime. Ballista's ends with each membership.
    runtime: Handle,
    /// Makes Ballista poll the scheduler at once.
    poll_now: Arc<Notify>,
}

/// One worker's part in an attempt, from its first task to the attempt's end.
struct Engagement {
    assignment: Assignment,
    monitor: Arc<Monitor>,
}

#[derive(Clone)]
struct Task {
    tasks: Tasks,
    key: String,
    id: TaskId,
    _reports: Arc<PollOnDrop>,
}

/// Ballista drops a task after it has queued the task's status, which would otherwise wait for the
/// next regular poll.
struct PollOnDrop(Arc<Notify>);

impl Drop for PollOnDrop {
    fn drop(&mut self) {
        self.0.notify_one();
    }
}

impl Tasks {
    pub fn new(
        scheduler_client: SchedulerClient,
        cluster_key: Key,
        registry: Registry,
        work_folder: PathBuf,
        poll_now: Arc<Notify>,
    ) -> Self {
        Self {
            scheduler_client,
            cluster_key,
            registry,
            work_folder,
            engaged: Arc::default(),
            runtime: Handle::current(),
            poll_now,
        }
    }
}

impl ExecutionEngine for Tasks {
    fn create_query_stage_exec(
        &self,
        _: JobId,
        _: usize,
        _: usize,
        partitions: Vec<usize>,
        plan: Arc<dyn ExecutionPlan>,
        _: &str,
        _: &SessionConfig,
    ) -> Result<Arc<dyn QueryStageExecutor>> {
        let found = Stage::of(&*plan)
            .and_then(|stage| Some((stage.key.clone(), stage.tasks.get(*partitions.first()?)?.0)));
        let (key, id) = found
            .ok_or_else(|| exec_datafusion_err!("this executor runs only Anabranch's tasks"))?;
        Ok(Arc::new(Task {
            tasks: self.clone(),
            key,
            id,
            _reports: Arc::new(PollOnDrop(self.poll_now.clone())),
        }))
    }
}

#[async_trait]
impl QueryStageExecutor for Task {
    async fn execute_query_stage(
        &self,
        _: usize,
        _: Arc<TaskContext>,
    ) -> Result<Vec<ShuffleWritePartition>> {
        match self.tasks.runtime.spawn(self.clone().run()).await {
            Ok(Ok(true)) => Ok(Vec::new()),
            _ => exec_err!("{self} has failed"),
        }
    }

    fn collect_plan_metrics(&self) -> Vec<MetricsSet> {
        Vec::new()
    }
}

impl Task {
    /// Returns whether it has ended well. The client hears how it ended before Ballista does.
    async fn run(self) -> Result<bool, Status> {
        let outcome = match self.engagement().await {
            Ok(engagement) => self.watch(&engagement).await,
            Err(error) => error.into(),
        };
        let has_ended_well = !outcome.has_failed();
        self.tell(Event::Ended(self.id, Box::new(outcome)))
            .await
            .map(|()| has_ended_well)
    }

    async fn watch(
        &self,
        Engagement {
            assignment,
            monitor,
        }: &Engagement,
    ) -> Outcome {
        let mut told = monitor.rows_read();
        let mut ended = std::pin::pin!(assignment.run(self.id.stage));
        loop {
            let outcome = timeout(PROGRESS_INTERVAL, &mut ended).await;
            let rows = monitor.rows_read();
            if outcome.is_err() || rows > told {
                // If this is not heard, neither is the end.
                self.tell(Event::Progress(rows - std::mem::replace(&mut told, rows)))
                    .await
                    .ok();
            }
            if let Ok(outcome) = outcome {
                return outcome;
            }
        }
    }

    async fn tell(&self, event: Event) -> Result<(), Status> {
        self.tasks
            .scheduler_client
            .ask::<()>(Request::Tell(self.key.clone(), event))
            .await
            .map(drop)
    }

    async fn engagement(&self) -> Result<Arc<Engagement>, Error> {
        let Tasks {
            scheduler_client,
            cluster_key,
            registry,
            work_folder,
            engaged,
            ..
        } = self.tasks.clone();
        let worker = self.id.worker;
        let entry = (self.key.clone(), self.id.worker);
        if let Some(engagement) = engaged.lock().get(&entry) {
            return Ok(engagement.clone());
        }
        let followed = scheduler_client
            .ask::<Submission>(Request::Follow(self.key.clone()))
            .await;
        let (submission, mut attempt) = followed.map_err(|_| Error::Cancelled)?;
        let order = serde_json::from_str(submission.order.get());
        let order = order.map_err(|_| Error::user("the client is another build of Anabranch"))?;
        let home = Home {
            work_folder: work_folder.clone(),
            worker,
        };
        let blocks = Arc::new(Blocks::new(&submission, &cluster_key, Some(home)));
        let monitor = Arc::<Monitor>::default();
        let assignment = Assignment::new(
            order,
            worker,
            registry,
            Scratch::within(work_folder),
            blocks,
            monitor.clone(),
        )?;

        let engagement = Arc::new(Engagement {
            assignment,
            monitor: monitor.clone(),
        });
        engaged.lock().insert(entry.clone(), engagement.clone());
        tokio::spawn(async move {
            attempt.next().await;
            monitor.cancel();
            engaged.lock().remove(&entry);
        });
        Ok(engagement)
    }
}

impl fmt::Display for Task {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "the task of worker {} in stage {}",
            self.id.worker, self.id.stage
        )
    }
}

impl fmt::Debug for Task {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}
