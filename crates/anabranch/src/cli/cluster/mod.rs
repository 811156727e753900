//! `anabranch cluster`.

mod args;
mod key;
mod local;

use std::num::NonZeroUsize;
use std::path::PathBuf;
use std::sync::Arc;

use anabranch_cluster::{
    ClusterStatus, Connection, DEFAULT_SCHEDULER, ExecutorSettings, Listen, Scheduler,
};
use anabranch_core::wording::counted;
use anabranch_engine::plan::Settings;
use anabranch_pipeline::MAX_PARTITIONS;
use comfy_table::Table;
use rustix::process::{Signal, getpid, kill_process};
use tokio::runtime::Runtime;

use super::listing::size;
use super::{console, process};
use crate::{Error, Registry};
use args::{ExecutorArgs, ProcessArgs, Resources};
use key::{KEY_VARIABLE, KeyFile};

pub(super) use args::ClusterCommand;

/// A long task then holds up no short run.
const DEFAULT_SLOTS: usize = 2;
/// What a scheduler prints before its address.
const LISTENING: &str = "the scheduler listens on ";

pub(super) fn execute(command: ClusterCommand, registry: Registry) -> Result<(), Error> {
    match command {
        ClusterCommand::Scheduler { scheduler, process } => {
            let config = process.config()?;
            let listen =
                Listen::new(&config.scheduler(scheduler)).map_err(Error::invalid_because)?;
            let key = KeyFile::new(config.key)?.read_or_make_default()?;
            process::allow_many_files();
            start(&process)?.block_on(async {
                let scheduler = Scheduler::bind(listen).map_err(Error::failed_because)?;
                console::data(|out| writeln!(out, "{LISTENING}{}", scheduler.address))?;
                scheduler.serve(&key).await.map_err(Error::failed_because)
            })
        }
        ClusterCommand::Executor { executor, process } => {
            let config = process.config()?;
            let settings = executor_settings(config.executor(executor), KeyFile::new(config.key)?)?;
            let runtime = start(&process)?;
            let drain = process::stop_token()?;
            let registry = anabranch_table::register_compaction(registry.0);
            runtime
                .block_on(anabranch_cluster::serve_executor(
                    &settings, registry, drain,
                ))
                .map_err(Error::failed_because)
        }
        ClusterCommand::Local {
            executors,
            scheduler,
            each,
            process,
        } => {
            let config = process.config()?;
            let listen = config.scheduler(scheduler);
            let each = Share::new(config.resources(each), executors.into())?;
            Listen::new(&listen).map_err(Error::invalid_because)?;
            let file = KeyFile::new(config.key)?;
            let key = file.read_or_make_default()?;
            let cluster = local::Local {
                listen,
                executors,
                each,
                key,
                key_file: file.path,
            };
            start(&process)?.block_on(cluster.run(process::stop_token()?))
        }
        ClusterCommand::Status {
            scheduler,
            key,
            json,
        } => {
            let status = runtime()?.block_on(async {
                let key = KeyFile::new(key)?.read_for(&scheduler).await?;
                anabranch_cluster::status(&scheduler, &key)
                    .await
                    .map_err(Error::failed_because)
            })?;
            console::data(|out| match json {
                true => writeln!(out, "{:#}", serde_json::json!(status)),
                false => writeln!(out, "{}", describe(&scheduler, &status)),
            })
        }
        ClusterCommand::Key { file } => {
            let file = KeyFile::new(file)?;
            file.read_or_make()?;
            console::data(|out| writeln!(out, "{}", file.path.display()))
        }
    }
}

pub(super) fn connect(scheduler: &str) -> Result<Arc<Connection>, Error> {
    let named = std::env::var_os(KEY_VARIABLE).filter(|path| !path.is_empty());
    runtime()?.block_on(async {
        let key = KeyFile::new(named.map(PathBuf::from))?
            .read_for(scheduler)
            .await?;
        Connection::open(scheduler, key)
            .await
            .map(Arc::new)
            .map_err(Error::failed_because)
    })
}

