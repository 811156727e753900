//! Ballista's executor, which runs its tasks with our engine, and joins its scheduler again
//! whenever it has lost it.

mod tasks;

use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use anabranch_engine::plan::Registry;
use anabranch_pipeline::Diagnostic;
use anabranch_storage::Scratch;
use arrow_flight::flight_service_server::FlightServiceServer;
use ballista_core::serde::protobuf::scheduler_grpc_client::SchedulerGrpcClient;
use ballista_core::utils::default_config_producer;
use ballista_executor::execution_loop::poll_loop;
use ballista_executor::executor::Executor;
use ballista_executor::executor_process::{ExecutorProcessConfig, structure_executor_metadata};
use ballista_executor::flight_service::BallistaFlightService;
use ballista_executor::health::ExecutorHealth;
use ballista_executor::metrics::LoggingMetricsCollector;
use futures::TryStreamExt;
use tokio::sync::Notify;
use tokio_util::sync::CancellationToken;

use crate::address::host;
use crate::wire::{self, MAX_MESSAGE_BYTES, Member, Refusal, Request, SchedulerClient};
use crate::{Key, Listen, stage};
use tasks::Tasks;

const HEARTBEAT_INTERVAL: Duration = Duration::from_secs(1);
const REJOIN_INTERVAL: Duration = Duration::from_millis(250);

/// How an executor uses its machine.
pub struct ExecutorSettings {
    /// The scheduler's `HOST:PORT`.
    pub scheduler: String,
    /// The cluster's key.
    pub key: Key,
    /// Where it serves blocks.
    pub listen: Listen,
    /// What reports call it.
    pub name: String,
    /// The threads of each task, unless the run says otherwise.
    pub threads: usize,
    /// How many tasks it runs at once.
    pub slots: usize,
    /// The bytes of rows that the slots share, unless a run says otherwise.
    pub memory: usize,
    /// Where it makes its work folder.
    pub work_dir: PathBuf,
}

struct Process<'a> {
    settings: &'a ExecutorSettings,
    registry: Registry,
    work_folder: &'a Path,
    /// The port on which it serves blocks.
    port: u16,
    drain: CancellationToken,
}

/// Runs tasks until `drain` is cancelled, and then until the runs that it is in have ended.
pub async fn serve_executor(
    settings: &ExecutorSettings,
    registry: Registry,
    drain: CancellationToken,
) -> Result<(), Diagnostic> {
    let scratch = Scratch::within(settings.work_dir.clone());
    scratch.sweep();
    let work_folder = scratch.path()?;
    let served = work_folder
        .to_str()
        .ok_or_else(|| Diagnostic::new("the path of the work folder is not UTF-8"))?;
    let blocks = FlightServiceServer::new(BallistaFlightService::new(served.to_owned()));
    let (incoming, address) = settings.listen.bind()?;
    let blocks = wire::server(&settings.key)
        .add_service(blocks.max_encoding_message_size(MAX_MESSAGE_BYTES));

    let process = Process {
        settings,
        registry,
        work_folder: &work_folder,
        port: address.port(),
        drain,
    };
    tokio::select! {
        _ = blocks.serve_with_incoming(incoming) => Err(Diagnostic::new(format!("{address} can no longer be served"))),
        ended = process.stay_joined() => ended,
    }
}

