//! JsonOutput.

use itertools::Itertools;
use serde_json::json;

use super::file_name;
use crate::sql;
use crate::step::Step;
use crate::value::{Kind, Value};

pub(super) fn translate(step: &mut Step<'_>) {
    let xml = step.xml;
    step.begin();
    let operation = xml.code("operation_type");
    let rows_per_block = step.fixed_number("nrRowsInBloc").filter(|rows| *rows > 0);
    let key = step.fixed(xml.get("jsonBloc"));
    let output = xml.get("outputValue");
    let members = xml.all("fields/field").into_iter().map(|tag| {
        let (name, value) = step.field(tag.get("name"));
        let is_native =
            value.kind.is_numeric() || matches!(value.kind, Kind::Boolean | Kind::Unknown);
        format!(
            "{}, {}",
            sql::text(tag.text("element").unwrap_or(&name)),
            if is_native { value.sql } else { value.text() }
        )
    });
    let members = members.collect_vec();
    if members.is_empty() {
        step.refuse(xml.get("fields"), "has no fields", "");
    }
    let list = format!("array_agg(named_struct({}))", members.join(", "));
    let document = format!(
        "to_json({})",
        if key.is_empty() {
            list
        } else {
            format!("named_struct({}, {list})", sql::text(&key))
        }
    );

    if matches!(operation.as_str(), "writetofile" | "both") {
        if rows_per_block.is_some() {
            step.refuse_option(
                xml.get("nrRowsInBloc"),
                "set it to 0, for one file with all rows",
            );
        }
        let mut options = json!({"path": file_name::of(step, None), "format": "csv", "quote": "none", "header": false});
        step.set_encoding(&mut options);
        step.write(|step| {
            step.aggregate(
                &[],
                &[],
                vec![("json".to_owned(), Value::new(&document, Kind::Text))],
            );
            options
        });
    }
    xml.skip("file|encoding|outputValue");
    if operation == "writetofile" {
        return;
    }
    // Without blocks they are all null, so only a step that takes every field misses those that are not known.
    let is_cut = step.rows.is_open && rows_per_block.is_none();
    let fields = match is_cut {
        true => step.rows.fields.clone().into_iter().collect(),
        false => step.all_fields(),
    };
    let name = step.field_name(output);
    let block = rows_per_block.map_or("0".to_owned(), |rows| {
        format!("(row_number() over () - 1) // {rows}")
    });
    let column = step.temporary_name("block");
    step.set(&column, Value::new(block, Kind::Integer));
    // Only a full block has its last row's fields beside it.
    let is_full = rows_per_block.map_or("false".to_owned(), |rows| format!("count(*) = {rows}"));
    let last = fields.into_iter().map(|(name, value)| {
        (
            name,
            value.with(sql::case(
                [(is_full.clone(), format!("last_value({})", value.sql))],
                None,
            )),
        )
    });
    step.aggregate(
        &[column],
        &[],
        last.chain([(name, Value::new(document, Kind::Text))])
            .collect(),
    );
    step.rows.is_cut = is_cut;
}
