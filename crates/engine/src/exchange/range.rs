//! The `range` method.
//!
//! ```text
//!  rows ─┬─ Sample ── ChooseBounds ── mirror ─┐
//!        └────────────── staged ──────────────┴─ Locate ── exchange
//! ```

use std::sync::Arc;

use anabranch_core::Result;
use anabranch_core::batches::{concat, take};
use anabranch_core::columns::{self, column, with_column};
use anabranch_core::memory::compact;
use arrow::array::{AsArray, BooleanArray, Int64Array, RecordBatch, UInt32Array, UInt64Array};
use arrow::compute::{filter_record_batch, sort_to_indices};
use arrow::datatypes::{Int64Type, Schema, UInt64Type};
use arrow::row::{Row, Rows};
use async_trait::async_trait;
use futures::TryStreamExt;
use itertools::Itertools;

use super::mix;
use crate::operators::keys::KeyEncoder;
use crate::operators::{StreamOperator, collect, only, pair};
use crate::plan::{Demand, SortKey};
use crate::runtime::{Input, Output, Task};

/// A partition's size strays from the mean by about one over the root of this.
const SAMPLE_PER_PARTITION: usize = 4096;
const MAX_SAMPLE: usize = 1 << 20;

/// The column of [`Sample`]'s output that holds each row's lottery number.
pub const TICKET: &str = "\0ticket";

/// Keeps the rows with the lowest tickets. A ticket follows from the row's rank, so the sample is
/// uniform, and the same at any parallelism.
pub struct Sample {
    pub rank: String,
    pub partitions: usize,
}

#[async_trait]
impl StreamOperator for Sample {
    fn describe(&self) -> String {
        "sample the keys".to_owned()
    }

    fn demand(&self, wanted: &Demand, _: usize, _: &Schema) -> Demand {
        wanted.and([&self.rank])
    }

    async fn run(&self, _: &Task, inputs: Vec<Input>, output: &mut Output) -> Result<()> {
        let size = (self.partitions * SAMPLE_PER_PARTITION).min(MAX_SAMPLE);
        let schema = output.schema().clone();
        let mut kept = Vec::new();
        let mut rows = 0;
        let mut threshold = u64::MAX;
        let mut batches = only(inputs)?.batches();
        while let Some(batch) = batches.try_next().await? {
            let ranks = column(&batch, &self.rank)?.as_primitive::<Int64Type>();
            let tickets: UInt64Array = ranks.unary(|rank| mix(0, rank as u64));
            let drawn = BooleanArray::from_unary(&tickets, |ticket| ticket <= threshold);
            let batch = with_column(&batch, &schema, TICKET, Arc::new(tickets))?;
            rows += drawn.true_count();
            kept.push(compact(&filter_record_batch(&batch, &drawn)?, 1)?);
            if rows > 2 * size {
                let lowest = lowest_tickets(&concat(&schema, &kept)?, size)?;
                threshold = column(&lowest, TICKET)?
                    .as_primitive::<UInt64Type>()
                    .value(size - 1);
                (kept, rows) = (vec![lowest], size);
            }
        }
        output
            .push(lowest_tickets(&concat(&schema, &kept)?, size)?)
            .await
    }
}

fn lowest_tickets(batch: &RecordBatch, size: usize) -> Result<RecordBatch> {
    take(
        batch,
        &sort_to_indices(column(batch, TICKET)?, None, Some(size))?,
    )
}

/// Picks from a sample the first key of each partition but the first.
pub struct ChooseBounds {
    pub keys: Vec<SortKey>,
    pub partitions: usize,
}

#[async_trait]
impl StreamOperator for ChooseBounds {
    fn describe(&self) -> String {
        format!("choose the bounds of {} ranges", self.partitions)
    }

    fn demand(&self, _: &Demand, _: usize, input: &Schema) -> Demand {
        Demand::of(columns::names(input))
    }

    async fn run(&self, _: &Task, inputs: Vec<Input>, output: &mut Output) -> Result<()> {
        let sample = collect(only(inputs)?).await?;
        let keys = KeyEncoder::new(sample.schema_ref(), &self.keys)?.encode(&sample)?;
        let order = (0..keys.num_rows())
            .sorted_by_key(|&row| keys.row(row))
            .collect_vec();
        // A range can start only where the key changes.
        let starts = (1..order.len())
            .filter(|&at| keys.row(order[at - 1]) != keys.row(order[at]))
            .collect_vec();
        let mut bounds = Vec::new();
        let mut unused = starts.as_slice();
        let mut start = 0;
        // Each range aims at an equal share of what is left, so that one heavy key leaves no
        // partition empty.
        for remaining in (2..=self.partitions).rev() {
            let aim = start + (order.len() - start) / remaining;
            let after = unused.partition_point(|&at| at < aim);
            let candidates = after.saturating_sub(1)..unused.len().min(after + 1);
            let Some(nearest) = candidates.min_by_key(|&index| unused[index].abs_diff(aim)) else {
                break;
            };
            (start, unused) = (unused[nearest], &unused[nearest + 1..]);
            bounds.push(order[start] as u32);
        }
        output
            .push(take(&sample, &UInt32Array::from(bounds))?)
            .await
    }
}

/// Adds each row's partition number: how many bounds are at or below its key. The inputs are the
/// rows, and then the bounds unless the user gave them.
pub struct Locate {
    pub keys: Vec<SortKey>,
    pub given_bounds: Option<RecordBatch>,
    pub column: String,
}

#[async_trait]
impl StreamOperator for Locate {
    fn describe(&self) -> String {
        format!("find the range of {}", self.keys.iter().join(", "))
    }

    fn demand(&self, wanted: &Demand, position: usize, _: &Schema) -> Demand {
        let keys = self.keys.iter().map(|key| &key.column);
        if position == 0 {
            wanted.and(keys)
        } else {
            Demand::of(keys)
        }
    }

    async fn run(&self, _: &Task, inputs: Vec<Input>, output: &mut Output) -> Result<()> {
        let (input, bounds) = match &self.given_bounds {
            Some(bounds) => (only(inputs)?, bounds.clone()),
            None => {
                let (input, bounds) = pair(inputs)?;
                (input, collect(bounds).await?)
            }
        };
        let encoder = KeyEncoder::new(input.schema(), &self.keys)?;
        let bounds: Rows = encoder.encode(&bounds)?;
        let bounds: Vec<Row<'_>> = bounds.iter().collect();
        let mut batches = input.batches();
        while let Some(batch) = batches.try_next().await? {
            let keys = encoder.encode(&batch)?;
            let numbers = keys
                .iter()
                .map(|key| bounds.partition_point(|bound| *bound <= key) as i64);
            let numbers = Arc::new(Int64Array::from_iter_values(numbers));
            output
                .push(with_column(&batch, output.schema(), &self.column, numbers)?)
                .await?;
        }
        Ok(())
    }
}
