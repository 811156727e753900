//! What is known about the rows between two nodes: their type, their order and their distribution.

use std::fmt;
use std::sync::Arc;

use anabranch_core::columns::{self, ORDINAL};
use anabranch_core::names::{is_hidden, resolve, shown};
use anabranch_core::wording::listed;
use anabranch_pipeline::{Diagnostic, Name};
use anabranch_sql::{Expression, Scope};
use arrow::compute::SortOptions;
use arrow::datatypes::{DataType, FieldRef, SchemaRef};
use itertools::Itertools;

use super::NodeId;
use crate::exchange::{HASH, KeyMethod};
use crate::operators::keys::is_sortable;

/// The output of a node.
#[derive(Clone, Debug)]
pub struct Edge {
    pub node: NodeId,
    /// Every column that the node can supply, hidden ones too.
    pub schema: SchemaRef,
    /// The name of each copy's partition.
    pub partitions: Arc<[String]>,
    pub distribution: Distribution,
    /// Whether the user chose the partitions. The planner then keeps them where it can.
    pub is_placed: bool,
    /// The keys that the ordinal ascends with.
    pub sorted_by: Vec<SortKey>,
    /// The step that left the order open, if no sort has closed it since.
    pub open_since: Option<String>,
    /// Whether the ordinal is missing, or the same for some rows. Their order then varies from run
    /// to run.
    pub has_ties: bool,
    pub estimated_rows: u64,
    /// The text columns that a file held as UUIDs, and that no step has changed. A file that can
    /// holds them so again.
    pub uuids: Vec<String>,
}

/// Which rows are in which partition.
#[derive(Clone, Debug, PartialEq)]
pub enum Distribution {
    /// There is one partition.
    Single,
    /// The partitions have about the same number of rows.
    Even,
    /// Nothing is known.
    Random,
    /// A function of the keys gives the partition.
    Hashed(KeyMethod, Vec<String>),
    /// Some of the keys give the worker, and the others the partition there.
    Spread(Vec<String>),
    /// Each partition has one range of the keys.
    Ranged(Vec<String>),
    /// Each partition has every row.
    Full,
}

#[derive(Clone, Debug, PartialEq)]
pub struct SortKey {
    pub column: String,
    pub options: SortOptions,
}

impl SortKey {
    pub fn ascending(column: impl Into<String>) -> Self {
        Self {
            column: column.into(),
            options: SortOptions {
                descending: false,
                nulls_first: false,
            },
        }
    }
}

/// Partitions named by their numbers.
pub fn numbered(count: usize) -> Arc<[String]> {
    (0..count).map(|index| index.to_string()).collect()
}

impl Edge {
    /// One stream of rows that do not come from another edge.
    pub fn single(schema: SchemaRef, estimated_rows: u64) -> Self {
        Self {
            node: 0,
            schema,
            partitions: numbered(1),
            distribution: Distribution::Single,
            is_placed: false,
            sorted_by: Vec::new(),
            open_since: None,
            has_ties: false,
            estimated_rows,
            uuids: Vec::new(),
        }
    }

    pub fn copies(&self) -> usize {
        self.partitions.len()
    }

    /// The user's columns.
    pub fn visible(&self) -> SchemaRef {
        columns::retain(&self.schema, |name| !is_hidden(name))
    }

    pub fn visible_names(&self) -> impl Iterator<Item = &str> + Clone {
        columns::names(&self.schema).filter(|name| !is_hidden(name))
    }

    pub fn type_of(&self, column: &str) -> DataType {
        self.schema
            .field_with_name(column)
            .map_or(DataType::Null, |field| field.data_type().clone())
    }

    /// The columns that an expression over these rows can name.
    pub fn scope(&self) -> Scope {
        Scope::of(&self.schema)
    }

    /// The column called `name`, as an expression.
    pub fn column(&self, name: &str) -> Expression {
        Expression::new(Expression::reference(name), &self.type_of(name))
    }

    /// Each column's name, and the column as an expression.
    pub fn all_columns(&self) -> impl Iterator<Item = (String, Expression)> {
        let column = |field: &FieldRef| {
            Expression::new(Expression::reference(field.name()), field.data_type())
        };
        self.schema
            .fields()
            .iter()
            .map(move |field| (field.name().clone(), column(field)))
    }

    /// As [`Self::all_columns`], without the hidden ones.
    pub fn visible_columns(&self) -> impl Iterator<Item = (String, Expression)> {
        self.all_columns().filter(|(name, _)| !is_hidden(name))
    }

    pub fn has_ordinal(&self) -> bool {
        self.schema.column_with_name(ORDINAL).is_some()
    }

    /// The column that the user's `name` means.
    pub fn resolve(&self, name: &Name) -> Result<String, Diagnostic> {
        resolve(name, self.visible_names())
            .map(str::to_owned)
            .map_err(|error| error.at(name.span))
    }

