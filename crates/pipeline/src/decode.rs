//! A serde deserializer over the YAML tree.
//!
//! It substitutes `${name}` in scalars, gives every error a place, and goes on past unknown keys so
//! that all of them are reported. The types in `values` ask for its further services by the
//! reserved names below.

use std::cell::RefCell;
use std::fmt::Display;

use serde::de::value::{MapDeserializer, SeqDeserializer};
use serde::de::{self, DeserializeOwned, DeserializeSeed, IntoDeserializer, Visitor};

use crate::reserved::{
    ARGUMENT, CONNECTION, FILE_PATTERN, LIST_OR_MAP, PATH_OR, SPANNED, SQL, TEMPLATE, TERM, URL,
};
use crate::substitution::Usage;
use crate::yaml::{Node, Quotes, Scalar, Value};
use crate::{Diagnostic, DiagnosticKind, Parameters};

type Result<T> = std::result::Result<T, Diagnostic>;

impl Parameters {
    /// Decodes `node` with these values, or adds at least one entry to `errors`.
    pub fn decode<T: DeserializeOwned>(
        &self,
        node: &Node,
        errors: &mut Vec<Diagnostic>,
    ) -> Option<T> {
        let skipped = RefCell::new(Vec::new());
        let result = T::deserialize(Decoder {
            node,
            params: self,
            skipped: &skipped,
            file_per: None,
        });
        let mut found = skipped.into_inner();
        // After a misspelt key, a missing one is the same mistake.
        let value = result.map_err(|error| {
            if found.is_empty() || error.kind != DiagnosticKind::MissingKey {
                found.push(error.at(node.span));
            }
        });
        let value = value.ok().filter(|_| found.is_empty());
        errors.extend(found.into_iter().map(|error| match error.kind {
            DiagnosticKind::Other => error.of_kind(DiagnosticKind::Malformed),
            _ => error,
        }));
        value
    }
}

impl de::Error for Diagnostic {
    fn custom<T: Display>(message: T) -> Self {
        Self::new(message.to_string())
    }

    fn unknown_variant(variant: &str, expected: &'static [&'static str]) -> Self {
        Self::unknown("value", variant, expected.iter().copied())
    }

    fn missing_field(field: &'static str) -> Self {
        Self::new(format!("`{field}` is missing")).of_kind(DiagnosticKind::MissingKey)
    }
}

#[derive(Clone, Copy)]
struct Decoder<'a> {
    node: &'a Node,
    params: &'a Parameters,
    skipped: &'a RefCell<Vec<Diagnostic>>,
    /// The columns that can stand in the path beside it.
    file_per: Option<&'a Node>,
}

