//! The rows that are written in the file itself.

use anabranch_pipeline::quote;
use itertools::Itertools;
use serde_json::{Map, Value as Json, json};

use crate::step::Step;
use crate::steps::fields::constant::add_constants;
use crate::value::{Format, Value};

pub(super) fn data_grid(step: &mut Step<'_>) {
    let fields = step.parsed_fields();
    let lines = step.xml.all("data/line");
    let mut values = fields
        .iter()
        .map(|field| Value::new("", field.kind).formatted(Format::of(field.tag)))
        .collect_vec();
    let rows = lines.iter().map(|line| {
        let items = line.all("item");
        // What stands beside the items, or in place of them, is no value.
        line.value();
        line.skip("item");
        let cells = fields
            .iter()
            .zip(&mut values)
            .enumerate()
            .map(|(index, (field, like))| {
                let text = items
                    .get(index)
                    .and_then(|item| item.value())
                    .filter(|text| Some(*text) != field.tag.text("field_null_if"));
                let is_empty = field.tag.is("set_empty_string") && field.kind.may_be_text();
                like.may_be_empty |= is_empty;
                match text.filter(|text| !text.trim_matches(' ').is_empty()) {
                    Some(text) => step
                        .parsed(text, like, items[index])
                        .map_or(Json::Null, |plain| quote::literal(&plain).into()),
                    None if is_empty => "".into(),
                    None => Json::Null,
                }
            });
        cells.collect_vec()
    });
    let rows = rows.collect_vec();
    let columns: Map<_, _> = fields
        .iter()
        .map(|field| (field.name.clone(), field.kind.column_type().into()))
        .collect();
    match columns.is_empty() {
        true => step.source("generate", json!({"rows": rows.len()})),
        false => step.source("rows", json!({"columns": columns, "values": rows})),
    }
    for ((field, value), column) in fields.iter().zip(values).zip(0..) {
        field.tag.skip("set_empty_string|field_null_if");
        let only = rows
            .iter()
            .exactly_one()
            .ok()
            .and_then(|row| row[column].as_str())
            .filter(|text| !text.contains("${"));
        let in_query = only.and_then(|text| Value::literal(text, field.kind).in_query);
        step.rows.put(
            &field.name,
            Value {
                length: field.tag.number("length").filter(|length| *length >= 0),
                in_query,
                ..value
            },
        );
    }
    step.rows.is_one_row = rows.len() == 1;
    step.place_source();
}

pub(super) fn row_generator(step: &mut Step<'_>) {
    step.refuse_option(
        step.xml.get("never_ending"),
        "give the pipeline a schedule with `anabranch job add --schedule`",
    );
    step.xml
        .skip("interval_in_ms|row_time_field|last_time_field");
    let rows = step.in_yaml(step.xml.get("limit"));
    if !rows.contains("${") && rows.trim().parse::<u64>().is_err() {
        step.refuse(
            step.xml.get("limit"),
            "has a limit that is no number of rows",
            "",
        );
    }
    step.source("generate", json!({"rows": rows.trim()}));
    step.rows.is_one_row = rows.trim() == "1";
    add_constants(step, |format, kind, tag| format.or_filled(kind, tag));
    step.place_source();
}
