//! What a row must meet to matter downstream, in a form that a source can test against its
//! statistics.
//!
//! A condition is never stricter than the filters that it came from, which still run. So whatever
//! cannot be expressed becomes [`Condition::ALWAYS`], and a source is free to skip nothing.

mod bounds;

use std::fmt::Debug;
use std::sync::Arc;

use arrow::array::ArrayRef;
use datafusion::common::ScalarValue;
use datafusion::logical_expr::Operator;

pub use bounds::Bounds;

#[derive(Clone, Debug)]
pub enum Condition {
    All(Vec<Self>),
    Any(Vec<Self>),
    /// A test of the column of this name.
    Column(String, Test),
}

#[derive(Clone, Debug)]
pub enum Test {
    IsNull,
    IsNotNull,
    /// Compares the column, or a function of it, with a value that is not null.
    Compare(Option<Arc<dyn Rising>>, Operator, ScalarValue),
}

/// A function that never falls as its argument rises, so that it maps bounds to bounds.
pub trait Rising: Debug + Send + Sync {
    /// The function's results, unless it fails on one of `values` or casts them to a type with
    /// another order.
    fn apply(&self, values: &ArrayRef) -> Option<ArrayRef>;
}

impl Condition {
    pub const ALWAYS: Self = Self::All(Vec::new());
    pub const NEVER: Self = Self::Any(Vec::new());

    pub fn all(parts: impl IntoIterator<Item = Self>) -> Self {
        Self::All(
            parts
                .into_iter()
                .flat_map(|part| {
                    if let Self::All(inner) = part {
                        inner
                    } else {
                        vec![part]
                    }
                })
                .collect(),
        )
    }

    pub fn any(parts: impl IntoIterator<Item = Self>) -> Self {
        let parts: Vec<Self> = parts.into_iter().collect();
        if parts.iter().any(Self::is_always) {
            Self::ALWAYS
        } else {
            Self::Any(parts)
        }
    }

    pub fn is_always(&self) -> bool {
        matches!(self, Self::All(parts) if parts.is_empty())
    }

    /// The same condition over other rows, in which `name_of` gives the name of each column that
    /// they have.
    pub fn over<'a>(&'a self, name_of: &impl Fn(&'a str) -> Option<&'a str>) -> Self {
        match self {
            Self::All(parts) => Self::all(parts.iter().map(|part| part.over(name_of))),
            Self::Any(parts) => Self::any(parts.iter().map(|part| part.over(name_of))),
            Self::Column(column, test) => name_of(column).map_or(Self::ALWAYS, |name| {
                Self::Column(name.to_owned(), test.clone())
            }),
        }
    }

    /// The column of each test.
    pub fn columns(&self) -> Vec<&str> {
        match self {
            Self::All(parts) | Self::Any(parts) => parts.iter().flat_map(Self::columns).collect(),
            Self::Column(column, _) => vec![column],
        }
    }
}
