//! Takes the rows that come to a step.

use itertools::Itertools;
use serde_json::json;

use super::Step;
use crate::stream::Stream;
use crate::value::{Kind, Value};
use crate::xml::Tag;

impl<'a> Step<'a> {
    pub fn has_input(&self) -> bool {
        !self.inputs.is_empty()
    }

    /// The rows of the step that `sender` names.
    pub fn take(&mut self, sender: Tag<'_>) -> Stream {
        let name = sender.value().unwrap_or_default();
        let Some(index) = self
            .inputs
            .iter()
            .position(|(known, _)| known.eq_ignore_ascii_case(name))
        else {
            self.refuse(
                sender,
                &format!("needs the rows of `{name}`, and no hop brings any"),
                "",
            );
            return Stream::unknown();
        };
        self.inputs.remove(index).1
    }

    /// Every stream that is left, in the order of the hops.
    pub fn take_all(&mut self) -> Vec<(&'a str, Stream)> {
        std::mem::take(&mut self.inputs)
    }

    /// Starts from all rows that are left.
    pub fn begin(&mut self) {
        let streams = self.take_all().into_iter().map(|(_, rows)| rows).collect();
        self.begin_with(streams);
    }

    /// Starts from the step's input, or from one row if no hop leads here.
    pub fn begin_or_generate(&mut self) {
        if self.has_input() {
            return self.begin();
        }
        self.source("generate", json!({"rows": 1}));
        self.rows.is_one_row = true;
    }

    /// Starts from the rows of each stream in turn.
    pub fn begin_with(&mut self, streams: Vec<Stream>) {
        self.merge(streams);
        self.place();
    }

    /// Starts from a verb that has no input.
    pub fn source(&mut self, verb: &'static str, value: serde_json::Value) {
        self.flush();
        self.rows = Stream::default();
        if matches!(verb, "read" | "files") && value.get("database").is_none() {
            self.reads_files();
        }
        self.emit(verb, value);
    }

    /// Makes one stream of several. Kettle matches their fields by position, and takes the names of
    /// the first.
    pub fn merge(&mut self, streams: Vec<Stream>) {
        let Some(first) = streams.first().cloned() else {
            self.rows = Stream::unknown();
            return self.refuse(self.xml.get("type"), "gets no rows to work on", "");
        };
        let known = || {
            streams
                .iter()
                .filter(|rows| !first.is_open && !rows.is_open)
        };
        let shared = known()
            .map(|rows| alike_fields(&first, rows))
            .min()
            .unwrap_or(0);
        let is_cut = known().any(|rows| rows.is_cut || rows.fields.len() > shared);
        let names = first.names().take(shared).cloned().collect_vec();
        let conformed = streams
            .iter()
            .map(|rows| match first.is_open || rows.is_open {
                true => rows.clone(),
                false => self.aside(rows.clone(), |step| step.conform_to(&names)),
            });
        let conformed = conformed.collect();
        self.unite(conformed, json!({}));
        self.rows.is_cut |= is_cut;
    }

    /// Keeps the first fields, under these `names`.
    fn conform_to(&mut self, names: &[String]) {
        if names.is_empty() {
            self.remove(&self.rows.names().cloned().collect_vec());
        } else if !self.rows.names().eq(names) {
            self.select(
                names
                    .iter()
                    .cloned()
                    .zip(self.rows.fields.values().cloned())
                    .collect(),
            );
        }
    }

    /// Gives the fields the names of those of `first`, by their positions.
    pub fn conform(&mut self, first: &Stream) {
        self.rows.is_cut |=
            alike_fields(first, &self.rows) < first.fields.len().max(self.rows.fields.len());
        self.refuse_if_cut();
        self.conform_to(&first.names().cloned().collect_vec());
    }

    /// Does [`Self::merge_by_name`] on the streams that the options at `path` name, and then on all
    /// that are left.
    pub fn merge_all_by_name(&mut self, path: &str) {
        let mut streams: Vec<_> = self
            .xml
            .all(path)
            .into_iter()
            .map(|name| self.take(name))
            .collect();
        streams.extend(self.take_all().into_iter().map(|(_, rows)| rows));
        self.merge_by_name(streams);
    }

    /// Makes one stream of several by the names of their fields. One that a stream lacks is null
    /// there.
    pub fn merge_by_name(&mut self, streams: Vec<Stream>) {
        let kind_of = |name: &str| {
            streams
                .iter()
                .filter_map(|rows| Some(rows.fields[rows.spelling(name)?].kind))
                .reduce(|a, b| {
                    if a == b || [a, b].contains(&Kind::Unknown) {
                        a.common(b)
                    } else {
                        Kind::Text
                    }
                })
        };
        let converted = streams.iter().map(|rows| {
            self.aside(rows.clone(), |step| {
                for (name, value) in &rows.fields {
                    step.set(name, value.to(kind_of(name).unwrap_or_default()));
                }
            })
        });
        let converted = converted.collect();
        self.unite(converted, json!({"missing": "fill"}));
    }

    fn unite(&mut self, streams: Vec<Stream>, options: serde_json::Value) {
        let mut streams = streams.into_iter();
        self.rows = streams.next().unwrap_or_else(Stream::unknown);
        let others = streams.collect_vec();
        if others.is_empty() {
            return;
        }
        self.emit_with("union", options, &others.iter().collect_vec());
        for (name, value) in others.iter().flat_map(|rows| &rows.fields) {
            let name = self.rows.spelling(name).unwrap_or(name).clone();
            self.rows
                .fields
                .entry(name)
                .or_insert_with(|| value.clone())
                .may_be_empty |= value.may_be_empty;
        }
        self.rows.is_open |= others.iter().any(|rows| rows.is_open);
        self.rows.has_failed &= others.iter().all(|rows| rows.has_failed);
        self.rows.partitioning = None;
        self.rows.forget_order();
    }
}

/// How many of their first fields have the same types in both streams.
fn alike_fields(one: &Stream, other: &Stream) -> usize {
    let are_alike = |(ours, theirs): &(&Value, &Value)| {
        [ours.kind, theirs.kind].contains(&Kind::Unknown)
            || ours.kind.column_type() == theirs.kind.column_type()
    };
    one.fields
        .values()
        .zip(other.fields.values())
        .take_while(are_alike)
        .count()
}
