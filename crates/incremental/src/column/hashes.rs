//! Tells rows apart that a cursor's value cannot, by a hash of their columns. The hashes are
//! stored.

use std::collections::HashMap;
use std::sync::Arc;

use anabranch_core::Result;
use anabranch_core::columns::{self, cast};
use anabranch_core::types::TEXT;
use anabranch_engine::exchange::hash_rows;
use anabranch_formats::values::text_rows::flattened;
use arrow::array::{Array, ArrayRef, AsArray, BooleanArray, RecordBatch, StringViewArray};
use arrow::compute::filter;
use arrow::datatypes::{DataType, TimeUnit};
use itertools::Itertools;

/// A hash of each row that `chosen` picks. A number goes by its digits, since another day's file
/// may give it another type.
pub(super) fn hashes(batch: &RecordBatch, chosen: &[bool], names: &[String]) -> Result<Vec<u64>> {
    let chosen = BooleanArray::from(chosen.to_vec());
    if chosen.true_count() == 0 || names.is_empty() {
        return Ok(vec![0; chosen.true_count()]);
    }
    let stable = |values: ArrayRef| -> Result<ArrayRef> {
        let values = filter(&values, &chosen)?;
        Ok(match values.data_type() {
            &TEXT | DataType::Binary | DataType::FixedSizeBinary(_) | DataType::Timestamp(..) => {
                values
            }
            DataType::Date32 => cast(&values, &DataType::Timestamp(TimeUnit::Microsecond, None))?,
            other if other.is_numeric() => {
                let digits = cast(&values, &TEXT)?;
                Arc::new(
                    digits
                        .as_string_view()
                        .iter()
                        .map(|text| text.map(shortest))
                        .collect::<StringViewArray>(),
                )
            }
            _ => cast(&flattened(&values)?, &TEXT)?,
        })
    };
    let values = columns::columns(batch, names)?
        .into_iter()
        .map(stable)
        .collect::<Result<Vec<_>>>()?;
    Ok(hash_rows(&values, 0)?)
}

fn shortest(number: &str) -> &str {
    if number.contains('.') && !number.contains('e') {
        number.trim_end_matches('0').trim_end_matches('.')
    } else {
        number
    }
}

/// The rows that earlier runs have read and this one has not met yet. A row that was there twice
/// counts twice.
pub(super) struct Unmet(HashMap<u64, usize>);

impl Unmet {
    pub fn new(hashes: &[u64]) -> Self {
        Self(hashes.iter().copied().counts())
    }

    /// Takes one row with this `hash` out, and says whether there was one.
    pub fn meet(&mut self, hash: u64) -> bool {
        let left = self.0.get_mut(&hash).filter(|left| **left > 0);
        left.map(|left| *left -= 1).is_some()
    }

    pub fn into_hashes(self) -> impl Iterator<Item = u64> {
        self.0
            .into_iter()
            .flat_map(|(hash, count)| std::iter::repeat_n(hash, count))
    }
}
