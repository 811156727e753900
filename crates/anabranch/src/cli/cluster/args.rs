//! The flags of `anabranch cluster`, and the file that can hold them too.

use std::num::NonZeroUsize;
use std::path::PathBuf;

use anabranch_cluster::DEFAULT_SCHEDULER;
use anabranch_driver::Failure;
use anabranch_engine::plan::FailureKind;
use bytesize::ByteSize;
use clap::{Args, Subcommand};
use serde::{Deserialize, Deserializer};

use super::key::KEY_VARIABLE;
use crate::Error;
use crate::origin::Origin;

#[derive(Subcommand)]
pub(crate) enum ClusterCommand {
    /// Start a scheduler, which executors join and runs are sent to
    #[command(after_help = "\
Examples:
  anabranch cluster scheduler
  anabranch cluster scheduler --listen 10.0.0.1:50050 --key /etc/anabranch/cluster.key")]
    Scheduler {
        #[command(flatten)]
        scheduler: SchedulerArgs,
        #[command(flatten)]
        process: ProcessArgs,
    },
    /// Start an executor. SIGTERM lets it finish its runs first
    #[command(after_help = "\
Examples:
  anabranch cluster executor
  anabranch cluster executor --scheduler 10.0.0.1:50050 --key /etc/anabranch/cluster.key --memory 48GB")]
    Executor {
        #[command(flatten)]
        executor: ExecutorArgs,
        #[command(flatten)]
        process: ProcessArgs,
    },
    /// Start a scheduler and executors on this machine, and stop them on exit
    #[command(after_help = "\
Example:
  anabranch cluster local --executors 2 &
  anabranch run orders.yaml --cluster 127.0.0.1:50050")]
    Local {
        /// Start so many executors, which share the cores and the memory
        #[arg(long, value_name = "N", default_value_t = 2, value_parser = clap::value_parser!(u8).range(1..=64))]
        executors: u8,
        #[command(flatten)]
        scheduler: SchedulerArgs,
        #[command(flatten)]
        each: Resources,
        #[command(flatten)]
        process: ProcessArgs,
    },
    /// List each executor's health, slots, memory and running tasks
    #[command(
        after_help = "Example:\n  anabranch cluster status --scheduler 10.0.0.1:50050 --json"
    )]
    Status {
        /// The scheduler to ask
        #[arg(long, value_name = "HOST:PORT", env = "ANABRANCH_SCHEDULER", default_value = DEFAULT_SCHEDULER)]
        scheduler: String,
        /// The cluster's key [default: ~/.config/anabranch/cluster.key]
        #[arg(long, value_name = "FILE", env = KEY_VARIABLE)]
        key: Option<PathBuf>,
        /// Print JSON
        #[arg(long)]
        json: bool,
    },
    /// Make the secret that a cluster's machines share, unless it exists, and print the path of its
    /// file
    #[command(after_help = "\
Examples:
  anabranch cluster key
  anabranch cluster key /etc/anabranch/cluster.key")]
    Key {
        /// Where to keep it [default: ~/.config/anabranch/cluster.key]
        #[arg(env = KEY_VARIABLE)]
        file: Option<PathBuf>,
    },
}

#[derive(Args)]
pub(crate) struct ProcessArgs {
    /// Read the settings that no flag or variable gives from this YAML file
    #[arg(long, value_name = "FILE", env = "ANABRANCH_CLUSTER_CONFIG")]
    config: Option<PathBuf>,
    /// The cluster's key, from `anabranch cluster key` [default: ~/.config/anabranch/cluster.key]
    #[arg(long, value_name = "FILE", env = KEY_VARIABLE)]
    key: Option<PathBuf>,
    /// Stop when standard input closes
    #[arg(long, hide = true)]
    pub child: bool,
}

#[derive(Args, Default, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct SchedulerArgs {
    /// Where the scheduler listens; port 0 is any that is free [default: 127.0.0.1:50050]
    #[arg(long, value_name = "HOST:PORT", env = "ANABRANCH_SCHEDULER_LISTEN")]
    listen: Option<String>,
}

