//! The results that a database has given, by the values that were bound.

use std::collections::HashMap;
use std::ops::Range;

use anabranch_core::Result;
use anabranch_core::columns::{assemble, schema_of};
use arrow::array::{Array, ArrayRef, RecordBatch, new_null_array};
use arrow::compute::interleave;

use crate::column::Column;

/// What an entry of the cache takes beside its key.
const ENTRY_BYTES: usize = 64;

/// A row of a result: its batch, and its position there.
pub(super) type Place = (usize, usize);

/// The row of nulls.
pub(super) const NO_ROW: Place = (0, 0);

pub(super) struct Answers {
    batches: Vec<RecordBatch>,
    /// The rows of all results, in order.
    pub places: Vec<Place>,
    /// By the bound values, the answer's part of `places`.
    pub known: HashMap<Vec<u8>, Range<usize>>,
    /// By the bound values, why the database refuses the query.
    pub failures: HashMap<Vec<u8>, String>,
    pub bytes: usize,
}

impl Answers {
    pub fn new(columns: &[Column]) -> Result<Self> {
        let schema = schema_of(columns.iter().map(Column::field));
        let nulls = assemble(&schema, 1, |field| Ok(new_null_array(field.data_type(), 1)))?;
        Ok(Self {
            batches: vec![nulls],
            places: Vec::new(),
            known: HashMap::new(),
            failures: HashMap::new(),
            bytes: 0,
        })
    }

    /// Adds the results for `keys`, which have so many `rows` each, and are in `batches`.
    pub fn add(&mut self, keys: Vec<Vec<u8>>, rows: &[usize], batches: Vec<RecordBatch>) {
        let mut start = self.places.len();
        for (key, rows) in keys.into_iter().zip(rows) {
            self.bytes += key.len() + ENTRY_BYTES + rows * size_of::<Place>();
            self.known.insert(key, start..start + rows);
            start += rows;
        }
        for batch in batches {
            let number = self.batches.len();
            self.places
                .extend((0..batch.num_rows()).map(|row| (number, row)));
            self.bytes += batch.get_array_memory_size();
            self.batches.push(batch);
        }
    }

    pub fn add_failure(&mut self, key: Vec<u8>, cause: String) {
        self.bytes += key.len() + cause.len() + ENTRY_BYTES;
        self.failures.insert(key, cause);
    }

    /// The values of one `column` at these `places`.
    pub fn values(&self, column: usize, places: &[Place]) -> Result<ArrayRef> {
        let arrays = self
            .batches
            .iter()
            .map(|batch| batch.column(column).as_ref());
        Ok(interleave(&arrays.collect::<Vec<&dyn Array>>(), places)?)
    }
}
