//! The steps that turn fields into rows, and rows into fields.

use anabranch_pipeline::quote;
use indexmap::IndexMap;
use itertools::Itertools;
use serde_json::json;

use super::aggregates::aggregate;
use crate::sql;
use crate::step::Step;
use crate::value::{Format, Kind, Value};

pub(super) fn normalise(step: &mut Step<'_>) {
    step.begin();
    let label = step.field_name(step.xml.get("typefield"));
    let mut rows = json!({});
    let mut made = IndexMap::<String, Value>::new();
    let mut sources = Vec::new();
    for tag in step.xml.all("fields/field") {
        let source = step.field(tag.get("name"));
        let name = step.field_name(tag.get("norm"));
        let first = made
            .entry(name.clone())
            .or_insert_with(|| source.1.with(""));
        first.may_be_empty |= source.1.may_be_empty;
        // Kettle would pass a value of another type on as it is, and a later step would fail on it.
        let column = step.column_for(&source, source.1.to(first.kind).sql);
        rows[quote::literal(tag.text("value").unwrap_or_default())][name] = column.clone().into();
        if column != source.0 {
            step.discard(&source.0);
        }
        sources.push(column);
    }
    step.emit("unpivot", json!({"label": label, "rows": rows}));
    step.rows.fields.retain(|name, _| !sources.contains(name));
    step.rows.put(&label, Value::new("", Kind::Text));
    made.into_iter()
        .for_each(|(name, value)| step.rows.put(&name, value));
}

pub(super) fn denormalise(step: &mut Step<'_>) {
    let xml = step.xml;
    step.begin();
    let (key_name, key) = step.field(xml.get("key_field"));
    let groups = step.fields("group/field/name");
    let mut kept = step.all_fields();
    kept.retain(|(name, _)| *name != key_name);
    let mut values = Vec::new();
    for tag in xml.all("fields/field") {
        let (source, value) = step.field(tag.get("field_name"));
        kept.retain(|(name, _)| *name != source);
        let kind = step.kind(tag.get("target_type")).unwrap_or(value.kind);
        let format = Format::of(tag);
        let value = match tag
            .text("target_null_string")
            .filter(|_| !step.file.is_hop())
        {
            Some(null) => value.with(sql::case(
                [(
                    format!(
                        "lower({}) <> {}",
                        value.text(),
                        sql::text(&null.to_lowercase())
                    ),
                    value.sql.clone(),
                )],
                None,
            )),
            None => value,
        };
        let value = value.clone().formatted(format.or(&value.format)).to(kind);
        let is_own = match tag
            .number("key_value")
            .filter(|_| key.kind == Kind::Integer)
        {
            // It may be spelt with the key's mask, as ` 1` or `007`.
            Some(number) => format!("{} = {number}", key.sql),
            None => format!(
                "{} = {}",
                sql::operand(&key.plain_text()),
                step.in_sql(tag.get("key_value"))
            ),
        };
        let result = match tag.code("target_aggregation_type").as_str() {
            "" | "-" => aggregate(step, "last_incl_null", &value, tag, Some(&is_own)),
            "count_all" => aggregate(step, "count_any", &value, tag, Some(&is_own)),
            "concat_comma" => Some(Value::new(
                format!("string_agg({}, ',') filter (where {is_own})", value.text()),
                Kind::Text,
            )),
            code @ ("sum" | "average" | "min" | "max") => {
                aggregate(step, code, &value, tag, Some(&is_own))
            }
            _ => None,
        };
        match result {
            Some(result) => values.push((step.field_name(tag.get("target_name")), result)),
            None => step.refuse_code(tag.get("target_aggregation_type"), ""),
        }
    }
    let columns = match groups.is_empty() {
        // No rows must give no row, which a key sees to.
        true => vec![step.column_for(
            &("all".to_owned(), Value::new("", Kind::Boolean)),
            "true".to_owned(),
        )],
        false => step.runs(&groups),
    };
    step.aggregate(&columns, &kept, values);
}

pub(super) fn flatten(step: &mut Step<'_>) {
    step.begin();
    let (source, value) = step.field(step.xml.get("field_name"));
    let mut kept = step.all_fields();
    kept.retain(|(name, _)| *name != source);
    let names = step
        .xml
        .all("fields/field/name")
        .into_iter()
        .map(|tag| step.field_name(tag))
        .collect_vec();
    let count = names.len().max(1);
    let before = step
        .temporary(
            "rows before",
            Value::new("row_number() over () - 1", Kind::Integer),
        )
        .sql;
    let chunk = step.column_for(
        &("chunk".to_owned(), Value::new("", Kind::Integer)),
        format!("{before} // {count}"),
    );
    let pick = |(name, place)| {
        (
            name,
            value.with(format!(
                "last_value({}) filter (where {before} % {count} = {place})",
                value.sql
            )),
        )
    };
    step.aggregate(
        &[chunk],
        &kept,
        names.into_iter().zip(0..).map(pick).collect(),
    );
}
