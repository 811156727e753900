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
use arrow::datatypes::{DataType, Schema};
use async_trait::async_trait;
use futures::{Stream, StreamExt, TryStreamExt, stream};
use itertools::Itertools;

use super::keys::KeyEncoder;
use super::merge::{rounds, sort_round};
use super::top::{Threshold, has_threshold};
use super::{StreamOperator, ValueTest, only, released};
use crate::plan::{Demand, Edge, Passage, SortKey};
use crate::runtime::{Batches, Held, Input, Output, Task};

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
    /// That of the first key.
    first_type: DataType,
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
        Self {
            tie_breakers: input.tie_breakers(&keys),
            is_input_in_order: !input.has_ties && !keys.is_empty(),
            first_type: keys
                .first()
                .map_or(DataType::Null, |key| input.type_of(&key.column)),
            keys,
            ordinals,
        }
    }

    /// One for another operator's own rows. Ties keep the order in which they come.
    pub fn by(keys: Vec<SortKey>) -> Self {
        Self {
            keys,
            tie_breakers: Vec::new(),
            is_input_in_order: true,
            first_type: DataType::Null,
            ordinals: Ordinals::Keep,
        }
    }

    /// If only its first rows are wanted, what tells those from most others, and their number.
    fn threshold(&self, task: &Task) -> Option<(Arc<Threshold>, usize)> {
        let wanted = task
            .rows_wanted
            .filter(|rows| has_threshold(&self.first_type, *rows))?;
        // Each copy has first rows of its own.
        let is_only_copy = task.siblings.are_all_here() && task.siblings.copies.len() == 1;
        let threshold = if is_only_copy {
            task.siblings.shared()
        } else {
            Arc::default()
        };
        Some((threshold, wanted as usize))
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

    fn value_tests(&self, task: &Task, _: usize) -> Vec<(String, Arc<dyn ValueTest>)> {
        let threshold = self.threshold(task).into_iter();
        threshold
            .map(|(it, _)| (self.keys[0].column.clone(), it as _))
            .collect()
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
        let batches = match self.threshold(task) {
            Some((threshold, wanted)) => {
                threshold.thin(input.batches(), self.keys[0].clone(), wanted)
            }
            None => input.batches(),
        };
        let runs = sorter.runs(batches).await?;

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
    async fn runs(&self, batches: Batches) -> Result<Vec<SortedRun>> {
        let sorter = self.clone();
        let block_bytes = self.budget.min(MAX_BLOCK_BYTES);
        let blocks = blocks(batches, move |_, bytes| bytes >= block_bytes);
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
