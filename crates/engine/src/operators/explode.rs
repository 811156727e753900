//! Turns the items of lists into rows.

use std::sync::Arc;

use anabranch_core::Result;
use anabranch_core::columns::{assemble, column, columns};
use anabranch_core::wording::listed;
use arrow::array::{Array, ArrayRef, AsArray, Int64Array, ListArray, RecordBatch, UInt32Array};
use arrow::buffer::BooleanBuffer;
use arrow::compute::take;
use arrow::datatypes::{Schema, SchemaRef};
use async_trait::async_trait;
use futures::TryStreamExt;
use itertools::Itertools;

use super::{StreamOperator, only};
use crate::plan::Demand;
use crate::runtime::{Input, Output, Task};

pub struct Explode {
    /// Their items go side by side, and a shorter one ends in nulls.
    pub lists: Vec<String>,
    /// The column that counts the items of a row from 1.
    pub position: String,
    /// Whether a row with no items gives one row of nulls.
    pub keeps_empty: bool,
}

#[async_trait]
impl StreamOperator for Explode {
    fn describe(&self) -> String {
        format!("a row for each item of {}", listed(&self.lists))
    }

    fn demand(&self, wanted: &Demand, _: usize, _: &Schema) -> Demand {
        wanted.without(&self.position).and(&self.lists)
    }

    async fn run(&self, task: &Task, inputs: Vec<Input>, output: &mut Output) -> Result<()> {
        let mut batches = only(inputs)?.batches();
        let schema = output.schema().clone();
        let batch_rows = task.run.settings.batch_rows;
        while let Some(batch) = batches.try_next().await? {
            let lists = columns(&batch, &self.lists)?
                .iter()
                .map(|list| list.as_list::<i32>().clone())
                .collect_vec();
            let mut places = Places::default();
            for row in 0..batch.num_rows() as u32 {
                let lengths = lists.iter().map(|list| length(list, row));
                for item in 0..lengths.fold(self.keeps_empty.into(), u32::max) {
                    places.rows.push(row);
                    places.items.push(item);
                    if places.rows.len() == batch_rows {
                        output
                            .push(self.rows_at(&batch, std::mem::take(&mut places), &schema)?)
                            .await?;
                    }
                }
            }
            output.push(self.rows_at(&batch, places, &schema)?).await?;
        }
        Ok(())
    }
}

/// Rows of a batch, each beside an item of that row.
#[derive(Default)]
struct Places {
    rows: Vec<u32>,
    items: Vec<u32>,
}

impl Explode {
    /// A row for each of `places`.
    fn rows_at(
        &self,
        batch: &RecordBatch,
        places: Places,
        schema: &SchemaRef,
    ) -> Result<RecordBatch> {
        let Places { rows, items } = places;
        let rows = UInt32Array::from(rows);
        assemble(schema, rows.len(), |field| match field.name() {
            name if *name == self.position => {
                let positions = items.iter().map(|&item| i64::from(item) + 1);
                Ok(Arc::new(Int64Array::from(positions.collect_vec())))
            }
            name if self.lists.contains(name) => {
                items_at(column(batch, name)?.as_list(), rows.values(), &items)
            }
            name => Ok(take(column(batch, name)?, &rows, None)?),
        })
    }
}

/// Null where a row has no such item.
fn items_at(list: &ListArray, rows: &[u32], items: &[u32]) -> Result<ArrayRef> {
    let exists = BooleanBuffer::collect_bool(rows.len(), |at| items[at] < length(list, rows[at]));
    let offsets = list.value_offsets();
    let places = rows
        .iter()
        .zip(items)
        .map(|(&row, item)| offsets[row as usize] as u32 + item);
    let places = UInt32Array::new(places.collect_vec().into(), Some(exists.into()));
    match places.values()[..] {
        [first, .., last]
            if places.null_count() == 0 && (last - first) as usize + 1 == places.len() =>
        {
            Ok(list.values().slice(first as usize, places.len()))
        }
        _ => Ok(take(list.values(), &places, None)?),
    }
}

#[inline]
fn length(list: &ListArray, row: u32) -> u32 {
    if list.is_valid(row as usize) {
        list.value_length(row as usize) as u32
    } else {
        0
    }
}
