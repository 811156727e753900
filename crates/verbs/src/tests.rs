//! Runs small pipelines in this process. The scripts in `crates/anabranch/tests` try each verb at
//! length.

use std::sync::Arc;

use anabranch_driver::Job;
use anabranch_engine::plan::{Blueprint, Preview};
use anabranch_formats::values::text_rows::CsvRows;
use anabranch_pipeline::RunIdentity;

const SALES: &str =
    "{columns: {fruit: text, n: int}, values: [[pear, 4], [fig, 1], [pear, 2], [null, 7]]}";

/// The rows that `step` makes of [`SALES`], as lines of CSV, or its first error.
fn rows_of(step: &str) -> Result<Vec<String>, String> {
    let text = format!("steps:\n  sales: {{rows: {SALES}}}\n  tried: {step}");
    let run = RunIdentity {
        id: "test".to_owned(),
        start: Default::default(),
        end: Default::default(),
    };
    let job = Job::new(
        Blueprint::new(text, "test".to_owned(), ".".into(), run),
        crate::built_in(),
        Arc::default(),
    );
    let previewed = job.preview(Preview {
        step: "tried".to_owned(),
        partition: None,
        limit: None,
    });
    let mut lines = Vec::new();
    for batch in previewed.map_err(|failure| failure.errors[0].message.clone())? {
        CsvRows::PLAIN.rows(&batch.unwrap(), &mut lines).unwrap();
    }
    let lines = String::from_utf8(lines).unwrap();
    Ok(lines.lines().map(str::to_owned).collect())
}

#[test]
fn verbs_on_single_rows_keep_their_order() {
    assert_eq!(
        rows_of("{filter: n > 1}").unwrap(),
        ["pear,4", "pear,2", ",7"]
    );
    assert_eq!(
        rows_of("{derive: {n: n * 2}}").unwrap(),
        ["pear,8", "fig,2", "pear,4", ",14"]
    );
    assert_eq!(rows_of("{drop: [fruit]}").unwrap(), ["4", "1", "2", "7"]);
    assert_eq!(rows_of("{limit: 1}").unwrap(), ["pear,4"]);
}

#[test]
fn verbs_on_groups_give_one_answer_in_any_number_of_copies() {
    for copies in [1, 3] {
        let sums = format!(
            "{{aggregate: {{by: [fruit], values: {{n: sum(n)}}, keep_order: true}}, copies: {copies}}}"
        );
        assert_eq!(rows_of(&sums).unwrap(), ["pear,6", "fig,1", ",7"]);
        let sorted = format!("{{sort: [fruit, n], copies: {copies}}}");
        assert_eq!(
            rows_of(&sorted).unwrap(),
            ["fig,1", "pear,2", "pear,4", ",7"]
        );
    }
}

#[test]
fn an_unknown_column_is_named() {
    assert_eq!(
        rows_of("{drop: [price]}").unwrap_err(),
        "unknown column `price`"
    );
}