#[derive(Args)]
pub(crate) struct ExecutorArgs {
    /// The scheduler to join [default: 127.0.0.1:50050]
    #[arg(long, value_name = "HOST:PORT", env = "ANABRANCH_SCHEDULER")]
    pub scheduler: Option<String>,
    /// Serve shuffled rows here [default: a free port, at the address that reaches the scheduler]
    #[arg(long, value_name = "HOST:PORT", env = "ANABRANCH_EXECUTOR_LISTEN")]
    pub listen: Option<String>,
    /// What reports call it [default: the host's name and the process's id]
    #[arg(long, env = "ANABRANCH_EXECUTOR_NAME")]
    pub name: Option<String>,
    #[command(flatten)]
    pub resources: Resources,
}

#[derive(Args)]
pub(crate) struct Resources {
    /// Give each of an executor's tasks so many threads [default: one for each core]
    #[arg(long, value_name = "N", env = "ANABRANCH_EXECUTOR_THREADS")]
    pub threads: Option<NonZeroUsize>,
    /// Let an executor run so many tasks at once [default: 2]
    #[arg(long, value_name = "N", env = "ANABRANCH_EXECUTOR_SLOTS")]
    pub slots: Option<NonZeroUsize>,
    /// Let an executor's slots hold so much data between them, such as 8GB [default: half of the
    /// machine's]
    #[arg(long, value_name = "SIZE", env = "ANABRANCH_EXECUTOR_MEMORY")]
    pub memory: Option<ByteSize>,
    /// Keep shuffled and spilled rows below this folder [default: the temporary folder]
    #[arg(long, value_name = "FOLDER", env = "ANABRANCH_EXECUTOR_WORK_DIR")]
    pub work_dir: Option<PathBuf>,
}

/// The file of `--config`. One file can serve every machine of a cluster.
#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(super) struct Config {
    pub key: Option<PathBuf>,
    scheduler: SchedulerArgs,
    executor: ExecutorConfig,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct ExecutorConfig {
    scheduler: Option<String>,
    listen: Option<String>,
    name: Option<String>,
    threads: Option<NonZeroUsize>,
    slots: Option<NonZeroUsize>,
    #[serde(deserialize_with = "size")]
    memory: Option<ByteSize>,
    work_dir: Option<PathBuf>,
}

fn size<'de, D: Deserializer<'de>>(from: D) -> Result<Option<ByteSize>, D::Error> {
    let text = String::deserialize(from)?;
    text.parse()
        .map(Some)
        .map_err(|_| serde::de::Error::custom(format!("`{text}` is not a size, such as 8GB")))
}

impl ProcessArgs {
    pub(super) fn config(&self) -> Result<Config, Error> {
        let mut config = Config::default();
        if let Some(path) = &self.config {
            let text = anabranch_pipeline::read_text(path);
            let text =
                text.map_err(|error| Error::invalid(format!("{}: {error}", path.display())))?;
            config = anabranch_pipeline::decode_settings(&text).map_err(|errors| {
                let failure = Failure {
                    kind: FailureKind::Invalid,
                    errors,
                    report: None,
                };
                Error::new(failure, Origin::new(&path.to_string_lossy(), &text))
            })?;
            let beside_config = |relative| path.with_file_name("").join(relative);
            config.key = config.key.map(beside_config);
            config.executor.work_dir = config.executor.work_dir.map(beside_config);
        }
        Ok(Config {
            key: self.key.clone().or(config.key),
            ..config
        })
    }
}

impl Config {
    /// Where the scheduler listens.
    pub fn scheduler(&self, given: SchedulerArgs) -> String {
        given
            .listen
            .or(self.scheduler.listen.clone())
            .unwrap_or_else(|| DEFAULT_SCHEDULER.to_owned())
    }

    /// What is `given`, and where that is silent, the file's settings.
    pub fn executor(&self, given: ExecutorArgs) -> ExecutorArgs {
        ExecutorArgs {
            scheduler: given.scheduler.or(self.executor.scheduler.clone()),
            listen: given.listen.or(self.executor.listen.clone()),
            name: given.name.or(self.executor.name.clone()),
            resources: self.resources(given.resources),
        }
    }

    pub fn resources(&self, given: Resources) -> Resources {
        Resources {
            threads: given.threads.or(self.executor.threads),
            slots: given.slots.or(self.executor.slots),
            memory: given.memory.or(self.executor.memory),
            work_dir: given.work_dir.or(self.executor.work_dir.clone()),
        }
    }
}
