//! What a release has stored opens whole, and carries on with no row lost or doubled.
//!
//! | Pipeline | Has loaded | Into |
//! |---|---|---|
//! | `table.yaml` | the three rows of `events.csv`, by `day` | the table `lake`, since compacted into hash shards |
//! | `two_targets.yaml` | the same, by `id` | the folder `copy`, and `events` in `shop.db` |
//! | `folder.yaml` | `inbox/a.csv`, as a file that loads once | the folder `loaded` |
//! | `once.yaml` | its run id, `monday` | the table `runs` |
//!
//! `state.db` has the paused job `nightly`, with one run of `folder.yaml`.

use std::fs::File;

use serde_json::{Value, json};

use crate::cluster::Process;
use crate::sandbox::{PROGRAM, Sandbox};

const EVENTS: &str = "1,2026-03-01,north\n2,2026-03-01,south\n3,2026-03-02,north\n";
/// The first has the day at which the cursor of `table.yaml` stands.
const NEW_EVENTS: &str = "4,2026-03-02,south\n5,2026-03-03,north\n";

macro_rules! tests {
    ($release:literal) => {
        super::stored::tests! {
            $release:
            a_table_keeps_its_tags_and_its_placement,
            a_table_carries_on_from_its_cursor,
            a_folder_and_a_database_carry_on_from_their_cursor,
            new_rows_land_once_without_an_idle_run_first,
            a_folder_takes_each_file_once,
            a_run_id_that_has_landed_lands_nothing,
            the_job_state_carries_on,
        }
    };
    ($release:literal: $($test:ident,)*) => {$(
        #[test]
        fn $test() {
            super::stored::$test(&super::unpacked($release, "stored.tar.gz"));
        }
    )*};
}
pub(super) use tests;

/// The rows of a table or a folder as CSV, in order and without a header.
fn rows(sandbox: &Sandbox, path: &str) -> String {
    sandbox.printed(&format!(
        "set -o pipefail; anabranch sql 'select * from t order by 1' --table t={path} --format csv | tail -n +2"
    ))
}

fn database_rows(sandbox: &Sandbox) -> String {
    sandbox.printed("sqlite3 -separator , shop.db 'select * from events order by id'")
}

fn listed(sandbox: &Sandbox, command: &str) -> Vec<Value> {
    serde_json::from_str(&sandbox.printed(&format!("anabranch {command} --json"))).unwrap()
}

/// Of each item, the values of `keys`.
fn picked(items: &[Value], keys: &[&str]) -> Value {
    items
        .iter()
        .map(|item| keys.iter().map(|key| item[key].clone()).collect::<Value>())
        .collect()
}

fn add_events(sandbox: &Sandbox) {
    sandbox.write("events.csv", sandbox.read("events.csv") + NEW_EVENTS);
}

/// The id of the first run that the release has noted in a folder.
fn first_run_id(sandbox: &Sandbox, folder: &str) -> String {
    let manifest: Value =
        serde_json::from_str(&sandbox.read(&format!("{folder}/.anabranch"))).unwrap();
    manifest["appended"][0]["run_id"]
        .as_str()
        .unwrap()
        .to_owned()
}

pub fn a_table_keeps_its_tags_and_its_placement(sandbox: &Sandbox) {
    assert_eq!(rows(sandbox, "lake"), EVENTS);
    let segments = || {
        let keys = [
            "chunk",
            "scheme",
            "by",
            "shard",
            "shards",
            "rows",
            "compacted",
        ];
        picked(&listed(sandbox, "table segments lake"), &keys)
    };
    let segment = |day: &str, rows: u64| json!([day, "hash", ["shop"], 0, 4, rows, true]);
    assert_eq!(
        segments(),
        json!([segment("2026-03-01", 2), segment("2026-03-02", 1)])
    );
    let history = listed(sandbox, "table history lake");
    assert_eq!(
        picked(&history, &["version", "operation"]),
        json!([[1, "compact"], [0, "append"]])
    );

    // A read skips the shards that today's hash rules out, so that must be the hash which placed
    // the rows.
    for (shop, ids) in [("north", "id\n1\n3\n"), ("south", "id\n2\n")] {
        let query = format!("select id from t where shop = '{shop}' order by id");
        assert_eq!(
            sandbox.printed(&format!(
                "anabranch sql \"{query}\" --table t=lake --format csv"
            )),
            ids
        );
    }
    sandbox.printed("anabranch table compact lake");
    assert_eq!(
        listed(sandbox, "table history lake").len(),
        2,
        "the stored policy finds nothing to do"
    );

    // The release has put both shops in shard 0, and new rows of theirs go there too.
    add_events(sandbox);
    sandbox.printed("anabranch run table.yaml && anabranch table compact lake");
    assert_eq!(
        segments(),
        json!([
            segment("2026-03-01", 2),
            segment("2026-03-02", 2),
            segment("2026-03-03", 1)
        ])
    );
    sandbox.printed("anabranch table vacuum lake --retain 0s --force");
    assert_eq!(rows(sandbox, "lake"), format!("{EVENTS}{NEW_EVENTS}"));
}

pub fn a_table_carries_on_from_its_cursor(sandbox: &Sandbox) {
    assert_eq!(
        listed(sandbox, "cursor show table.yaml")[0]["value"],
        "2026-03-02"
    );
    sandbox.printed("anabranch run table.yaml");
    assert_eq!(rows(sandbox, "lake"), EVENTS);
    add_events(sandbox);
    for _ in 0..2 {
        sandbox.printed("anabranch run table.yaml");
        assert_eq!(rows(sandbox, "lake"), format!("{EVENTS}{NEW_EVENTS}"));
    }
}

