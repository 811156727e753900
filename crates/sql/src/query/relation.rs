//! A query as a tree of operations on rows.
//!
//! Each column has a name of its own in the whole query, so no operation needs a qualifier. A column
//! that an operation reads and its inputs lack is free: it belongs to an outer query.

use std::cell::{Cell, RefCell};
use std::collections::{BTreeSet, HashSet};
use std::rc::Rc;

use anabranch_core::columns::{names, schema_of};
use arrow::array::{RecordBatch, RecordBatchOptions};
use arrow::compute::SortOptions;
use datafusion::logical_expr::Expr;
use itertools::Itertools;

#[derive(Clone)]
pub struct Relation {
    pub operation: Operation,
    pub inputs: Vec<Relation>,
}

/// In each pair, the first is a column that the operation gives.
#[derive(Clone)]
pub enum Operation {
    /// One of the step's inputs, with what it calls each column.
    Input {
        index: usize,
        columns: Vec<(String, String)>,
        rows: u64,
    },
    Rows(RecordBatch),
    /// So many rows, which `column` counts from 1.
    Series {
        column: String,
        rows: u64,
    },
    Shared(Rc<Shared>),
    /// The rows that the last round has added to the recursion with these columns.
    Latest(Vec<String>),
    /// Only these columns, under new names.
    Rename(Vec<(String, String)>),
    /// The rows that meet each condition. A later one may count on those before it.
    Filter(Vec<Expr>),
    Extend(Vec<(String, Expr)>),
    Join {
        kind: JoinKind,
        conditions: Vec<Expr>,
        /// An inequality, of whose matches only the nearest counts.
        as_of: Option<Box<Expr>>,
    },
    Aggregate {
        keys: Vec<String>,
        calls: Vec<(String, Expr)>,
    },
    Window(Vec<(String, Expr)>),
    /// Adds `column`, which counts the rows of each group from 1.
    Number {
        groups: Vec<String>,
        order: Vec<Key>,
        column: String,
    },
    Sort(Vec<Key>),
    Limit {
        skipped: u64,
        rows: Option<u64>,
    },
    /// The rows of all inputs, each of which has these columns.
    Union(Vec<String>),
    /// A row for each item of the lists, which go side by side.
    Explode {
        lists: Vec<(String, String)>,
        position: String,
    },
    /// The first input's rows, and then the second's, over and over until it adds none.
    Recursion {
        columns: Vec<String>,
        is_distinct: bool,
    },
}

/// A right join is a left join with its sides swapped.
#[derive(Clone, Copy, PartialEq)]
pub enum JoinKind {
    Inner,
    Left,
    Full,
    Semi,
    Anti,
}

#[derive(Clone)]
pub struct Key {
    pub column: String,
    pub options: SortOptions,
}

/// A relation that several others may read, and that is worked out once.
pub struct Shared {
    pub relation: RefCell<Relation>,
    columns: Vec<String>,
    free: BTreeSet<String>,
    /// The estimate of its rows, which it gets when it is optimised.
    pub(super) rows: Cell<Option<f64>>,
}

/// One row with no columns.
impl Default for Relation {
    fn default() -> Self {
        let options = RecordBatchOptions::new().with_row_count(Some(1));
        let row = RecordBatch::try_new_with_options(schema_of([]), Vec::new(), &options);
        Operation::Rows(row.unwrap_or_else(|_| RecordBatch::new_empty(schema_of([])))).over([])
    }
}

impl Operation {
    pub(super) fn over(self, inputs: impl IntoIterator<Item = Relation>) -> Relation {
        Relation {
            operation: self,
            inputs: inputs.into_iter().collect(),
        }
    }

    pub(super) fn join(kind: JoinKind, conditions: Vec<Expr>) -> Self {
        Self::Join {
            kind,
            conditions,
            as_of: None,
        }
    }

    /// Only these can read a free column.
    fn expressions(&self) -> Vec<&Expr> {
        match self {
            Self::Filter(conditions) => conditions.iter().collect(),
            Self::Join {
                conditions, as_of, ..
            } => conditions.iter().chain(as_of.as_deref()).collect(),
            Self::Extend(values) | Self::Aggregate { calls: values, .. } | Self::Window(values) => {
                values.iter().map(|(_, value)| value).collect()
            }
            _ => Vec::new(),
        }
    }

    pub(super) fn expressions_mut(&mut self) -> Vec<&mut Expr> {
        match self {
            Self::Filter(conditions) => conditions.iter_mut().collect(),
            Self::Join {
                conditions, as_of, ..
            } => conditions.iter_mut().chain(as_of.as_deref_mut()).collect(),
            Self::Extend(values) | Self::Aggregate { calls: values, .. } | Self::Window(values) => {
                values.iter_mut().map(|(_, value)| value).collect()
            }
            _ => Vec::new(),
        }
    }

