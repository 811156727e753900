//! Workers and the state's database fail in the middle of a run.

use std::time::Duration;

use rustix::process::Signal;

use super::rig::{Rig, attempts};
use crate::cluster::eventually;
use crate::servers::Kind;

/// Longer than a lease.
const OUTAGE: Duration = Duration::from_secs(12);

pub fn a_killed_workers_run_moves(rig: Rig) {
    rig.job("add gated gated.yaml --no-check --retries 0");
    let mut first = rig.worker("a", "");
    let id = rig.queue_gated("gated", "gate");
    let _held = rig.reach("gate", "old");
    let _second = rig.worker("b", "");
    let child = rig.children(&first);
    rig.remove_gate("gate", "new");
    first.kill();
    rig.until_gone(&child);
    let run = rig.until_it_is(&id, "succeeded");
    assert_eq!(attempts(&run), ["a:lost", "b:succeeded"]);
    assert_eq!(
        run["attempts"][0]["error"],
        "its worker was silent for 10 seconds"
    );
    assert_eq!(rig.sandbox().rows("log"), ["new"]);
    assert_eq!(rig.listed("workers").len(), 1);

    let taken = rig.sandbox().shell("anabranch worker --name b");
    assert!(String::from_utf8_lossy(&taken.stderr).contains("another worker is called `b`"));
}

pub fn a_worker_that_wakes_up_late_commits_nothing(rig: Rig) {
    rig.job("add gated gated.yaml --no-check");
    let first = rig.worker("a", "");
    let id = rig.queue_gated("gated", "gate");
    let held = rig.reach("gate", "late");
    let _second = rig.worker("b", "");
    let child = rig.children(&first);
    rig.freeze(&first);
    rig.sandbox().printed(&format!("kill -STOP {child}"));
    drop(held);
    rig.remove_gate("gate", "new");
    rig.until_it_is(&id, "succeeded");

    rig.sandbox().printed(&format!("kill -CONT {child}"));
    rig.until_gone(&child);
    first.signal(Signal::CONT);
    eventually("it joins again", || {
        (rig.listed("workers").len() == 2).then_some(())
    });
    assert_eq!(attempts(&rig.run(&id)), ["a:lost", "b:succeeded"]);
    assert_eq!(
        [rig.sandbox().rows("log"), rig.sandbox().rows("last.csv")],
        [["new"], ["new"]]
    );
}

pub fn runs_outlast_an_outage_of_the_database(mut rig: Rig) {
    rig.job("add gated gated.yaml --no-check");
    let _workers = ["a", "b"].map(|name| rig.worker(name, ""));
    let ids = ["ends", "lasts"].map(|gate| rig.queue_gated("gated", gate));
    let [ends, lasts] = ["ends", "lasts"].map(|gate| rig.reach(gate, gate));
    if rig.kind == Kind::Postgres {
        rig.server.restart(|| {
            drop(ends);
            std::thread::sleep(OUTAGE);
        });
    } else {
        drop(ends);
        rig.query(&format!(
            "begin immediate;\n.shell sleep {}",
            OUTAGE.as_secs()
        ));
    }
    rig.until_it_is(&ids[0], "succeeded");
    drop(lasts);
    assert_eq!(
        ids.map(|id| attempts(&rig.until_it_is(&id, "succeeded")).len()),
        [1, 1]
    );
    assert_eq!(rig.sandbox().rows("log"), ["ends", "lasts"]);
}

pub fn what_a_killed_run_has_staged_goes(rig: Rig) {
    rig.job("add endless endless.yaml --retries 0 --keep 5s");
    let worker = rig.worker("w", "");
    let id = rig.job("run endless");
    let has_staged = || !rig.sandbox().shell("ls -A out").stdout.is_empty();
    eventually("it has staged", || {
        rig.sandbox()
            .shell("ls out/.anabranch*/data")
            .status
            .success()
            .then_some(())
    });
    rig.sandbox()
        .printed(&format!("kill -KILL {}", rig.children(&worker)));
    eventually("that goes", || (!has_staged()).then_some(()));
    assert!(
        rig.sandbox()
            .read(".log")
            .contains(&format!("run {id} of `endless` has ended: failed"))
    );
    eventually("the run goes", || {
        (rig.query("select count(*) from runs; select count(*) from attempts") == "0\n0")
            .then_some(())
    });
    assert_eq!(rig.listed("list")[0]["last_status"], "failed");
}

/// Only PostgreSQL can take a worker's claim and then refuse its process.
#[test]
fn a_process_waits_for_the_database_at_its_start() {
    let rig = Rig::new(Kind::Postgres);
    rig.job("add gated gated.yaml --no-check --retries 0 -p gate=word.csv");
    rig.sandbox().write("word.csv", "word\nonce\n");
    rig.job("pause gated");
    let _worker = rig.worker("w", "");
    let id = rig.job("run gated");
    // The connections that are open stay.
    let allow =
        |verdict| format!("client 'alter database shop allow_connections {verdict}' postgres");
    rig.sandbox().install("refuse", &allow(false));
    rig.query("\n\\! refuse\nupdate jobs set paused = 0");
    eventually("the run starts", || {
        rig.sandbox()
            .read(".log")
            .contains("has started")
            .then_some(())
    });
    std::thread::sleep(Duration::from_secs(2));
    rig.sandbox().printed(&allow(true));
    assert_eq!(
        attempts(&rig.until_it_is(&id, "succeeded")),
        ["w:succeeded"]
    );
}
