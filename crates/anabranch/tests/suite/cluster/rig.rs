//! A cluster of real processes, each of which a test can signal.

use std::fs::{self, File};
use std::io::{BufRead, BufReader};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, ExitStatus, Stdio};
use std::time::{Duration, Instant};

use rustix::process::{Pid, Signal, kill_process};
use serde_json::Value;
use tempfile::TempDir;

use crate::sandbox::{NO_STORE, PROGRAM, Sandbox, command};

/// What is awaited for longer has hung.
const HUNG: Duration = Duration::from_secs(120);

/// A child that ends with its test.
pub struct Process(pub Child);

pub struct Rig {
    /// The scheduler's `HOST:PORT`.
    pub address: String,
    pub scheduler: Process,
    /// They are called `w0`, `w1` and so on.
    pub executors: Vec<Process>,
    /// Holds each executor's work folder, and every log.
    folder: TempDir,
    program: PathBuf,
    /// The executors' environment.
    variables: Vec<(&'static str, String)>,
}

/// Polls until `found` finds something.
pub fn eventually<T>(what: &str, mut found: impl FnMut() -> Option<T>) -> T {
    let started = Instant::now();
    loop {
        if let Some(found) = found() {
            return found;
        }
        assert!(started.elapsed() < HUNG, "waited in vain until {what}");
        std::thread::sleep(Duration::from_millis(20));
    }
}

impl Process {
    pub fn start(command: &mut Command) -> Self {
        Self(command.spawn().unwrap())
    }

    /// Starts a process that ends its first line with an address, and returns that too.
    pub fn listening(command: &mut Command) -> (Self, String) {
        let mut process = Self::start(command.stdout(Stdio::piped()));
        let mut line = String::new();
        BufReader::new(process.0.stdout.take().unwrap())
            .read_line(&mut line)
            .unwrap();
        (
            process,
            line.split_whitespace()
                .last()
                .expect("it did not start")
                .to_owned(),
        )
    }

    pub fn signal(&self, signal: Signal) {
        kill_process(Pid::from_child(&self.0), signal).unwrap();
    }

    pub fn has_ended(&mut self) -> bool {
        self.0.try_wait().unwrap().is_some()
    }

    pub fn wait(&mut self) -> ExitStatus {
        eventually("a process ends", || self.0.try_wait().unwrap())
    }

    pub fn kill(&mut self) {
        self.0.kill().unwrap();
        self.0.wait().unwrap();
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        self.kill();
    }
}

impl Rig {
    pub fn new(executors: usize) -> Self {
        Self::of(Path::new(PROGRAM), executors)
    }

    /// The executors run `program`.
    pub fn of(program: &Path, executors: usize) -> Self {
        Self::start(program, executors, Vec::new())
    }

    /// The executors know the object store that `sandbox` does.
    pub fn near(sandbox: &Sandbox, executors: usize) -> Self {
        let store = sandbox
            .variables
            .iter()
            .filter(|(name, _)| name.starts_with("AWS_"));
        Self::start(Path::new(PROGRAM), executors, store.cloned().collect())
    }

    fn start(program: &Path, executors: usize, variables: Vec<(&'static str, String)>) -> Self {
        let folder = TempDir::new().unwrap();
        let (scheduler, address) = start_scheduler(folder.path(), "127.0.0.1:0");
        let mut rig = Self {
            address,
            scheduler,
            executors: Vec::new(),
            folder,
            program: program.to_owned(),
            variables,
        };
        rig.executors = (0..executors)
            .map(|index| rig.start_executor(index))
            .collect();
        rig.wait_until_ready(executors);
        rig
    }

    pub fn flag(&self) -> String {
        format!("--cluster {}", self.address)
    }

    pub fn start_executor(&self, index: usize) -> Process {
        let name = format!("w{index}");
        let mut command = command(&self.program);
        command.args([
            "cluster",
            "executor",
            "--scheduler",
            &self.address,
            "--name",
            &name,
            "--threads",
            "2",
        ]);
        command
            .arg("--work-dir")
            .arg(self.work_dir(index))
            .current_dir("/")
            .stderr(log(self.folder.path()));
        Process::start(command.envs(NO_STORE).envs(self.variables.iter().cloned()))
    }

    pub fn restart_scheduler(&mut self) {
        self.scheduler.kill();
        self.scheduler = start_scheduler(self.folder.path(), &self.address).0;
    }

    pub fn work_dir(&self, index: usize) -> PathBuf {
        self.folder.path().join(format!("w{index}"))
    }

    /// What all of its processes have logged.
    pub fn log(&self) -> String {
        fs::read_to_string(self.folder.path().join("log")).unwrap()
    }

    /// The executors that `cluster status` lists.
    pub fn status(&self) -> Vec<Value> {
        status(command(PROGRAM).args(["cluster", "status", "--json", "--scheduler", &self.address]))
    }

    pub fn wait_until_ready(&self, executors: usize) {
        let is_ready = || {
            self.status()
                .iter()
                .filter(|executor| executor["health"] == "ready")
                .count()
                == executors
        };
        eventually("the executors are ready", || is_ready().then_some(()));
    }

    /// Waits until no task runs, and no work folder holds a file.
    pub fn wait_until_clear(&self) {
        let is_idle = || {
            self.status()
                .iter()
                .all(|executor| executor["tasks"] == Value::Array(Vec::new()))
        };
        let is_empty =
            || (0..self.executors.len()).all(|index| files_below(&self.work_dir(index)).is_empty());
        eventually("the cluster is clear", || {
            (is_idle() && is_empty()).then_some(())
        });
    }
}

pub fn status(command: &mut Command) -> Vec<Value> {
    let status: Value =
        serde_json::from_slice(&command.output().unwrap().stdout).unwrap_or_default();
    status["executors"].as_array().cloned().unwrap_or_default()
}

pub fn files_below(folder: &Path) -> Vec<PathBuf> {
    let entries = fs::read_dir(folder)
        .into_iter()
        .flatten()
        .flatten()
        .map(|entry| entry.path());
    entries
        .flat_map(|path| {
            if path.is_file() {
                vec![path]
            } else {
                files_below(&path)
            }
        })
        .collect()
}

fn start_scheduler(folder: &Path, address: &str) -> (Process, String) {
    Process::listening(
        command(PROGRAM)
            .args(["cluster", "scheduler", "--listen", address])
            .stderr(log(folder)),
    )
}

fn log(folder: &Path) -> File {
    File::options()
        .create(true)
        .append(true)
        .open(folder.join("log"))
        .unwrap()
}
