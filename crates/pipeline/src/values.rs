//! The kinds of value that verbs' options are made of.

use std::borrow::Cow;
use std::fmt;
use std::marker::PhantomData;
use std::ops::Deref;

use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::de::{self, Deserialize, Deserializer, MapAccess, SeqAccess, Visitor};

use crate::{Diagnostic, Span, reserved};

/// A value and its place in the file.
#[derive(Clone, Copy, Debug)]
pub struct Spanned<T> {
    /// The value.
    pub value: T,
    /// The value's place.
    pub span: Span,
}

/// The name of a column, a step or the like.
pub type Name = Spanned<String>;

/// A SQL expression or query. Parameters are bound into it as values, never substituted.
#[derive(Clone, Debug)]
pub struct Sql(pub String);

/// An entry of a list of columns, such as `price`, `price * 2 as double` or `price desc`.
#[derive(Clone, Debug)]
pub struct Term {
    /// The entry.
    pub text: String,
    /// False if a parameter supplied the text: then it may name a column, and nothing else.
    pub is_sql: bool,
}

/// A literal value as it was written, or null.
#[derive(Clone, Debug, serde::Deserialize)]
pub struct Cell(pub Option<String>);

/// What stands before and after the name of a column in a [`PathTemplate`].
pub(crate) const COLUMN_MARK: char = '\u{1}';

/// A path that may hold `${partition}`, or the columns of a `file_per`.
#[derive(Clone, Debug)]
pub struct PathTemplate(String);

/// Options that may be shortened to their `path`.
#[derive(Clone, Debug)]
pub struct PathOr<T>(pub T);

/// A map that keeps its order, and the place of each key and value.
#[derive(Clone, Debug)]
pub struct Map<V>(pub Vec<(Name, Spanned<V>)>);

/// Pairs of names: `{left: right}`, or `[both]` where they are alike.
#[derive(Clone, Debug, Default)]
pub struct ListOrMap(pub Vec<(Name, Name)>);

/// A URL, or the name of one of the project's connections. A `T` with a place then has that of the
/// connection.
#[derive(Clone, Debug)]
pub struct Connection<T>(pub T);

/// The value for a parameter of another file. It is null if it is `${name}` of a null parameter.
#[derive(Clone, Debug)]
pub struct Argument(pub Option<String>);

/// A URL. In its path and its query, a parameter's value is percent-encoded.
#[derive(Clone, Debug)]
pub struct Url(pub String);

/// A path that may hold wildcards. Those in a parameter's value stand for themselves.
#[derive(Clone, Debug)]
pub struct FilePattern {
    /// The path.
    pub path: String,
    /// The same as a glob, if it has a wildcard.
    pub glob: Option<String>,
}

impl<T> Deref for Connection<T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.0
    }
}

impl<T> Spanned<T> {
    /// An error about this value.
    pub fn error(&self, message: impl Into<String>) -> Diagnostic {
        Diagnostic::new(message).at(self.span)
    }
}

impl PathTemplate {
    /// Whether the path holds `${partition}`.
    pub fn is_per_partition(&self) -> bool {
        self.0.contains('\0')
    }

    /// The path of one partition. Columns stay as they were written.
    pub fn fill(&self, partition: &str) -> String {
        self.fill_columns(|column| format!("${{{column}}}"))
            .replace('\0', partition)
    }

    /// The columns that it holds.
    pub fn columns(&self) -> impl Iterator<Item = &str> {
        self.0.split(COLUMN_MARK).skip(1).step_by(2)
    }

    /// The path with what `value_of` gives for each column.
    pub fn fill_columns(&self, value_of: impl Fn(&str) -> String) -> String {
        let pieces = self.0.split(COLUMN_MARK).enumerate();
        pieces
            .map(|(at, piece)| {
                if at % 2 == 0 {
                    piece.to_owned()
                } else {
                    value_of(piece)
                }
            })
            .collect()
    }

    /// The folders before the first name that holds a column, and the rest.
    pub fn split_at_columns(&self) -> (String, Self) {
        let fixed = self.0.split(COLUMN_MARK).next().unwrap_or_default();
        let (folder, rest) = self
            .0
            .split_at(fixed.rfind('/').map_or(0, |slash| slash + 1));
        (folder.to_owned(), Self(rest.to_owned()))
    }
}

impl<T> Deref for Spanned<T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.value
    }
}

impl<V> Deref for Map<V> {
    type Target = [(Name, Spanned<V>)];

    fn deref(&self) -> &Self::Target {
        &self.0
    }
}

impl<V> Default for Map<V> {
    fn default() -> Self {
        Self(Vec::new())
    }
}

/// Decodes a `T` from whatever the decoder visits for one of its reserved names.
struct Visited<T>(PhantomData<T>);

fn reserved<'de, T: Deserialize<'de>, D: Deserializer<'de>>(
    name: &'static str,
    from: D,
) -> Result<T, D::Error> {
    from.deserialize_newtype_struct(name, Visited(PhantomData))
}

impl<'de, T: Deserialize<'de>> Visitor<'de> for Visited<T> {
    type Value = T;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a value from a pipeline file")
    }

    fn visit_str<E: de::Error>(self, text: &str) -> Result<T, E> {
        T::deserialize(de::value::StrDeserializer::new(text))
    }

    fn visit_seq<A: SeqAccess<'de>>(self, parts: A) -> Result<T, A::Error> {
        T::deserialize(de::value::SeqAccessDeserializer::new(parts))
    }

    fn visit_newtype_struct<D: Deserializer<'de>>(self, inner: D) -> Result<T, D::Error> {
        T::deserialize(inner)
    }
}

