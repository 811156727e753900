//! Ballista's executor, which runs its tasks with our engine, and joins its scheduler again whenever it has lost it.

mod tasks;

use std::net::{SocketAddr, TcpListener};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use anabranch_engine::Registry;
use anabranch_engine::distributed::Scratch;
use anabranch_pipeline::Diagnostic;
use arrow_flight::flight_service_server::FlightServiceServer;
use ballista_core::serde::protobuf::scheduler_grpc_client::SchedulerGrpcClient;
use ballista_core::utils::default_config_producer;
use ballista_executor::executor::Executor;
use ballista_executor::executor_process::{ExecutorProcessConfig, structure_executor_metadata};
use ballista_executor::executor_server;
use ballista_executor::flight_service::BallistaFlightService;
use ballista_executor::metrics::{ExecutorMetricCollectionPolicy, LoggingMetricsCollector};
use ballista_executor::shutdown::ShutdownNotifier;
use futures::StreamExt;
use tokio_util::sync::CancellationToken;

use crate::address::host;
use crate::wire::{self, Line, MAX_MESSAGE_BYTES, Member, Refusal, Request};
use crate::{Listen, log, stage};
use tasks::Tasks;

const JOIN_TIMEOUT: Duration = Duration::from_secs(10);
const REJOIN_INTERVAL: Duration = Duration::from_millis(250);

/// How an executor uses its machine.
pub struct ExecutorSettings {
    /// The scheduler's `HOST:PORT`.
    pub scheduler: String,
    /// Where it serves blocks. It takes tasks on the next port, or on any if this one is any.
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
    let served = work_folder.to_str().ok_or_else(|| Diagnostic::new("the path of the work folder is not UTF-8"))?;
    let blocks = FlightServiceServer::new(BallistaFlightService::new(served.to_owned()));
    let (incoming, address) = settings.listen.bind()?;
    let blocks = wire::server().add_service(blocks.max_encoding_message_size(MAX_MESSAGE_BYTES));

    let process = Process { settings, registry, work_folder: &work_folder, port: address.port(), drain };
    tokio::select! {
        _ = blocks.serve_with_incoming(incoming) => Err(Diagnostic::new(format!("{address} can no longer be served"))),
        ended = process.stay_joined() => ended,
    }
}

impl Process<'_> {
    async fn stay_joined(&self) -> Result<(), Diagnostic> {
        let ExecutorSettings { name, scheduler, .. } = self.settings;
        let mut last_cause = None;
        while !self.drain.is_cancelled() {
            let cause = match self.attend().await {
                Ok(()) if self.drain.is_cancelled() => break,
                Ok(()) => {
                    log(format!("executor `{name}` has lost its scheduler"));
                    None
                }
                Err(Refusal::Passing(cause)) => Some(cause),
                Err(refusal) => return Err(refusal.explain(scheduler)),
            };
            if let Some(cause) = cause.as_ref().filter(|_| cause != last_cause) {
                log(format!("executor `{name}` cannot join {scheduler}, and keeps trying: {cause}"));
            }
            last_cause = cause;
            tokio::time::sleep(REJOIN_INTERVAL).await;
        }
        log(format!("executor `{name}` has stopped"));
        Ok(())
    }

    /// Joins the scheduler, and returns when it is no longer a member.
    async fn attend(&self) -> Result<(), Refusal> {
        let &ExecutorSettings { ref scheduler, listen, ref name, threads, slots, memory, .. } = self.settings;
        let line = Line::open(scheduler).await?;
        let own = listen.advertised(scheduler).map_err(|error| Refusal::Passing(error.message))?;
        let (id, address) = (uuid::Uuid::new_v4().to_string(), SocketAddr::new(own, self.port));
        let member = Member { id, name: name.clone(), address, pid: std::process::id(), threads, slots, memory };
        let ((), mut membership) = line.ask(Request::Attend(member.clone())).await?;

        let config = Arc::new(self.config(&member)?);
        let executor = Executor::new(
            structure_executor_metadata(&config, slots as u32),
            &self.work_folder.to_string_lossy(),
            Arc::new(|_| Ok(Arc::default())),
            Arc::new(default_config_producer),
            Arc::default(),
            Arc::new(LoggingMetricsCollector::default()),
            slots,
            Arc::new(Tasks::new(line.clone(), self.registry.clone(), self.work_folder.to_owned())),
        );
        // Dropping it stops Ballista's heartbeats and its task runner.
        let shutdown = ShutdownNotifier::new();
        let (stop, mut told_to_stop) = tokio::sync::mpsc::channel(1);
        let (ballista, health) = (SchedulerGrpcClient::new(line.channel.clone()), config.health.clone());
        let started =
            executor_server::startup(ballista, config, Arc::new(executor), stage::codec(), stop, &shutdown, health);
        // Ballista's scheduler connects back with no time limit.
        let Ok(Ok(mut server)) = tokio::time::timeout(JOIN_TIMEOUT, started).await else {
            return Err(Refusal::Passing(format!("the scheduler cannot connect back to {own}")));
        };
        log(format!("executor `{name}` has joined {scheduler}, and serves {address}"));

        let drained = async {
            self.drain.cancelled().await;
            log(format!("executor `{name}` drains"));
            // The scheduler then ends the membership, after the last run.
            if line.ask::<()>(Request::Drain(member.id)).await.is_ok() {
                std::future::pending().await
            }
        };
        tokio::select! {
            _ = membership.next() => {}
            _ = told_to_stop.recv() => {}
            _ = &mut server => {}
            () = drained => {}
        }
        shutdown.notify_shutdown.send(()).ok();
        server.abort();
        Ok(())
    }

    fn config(&self, member: &Member) -> Result<ExecutorProcessConfig, Refusal> {
        let (listen, scheduler) = (self.settings.listen.address(), wire::endpoint(&self.settings.scheduler)?);
        let wanted = SocketAddr::new(listen.ip(), if listen.port() == 0 { 0 } else { listen.port().saturating_add(1) });
        // Ballista binds the port itself. If another process is quicker, the next try takes another.
        let free = TcpListener::bind(wanted).and_then(|listener| listener.local_addr());
        let free = free.map_err(|error| Refusal::Passing(format!("cannot listen on {wanted}: {error}")))?;
        Ok(ExecutorProcessConfig {
            executor_id: member.id.clone(),
            bind_host: host(listen.ip()),
            external_host: Some(host(member.address.ip())),
            port: self.port,
            grpc_port: free.port(),
            executor_heartbeat_interval_seconds: 1,
            metric_collection_policy: ExecutorMetricCollectionPolicy::ProcessOnly,
            // A task names its scheduler as that sees itself, which may be 0.0.0.0.
            override_create_grpc_client_endpoint: Some(Arc::new(move |_| Ok(scheduler.clone()))),
            ..ExecutorProcessConfig::default()
        })
    }
}
