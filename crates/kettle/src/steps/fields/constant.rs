//! The steps that give fields a fixed value, or that of another field.

use crate::step::Step;
use crate::value::{Format, Kind, Value};
use crate::xml::Tag;

pub(super) fn translate(step: &mut Step<'_>) {
    step.begin();
    add_constants(step, |format, _, _| format);
}

/// `printed` gives the format that a field goes on with.
pub(in crate::steps) fn add_constants(
    step: &mut Step<'_>,
    printed: fn(Format, Kind, Tag<'_>) -> Format,
) {
    for field in step.parsed_fields() {
        let like = Value::new("", field.kind).formatted(Format::of(field.tag));
        let value = match field.tag.is("set_empty_string") && field.kind == Kind::Text {
            true => Value::literal("", Kind::Text),
            false => step.constant(field.tag.get("nullif"), &like),
        };
        let length = field.tag.number("length").filter(|length| *length >= 0);
        step.add(
            &field.name,
            Value {
                length,
                ..value.formatted(printed(like.format, field.kind, field.tag))
            },
        );
    }
}

/// The `value` of `tag` in the type of the field `like`, read by the `mask` beside it or else by
/// the field's.
pub(super) fn replacement(
    step: &mut Step<'_>,
    tag: Tag<'_>,
    like: &Value,
    has_variables: bool,
) -> Value {
    let own = like.clone().formatted(Format::of(tag).or(&like.format));
    let given = tag.get("value");
    given.value();
    let value = match (tag.is("set_empty_string"), has_variables) {
        (true, _) if like.kind == Kind::Text => Value::literal("", Kind::Text),
        (true, _) => Value::null(like.kind),
        (_, true) => step.variable_constant(given, &own),
        _ => step.constant(given, &own),
    };
    Value {
        length: like.length,
        ..value.formatted(like.format.clone())
    }
}

pub(super) fn set_to_constant(step: &mut Step<'_>) {
    step.begin();
    let has_variables = step.xml.is("usevar");
    for tag in step.xml.all("fields/field") {
        let (name, old) = step.field(tag.get("name"));
        let new = replacement(step, tag, &old, has_variables);
        // A bare null would lose the column's type.
        let new = if new.is_null() {
            old.with(format!("nullif({0}, {0})", old.sql))
        } else {
            new
        };
        step.set(&name, new);
    }
}

pub(super) fn set_to_field(step: &mut Step<'_>) {
    step.begin();
    for tag in step.xml.all("fields/field") {
        let (name, old) = step.field(tag.get("name"));
        let (_, new) = step.field(tag.get("replaceby"));
        step.set(
            &name,
            Value {
                may_be_empty: new.may_be_empty,
                kind: new.kind,
                ..old.with(new.sql)
            },
        );
    }
}