impl Process<'_> {
    async fn stay_joined(&self) -> Result<(), Diagnostic> {
        let ExecutorSettings {
            name, scheduler, ..
        } = self.settings;
        let mut last_cause = None;
        while !self.drain.is_cancelled() {
            let cause = match self.attend().await {
                Ok(()) if self.drain.is_cancelled() => break,
                Ok(()) => {
                    tracing::warn!("executor `{name}` has lost its scheduler");
                    None
                }
                Err(Refusal::Passing(cause)) => Some(cause),
                Err(refusal) => return Err(refusal.explain(scheduler)),
            };
            if let Some(cause) = cause.as_ref().filter(|_| cause != last_cause) {
                tracing::warn!(
                    "executor `{name}` cannot join {scheduler}, and keeps trying: {cause}"
                );
            }
            last_cause = cause;
            tokio::time::sleep(REJOIN_INTERVAL).await;
        }
        tracing::info!("executor `{name}` has stopped");
        Ok(())
    }

    /// Joins the scheduler, and returns when it is no longer a member.
    async fn attend(&self) -> Result<(), Refusal> {
        let &ExecutorSettings {
            ref scheduler,
            ref key,
            listen,
            ref name,
            threads,
            slots,
            memory,
            ..
        } = self.settings;
        let scheduler_client = SchedulerClient::open(scheduler, key).await?;
        let own = listen
            .advertised(scheduler)
            .map_err(|error| Refusal::Passing(error.message))?;
        let id = uuid::Uuid::new_v4().to_string();
        let address = SocketAddr::new(own, self.port);
        let member = Member {
            id,
            name: name.clone(),
            address,
            pid: std::process::id(),
            threads,
            slots,
            memory,
        };
        let ((), membership) = scheduler_client
            .ask(Request::Attend(member.clone()))
            .await?;

        tracing::info!("executor `{name}` has joined {scheduler}, and serves {address}");

        let poll_now = Arc::new(Notify::new());
        let polls = poll_loop(
            SchedulerGrpcClient::new(scheduler_client.channel.clone()),
            Arc::new(self.executor(&member, &scheduler_client, &poll_now)),
            stage::codec(),
            Some(poll_now.clone()),
            None,
            ExecutorHealth::default(),
        );
        let wake_ups = membership.try_for_each(|()| {
            poll_now.notify_one();
            std::future::ready(Ok(()))
        });
        let heartbeats = async {
            while scheduler_client
                .ask::<()>(Request::Heartbeat(member.id.clone(), resident_bytes()))
                .await
                .is_ok()
            {
                tokio::time::sleep(HEARTBEAT_INTERVAL).await;
            }
        };
        let drained = async {
            self.drain.cancelled().await;
            tracing::info!("executor `{name}` drains");
            // The scheduler then ends the membership, after the last run.
            if scheduler_client
                .ask::<()>(Request::Drain(member.id.clone()))
                .await
                .is_ok()
            {
                std::future::pending().await
            }
        };
        tokio::select! {
            _ = polls => {}
            _ = wake_ups => {}
            () = heartbeats => {}
            () = drained => {}
        }
        Ok(())
    }

    /// Ballista's executor for one membership.
    fn executor(
        &self,
        member: &Member,
        scheduler_client: &SchedulerClient,
        poll_now: &Arc<Notify>,
    ) -> Executor {
        let config = ExecutorProcessConfig {
            executor_id: member.id.clone(),
            external_host: Some(host(member.address.ip())),
            port: self.port,
            ..ExecutorProcessConfig::default()
        };
        let key = self.settings.key.clone();
        let tasks = Tasks::new(
            scheduler_client.clone(),
            key,
            self.registry.clone(),
            self.work_folder.to_owned(),
            poll_now.clone(),
        );
        Executor::new(
            structure_executor_metadata(&Arc::new(config), member.slots as u32),
            &self.work_folder.to_string_lossy(),
            Arc::new(|_| Ok(Arc::default())),
            Arc::new(default_config_producer),
            Arc::default(),
            Arc::new(LoggingMetricsCollector::default()),
            member.slots,
            Arc::new(tasks),
        )
    }
}

/// The bytes that this process has in memory.
fn resident_bytes() -> u64 {
    let status = std::fs::read_to_string("/proc/self/status").unwrap_or_default();
    let kilobytes = status.lines().find_map(|scheduler_client| {
        scheduler_client
            .strip_prefix("VmRSS:")?
            .split_whitespace()
            .next()
    });
    kilobytes
        .and_then(|number| number.parse::<u64>().ok())
        .unwrap_or_default()
        << 10
}
