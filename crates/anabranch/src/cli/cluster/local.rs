//! A whole cluster on this machine, as child processes.

use std::io::PipeReader;
use std::net::SocketAddr;
use std::path::PathBuf;
use std::process::Stdio;
use std::time::Duration;

use anabranch_cluster::{Health, Key};
use anabranch_core::wording::counted;
use tokio::io::{AsyncBufReadExt, BufReader};
use tokio::process::{Child, Command};
use tokio_util::sync::CancellationToken;

use super::{LISTENING, Share};
use crate::Error;
use crate::cli::console;

const POLL_INTERVAL: Duration = Duration::from_millis(20);
/// A child that has not stopped by then is killed.
const STOP_TIMEOUT: Duration = Duration::from_secs(5);

pub(super) struct Local {
    pub listen: String,
    pub executors: u8,
    pub each: Share,
    pub key: Key,
    pub key_file: PathBuf,
}

impl Local {
    /// Runs until `stop` is cancelled or the scheduler ends. An executor that ends is not replaced.
    pub async fn run(self, stop: CancellationToken) -> Result<(), Error> {
        // Children stop when this pipe closes, and so also if this process is killed.
        let mut children = Vec::new();
        let (lifeline, held) = std::io::pipe().map_err(Error::failed)?;
        let result = stop
            .run_until_cancelled(self.serve(&mut children, &lifeline))
            .await
            .unwrap_or(Ok(()));
        drop(held);
        let deadline = tokio::time::Instant::now() + STOP_TIMEOUT;
        for child in &mut children {
            if tokio::time::timeout_at(deadline, child.wait())
                .await
                .is_err()
            {
                child.kill().await.map_err(Error::failed)?;
            }
        }
        result
    }

    /// The first of `children` is the scheduler.
    async fn serve(&self, children: &mut Vec<Child>, lifeline: &PipeReader) -> Result<(), Error> {
        let mut scheduler = self.command("scheduler", lifeline)?;
        let mut scheduler = scheduler
            .args(["--listen", &self.listen])
            .stdout(Stdio::piped())
            .spawn()
            .map_err(Error::failed)?;
        let printed = scheduler.stdout.take();
        let mut line = String::new();
        children.push(scheduler);
        if let Some(printed) = printed {
            BufReader::new(printed)
                .read_line(&mut line)
                .await
                .map_err(Error::failed)?;
        }
        let address = line
            .trim()
            .strip_prefix(LISTENING)
            .and_then(|address| address.parse::<SocketAddr>().ok());
        let address = address.ok_or_else(|| Error::failed("the scheduler did not start"))?;

        let Share {
            threads,
            slots,
            memory,
            work_dir,
        } = &self.each;
        for number in 1..=self.executors {
            let mut executor = self.command("executor", lifeline)?;
            executor.args([
                format!("--scheduler={address}"),
                format!("--name=local-{number}"),
            ]);
            executor.arg(format!("--listen={}", SocketAddr::new(address.ip(), 0)));
            executor.args([
                format!("--threads={threads}"),
                format!("--slots={slots}"),
                format!("--memory={memory}"),
            ]);
            children.push(
                executor
                    .arg("--work-dir")
                    .arg(work_dir)
                    .spawn()
                    .map_err(Error::failed)?,
            );
        }
        self.wait_for_executors(&address.to_string(), children)
            .await?;
        let executors = counted(self.executors.into(), "executor");
        console::data(|out| writeln!(out, "a cluster of {executors} is ready at {address}"))?;
        let status = children[0].wait().await.map_err(Error::failed)?;
        Err(Error::failed(format!("the scheduler has ended ({status})")))
    }

    async fn wait_for_executors(
        &self,
        scheduler: &str,
        children: &mut [Child],
    ) -> Result<(), Error> {
        while children
            .iter_mut()
            .all(|child| matches!(child.try_wait(), Ok(None)))
        {
            let status = anabranch_cluster::status(scheduler, &self.key).await;
            let executors = status.map_err(Error::failed_because)?.executors;
            if executors
                .iter()
                .filter(|executor| executor.health == Health::Ready)
                .count()
                >= self.executors.into()
            {
                return Ok(());
            }
            tokio::time::sleep(POLL_INTERVAL).await;
        }
        Err(Error::failed("a process of the cluster did not start"))
    }

    /// The child is in a group of its own, so that Ctrl-C reaches this process alone.
    fn command(&self, role: &str, lifeline: &PipeReader) -> Result<Command, Error> {
        let mut command = Command::new(std::env::current_exe().map_err(Error::failed)?);
        command
            .args(["cluster", role, "--child", "--key"])
            .arg(&self.key_file);
        command
            .stdin(lifeline.try_clone().map_err(Error::failed)?)
            .process_group(0);
        Ok(command)
    }
}
