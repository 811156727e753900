//! A stable sort of any number of rows, on all threads.
//!
//! ```text
//!  input ─▶ block ─ sort ─▶ run ─┐            ┌─ round ─ sort ─┐
//!           block ─ sort ─▶ run ─┼─▶ merge ──▶┼─ round ─ sort ─┼─▶ output
//!           block ─ sort ─▶ run ─┘            └─ round ─ sort ─┘
//! ```
//!
//! Runs wait in the store, which moves them to disk when memory is short.

use std::sync::Arc;

use anabranch_core::Result;
use anabranch_core::batches::{blocks, in_parallel};
use anabranch_core::columns::{ORDINAL, with_column};
use anabranch_core::memory::bytes_of;
use arrow::array::{ArrayRef, RecordBatch, UInt64Array};
use arrow::datatypes::Schema;
use async_trait::async_trait;
use futures::{Stream, StreamExt, TryStreamExt, stream};
use itertools::Itertools;

use super::keys::{KeyEncoder, is_sortable};
use super::merge::{rounds, sort_round};
use super::{StreamOperator, only, released};
use crate::plan::{Demand, Edge, Passage, SortKey};
use crate::runtime::{Held, Input, Output, Task};

/// A larger block sorts no faster, because its rows are picked from beyond the cache.
const MAX_BLOCK_BYTES: usize = 64 << 20;
/// The least number of runs that one merge takes.
const MIN_FAN_IN: usize = 32;

pub(crate) struct Sort {
    keys: Vec<SortKey>,
    /// What orders rows with equal keys: their order so far, and their values where that leaves
    /// ties.
    tie_breakers: Vec<SortKey>,
    /// Whether the order in which the rows come settles every tie.
    is_input_in_order: bool,
    ordinals: Ordinals,
}

/// What becomes of the ordinal.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Ordinals {
    /// The one copy counts its rows.
    Count,
    /// The key becomes the ordinal, so that the copies can be merged.
    Encode,
    /// The ordinal stays, so that a later sort with no keys can restore the order.
    Keep,
}

type SortedRun = Vec<Held>;

impl Sort {
    pub fn new(keys: Vec<SortKey>, input: &Edge, ordinals: Ordinals) -> Self {
        let values = input
            .visible_names()
            .filter(|name| input.has_ties && is_sortable(&input.type_of(name)));
        let tie_breakers = input
            .has_ordinal()
            .then_some(ORDINAL)
            .into_iter()
            .chain(values);
        let tie_breakers = tie_breakers.filter(|name| !keys.iter().any(|key| key.column == *name));
        let is_input_in_order = !input.has_ties && !keys.is_empty();
        Self {
            tie_breakers: tie_breakers.map(SortKey::ascending).collect(),
            is_input_in_order,
            keys,
            ordinals,
        }
    }

    fn all_keys(&self) -> Vec<SortKey> {
        self.keys
            .iter()
            .chain(&self.tie_breakers)
            .cloned()
            .collect()
    }
}

#[async_trait]
impl StreamOperator for Sort {
    fn describe(&self) -> String {
        if self.keys.is_empty() {
            "restore the order".to_owned()
        } else {
            format!("sort by {}", self.keys.iter().join(", "))
        }
    }

    fn demand(&self, wanted: &Demand, _: usize, _: &Schema) -> Demand {
        if self.keys.is_empty() && !wanted.columns.contains(ORDINAL) {
            return wanted.and::<String>([]);
        }
        wanted.and(self.all_keys().into_iter().map(|key| key.column))
    }