impl<'a> Decoder<'a> {
    fn at<'b>(self, node: &'b Node) -> Decoder<'b>
    where
        'a: 'b,
    {
        Decoder {
            node,
            params: self.params,
            skipped: self.skipped,
            file_per: self.file_per,
        }
    }

    fn mismatch(self, expected: &str) -> Diagnostic {
        let found = match &self.node.value {
            Value::Null => "nothing".to_owned(),
            Value::Scalar(scalar) => format!("`{}`", scalar.text),
            Value::List(_) => "a list".to_owned(),
            Value::Map(_) => "a map".to_owned(),
        };
        Diagnostic::new(format!("expected {expected}, found {found}")).at(self.node.span)
    }

    fn scalar(self, expected: &str) -> Result<&'a Scalar> {
        match &self.node.value {
            Value::Scalar(scalar) => Ok(scalar),
            Value::Null => Err(self
                .mismatch(expected)
                .help("to mean the word null, put it in double quotes")),
            _ => Err(self.mismatch(expected)),
        }
    }

    fn text(self, expected: &str) -> Result<String> {
        self.placed(
            self.params
                .substitute(&self.scalar(expected)?.text, Usage::Text),
        )
    }

    fn parse<T: std::str::FromStr>(self, expected: &str) -> Result<T> {
        let text = self.text(expected)?;
        let help = text
            .strip_prefix('$')
            .map(|name| format!("outside SQL, a parameter is written ${{{name}}}"));
        let invalid = || Diagnostic {
            help,
            ..Diagnostic::new(format!("expected {expected}, found `{text}`")).at(self.node.span)
        };
        text.to_ascii_lowercase().parse().map_err(|_| invalid())
    }

    fn placed<T>(self, result: Result<T>) -> Result<T> {
        result.map_err(|error| error.at(self.node.span))
    }

    fn entries(self) -> Result<&'a [(Node, Node)]> {
        match &self.node.value {
            Value::Map(entries) => Ok(entries),
            Value::Null => Ok(&[]),
            _ => Err(self.mismatch("a map")),
        }
    }

    fn visit_entries<'de, V: Visitor<'de>>(
        self,
        entries: impl Iterator<Item = &'a (Node, Node)>,
        visitor: V,
    ) -> Result<V::Value> {
        self.placed(visitor.visit_map(MapDeserializer::new(
            entries.map(|(key, value)| (self.at(key), self.at(value))),
        )))
    }

    /// The decoder of the project's connection that the scalar names, or else this one.
    fn connection(self) -> Result<Self> {
        let Some(connections) = &self.params.connections else {
            return Ok(self);
        };
        let Ok(name) = self.text("a connection") else {
            return Ok(self);
        };
        match connections.nodes.get(&name) {
            Some(node) => Ok(Self {
                node,
                params: &connections.params,
                ..self
            }),
            None if name
                .chars()
                .all(|c| c.is_alphanumeric() || "_-".contains(c)) =>
            {
                let known = connections.nodes.keys().map(String::as_str);
                Err(Diagnostic::unknown("connection", &name, known))
            }
            None => Ok(self),
        }
    }

    /// Whether the scalar is just `${name}`, and that parameter is null.
    fn is_null_parameter(self) -> bool {
        let name = self
            .node
            .text()
            .and_then(|it| it.strip_prefix("${")?.strip_suffix('}'));
        name.is_some_and(|name| self.params.is_null(name))
    }

    /// The path, and then the same as a glob if its own text has a wildcard.
    fn file_pattern(self) -> Result<Vec<String>> {
        let text = &self.scalar("a path")?.text;
        let glob = text.contains(['*', '?', '[']).then_some(Usage::Glob);
        let usages = [Usage::Path].into_iter().chain(glob);
        usages
            .map(|usage| self.params.substitute(text, usage))
            .collect()
    }

    /// The scalar as SQL, unless YAML has visibly changed what its author meant.
    fn sql(self) -> Result<&'a str> {
        if matches!(self.node.value, Value::Null)
            && self.node.span.end - self.node.span.start == "null".len()
        {
            return Ok("null");
        }
        let Scalar {
            text,
            quotes,
            in_flow,
        } = self.scalar("a SQL expression")?;
        if *quotes == Quotes::Single && text.chars().all(|c| c.is_alphanumeric() || c == '_') {
            let message = format!("`'{text}'` is ambiguous: YAML strips these quotes");
            let column = if text.is_empty() {
                String::new()
            } else {
                format!("; for a column, write {text}")
            };
            let help = format!("for the text, write \"'{text}'\"{column}");
            return Err(Diagnostic::new(message).help(help));
        }
        let is_cut = text.matches('(').count() != text.matches(')').count()
            || text.matches('\'').count() % 2 == 1;
        if *in_flow && *quotes == Quotes::None && is_cut {
            let message =
                format!("`{text}` is incomplete: inside [...] or {{...}}, a comma ends the value");
            return Err(Diagnostic::new(message).help(format!(
                "put the expression in double quotes: \"{text}, ...\""
            )));
        }
        Ok(text)
    }
}

impl<'de> IntoDeserializer<'de, Diagnostic> for Decoder<'_> {
    type Deserializer = Self;

    fn into_deserializer(self) -> Self {
        self
    }
}

macro_rules! parsed {
    ($($method:ident => $visit:ident, $expected:literal;)*) => {$(
        fn $method<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value> {
            self.placed(visitor.$visit(self.parse($expected)?))
        }
    )*};
}

