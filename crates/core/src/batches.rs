//! Cuts, joins and groups batches of rows.

use std::sync::Arc;

use arrow::array::{Array, BooleanArray, RecordBatch, UInt32Array};
use arrow::buffer::BooleanBuffer;
use arrow::compute::concat_batches;
use arrow::datatypes::SchemaRef;
use datafusion::common::runtime::SpawnedTask;
use futures::{Stream, TryStreamExt};
use itertools::Itertools;

use crate::columns::batch_of;
use crate::error::Result;

pub fn concat(schema: &SchemaRef, batches: &[RecordBatch]) -> Result<RecordBatch> {
    match batches {
        [only] => Ok(only.clone()),
        _ => Ok(concat_batches(schema, batches)?),
    }
}

pub fn take(batch: &RecordBatch, rows: &UInt32Array) -> Result<RecordBatch> {
    let columns = batch
        .columns()
        .iter()
        .map(|column| arrow::compute::take(column, rows, None));
    batch_of(batch.schema_ref(), columns.try_collect()?, rows.len())
}

/// The rows for which `condition` is true, and not null.
pub fn true_rows(condition: &BooleanArray) -> BooleanBuffer {
    match condition.nulls() {
        Some(nulls) => condition.values() & nulls.inner(),
        None => condition.values().clone(),
    }
}

/// A batch in slices of at most `rows`.
pub fn slices(batch: RecordBatch, rows: usize) -> impl Iterator<Item = RecordBatch> {
    (0..batch.num_rows())
        .step_by(rows)
        .map(move |start| batch.slice(start, rows.min(batch.num_rows() - start)))
}

/// Does `work` on up to `width` items at once, on any of the run's threads, and gives the results
/// in order.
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

/// Groups batches into blocks. A block ends as soon as `is_full` says so, given its rows and its
/// bytes.
pub fn blocks(
    batches: impl Stream<Item = Result<RecordBatch>> + Send + Unpin,
    is_full: impl Fn(usize, usize) -> bool + Copy + Send,
) -> impl Stream<Item = Result<Vec<RecordBatch>>> + Send {
    futures::stream::try_unfold(
        futures::StreamExt::fuse(batches),
        move |mut batches| async move {
            let mut block = Vec::new();
            let mut rows = 0;
            let mut bytes = 0;
            while let Some(batch) = batches.try_next().await? {
                // What a filter has dropped would otherwise stay in memory, uncounted.
                let batch = crate::memory::compact(&batch, 4)?;
                rows += batch.num_rows();
                bytes += crate::memory::bytes_of(&batch);
                block.push(batch);
                if is_full(rows, bytes) {
                    break;
                }
            }
            Ok((!block.is_empty()).then_some((block, batches)))
        },
    )
}
