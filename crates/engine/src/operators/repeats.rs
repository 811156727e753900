//! Thins out the rows of each key before a sort picks the first.

use anabranch_core::Result;
use anabranch_core::wording::listed;
use arrow::array::{BooleanArray, RecordBatch};
use arrow::compute::filter_record_batch;
use arrow::datatypes::{Schema, SchemaRef};
use async_trait::async_trait;
use futures::StreamExt;

use super::groups::Groups;
use super::{StreamOperator, only};
use crate::plan::Demand;
use crate::runtime::{Batches, Input, Output, Task};

/// Drops each row whose key it remembers. It forgets them all when its memory is full, so some
/// repeats may pass.
pub struct DropRepeats {
    pub keys: Vec<String>,
}

#[async_trait]
impl StreamOperator for DropRepeats {
    fn describe(&self) -> String {
        format!("drop repeats of {} within each copy", listed(&self.keys))
    }

    fn demand(&self, wanted: &Demand, _: usize, _: &Schema) -> Demand {
        wanted.and(&self.keys).ordered()
    }

    fn holds_rows(&self) -> bool {
        true
    }

    async fn run(&self, task: &Task, inputs: Vec<Input>, output: &mut Output) -> Result<()> {
        let input = only(inputs)?;
        let schema = input.schema().clone();
        let most_bytes = task.run.working_memory / 2;
        let thinned = with_fewer_repeats(input.batches(), schema, self.keys.clone(), most_bytes)?;
        output.push_all(thinned).await
    }
}

/// Drops each row whose key it remembers, and forgets them all when they take `most_bytes`.
pub(super) fn with_fewer_repeats(
    batches: Batches,
    schema: SchemaRef,
    keys: Vec<String>,
    most_bytes: usize,
) -> Result<Batches> {
    let mut known = Groups::new(&schema, &keys)?;
    Ok(Box::pin(batches.map(move |batch| {
        if known.bytes() > most_bytes {
            known = Groups::new(&schema, &keys)?;
        }
        first_rows(&mut known, &batch?)
    })))
}

/// The rows of `batch` whose keys are new to `known`, which takes them in.
pub(super) fn first_rows(known: &mut Groups, batch: &RecordBatch) -> Result<RecordBatch> {
    let before = known.count();
    let groups = known.number(batch)?;
    let mut is_unseen = vec![true; known.count() - before];
    let is_first = groups
        .iter()
        .map(|&group| group >= before && std::mem::take(&mut is_unseen[group - before]));
    Ok(filter_record_batch(
        batch,
        &BooleanArray::new(is_first.collect(), None),
    )?)
}
