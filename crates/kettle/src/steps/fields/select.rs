//! SelectValues, which chooses, removes and converts fields.

use itertools::Itertools;

use crate::sql;
use crate::step::{Fault, Field, Step};
use crate::steps::parsing::{UNREADABLE, fails};
use crate::stream::Stream;
use crate::value::{Format, Value};
use crate::xml::Tag;

/// Translates the step's three tabs, each of which sees what the one before has done.
pub(super) fn translate(step: &mut Step<'_>) {
    step.begin();
    choose(step);
    let removed = step
        .fields("fields/remove/name")
        .into_iter()
        .map(|(name, _)| name)
        .collect_vec();
    step.remove(&removed);
    convert(step);
}

fn new_name(step: &mut Step<'_>, tag: Tag<'_>, old: &str) -> String {
    tag.text("rename")
        .map_or_else(|| old.to_owned(), |_| step.field_name(tag.get("rename")))
}

fn with_length(value: Value, tag: Tag<'_>) -> Value {
    match tag.number("length") {
        None | Some(-2) => value,
        length => Value {
            length: length.filter(|length| *length >= 0),
            ..value
        },
    }
}

fn choose(step: &mut Step<'_>) {
    let tags = step.xml.all("fields/field");
    let keeps_others = step.xml.is("fields/select_unspecified");
    if tags.is_empty() {
        return;
    }
    let sources = tags
        .iter()
        .map(|tag| step.field(tag.get("name")))
        .collect_vec();
    let chosen = sources
        .iter()
        .zip(&tags)
        .map(|((name, value), tag)| (new_name(step, *tag, name), with_length(value.clone(), *tag)));
    let mut chosen = chosen.collect_vec();
    if keeps_others {
        let others = step
            .all_fields()
            .into_iter()
            .filter(|(name, _)| !sources.iter().any(|(source, _)| source == name));
        chosen.extend(others.sorted_by(|a, b| a.0.cmp(&b.0)));
    }
    step.select(with_distinct_names(chosen));
}

/// As in Kettle, a name that is taken gets a number.
fn with_distinct_names(fields: Vec<Field>) -> Vec<Field> {
    let mut names = Stream::default();
    let fields = fields.into_iter().map(|(name, value)| {
        let name = names.free(&name);
        names.put(&name, Value::default());
        (name, value)
    });
    fields.collect()
}

fn convert(step: &mut Step<'_>) {
    let mut values = Vec::new();
    let mut renames = Vec::new();
    let mut failures = Vec::new();
    for tag in step.xml.all("fields/meta") {
        let (name, old) = step.field(tag.get("name"));
        let format = Format::of(tag).or(&old.format);
        let kind = step.kind(tag.get("type")).unwrap_or(old.kind);
        step.check_locale(
            tag.get("date_format_locale"),
            [format.mask.as_str()].into_iter(),
        );
        tag.skip("date_format_lenient|lenient_string_to_number");
        if ["", "utf-8"].contains(&tag.code("encoding").as_str())
            || ![kind, old.kind].contains(&crate::value::Kind::Binary)
        {
            tag.skip("encoding");
        }
        let old = Value {
            lazy: old
                .lazy
                .clone()
                .filter(|_| tag.code("storage_type") != "normal"),
            ..old.formatted(format)
        };
        let zone = tag
            .text("date_format_timezone")
            .filter(|zone| !["UTC", "GMT"].contains(zone));
        let new = match zone.map(sql::text) {
            Some(zone) if kind.is_time() && old.kind.may_be_text() => {
                let local = old.to(kind);
                local.with(format!("as_timestamp({} at time zone {zone})", local.sql))
            }
            Some(zone) if old.kind.is_time() && kind.may_be_text() => old
                .with(format!(
                    "to_local_time({} at time zone 'UTC' at time zone {zone})",
                    old.sql
                ))
                .to(kind),
            _ => old.to(kind),
        };
        if old.try_to(kind).sql != old.to(kind).sql {
            failures.push((fails(&old, kind), sql::text(&name)));
        }
        renames.push((name.clone(), new_name(step, tag, &name)));
        values.push((name, with_length(new, tag)));
    }
    if step.has_error_hop() {
        let any = Some(failures.iter().map(|(condition, _)| condition).join(" or "))
            .filter(|any| !any.is_empty());
        step.reject(
            any.unwrap_or_else(|| "false".to_owned()),
            Fault::new(UNREADABLE, sql::case(failures, Some("''")), "SELECT001"),
        );
    }
    let renames = values
        .into_iter()
        .zip(renames)
        .map(|((name, value), (_, new))| ((name.clone(), step.set(&name, value)), new));
    let renames = renames.collect();
    step.rename(renames);
}