    /// The columns that its expressions read.
    fn read(&self) -> impl Iterator<Item = &str> {
        self.expressions().into_iter().flat_map(read_by)
    }
}

pub(super) fn read_by(value: &Expr) -> impl Iterator<Item = &str> {
    value
        .column_refs()
        .into_iter()
        .map(|column| column.name.as_str())
}

fn firsts<T>(pairs: &[(String, T)]) -> impl Iterator<Item = &str> {
    pairs.iter().map(|(name, _)| name.as_str())
}

impl Relation {
    pub fn columns(&self) -> Vec<&str> {
        let of_inputs = || self.inputs.iter().flat_map(Self::columns);
        match &self.operation {
            Operation::Input { columns, .. } | Operation::Rename(columns) => {
                firsts(columns).collect()
            }
            Operation::Rows(batch) => names(batch.schema_ref()).collect(),
            Operation::Series { column, .. } => vec![column],
            Operation::Shared(shared) => shared.columns.iter().map(String::as_str).collect(),
            Operation::Latest(columns)
            | Operation::Union(columns)
            | Operation::Recursion { columns, .. } => columns.iter().map(String::as_str).collect(),
            Operation::Join {
                kind: JoinKind::Semi | JoinKind::Anti,
                ..
            } => self.inputs[0].columns(),
            Operation::Filter(_)
            | Operation::Join { .. }
            | Operation::Sort(_)
            | Operation::Limit { .. } => of_inputs().collect(),
            Operation::Extend(added) | Operation::Window(added) => {
                of_inputs().chain(firsts(added)).collect()
            }
            Operation::Aggregate { keys, calls } => keys
                .iter()
                .map(String::as_str)
                .chain(firsts(calls))
                .collect(),
            Operation::Number { column, .. } => of_inputs().chain([column.as_str()]).collect(),
            Operation::Explode { lists, position } => of_inputs()
                .chain(firsts(lists))
                .chain([position.as_str()])
                .collect(),
        }
    }

    pub(super) fn column_set(&self) -> HashSet<String> {
        self.columns().into_iter().map(str::to_owned).collect()
    }

    /// The free columns that its own operation reads.
    pub(super) fn free_here(&self) -> BTreeSet<String> {
        let mut read: BTreeSet<_> = self.operation.read().collect();
        if !read.is_empty() {
            for column in self.inputs.iter().flat_map(Self::columns) {
                read.remove(column);
            }
        }
        read.into_iter().map(str::to_owned).collect()
    }

    pub(super) fn free(&self) -> BTreeSet<String> {
        match &self.operation {
            Operation::Shared(shared) => shared.free.clone(),
            _ => self
                .inputs
                .iter()
                .flat_map(Self::free)
                .chain(self.free_here())
                .collect(),
        }
    }

    /// Whether its rows depend on the last round of the recursion with these columns.
    pub fn reads_latest(&self, recursion: &[String]) -> bool {
        match &self.operation {
            Operation::Latest(columns) => columns == recursion,
            Operation::Shared(shared) => shared.relation.borrow().reads_latest(recursion),
            _ => self
                .inputs
                .iter()
                .any(|input| input.reads_latest(recursion)),
        }
    }

    /// Whether it gives one row, whatever its inputs hold.
    pub(super) fn is_one_row(&self) -> bool {
        match &self.operation {
            Operation::Rows(batch) => batch.num_rows() == 1,
            Operation::Aggregate { keys, .. } => keys.is_empty(),
            Operation::Extend(_) | Operation::Sort(_) => self.inputs[0].is_one_row(),
            _ => false,
        }
    }

    /// Puts `operation` on top, unless it would change nothing.
    pub(super) fn add(&mut self, operation: Operation) {
        let is_idle = match &operation {
            Operation::Filter(conditions) => conditions.is_empty(),
            Operation::Extend(added) | Operation::Window(added) => added.is_empty(),
            Operation::Sort(keys) => keys.is_empty(),
            Operation::Explode { lists, .. } => lists.is_empty(),
            _ => false,
        };
        if !is_idle {
            *self = operation.over([std::mem::take(self)]);
        }
    }

    pub(super) fn with(mut self, operation: Operation) -> Self {
        self.add(operation);
        self
    }

    pub(super) fn with_only<'a>(self, columns: impl IntoIterator<Item = &'a String>) -> Self {
        let kept = columns
            .into_iter()
            .unique()
            .map(|name| (name.clone(), name.clone()));
        self.with(Operation::Rename(kept.collect()))
    }

    /// The same relation, whose clones share one run of it.
    pub(super) fn shared(self) -> Self {
        let columns = self.columns().into_iter().map(str::to_owned).collect_vec();
        let shared = Shared {
            columns: columns.clone(),
            free: self.free(),
            relation: RefCell::new(self),
            rows: Cell::new(None),
        };
        Operation::Shared(Rc::new(shared))
            .over([])
            .with_only(&columns)
    }
}
