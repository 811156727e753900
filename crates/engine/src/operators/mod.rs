//! The work that a plan's nodes do. An operator is immutable: whatever a copy needs to remember, it makes as it starts.

pub(crate) mod aggregate;
mod bridge;
mod buckets;
pub(crate) mod choose;
pub(crate) mod explode;
pub(crate) mod fit;
mod groups;
pub(crate) mod join;
pub(crate) mod keys;
pub(crate) mod merge;
pub(crate) mod observe;
mod pool;
pub(crate) mod project;
pub(crate) mod query;
pub(crate) mod repeats;
pub(crate) mod require;
pub(crate) mod sequence;
pub(crate) mod sort;
pub(crate) mod union;
pub(crate) mod window;
pub(crate) mod write;

use std::sync::Arc;

use arrow::array::{RecordBatch, UInt32Array};
use arrow::compute::concat_batches;
use arrow::datatypes::{Schema, SchemaRef};
use async_trait::async_trait;
use datafusion::common::runtime::SpawnedTask;
use futures::{Stream, TryStreamExt};
use itertools::Itertools;

use crate::Survey;
use crate::columns::batch_of;
use crate::error::{Error, Result};
use crate::plan::{Condition, Demand};
use crate::runtime::{Batches, Held, Input, Output, Share, SourceFigures, Task};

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

    /// What it has found out, beside its columns.
    fn survey(&self) -> Survey {
        Survey::default()
    }

    /// Starts one pass over `columns`, with a lane for each copy in `share`. Between them, the lanes of all shares give
    /// each row once.
    fn scan(&self, task: &Task, columns: &SchemaRef, share: &Share, figures: Arc<SourceFigures>) -> Vec<Lane>;
}

/// Turns each batch into one batch, and never waits.
pub trait RowOperator: Send + Sync {
    fn describe(&self) -> String;

    /// What it must read to give what is `wanted`.
    fn demand(&self, wanted: &Demand) -> Demand;

    /// What a row that it reads must meet, to have any bearing on those that meet `wanted`.
    fn condition(&self, _wanted: &Condition) -> Condition {
        Condition::ALWAYS
    }

    fn start(&self, task: &Task, input: &SchemaRef, output: &SchemaRef) -> Result<Transform>;
}

/// Pulls from its inputs and pushes to its output, each when it likes.
#[async_trait]
pub trait StreamOperator: Send + Sync {
    fn describe(&self) -> String;

    /// What it must read from the input at `position` to give what is `wanted`.
    fn demand(&self, wanted: &Demand, position: usize, input: &Schema) -> Demand;

    /// What a row of that input must meet, to have any bearing on those that meet `wanted`.
    fn condition(&self, _wanted: &Condition, _position: usize, _input: &Schema) -> Condition {
        Condition::ALWAYS
    }

    /// Whether it needs a share of the memory limit.
    fn holds_rows(&self) -> bool {
        false
    }

    async fn run(&self, task: &Task, inputs: Vec<Input>, output: &mut Output) -> Result<()>;
}

pub fn only(inputs: Vec<Input>) -> Result<Input> {
    inputs.into_iter().exactly_one().map_err(|_| Error::Bug("an operator expected one input".to_owned()))
}

pub(crate) fn pair(inputs: Vec<Input>) -> Result<(Input, Input)> {
    inputs.into_iter().collect_tuple().ok_or_else(|| Error::Bug("an operator expected two inputs".to_owned()))
}

pub fn concat(schema: &SchemaRef, batches: &[RecordBatch]) -> Result<RecordBatch> {
    match batches {
        [only] => Ok(only.clone()),
        _ => Ok(concat_batches(schema, batches)?),
    }
}

pub(crate) fn take(batch: &RecordBatch, rows: &UInt32Array) -> Result<RecordBatch> {
    let columns = batch.columns().iter().map(|column| arrow::compute::take(column, rows, None));
    batch_of(batch.schema_ref(), columns.try_collect()?, rows.len())
}

/// A batch in slices of at most `rows`.
pub(crate) fn slices(batch: RecordBatch, rows: usize) -> impl Iterator<Item = RecordBatch> {
    (0..batch.num_rows()).step_by(rows).map(move |start| batch.slice(start, rows.min(batch.num_rows() - start)))
}

/// Batches from the store, each of which leaves it as it is read.
fn released(batches: Vec<Held>) -> Batches {
    Box::pin(futures::stream::iter(batches.into_iter().map(Held::into_batch)))
}

/// All of an input that is known to be small.
pub(crate) async fn collect(input: Input) -> Result<RecordBatch> {
    let schema = input.schema().clone();
    concat(&schema, &input.batches().try_collect::<Vec<_>>().await?)
}

/// Does `work` on up to `width` items at once, on any of the run's threads, and gives the results in order.
pub fn in_parallel<T: Send + 'static, U: Send + 'static>(
    items: impl Stream<Item = Result<T>> + Send,
    width: usize,
    work: impl Fn(T) -> Result<U> + Send + Sync + 'static,
) -> impl Stream<Item = Result<U>> + Send {
    let work = Arc::new(work);
    let started = items.map_ok(move |item| {
        let work = work.clone();
        let task = SpawnedTask::spawn(async move { work(item) });
        async move { task.await? }
    });
    started.try_buffered(width)
}

/// Groups batches into blocks. A block ends as soon as `is_full` says so, given its rows and its bytes.
pub fn blocks(
    batches: impl Stream<Item = Result<RecordBatch>> + Send + Unpin,
    is_full: impl Fn(usize, usize) -> bool + Copy + Send,
) -> impl Stream<Item = Result<Vec<RecordBatch>>> + Send {
    futures::stream::try_unfold(futures::StreamExt::fuse(batches), move |mut batches| async move {
        let (mut block, mut rows, mut bytes) = (Vec::new(), 0, 0);
        while let Some(batch) = batches.try_next().await? {
            // What a filter has dropped would otherwise stay in memory, uncounted.
            let batch = crate::footprint::compact(&batch, 4)?;
            rows += batch.num_rows();
            bytes += crate::footprint::bytes_of(&batch);
            block.push(batch);
            if is_full(rows, bytes) {
                break;
            }
        }
        Ok((!block.is_empty()).then_some((block, batches)))
    })
}
