//! Ballista's scheduler, with our own handler beside it.

mod attempt;
mod binder;
mod roster;

use std::net::SocketAddr;
use std::sync::Arc;

use anabranch_core::OrLog;
use anabranch_pipeline::Diagnostic;
use ballista_core::config::TaskSchedulingPolicy;
use ballista_core::error::BallistaError;
use ballista_core::serde::protobuf::ExecutorStoppedParams;
use ballista_core::serde::protobuf::scheduler_grpc_server::{SchedulerGrpc, SchedulerGrpcServer};
use ballista_core::utils::default_config_producer;
use ballista_scheduler::cluster::{BallistaCluster, ClusterStateEvent};
use ballista_scheduler::config::{SchedulerConfig, TaskDistributionPolicy};
use ballista_scheduler::metrics::default_metrics_collector;
use ballista_scheduler::scheduler_server::SchedulerServer;
use datafusion::prelude::SessionContext;
use datafusion_proto::protobuf::{LogicalPlanNode, PhysicalPlanNode};
use futures::{StreamExt, stream};
use itertools::Itertools;
use parking_lot::Mutex;
use serde::Serialize;
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;
use tonic::Status;
use tonic::transport::server::TcpIncoming;

use crate::stage::{self, Stage};
use crate::status::{ClusterStatus, ExecutorStatus, RunningTask};
use crate::wire::{self, HandlerService, Member, Replies, Request, VERSION, encode};
use crate::{Key, Listen};
use roster::Roster;

/// Ballista gives up on an executor that has not polled for so long. A busy one polls every 5
/// seconds.
const POLL_TIMEOUT_SECONDS: u64 = 20;

type Ballista = SchedulerServer<LogicalPlanNode, PhysicalPlanNode>;

/// A scheduler that has its port.
pub struct Scheduler {
    incoming: TcpIncoming,
    /// Where it listens.
    pub address: SocketAddr,
}

#[derive(Clone)]
struct SchedulerHandler {
    ballista: Ballista,
    /// All jobs share it, as they need nothing of it.
    session: Arc<SessionContext>,
    roster: Arc<Mutex<Roster>>,
    /// Changes whenever a stage starts.
    stage_starts: watch::Receiver<()>,
}

impl Scheduler {
    /// Takes the port.
    pub fn bind(listen: Listen) -> Result<Self, Diagnostic> {
        listen
            .bind()
            .map(|(incoming, address)| Self { incoming, address })
    }

    /// Serves those who have `key`, until the process ends. It stores nothing: executors join the
    /// next scheduler by themselves.
    pub async fn serve(self, key: &Key) -> Result<(), Diagnostic> {
        let failed = |cause: String| Diagnostic::new(format!("the scheduler has failed: {cause}"));
        let handler = SchedulerHandler::open(self.address)
            .await
            .map_err(|error| failed(error.to_string()))?;
        let services = wire::server(key)
            .add_service(SchedulerGrpcServer::new(handler.ballista.clone()))
            .add_service(HandlerService(handler));
        services
            .serve_with_incoming(self.incoming)
            .await
            .map_err(|error| failed(wire::root_cause(&error)))
    }
}

impl SchedulerHandler {
    async fn open(address: SocketAddr) -> Result<Self, BallistaError> {
        let (stage_started, stage_starts) = watch::channel(());
        let config = Arc::new(SchedulerConfig {
            scheduling_policy: TaskSchedulingPolicy::PullStaged,
            on_work_available: Some(Arc::new(move |_| stage_started.send_replace(()))),
            // Ballista would call executors in plain text to cancel tasks. Ours end with their
            // attempt's calls.
            override_create_grpc_client_endpoint: Some(Arc::new(|_| {
                Err("executors take no calls".into())
            })),
            task_distribution: TaskDistributionPolicy::Custom(Arc::new(binder::Binder)),
            task_max_failures: 1,
            stage_max_failures: 1,
            executor_timeout_seconds: POLL_TIMEOUT_SECONDS,
            expire_dead_executor_interval_seconds: 1,
            // Blocks are freed when their attempt's calls end.
            finished_job_data_clean_up_interval_seconds: 0,
            finished_job_state_clean_up_interval_seconds: 1,
            ..SchedulerConfig::default()
        });
        let cluster = BallistaCluster::new_from_config(&config).await?;
        let metrics = default_metrics_collector()?;
        let mut ballista = Ballista::new(
            address.to_string(),
            cluster,
            stage::codec(),
            config,
            metrics,
        );
        ballista.init().await?;
        let sessions = &ballista.state.session_manager;
        let session = sessions
            .create_or_update_session("anabranch", &default_config_producer())
            .await?;

        let roster = Arc::<Mutex<Roster>>::default();
        let mut changes = ballista.cluster_state_events().await?;
        let handler = Self {
            ballista,
            session,
            roster: roster.clone(),
            stage_starts,
        };
        tokio::spawn(async move {
            while let Some(change) = changes.next().await {
                if let ClusterStateEvent::RemovedExecutor { executor_id } = change {
                    roster.lock().remove(&executor_id);
                }
            }
        });
        Ok(handler)
    }

