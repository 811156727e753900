//! Turns fields into the cells of a line of text, for TextFileOutput and ConcatFields.

use itertools::Itertools;

use crate::sql;
use crate::step::{Field, Step};
use crate::value::{Format, Kind, Value};
use crate::xml::Tag;

/// When a cell is put between enclosures.
pub(super) struct Enclosure {
    pub mark: String,
    pub separator: String,
    pub is_forced: bool,
    /// Whether a cell that holds the separator or the enclosure gets it.
    pub is_where_needed: bool,
    /// Hop encloses nothing else.
    is_for_texts: bool,
}

impl Enclosure {
    pub fn of(step: &mut Step<'_>) -> Self {
        let xml = step.xml;
        let mark = step.fixed(xml.get("enclosure"));
        let separator = step.fixed(xml.get("separator"));
        let is_forced = xml.is("enclosure_forced|force_enclosure");
        let is_padded = xml.is("file/pad");
        Self {
            is_forced: is_forced && !is_padded && !mark.is_empty(),
            is_where_needed: xml.flag("enclosure_fix_disabled") == Some(false) && !mark.is_empty(),
            is_for_texts: step.file.is_hop(),
            mark,
            separator,
        }
    }

    /// `cell` must be null where it is empty. A forced enclosure is for texts alone.
    pub fn around(&self, cell: &str, kind: Kind) -> String {
        let [mark, separator] = [&self.mark, &self.separator].map(|text| sql::text(text));
        let enclosed = format!(
            "{mark} || replace({cell}, {mark}, {}) || {mark}",
            sql::text(&self.mark.repeat(2))
        );
        let needs = [&mark]
            .into_iter()
            .chain((!self.separator.is_empty()).then_some(&separator));
        match (
            self.is_forced && kind.may_be_text(),
            self.is_where_needed && (kind.may_be_text() || !self.is_for_texts),
        ) {
            (true, _) => enclosed,
            (_, true) => sql::case(
                [(
                    needs
                        .map(|it| format!("contains({cell}, {it})"))
                        .join(" or "),
                    enclosed,
                )],
                Some(cell),
            ),
            _ => cell.to_owned(),
        }
    }

    /// Encloses a name in the header.
    pub fn around_name(&self, name: &str, kind: Kind) -> String {
        let is_needed = name.contains(&self.mark)
            || !self.separator.is_empty() && name.contains(&self.separator);
        match self.is_forced && kind.may_be_text() || self.is_where_needed && is_needed {
            true => format!(
                "{0}{1}{0}",
                self.mark,
                name.replace(&self.mark, &self.mark.repeat(2))
            ),
            false => name.to_owned(),
        }
    }
}

impl Step<'_> {
    /// The fields at `fields/field`, or else all, each as SQL for its text. They keep the type that
    /// they had.
    pub(super) fn cells(&mut self) -> Vec<Field> {
        let listed = self.xml.all("fields/field");
        let is_plain = self.xml.is("file/fast_dump");
        // A file's cells are filled to their lengths whatever `pad` says. Hop's ConcatFields heeds neither
        // the format nor the length of a cell.
        let has_formats = !self.file.is_hop() || self.xml.code("type") != "concatfields";
        let cell = |step: &mut Self, (name, value): Field, tag: Option<Tag<'_>>| {
            let (format, length, trim) = match tag {
                Some(tag) => {
                    let own = Some(Format::of(tag)).filter(|_| has_formats);
                    let own = own.unwrap_or_else(|| value.format.clone());
                    let mask = if own.mask.is_empty() {
                        value.format.mask.clone()
                    } else {
                        own.mask.clone()
                    };
                    (
                        Format { mask, ..own },
                        tag.number("length"),
                        tag.code("trim_type"),
                    )
                }
                None => (
                    value.format.clone(),
                    value.length.filter(|_| value.kind == Kind::Text),
                    String::new(),
                ),
            };
            // A mask of zeros may already fill a number's cell.
            let least = format
                .mask
                .split(';')
                .next()
                .unwrap_or_default()
                .matches(['0', ' '])
                .count() as i64;
            let length = length.filter(|length| {
                !value.kind.is_numeric() || *length > least || !trim.is_empty() && trim != "none"
            });
            let original = step.original_text(&value, tag);
            let mut text = value.clone().formatted(format).text();
            if let Some(tag) = tag.filter(|_| value.kind == Kind::Unknown) {
                // The type that the step was set up with is all that is known of a database's
                // column.
                let kind = Kind::named(&tag.code("type")).unwrap_or_default();
                return (
                    name,
                    step.padded(
                        Value::new(text, kind),
                        length.filter(|_| has_formats),
                        &trim,
                        Some(tag),
                    ),
                );
            }
            tag.iter().for_each(|tag| tag.skip("type"));
            if is_plain {
                text = value.plain_text();
            }
            let text = original.unwrap_or(text);
            let text = Value {
                may_be_empty: value.may_be_empty,
                ..Value::new(text, value.kind)
            };
            (
                name,
                step.padded(
                    text,
                    length.filter(|_| has_formats && !is_plain),
                    if is_plain { "" } else { &trim },
                    tag,
                ),
            )
        };
        if listed.is_empty() {
            return self
                .all_fields()
                .into_iter()
                .map(|field| cell(self, field, None))
                .collect();
        }
        let cells = listed.into_iter().map(|tag| {
            let field = self.field(tag.get("name"));
            cell(self, field, Some(tag))
        });
        cells.collect()
    }

    fn padded(
        &mut self,
        text: Value,
        length: Option<i64>,
        trim: &str,
        tag: Option<Tag<'_>>,
    ) -> Value {
        let trimmed = sql::trimmed(&text.sql, trim);
        let may_be_empty = text.may_be_empty || trimmed != text.sql && text.kind.may_be_text();
        let cell = Value {
            may_be_empty,
            ..text.with(trimmed)
        }
        .or_null()
        .sql;
        let cell = match length {
            Some(length @ 0..) if text.kind == Kind::Text => format!("rpad({cell}, {length})"),
            Some(length @ 1..) => format!("rpad({cell}, greatest({length}, length({cell})))"),
            _ => cell,
        };
        let null = tag.and_then(|tag| tag.text("nullif"));
        Value::new(
            null.map_or(cell.clone(), |null| {
                format!("coalesce({cell}, {})", sql::text(null))
            }),
            text.kind,
        )
    }
}

/// The cells with `separator` between them. A null one is empty.
pub(super) fn joined(cells: impl IntoIterator<Item = String>, separator: &str) -> String {
    let separator = if separator.is_empty() {
        String::new()
    } else {
        format!(", {}", sql::text(separator))
    };
    format!(
        "concat({})",
        cells.into_iter().join(&format!("{separator}, "))
    )
}
