//! Which executor gets which rows. The expected places were worked out from the manual, with
//! Python's `xxhash`.

use serde_json::{Value, json};

use super::Rig;
use crate::sandbox::{Sandbox, repository};

const SUMS: &str = "fruit,quantity\napples,3709\nbananas,736\ngrapes,1127\n";

/// What a command prints for a fruit example.
fn fruit(sandbox: &Sandbox, rig: &Rig, command: &str, example: &str) -> String {
    let path = repository().join(format!("examples/fruit/{example}.yaml"));
    sandbox.printed(&format!(
        "anabranch {command} '{}' {}",
        path.display(),
        rig.flag()
    ))
}

/// The worker, the rows in and the rows out of each copy of a step.
fn copies(sandbox: &Sandbox, step: &str) -> Value {
    let report: Value = serde_json::from_str(&sandbox.read("report.json")).unwrap();
    let step = report["steps"]
        .as_array()
        .unwrap()
        .iter()
        .find(|found| found["step"] == step)
        .unwrap();
    step["partitions"]
        .as_array()
        .unwrap()
        .iter()
        .map(|copy| json!([copy["worker"], copy["rows_in"], copy["rows_out"]]))
        .collect()
}

#[test]
fn per_worker_gives_each_executor_its_partitions() {
    let sandbox = Sandbox::new();
    let rig = Rig::new(2);
    assert_eq!(
        fruit(&sandbox, &rig, "run --report report.json", "per_worker"),
        SUMS
    );
    assert_eq!(
        copies(&sandbox, "totals"),
        json!([["w0", 16, 2], ["w1", 14, 1]])
    );

    // The four stalls and three fruits make twelve groups, so none is in two copies.
    assert_eq!(
        fruit(&sandbox, &rig, "run --report report.json", "spread_by"),
        SUMS
    );
    assert_eq!(
        copies(&sandbox, "per_stall"),
        json!([["w0", 6, 4], ["w0", 9, 2], ["w1", 10, 4], ["w1", 5, 2]])
    );
    assert!(!fruit(&sandbox, &rig, "explain", "spread_by").contains("per_stall: exchange"));
}

#[test]
fn every_method_picks_the_copy_inside_the_worker() {
    let sandbox = Sandbox::new();
    let rig = Rig::new(3);
    let workers = [1, 1, 0, 1, 1, 2, 1, 1, 2, 0, 0, 1];
    let turn = |k: usize| {
        workers[..k]
            .iter()
            .filter(|worker| **worker == workers[k])
            .count()
            % 2
    };
    let methods: [(&str, &dyn Fn(usize) -> usize); 4] = [
        ("mod, by: [k]", &|k| k % 2),
        ("range, by: [k], bounds: [5]", &|k| usize::from(k >= 5)),
        ("custom, expression: k // 9", &|k| k / 9),
        ("round_robin", &turn),
    ];
    for (method, copy) in methods {
        let pipeline = format!(
            "
partition_schemas: {{two: {{per_worker: 2, spread_by: [k]}}}}
steps:
  keys: {{rows: {{columns: {{k: int}}, values: {:?}}}}}
  spread: {{partition: {{method: {method}, schema: two, column: part}}}}
  out: {{write: out.csv}}",
            Vec::from_iter((0..12).map(|k| [k]))
        );
        sandbox.run(&pipeline, &rig.flag());
        let expected = Vec::from_iter((0..12).map(|k| format!("{k},{}", 2 * workers[k] + copy(k))));
        assert_eq!(sandbox.rows("out.csv"), expected, "{method}");
    }
}

#[test]
fn a_join_does_not_take_spread_rows_for_hashed_ones() {
    let sandbox = Sandbox::new();
    let rig = Rig::new(2);
    let pipeline = "
partition_schemas: {two: {per_worker: 2}}
steps:
  keys: {sql: 'select value as k from generate_series(1, 100)'}
  spread: {partition: {method: hash, by: [k], spread_by: [k], schema: two}}
  hashed: {from: keys, partition: {method: hash, by: [k], schema: two}}
  both: {from: [spread, hashed], join: {on: [k]}}
  count: {aggregate: {values: {rows: count(*)}}}
  out: {write: out.csv}";
    sandbox.run(pipeline, &rig.flag());
    assert_eq!(sandbox.rows("out.csv"), ["100"]);
    let is_used = |copy: &Value| copy[1] != 0;
    assert!(
        copies(&sandbox, "spread")
            .as_array()
            .unwrap()
            .iter()
            .all(is_used)
    );
}

#[test]
fn explain_counts_the_streams_of_each_stage() {
    let sandbox = Sandbox::new();
    let rig = Rig::new(2);
    let plan: Value =
        serde_json::from_str(&fruit(&sandbox, &rig, "explain --format json", "wrong_key")).unwrap();
    let stages = plan["cluster"]["stages"].as_array().unwrap().iter();
    let stages = stages.map(|stage| {
        json!([
            stage["streams_in"],
            stage["streams_out"],
            stage["tasks"].as_array().unwrap().len()
        ])
    });
    // One reader feeds three copies, which feed three, which feed one writer.
    assert_eq!(
        stages.collect::<Value>(),
        json!([[0, 3, 1], [3, 9, 2], [9, 3, 2], [3, 0, 1]])
    );

    let text = fruit(&sandbox, &rig, "explain", "wrong_key");
    let lines = [
        "on the client",
        "stage 3: 9 streams in, 3 out",
        "  on w1: 3 streams in, 1 out",
    ];
    assert!(
        lines
            .iter()
            .all(|line| text.lines().any(|found| found == *line)),
        "{text}"
    );
    let diagram = fruit(&sandbox, &rig, "explain --format mermaid", "wrong_key");
    assert!(
        diagram.contains("s2w0 -->|\"4 streams\"| s3w0"),
        "{diagram}"
    );
}

#[test]
fn the_large_side_of_a_join_waits_for_the_small_one_and_is_not_shuffled() {
    let sandbox = Sandbox::new();
    let rig = Rig::new(2);
    sandbox.write(
        "large.csv",
        crate::sandbox::csv("k,n", 100_000, |row| format!("{},{row}", row % 2)),
    );
    let pipeline = "
steps:
  large: {read: large.csv}
  small: {rows: {columns: {k: bigint, factor: int}, values: [[0, 0], [1, 1]]}}
  both: {from: [large, small], join: {on: [k]}}
  total: {aggregate: {values: {odd: sum(n * factor)}}}
  out: {write: out.csv}";
    let report = sandbox.run(pipeline, &format!("--batch-size 100 {}", rig.flag()));
    assert_eq!(sandbox.rows("out.csv"), ["2500000000"]);
    assert!(
        (1..10_000).contains(&report["shuffled_bytes"].as_u64().unwrap()),
        "{report:#}"
    );
}