impl<'de> de::Deserializer<'de> for Decoder<'_> {
    type Error = Diagnostic;

    parsed! {
        deserialize_bool => visit_bool, "true or false";
        deserialize_u8 => visit_u64, "a whole number";
        deserialize_u16 => visit_u64, "a whole number";
        deserialize_u32 => visit_u64, "a whole number";
        deserialize_u64 => visit_u64, "a whole number";
        deserialize_i8 => visit_i64, "an integer";
        deserialize_i16 => visit_i64, "an integer";
        deserialize_i32 => visit_i64, "an integer";
        deserialize_i64 => visit_i64, "an integer";
        deserialize_f32 => visit_f64, "a number";
        deserialize_f64 => visit_f64, "a number";
    }

    serde::forward_to_deserialize_any! { char bytes byte_buf unit unit_struct tuple tuple_struct identifier }

    fn deserialize_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value> {
        match self.node.value {
            Value::Null => self.placed(visitor.visit_unit()),
            Value::Scalar(_) => self.deserialize_string(visitor),
            Value::List(_) => self.deserialize_seq(visitor),
            Value::Map(_) => self.deserialize_map(visitor),
        }
    }

    fn deserialize_ignored_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value> {
        visitor.visit_unit()
    }

    fn deserialize_str<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value> {
        self.deserialize_string(visitor)
    }

    fn deserialize_string<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value> {
        self.placed(visitor.visit_string(self.text("text")?))
    }

    fn deserialize_option<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value> {
        match self.node.value {
            Value::Null => visitor.visit_none(),
            _ => visitor.visit_some(self),
        }
    }

    /// A lone value stands for a list of one.
    fn deserialize_seq<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value> {
        let items = match &self.node.value {
            Value::List(items) => items.as_slice(),
            Value::Scalar(_) => std::slice::from_ref(self.node),
            _ => return Err(self.mismatch("a list")),
        };
        self.placed(visitor.visit_seq(SeqDeserializer::new(items.iter().map(|item| self.at(item)))))
    }

    fn deserialize_map<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value> {
        self.visit_entries(self.entries()?.iter(), visitor)
    }

    fn deserialize_struct<V: Visitor<'de>>(
        self,
        _name: &'static str,
        fields: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value> {
        let known = self.entries()?.iter().filter(|(key, _)| {
            let name = key.text().unwrap_or_default();
            if !fields.contains(&name) {
                self.skipped
                    .borrow_mut()
                    .push(Diagnostic::unknown("key", name, fields.iter().copied()).at(key.span));
            }
            fields.contains(&name)
        });
        self.visit_entries(known, visitor)
    }

    fn deserialize_enum<V: Visitor<'de>>(
        self,
        _name: &'static str,
        variants: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value> {
        let text = self.text(&format!("one of {}", variants.join(", ")))?;
        let known = variants
            .iter()
            .find(|variant| variant.eq_ignore_ascii_case(&text));
        self.placed(visitor.visit_enum(known.copied().unwrap_or(&text).into_deserializer()))
    }

    fn deserialize_newtype_struct<V: Visitor<'de>>(
        self,
        name: &'static str,
        visitor: V,
    ) -> Result<V::Value> {
        let result = match (name, &self.node.value) {
            (SPANNED, _) => visitor.visit_seq(SpannedParts {
                decoder: self,
                next: 0,
            }),
            (SQL, _) => self.sql().and_then(|text| visitor.visit_str(text)),
            (TERM, Value::Scalar(scalar)) if scalar.text.starts_with("${") => visitor.visit_seq(
                SeqDeserializer::new(["name".to_owned(), self.text("a column")?].into_iter()),
            ),
            (TERM, _) => self.sql().and_then(|text| {
                visitor.visit_seq(SeqDeserializer::new(["sql", text].into_iter()))
            }),
            (TEMPLATE, _) => {
                let columns = self.file_per.map(Node::texts).unwrap_or_default();
                self.params
                    .substitute(&self.scalar("a path")?.text, Usage::Target(&columns))
                    .and_then(|text| visitor.visit_string(text))
            }
            (PATH_OR, Value::Scalar(_)) => {
                visitor.visit_newtype_struct(self.at(&self.node.under("path")))
            }
            (PATH_OR, Value::Map(entries)) => {
                let file_per = entries
                    .iter()
                    .find(|(key, _)| key.text() == Some("file_per"))
                    .map(|(_, columns)| columns);
                visitor.visit_newtype_struct(Self { file_per, ..self })
            }
            (CONNECTION, _) => self
                .connection()
                .and_then(|it| visitor.visit_newtype_struct(it)),
            (ARGUMENT, _) if self.is_null_parameter() => {
                visitor.visit_newtype_struct(self.at(&Node::null()))
            }
            (URL, _) => {
                let url = self
                    .params
                    .substitute(&self.scalar("a URL")?.text, Usage::Url);
                url.and_then(|url| visitor.visit_string(url))
            }
            (FILE_PATTERN, _) => {
                let parts = self.file_pattern();
                parts.and_then(|it| visitor.visit_seq(SeqDeserializer::new(it.into_iter())))
            }
            (LIST_OR_MAP, Value::Map(_)) => self.deserialize_map(visitor),
            (LIST_OR_MAP, _) => self.deserialize_seq(visitor),
            _ => visitor.visit_newtype_struct(self),
        };
        self.placed(result)
    }
}

struct SpannedParts<'a> {
    decoder: Decoder<'a>,
    next: usize,
}

impl<'de> de::SeqAccess<'de> for SpannedParts<'_> {
    type Error = Diagnostic;

    fn next_element_seed<T: DeserializeSeed<'de>>(&mut self, seed: T) -> Result<Option<T::Value>> {
        self.next += 1;
        let span = self.decoder.node.span;
        match self.next {
            1 => seed.deserialize(span.start.into_deserializer()).map(Some),
            2 => seed.deserialize(span.end.into_deserializer()).map(Some),
            _ => seed.deserialize(self.decoder).map(Some),
        }
    }
}
