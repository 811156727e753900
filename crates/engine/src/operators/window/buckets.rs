//! Cuts a window's rows into buckets of whole partitions, and weaves the buckets' results back into
//! the rows' order.

use std::sync::Arc;

use anabranch_core::Result;
use anabranch_core::batches::{concat, in_parallel, take};
use anabranch_core::columns::{batch_of, columns, schema_of};
use anabranch_core::error::out_of_memory;
use anabranch_core::types::field;
use arrow::array::{AsArray, RecordBatch, UInt32Array};
use arrow::datatypes::{DataType, UInt32Type};
use futures::future::BoxFuture;
use futures::{FutureExt, StreamExt, TryStreamExt, stream};
use itertools::Itertools;

use super::oversized::Recipes;
use super::{Bound, inverse};
use crate::operators::buckets::buckets_of;
use crate::operators::groups::Members;
use crate::runtime::{Held, Task};

/// What a row costs while its bucket is worked on, beside three copies of its values.
const WORK_BYTES: usize = 64;
/// The work on so many rows stays in the cache.
const BUCKET_ROWS: usize = 1 << 16;
const MAX_BUCKETS: usize = 128;
/// Batches are cut together, so that each bucket gets about so many rows at once.
const PART_ROWS: usize = 512;
const MAX_CUTS: u64 = 4;

/// Consecutive batches that were cut as one.
struct Block {
    lengths: Vec<usize>,
    /// Each row's place among the rows of the block's parts.
    places: Held,
    /// For each bucket, its part's rows, and later their results.
    parts: Vec<Option<Held>>,
}

fn work_bytes(rows: &[Held]) -> usize {
    rows.iter()
        .map(|batch| 3 * batch.bytes() + WORK_BYTES * batch.rows())
        .sum()
}

fn count(rows: &[Held]) -> usize {
    rows.iter().map(Held::rows).sum()
}

/// The results for each batch of `rows`, which have been through so many `cuts`.
pub(super) fn results<'a>(
    bound: &'a Arc<Bound>,
    task: &'a Task,
    rows: Vec<Held>,
    cuts: u64,
) -> BoxFuture<'a, Result<Vec<Held>>> {
    let work = async move {
        let bytes = work_bytes(&rows);
        let for_memory = bytes.div_ceil(thread_bytes(task) / 2);
        let buckets = for_memory.max(count(&rows) / BUCKET_ROWS).min(MAX_BUCKETS);
        if buckets > 1 && cuts < MAX_CUTS && !bound.window.groups.is_empty() {
            in_buckets(bound, task, rows, cuts, buckets).await
        } else if bytes > task.run.working_memory
            && let Some(recipes) = Recipes::of(bound)
        {
            recipes.results(bound, task, rows).await
        } else if bytes > task.run.ceiling() {
            Err(out_of_memory("the rows of one window partition do not fit in memory").into())
        } else {
            in_memory(bound, task, rows)
        }
    };
    work.boxed()
}

/// What each of the threads that work for this copy may use.
fn thread_bytes(task: &Task) -> usize {
    task.run.working_memory / task.run.settings.lanes()
}

fn in_memory(bound: &Bound, task: &Task, rows: Vec<Held>) -> Result<Vec<Held>> {
    if rows.is_empty() {
        return Ok(Vec::new());
    }
    let lengths = rows.iter().map(Held::rows).collect_vec();
    let batches: Vec<_> = rows.into_iter().map(Held::into_batch).try_collect()?;
    held_in_slices(task, &bound.results(batches)?, &lengths)
}

fn held_in_slices(task: &Task, batch: &RecordBatch, lengths: &[usize]) -> Result<Vec<Held>> {
    let mut end = 0;
    let slices = lengths.iter().map(|&length| {
        end += length;
        // A slice would keep all of the batch in memory while others of its slices are on disk.
        let rows = UInt32Array::from_iter_values((end - length) as u32..end as u32);
        task.run.store.hold(take(batch, &rows)?)
    });
    slices.collect()
}

