//! Processes fail in the middle of a run. `checks/test_cluster.py` makes them fail at random, and
//! cuts their links.

use std::fs::{self, File};

use rustix::process::Signal;
use serde_json::Value;

use super::Rig;
use super::rig::{Process, eventually, files_below};
use crate::sandbox::{PROGRAM, Sandbox, csv, sorted};

const ROWS: usize = 2_000;
/// The second stage is slow, and the third reads what the first two have shuffled.
const PIPELINE: &str = "
params: {effort: 1000}
steps:
  in: {read: in.csv}
  spread: {partition: {method: mod, by: [id], partitions: 2}}
  slow: {filter: 'levenshtein(repeat(id::text, $effort), ''abcdefgh'') > 0'}
  parts: {write: {path: parts/, format: csv, mode: append}}
  table: {from: slow, write: {table: t}}
  again: {from: slow, partition: {method: hash, by: [id], partitions: 2}}
  both: {from: [in, again], join: {on: [id], type: semi}}
  ordered: {sort: [id]}
  out: {write: out.csv}
";
/// No test waits for this much.
const ENDLESS: &str = "--param effort=100000";

/// Starts a run over old content, and returns when both executors are in its slow stage.
fn start(rig: &Rig, flags: &str) -> (Sandbox, Process) {
    let sandbox = Sandbox::new();
    sandbox.write("in.csv", csv("id", ROWS, |id| id.to_string()));
    sandbox.write("out.csv", "id\nold\n");
    sandbox.write("pipeline.yaml", PIPELINE);
    let flags = format!(
        "run pipeline.yaml --report report.json --batch-size 4 {flags} {}",
        rig.flag()
    );
    let mut command = sandbox.command(PROGRAM);
    let mut client = Process::start(
        command
            .args(flags.split_whitespace())
            .stderr(File::create(sandbox.path("log")).unwrap()),
    );
    eventually("both executors are in the second stage", || {
        assert!(!client.has_ended(), "{}", sandbox.read("log"));
        rig.status()
            .iter()
            .all(|executor| executor["tasks"][0]["stage"] == 2)
            .then_some(())
    });
    (sandbox, client)
}

/// Checks that each target has each row once and that nothing else is left, and returns the report.
fn succeeds(sandbox: &Sandbox, mut client: Process) -> Value {
    assert!(client.wait().success(), "{}", sandbox.read("log"));
    let ids = Vec::from_iter((0..ROWS).map(|id| id.to_string()));
    assert!(sandbox.rows("out.csv") == ids && sorted(sandbox.rows("parts")) == sorted(ids));
    let counts = sandbox.printed(
        "anabranch sql 'select count(*), count(distinct id) from t' --table t=t --format csv",
    );
    assert!(counts.ends_with(&format!("\n{ROWS},{ROWS}\n")), "{counts}");
    assert_eq!(
        sandbox.list(""),
        [
            "in.csv",
            "log",
            "out.csv",
            "parts",
            "pipeline.yaml",
            "report.json",
            "t"
        ]
    );
    serde_json::from_str(&sandbox.read("report.json")).unwrap()
}

/// Checks that no target has changed and that nothing else is left, and returns the report.
fn fails(sandbox: &Sandbox, mut client: Process) -> Value {
    assert_eq!(client.wait().code(), Some(1), "{}", sandbox.read("log"));
    assert_eq!(sandbox.rows("out.csv"), ["old"]);
    assert_eq!(
        sandbox.list(""),
        ["in.csv", "log", "out.csv", "pipeline.yaml", "report.json"]
    );
    serde_json::from_str(&sandbox.read("report.json")).unwrap()
}

fn workers(report: &Value) -> Vec<&str> {
    let spread = report["steps"][1]["partitions"].as_array().unwrap();
    spread
        .iter()
        .map(|partition| partition["worker"].as_str().unwrap())
        .collect()
}

#[test]
fn a_killed_executor_leaves_its_partitions_to_the_other() {
    let mut rig = Rig::new(2);
    let (sandbox, client) = start(&rig, "");
    rig.executors[1].kill();
    let report = succeeds(&sandbox, client);
    assert_eq!(workers(&report), ["w0", "w0"]);
    // The scheduler may notice first, or the other executor if it is fetching.
    let cause = report["warnings"][0]
        .as_str()
        .unwrap()
        .strip_prefix("an attempt was given up, because ")
        .unwrap();
    assert!(
        cause == "worker `w1` was lost" || cause.contains("could not get the rows of worker `w1`"),
        "{cause}"
    );
    assert!(rig.log().contains("executor `w1` is lost"));
    assert_eq!(report["sources"][0]["scans"], 2);

    assert!(!files_below(&rig.work_dir(1)).is_empty());
    rig.executors[1] = rig.start_executor(1);
    rig.wait_until_clear();
}

#[test]
fn a_frozen_executor_is_given_up_on_and_changes_nothing_when_it_wakes() {
    let rig = Rig::new(2);
    let (sandbox, client) = start(&rig, "");
    rig.executors[0].signal(Signal::STOP);
    eventually("the scheduler gives up on it", || {
        (rig.status().len() == 1).then_some(())
    });
    eventually("the run starts again", || {
        (rig.log().matches("starts an attempt").count() == 2).then_some(())
    });
    rig.executors[0].signal(Signal::CONT);
    assert_eq!(workers(&succeeds(&sandbox, client)), ["w1", "w1"]);
    rig.wait_until_ready(2);
    rig.wait_until_clear();
}

