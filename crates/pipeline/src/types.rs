//! The types that a pipeline can name.

use std::borrow::Cow;
use std::fmt;
use std::str::FromStr;

use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::de::{Deserialize, Deserializer, Error};

use crate::Diagnostic;
use crate::values::inline_schema;

/// The type of a column or a parameter.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ColumnType {
    /// True or false.
    Boolean,
    /// A 32-bit integer.
    Int,
    /// A 64-bit integer.
    BigInt,
    /// A 64-bit floating-point number.
    Double,
    /// An exact number: its digits in all, and those after the point.
    Decimal(u8, u8),
    /// Unicode text.
    Text,
    /// A calendar day.
    Date,
    /// A day and a time with no zone, in microseconds.
    Timestamp,
    /// An instant, in microseconds.
    TimestampTz,
    /// Bytes.
    Binary,
}

const NAMES: [(&str, ColumnType); 9] = [
    ("boolean", ColumnType::Boolean),
    ("int", ColumnType::Int),
    ("bigint", ColumnType::BigInt),
    ("double", ColumnType::Double),
    ("text", ColumnType::Text),
    ("date", ColumnType::Date),
    ("timestamp", ColumnType::Timestamp),
    ("timestamptz", ColumnType::TimestampTz),
    ("binary", ColumnType::Binary),
];

impl FromStr for ColumnType {
    type Err = Diagnostic;

    fn from_str(text: &str) -> Result<Self, Diagnostic> {
        let name = text.trim().to_ascii_lowercase();
        if let Some(arguments) = name.strip_prefix("decimal") {
            return decimal(arguments).ok_or_else(|| {
                Diagnostic::new(format!("`{text}` is not a decimal type")).help(
                    "write decimal(precision,scale), with at most 38 digits; \
                     inside [...] or {...}, put it in double quotes: \"decimal(15,2)\"",
                )
            });
        }
        let found = NAMES
            .iter()
            .find(|(known, _)| *known == name)
            .map(|(_, found)| *found);
        found.ok_or_else(|| {
            Diagnostic::unknown(
                "type",
                text,
                NAMES.iter().map(|(name, _)| *name).chain(["decimal(p,s)"]),
            )
        })
    }
}

fn decimal(arguments: &str) -> Option<ColumnType> {
    let arguments = arguments.trim().strip_prefix('(')?.strip_suffix(')')?;
    let (precision, scale) = arguments.split_once(',').unwrap_or((arguments, "0"));
    let precision = precision.trim().parse().ok()?;
    let scale = scale.trim().parse().ok()?;
    ((1..=38).contains(&precision) && scale <= precision)
        .then_some(ColumnType::Decimal(precision, scale))
}

impl fmt::Display for ColumnType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Decimal(precision, scale) => write!(f, "decimal({precision},{scale})"),
            _ => NAMES
                .iter()
                .filter(|(_, known)| known == self)
                .try_for_each(|(name, _)| f.write_str(name)),
        }
    }
}

impl<'de> Deserialize<'de> for ColumnType {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        String::deserialize(from)?.parse().map_err(D::Error::custom)
    }
}

inline_schema!(ColumnType, |_| {
    json_schema!({"anyOf": [{"enum": NAMES.map(|(name, _)| name)}, {"type": "string", "pattern": "^decimal"}]})
});
