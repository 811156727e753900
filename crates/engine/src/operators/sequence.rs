//! Row operators that depend on where a row is: its position in the stream, or its partition.

use std::sync::Arc;

use anabranch_core::Result;
use anabranch_core::columns::{Conformer, ORDINAL, column, with_column};
use anabranch_core::names::shown;
use anabranch_core::wording::listed;
use arrow::array::{ArrayRef, AsArray, BooleanArray, Int64Array, StringViewArray, UInt64Array};
use arrow::datatypes::{Int64Type, SchemaRef};
use itertools::Itertools;

use super::keys::{KeyChanges, KeyEncoder};
use super::{RowOperator, Transform};
use crate::exchange::{mix, scale};
use crate::plan::{Demand, Passage, SortKey};
use crate::runtime::Task;

/// Counts rows from 1.
pub(crate) struct Number {
    pub column: String,
}

impl RowOperator for Number {
    fn describe(&self) -> String {
        format!("number the rows as {}", shown(&self.column))
    }

    fn demand(&self, wanted: &Demand) -> Demand {
        wanted.without(&self.column).ordered()
    }

    fn start(&self, _: &Task, _: &SchemaRef, output: &SchemaRef) -> Result<Transform> {
        let name = self.column.clone();
        let output = output.clone();
        let mut next = 1;
        Ok(Box::new(move |batch| {
            let first = next;
            next += batch.num_rows() as i64;
            with_column(
                &batch,
                &output,
                &name,
                Arc::new(Int64Array::from_iter_values(first..next)),
            )
        }))
    }
}

/// Marks each row whose key differs from that of the row before.
pub(crate) struct MarkFirst {
    pub keys: Vec<String>,
    pub column: String,
}

impl RowOperator for MarkFirst {
    fn describe(&self) -> String {
        format!("mark the first row of each {}", listed(&self.keys))
    }

    fn demand(&self, wanted: &Demand) -> Demand {
        wanted.and(&self.keys).ordered()
    }

    fn start(&self, _: &Task, input: &SchemaRef, output: &SchemaRef) -> Result<Transform> {
        by_first_rows(&self.keys, &self.column, input, output, |is_first| {
            Arc::new(BooleanArray::from(is_first))
        })
    }
}

/// Counts from 1 the runs of rows with one key.
pub struct NumberRuns {
    pub keys: Vec<String>,
    pub column: String,
}

impl RowOperator for NumberRuns {
    fn describe(&self) -> String {
        format!("number the runs of {}", listed(&self.keys))
    }

    fn demand(&self, wanted: &Demand) -> Demand {
        wanted.without(&self.column).and(&self.keys).ordered()
    }

    fn start(&self, _: &Task, input: &SchemaRef, output: &SchemaRef) -> Result<Transform> {
        by_first_rows(
            &self.keys,
            &self.column,
            input,
            output,
            counter(|run, is_first| run + i64::from(is_first)),
        )
    }
}

/// Counts from 1 the rows of each run.
pub(crate) struct NumberRepeats {
    pub keys: Vec<String>,
    pub column: String,
}

impl RowOperator for NumberRepeats {
    fn describe(&self) -> String {
        format!("number the rows of each {}", listed(&self.keys))
    }

    fn demand(&self, wanted: &Demand) -> Demand {
        wanted.without(&self.column).and(&self.keys).ordered()
    }

    fn start(&self, _: &Task, input: &SchemaRef, output: &SchemaRef) -> Result<Transform> {
        by_first_rows(
            &self.keys,
            &self.column,
            input,
            output,
            counter(|row, is_first| if is_first { 1 } else { row + 1 }),
        )
    }
}

/// Adds the column that `make` works out from whether each row's key differs from that of the row
/// before.
fn by_first_rows(
    keys: &[String],
    column: &str,
    input: &SchemaRef,
    output: &SchemaRef,
    mut make: impl FnMut(Vec<bool>) -> ArrayRef + Send + 'static,
) -> Result<Transform> {
    let name = column.to_owned();
    let output = output.clone();
    let mut changes = KeyChanges::new(input, keys)?;
    Ok(Box::new(move |batch| {
        let mut is_first = vec![false; batch.num_rows()];
        changes
            .starts(&batch)?
            .into_iter()
            .for_each(|row| is_first[row] = true);
        with_column(&batch, &output, &name, make(is_first))
    }))
}