#[test]
fn a_shuffle_file_that_is_gone_or_cut_short_is_not_taken_for_no_rows() {
    let rig = Rig::new(2);
    let damages: [fn(&std::path::Path) -> std::io::Result<()>; 2] = [
        |file| fs::remove_file(file),
        |file| {
            File::options()
                .write(true)
                .open(file)?
                .set_len(file.metadata()?.len() / 2)
        },
    ];
    for damage in damages {
        let (sandbox, client) = start(&rig, "");
        for file in files_below(&rig.work_dir(0)) {
            // An attempt that has met the first damage takes its other files with it.
            assert!(damage(&file).is_ok() || !file.exists());
        }
        let report = succeeds(&sandbox, client);
        assert!(
            report["warnings"][0]
                .as_str()
                .unwrap()
                .contains("could not get the rows of worker `w0`"),
            "{report:#}"
        );
        rig.wait_until_clear();
    }
}

#[test]
fn a_draining_executor_finishes_its_run_and_takes_no_other() {
    let mut rig = Rig::new(2);
    let (sandbox, client) = start(&rig, "");
    client.signal(Signal::STOP);
    rig.executors[1].signal(Signal::TERM);
    eventually("it drains", || {
        (rig.status()[1]["health"] == "draining").then_some(())
    });
    let other = "steps: {a: {rows: {columns: {n: int}, values: [[1]]}}, b: {randomize: {partitions: 2}}, c: {write: c.csv}}";
    let flag = rig.flag();
    let other = std::thread::spawn(move || Sandbox::new().run(other, &flag));
    // A client that stays frozen for long is given up on.
    eventually("the other run has its workers", || {
        (rig.log().matches("starts an attempt").count() == 2).then_some(())
    });
    client.signal(Signal::CONT);
    assert_eq!(workers(&other.join().unwrap()), ["w0", "w0"]);
    assert_eq!(workers(&succeeds(&sandbox, client)), ["w0", "w1"]);
    assert!(rig.executors[1].wait().success());
    assert_eq!(fs::read_dir(rig.work_dir(1)).unwrap().count(), 0);
}

#[test]
fn executors_and_a_run_find_a_restarted_scheduler() {
    let mut rig = Rig::new(2);
    let (sandbox, client) = start(&rig, "");
    rig.restart_scheduler();
    succeeds(&sandbox, client);
    rig.wait_until_ready(2);
    rig.wait_until_clear();
}

#[test]
fn a_run_fails_whole_with_no_scheduler() {
    for signal in [Signal::KILL, Signal::STOP] {
        let rig = Rig::new(2);
        let (sandbox, client) = start(&rig, ENDLESS);
        rig.scheduler.signal(signal);
        assert!(
            fails(&sandbox, client)["error"]
                .as_str()
                .unwrap()
                .starts_with("no scheduler answers at")
        );
        eventually("the executors clear up", || {
            files_below(&rig.work_dir(0)).is_empty().then_some(())
        });
    }
}

#[test]
fn a_run_fails_whole_with_no_executor() {
    let mut rig = Rig::new(2);
    let (sandbox, client) = start(&rig, ENDLESS);
    rig.executors.iter_mut().for_each(Process::kill);
    assert!(
        fails(&sandbox, client)["error"]
            .as_str()
            .unwrap()
            .contains("has no executor that takes runs")
    );
}

#[test]
fn the_tasks_end_with_their_client() {
    let rig = Rig::new(2);
    let (sandbox, client) = start(&rig, ENDLESS);
    client.signal(Signal::INT);
    assert_eq!(fails(&sandbox, client)["status"], "cancelled");
    rig.wait_until_clear();

    // More than there are slots, so that a slot which was not freed would show.
    for _ in 0..3 {
        start(&rig, ENDLESS).1.kill();
        rig.wait_until_clear();
    }
}

#[test]
fn a_users_error_is_not_tried_again() {
    let sandbox = Sandbox::new();
    let rig = Rig::new(2);
    let pipeline = "
steps:
  in: {rows: {columns: {id: int, n: text}, values: [[0, '1'], [1, '${env.ANABRANCH_TEST_SECRET}']]}}
  spread: {partition: {method: mod, by: [id], partitions: 2}}
  cast: {derive: {n: 'n::int'}}
  out: {write: out.csv}";
    sandbox.write("pipeline.yaml", pipeline);
    let error = sandbox.refused(&format!(
        "ANABRANCH_TEST_SECRET=hunter2 anabranch run pipeline.yaml {}",
        rig.flag()
    ));
    let parts = [
        "step `cast`",
        "${env.ANABRANCH_TEST_SECRET}",
        "(on worker `w1`)",
    ];
    assert!(
        parts
            .iter()
            .all(|part| error.lines().next().unwrap().contains(part)),
        "{error}"
    );
    rig.wait_until_clear();
    assert_eq!(rig.log().matches("starts an attempt").count(), 1);
    assert!(!(error + &rig.log()).contains("hunter2"));
}