async fn in_buckets(
    bound: &Arc<Bound>,
    task: &Task,
    rows: Vec<Held>,
    cuts: u64,
    buckets: usize,
) -> Result<Vec<Held>> {
    let total = count(&rows);
    let most_bytes = thread_bytes(task);
    let blocks = rows.into_iter().batching(|rest| {
        let mut block = vec![rest.next()?];
        while count(&block) < buckets * PART_ROWS && work_bytes(&block) < most_bytes {
            let Some(next) = rest.next() else { break };
            block.push(next);
        }
        Some(block)
    });
    let blocks = blocks.collect_vec();
    let mut blocks = on_all_threads(bound, task, blocks, move |bound, task, rows| {
        Block::cut(bound, task, rows, cuts, buckets)
    })
    .await?;

    let contents = (0..buckets).map(|bucket| {
        let parts = blocks.iter_mut().enumerate();
        let parts = parts.filter_map(|(index, block)| Some((index, block.parts[bucket].take()?)));
        let (sources, rows): (Vec<_>, Vec<_>) = parts.unzip();
        (bucket, sources, rows)
    });
    let (small, large): (Vec<_>, Vec<_>) =
        contents.partition(|(.., rows)| work_bytes(rows) <= most_bytes);
    let mut done = on_all_threads(
        bound,
        task,
        small,
        |bound, task, (bucket, sources, rows)| Ok((bucket, sources, in_memory(bound, task, rows)?)),
    )
    .await?;
    for (bucket, sources, rows) in large {
        // A bucket that has nearly all rows is one partition, which no cut can make smaller.
        let cuts = if count(&rows) > total - total / 16 {
            MAX_CUTS
        } else {
            cuts + 1
        };
        done.push((bucket, sources, results(bound, task, rows, cuts).await?));
    }
    for (bucket, sources, results) in done {
        for (index, part) in sources.into_iter().zip(results) {
            blocks[index].parts[bucket] = Some(part);
        }
    }
    let woven = on_all_threads(bound, task, blocks, |bound, task, block| {
        block.weave(bound, task)
    })
    .await?;
    Ok(woven.into_iter().flatten().collect())
}

async fn on_all_threads<T: Send + 'static, U: Send + 'static>(
    bound: &Arc<Bound>,
    task: &Task,
    items: Vec<T>,
    work: impl Fn(&Bound, &Task, T) -> Result<U> + Send + Sync + 'static,
) -> Result<Vec<U>> {
    let bound = bound.clone();
    let task = task.clone();
    let lanes = task.run.settings.lanes();
    // Where the threads bound what is in work, a slow item need not hold up the next few.
    let width = if lanes == task.run.settings.threads {
        4 * lanes
    } else {
        lanes
    };
    let items = stream::iter(items).map(Ok).boxed();
    in_parallel(items, width, move |item| work(&bound, &task, item))
        .boxed()
        .try_collect()
        .await
}

impl Block {
    fn cut(bound: &Bound, task: &Task, rows: Vec<Held>, cuts: u64, buckets: usize) -> Result<Self> {
        let lengths = rows.iter().map(Held::rows).collect();
        let batches: Vec<_> = rows.into_iter().map(Held::into_batch).try_collect()?;
        let rows = concat(&bound.read, &batches)?;
        let keys = columns(&rows, &bound.window.groups)?;
        let members = Members::new(&buckets_of(&keys, rows.num_rows(), cuts, buckets)?, buckets);
        let part = |bucket: u32| {
            let own = members.of(bucket);
            let part = (!own.is_empty()).then(|| take(&rows, &own.to_vec().into()));
            part.map(|part| task.run.store.hold(part?)).transpose()
        };
        let schema = schema_of([field("place", &DataType::UInt32)]);
        let places = batch_of(
            &schema,
            vec![Arc::new(inverse(&members.rows))],
            rows.num_rows(),
        )?;
        Ok(Self {
            lengths,
            places: task.run.store.hold(places)?,
            parts: (0..buckets as u32).map(part).try_collect()?,
        })
    }

    /// The results for each of its batches.
    fn weave(self, bound: &Bound, task: &Task) -> Result<Vec<Held>> {
        let parts: Vec<_> = self
            .parts
            .into_iter()
            .flatten()
            .map(Held::into_batch)
            .try_collect()?;
        let results = concat(&bound.results, &parts)?;
        let places = self.places.into_batch()?;
        let places = places.column(0).as_primitive::<UInt32Type>();
        let mut end = 0;
        let batches = self.lengths.into_iter().map(|length| {
            end += length;
            task.run
                .store
                .hold(take(&results, &places.slice(end - length, length))?)
        });
        batches.collect()
    }
}