fn counter(next: fn(i64, bool) -> i64) -> impl FnMut(Vec<bool>) -> ArrayRef {
    let mut count = 0;
    move |is_first| {
        Arc::new(Int64Array::from_iter_values(is_first.into_iter().map(
            |is_first| {
                count = next(count, is_first);
                count
            },
        )))
    }
}

/// Makes the ordinal of some columns, with nulls last. Where no step cares for the order, it does
/// nothing.
pub(crate) struct Renumber {
    pub keys: Vec<String>,
}

impl RowOperator for Renumber {
    fn describe(&self) -> String {
        "note each row's place in the order".to_owned()
    }

    fn demand(&self, wanted: &Demand) -> Demand {
        if wanted.columns.contains(ORDINAL) {
            wanted.without(ORDINAL).and(&self.keys)
        } else {
            wanted.and::<String>([])
        }
    }

    fn passage(&self) -> Passage<'_> {
        Passage::Open
    }

    fn start(&self, _: &Task, input: &SchemaRef, output: &SchemaRef) -> Result<Transform> {
        if output.column_with_name(ORDINAL).is_none() {
            let mut conformer = Conformer::new(output.clone());
            return Ok(Box::new(move |batch| conformer.conform(&batch)));
        }
        let keys = self.keys.iter().map(SortKey::ascending).collect_vec();
        let encoder = KeyEncoder::new(input, &keys)?;
        let output = output.clone();
        Ok(Box::new(move |batch| {
            with_column(
                &batch,
                &output,
                ORDINAL,
                Arc::new(encoder.encode(&batch)?.try_into_binary()?),
            )
        }))
    }
}

/// Keeps the first rows of each copy.
pub struct Limit {
    pub rows: u64,
}

impl RowOperator for Limit {
    fn describe(&self) -> String {
        format!("limit {}", self.rows)
    }

    fn demand(&self, wanted: &Demand) -> Demand {
        Demand {
            rows: Some(wanted.rows.map_or(self.rows, |rows| rows.min(self.rows))),
            ..wanted.clone().ordered()
        }
    }

    fn start(&self, _: &Task, _: &SchemaRef, _: &SchemaRef) -> Result<Transform> {
        let mut left = self.rows;
        Ok(Box::new(move |batch| {
            let rows = left.min(batch.num_rows() as u64);
            left -= rows;
            Ok(batch.slice(0, rows as usize))
        }))
    }
}

/// Adds the name of the copy's partition.
pub struct NamePartition {
    pub column: String,
}

impl RowOperator for NamePartition {
    fn describe(&self) -> String {
        format!("add the partition's name as {}", self.column)
    }

    fn demand(&self, wanted: &Demand) -> Demand {
        wanted.without(&self.column)
    }

    fn start(&self, task: &Task, _: &SchemaRef, output: &SchemaRef) -> Result<Transform> {
        let name = self.column.clone();
        let output = output.clone();
        let partition = task.partition.clone();
        Ok(Box::new(move |batch| {
            let names = StringViewArray::from_iter_values(std::iter::repeat_n(
                &partition,
                batch.num_rows(),
            ));
            with_column(&batch, &output, &name, Arc::new(names))
        }))
    }
}

/// Draws two independent numbers for each row from the seed and the row's rank: its partition, and
/// its place there.
pub struct Draw {
    pub seed: u64,
    pub rank: String,
    pub partitions: usize,
    pub partition: String,
    pub place: String,
}

impl RowOperator for Draw {
    fn describe(&self) -> String {
        "draw each row's partition and place".to_owned()
    }

    fn demand(&self, wanted: &Demand) -> Demand {
        wanted.and([&self.rank])
    }

    fn start(&self, _: &Task, _: &SchemaRef, output: &SchemaRef) -> Result<Transform> {
        let rank = self.rank.clone();
        let partition = self.partition.clone();
        let place = self.place.clone();
        let seed = mix(0, self.seed);
        let partitions = self.partitions;
        let output = output.clone();
        Ok(Box::new(move |batch| {
            let ranks = column(&batch, &rank)?.as_primitive::<Int64Type>();
            let places: UInt64Array = ranks.unary(|rank| mix(seed, mix(0, rank as u64)));
            let numbers: Int64Array =
                places.unary(|place| scale(mix(seed, place), partitions).into());
            anabranch_core::columns::assemble(&output, batch.num_rows(), |field| {
                match field.name() {
                    name if *name == place => Ok(Arc::new(places.clone())),
                    name if *name == partition => Ok(Arc::new(numbers.clone())),
                    name => column(&batch, name).cloned(),
                }
            })
        }))
    }
}
