//! The types that a `read` can give a column, nested ones too.

use std::borrow::Cow;
use std::str::FromStr;

use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::de::{Deserialize, Deserializer, Error};

use crate::values::inline_schema;
use crate::{ColumnType, Diagnostic};

const MAX_DEPTH: usize = 32;

/// A type under `columns`.
#[derive(Clone, Debug, PartialEq)]
pub enum DeclaredType {
    /// One that is not nested.
    Plain(ColumnType),
    /// `list<T>`.
    List(Box<Self>),
    /// `struct<name T, ...>`.
    Struct(Vec<(String, Self)>),
    /// `map<K, V>`.
    Map(ColumnType, Box<Self>),
}

impl FromStr for DeclaredType {
    type Err = Diagnostic;

    fn from_str(text: &str) -> Result<Self, Diagnostic> {
        parse(text, 0)
    }
}

fn parse(text: &str, depth: usize) -> Result<DeclaredType, Diagnostic> {
    let Some((kind, rest)) = text.split_once('<') else {
        return text.trim().parse().map(DeclaredType::Plain);
    };
    let malformed = || {
        Diagnostic::new(format!("`{}` is no type", text.trim())).help(
            "write list<T>, struct<name T, ...> or map<K, V>; inside [...] or {...}, put the type in double quotes",
        )
    };
    if depth == MAX_DEPTH {
        return Err(Diagnostic::new(format!(
            "a type can be nested {MAX_DEPTH} deep at most"
        )));
    }
    let inner = |text: &str| parse(text, depth + 1);
    let parts = split_at_commas(rest.trim_end().strip_suffix('>').ok_or_else(malformed)?);
    match (kind.trim().to_ascii_lowercase().as_str(), &parts[..]) {
        ("list", [item]) => Ok(DeclaredType::List(Box::new(inner(item)?))),
        ("map", [key, value]) => Ok(DeclaredType::Map(
            key.trim().parse()?,
            Box::new(inner(value)?),
        )),
        ("struct", _) => {
            let mut fields: Vec<(String, DeclaredType)> = Vec::new();
            for part in parts {
                let (name, field_type) = split_name(part.trim()).ok_or_else(malformed)?;
                if fields.iter().any(|(known, _)| known == name) {
                    return Err(Diagnostic::new(format!("the field `{name}` is repeated")));
                }
                fields.push((name.to_owned(), inner(field_type)?));
            }
            Ok(DeclaredType::Struct(fields))
        }
        _ => Err(malformed()),
    }
}

/// Splits at the commas that are outside brackets and quotes.
fn split_at_commas(text: &str) -> Vec<&str> {
    let mut depth = 0_i32;
    let mut is_quoted = false;
    let parts = text.split(|character| {
        match character {
            '"' => is_quoted = !is_quoted,
            '<' | '(' if !is_quoted => depth += 1,
            '>' | ')' if !is_quoted => depth -= 1,
            _ => {}
        }
        character == ',' && depth == 0 && !is_quoted
    });
    parts.collect()
}

/// A field's name, which may be in double quotes, and its type.
fn split_name(field: &str) -> Option<(&str, &str)> {
    match field.strip_prefix('"') {
        Some(quoted) => quoted.split_once('"'),
        None => field.split_once(char::is_whitespace),
    }
}

impl<'de> Deserialize<'de> for DeclaredType {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        String::deserialize(from)?.parse().map_err(D::Error::custom)
    }
}

inline_schema!(DeclaredType, |generator| {
    json_schema!({"anyOf": [generator.subschema_for::<ColumnType>(), {"type": "string", "pattern": "^(list|struct|map) *<"}]})
});
