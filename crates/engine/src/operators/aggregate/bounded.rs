//! Takes one copy's rows through a table of groups, in bounded memory.
//!
//! A first stage passes a full table's states on, and starts afresh. A last stage cuts them into
//! buckets by key, which wait in the store, and then combines each bucket on its own, or else cuts
//! it again. A bucket that has only one group is `outsized`.

use anabranch_core::Result;
use anabranch_core::batches::slices;
use anabranch_core::error::out_of_memory;
use arrow::array::RecordBatch;
use futures::TryStreamExt;
use itertools::Itertools;

use super::table::Table;
use super::{Aggregate, Stage, outsized};
use crate::exchange::scatter;
use crate::operators::bridge::relabel;
use crate::operators::buckets::{BUCKETS, buckets_of};
use crate::operators::groups::Groups;
use crate::operators::released;
use crate::runtime::{Batches, Held, Output, Task};

/// Only keys with the same hash are still together after so many cuts.
const MAX_CUTS: u64 = 16;
/// A first stage gives up when, of at least this many rows, more than four in five have begun a
/// group.
const TRIAL_ROWS: usize = 100_000;
/// Where the rows of each key lie together, a first stage passes on its groups as soon as it has this
/// many, and so many times more than the latest rows reach back.
const MIN_PASSED_GROUPS: usize = 1 << 14;
const PASSED_PER_USED: usize = 4;

pub(super) struct Bounded<'a> {
    stage: &'a Aggregate,
    task: &'a Task,
}

impl<'a> Bounded<'a> {
    pub fn new(stage: &'a Aggregate, task: &'a Task) -> Self {
        Self { stage, task }
    }

    pub async fn run(&self, batches: Batches, output: &mut Output) -> Result<()> {
        let add = match self.stage.stage {
            Stage::First => return self.reduce(batches, output).await,
            Stage::Last => Table::add_states,
            Stage::Whole => Table::add_rows,
        };
        let mut pending = self.finish(batches, add, 0, output).await?;
        while let Some((bucket, cuts)) = pending.pop() {
            pending.extend(
                self.finish(released(bucket), Table::add_states, cuts, output)
                    .await?,
            );
        }
        Ok(())
    }

    async fn reduce(&self, mut batches: Batches, output: &mut Output) -> Result<()> {
        let mut table = Table::new(&self.stage.aggregation)?;
        let mut rows = 0;
        let mut earlier_groups = 0;
        while let Some(batch) = batches.try_next().await? {
            table.add_rows(&batch)?;
            rows += batch.num_rows();
            if rows >= TRIAL_ROWS && 5 * (earlier_groups + table.groups()) > 4 * rows {
                self.push(table.take_states()?, output).await?;
                while let Some(batch) = batches.try_next().await? {
                    self.push(table.states_of(&batch)?, output).await?;
                }
                return Ok(());
            }
            let has_moved_on = table.groups() > MIN_PASSED_GROUPS
                && table.groups() > PASSED_PER_USED * table.reach();
            if has_moved_on || table.bytes() > self.room() {
                earlier_groups += table.groups();
                self.push(table.take_states()?, output).await?;
            }
        }
        self.push(table.take_states()?, output).await
    }

    /// Gives out the groups' results if they fit. If not, it returns their buckets, with the cuts
    /// that made each.
    async fn finish(
        &self,
        mut batches: Batches,
        add: fn(&mut Table, &RecordBatch) -> Result<()>,
        cuts: u64,
        output: &mut Output,
    ) -> Result<Vec<(Vec<Held>, u64)>> {
        let mut table = Table::new(&self.stage.aggregation)?;
        let mut buckets = (0..BUCKETS).map(|_| Vec::new()).collect_vec();
        let aggregation = &self.stage.aggregation;
        // It stops at the second key.
        let mut cut_keys = Groups::new(&aggregation.states, &aggregation.keys)?;
        let mut cut = |table: &mut Table| {
            let states = table.take_states()?;
            if cut_keys.count() < 2 {
                cut_keys.number(&states.slice(0, states.num_rows().min(2)))?;
            }
            self.cut(states, cuts, &mut buckets)
        };
        let mut has_cut = false;
        while let Some(batch) = batches.try_next().await? {
            add(&mut table, &batch)?;
            if cuts < MAX_CUTS && table.bytes() > self.room() {
                cut(&mut table)?;
                has_cut = true;
            } else if table.bytes() > self.task.run.ceiling() {
                return Err(out_of_memory("the groups of one hash do not fit in memory").into());
            }
        }
        if has_cut {
            cut(&mut table)?;
            buckets.retain(|bucket| !bucket.is_empty());
            if cut_keys.count() > 1 {
                return Ok(buckets.into_iter().map(|it| (it, cuts + 1)).collect());
            }
            let states = buckets.into_iter().flatten().collect();
            table = outsized::table(aggregation, self.task, states).await?;
        }
        self.push(table.into_results(&self.stage.output)?, output)
            .await?;
        Ok(Vec::new())
    }

    /// A table takes up to twice its size while it grows, or is given out.
    fn room(&self) -> usize {
        self.task.run.working_memory / 2
    }

    fn cut(&self, states: RecordBatch, cuts: u64, buckets: &mut [Vec<Held>]) -> Result<()> {
        for states in slices(states, BUCKETS * self.task.run.settings.batch_rows) {
            let places = buckets_of(
                &states.columns()[..self.stage.aggregation.keys.len()],
                states.num_rows(),
                cuts,
                BUCKETS,
            )?;
            for (bucket, part) in scatter(&states, &places, BUCKETS)? {
                buckets[bucket].push(self.task.run.store.hold(part)?);
            }
        }
        Ok(())
    }

    async fn push(&self, groups: RecordBatch, output: &mut Output) -> Result<()> {
        for batch in slices(groups, self.task.run.settings.batch_rows) {
            output.push(relabel(&batch, &self.stage.output)?).await?;
        }
        Ok(())
    }
}
