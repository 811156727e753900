//! Executors share out a source, and between them read it once and in order.

use std::fs;

use serde_json::Value;

use super::Rig;
use crate::sandbox::{Sandbox, csv, sorted};

const ROWS: usize = 3000;

/// Copies what `read` gives to `out.csv`, and returns the source's figures and the workers that
/// gave rows.
fn copy(sandbox: &Sandbox, rig: &Rig, read: &str) -> (Value, usize) {
    let pipeline = format!("steps:\n  in: {{read: {read}}}\n  out: {{write: out.csv}}");
    let report = sandbox.run(
        &pipeline,
        &format!("--batch-size 8 --threads 1 {}", rig.flag()),
    );
    let lanes = report["steps"][0]["partitions"].as_array().unwrap();
    (
        report["sources"][0].clone(),
        lanes.iter().filter(|lane| lane["rows_out"] != 0).count(),
    )
}

#[test]
fn files_as_people_save_them_are_cut_between_workers() {
    let sandbox = Sandbox::new();
    let rig = Rig::new(3);
    let clean = csv("id,note", ROWS, |id| format!("{id},né {id}"));
    let lines = (0..ROWS)
        .map(|id| format!("{{\"id\": {id}, \"note\": \"né {id}\"}}"))
        .collect::<Vec<_>>();
    let utf16: Vec<u8> = format!("\u{feff}{clean}")
        .encode_utf16()
        .flat_map(u16::to_le_bytes)
        .collect();
    let files = [
        ("plain.csv", clean.clone().into_bytes(), 3),
        ("unended.csv", clean.trim_end().into(), 3),
        (
            "excel.csv",
            format!(
                "\u{feff}Notes;\r\n\r\n{};\r\n;\r\n",
                clean.replace(',', ";").replace('\n', "\r\n")
            )
            .into(),
            3,
        ),
        ("mac.csv", clean.replace('\n', "\r").into(), 1),
        ("wide.csv", utf16, 1),
        ("lines.jsonl", lines.join("\n").into(), 3),
        (
            "array.json",
            format!("[\n{}\n]", lines.join(",\n")).into(),
            1,
        ),
    ];
    for (name, content, workers) in files {
        sandbox.write(name, content);
        let (source, readers) = copy(&sandbox, &rig, name);
        assert_eq!(sandbox.read("out.csv"), clean, "{name}");
        assert_eq!(
            (&source["scans"], &source["files_read"], readers),
            (&1.into(), &1.into(), workers),
            "{name}"
        );
    }
}

#[test]
fn row_groups_segments_and_files_are_shared_out() {
    let sandbox = Sandbox::new();
    let rig = Rig::new(3);
    let clean = csv("id,note", 60_000, |id| format!("{id},{}", "n".repeat(100)));
    sandbox.write("in.csv", &clean);
    // Little memory makes small row groups.
    let writes = "
steps:
  in: {read: in.csv}
  file: {write: in.parquet}
  table: {from: in, write: {table: t, layout: {scheme: dynamic, rows: 25000}}}
  ranges: {from: in, partition: {method: range, by: [id], partitions: 7}}
  folder: {write: {path: parts/, format: csv, compression: gzip}}";
    sandbox.run(writes, "--memory 16MiB");
    for (read, files) in [("in.parquet", 1), ("{table: t}", 3), ("parts/", 7)] {
        let pipeline = format!("steps:\n  in: {{read: {read}}}\n  out: {{write: out.csv}}");
        let report = sandbox.run(
            &pipeline,
            &format!("--batch-size 1000 --threads 1 {}", rig.flag()),
        );
        assert!(sandbox.read("out.csv") == clean, "{read}");
        assert_eq!(report["sources"][0]["files_read"], files, "{read}");
        let lanes = report["steps"][0]["partitions"].as_array().unwrap();
        assert!(
            lanes.len() == 3 && lanes.iter().all(|lane| lane["rows_out"] != 0),
            "{read}: {lanes:?}"
        );
    }
}

#[test]
fn a_cut_inside_quotes_is_found_out() {
    let sandbox = Sandbox::new();
    let rig = Rig::new(3);
    // Seen from inside, the first note is good rows, and the second is bad ones.
    for line in ["7,x\n", "no id\n"] {
        let note = |id| {
            if id == 100 {
                format!("\"{}\"", line.repeat(20_000))
            } else {
                "plain".to_owned()
            }
        };
        let clean = csv("id,note", ROWS, |id| format!("{id},{}", note(id)));
        sandbox.write("in.csv", &clean);
        let (_, readers) = copy(&sandbox, &rig, "{path: in.csv, columns: {id: int}}");
        assert!(sandbox.read("out.csv") == clean && readers == 1, "{line}");
    }
}

