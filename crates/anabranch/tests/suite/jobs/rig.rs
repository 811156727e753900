//! One installation: its state, and the processes that a test starts on it.

use std::fs::{self, File};
use std::io::Write;

use chrono::{DateTime, Utc};
use rustix::process::Signal;
use serde_json::Value;

use crate::cluster::{Process, eventually};
use crate::sandbox::{PROGRAM, Sandbox, csv};
use crate::servers::{Kind, Server};

/// The start of a shell command that calls the API with its token.
pub const CURL: &str = r#"curl -s --noproxy '*' -H "Authorization: Bearer $(anabranch job token)""#;

/// Its run lasts until the test has written to the pipe that its `gate` names.
const GATED: &str = "
params: {gate: none}
steps:
  in: {read: {path: '${gate}', format: csv}}
  log: {write: {path: log/, format: csv, mode: append}}
  last: {from: in, write: last.csv}
";
/// It writes more than any test waits for.
const ENDLESS: &str = "
steps: {a: {read: numbers.csv}, b: {from: [a, a], join: {type: cross}}, c: {filter: n + n_right < 0}, d: {write: out/pairs.csv}}
";

pub struct Rig {
    pub server: Server,
    pub kind: Kind,
}

pub fn time(value: &Value) -> DateTime<Utc> {
    value.as_str().unwrap().parse().unwrap()
}

/// Each attempt of a run, as `worker:outcome`.
pub fn attempts(run: &Value) -> Vec<String> {
    let word = |attempt: &Value, key: &str| attempt[key].as_str().unwrap_or("running").to_owned();
    run["attempts"]
        .as_array()
        .unwrap()
        .iter()
        .map(|it| format!("{}:{}", word(it, "worker"), word(it, "outcome")))
        .collect()
}

impl Rig {
    pub fn new(kind: Kind) -> Self {
        let mut server = Server::start(kind);
        if kind == Kind::Postgres {
            server.trust_plain_passwords();
        }
        let state = server.sandbox.printed("printf %s \"$DB\"");
        server.sandbox.variables.push(("ANABRANCH_STATE", state));
        server.sandbox.write("gated.yaml", GATED);
        server.sandbox.write("endless.yaml", ENDLESS);
        server
            .sandbox
            .write("numbers.csv", csv("n", 300_000, |n| n.to_string()));
        Self { server, kind }
    }

    pub fn sandbox(&self) -> &Sandbox {
        &self.server.sandbox
    }

    /// What `anabranch job` prints.
    pub fn job(&self, arguments: &str) -> String {
        self.sandbox()
            .printed(&format!("anabranch job {arguments}"))
            .trim_end()
            .to_owned()
    }

    pub fn listed(&self, arguments: &str) -> Vec<Value> {
        serde_json::from_str(&self.job(&format!("{arguments} --json"))).unwrap()
    }

    /// Asks the state's database through its own client.
    pub fn query(&self, sql: &str) -> String {
        self.server.query(&format!(
            "{}{sql}",
            if self.kind == Kind::Postgres {
                "set search_path = anabranch; "
            } else {
                ""
            }
        ))
    }

    fn command(&self, arguments: &str) -> std::process::Command {
        let log = File::options()
            .create(true)
            .append(true)
            .open(self.sandbox().path(".log"))
            .unwrap();
        let mut command = self.sandbox().command(PROGRAM);
        command.args(arguments.split_whitespace()).stderr(log);
        command
    }

    pub fn start(&self, arguments: &str) -> Process {
        Process::start(&mut self.command(arguments))
    }

    /// Starts a worker, and waits until it has joined.
    pub fn worker(&self, name: &str, flags: &str) -> Process {
        let worker = self.start(&format!("worker --name {name} {flags}"));
        eventually("a worker joins", || {
            self.listed("workers")
                .iter()
                .any(|it| it["pid"] == worker.0.id())
                .then_some(())
        });
        worker
    }

    /// Starts a server, and returns its URL too.
    pub fn serve(&self, flags: &str) -> (Process, String) {
        Process::listening(&mut self.command(&format!("serve --listen 127.0.0.1:0 {flags}")))
    }

    pub fn run(&self, id: &str) -> Value {
        self.listed("runs")
            .into_iter()
            .find(|run| run["id"] == id)
            .unwrap()
    }

    /// Waits until a run is as `wanted`.
    pub fn until(&self, id: &str, wanted: impl Fn(&Value) -> bool) -> Value {
        eventually("a run gets on", || Some(self.run(id)).filter(&wanted))
    }

    pub fn until_it_is(&self, id: &str, status: &str) -> Value {
        let run = self.until(id, |run| run["status"] == status || !run["ended"].is_null());
        assert_eq!(run["status"], status, "{run:#}");
        run
    }

    /// Queues a run of a job of `gated.yaml`, with a new gate.
    pub fn queue_gated(&self, job: &str, gate: &str) -> String {
        self.sandbox().printed(&format!("mkfifo {gate}"));
        self.job(&format!("run {job} -p gate={gate}"))
    }

    /// Waits until a process reads the gate. That gets one row, `row`, when the file is dropped.
    pub fn reach(&self, gate: &str, row: &str) -> File {
        use rustix::fs::{Mode, OFlags, open};
        let opened = || {
            open(
                self.sandbox().path(gate),
                OFlags::WRONLY | OFlags::NONBLOCK | OFlags::CLOEXEC,
                Mode::empty(),
            )
            .ok()
        };
        let mut pipe = File::from(eventually("a run reaches its gate", opened));
        pipe.write_all(format!("word\n{row}\n").as_bytes()).unwrap();
        pipe
    }

    /// Lets the next process that reads the gate have `row` at once.
    pub fn remove_gate(&self, gate: &str, row: &str) {
        fs::remove_file(self.sandbox().path(gate)).unwrap();
        self.sandbox().write(gate, format!("word\n{row}\n"));
    }

    /// The ids of the processes of a worker's attempts.
    pub fn children(&self, worker: &Process) -> String {
        self.sandbox()
            .printed(&format!(
                "cat /proc/[0-9]*/stat 2>/dev/null | awk '$4 == {} {{print $1}}' | xargs",
                worker.0.id()
            ))
            .trim()
            .to_owned()
    }

    pub fn until_gone(&self, pid: &str) {
        let is_alive = || {
            self.sandbox()
                .shell(&format!("grep -q '^State:.[^Z]' /proc/{pid}/status"))
                .status
                .success()
        };
        eventually("an attempt's process ends", || (!is_alive()).then_some(()));
    }

    /// Freezes a worker between its turns at SQLite, in which it would hold up all others.
    pub fn freeze(&self, worker: &Process) {
        worker.signal(Signal::STOP);
        while self.kind == Kind::Sqlite
            && !self
                .sandbox()
                .shell("sqlite3 -cmd '.timeout 500' shop 'begin immediate'")
                .status
                .success()
        {
            worker.signal(Signal::CONT);
            self.query("begin immediate");
            worker.signal(Signal::STOP);
        }
    }
}

impl Drop for Rig {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!(
                "{}",
                fs::read_to_string(self.sandbox().path(".log")).unwrap_or_default()
            );
        }
    }
}
