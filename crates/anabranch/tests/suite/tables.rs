//! Tables under kills, other writers and little memory.

use std::collections::BTreeSet;

use serde_json::Value;

use crate::commit::{DIE_AT, is_killed_at, run_until_step};
use crate::sandbox::{Sandbox, csv};

const LOAD: &str = "
name: load
params: {batch: new}
steps:
  rows: {rows: {columns: {id: int, batch: text}, values: [[1, '${batch}']]}}
  appended: {write: {table: appended}}
  file: {from: rows, write: file.csv}
  upserted: {from: rows, write: {table: upserted, mode: upsert, key: id}}
";

fn printed(sandbox: &Sandbox, line: &str) -> String {
    let output = sandbox.shell(line);
    assert!(
        output.status.success(),
        "{line}: {}",
        String::from_utf8_lossy(&output.stderr)
    );
    String::from_utf8(output.stdout).unwrap()
}

/// The rows of a query over the table `t`, with spaces between them.
fn query(sandbox: &Sandbox, table: &str, sql: &str) -> String {
    let rows = printed(
        sandbox,
        &format!("anabranch sql \"{sql}\" --table t={table} --format csv"),
    );
    rows.lines().skip(1).collect::<Vec<_>>().join(" ")
}

#[test]
fn a_kill_at_any_step_is_made_good() {
    if let Ok(fatal) = std::env::var(DIE_AT) {
        let registry = anabranch_table::register(anabranch_verbs::built_in());
        return run_until_step(LOAD, registry, fatal.parse().unwrap());
    }
    let batches = |sandbox: &Sandbox| {
        ["appended", "file.csv", "upserted"]
            .map(|target| query(sandbox, target, "select batch from t"))
    };
    let (new, mut published) = (["old new", "new", "new"], BTreeSet::new());
    for step in 0.. {
        let sandbox = Sandbox::new();
        sandbox.run(LOAD, "--param batch=old");
        if !is_killed_at(&sandbox, "tables::a_kill_at_any_step_is_made_good", step) {
            break;
        }
        let found = batches(&sandbox);
        let fresh = (0..3)
            .take_while(|&target| found[target] == new[target])
            .count();
        assert!(
            found[fresh..].iter().all(|batch| batch == "old"),
            "killed at step {step}: {found:?}"
        );
        published.insert(fresh);

        // Whatever next changes one of the tables finishes a commit that has begun to show, in all
        // of its targets.
        printed(
            &sandbox,
            "anabranch table vacuum appended --retain 0 --force",
        );
        assert!(
            fresh == 0 || fresh == 3 || batches(&sandbox) == new,
            "killed at step {step}"
        );
        sandbox.run(LOAD, "--run-id second");
        assert_eq!(batches(&sandbox), new, "killed at step {step}");
        assert!(
            ["appended", "upserted"]
                .iter()
                .flat_map(|table| sandbox.list(table))
                .all(|name| !name.starts_with('.'))
        );
    }
    assert_eq!(published, BTreeSet::from([0, 1, 2, 3]));
}

fn write(rows: &str, options: &str) -> String {
    format!(
        "steps: {{a: {{rows: {{columns: {{id: int, day: date, v: text}}, values: {rows}}}}},
                  b: {{write: {{table: t, time: {{column: day}}, {options}}}}}}}"
    )
}

/// The table's rows after `ours`, when the shell command `theirs` has committed between its plan
/// and its commit.
fn overtaken(ours: &str, theirs: &str) -> String {
    let sandbox = Sandbox::new();
    sandbox.run(
        &write("[[1, 2026-01-01, old], [2, 2026-01-02, old]]", ""),
        "",
    );
    // The pipe is read while the run plans, after it has opened the table.
    assert!(sandbox.shell("mkfifo gate.csv").status.success());
    sandbox.write(
        "ours.yaml",
        format!(
            "{}, gate: {{read: gate.csv}}, end: {{write: end.csv}}}}",
            &ours[..ours.len() - 1]
        ),
    );
    let theirs = if theirs.starts_with("steps") {
        sandbox.write("theirs.yaml", theirs);
        "run -q theirs.yaml"
    } else {
        theirs
    };
    printed(
        &sandbox,
        &format!(
            "anabranch run -q ours.yaml & exec 3> gate.csv; anabranch {theirs} 3>&-; printf 'n\\n1\\n' >&3; exec 3>&-; wait $!"
        ),
    );
    query(&sandbox, "t", "select id, v from t order by 1, 2")
}

