//! Ticks. The state is set back in time, in place of a wait.

use chrono::{DurationRound, TimeDelta, Utc};
use serde_json::Value;

use super::rig::{Rig, time};
use crate::cluster::eventually;
use crate::sandbox::sorted;

const WEEK: i64 = 7 * 86_400_000;

pub fn missed_ticks_follow_their_policy_and_fire_once(rig: Rig) {
    let latest = eventually("no real tick is near", || {
        let [now, soon] = [0, 90].map(|seconds| Utc::now() + TimeDelta::seconds(seconds));
        now.duration_trunc(TimeDelta::weeks(1))
            .ok()
            .filter(|latest| soon < *latest + TimeDelta::weeks(1))
    });
    for policy in ["merge", "each", "skip"] {
        rig.job(&format!(
            "add {policy} endless.yaml --no-check --schedule 1w --missed {policy}"
        ));
    }
    rig.job("add paused endless.yaml --no-check --schedule 1w");
    rig.job("pause paused");
    // Each run's interval, in weeks before the latest tick.
    let intervals = |job: &str| {
        let ago = |run: &Value, end: &str| (latest - time(&run[end])).num_weeks();
        rig.listed(&format!("runs {job}"))
            .iter()
            .rev()
            .map(|run| (ago(run, "run_start"), ago(run, "run_end")))
            .collect::<Vec<_>>()
    };
    let _servers = [(); 3].map(|()| rig.serve("--no-worker"));
    let fired = || {
        (rig.query(&format!(
            "select count(*) from jobs where last_tick = {}",
            latest.timestamp_millis()
        )) == "3")
            .then_some(())
    };
    rig.query(&format!("update jobs set last_tick = last_tick - 3 * cast({WEEK} as bigint), next_tick = next_tick - 3 * cast({WEEK} as bigint)"));
    eventually("the ticks fire", fired);
    assert_eq!(
        ["merge", "each", "skip", "paused"].map(intervals),
        [
            vec![(3, 0)],
            vec![(3, 2), (2, 1), (1, 0)],
            vec![(1, 0)],
            vec![]
        ]
    );

    // A week passes, in which no worker takes those runs.
    rig.query(&format!(
        "begin; update runs set run_start = run_start - {WEEK}, run_end = run_end - {WEEK};
         update jobs set last_tick = last_tick - {WEEK}, next_tick = next_tick - {WEEK}; commit"
    ));
    eventually("the next tick fires", fired);
    assert_eq!(
        ["merge", "each", "skip"].map(intervals),
        [
            vec![(4, 0)],
            vec![(4, 3), (3, 2), (2, 1), (1, 0)],
            vec![(1, 0)]
        ]
    );
    rig.job("resume paused");
    assert_eq!(
        eventually("a pause ends", || intervals("paused").pop()),
        (4, 0)
    );
}

/// Each target notes the intervals that it has been given, in weeks since 1970.
const INTERVALS: &str = "
steps:
  one: {generate: {rows: 1}}
  weeks: {select: ['extract(epoch from $run_start)::bigint // 604800 as first', 'extract(epoch from $run_end)::bigint // 604800 as last']}
  out: {write: TARGET}
";