/// The runtime only passes messages. Tasks have threads of their own.
fn runtime() -> Result<Runtime, Error> {
    tokio::runtime::Builder::new_multi_thread()
        .worker_threads(2)
        .enable_all()
        .build()
        .map_err(Error::failed)
}

fn start(process: &ProcessArgs) -> Result<Runtime, Error> {
    if process.child {
        std::thread::spawn(|| {
            // An error is an end too.
            std::io::copy(&mut std::io::stdin(), &mut std::io::sink()).ok();
            kill_process(getpid(), Signal::TERM)
        });
    }
    runtime()
}

/// What one executor has of its machine.
struct Share {
    threads: usize,
    slots: usize,
    memory: usize,
    work_dir: PathBuf,
}

impl Share {
    /// By default, so many `executors` share the machine.
    fn new(given: Resources, executors: usize) -> Result<Self, Error> {
        let machine = Settings::default();
        let threads = given
            .threads
            .map_or((machine.threads / executors).max(1), NonZeroUsize::get);
        let slots = given.slots.map_or(DEFAULT_SLOTS, NonZeroUsize::get);
        let memory = given
            .memory
            .map_or(machine.memory / executors, |size| size.as_u64() as usize);
        if slots > MAX_PARTITIONS {
            return Err(Error::invalid(format!(
                "the number of slots must be from 1 to {MAX_PARTITIONS}"
            )));
        }
        let of_slot = Settings {
            threads,
            memory: memory / slots,
            ..machine
        }
        .validate();
        of_slot.map_err(|error| {
            Error::invalid(format!(
                "for each of {}, {error}",
                counted(slots as u64, "slot")
            ))
        })?;
        let work_dir = given.work_dir.unwrap_or_else(std::env::temp_dir);
        std::fs::create_dir_all(&work_dir)
            .map_err(|error| Error::invalid(format!("{}: {error}", work_dir.display())))?;
        Ok(Self {
            threads,
            slots,
            memory,
            work_dir,
        })
    }
}

fn executor_settings(given: ExecutorArgs, key_file: KeyFile) -> Result<ExecutorSettings, Error> {
    let scheduler = given
        .scheduler
        .unwrap_or_else(|| DEFAULT_SCHEDULER.to_owned());
    let listen = match &given.listen {
        Some(address) => Listen::new(address),
        None => Listen::towards(&scheduler),
    };
    let name = process::name(given.name)?;
    let listen = listen.map_err(Error::invalid_because)?;
    let Share {
        threads,
        slots,
        memory,
        work_dir,
    } = Share::new(given.resources, 1)?;
    // An executor may start before a scheduler on its machine, but a key that it made for a remote
    // one would be wrong.
    let is_scheduler_here = Listen::new(&scheduler).is_ok_and(Listen::is_loopback);
    let key = if is_scheduler_here {
        key_file.read_or_make_default()
    } else {
        key_file.read()
    }?;
    Ok(ExecutorSettings {
        scheduler,
        key,
        listen,
        name,
        threads,
        slots,
        memory,
        work_dir,
    })
}

fn describe(scheduler: &str, status: &ClusterStatus) -> String {
    let title = format!(
        "{scheduler} runs {}, with {}",
        status.version,
        counted(status.executors.len() as u64, "executor")
    );
    if status.executors.is_empty() {
        return title;
    }
    let mut table = Table::new();
    table.load_preset(comfy_table::presets::NOTHING);
    table.set_header([
        "executor", "health", "address", "threads", "slots", "memory", "tasks",
    ]);
    for executor in &status.executors {
        let tasks = executor.tasks.iter();
        let tasks = tasks.map(|task| {
            format!(
                "{}, stage {} (run {})",
                task.pipeline, task.stage, task.run_id
            )
        });
        table.add_row([
            executor.name.clone(),
            format!("{:?}", executor.health).to_lowercase(),
            executor.address.to_string(),
            executor.threads.to_string(),
            format!("{} of {}", executor.tasks.len(), executor.slots),
            format!(
                "{} of {}",
                size(executor.memory_used),
                size(executor.memory_limit as u64)
            ),
            tasks.collect::<Vec<_>>().join("\n"),
        ]);
    }
    format!("{title}\n{}", table.trim_fmt())
}
