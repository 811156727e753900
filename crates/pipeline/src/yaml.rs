//! YAML text to a tree whose nodes remember their place.
//!
//! Scalars stay text, and the type that asks for one decides what it means. So `on`, `NO` and
//! `0042` are never mistaken for a boolean or a number.

use std::collections::{HashMap, HashSet};

use granit_parser::{Event, Parser, ScalarStyle, ScanError, StructureStyle};

use crate::{Diagnostic, Span};

/// The largest pipeline file.
pub const MAX_FILE_BYTES: usize = 16 << 20;
const MAX_DEPTH: usize = 64;
/// Aliases multiply: ten lines of them can stand for a billion values.
const MAX_ALIASED_BYTES: usize = 64 << 20;

/// A YAML value and its place in the file.
#[derive(Clone, Debug)]
pub struct Node {
    /// Where the value was written.
    pub span: Span,
    pub(crate) value: Value,
}

#[derive(Clone, Debug)]
pub(crate) enum Value {
    Null,
    Scalar(Scalar),
    List(Vec<Node>),
    Map(Vec<(Node, Node)>),
}

#[derive(Clone, Debug)]
pub(crate) struct Scalar {
    pub text: String,
    pub style: ScalarStyle,
    /// Inside `[...]` or `{...}`, where a comma ends a plain scalar.
    pub in_flow: bool,
}

impl Node {
    /// Whether it is a map that has `key`.
    pub fn has_key(&self, key: &str) -> bool {
        matches!(&self.value, Value::Map(entries) if entries.iter().any(|(known, _)| known.text() == Some(key)))
    }

    /// The node's own text, or the text of each of its items.
    pub(crate) fn texts(&self) -> Vec<&str> {
        match &self.value {
            Value::List(items) => items.iter().filter_map(Self::text).collect(),
            _ => Vec::from_iter(self.text()),
        }
    }

    /// The keys and the values of a map, in the file's order. Any other node has none.
    pub fn entries(&self) -> impl DoubleEndedIterator<Item = (&str, &Self)> {
        let entries = match &self.value {
            Value::Map(entries) => entries.as_slice(),
            _ => &[],
        };
        entries
            .iter()
            .filter_map(|(key, value)| Some((key.text()?, value)))
    }

    pub(crate) fn text(&self) -> Option<&str> {
        match &self.value {
            Value::Scalar(scalar) => Some(&scalar.text),
            _ => None,
        }
    }

    fn bytes(&self) -> usize {
        size_of::<Self>()
            + match &self.value {
                Value::Null => 0,
                Value::Scalar(scalar) => scalar.text.len(),
                Value::List(items) => items.iter().map(Self::bytes).sum(),
                Value::Map(entries) => entries
                    .iter()
                    .map(|(key, value)| key.bytes() + value.bytes())
                    .sum(),
            }
    }
}

pub(crate) fn parse(text: &str) -> Result<Node, Diagnostic> {
    if text.len() > MAX_FILE_BYTES {
        return Err(Diagnostic::new(format!(
            "a pipeline file may hold {} MB at most",
            MAX_FILE_BYTES >> 20
        )));
    }
    let mut events = Vec::new();
    let mut parser = Parser::new_from_str(text);
    while let Some(event) = parser.next_event() {
        let (event, span) = event.map_err(|error| syntax_error(text, &error))?;
        let offset = |marker: granit_parser::Marker| marker.byte_offset().unwrap_or_default();
        let is_content = matches!(
            event,
            Event::Scalar { .. }
                | Event::Alias { .. }
                | Event::SequenceStart { .. }
                | Event::SequenceEnd { .. }
                | Event::MappingStart { .. }
                | Event::MappingEnd { .. }
        );
        if is_content {
            events.push((
                event,
                Span {
                    start: offset(span.start),
                    end: offset(span.end),
                },
            ));
        }
    }
    let mut builder = TreeBuilder {
        events: events.into_iter(),
        anchors: HashMap::new(),
        aliased_bytes: 0,
    };
    let root = builder.node(0, false)?.unwrap_or(Node {
        span: Span::default(),
        value: Value::Null,
    });
    match builder.node(0, false)? {
        Some(second) => {
            Err(Diagnostic::new("a file holds one pipeline, and this is a second").at(second.span))
        }
        None => Ok(root),
    }
}

/// A piece of YAML as JSON that a pipeline reads in the same way: each scalar is the text that was
/// written, and so is a null in a list.
pub fn as_json(text: &str) -> Result<serde_json::Value, Diagnostic> {
    fn convert(node: &Node, text: &str) -> serde_json::Value {
        let item = |item: &Node| match item.value {
            Value::Null => text.get(item.span.start..item.span.end).into(),
            _ => convert(item, text),
        };
        match &node.value {
            Value::Null => serde_json::Value::Null,
            Value::Scalar(scalar) => scalar.text.as_str().into(),
            Value::List(items) => items.iter().map(item).collect(),
            Value::Map(entries) => entries
                .iter()
                .map(|(key, value)| (key.text().unwrap_or_default(), convert(value, text)))
                .collect(),
        }
    }
    Ok(convert(&parse(text)?, text))
}