impl<'de, T: Deserialize<'de>> Deserialize<'de> for Spanned<T> {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        reserved(reserved::SPANNED, from).map(|(start, end, value)| Self {
            value,
            span: Span { start, end },
        })
    }
}

impl<'de> Deserialize<'de> for Sql {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        reserved(reserved::SQL, from).map(Self)
    }
}

impl<'de> Deserialize<'de> for Term {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        reserved(reserved::TERM, from).map(|(kind, text): (String, String)| Self {
            text,
            is_sql: kind == "sql",
        })
    }
}

impl<'de> Deserialize<'de> for PathTemplate {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        reserved(reserved::TEMPLATE, from).map(Self)
    }
}

impl<'de, T: Deserialize<'de>> Deserialize<'de> for PathOr<T> {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        reserved(reserved::PATH_OR, from).map(Self)
    }
}

impl<'de, T: Deserialize<'de>> Deserialize<'de> for Connection<T> {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        reserved(reserved::CONNECTION, from).map(Self)
    }
}

impl<'de> Deserialize<'de> for Argument {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        reserved(reserved::ARGUMENT, from).map(Self)
    }
}

impl<'de> Deserialize<'de> for Url {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        reserved(reserved::URL, from).map(Self)
    }
}

impl<'de> Deserialize<'de> for FilePattern {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        let mut parts = reserved::<Vec<String>, _>(reserved::FILE_PATTERN, from)?.into_iter();
        Ok(Self {
            path: parts.next().unwrap_or_default(),
            glob: parts.next(),
        })
    }
}

struct Entries<V>(PhantomData<V>);

impl<'de, V: Deserialize<'de>> Visitor<'de> for Entries<V> {
    type Value = Map<V>;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a map")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<Map<V>, A::Error> {
        let entries: Vec<(Name, _)> =
            std::iter::from_fn(|| map.next_entry().transpose()).collect::<Result<_, _>>()?;
        // Keys that differ in the file can be one once their parameters are substituted.
        let mut seen = std::collections::HashSet::new();
        if let Some((key, _)) = entries.iter().find(|(key, _)| !seen.insert(key.as_str())) {
            return Err(serde::de::Error::custom(format!(
                "the key `{}` is repeated",
                key.value
            )));
        }
        Ok(Map(entries))
    }
}

impl<'de, V: Deserialize<'de>> Deserialize<'de> for Map<V> {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        from.deserialize_map(Entries(PhantomData))
    }
}

impl<'de> Visitor<'de> for ListOrMap {
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a list or a map of names")
    }

    fn visit_seq<A: SeqAccess<'de>>(mut self, mut names: A) -> Result<Self, A::Error> {
        while let Some(name) = names.next_element::<Name>()? {
            self.0.push((name.clone(), name));
        }
        Ok(self)
    }

    fn visit_map<A: MapAccess<'de>>(self, map: A) -> Result<Self, A::Error> {
        Entries(PhantomData)
            .visit_map(map)
            .map(|pairs| Self(pairs.0))
    }
}

impl<'de> Deserialize<'de> for ListOrMap {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        from.deserialize_newtype_struct(reserved::LIST_OR_MAP, Self::default())
    }
}

/// Implements [`JsonSchema`] with a schema that is written out where the type is used.
macro_rules! inline_schema {
    ($type:ident $(<$inner:ident>)?, |$generator:pat_param| $schema:expr) => {
        impl$(<$inner: JsonSchema>)? JsonSchema for $type$(<$inner>)? {
            fn inline_schema() -> bool {
                true
            }

            fn schema_name() -> Cow<'static, str> {
                std::any::type_name::<Self>().into()
            }

            fn json_schema($generator: &mut SchemaGenerator) -> Schema {
                $schema
            }
        }
    };
}
pub(crate) use inline_schema;

inline_schema!(Spanned<T>, |generator| generator.subschema_for::<T>());
inline_schema!(
    Sql,
    |_| json_schema!({"type": ["string", "number", "boolean", "null"]})
);
inline_schema!(Term, |_| json_schema!({"type": "string"}));
inline_schema!(
    Cell,
    |_| json_schema!({"type": ["string", "number", "boolean", "null"]})
);
inline_schema!(Connection<T>, |generator| generator.subschema_for::<T>());
inline_schema!(Argument, |generator| generator.subschema_for::<Cell>());
inline_schema!(Url, |_| json_schema!({"type": "string"}));
inline_schema!(FilePattern, |_| json_schema!({"type": "string"}));
inline_schema!(PathTemplate, |_| json_schema!({"type": "string"}));
inline_schema!(
    PathOr<T>,
    |generator| json_schema!({"anyOf": [{"type": "string"}, generator.subschema_for::<T>()]})
);
inline_schema!(Map<V>, |generator| {
    json_schema!({"type": "object", "additionalProperties": generator.subschema_for::<V>()})
});
inline_schema!(ListOrMap, |generator| {
    json_schema!({"anyOf": [generator.subschema_for::<Vec<String>>(), generator.subschema_for::<Map<String>>()]})
});
