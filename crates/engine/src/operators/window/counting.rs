//! Numbers the rows of each partition as they come, so that none need wait.

use std::sync::Arc;

use anabranch_core::Result;
use anabranch_core::columns::batch_of;
use arrow::array::{ArrayRef, RecordBatch, UInt64Array};
use itertools::Itertools;

use super::{Bound, is_row_number};
use crate::operators::groups::Groups;

pub(super) struct Counter {
    partitions: Groups,
    /// The rows of each so far.
    counts: Vec<u64>,
}

impl Counter {
    /// `None` unless the window only numbers the rows, in the order in which they come.
    pub fn new(Bound { window, read, .. }: &Bound) -> Result<Option<Self>> {
        if window.order().next().is_some()
            || !window.calls.iter().all(|(_, call)| is_row_number(call))
        {
            return Ok(None);
        }
        Ok(Some(Self {
            partitions: Groups::new(read, &window.groups)?,
            counts: Vec::new(),
        }))
    }

    pub fn bytes(&self) -> usize {
        self.partitions.bytes() + size_of_val(&self.counts[..])
    }

    pub fn results(&mut self, bound: &Bound, rows: &RecordBatch) -> Result<RecordBatch> {
        let partitions = self.partitions.number(rows)?;
        self.counts.resize(self.partitions.count(), 0);
        let numbers = partitions.into_iter().map(|partition| {
            self.counts[partition as usize] += 1;
            self.counts[partition as usize]
        });
        let numbers: ArrayRef = Arc::new(UInt64Array::from(numbers.collect_vec()));
        batch_of(
            &bound.results,
            vec![numbers; bound.calls.len()],
            rows.num_rows(),
        )
    }
}
