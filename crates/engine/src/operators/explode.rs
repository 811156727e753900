//! Turns the items of lists into rows.

use std::sync::Arc;

use anabranch_core::Result;
use anabranch_core::columns::{assemble, column, columns};
use anabranch_core::wording::listed;
use arrow::array::{Array, AsArray, Int64Array, ListArray, RecordBatch, UInt32Array};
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
        while let Some(batch) = batches.try_next().await? {
            let lists = columns(&batch, &self.lists)?
                .iter()
                .map(|list| list.as_list::<i32>().clone())
                .collect_vec();
            let count = |row| {
                lists
                    .iter()
                    .map(|list| length(list, row))
                    .fold(self.keeps_empty.into(), u32::max)
            };
            let mut places = (0..batch.num_rows() as u32)
                .flat_map(|row| (0..count(row)).map(move |item| (row, item)));
            loop {
                let some = places
                    .by_ref()
                    .take(task.run.settings.batch_rows)
                    .collect_vec();
                if some.is_empty() {
                    break;
                }
                output.push(self.rows_at(&batch, &some, &schema)?).await?;
            }
        }
        Ok(())
    }
}

impl Explode {
    /// A row for each of `places`, which are a row of `batch` and an item of that.
    fn rows_at(
        &self,
        batch: &RecordBatch,
        places: &[(u32, u32)],
        schema: &SchemaRef,
    ) -> Result<RecordBatch> {
        let rows = UInt32Array::from_iter_values(places.iter().map(|(row, _)| *row));
        assemble(schema, places.len(), |field| match field.name() {
            name if *name == self.position => Ok(Arc::new(Int64Array::from_iter_values(
                places.iter().map(|(_, item)| i64::from(*item) + 1),
            ))),
            name if self.lists.contains(name) => {
                let list = column(batch, name)?.as_list::<i32>();
                let start = |row: u32| list.value_offsets()[row as usize] as u32;
                let items = places
                    .iter()
                    .map(|&(row, item)| (item < length(list, row)).then(|| start(row) + item));
                Ok(take(list.values(), &items.collect::<UInt32Array>(), None)?)
            }
            name => Ok(take(column(batch, name)?, &rows, None)?),
        })
    }
}

fn length(list: &ListArray, row: u32) -> u32 {
    if list.is_valid(row as usize) {
        list.value_length(row as usize) as u32
    } else {
        0
    }
}