#[test]
fn a_write_that_is_overtaken_loses_nothing() {
    let upsert = |rows| write(rows, "mode: upsert, key: id");
    let append = write("[[3, 2026-01-01, theirs], [4, 2026-01-02, theirs]]", "");
    let update = upsert("[[1, 2026-01-01, ours]]");
    let insert = upsert("[[3, 2026-01-01, ours]]");
    assert_eq!(overtaken(&update, "table compact t"), "1,ours 2,old");
    assert_eq!(
        overtaken(&update, &upsert("[[2, 2026-01-02, theirs]]")),
        "1,ours 2,theirs"
    );
    assert_eq!(
        overtaken(&insert, &upsert("[[3, 2026-01-02, theirs]]")),
        "1,old 2,old 3,ours"
    );
    assert_eq!(
        overtaken(&update, &append),
        "1,ours 2,old 3,theirs 4,theirs"
    );

    let row = "[[5, 2026-01-01, ours]]";
    assert_eq!(overtaken(&write(row, "mode: overwrite"), &append), "5,ours");
    let replace = write(row, "mode: replace, between: [2026-01-01, 2026-01-02]");
    assert_eq!(overtaken(&replace, &append), "2,old 4,theirs 5,ours");
    let next_day = write(
        "[[3, 2026-01-03, theirs]]",
        "mode: replace, between: [2026-01-03, 2026-01-04]",
    );
    assert_eq!(overtaken(&insert, &next_day), "1,old 2,old 3,ours");
    let rewrite = "steps: {a: {read: {table: t}}, b: {derive: {v: upper(v)}}, c: {write: {table: t, mode: overwrite}}}";
    assert_eq!(overtaken(rewrite, &append), "1,OLD 2,OLD 3,THEIRS 4,THEIRS");
}

#[test]
fn a_chunk_larger_than_memory_is_cut_evenly_and_read_by_the_page() {
    let sandbox = Sandbox::new();
    let rows = 300_000;
    sandbox.write(
        "rows.csv",
        csv("id,key,padding", rows, |id| {
            format!("{id},{},{:->100}", id * 7919 % 1000, id % 7)
        }),
    );
    sandbox.run(
        "steps: {a: {read: rows.csv}, b: {write: {table: t}}}",
        "--memory 16MiB",
    );
    printed(
        &sandbox,
        "anabranch table compact t --by key --rows 110000 --memory 16MiB",
    );
    let segments: Value =
        serde_json::from_str(&printed(&sandbox, "anabranch table segments t --json")).unwrap();
    let sizes: Vec<_> = segments
        .as_array()
        .unwrap()
        .iter()
        .map(|segment| segment["rows"].as_u64().unwrap())
        .collect();
    assert!(
        sizes.len() == 3 && sizes.iter().all(|rows| rows.abs_diff(100_000) < 1000),
        "{sizes:?}"
    );
    assert_eq!(
        query(
            &sandbox,
            "t",
            "select count(distinct id), sum(id * key) from t"
        ),
        query(
            &sandbox,
            "rows.csv",
            "select count(*), sum(id * key) from t"
        )
    );

    // With memory to spare, all rows make one row group.
    printed(&sandbox, "anabranch table compact t --by key");
    let report = sandbox.run(
        "steps: {a: {read: {table: t}}, b: {filter: key = 500}, c: {write: out.csv}}",
        "",
    );
    assert_eq!(sandbox.rows("out.csv").len(), rows / 1000);
    assert!(
        report["sources"][0]["rows"].as_u64().unwrap() < rows as u64 / 4,
        "{report}"
    );
}
