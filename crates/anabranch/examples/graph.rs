//! Builds a graph in code, with a partition, a gather and a randomize, and prints what each
//! partition got.
//!
//! ```text
//! cargo run --example graph
//! ```

use anabranch::{Error, Pipeline, Step};
use serde_json::json;

fn main() -> Result<(), Error> {
    let numbers: Vec<[i32; 1]> = (1..=12).map(|n| [n]).collect();
    let report = Pipeline::from_steps([
        Step::new(
            "numbers",
            "rows",
            json!({"columns": {"n": "int"}, "values": numbers}),
        ),
        Step::new(
            "spread",
            "partition",
            json!({"method": "mod", "by": ["n"], "partitions": 3, "column": "part"}),
        ),
        Step::new(
            "sums",
            "aggregate",
            json!({"by": ["part"], "values": {"total": "sum(n)"}}),
        ),
        Step::new("one", "gather", json!({"order_by": ["part"]})),
        Step::new("out", "write", "-"),
        Step::new("mixed", "randomize", json!({"seed": 42, "partitions": 2})).from(["numbers"]),
        Step::new("show", "log", json!({"rows": 3})),
    ])
    .run()?;
    for step in &report.steps {
        let rows: Vec<u64> = step
            .partitions
            .iter()
            .map(|partition| partition.rows_out)
            .collect();
        eprintln!("{}: {rows:?}", step.step);
    }
    Ok(())
}
