//! Thins out the rows of each key before a window picks the first.

use anabranch_core::Result;
use anabranch_core::wording::listed;
use arrow::array::{BooleanArray, RecordBatch};
use arrow::buffer::BooleanBuffer;
use arrow::compute::filter_record_batch;
use arrow::datatypes::Schema;
use async_trait::async_trait;
use futures::StreamExt;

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
        let most_bytes = task.run.working_memory / 2;
        let mut known = Groups::new(&schema, &self.keys)?;
        let thinned = input.batches().map(|batch| {
            if known.bytes() > most_bytes {
                known = Groups::new(&schema, &self.keys)?;
            }
            first_rows(&mut known, &batch?)
        });
        output.push_all(thinned).await
    }
}

/// The rows of `batch` whose keys are new to `known`, which takes them in.
pub(super) fn first_rows(known: &mut Groups, batch: &RecordBatch) -> Result<RecordBatch> {
    let mut next = known.count() as u32;
    let groups = known.number(batch)?;
    let is_first = BooleanBuffer::collect_bool(groups.len(), |row| {
        let is_first = groups[row] == next;
        next += u32::from(is_first);
        is_first
    });
    Ok(filter_record_batch(
        batch,
        &BooleanArray::new(is_first, None),
    )?)
}
