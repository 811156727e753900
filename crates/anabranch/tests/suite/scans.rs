//! A source is read once, by the kernel's count as well as by the report's.

use crate::sandbox::{Sandbox, csv, sorted};

const ROWS: usize = 100_000;
const PIPELINE: &str = "
steps:
  events: {read: events.csv}
  large: {filter: amount > 990}
  large_out: {write: large.csv}
  totals: {from: events, aggregate: {by: [shop], values: {total: sum(amount)}}}
  totals_out: {write: totals.csv}
  shares: {from: [events, totals], join: {on: [shop]}}
  some: {filter: id % 25000 = 1}
  kept: {select: [id, total]}
  shares_out: {write: shares.csv}
";

/// The report's `scans`, and the bytes that the process read as a multiple of the file's size.
fn passes(first_line: &str, environment: &str, flags: &str) -> (u64, f64) {
    let sandbox = Sandbox::new();
    let note = "n".repeat(80);
    let events = csv("id,shop,amount,note", ROWS, |id| {
        format!("{id},{},{},{note}", id % 2, id % 1000)
    });
    sandbox.write("events.csv", &events);
    sandbox.write("pipeline.yaml", format!("{first_line}{PIPELINE}"));
    // A shell's count includes that of each child which it has waited for.
    let output = sandbox.shell(&format!(
        "{environment} anabranch run pipeline.yaml --report report.json {flags} && grep rchar /proc/$$/io; true"
    ));
    let bytes: f64 = String::from_utf8(output.stdout)
        .unwrap()
        .trim()
        .strip_prefix("rchar: ")
        .unwrap()
        .parse()
        .unwrap();

    assert_eq!(sandbox.rows("large.csv").len(), ROWS / 1000 * 9);
    assert_eq!(
        sorted(sandbox.rows("totals.csv")),
        ["0,24950000", "1,25000000"]
    );
    assert_eq!(
        sorted(sandbox.rows("shares.csv")),
        [
            "1,25000000",
            "25001,25000000",
            "50001,25000000",
            "75001,25000000"
        ]
    );
    let report: serde_json::Value = serde_json::from_str(&sandbox.read("report.json")).unwrap();
    assert_eq!(report["sources"][0]["rows"], ROWS);
    (
        report["sources"][0]["scans"].as_u64().unwrap(),
        bytes / events.len() as f64,
    )
}

#[test]
fn the_narrowest_setting_decides_how_often_a_source_is_read() {
    let off = "ANABRANCH_CONSOLIDATE=false";
    let cases = [
        ("", "", "", 1),
        ("", off, "", 4),
        ("consolidate: true", off, "", 1),
        ("consolidate: false", "", "", 4),
        ("consolidate: true", "", "--no-consolidate", 4),
        ("consolidate: false", off, "--consolidate", 1),
    ];
    for (first_line, environment, flags, expected) in cases {
        let (scans, read) = passes(first_line, environment, flags);
        assert_eq!(scans, expected, "{first_line} {environment} {flags}");
        assert!(
            (0.0..0.15).contains(&(read - expected as f64)),
            "the file was read {read} times over"
        );
    }
}

#[test]
fn a_late_value_widens_its_column_in_one_more_scan() {
    let sandbox = Sandbox::new();
    let line = |row| match row {
        150_000 => "4,x,1".to_owned(),
        200_000 => "2.6,7,1".to_owned(),
        _ => "4,7,1".to_owned(),
    };
    sandbox.write("in.csv", csv("qty,code,one", 200_001, line));
    let report = sandbox.run("steps: {a: {read: in.csv}, b: {aggregate: {values: {q: min(qty), c: max(code), n: sum(one)}}}, c: {write: out.csv}}", "--threads 1");
    assert_eq!(sandbox.rows("out.csv"), ["2.6,x,200001"]);
    assert_eq!(report["sources"][0]["scans"], 2);
}
