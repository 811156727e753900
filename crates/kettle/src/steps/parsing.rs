//! Turns texts into a step's fields, as the steps that read or cut text do.

use itertools::Itertools;

use crate::sql;
use crate::step::{Fault, Step};
use crate::value::{Format, Kind, Value};
use crate::xml::Tag;

/// A field that is made from a text.
pub(super) struct Parsed<'a> {
    pub name: String,
    pub kind: Kind,
    pub tag: Tag<'a>,
    /// The text that stands for null.
    pub null_if: Option<&'a str>,
}

/// What a text does that is no value of its field's type.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum OnError {
    Fail,
    /// The value becomes null, and [`Step::parse_columns`] returns which fields did.
    Note,
}

impl<'a> Parsed<'a> {
    /// The text after its null marker, its default and its trimming, with the format to read it by.
    pub fn prepared(&self, raw: &Value) -> Value {
        if !raw.kind.may_be_text() {
            self.tag.skip("ifnull|trim_type|trimtype");
            return raw.clone().formatted(Format::of(self.tag));
        }
        let text = match self.null_if {
            Some(marker) => {
                let is_marker = format!(
                    "lower(rtrim({})) = {}",
                    raw.sql,
                    sql::text(&marker.trim_end().to_lowercase())
                );
                sql::case([(is_marker, "null".to_owned())], Some(&raw.sql))
            }
            None => raw.sql.clone(),
        };
        let text = match self.tag.text("ifnull") {
            Some(default) => format!(
                "coalesce({}, {})",
                raw.with(text).or_null().sql,
                sql::text(default)
            ),
            None => text,
        };
        let trimmed = sql::trimmed(&text, &self.tag.code("trim_type|trimtype"));
        Value {
            may_be_empty: raw.may_be_empty || trimmed != text,
            ..Value::new(trimmed, raw.kind)
        }
        .formatted(Format::of(self.tag))
    }

    /// The field's value from the text that [`Self::prepared`] gave.
    pub fn value(&self, text: &Value, on_error: OnError) -> Value {
        let value = if on_error == OnError::Fail {
            text.to(self.kind)
        } else {
            text.try_to(self.kind)
        };
        let value = if self.kind == Kind::Text {
            value.or_null()
        } else {
            value
        };
        let length = self.tag.number("length").filter(|length| *length >= 0);
        Value {
            length,
            ..value.formatted(text.format.clone().or_filled(self.kind, self.tag))
        }
    }
}

impl<'a> Step<'a> {
    /// The fields at `fields/field`. One whose name is taken gets a number.
    pub(super) fn parsed_fields(&mut self) -> Vec<Parsed<'a>> {
        let mut names = crate::stream::Stream::default();
        let fields = self.xml.all("fields/field").into_iter().map(|tag| {
            let name = names.free(&self.field_name(tag.get("name")));
            names.put(&name, Value::default());
            let kind = self.kind(tag.get("type")).unwrap_or(Kind::Text);
            if let Err(why) = kind.check(&Format::of(tag)) {
                self.refuse(
                    tag.get("format"),
                    &format!("has a mask that cannot be used: {why}"),
                    "",
                );
            }
            Parsed {
                name,
                kind,
                tag,
                null_if: tag.text("nullif"),
            }
        });
        fields.collect()
    }

    /// Replaces the columns of `fields` with their values. Returns the names of those that failed,
    /// joined by tabs.
    pub(super) fn parse_columns(
        &mut self,
        fields: &[Parsed<'_>],
        on_error: OnError,
    ) -> Option<Value> {
        let raw = |field: &Parsed<'_>| {
            self.rows
                .field(&field.name)
                .map(|(_, value)| value)
                .unwrap_or_default()
        };
        let texts = fields
            .iter()
            .map(|field| field.prepared(&raw(field)))
            .collect_vec();
        let fallible = fields
            .iter()
            .zip(&texts)
            .filter(|(field, text)| text.try_to(field.kind).sql != text.to(field.kind).sql);
        let failures = fallible
            .map(|(field, text)| {
                sql::case([(fails(text, field.kind), sql::text(&field.name))], None)
            })
            .join(", ");
        let failed = (on_error == OnError::Note).then(|| {
            let names = if failures.is_empty() {
                Value::null(Kind::Text).sql
            } else {
                format!("nullif(concat_ws(chr(9), {failures}), '')")
            };
            self.temporary("failed", Value::new(names, Kind::Text))
        });
        for (field, text) in fields.iter().zip(&texts) {
            let value = self.set(&field.name, field.value(text, on_error));
            if field.tag.is("repeat") {
                let seen = Value::new(
                    format!("count({}) over (rows unbounded preceding)", value.sql),
                    Kind::Integer,
                );
                let seen = self.temporary("values seen", seen);
                self.set(
                    &field.name,
                    value.with(format!(
                        "first_value({}) over (partition by {})",
                        value.sql, seen.sql
                    )),
                );
            }
        }
        failed
    }

    /// Parses `fields`. The rows that fail go over the error hop if there is one.
    pub(super) fn parse_or_reject(&mut self, fields: &[Parsed<'_>], code: &str) {
        let on_error = if self.has_error_hop() {
            OnError::Note
        } else {
            OnError::Fail
        };
        if let Some(failed) = self.parse_columns(fields, on_error) {
            let fault = Fault::new(
                UNREADABLE,
                format!("replace({}, chr(9), ', ')", failed.sql),
                code,
            );
            self.reject(format!("{} is not null", failed.sql), fault);
        }
    }
}

pub(super) const UNREADABLE: &str = "a value cannot be converted to its field's type";

/// SQL that is true where `value` cannot be converted.
pub(super) fn fails(value: &Value, kind: Kind) -> String {
    let is_given = if value.kind == Kind::Text {
        format!("btrim({}) <> ''", value.sql)
    } else {
        format!("{} is not null", value.operand())
    };
    format!("{is_given} and {} is null", value.try_to(kind).operand())
}