    fn attend(self, member: Member) -> Result<Replies<String>, Status> {
        let id = member.id.clone();
        let line = format!("executor `{}` joins from {}", member.name, member.address);
        let membership = self.roster.lock().admit(member)?;
        tracing::info!("{line}");
        let wake_ups = stream::unfold(self.stage_starts.clone(), async |mut starts| {
            starts.changed().await.ok().map(|()| (encode(&()), starts))
        });
        let replies = once(&())?
            .chain(wake_ups)
            .take_until(membership.clone().cancelled_owned())
            .boxed();
        let call = membership.clone().drop_guard();
        tokio::spawn(async move {
            membership.cancelled().await;
            self.roster.lock().remove(&id);
            let stopped = ExecutorStoppedParams {
                executor_id: id,
                reason: "it is no longer a member".to_owned(),
            };
            // Failing that, Ballista misses its polls.
            self.ballista
                .executor_stopped(tonic::Request::new(stopped))
                .await
                .or_log("tell Ballista that an executor has stopped");
        });
        Ok(keeping(replies, call))
    }

    async fn status(&self) -> ClusterStatus {
        let mut running = Vec::new();
        for job in self
            .ballista
            .state
            .task_manager
            .get_running_job_cache()
            .values()
        {
            let graph = job.execution_graph.read().await;
            for task in graph.running_tasks() {
                let stage = graph
                    .stages()
                    .get(&task.stage_id)
                    .and_then(|stage| Stage::of(stage.plan()));
                running.extend(stage.and_then(|stage| {
                    Some((task.executor_id, stage.key.clone(), stage.tasks.first()?.0))
                }));
            }
        }
        let roster = self.roster.lock();
        let executors = roster.members().map(|attendee| {
            let member = &attendee.member;
            let tasks = running
                .iter()
                .filter(|(executor, ..)| *executor == member.id)
                .filter_map(|(_, key, task)| {
                    let (submission, _) = roster.attempt(key)?;
                    Some(RunningTask {
                        pipeline: submission.pipeline.clone(),
                        run_id: submission.run_id.clone(),
                        stage: task.stage,
                    })
                });
            let tasks = tasks.collect();
            let health = attendee.health();
            let memory_used = attendee.memory_used;
            let Member {
                id,
                name,
                address,
                pid,
                threads,
                slots,
                memory,
            } = member.clone();
            ExecutorStatus {
                name,
                id,
                health,
                address,
                pid,
                threads,
                slots,
                memory_limit: memory,
                memory_used,
                tasks,
            }
        });
        ClusterStatus {
            version: VERSION.to_owned(),
            executors: executors.sorted_by_key(|one| one.name.clone()).collect(),
        }
    }
}

impl wire::Handler for SchedulerHandler {
    async fn answer(self, request: Request) -> Result<Replies<String>, Status> {
        match request {
            Request::Status => once(&self.status().await),
            Request::Attend(member) => self.attend(member),
            Request::Heartbeat(id, memory_used) => {
                once(&self.roster.lock().heartbeat(&id, memory_used))
            }
            Request::Drain(id) => once(&self.roster.lock().drain(&id)),
            Request::Run(submission) => attempt::start(self, submission),
            Request::Follow(key) => {
                let found = self.roster.lock().attempt(&key);
                let (submission, ended) =
                    found.ok_or_else(|| Status::aborted("the attempt has ended"))?;
                held(&submission, ended)
            }
            Request::Tell(key, event) => once(&self.roster.lock().tell(&key, event)),
        }
    }
}

fn once(reply: &impl Serialize) -> Result<Replies<String>, Status> {
    Ok(stream::iter([Ok(encode(reply)?)]).boxed())
}

/// One reply, in a call that stays open until `ended`.
fn held(reply: &impl Serialize, ended: CancellationToken) -> Result<Replies<String>, Status> {
    Ok(once(reply)?
        .chain(stream::pending().take_until(ended.cancelled_owned()))
        .boxed())
}

/// `replies`, which drop `guard` when their call ends, however it does.
fn keeping(replies: Replies<String>, guard: impl Send + 'static) -> Replies<String> {
    replies
        .inspect(move |_| {
            let _kept = &guard;
        })
        .boxed()
}
