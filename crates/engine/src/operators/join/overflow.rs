//! Joins two sides of which neither fits in memory.
//!
//! Both are cut into buckets by key, and wait in the store. Each pair of buckets is then joined on
//! its own, with the smaller one in the table, or else cut again.

use anabranch_core::Result;
use anabranch_core::batches::{blocks, concat};
use anabranch_core::columns::{ORDINAL, columns};
use anabranch_core::error::out_of_memory;
use futures::{StreamExt, TryStreamExt, stream};
use itertools::Itertools;

use super::probe::Probe;
use super::{Join, Schemas, table_bytes};
use crate::exchange::scatter;
use crate::operators::buckets::{BUCKETS, buckets_of};
use crate::operators::sort::Sort;
use crate::operators::{StreamOperator, released};
use crate::plan::SortKey;
use crate::runtime::{Batches, Collector, Held, Output, Task};

/// After this many cuts, a bucket that is still too large is so because of one key.
const MAX_CUTS: u64 = 5;

impl Join {
    pub(super) async fn join_in_buckets(
        &self,
        task: &Task,
        schemas: &Schemas,
        sides: [Batches; 2],
        output: &mut Output,
    ) -> Result<()> {
        let schema = output.schema().clone();
        if schema.column_with_name(ORDINAL).is_none() {
            return self.join_each_bucket(task, schemas, sides, output).await;
        }
        let mut pairs = Collector::new(task, &schema);
        self.join_each_bucket(task, schemas, sides, &mut pairs.output)
            .await?;
        let pairs = vec![pairs.into_rows().input(&schema)];
        Sort::by(vec![SortKey::ascending(ORDINAL)])
            .run(task, pairs, output)
            .await
    }

    async fn join_each_bucket(
        &self,
        task: &Task,
        schemas: &Schemas,
        sides: [Batches; 2],
        output: &mut Output,
    ) -> Result<()> {
        let mut pending = self.cut(task, sides, 1).await?;
        while let Some((mut buckets, cuts)) = pending.pop() {
            let is_right_smaller = table_bytes(&buckets[1]) <= table_bytes(&buckets[0]);
            let build = usize::from(self.is_as_of || is_right_smaller);
            if table_bytes(&buckets[build]) <= task.run.working_memory {
                let held = std::mem::take(&mut buckets[build]).into_iter();
                let held = held.map(Held::into_batch).try_collect()?;
                let table = self.table(schemas, build, held).await?;
                let others = released(std::mem::take(&mut buckets[1 - build]));
                Probe::new(self, task, schemas, &table)?
                    .run(others, output)
                    .await?;
            } else if cuts < MAX_CUTS && !self.keys[0].is_empty() {
                pending.extend(self.cut(task, buckets.map(released), cuts + 1).await?);
            } else {
                let cause = "on both sides, the rows that share one key do not fit in memory";
                return Err(out_of_memory(cause).into());
            }
        }
        Ok(())
    }

    /// The pairs of buckets, each with the number of cuts that made it, which also seeds the hash.
    async fn cut(
        &self,
        task: &Task,
        sides: [Batches; 2],
        cuts: u64,
    ) -> Result<Vec<([Vec<Held>; 2], u64)>> {
        let mut buckets = (0..BUCKETS)
            .map(|_| ([Vec::new(), Vec::new()], cuts))
            .collect_vec();
        // Many batches are cut as one, or else each cut would leave the parts smaller, and soon all
        // overhead.
        let most_rows = BUCKETS * task.run.settings.batch_rows;
        let most_bytes = task.run.working_memory / 8;
        let sides = sides.into_iter().enumerate().map(|(side, batches)| {
            let blocks = blocks(batches, move |rows, bytes| {
                rows >= most_rows || bytes >= most_bytes
            });
            blocks.map_ok(move |block| (side, block)).boxed()
        });
        let mut both = stream::select_all(sides.collect_vec());
        while let Some((side, block)) = both.try_next().await? {
            let batch = concat(block[0].schema_ref(), &block)?;
            let keys = columns(&batch, &self.keys[side])?;
            let mut places = buckets_of(&keys, batch.num_rows(), cuts, BUCKETS)?;
            // Where a null key matches nothing, its rows can go anywhere, and need not crowd one
            // bucket.
            for nulls in keys
                .iter()
                .filter(|_| !self.nulls_match)
                .filter_map(|key| key.logical_nulls())
            {
                (!nulls.inner())
                    .set_indices()
                    .for_each(|row| places[row] = (row % BUCKETS) as u32);
            }
            for (bucket, part) in scatter(&batch, &places, BUCKETS)? {
                buckets[bucket].0[side].push(task.run.store.hold(part)?);
            }
        }
        buckets.retain(|(sides, _)| sides.iter().any(|side| !side.is_empty()));
        Ok(buckets)
    }
}
