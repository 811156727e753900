//! GroupBy and MemoryGroupBy.

use itertools::Itertools;
use serde_json::{Map, json};

use super::aggregates::{aggregate, is_running, running};
use crate::sql;
use crate::step::{Field, Step};
use crate::value::{Kind, Value};
use crate::xml::Tag;

/// Where Kettle would keep rows on disk.
const SPILLING: &str = "directory|prefix";

pub(super) fn of_neighbours(step: &mut Step<'_>) {
    let xml = step.xml;
    xml.skip(SPILLING);
    step.begin();
    let keys = group_fields(step);
    let columns = step.runs(&keys);
    // Only Hop heeds it.
    let is_ignored = xml
        .text_if("ignore_aggregate", "field_ignore")
        .filter(|_| step.file.is_hop());
    let filter =
        is_ignored.map(|_| sql::not(&step.field(xml.get("field_ignore")).1.to(Kind::Boolean).sql));
    let number = xml
        .text_if("add_linenr", "linenr_fieldname")
        .map(|_| step.field_name(xml.get("linenr_fieldname")));
    if !xml.is("all_rows") {
        let has_count = xml
            .all("fields/field")
            .iter()
            .any(|tag| tag.code("type").starts_with("count"));
        let gives_row = xml
            .flag("give_back_row")
            .unwrap_or(has_count && !step.file.is_hop());
        return reduce(step, &keys, &columns, filter.as_deref(), gives_row);
    }
    xml.skip("give_back_row");
    beside_each_row(step, &columns, filter.as_deref());
    let line = Value::new(
        format!("row_number() {}", Step::over(&columns, "")),
        Kind::Integer,
    );
    number
        .iter()
        .for_each(|name| drop(step.add(name, line.clone())));
}

pub(super) fn in_memory(step: &mut Step<'_>) {
    step.xml.skip(SPILLING);
    step.begin();
    let keys = group_fields(step);
    let columns = step.groups(&keys);
    reduce(step, &keys, &columns, None, step.xml.is("give_back_row"));
}

/// One that is listed twice counts once.
fn group_fields(step: &mut Step<'_>) -> Vec<Field> {
    let keys = step.fields("group/field/name").into_iter();
    keys.unique_by(|(name, _)| name.clone()).collect()
}

fn subject(step: &mut Step<'_>, tag: Tag<'_>) -> Value {
    tag.skip("subject|valuefield|orderfield");
    if tag.code("type") == "count_any" {
        Value::default()
    } else {
        step.field(tag.get("subject")).1
    }
}

/// The aggregate of the whole group that `tag` describes.
fn whole(step: &mut Step<'_>, tag: Tag<'_>, filter: Option<&str>) -> Field {
    let name = step.field_name(tag.get("aggregate"));
    let subject = subject(step, tag);
    let code = tag.code("type");
    let value = match aggregate(step, &code, &subject, tag.get("valuefield"), filter) {
        Some(value)
            if value.kind.is_numeric()
                && step.scope.setting("AGGREGATION_ALL_NULLS_ARE_ZERO") == Some("Y") =>
        {
            value.with(format!("coalesce({}, 0)", value.sql))
        }
        Some(value) => value,
        None if is_running(&code) => Value::null(Kind::Number),
        None => {
            step.refuse_code(tag.get("type"), "write it as SQL in an `aggregate`");
            Value::default()
        }
    };
    (name, value)
}

/// One row for each group. If there are no rows and the step `gives_row`, it gives one of nulls and
/// zero counts.
fn reduce(
    step: &mut Step<'_>,
    keys: &[Field],
    columns: &[String],
    filter: Option<&str>,
    gives_row: bool,
) {
    let mut values = step
        .xml
        .all("fields/field")
        .into_iter()
        .map(|tag| whole(step, tag, filter))
        .collect_vec();
    if keys.is_empty() == gives_row && !(keys.is_empty() && values.is_empty()) {
        return step.aggregate(columns, keys, values);
    }
    let count = step.temporary_name("rows");
    let groups = (!keys.is_empty())
        .then(|| step.branch(|step| step.aggregate(columns, keys, values.clone())));
    values.push((count.clone(), Value::new("count(*)", Kind::Integer)));
    step.aggregate(&[], &[], values);
    step.emit(
        "filter",
        format!(
            "{count} {} 0",
            if gives_row && groups.is_some() {
                "="
            } else {
                ">"
            }
        )
        .into(),
    );
    step.tidy();
    groups
        .into_iter()
        .for_each(|groups| step.merge_by_name(vec![groups, step.rows.clone()]));
}

fn beside_each_row(step: &mut Step<'_>, columns: &[String], filter: Option<&str>) {
    let tags = step.xml.all("fields/field");
    let wholes = tags
        .iter()
        .filter(|tag| !is_running(&tag.code("type")))
        .map(|tag| whole(step, *tag, filter).1)
        .collect_vec();
    let wholes = wholes
        .into_iter()
        .map(|value| (step.temporary_name("total"), value))
        .collect_vec();
    if !wholes.is_empty() {
        let one = ("all".to_owned(), Value::new("", Kind::Boolean));
        let by = if columns.is_empty() {
            vec![step.column_for(&one, "true".to_owned())]
        } else {
            columns.to_vec()
        };
        let kept = by
            .iter()
            .filter_map(|name| step.rows.field(name))
            .collect_vec();
        let groups = step.branch(|step| step.aggregate(&by, &kept, wholes.clone()));
        let values: Map<_, _> = wholes
            .iter()
            .map(|(name, _)| (name.clone(), name.clone().into()))
            .collect();
        step.emit_with(
            "lookup",
            json!({"on": by, "nulls_match": true, "values": values, "pick": "first"}),
            &[&groups],
        );
        wholes
            .iter()
            .for_each(|(name, value)| step.rows.put(name, value.clone()));
    }
    let mut wholes = wholes.into_iter();
    for tag in tags {
        let name = step.field_name(tag.get("aggregate"));
        let code = tag.code("type");
        let value = if is_running(&code) {
            let subject = subject(step, tag);
            let subject = filter.map_or(subject.clone(), |filter| {
                subject.with(sql::case([(filter.to_owned(), subject.sql.clone())], None))
            });
            running(step, &code, &subject, tag.get("valuefield"), columns)
        } else {
            wholes.next().map(|(column, value)| value.with(column))
        };
        match value {
            Some(value) => drop(step.add(&name, value)),
            None => step.refuse_code(tag.get("valuefield"), "give the number of rows"),
        }
    }
}
