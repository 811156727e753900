//! Lazy conversion. Kettle then keeps a field as the text that it has read, and writes that text again
//! if the target's format is the same. Here a column beside the field carries the text.

use std::rc::Rc;

use serde_json::json;

use super::Step;
use crate::sql;
use crate::stream::Stream;
use crate::value::{Format, Kind, Origin, Value};
use crate::xml::Tag;

/// The verbs whose output has each column of their first input, whatever its name.
const KEEPING: &str = "check derive derive_each distinct drop explode filter limit lookup partition query rename \
    request route runs script select sort";

fn size_of(field: Tag<'_>) -> [i64; 2] {
    ["length", "precision"].map(|it| field.number(it).unwrap_or(-1))
}

fn trims(field: Tag<'_>) -> bool {
    field.get("trim_type").is_set()
}

impl Step<'_> {
    /// Keeps the text of the `field` that is called `name`, which is about to be converted, if a step below
    /// has asked for it.
    pub fn keep_original(&mut self, name: &str, field: Tag<'_>, kind: Kind) -> Rc<Origin> {
        let origin = Origin {
            key: (self.name.clone(), name.to_owned()),
            format: Format::of(field).or_filled(kind, field),
            size: size_of(field),
            trims: trims(field),
            encoding: self.xml.code("encoding"),
        };
        if self.draft.wanted_originals.contains(&origin.key) {
            self.pending.insert(origin.column(), sql::name(name));
            self.rows.originals.push(origin.column());
        }
        Rc::new(origin)
    }

    /// The text that was read for `value`, if a TextFileOutput with this `field` writes that.
    pub fn original_text(&mut self, value: &Value, field: Option<Tag<'_>>) -> Option<String> {
        let origin = value
            .lazy
            .as_ref()
            .filter(|_| self.xml.code("type") == "textfileoutput")?;
        let own_encoding = self.xml.code("encoding");
        let format = field.map_or(value.format.clone(), |field| {
            let own = Format::of(field);
            let mask = if own.mask.is_empty() {
                value.format.mask.clone()
            } else {
                own.mask.clone()
            };
            Format { mask, ..own }
        });
        let size = field.map_or(origin.size, size_of);
        let is_same_encoding = own_encoding.is_empty() || own_encoding == origin.encoding;
        let is_same_format = match value.kind {
            Kind::Text => size[0] < 0 && own_encoding.is_empty() && origin.encoding.is_empty(),
            kind if kind.is_numeric() => size == origin.size && format.is_like(&origin.format),
            kind => !kind.is_time() || format.mask == origin.format.mask,
        };
        let is_untouched = !field.map_or(origin.trims, trims) && is_same_encoding && is_same_format;
        let is_as_read = value.kind == Kind::Text && !origin.trims;
        if is_as_read || !is_untouched && !self.xml.is("file/fast_dump") {
            return None;
        }
        let is_first_request = self.draft.wanted_originals.insert(origin.key.clone());
        if !is_first_request && !self.rows.originals.contains(&origin.column()) {
            let what = format!(
                "writes `{}` as it was read, and a step above does not carry that text along",
                origin.key.1
            );
            self.refuse(
                self.xml.get("type"),
                &what,
                "turn off lazy conversion, so that the converted value is written",
            );
        }
        Some(sql::name(&origin.column()))
    }

    /// Drops the original texts of `rows`.
    pub(super) fn without_originals(&mut self, mut rows: Stream) -> Stream {
        if let Some(from) = rows.from.clone().filter(|_| !rows.originals.is_empty()) {
            let stage = self.draft.nodes[from.node].stage;
            let columns = json!(std::mem::take(&mut rows.originals));
            rows.from = Some(self.add_node("drop", columns, vec![from], stage));
        }
        rows
    }
}

/// Whether a `verb` passes on the original texts of `main`, and of its `others` inputs.
pub(super) fn are_kept(verb: &str, main: &Stream, others: &[&Stream]) -> [bool; 2] {
    if verb == "union" {
        return [others.iter().all(|it| it.originals == main.originals); 2];
    }
    [KEEPING.split_whitespace().any(|it| it == verb), false]
}