    /// The user's `name` for a column to add, unless there is one of that name.
    pub fn unused(&self, name: &Name) -> Result<String, Diagnostic> {
        match self.schema.column_with_name(name) {
            Some(_) => Err(name.error(format!("there is already a column `{}`", name.value))),
            None => Ok(name.value.clone()),
        }
    }

    /// Whether rows that agree on `columns` are sure to be in one partition.
    pub(crate) fn keeps_together(&self, columns: &[String]) -> bool {
        let keys = match &self.distribution {
            Distribution::Single => return true,
            Distribution::Hashed(method, keys) if method.unites_zeros => {
                return keys.iter().all(|key| columns.contains(key));
            }
            Distribution::Hashed(_, keys)
            | Distribution::Ranged(keys)
            | Distribution::Spread(keys) => keys,
            Distribution::Even | Distribution::Random | Distribution::Full => return false,
        };
        // These methods may tell 0.0 from -0.0, which are equal in SQL.
        keys.iter()
            .all(|key| columns.contains(key) && !self.type_of(key).is_floating())
    }

    /// The same rows under `schema`, in which `renamed` gives the new name of each column that
    /// survives unchanged.
    pub fn reshaped(&self, schema: SchemaRef, renamed: impl Fn(&str) -> Option<String>) -> Self {
        let all = |keys: &[String]| {
            keys.iter()
                .map(|key| renamed(key))
                .collect::<Option<Vec<_>>>()
        };
        let distribution = match &self.distribution {
            Distribution::Hashed(method, keys) => {
                all(keys).map(|keys| Distribution::Hashed(*method, keys))
            }
            Distribution::Ranged(keys) => all(keys).map(Distribution::Ranged),
            Distribution::Spread(keys) => all(keys).map(Distribution::Spread),
            other => Some(other.clone()),
        };
        let keeps_order = schema.column_with_name(ORDINAL).is_some();
        let sorted_by = self.sorted_by.iter().take_while(|_| keeps_order);
        let sorted_by = sorted_by
            .map_while(|key| {
                Some(SortKey {
                    column: renamed(&key.column)?,
                    ..*key
                })
            })
            .collect();
        let uuids = self
            .uuids
            .iter()
            .filter_map(|column| renamed(column))
            .collect();
        Self {
            schema,
            distribution: distribution.unwrap_or(Distribution::Random),
            sorted_by,
            uuids,
            ..self.clone()
        }
    }

    /// The same rows with one more column, or with a new one of that name.
    pub fn with_column(&self, name: &str, data_type: &DataType) -> Self {
        let kept = self
            .schema
            .fields()
            .iter()
            .filter(|field| field.name() != name)
            .map(|field| (**field).clone());
        let schema =
            columns::schema_of(kept.chain([anabranch_core::types::field(name, data_type)]));
        self.reshaped(schema, |column| (column != name).then(|| column.to_owned()))
    }

    /// What orders the rows that agree on `keys`: their order so far, and their values where that
    /// leaves ties.
    pub(crate) fn tie_breakers(&self, keys: &[SortKey]) -> Vec<SortKey> {
        let values = self.visible_names();
        let values = values.filter(|name| self.has_ties && is_sortable(&self.type_of(name)));
        let all = self
            .has_ordinal()
            .then_some(ORDINAL)
            .into_iter()
            .chain(values);
        let others = all.filter(|name| !keys.iter().any(|key| key.column == *name));
        others.map(SortKey::ascending).collect()
    }

    /// The order, in words.
    pub(crate) fn describe_order(&self) -> String {
        match (&self.open_since, self.sorted_by.as_slice()) {
            (None, []) => "source".to_owned(),
            (None, keys) => keys.iter().join(", "),
            (Some(_), []) => "open".to_owned(),
            (Some(_), keys) => format!("{} in each partition", keys.iter().join(", ")),
        }
    }
}

impl Distribution {
    pub fn kind(&self) -> &'static str {
        match self {
            Self::Single => "single",
            Self::Even => "even",
            Self::Random => "random",
            Self::Hashed(..) | Self::Spread(_) => "hashed",
            Self::Ranged(_) => "ranged",
            Self::Full => "full",
        }
    }

    pub fn keys(&self) -> &[String] {
        match self {
            Self::Hashed(_, keys) | Self::Ranged(keys) | Self::Spread(keys) => keys,
            _ => &[],
        }
    }
}

impl fmt::Display for Distribution {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Hashed(method, keys) if *method != HASH => {
                write!(f, "hashed ({}) by {}", method.name, listed(keys))
            }
            Self::Hashed(_, keys) | Self::Ranged(keys) | Self::Spread(keys) => {
                write!(f, "{} by {}", self.kind(), listed(keys))
            }
            _ => f.write_str(self.kind()),
        }
    }
}

impl fmt::Display for SortKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let direction = if self.options.descending { " desc" } else { "" };
        let nulls = if self.options.nulls_first {
            " nulls first"
        } else {
            ""
        };
        write!(f, "{}{direction}{nulls}", shown(&self.column))
    }
}
