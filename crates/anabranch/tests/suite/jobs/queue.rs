//! Where and when runs start, and how they end.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpListener;

use chrono::TimeDelta;
use rustix::process::Signal;
use serde_json::Value;

use super::rig::{Rig, attempts, time};
use crate::cluster::eventually;
use crate::sandbox::sorted;
use crate::servers::Kind;

const NO_WORKER: &str = "no worker is ready; `anabranch serve` or `anabranch worker` starts one";

pub fn a_run_waits_for_room_and_is_not_starved(rig: Rig) {
    for (job, memory) in [
        ("three", "3GB"),
        ("two", "2GB"),
        ("one", "1GB"),
        ("five", "5GB"),
    ] {
        rig.job(&format!(
            "add {job} gated.yaml --no-check --memory {memory}"
        ));
    }
    let three = rig.queue_gated("three", "three");
    assert_eq!(rig.run(&three)["reason"], NO_WORKER);
    let _worker = rig.worker("w", "--memory 4GB");
    let first = rig.reach("three", "three");
    let worker = eventually("memory is measured", || {
        rig.listed("workers")
            .pop()
            .filter(|worker| worker["used"] != 0)
    });
    assert_eq!(
        [&worker["memory"], &worker["reserved"]],
        [4_000_000_000_u64, 3_000_000_000]
    );

    // Only a run that has not waited long is passed.
    rig.job("pause two");
    let five = rig.queue_gated("five", "five");
    let two = rig.queue_gated("two", "two");
    rig.query(&format!(
        "update runs set due = due - 60000 where id = '{two}'"
    ));
    rig.job("resume two");
    let one = rig.queue_gated("one", "one");
    let waits = |id, reason: &str| {
        drop(rig.until(id, |run| {
            run["reason"] == reason || run["status"] != "queued"
        }))
    };
    waits(
        &five,
        "it needs 5.0 GB of memory, and the largest worker has 4.0 GB",
    );
    waits(
        &two,
        "it needs 2.0 GB of memory, and the most that a worker has free is 1.0 GB",
    );
    waits(
        &one,
        "`w` is kept for a run of `two`, which has waited longer",
    );

    drop(first);
    ["two", "one"]
        .into_iter()
        .for_each(|gate| drop(rig.reach(gate, gate)));
    let ended = time(&rig.until_it_is(&three, "succeeded")["attempts"][0]["ended"]);
    assert!(
        [two, one]
            .iter()
            .all(|id| time(&rig.until_it_is(id, "succeeded")["attempts"][0]["started"]) >= ended)
    );
    assert_eq!(sorted(rig.sandbox().rows("log")), ["one", "three", "two"]);
}

pub fn load_spreads_and_exclusive_runs_take_turns(rig: Rig) {
    rig.job("add many gated.yaml --no-check --memory 1GB");
    rig.job("add alone gated.yaml --no-check --schedule '0 0 29 2 *'");
    let _workers = ["a", "b"].map(|name| rig.worker(name, "--memory 4GB"));
    let ids = ["1", "2", "3", "4"].map(|gate| rig.queue_gated("many", gate));
    let running = ids
        .iter()
        .flat_map(|id| attempts(&rig.until_it_is(id, "running")))
        .collect();
    assert_eq!(
        sorted(running),
        ["a:running", "a:running", "b:running", "b:running"]
    );

    let [first, second] = ["first", "second"].map(|gate| rig.queue_gated("alone", gate));
    let held = rig.reach("first", "x");
    assert_eq!(
        rig.run(&second)["reason"],
        "its job's runs go one at a time, and another goes first"
    );
    drop((held, rig.until_it_is(&first, "running")));
    drop(rig.reach("second", "y"));
    rig.until_it_is(&second, "succeeded");
}

/// Answers one request with `status`, and returns its body.
pub fn receive(listener: &TcpListener, status: u16) -> Value {
    listener.set_nonblocking(true).unwrap();
    let (mut stream, _) = eventually("a webhook is called", || listener.accept().ok());
    let mut request = BufReader::new(&stream);
    let head: Vec<_> = request
        .by_ref()
        .lines()
        .map(Result::unwrap)
        .take_while(|line| !line.is_empty())
        .collect();
    let length = head
        .iter()
        .find_map(|line| line.strip_prefix("content-length: ")?.parse().ok())
        .unwrap();
    let body = serde_json::from_reader(request.take(length)).unwrap();
    write!(
        stream,
        "HTTP/1.1 {status} X\r\nconnection: close\r\ncontent-length: 0\r\n\r\n"
    )
    .unwrap();
    body
}

