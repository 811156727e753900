//! Works out one group whose values do not fit in memory. The values of a median, a percentile or a
//! mode are sorted on disk, and the call then gets only those that decide its result.

use std::ops::Range;
use std::sync::Arc;

use anabranch_core::Result;
use anabranch_core::batches::{concat, take};
use anabranch_core::columns::{batch_of, schema_of};
use anabranch_core::error::out_of_memory;
use anabranch_core::types::field;
use anabranch_sql::Pick;
use arrow::array::{Array, ArrayRef, AsArray, ListArray, RecordBatch, UInt32Array};
use arrow::buffer::OffsetBuffer;
use arrow::datatypes::{FieldRef, SchemaRef};
use futures::TryStreamExt;
use itertools::Itertools;

use super::Aggregation;
use super::table::Table;
use crate::operators::keys::KeyChanges;
use crate::plan::SortKey;
use crate::runtime::{Batches, Held, HeldRows, Task};

const VALUE: &str = "value";

/// The values of one call that picks among them.
struct Candidates<'a> {
    pick: &'a Pick,
    /// The position of their list among the columns of the states.
    column: usize,
    item: FieldRef,
    schema: SchemaRef,
    held: Vec<Held>,
}

/// A table of the one group that has all these `states`.
pub(super) async fn table(
    aggregation: &Arc<Aggregation>,
    task: &Task,
    states: Vec<Held>,
) -> Result<Table> {
    let mut all_candidates = Candidates::all(aggregation);
    let mut table = Table::new(aggregation)?;
    for state in states {
        let mut columns = state.into_batch()?.columns().to_vec();
        for candidates in &mut all_candidates {
            let list = &mut columns[candidates.column];
            *list = candidates.take_from(task, list)?;
        }
        table.add_states(&batch_of(&aggregation.states, columns, 1)?)?;
        if table.bytes() > task.run.ceiling() {
            return Err(out_of_memory("the values of one group do not fit in memory").into());
        }
    }
    if all_candidates.is_empty() {
        return Ok(table);
    }
    let mut columns = table.take_states()?.columns().to_vec();
    for candidates in all_candidates {
        let column = candidates.column;
        columns[column] = candidates.deciding(task).await?;
    }
    table.add_states(&batch_of(&aggregation.states, columns, 1)?)?;
    Ok(table)
}

impl<'a> Candidates<'a> {
    fn all(aggregation: &'a Aggregation) -> Vec<Self> {
        let mut end = aggregation.keys.len();
        let calls = aggregation.calls.iter().zip(&aggregation.widths);
        let picking = calls.filter_map(|(call, width)| {
            let column = end;
            end += width;
            let pick = call.pick.as_ref()?;
            let list = aggregation.states.field(column).data_type();
            let item = anabranch_core::types::parts(list).pop()?;
            Some(Self {
                pick,
                column,
                schema: schema_of([field(VALUE, item.data_type())]),
                item: Arc::new(item.clone()),
                held: Vec::new(),
            })
        });
        picking.collect()
    }

    /// Holds the values of the one list in `lists`, and gives an empty one for it.
    fn take_from(&mut self, task: &Task, lists: &ArrayRef) -> Result<ArrayRef> {
        let lists = lists.as_list::<i32>();
        for values in lists.iter().flatten() {
            let count = values.len();
            let values = batch_of(&self.schema, vec![values], count)?;
            for rows in &(0..count as u32).chunks(task.run.settings.batch_rows) {
                // A slice would keep all of the list in memory.
                let copy = take(&values, &UInt32Array::from_iter_values(rows))?;
                self.held.push(task.run.store.hold(copy)?);
            }
        }
        self.list_of(
            RecordBatch::new_empty(self.schema.clone())
                .column(0)
                .clone(),
        )
    }

    /// A short list that gives the same result as all the values do.
    async fn deciding(mut self, task: &Task) -> Result<ArrayRef> {
        let count = self.held.iter().map(Held::rows).sum();
        let values = HeldRows::from(std::mem::take(&mut self.held));
        let keys = vec![SortKey::ascending(VALUE)];
        let sorted = values.sorted(task, &self.schema, keys).await?;
        let places = match self.pick.places(count)? {
            Some(places) => places,
            None => commonest(sorted.batches(&self.schema), &self.schema).await?,
        };
        let found = rows_at(sorted.batches(&self.schema), places).await?;
        let found = concat(&self.schema, &found)?;
        self.list_of(self.pick.condensed(found.column(0), count)?)
    }

    fn list_of(&self, values: ArrayRef) -> Result<ArrayRef> {
        let offsets = OffsetBuffer::from_lengths([values.len()]);
        let list = ListArray::try_new(self.item.clone(), offsets, values, None)?;
        Ok(Arc::new(list))
    }
}

async fn rows_at(mut batches: Batches, places: Range<usize>) -> Result<Vec<RecordBatch>> {
    let mut found = Vec::new();
    let mut start = 0;
    while start < places.end
        && let Some(batch) = batches.try_next().await?
    {
        let own = places.start.max(start)..places.end.min(start + batch.num_rows());
        found.extend((!own.is_empty()).then(|| batch.slice(own.start - start, own.len())));
        start += batch.num_rows();
    }
    Ok(found)
}

/// The first place of the first of the longest runs of equal values.
async fn commonest(mut sorted: Batches, schema: &SchemaRef) -> Result<Range<usize>> {
    let mut changes = KeyChanges::new(schema, &[VALUE.to_owned()])?;
    let mut longest = 0..0;
    let mut run_start = 0;
    let mut end_run = |end: usize| {
        if end - run_start > longest.len() {
            longest = run_start..end;
        }
        run_start = end;
    };
    let mut count = 0;
    while let Some(batch) = sorted.try_next().await? {
        for start in changes.starts(&batch)? {
            end_run(count + start);
        }
        count += batch.num_rows();
    }
    end_run(count);
    Ok(longest.start..longest.end.min(longest.start + 1))
}
