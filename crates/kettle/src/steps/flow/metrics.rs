//! StepsMetrics: a row for each of some steps, with the numbers of rows that have passed it.

use itertools::Itertools;
use serde_json::json;

use crate::step::Step;
use crate::step::caller::Traffic;
use crate::steps::is_among;
use crate::stream::Stream;
use crate::value::{Kind, Value};

/// The steps that put each row that they get into a table.
const LOADERS: &str = "TableOutput PGBulkLoader OraBulkLoader MySQLBulkLoader";

pub(super) fn translate(step: &mut Step<'_>) {
    let xml = step.xml;
    step.take_all();
    step.differs(
        "counts the lines that are read and written, and those that a query gives or a table takes, all for copy 0; \
        its other numbers are null",
    );
    let mut streams = Vec::new();
    for tag in xml.all("steps|transforms/step|transform") {
        tag.skip("stepRequired|transformRequired");
        let name = tag.text("name").unwrap_or_default();
        let is_first_copy = tag.number("copyNr").unwrap_or(0) == 0;
        if let Some(traffic) = step.watched.get(name).filter(|_| is_first_copy).cloned() {
            streams.push(step.aside(Stream::default(), |step| describe(step, name, &traffic)));
        }
    }
    if streams.is_empty() {
        return step.refuse(xml.get("type"), "names no step that runs", "");
    }
    step.waits_for_ends();
    step.begin_with(streams);
}

/// Makes the row for the step of this `name`.
fn describe(step: &mut Step<'_>, name: &str, traffic: &Traffic) {
    step.source("generate", json!({"rows": 1}));
    let read = count(step, &traffic.read);
    let written = count(step, &traffic.written);
    let unknown = Value::null(Kind::Integer);
    let only_for = |kinds, value: &Value| match is_among(kinds, &traffic.kind) {
        true => value.clone(),
        false => unknown.clone(),
    };
    let first = traffic
        .written
        .get(..1)
        .filter(|_| is_among("TableInput", &traffic.kind));
    let input = first.map_or(unknown.clone(), |first| count(step, first));
    let values = [
        (
            "stepnamefield|transformnamefield",
            Value::literal(name, Kind::Text),
        ),
        (
            "stepidfield|transformidfield",
            Value::literal(&traffic.kind, Kind::Text),
        ),
        ("steplinesinputfield|transformlinesinputfield", input),
        (
            "steplinesoutputfield|transformlinesoutputfield",
            only_for(LOADERS, &written),
        ),
        ("steplinesreadfield|transformlinesreadfield", read),
        (
            "steplinesupdatedfield|transformlinesupdatedfield",
            unknown.clone(),
        ),
        (
            "steplineswrittentfield|transformlineswrittentfield",
            written,
        ),
        (
            "steplineserrorsfield|transformlineserrorsfield",
            unknown.clone(),
        ),
        ("stepsecondsfield|transformsecondsfield", unknown.clone()),
    ];
    let named = values
        .into_iter()
        .filter_map(|(option, value)| Some((step.xml.text(option)?.to_owned(), value)));
    let fields = named.collect();
    step.select(fields);
}

/// The number of rows in all of the `streams`.
fn count(step: &mut Step<'_>, streams: &[Stream]) -> Value {
    let counts = streams
        .iter()
        .filter(|rows| rows.from.is_some())
        .map(|rows| {
            let column = step.temporary_name("rows");
            let counted = step.aside(rows.clone(), |step| {
                step.aggregate(
                    &[],
                    &[],
                    vec![(column.clone(), Value::new("count(*)", Kind::Integer))],
                );
            });
            step.emit_with("join", json!({"type": "cross"}), &[&counted]);
            step.rows.put(&column, Value::new("", Kind::Integer));
            column
        });
    let sum = counts.pad_using(1, |_| "0".to_owned()).join(" + ");
    Value::new(sum, Kind::Integer)
}
