//! The rows between two steps: where they come from, and what is known of their fields.

use indexmap::IndexMap;
use itertools::Itertools;

use crate::draft::Output;
use crate::sql;
use crate::value::{Kind, Value};

#[derive(Clone, Default)]
pub(crate) struct Stream {
    /// `None` until a source has been added.
    pub from: Option<Output>,
    /// Each value's SQL is its column.
    pub fields: IndexMap<String, Value>,
    /// Whether there may be more fields, as after `select *`.
    pub is_open: bool,
    /// Whether the fields of an open stream are all that its source declares.
    pub lists_its_fields: bool,
    /// The `rows` node of an open stream that is to list each field which a step asks for.
    pub listed_by: Option<usize>,
    /// Whether Kettle would have more fields, which differ between the streams that it is made of.
    pub is_cut: bool,
    /// The columns that are no fields, and hold the original texts of lazily converted ones.
    pub originals: Vec<String>,
    /// Whether all rows have come over an error hop, so that most runs have none.
    pub has_failed: bool,
    /// Whether there is exactly one row.
    pub is_one_row: bool,
    pub partitioning: Option<Partitioning>,
}

impl Stream {
    /// The rows of a step that was not translated. They have any field, so that no blocker brings
    /// on another.
    pub fn unknown() -> Self {
        Self {
            is_open: true,
            ..Self::default()
        }
    }

    /// The stream's own spelling of `name`, if it is known to have that field. Kettle ignores
    /// letter case.
    pub fn spelling(&self, name: &str) -> Option<&String> {
        let lower = name.to_lowercase();
        self.fields
            .get_key_value(name)
            .map(|(name, _)| name)
            .or_else(|| self.names().find(|it| it.to_lowercase() == lower))
    }

    pub fn field(&self, name: &str) -> Option<(String, Value)> {
        match self.spelling(name) {
            Some(name) => Some((name.clone(), self.fields[name].clone())),
            None => self
                .is_open
                .then(|| (name.to_owned(), Value::new(sql::name(name), Kind::Unknown))),
        }
    }

    pub fn names(&self) -> impl Iterator<Item = &String> + Clone {
        self.fields.keys()
    }

    /// `name`, or if that is taken, the same with the first number that is free.
    pub fn free(&self, name: &str) -> String {
        let numbered = (1..).map(|number| format!("{name}_{number}"));
        [name.to_owned()]
            .into_iter()
            .chain(numbered)
            .find(|name| self.spelling(name).is_none())
            .unwrap_or_default()
    }

    /// Notes that the column `name` now holds `value`.
    pub fn put(&mut self, name: &str, value: Value) {
        self.fields.insert(
            name.to_owned(),
            Value {
                sql: sql::name(name),
                ..value
            },
        );
    }

    pub fn forget_order(&mut self) {
        self.fields
            .values_mut()
            .for_each(|value| value.sort_rank = None);
    }

    /// Whether rows that agree on `keys` are known to follow one another.
    pub fn is_clustered_by(&self, keys: &[(String, Value)]) -> bool {
        let ranks: Option<Vec<usize>> = keys.iter().map(|(_, key)| key.sort_rank).collect();
        ranks.is_some_and(|ranks| {
            ranks
                .into_iter()
                .sorted()
                .dedup()
                .enumerate()
                .all(|(place, rank)| place == rank)
        })
    }
}

/// How rows are placed.
#[derive(Clone, PartialEq)]
pub(crate) struct Partitioning {
    pub schema: String,
    /// In lower case. A mirror has none.
    pub key: Option<String>,
}
