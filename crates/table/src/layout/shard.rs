//! Gives each row its shard, by the hash that `partition` uses.

use std::collections::HashMap;
use std::sync::Arc;

use anabranch_core::Result;
use anabranch_core::columns::{assemble, column, columns};
use anabranch_core::wording::listed;
use anabranch_engine::exchange::{hash_rows, scale};
use anabranch_engine::operators::keys::KeyEncoder;
use anabranch_engine::operators::{StreamOperator, only};
use anabranch_engine::plan::{Demand, SortKey};
use anabranch_engine::runtime::{Input, Output, Task};
use arrow::array::{RecordBatch, UInt32Array};
use arrow::datatypes::Schema;
use async_trait::async_trait;
use futures::TryStreamExt;
use itertools::Itertools;

use crate::policy::{Cut, Layout};

pub(super) const SHARD: &str = "\0shard";
/// How many shards the row's chunk has.
pub(super) const SHARDS: &str = "\0shards";

pub(super) struct FindShard {
    /// The columns that make a chunk.
    pub chunks: Vec<String>,
    pub layout: Layout,
}

#[async_trait]
impl StreamOperator for FindShard {
    fn describe(&self) -> String {
        format!("find the shard of {}", listed(&self.layout.by))
    }

    fn demand(&self, wanted: &Demand, _: usize, _: &Schema) -> Demand {
        wanted.and(&self.chunks).and(&self.layout.by)
    }

    async fn run(&self, task: &Task, inputs: Vec<Input>, output: &mut Output) -> Result<()> {
        let input = only(inputs)?;
        let encoder = KeyEncoder::new(
            input.schema(),
            &self.chunks.iter().map(SortKey::ascending).collect_vec(),
        )?;
        let mut census = Census {
            encoder: (!self.chunks.is_empty()).then_some(encoder),
            numbers: HashMap::new(),
        };
        let mut batches = input.batches();
        let mut waiting = Vec::new();
        let mut rows = Vec::new();
        while let Some(batch) = batches.try_next().await? {
            if let Cut::Shards(shards) = self.layout.cut {
                output
                    .push(self.sharded(
                        &batch,
                        UInt32Array::from_value(shards, batch.num_rows()),
                        output,
                    )?)
                    .await?;
                continue;
            }
            // The number of shards follows from the rows of the whole chunk.
            for chunk in census.chunks(&batch)? {
                rows.resize(rows.len().max(chunk + 1), 0);
                rows[chunk] += 1;
            }
            waiting.push(task.run.store.hold(batch)?);
        }
        let shards = rows
            .into_iter()
            .map(|rows| self.layout.segments(rows).min(u32::MAX.into()) as u32)
            .collect_vec();
        for held in waiting {
            let batch = held.into_batch()?;
            let shards = census
                .chunks(&batch)?
                .into_iter()
                .map(|chunk| shards[chunk])
                .collect();
            output.push(self.sharded(&batch, shards, output)?).await?;
        }
        Ok(())
    }
}

impl FindShard {
    fn sharded(
        &self,
        batch: &RecordBatch,
        shards: UInt32Array,
        output: &Output,
    ) -> Result<RecordBatch> {
        let hashes = hash_rows(&columns(batch, &self.layout.by)?, 0)?;
        let shard = hashes
            .into_iter()
            .zip(shards.values())
            .map(|(hash, shards)| scale(hash, *shards as usize));
        let shard = UInt32Array::from_iter_values(shard);
        assemble(output.schema(), batch.num_rows(), |field| {
            match field.name().as_str() {
                SHARD => Ok(Arc::new(shard.clone())),
                SHARDS => Ok(Arc::new(shards.clone())),
                other => column(batch, other).cloned(),
            }
        })
    }
}

/// Numbers chunks as they first appear.
struct Census {
    /// `None` if there is one chunk.
    encoder: Option<KeyEncoder>,
    numbers: HashMap<Box<[u8]>, usize>,
}

impl Census {
    fn chunks(&mut self, batch: &RecordBatch) -> Result<Vec<usize>> {
        let Some(encoder) = &self.encoder else {
            return Ok(vec![0; batch.num_rows()]);
        };
        let mut chunks = Vec::with_capacity(batch.num_rows());
        for (rows, key) in encoder.encode(batch)?.iter().dedup_with_count() {
            let next = self.numbers.len();
            chunks.extend(std::iter::repeat_n(
                *self.numbers.entry(key.data().into()).or_insert(next),
                rows,
            ));
        }
        Ok(chunks)
    }
}
