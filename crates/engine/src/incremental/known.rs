//! Tells rows apart that a cursor's value cannot, by a hash of all of their columns. The hashes are stored.

use std::collections::HashMap;
use std::sync::Arc;

use anabranch_pipeline::Diagnostic;
use arrow::array::{Array, ArrayRef, AsArray, BooleanArray, RecordBatch, StringViewArray};
use arrow::compute::filter_record_batch;
use arrow::datatypes::{DataType, TimeUnit};
use itertools::Itertools;

use crate::columns::{self, TEXT, cast};
use crate::error::Result;
use crate::exchange::hash_rows;
use crate::formats::text_rows::flattened;

/// The most rows that a cursor can tell apart, of each kind.
const MAX_HASHES: usize = 2_000_000;

/// A hash of each row that `chosen` picks. A number goes by its digits, since another day's file may give it another type.
fn hashes(batch: &RecordBatch, chosen: &BooleanArray, names: &[String]) -> Result<Vec<u64>> {
    if chosen.true_count() == 0 {
        return Ok(Vec::new());
    }
    let stable = |values: ArrayRef| -> Result<ArrayRef> {
        Ok(match values.data_type() {
            &TEXT | DataType::Binary | DataType::FixedSizeBinary(_) | DataType::Timestamp(..) => values,
            DataType::Date32 => cast(&values, &DataType::Timestamp(TimeUnit::Microsecond, None))?,
            other if other.is_numeric() => {
                let digits = cast(&values, &TEXT)?;
                Arc::new(digits.as_string_view().iter().map(|text| text.map(shortest)).collect::<StringViewArray>())
            }
            _ => cast(&flattened(&values)?, &TEXT)?,
        })
    };
    let values = columns::columns(&filter_record_batch(batch, chosen)?, names)?;
    Ok(hash_rows(&values.into_iter().map(stable).collect::<Result<Vec<_>>>()?, 0)?)
}

fn shortest(number: &str) -> &str {
    if number.contains('.') && !number.contains('e') {
        number.trim_end_matches('0').trim_end_matches('.')
    } else {
        number
    }
}

/// The rows of one value: those that earlier runs have read and this one has not met, and those that it has met.
pub(super) struct Known {
    unmet: HashMap<u64, usize>,
    pub met: Vec<u64>,
}

impl Known {
    pub fn new(hashes: &[u64]) -> Self {
        Self { unmet: hashes.iter().copied().counts(), met: Vec::new() }
    }

    /// Clears `is_new` for each `chosen` row that has been read before.
    pub fn recognise(
        &mut self,
        batch: &RecordBatch,
        chosen: &BooleanArray,
        by: &[String],
        is_new: &mut [bool],
    ) -> Result<()> {
        if self.unmet.is_empty() {
            return Ok(());
        }
        for (row, hash) in chosen.iter().positions(|is| is == Some(true)).zip(hashes(batch, chosen, by)?) {
            if let Some(left @ 1..) = self.unmet.get_mut(&hash) {
                (*left, is_new[row]) = (*left - 1, false);
            }
        }
        Ok(())
    }

    pub fn meet(&mut self, batch: &RecordBatch, chosen: &BooleanArray, by: &[String]) -> Result<()> {
        // Too many do no harm if a greater value follows.
        if self.met.len() <= MAX_HASHES {
            self.met.extend(hashes(batch, chosen, by)?);
        }
        Ok(())
    }

    /// Those that were not met may be back another day.
    pub fn into_hashes(self, keeps_unmet: bool, what: &str) -> Result<Vec<u64>> {
        let unmet = self.unmet.into_iter().filter(|_| keeps_unmet);
        let all =
            unmet.flat_map(|(hash, count)| std::iter::repeat_n(hash, count)).chain(self.met).sorted().collect_vec();
        if all.len() > MAX_HASHES {
            let many = Diagnostic::new(format!("more than {MAX_HASHES} rows {what}, which a cursor cannot tell apart"));
            return Err(many.help("follow a column with finer values, such as an id or a timestamp").into());
        }
        Ok(all)
    }
}