    fn passage(&self, _: usize) -> Passage<'_> {
        Passage::Open
    }

    fn holds_rows(&self) -> bool {
        true
    }

    async fn run(&self, task: &Task, inputs: Vec<Input>, output: &mut Output) -> Result<()> {
        let input = only(inputs)?;
        let wants_ordinal = output.schema().column_with_name(ORDINAL).is_some();
        if self.keys.is_empty() && !wants_ordinal {
            return output.push_all(input.batches()).await;
        }
        let whole_key = KeyEncoder::new(input.schema(), &self.all_keys())?;
        let keys = if self.is_input_in_order {
            self.keys.clone()
        } else {
            self.all_keys()
        };
        let sorter = Sorter::new(task, KeyEncoder::new(input.schema(), &keys)?);
        let runs = sorter.runs(input).await?;

        let mut sorted = std::pin::pin!(sorter.merge(runs));
        let mut position = 0;
        while let Some(mut batch) = sorted.try_next().await? {
            let rows = position..position + batch.num_rows() as u64;
            position = rows.end;
            if wants_ordinal && self.ordinals != Ordinals::Keep {
                let ordinals: ArrayRef = match self.ordinals {
                    Ordinals::Encode => Arc::new(whole_key.encode(&batch)?.try_into_binary()?),
                    _ => Arc::new(UInt64Array::from_iter_values(rows)),
                };
                batch = with_column(&batch, output.schema(), ORDINAL, ordinals)?;
            }
            output.push(batch).await?;
            if task.rows_wanted.is_some_and(|wanted| position >= wanted) {
                break;
            }
        }
        Ok(())
    }
}

#[derive(Clone)]
struct Sorter {
    task: Task,
    encoder: Arc<KeyEncoder>,
    width: usize,
    /// The bytes of one block or round. Sorting takes about three times as many, on each thread.
    budget: usize,
}

impl Sorter {
    fn new(task: &Task, encoder: KeyEncoder) -> Self {
        let width = task.run.settings.lanes() + 1;
        Self {
            task: task.clone(),
            encoder: Arc::new(encoder),
            width,
            budget: task.run.working_memory / (3 * width),
        }
    }

    /// Sorts the input into no more runs than one merge can take.
    async fn runs(&self, input: Input) -> Result<Vec<SortedRun>> {
        let sorter = self.clone();
        let block_bytes = self.budget.min(MAX_BLOCK_BYTES);
        let blocks = blocks(input.batches(), move |_, bytes| bytes >= block_bytes);
        let mut runs: Vec<_> =
            in_parallel(blocks, self.width, move |block| sorter.sort_block(&block))
                .try_collect()
                .await?;
        loop {
            let chunk_bytes = runs
                .iter()
                .filter_map(|run| run.first())
                .map(Held::bytes)
                .max()
                .unwrap_or(1);
            let fan_in = (self.budget / chunk_bytes).max(MIN_FAN_IN);
            if runs.len() <= fan_in {
                return Ok(runs);
            }
            let mut unmerged = std::mem::take(&mut runs).into_iter();
            while unmerged.len() > 0 {
                let merged = self.merge(unmerged.by_ref().take(fan_in).collect());
                runs.push(
                    merged
                        .map(|chunk| self.task.run.store.hold(chunk?))
                        .try_collect()
                        .await?,
                );
            }
        }
    }

    fn sort_block(&self, block: &[RecordBatch]) -> Result<SortedRun> {
        let limit = self
            .task
            .rows_wanted
            .map_or(usize::MAX, |rows| rows as usize);
        let rows: usize = block.iter().map(RecordBatch::num_rows).sum();
        let row_bytes = block.iter().map(bytes_of).sum::<usize>().div_ceil(rows);
        let chunk_rows =
            (self.budget / MIN_FAN_IN / row_bytes).clamp(1, self.task.run.settings.batch_rows);
        self.encoder
            .sort(block, chunk_rows, limit)?
            .into_iter()
            .map(|chunk| self.task.run.store.hold(chunk))
            .collect()
    }

    fn merge(
        &self,
        runs: Vec<SortedRun>,
    ) -> impl Stream<Item = Result<RecordBatch>> + Send + use<> {
        let chunk_rows = runs
            .iter()
            .filter_map(|run| run.first())
            .map(Held::rows)
            .max()
            .unwrap_or(1);
        let streams = runs.into_iter().map(released).collect();
        let rounds = rounds(self.encoder.clone(), streams, chunk_rows);
        let encoder = self.encoder.clone();
        let sorted = in_parallel(rounds, self.width, move |round| {
            sort_round(&encoder, round, chunk_rows)
        });
        sorted
            .map_ok(|chunks| stream::iter(chunks).map(Ok))
            .try_flatten()
    }
}