#[test]
fn bad_rows_keep_their_lines_and_their_limit() {
    let sandbox = Sandbox::new();
    let rig = Rig::new(3);
    let file = |bad: &[usize]| {
        csv("id,n", ROWS, |id| {
            format!("{id},{}", if bad.contains(&id) { "x" } else { "1" })
        })
    };
    let pipeline = |options: &str| {
        format!(
            "steps:\n  in: {{read: {{path: in.csv, columns: {{n: int}}, {options}}}}}\n  out: {{write: out.csv}}\n"
        )
    };
    let flags = format!("--batch-size 8 {}", rig.flag());

    sandbox.write("in.csv", file(&[2990]));
    sandbox.write("pipeline.yaml", pipeline("on_error: fail"));
    let error = sandbox.refused(&format!("anabranch run pipeline.yaml {flags}"));
    assert!(
        error.contains("step `in`: in.csv, line 2992, column `n`")
            && error.contains("(on worker `w2`)"),
        "{error}"
    );

    sandbox.write("in.csv", file(&[5, 1500, 2990]));
    let rejects = pipeline("on_error: reject")
        + "  lines: {from: in.rejected, select: [line]}\n  bad: {write: bad.csv}";
    assert_eq!(sandbox.run(&rejects, &flags)["sources"][0]["rejected"], 3);
    assert_eq!(sandbox.rows("bad.csv"), ["7", "1502", "2992"]);

    sandbox.write("pipeline.yaml", pipeline("on_error: reject, max_errors: 2"));
    assert!(
        sandbox
            .refused(&format!("anabranch run pipeline.yaml {flags}"))
            .contains("max_errors: 2")
    );
}

#[test]
fn late_keys_do_not_follow_the_worker_that_met_one_first() {
    let sandbox = Sandbox::new();
    let rig = Rig::new(2);
    let record = |row| match row {
        9_900 => r#"{"z": 1, "in": {"z": 1, "y": 2}, "y": 3}"#,
        10_100 => r#"{"z": 2, "in": {"z": 1, "x": 4}, "x": 5}"#,
        _ => r#"{"z": 1, "in": {"z": 1}}                "#,
    };
    sandbox.write(
        "in.jsonl",
        (0..20_000).map(record).collect::<Vec<_>>().join("\n"),
    );
    for flags in [String::new(), rig.flag()] {
        let query = "anabranch sql 'select * from t where z = 2' --table t=in.jsonl --format jsonl --batch-size 100";
        let row = sandbox.printed(&format!("{query} {flags}"));
        assert_eq!(
            row.trim(),
            r#"{"z":2,"in":{"z":1,"x":4,"y":null},"x":5,"y":null}"#
        );
    }
}

#[test]
fn a_preview_stops_reading_when_it_has_its_rows() {
    let sandbox = Sandbox::new();
    let rig = Rig::new(2);
    sandbox.write(
        "in.csv",
        csv("id", ROWS * 10, |id| {
            if id + 1 < ROWS * 10 {
                id.to_string()
            } else {
                "bad".to_owned()
            }
        }),
    );
    sandbox.write(
        "pipeline.yaml",
        "steps: {in: {read: {path: in.csv, columns: {id: int}}}, odd: {filter: id % 2 = 1}}",
    );
    let preview =
        "anabranch preview pipeline.yaml --step odd --limit 3 --format csv --batch-size 8";
    assert_eq!(
        sandbox.printed(&format!("{preview} {}", rig.flag())),
        "id\n1\n3\n5\n"
    );
}

#[test]
fn a_fan_out_reads_its_source_once_and_not_through_the_client() {
    let sandbox = Sandbox::new();
    let rig = Rig::new(2);
    let note = "n".repeat(80);
    let events = csv("id,shop,amount,note", 100_000, |id| {
        format!("{id},{},{},{note}", id % 2, id % 1000)
    });
    sandbox.write("events.csv", &events);
    let pipeline = "
steps:
  events: {read: events.csv}
  large: {filter: amount > 990}
  large_out: {write: large.csv}
  totals: {from: events, aggregate: {by: [shop], values: {total: sum(amount)}}}
  totals_out: {write: totals.csv}";
    sandbox.write("pipeline.yaml", pipeline);
    let share = |io: &str| {
        io.split_whitespace()
            .nth(1)
            .unwrap()
            .parse::<f64>()
            .unwrap()
            / events.len() as f64
    };
    let read_by = |index: usize| {
        share(&fs::read_to_string(format!("/proc/{}/io", rig.executors[index].0.id())).unwrap())
    };
    let before = [read_by(0), read_by(1)];
    let client = sandbox.printed(&format!(
        "anabranch run pipeline.yaml --report report.json {} && cat /proc/$$/io; true",
        rig.flag()
    ));

    assert_eq!(sandbox.rows("large.csv").len(), 900);
    assert_eq!(
        sorted(sandbox.rows("totals.csv")),
        ["0,24950000", "1,25000000"]
    );
    let report: Value = serde_json::from_str(&sandbox.read("report.json")).unwrap();
    assert_eq!(
        (
            &report["sources"][0]["scans"],
            &report["sources"][0]["rows"]
        ),
        (&1.into(), &100_000.into())
    );
    // Beyond its half, each takes a sample, and reads the header and some shuffled rows.
    let shares = [
        share(&client),
        read_by(0) - before[0],
        read_by(1) - before[1],
    ];
    assert!(
        shares[0] < 0.1 && shares[1..].iter().all(|share| (0.5..0.65).contains(share)),
        "{shares:?}"
    );
}