/// The release has kept the cursor in the database alone.
pub fn a_folder_and_a_database_carry_on_from_their_cursor(sandbox: &Sandbox) {
    let targets = || [rows(sandbox, "copy/"), database_rows(sandbox)];
    assert_eq!(targets(), [EVENTS; 2]);
    assert_eq!(
        listed(sandbox, "cursor show two_targets.yaml")[0]["value"],
        "3"
    );
    sandbox.printed("anabranch run two_targets.yaml");
    assert_eq!(targets(), [EVENTS; 2]);
    add_events(sandbox);
    for _ in 0..2 {
        sandbox.printed("anabranch run two_targets.yaml");
        assert_eq!(targets(), [format!("{EVENTS}{NEW_EVENTS}").as_str(); 2]);
    }
}

pub fn new_rows_land_once_without_an_idle_run_first(sandbox: &Sandbox) {
    add_events(sandbox);
    sandbox.write("inbox/b.csv", "n\n2\n");
    for _ in 0..2 {
        sandbox.printed("anabranch run table.yaml && anabranch run two_targets.yaml && anabranch run folder.yaml");
        let targets = [
            rows(sandbox, "lake"),
            rows(sandbox, "copy/"),
            database_rows(sandbox),
        ];
        assert_eq!(targets, [format!("{EVENTS}{NEW_EVENTS}").as_str(); 3]);
        assert_eq!(rows(sandbox, "loaded/"), "1\n2\n");
    }
}

/// The archive has changed the time of `inbox/a.csv`, so the cursor knows the file by its content.
pub fn a_folder_takes_each_file_once(sandbox: &Sandbox) {
    assert_eq!(
        listed(sandbox, "cursor show folder.yaml")[0]["files"],
        json!(["inbox/a.csv"])
    );
    sandbox.printed("anabranch run folder.yaml");
    assert_eq!(rows(sandbox, "loaded/"), "1\n");
    sandbox.write("inbox/b.csv", "n\n2\n");
    for _ in 0..2 {
        sandbox.printed("anabranch run folder.yaml");
        assert_eq!(rows(sandbox, "loaded/"), "1\n2\n");
    }
}

pub fn a_run_id_that_has_landed_lands_nothing(sandbox: &Sandbox) {
    sandbox.printed("for id in monday tuesday monday tuesday; do anabranch run once.yaml --run-id $id || exit; done");
    assert_eq!(rows(sandbox, "runs"), "monday\ntuesday\n");

    // A retry of a run that has committed does nothing, even if there are new rows by then.
    add_events(sandbox);
    sandbox.write("inbox/b.csv", "n\n2\n");
    let runs = [
        (
            "table.yaml",
            listed(sandbox, "table history lake")[1]["run_id"]
                .as_str()
                .unwrap()
                .to_owned(),
        ),
        ("two_targets.yaml", first_run_id(sandbox, "copy")),
        ("folder.yaml", first_run_id(sandbox, "loaded")),
    ];
    for (pipeline, id) in runs {
        sandbox.printed(&format!("anabranch run {pipeline} --run-id {id}"));
    }
    assert_eq!(
        [
            rows(sandbox, "lake"),
            rows(sandbox, "copy/"),
            database_rows(sandbox)
        ],
        [EVENTS; 3]
    );
    assert_eq!(rows(sandbox, "loaded/"), "1\n");
}

pub fn the_job_state_carries_on(sandbox: &Sandbox) {
    let job =
        |arguments: &str| sandbox.printed(&format!("anabranch job {arguments} --state state.db"));
    let jobs = listed(sandbox, "job list --state state.db");
    assert_eq!(
        picked(&jobs, &["name", "paused", "succeeded", "failed"]),
        json!([["nightly", true, 1, 0]])
    );
    let spec = picked(
        &[jobs[0]["spec"].clone()],
        &["schedule", "timezone", "retries"],
    );
    assert_eq!(spec, json!([["0 2 * * *", "Europe/Berlin", 4]]));
    let runs = || {
        picked(
            &listed(sandbox, "job runs --state state.db"),
            &["number", "cause", "status"],
        )
    };
    assert_eq!(runs(), json!([[1, "manual", "succeeded"]]));
    assert!(job("logs nightly").starts_with("--- attempt 1 on `w`"));

    // The pipeline has moved with the archive. Without the schedule, today's date decides nothing.
    job("add nightly folder.yaml --replace");
    job("resume nightly");
    sandbox.printed("sqlite3 state.db 'update runs set expires = null'");
    let mut worker = sandbox.command(PROGRAM);
    worker
        .args(["worker", "--state", "state.db"])
        .stderr(File::create(sandbox.path("worker.log")).unwrap());
    let _worker = Process::start(&mut worker);
    job("run nightly --wait");
    assert_eq!(rows(sandbox, "loaded/"), "1\n");
    sandbox.write("inbox/b.csv", "n\n2\n");
    job("run nightly --wait");
    assert_eq!(rows(sandbox, "loaded/"), "1\n2\n");
    assert_eq!(
        runs(),
        json!([3, 2, 1].map(|number| json!([number, "manual", "succeeded"])))
    );
    assert_eq!(
        listed(sandbox, "job list --state state.db")[0]["succeeded"],
        3
    );
}
