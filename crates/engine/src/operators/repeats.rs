//! Thins out the rows of each key before a sort picks the first.

use anabranch_core::Result;
use anabranch_core::wording::listed;
use arrow::array::{BooleanArray, RecordBatch};
use arrow::compute::filter_record_batch;
use arrow::datatypes::Schema;
use async_trait::async_trait;
use futures::TryStreamExt;

use super::groups::Groups;
use super::{StreamOperator, only};
use crate::plan::Demand;
use crate::runtime::{Input, Output, Task};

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
        let mut batches = input.batches();
        let mut known = Groups::new(&schema, &self.keys)?;
        while let Some(batch) = batches.try_next().await? {
            output.push(first_rows(&mut known, &batch)?).await?;
            if known.bytes() > task.run.working_memory / 2 {
                known = Groups::new(&schema, &self.keys)?;
            }
        }
        Ok(())
    }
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
