//! Workers and the state's database fail in the middle of a run.

use std::time::Duration;

use chrono::{TimeDelta, Utc};
use rustix::process::Signal;

use super::rig::{Rig, attempts, time};
use crate::cluster::eventually;
use crate::servers::Kind;

/// Longer than a lease.
const OUTAGE: Duration = Duration::from_secs(12);

fn until_gone(rig: &Rig, pid: &str) {
    let is_alive = || rig.sandbox().shell(&format!("grep -q '^State:.[^Z]' /proc/{pid}/status")).status.success();
    eventually("an attempt's process ends", || (!is_alive()).then_some(()));
}

pub fn a_killed_workers_run_moves(rig: Rig) {
    rig.job("add gated gated.yaml --no-check --retries 0");
    let (mut first, id) = (rig.worker("a", ""), rig.queue_gated("gated", "gate"));
    let (_held, _second, child) = (rig.reach("gate", "old"), rig.worker("b", ""), rig.children(&first));
    rig.remove_gate("gate", "new");
    first.kill();
    let killed = Utc::now();
    until_gone(&rig, &child);
    let run = rig.until_it_is(&id, "succeeded");
    assert_eq!(attempts(&run), ["a:lost", "b:succeeded"]);
    assert!(time(&run["attempts"][0]["ended"]) - killed < TimeDelta::seconds(15));
    assert_eq!(rig.sandbox().rows("log"), ["new"]);
    assert_eq!(rig.listed("workers").len(), 1);

    let taken = rig.sandbox().shell("anabranch worker --name b");
    assert!(String::from_utf8_lossy(&taken.stderr).contains("another worker is called `b`"));
}

pub fn a_worker_that_wakes_up_late_commits_nothing(rig: Rig) {
    rig.job("add gated gated.yaml --no-check");
    let (first, id) = (rig.worker("a", ""), rig.queue_gated("gated", "gate"));
    let (held, _second, child) = (rig.reach("gate", "late"), rig.worker("b", ""), rig.children(&first));
    rig.freeze(&first);
    rig.sandbox().printed(&format!("kill -STOP {child}"));
    drop(held);
    rig.remove_gate("gate", "new");
    rig.until_it_is(&id, "succeeded");

    rig.sandbox().printed(&format!("kill -CONT {child}"));
    until_gone(&rig, &child);
    first.signal(Signal::CONT);
    eventually("it joins again", || (rig.listed("workers").len() == 2).then_some(()));
    assert_eq!(attempts(&rig.run(&id)), ["a:lost", "b:succeeded"]);
    assert_eq!([rig.sandbox().rows("log"), rig.sandbox().rows("last.csv")], [["new"], ["new"]]);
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
        rig.query(&format!("begin immediate;\n.shell sleep {}", OUTAGE.as_secs()));
    }
    rig.until_it_is(&ids[0], "succeeded");
    drop(lasts);
    assert_eq!(ids.map(|id| attempts(&rig.until_it_is(&id, "succeeded")).len()), [1, 1]);
    assert_eq!(rig.sandbox().rows("log"), ["ends", "lasts"]);
}

pub fn what_a_killed_run_has_staged_goes(rig: Rig) {
    rig.job("add endless endless.yaml --retries 0 --keep 5s");
    let (worker, id) = (rig.worker("w", ""), rig.job("run endless"));
    let has_staged = || !rig.sandbox().shell("ls -A out").stdout.is_empty();
    eventually("it has staged", || rig.sandbox().shell("ls out/.anabranch*/data").status.success().then_some(()));
    rig.sandbox().printed(&format!("kill -KILL {}", rig.children(&worker)));
    eventually("that goes", || (!has_staged()).then_some(()));
    assert!(rig.sandbox().read(".log").contains(&format!("run {id} of `endless` has ended: failed")));
    eventually("the run goes", || (rig.query("select count(*) from runs; select count(*) from attempts") == "0\n0").then_some(()));
    assert_eq!(rig.listed("list")[0]["last_status"], "failed");
}
