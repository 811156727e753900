//! JsonInput and JsonNormalizeInput.

use itertools::Itertools;
use serde_json::{Map, json};

use super::file_list::{describe_file, documents, names};
use crate::sql;
use crate::step::Step;
use crate::steps::parsing::{OnError, Parsed};
use crate::value::{Kind, Value};

pub(super) fn translate(step: &mut Step<'_>) {
    let xml = step.xml;
    xml.skip("doNotFailIfNoFile|includeNulls");
    let mut fields = step.parsed_fields();
    let file_field = xml.text_if("include", "include_field");
    names(step, &fields);
    let is_in_field = xml.is("IsInFields");
    let (document, file) = documents(step, xml.get("valueField"), None, file_field.is_some());

    match xml.code("type").as_str() {
        "jsonnormalizeinput" => take_from_records(step, &document, &mut fields),
        _ => take_side_by_side(step, &document, &mut fields),
    }
    // JSON spells a number in one way, whatever the field's mask.
    for field in fields.iter().filter(|field| field.kind.is_numeric()) {
        let text = field.prepared(&Value::new(sql::name(&field.name), Kind::Text).perhaps_empty());
        let by_mask = text.to(field.kind).sql;
        let number = format!("upper({})", text.sql);
        let direct = Value::new(number, Kind::Text).try_to(field.kind).sql;
        let is_number = format!(
            "matches({}, '-?[0-9]+([.][0-9]+)?([eE]-?[0-9]+)?')",
            text.sql
        );
        step.set(
            &field.name,
            Value::new(sql::case([(is_number, direct)], Some(&by_mask)), field.kind),
        );
    }
    step.parse_columns(&fields, OnError::Fail);
    step.apply_limit(xml.get("limit"));
    step.add_if_named(
        file_field,
        file.as_deref().unwrap_or("cast(null as text)"),
        Kind::Text,
    );
    step.add_if_named(
        xml.text_if("rownum", "rownum_field"),
        "row_number() over ()",
        Kind::Integer,
    );
    describe_file(step, file.as_deref().or(Some("cast(null as text)")));
    if !is_in_field {
        step.place_source();
    }
}

/// Gives a row for each record, with the value at each field's path within it.
fn take_from_records(step: &mut Step<'_>, document: &str, fields: &mut [Parsed<'_>]) {
    let xml = step.xml;
    xml.skip("beyondDepthBehavior");
    for (option, usual) in [("arrayHandling", "stringify"), ("ignoreMissingField", "y")] {
        if !["", usual].contains(&xml.code(option).as_str()) {
            step.refuse_code(xml.get(option), "");
        }
    }
    let separator = xml.text("fieldSeparator").unwrap_or(".");
    let path = xml.text("recordPath").unwrap_or("$");
    let records = sql::call("json_values", document, &[path]);
    let record = step.temporary_name("record");
    step.set(&record, Value::new(records, Kind::Text));
    step.explode(std::slice::from_ref(&record), None, false);
    for field in fields {
        let keys = field
            .tag
            .text("path")
            .unwrap_or(&field.name)
            .split(separator);
        let path = keys.map(|key| format!("[{}]", json!(key))).join("");
        let value = format!(
            "{}[1]",
            sql::call("json_values", &record, &[&format!("${path}")])
        );
        field.name = step.rows.free(&field.name);
        step.set(&field.name, Value::new(value, Kind::Text).perhaps_empty());
    }
}

/// Gives a row for each place in the lists that the fields' paths find.
fn take_side_by_side(step: &mut Step<'_>, document: &str, fields: &mut [Parsed<'_>]) {
    let keeps_places = step.xml.flag("defaultPathLeafToNull") != Some(false);
    for field in &mut *fields {
        let path = step.template(field.tag.get("path"));
        // A variable's `$[...]` is no path, so only one that has a parameter is taken with its
        // variables.
        let written = field.tag.text("path").unwrap_or_default().trim();
        let call = match written.rsplit_once('.') {
            _ if written.contains("${") => {
                format!("json_values({document}, {})", path.in_sql(step.draft))
            }
            Some((parent, key))
                if keeps_places
                    && !parent.ends_with('.')
                    && !key.contains(['[', ']', '*', '(', ')']) =>
            {
                sql::call("json_values", document, &[parent, key])
            }
            _ => sql::call("json_values", document, &[written]),
        };
        field.name = step.rows.free(&field.name);
        step.set(&field.name, Value::new(call, Kind::Text).perhaps_empty());
    }
    check_lists(step, fields);
    step.explode(
        &fields.iter().map(|field| field.name.clone()).collect_vec(),
        None,
        true,
    );
}

/// Kettle lays the lists side by side, and refuses those that do not fit.
fn check_lists(step: &mut Step<'_>, fields: &[Parsed<'_>]) {
    let lengths = fields
        .iter()
        .map(|field| format!("nullif(cardinality({}), 0)", sql::name(&field.name)))
        .collect_vec();
    let mut rules = Map::new();
    if lengths.len() > 1 {
        let all = lengths.join(", ");
        rules.insert(
            "each path finds as many values".to_owned(),
            format!("least({all}) is not distinct from greatest({all})").into(),
        );
    }
    if !step.xml.is("ignoreMissingPath") {
        let finds =
            |field: &Parsed<'_>| format!("array_any_value({}) is not null", sql::name(&field.name));
        rules.extend(fields.iter().map(|field| {
            (
                format!("{} is found", field.name.replace(',', " ")),
                finds(field).into(),
            )
        }));
    }
    if !rules.is_empty() {
        step.emit("check", json!({"rules": rules}));
    }
}