pub fn a_failure_is_retried_elsewhere_and_reported(mut rig: Rig) {
    let hook = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("http://{}", hook.local_addr().unwrap());
    rig.server.sandbox.variables.extend([
        ("HOOK", format!("{url}/s3cret")),
        ("NO_PROXY", "127.0.0.1".to_owned()),
    ]);
    let sandbox = rig.sandbox();
    sandbox.write("in.csv", "n\n0\n");
    sandbox.write(
        "p.yaml",
        "steps: {a: {read: in.csv}, b: {select: [1 % n as x]}, c: {write: out.csv}}",
    );
    rig.job(&format!(
        "add p p.yaml --retries 2 --on-failure '${{env.HOOK}}' --on-success {url}"
    ));
    let _workers = ["a", "b"].map(|name| rig.worker(name, ""));
    let id = rig.job("run p");
    let run = rig.until_it_is(&id, "failed");
    assert_eq!(attempts(&run), ["a:failed", "b:failed", "a:failed"]);
    let wait =
        |at: usize| time(&run["attempts"][at]["started"]) - time(&run["attempts"][at - 1]["ended"]);
    assert!(wait(1) >= TimeDelta::seconds(2) && wait(2) >= TimeDelta::seconds(4));

    let told = receive(&hook, 500);
    assert_eq!(
        [&told["job"], &told["status"], &told["run"]["id"]],
        ["p", "failed", &id]
    );
    assert!(
        told["error"].as_str().unwrap().contains("step `b`"),
        "{told}"
    );
    eventually("the failure is logged", || {
        sandbox
            .read(".log")
            .contains("it answers 500")
            .then_some(())
    });
    rig.query("update chores set due = 0");
    assert_eq!(receive(&hook, 200), told);

    // A retry by hand goes elsewhere too.
    sandbox.write("in.csv", "m\n2\n");
    rig.job(&format!("retry {id}"));
    assert_eq!(
        attempts(&rig.until_it_is(&id, "failed"))[3..],
        ["b:invalid"]
    );
    receive(&hook, 200);
    sandbox.write("in.csv", "n\n2\n");
    rig.job(&format!("retry {id}"));
    assert_eq!(receive(&hook, 204)["status"], "succeeded");
    assert_eq!(sandbox.rows("out.csv"), ["1"]);
    eventually("no webhook is left", || {
        (rig.query("select count(*) from chores") == "0").then_some(())
    });
    assert!(!sandbox.read(".log").contains("s3cr"));
}

pub fn a_run_is_cancelled_or_times_out(rig: Rig) {
    let cluster = crate::cluster::Rig::new(1);
    rig.job("add here endless.yaml");
    rig.job(&format!("add there endless.yaml {}", cluster.flag()));
    rig.job("add short endless.yaml --timeout 1s --retries 0");
    let worker = rig.worker("w", "");
    for job in ["here", "there"] {
        let id = rig.job(&format!("run {job}"));
        eventually("rows flow", || match job {
            "here" => rig
                .query("select graph from attempts")
                .contains(r#""rows":300000"#)
                .then_some(()),
            _ => cluster.status()[0]["tasks"][0]["stage"]
                .as_u64()
                .filter(|stage| *stage > 0)
                .map(drop),
        });
        rig.job(&format!("cancel {id}"));
        assert_eq!(
            attempts(&rig.until_it_is(&id, "cancelled")),
            ["w:cancelled"]
        );
        assert_eq!(rig.children(&worker), "");
    }
    cluster.wait_until_clear();
    assert!(
        rig.sandbox()
            .refused("anabranch job run short --wait")
            .contains("it timed out after 1s")
    );
    assert!(!rig.sandbox().path("out").exists());
}

pub fn a_cancelled_run_commits_nothing_before_its_worker_knows(rig: Rig) {
    rig.job("add gated gated.yaml --no-check");
    let worker = rig.worker("w", "");
    let id = rig.queue_gated("gated", "gate");
    let held = rig.reach("gate", "unwanted");
    let child = rig.children(&worker);
    rig.freeze(&worker);
    rig.job(&format!("cancel {id}"));
    drop(held);
    rig.until_gone(&child);
    worker.signal(Signal::CONT);
    assert_eq!(
        attempts(&rig.until_it_is(&id, "cancelled")),
        ["w:cancelled"]
    );
    assert!(!rig.sandbox().path("log").exists());
}

#[test]
fn a_webhook_that_hangs_holds_up_no_other() {
    let mut rig = Rig::new(Kind::Sqlite);
    rig.server
        .sandbox
        .variables
        .push(("NO_PROXY", "127.0.0.1".to_owned()));
    let [hangs, answers] = ["hangs", "answers"].map(|job| {
        let hook = TcpListener::bind("127.0.0.1:0").unwrap();
        rig.job(&format!(
            "add {job} missing.yaml --no-check --on-failure http://{}",
            hook.local_addr().unwrap()
        ));
        rig.job(&format!("run {job}"));
        hook
    });
    let _worker = rig.worker("w", "--slots 1");
    assert_eq!(receive(&answers, 200)["job"], "answers");
    assert!(!rig.sandbox().read(".log").contains("it does not answer"));
    assert_eq!(receive(&hangs, 200)["job"], "hangs");
}

pub fn a_worker_drains(rig: Rig) {
    rig.job("add gated gated.yaml --no-check");
    let (mut server, _) = rig.serve("--name w");
    let first = rig.queue_gated("gated", "first");
    let held = rig.reach("first", "first");
    server.signal(Signal::TERM);
    eventually("it drains", || {
        (rig.listed("workers")[0]["health"] == "draining").then_some(())
    });
    let second = rig.queue_gated("gated", "second");
    drop(held);
    assert!(server.wait().success());
    assert_eq!(
        [&rig.run(&first)["status"], &rig.run(&second)["reason"]],
        ["succeeded", NO_WORKER]
    );
    assert_eq!(rig.job("workers"), "");
}

#[test]
fn a_runs_standard_input_is_empty() {
    let rig = Rig::new(Kind::Sqlite);
    rig.sandbox().write(
        "p.yaml",
        "steps: {a: {read: {path: '-', header: false, columns: {n: int}}}, b: {write: out.csv}}",
    );
    rig.job("add p p.yaml --no-check --retries 0");
    let _worker = rig.worker("w", "");
    rig.job("run p --wait");
    assert_eq!(rig.sandbox().read("out.csv"), "n\n");
}
