//! The work that a plan's nodes do. An operator is immutable: whatever a copy needs to remember, it
//! makes as it starts.

pub mod aggregate;
mod bridge;
mod buckets;
pub(crate) mod choose;
pub mod explode;
pub mod export;
pub mod fit;
pub mod groups;
pub(crate) mod join;
pub mod keys;
pub(crate) mod merge;
pub mod observe;
pub(crate) mod plugin;
pub(crate) mod project;
pub(crate) mod recursion;
pub mod repeats;
pub(crate) mod require;
pub mod sequence;
pub(crate) mod sort;
mod top;
pub mod union;
pub(crate) mod window;
pub mod write;

use std::sync::Arc;

use anabranch_core::batches::concat;
use anabranch_core::condition::Condition;
use anabranch_core::{Error, Result};
use anabranch_formats::Survey;
use anabranch_sql::Expression;
use arrow::array::{ArrayRef, RecordBatch};
use arrow::buffer::BooleanBuffer;
use arrow::datatypes::{Schema, SchemaRef};
use async_trait::async_trait;
use datafusion::logical_expr::Expr;
use futures::TryStreamExt;
use itertools::Itertools;

use crate::plan::{Demand, Passage};
use crate::runtime::{Batches, Held, Input, Output, Share, SourceMetrics, Task};

pub use plugin::{Needs, Operator, OperatorCopy};

/// The rows of one copy of a source.
pub type Lane = Box<dyn Iterator<Item = Result<RecordBatch>> + Send>;

/// One copy of a row operator.
pub type Transform = Box<dyn FnMut(RecordBatch) -> Result<RecordBatch> + Send>;

/// Where rows come from.
pub trait Source: Send + Sync {
    fn describe(&self) -> String;

    /// How many files the rows are in. `None` if it is no `read`.
    fn files(&self) -> Option<usize> {
        None
    }

    /// How many records it leaves for later runs, if it can tell.
    fn backlog(&self) -> Option<u64> {
        None
    }

    /// What it has found out, beside its columns.
    fn survey(&self) -> Survey {
        Survey::default()
    }

    /// Starts one pass over `columns`, with a lane for each copy in `share`. Between them, the
    /// lanes of all shares give each row once.
    fn scan(
        &self,
        task: &Task,
        columns: &SchemaRef,
        share: &Share,
        metrics: Arc<SourceMetrics>,
    ) -> Vec<Lane>;
}

/// Turns each batch into one batch, and never waits.
pub trait RowOperator: Send + Sync {
    fn describe(&self) -> String;

    /// What it must read to give what is `wanted`.
    fn demand(&self, wanted: &Demand) -> Demand;

    fn passage(&self) -> Passage<'_> {
        Passage::Closed
    }

    /// If it is a filter, what the rows that it keeps meet.
    fn predicate(&self) -> Option<&Expression> {
        None
    }

    fn start(&self, task: &Task, input: &SchemaRef, output: &SchemaRef) -> Result<Transform>;
}

/// Pulls from its inputs and pushes to its output, each when it likes.
#[async_trait]
pub trait StreamOperator: Send + Sync {
    fn describe(&self) -> String;

    /// What it must read from the input at `position` to give what is `wanted`.
    fn demand(&self, wanted: &Demand, position: usize, input: &Schema) -> Demand;

    fn passage(&self, _position: usize) -> Passage<'_> {
        Passage::Closed
    }

    /// What a row must meet for the operator to have any use for it.
    fn condition(&self) -> Condition {
        Condition::ALWAYS
    }

    /// The operator that suits better if the input at `position` has only `share` of the rows that
    /// were expected.
    fn thinned(&self, _position: usize, _share: f64) -> Option<Arc<dyn StreamOperator>> {
        None
    }

    /// The operator that suits better if no row is wanted whose `column` is greater than `most`.
    fn up_to(&self, _column: &str, _most: i64) -> Option<Arc<dyn StreamOperator>> {
        None
    }

    /// The tests by which it will come to know that rows of the input at `position` are of no use,
    /// each with its column.
    fn value_tests(&self, _task: &Task, _position: usize) -> Vec<(String, Arc<dyn ValueTest>)> {
        Vec::new()
    }

    /// Where the values of one `column` of its output come from.
    fn origin(&self, _column: &str) -> ColumnOrigin {
        ColumnOrigin::Passed
    }

    /// Whether a row could make it fail, other than by the memory that it takes.
    fn may_fail(&self, _inputs: &[&SchemaRef]) -> bool {
        true
    }

    /// Whether it can give rows of the input at `position` although its other inputs have none.
    fn keeps_rows_of(&self, _position: usize) -> bool {
        false
    }

    /// Whether it gives a row although its input has none.
    fn always_has_row(&self) -> bool {
        false
    }

    /// Whether it needs a share of the memory limit.
    fn holds_rows(&self) -> bool {
        false
    }

    async fn run(&self, task: &Task, inputs: Vec<Input>, output: &mut Output) -> Result<()>;
}

/// Where the values of a column come from.
pub enum ColumnOrigin {
    /// From the inputs' column of the same name, if there is one.
    Passed,
    /// From these columns, by this work if that is worth showing.
    Computed(Option<String>, Vec<String>),
    /// From any column that the operator reads.
    Unknown,
}

impl ColumnOrigin {
    fn of_call(call: &Expr) -> Self {
        let read = call.column_refs().into_iter().map(|it| it.name.clone());
        Self::Computed(Some(anabranch_sql::describe(call)), read.sorted().collect())
    }
}

/// What a running operator has found out about the values of one column.
pub trait ValueTest: Send + Sync {
    /// Whether it rules out any yet.
    fn is_ready(&self) -> bool;

    /// The rows that may be of use.
    fn passes(&self, values: &ArrayRef) -> Result<BooleanBuffer>;
}

pub fn only(inputs: Vec<Input>) -> Result<Input> {
    inputs
        .into_iter()
        .exactly_one()
        .map_err(|_| Error::Bug("an operator expected one input".to_owned()))
}

pub(crate) fn pair(inputs: Vec<Input>) -> Result<(Input, Input)> {
    inputs
        .into_iter()
        .collect_tuple()
        .ok_or_else(|| Error::Bug("an operator expected two inputs".to_owned()))
}

/// Batches from the store, each of which leaves it as it is read.
fn released(batches: Vec<Held>) -> Batches {
    Box::pin(futures::stream::iter(
        batches.into_iter().map(Held::into_batch),
    ))
}

/// All of an input that is known to be small.
pub(crate) async fn collect(input: Input) -> Result<RecordBatch> {
    let schema = input.schema().clone();
    concat(&schema, &input.batches().try_collect::<Vec<_>>().await?)
}
