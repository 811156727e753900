//! The steps that replace nulls, or make them.

use itertools::Itertools;
use serde_json::Map;

use super::constant::replacement;
use crate::sql;
use crate::step::Step;
use crate::value::{Format, Kind, Value};

pub(super) fn coalesce(step: &mut Step<'_>) {
    step.begin();
    let skips_empty = step.xml.is("empty_is_null");
    let mut results = Vec::new();
    let mut removed = Vec::new();
    for tag in step.xml.all("fields/field") {
        let name = step.field_name(tag.get("name"));
        let list = tag.get("input");
        let inputs = list
            .value()
            .unwrap_or_default()
            .split(',')
            .map(|name| step.field_called(name.trim(), list))
            .collect_vec();
        let common = inputs
            .iter()
            .map(|(_, value)| value.kind)
            .reduce(Kind::common)
            .unwrap_or_default();
        let kind = step.kind(tag.get("type")).unwrap_or(common);
        let values = inputs
            .iter()
            .map(|(_, value)| {
                if skips_empty {
                    value.or_null()
                } else {
                    value.clone()
                }
                .to(kind)
            })
            .collect_vec();
        let sql = format!(
            "coalesce({})",
            values.iter().map(|value| &value.sql).join(", ")
        );
        results.push((
            name,
            Value {
                may_be_empty: values.iter().any(|value| value.may_be_empty),
                ..Value::new(sql, kind)
            },
        ));
        removed.extend(
            inputs
                .into_iter()
                .map(|(name, _)| name)
                .filter(|_| tag.is("remove")),
        );
    }
    removed.retain(|input| {
        !results
            .iter()
            .any(|(name, _)| name.eq_ignore_ascii_case(input))
    });
    step.set_together(results);
    removed.iter().for_each(|name| step.discard(name));
}

fn or_else(old: &Value, default: &Value) -> Value {
    if default.is_null() {
        return old.clone();
    }
    Value {
        may_be_empty: default.may_be_empty,
        ..old.with(format!("coalesce({}, {})", old.or_null().sql, default.sql))
    }
}

pub(super) fn if_null(step: &mut Step<'_>) {
    let xml = step.xml;
    step.begin();
    let by_field = xml.is("selectFields");
    let by_type = xml.is("selectValuesType");
    xml.skip("fields|valuetypes|replaceAllByValue|replaceAllMask|setEmptyStringAll");
    if by_field {
        for tag in xml.all("fields/field") {
            let (name, old) = step.field(tag.get("name"));
            let default = replacement(step, tag, &old, true);
            step.set(&name, or_else(&old, &default));
        }
        return;
    }
    let kinds = [
        Kind::Text,
        Kind::Integer,
        Kind::Number,
        Kind::BigNumber,
        Kind::Date,
        Kind::Timestamp,
        Kind::Boolean,
    ];
    let default = |step: &mut Step<'_>, like: &Value| {
        if by_type {
            let is_for = |tag: &crate::xml::Tag<'_>| {
                Kind::named(&tag.code("name"))
                    .is_some_and(|kind| kind.column_type() == like.kind.column_type())
            };
            return xml
                .all("valuetypes/valuetype")
                .into_iter()
                .find(is_for)
                .map(|tag| replacement(step, tag, like, true));
        }
        let mask = xml
            .text("replaceAllMask")
            .filter(|_| like.kind.is_time())
            .unwrap_or_default()
            .to_owned();
        let text = step.template(xml.get("replaceAllByValue"));
        let format = Format {
            mask,
            ..Format::default()
        }
        .or(&like.format);
        // Kettle reads the text only when it meets a null, so it need not fit every type.
        let fits = text
            .plain()
            .is_none_or(|text| text.is_empty() || like.kind.parse(&text, &format).is_ok());
        match xml.is("setEmptyStringAll") {
            true => (like.kind == Kind::Text).then(|| Value::literal("", Kind::Text)),
            false if fits => Some(step.constant_from(
                &text,
                &like.clone().formatted(format),
                xml.get("replaceAllByValue"),
            )),
            false => {
                step.differs("leaves a null where its text does not fit the field's type, and Kettle would fail");
                None
            }
        }
    };
    if !step.rows.is_open
        && step
            .rows
            .fields
            .values()
            .all(|value| value.kind != Kind::Unknown)
    {
        for (name, old) in step.rows.fields.clone() {
            default(step, &old)
                .into_iter()
                .for_each(|default| drop(step.set(&name, or_else(&old, &default))));
        }
        return;
    }
    let mut entries = Map::new();
    for kind in kinds {
        let Some(default) =
            default(step, &Value::new("", kind)).filter(|default| !default.is_null())
        else {
            continue;
        };
        let old = Value {
            may_be_empty: kind == Kind::Text,
            ..Value::new("value", kind)
        };
        let types: &[&str] = match kind {
            Kind::Integer => &["int", "bigint"],
            // Kettle reads most of a database's decimals as Numbers.
            Kind::Number => &["double", "decimal"],
            Kind::BigNumber => &["decimal"],
            Kind::Date | Kind::Timestamp => &["date", "timestamp", "timestamptz"],
            _ => &[kind.column_type()],
        };
        let typed = default.with(format!("java_as_type_of(value, {})", default.sql));
        let new = or_else(
            &old,
            if types.len() > 1 || kind == Kind::BigNumber {
                &typed
            } else {
                &default
            },
        );
        entries.extend(
            types
                .iter()
                .map(|name| ((*name).to_owned(), new.sql.clone().into())),
        );
    }
    step.emit("derive_each", entries.into());
    step.rows.forget_order();
}

pub(super) fn null_if(step: &mut Step<'_>) {
    step.begin();
    for tag in step.xml.all("fields/field") {
        let (name, old) = step.field(tag.get("name"));
        let marker = step.constant(tag.get("value"), &old);
        let new = match old.key() {
            _ if marker.is_null() => old.or_null(),
            key if key == old.sql => old.with(format!("nullif({key}, {})", marker.sql)),
            key => old.with(sql::case(
                [(
                    format!("{key} <> {}", old.comparable(&marker)),
                    old.sql.clone(),
                )],
                None,
            )),
        };
        step.set(&name, new);
    }
}
