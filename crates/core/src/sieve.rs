//! Tests that let a reader drop rows before it decodes their other columns.
//!
//! A [`Condition`](crate::condition::Condition) rules out stretches of rows by their statistics. A
//! sieve looks at each row's values. The steps that its tests come from still run, so a reader is
//! free to leave a sieve unused.

use std::sync::Arc;

use arrow::array::ArrayRef;
use arrow::buffer::BooleanBuffer;

/// The tests of one lane. A test may get only rows that have passed the ready tests before it.
pub type Sieve = Vec<Arc<dyn RowTest>>;

pub trait RowTest: Send + Sync {
    /// The source's columns that it reads. There is at least one.
    fn columns(&self) -> &[String];

    /// False while it has nothing to go by, as a join has not until it holds its one side.
    fn is_ready(&self) -> bool;

    /// The rows that may matter, given their values in [`Self::columns`]. The others have been
    /// counted as read, and must be dropped. After `None`, no later test may get these rows.
    fn apply(&self, columns: Vec<ArrayRef>) -> Option<BooleanBuffer>;
}