pub fn a_restored_state_lands_no_tick_again(rig: Rig) {
    let sandbox = rig.sandbox();
    let latest = eventually("no real tick is near", || {
        let [now, soon] = [0, 200_000].map(|later| (Utc::now().timestamp_millis() + later) / WEEK);
        (now == soon).then_some(now)
    });
    let jobs = [
        (
            "folder",
            "{path: folder/, format: csv, mode: append}",
            "--schedule 1w",
        ),
        (
            "each",
            "{path: each/, format: csv, mode: append}",
            "--schedule 1w --missed each",
        ),
        ("lake", "{table: lake}", "--schedule 1w"),
        (
            "later",
            "{database: 'sqlite:later.db', table: t}",
            "--after folder",
        ),
    ];
    for (name, target, flags) in jobs {
        sandbox.write(&format!("{name}.yaml"), INTERVALS.replace("TARGET", target));
        rig.job(&format!("add {name} {name}.yaml {flags}"));
    }
    let day = |ago: i64| {
        chrono::DateTime::from_timestamp_millis((latest - ago) * WEEK)
            .unwrap()
            .date_naive()
    };
    let all_have_succeeded = |count: usize| {
        let has_ended = |run: &Value| run["status"] == "succeeded";
        eventually("the runs end", || {
            Some(rig.listed("runs"))
                .filter(|runs| runs.iter().filter(|run| has_ended(run)).count() == count)
        });
    };
    let _worker = rig.worker("w", "");
    for name in ["folder", "each", "lake"] {
        rig.job(&format!(
            "backfill {name} --from {} --to {}",
            day(4),
            day(2)
        ));
    }
    all_have_succeeded(8);
    // What comes after a backfill is no tick, so these two intervals land by hand under the ticks'
    // own ids.
    sandbox.printed("rm later.db");
    rig.query("delete from attempts; delete from runs");
    rig.job("add later later.yaml --schedule 1w --replace");
    rig.job(&format!("backfill later --from {} --to {}", day(4), day(2)));
    all_have_succeeded(2);
    rig.job("add later later.yaml --after folder --replace");

    // This is the state of five weeks ago. The tick that followed it has failed, and the next two
    // have landed.
    let backup = (latest - 5) * WEEK;
    rig.query(&format!(
        "begin; delete from attempts; delete from runs;
         update jobs set last_tick = {backup}, next_tick = {} where name <> 'later'; commit",
        backup + WEEK
    ));
    all_have_succeeded(8);
    let landed = |rows: String| {
        let ago = |week: &str| latest - week.parse::<i64>().unwrap();
        sorted(
            rows.lines()
                .filter_map(|row| row.split_once(','))
                .map(|(first, last)| [ago(first), ago(last)])
                .collect(),
        )
    };
    let merged = [[2, 0], [3, 2], [4, 3], [5, 4]];
    assert_eq!(landed(sandbox.rows("folder").join("\n")), merged);
    assert_eq!(
        landed(
            sandbox.printed(
                "anabranch sql 'select * from t' --table t=lake --format csv | tail -n +2"
            )
        ),
        merged
    );
    assert_eq!(
        landed(sandbox.printed("sqlite3 -csv later.db 'select * from t'")),
        merged
    );
    assert_eq!(
        landed(sandbox.rows("each").join("\n")),
        [[1, 0], [2, 1], [3, 2], [4, 3], [5, 4]]
    );
}

pub fn a_table_is_compacted_beside_its_loads(rig: Rig) {
    let sandbox = rig.sandbox();
    sandbox.printed(&format!(
        "cp -r '{}' .",
        crate::sandbox::repository()
            .join("examples/events")
            .display()
    ));
    sandbox.write("count.yaml", "steps: {a: {rows: {columns: {at: text}, values: [['${run_end}']]}}, b: {write: {path: seen/, format: csv, mode: append}}}");
    rig.job("add events events/events.yaml --schedule 30s");
    rig.job("add count count.yaml --after events");
    let _worker = rig.worker("w", "");
    let old = rig.job("backfill events --from 2026-03-01T10:59:00Z --to 2026-03-01T11:00:30Z");
    old.lines()
        .for_each(|id| drop(rig.until_it_is(id, "succeeded")));
    let is_scheduled = |run: &Value| run["cause"] == "schedule" && run["status"] == "succeeded";
    eventually("a tick has loaded", || {
        rig.listed("runs events")
            .iter()
            .any(is_scheduled)
            .then_some(())
    });

    rig.query("update jobs set next_tick = last_tick where name = 'compact-events'");
    let layouts = || {
        let segments: Vec<Value> = serde_json::from_str(
            &sandbox.printed("anabranch table segments events/lake/events --json"),
        )
        .unwrap();
        segments
            .iter()
            .map(|segment| {
                format!(
                    "{} {}",
                    segment["scheme"].as_str().unwrap(),
                    segment["rows"]
                )
            })
            .collect::<Vec<_>>()
    };
    let found = eventually("the old chunks are compacted", || {
        Some(layouts()).filter(|found| found[..2] == ["range 6000", "range 3000"])
    });
    assert!(found.last().unwrap().starts_with("dynamic"), "{found:?}");
    let ends = [
        "2026-03-01T10:59:30Z",
        "2026-03-01T11:00:00Z",
        "2026-03-01T11:00:30Z",
    ];
    eventually("the later job has run", || {
        ends.iter()
            .all(|end| sandbox.rows("seen").iter().any(|row| row == end))
            .then_some(())
    });
}
