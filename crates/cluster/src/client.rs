//! A cluster, as a job uses it.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use anabranch_core::{Error, Restart, Result};
use anabranch_driver::distributed::{Cluster, ClusterAttempt, Event, WorkOrder};
use anabranch_engine::plan::Settings;
use anabranch_pipeline::Diagnostic;
use async_trait::async_trait;
use futures::StreamExt;
use itertools::Itertools;
use parking_lot::Mutex;
use tokio::time::{Instant, sleep, timeout_at};

use crate::Key;
use crate::shuffle::Blocks;
use crate::status::{self, ExecutorStatus, Health};
use crate::wire::{Peer, Refusal, Request, SchedulerClient, Submission};

/// How long a run waits for a scheduler to come back, and for an executor to join it.
const PATIENCE: Duration = Duration::from_secs(10);
const REJOINING: Duration = Duration::from_secs(1);
const POLL_INTERVAL: Duration = Duration::from_millis(200);

/// A scheduler, and the executors that were ready when it was first asked. Those are the workers
/// that a job plans for.
pub struct Connection {
    scheduler: String,
    key: Key,
    workers: Vec<ExecutorStatus>,
    /// By id, the executors that each one could not fetch from, though the scheduler may still hear
    /// them all.
    unreached: Arc<Mutex<HashMap<String, HashSet<String>>>>,
    /// Once patience has run out, later jobs on this connection do not wait again.
    is_down: AtomicBool,
}

impl Connection {
    /// Fails at once if no scheduler with this key answers at `HOST:PORT`, and after a wait if it
    /// has no executor.
    pub async fn open(scheduler: &str, key: Key) -> Result<Self, Diagnostic> {
        let (unreached, is_down) = Default::default();
        let connection = Self {
            scheduler: scheduler.to_owned(),
            key,
            workers: Vec::new(),
            unreached,
            is_down,
        };
        Ok(Self {
            workers: connection.ready().await?.0,
            ..connection
        })
    }

    /// The default settings, with the threads and the memory that every worker can give a task.
    pub fn settings(&self) -> Settings {
        let least = |of: fn(&ExecutorStatus) -> usize| {
            self.workers.iter().map(of).min().unwrap_or_default()
        };
        let threads = least(|worker| worker.threads);
        let memory = least(|worker| worker.memory_limit / worker.slots);
        Settings {
            threads,
            memory,
            ..Settings::default()
        }
    }

    /// Waits for at least one executor that takes runs.
    async fn ready(&self) -> Result<(Vec<ExecutorStatus>, SchedulerClient), Diagnostic> {
        let scheduler = &self.scheduler;
        let mut deadline = Instant::now() + PATIENCE;
        let mut has_waited = false;
        let mut cause = Refusal::Passing("it is silent".to_owned()).explain(scheduler);
        while let Ok(answer) = timeout_at(deadline, status::ask(scheduler, &self.key)).await {
            cause = match answer {
                Ok((status, scheduler_client)) => {
                    let ready = status
                        .executors
                        .into_iter()
                        .filter(|one| one.health == Health::Ready)
                        .collect_vec();
                    if !ready.is_empty()
                        && std::mem::take(&mut has_waited)
                        && ready.len() < self.workers.len()
                    {
                        // The others are probably about to join the new scheduler too.
                        deadline += REJOINING;
                        sleep(REJOINING).await;
                        continue;
                    } else if !ready.is_empty() {
                        self.is_down.store(false, Relaxed);
                        return Ok((ready, scheduler_client));
                    }
                    Diagnostic::new(format!(
                        "the scheduler at {scheduler} has no executor that takes runs"
                    ))
                    .help(format!(
                        "start one with `anabranch cluster executor --scheduler {scheduler}`"
                    ))
                }
                Err(refusal @ Refusal::Passing(_)) if !self.workers.is_empty() => {
                    refusal.explain(scheduler)
                }
                Err(refusal) => return Err(refusal.explain(scheduler)),
            };
            if self.is_down.load(Relaxed) || Instant::now() + POLL_INTERVAL >= deadline {
                break;
            }
            sleep(POLL_INTERVAL).await;
            has_waited = true;
        }
        self.is_down.store(true, Relaxed);
        Err(cause)
    }

    /// The executor for each worker: its own if that is ready, and otherwise the one that stands
    /// for the fewest.
    fn assign<'a>(&self, ready: &'a [ExecutorStatus]) -> Vec<&'a ExecutorStatus> {
        let unreached = self.unreached.lock();
        // One that cannot reach two others is itself at fault.
        let suspects = unreached
            .iter()
            .map(|(one, others)| others.iter().exactly_one().unwrap_or(one))
            .collect_vec();
        let usable = ready
            .iter()
            .min_set_by_key(|executor| suspects.contains(&&executor.id));
        let own = self.workers.iter().map(|worker| {
            usable
                .iter()
                .position(|executor| executor.name == worker.name)
        });
        let mut loads = vec![0; usable.len()];
        own.clone()
            .flatten()
            .for_each(|executor| loads[executor] += 1);
        let mut stand_in = || {
            let least = loads.iter().position_min().unwrap_or_default();
            loads[least] += 1;
            least
        };
        own.map(|own| usable[own.unwrap_or_else(&mut stand_in)])
            .collect()
    }
}

#[async_trait]
impl Cluster for Connection {
    fn workers(&self) -> Vec<String> {
        self.workers
            .iter()
            .map(|worker| worker.name.clone())
            .collect()
    }

    async fn start(&self, order: &WorkOrder) -> Result<ClusterAttempt> {
        let (ready, scheduler_client) = self.ready().await?;
        let executors = self.assign(&ready);
        let submission = Arc::new(Submission {
            key: uuid::Uuid::new_v4().simple().to_string(),
            pipeline: order.pipeline.clone(),
            run_id: order.run_id().to_owned(),
            workers: executors
                .iter()
                .map(|one| Peer {
                    id: one.id.clone(),
                    address: one.address,
                })
                .collect(),
            tasks: order.tasks.clone(),
            order: serde_json::value::to_raw_value(order)
                .map_err(|error| Error::user(error.to_string()))?,
        });
        let events = scheduler_client
            .call(Request::Run(submission.clone()))
            .await
            .map_err(|status| match status.into() {
                Refusal::Passing(cause) => Error::Restart(Restart::Lost {
                    worker: None,
                    cause,
                }),
                refusal => refusal.explain(&self.scheduler).into(),
            })?;
        let shuffle = Arc::new(Blocks::new(&submission, &self.key, None));
        let unreached = self.unreached.clone();
        let events = events.map(move |event| {
            if let Ok(Event::Ended(task, outcome)) = &event
                && let Some(blamed) = outcome.blamed()
            {
                let [one, other] =
                    [task.worker, blamed].map(|worker| submission.workers[worker].id.clone());
                unreached.lock().entry(one).or_default().insert(other);
            }
            event
                .unwrap_or_else(|_| Event::Lost("the connection to the scheduler broke".to_owned()))
        });
        Ok(ClusterAttempt {
            workers: executors.iter().map(|one| one.name.clone()).collect(),
            events: events.boxed(),
            shuffle,
        })
    }
}