fn syntax_error(text: &str, error: &ScanError) -> Diagnostic {
    let start = error
        .marker()
        .byte_offset()
        .unwrap_or_default()
        .min(text.len());
    let line = text
        .lines()
        .nth(error.marker().line().saturating_sub(1))
        .unwrap_or_default();
    let invalid =
        Diagnostic::new(format!("invalid YAML: {}", error.info())).at(Span { start, end: start });
    if line.contains("${") {
        invalid.help("inside [...] or {...}, put a value with a parameter in double quotes: {path: \"${out}/a.csv\"}")
    } else if line.contains(['"', '\'', '*']) || line.matches(": ").count() > 1 {
        invalid.help(
            "if an expression starts with a quote or a symbol, or holds `: `, quote all of it: \
             \"'a' || b\" or '\"Unit Price\" * 2'",
        )
    } else {
        invalid
    }
}

struct TreeBuilder<'a> {
    events: std::vec::IntoIter<(Event<'a>, Span)>,
    anchors: HashMap<usize, Node>,
    aliased_bytes: usize,
}

impl TreeBuilder<'_> {
    /// The next node, or `None` at the end of the enclosing list or map.
    fn node(&mut self, depth: usize, in_flow: bool) -> Result<Option<Node>, Diagnostic> {
        let Some((event, mut span)) = self.events.next() else {
            return Ok(None);
        };
        if depth > MAX_DEPTH {
            return Err(Diagnostic::new(format!(
                "values may nest {MAX_DEPTH} levels deep at most"
            ))
            .at(span));
        }
        let (value, anchor) = match event {
            Event::Scalar { tag: Some(_), .. } => {
                let tagged = Diagnostic::new(
                    "YAML reads a leading `!` as a tag, which pipelines do not use",
                );
                return Err(tagged
                    .at(span)
                    .help("write `not`, or put the value in double quotes"));
            }
            // The engine marks its own columns with one.
            Event::Scalar { value, .. } if value.contains('\0') => {
                return Err(Diagnostic::new("a value cannot hold a NUL").at(span));
            }
            Event::Scalar {
                value,
                style,
                anchor_id,
                ..
            } => {
                let is_null = matches!(style, ScalarStyle::Plain { .. })
                    && matches!(&*value, "" | "~" | "null" | "Null" | "NULL");
                let scalar = Scalar {
                    text: value.into_owned(),
                    style,
                    in_flow,
                };
                (
                    if is_null {
                        Value::Null
                    } else {
                        Value::Scalar(scalar)
                    },
                    anchor_id,
                )
            }
            Event::SequenceStart {
                style, anchor_id, ..
            } => (
                Value::List(self.children(depth, style, &mut span)?),
                anchor_id,
            ),
            Event::MappingStart {
                style, anchor_id, ..
            } => (pair_up(self.children(depth, style, &mut span)?)?, anchor_id),
            Event::Alias { anchor_id, .. } => {
                let target = self.anchors.get(&anchor_id).cloned();
                let target = target.ok_or_else(|| {
                    Diagnostic::new("an alias cannot stand inside its anchor").at(span)
                })?;
                self.count_copy(&target, span)?;
                (target.value, 0)
            }
            _ => return Ok(None),
        };
        let node = Node { span, value };
        if anchor != 0 {
            self.count_copy(&node, span)?;
            self.anchors.insert(anchor, node.clone());
        }
        Ok(Some(node))
    }

    fn children(
        &mut self,
        depth: usize,
        style: StructureStyle,
        span: &mut Span,
    ) -> Result<Vec<Node>, Diagnostic> {
        let mut children = Vec::new();
        while let Some(child) = self.node(depth + 1, style == StructureStyle::Flow)? {
            span.end = span.end.max(child.span.end);
            children.push(child);
        }
        Ok(children)
    }

    fn count_copy(&mut self, node: &Node, span: Span) -> Result<(), Diagnostic> {
        self.aliased_bytes += node.bytes();
        if self.aliased_bytes > MAX_ALIASED_BYTES {
            return Err(Diagnostic::new(format!(
                "aliases may expand to {} MB at most",
                MAX_ALIASED_BYTES >> 20
            ))
            .at(span));
        }
        Ok(())
    }
}

fn pair_up(children: Vec<Node>) -> Result<Value, Diagnostic> {
    let mut entries = Vec::new();
    let mut seen = HashSet::new();
    let mut children = children.into_iter();
    while let (Some(key), Some(value)) = (children.next(), children.next()) {
        let Some(name) = key.text() else {
            return Err(Diagnostic::new("a key must be a name")
                .at(key.span)
                .help("put it in double quotes"));
        };
        // A key with no value is usually the tail of an expression that a comma cut, which has a
        // better message.
        let has_value = !matches!(value.value, Value::Null)
            || value.span.end - value.span.start == "null".len();
        if !seen.insert(name.to_owned()) && has_value {
            return Err(Diagnostic::new(format!("`{name}` appears twice")).at(key.span));
        }
        entries.push((key, value));
    }
    Ok(Value::Map(entries))
}
