//! The values that one key has on a join's held side, by which a source of the other side drops rows
//! before it decodes them.

use std::sync::OnceLock;

use anabranch_core::Result;
use anabranch_core::columns::cast;
use anabranch_core::hashing::{stir, zeros};
use arrow::array::{ArrayRef, AsArray};
use arrow::buffer::{BooleanBuffer, ScalarBuffer};
use arrow::datatypes::{DataType, Int64Type};
use itertools::Itertools;
use parking_lot::Mutex;

use crate::operators::ValueTest;
use crate::operators::buckets::hashes_of;

/// About one in so many other values passes by chance.
const BITS_PER_VALUE: u64 = 16;
/// Values whose range is no wider than this get a bit each, however few they are.
const SMALL_RANGE: u64 = 1 << 23;

#[derive(Default)]
pub(super) struct KeyFilter {
    /// How many tables have come so far, and their values.
    tables: Mutex<(usize, Vec<ScalarBuffer<i64>>)>,
    bitmap: OnceLock<Bitmap>,
}

struct Bitmap {
    /// Their number is a power of two.
    words: Vec<u64>,
    /// Set if a value's bit is its distance from this. Otherwise a hash picks it.
    least: Option<i64>,
}

impl KeyFilter {
    /// Adds the values of one of so many `tables`. It is ready when it has all.
    pub fn add(&self, values: &[&ArrayRef], tables: usize) -> Result<()> {
        let numbers: Vec<_> = values.iter().copied().map(numbers_of).try_collect()?;
        let (count, known) = &mut *self.tables.lock();
        known.extend(numbers);
        *count += 1;
        if *count == tables {
            let all = std::mem::take(known);
            self.bitmap.get_or_init(|| Bitmap::new(&all));
        }
        Ok(())
    }
}

impl ValueTest for KeyFilter {
    fn is_ready(&self) -> bool {
        self.bitmap.get().is_some()
    }

    fn passes(&self, values: &ArrayRef) -> Result<BooleanBuffer> {
        let Some(bitmap) = self.bitmap.get() else {
            return Ok(BooleanBuffer::new_set(values.len()));
        };
        let numbers = &numbers_of(values)?[..];
        Ok(BooleanBuffer::collect_bool(numbers.len(), |row| {
            let bit = bitmap.bit_of(numbers[row]);
            bitmap.words[bit / 64] >> (bit % 64) & 1 == 1
        }))
    }
}

/// A number for each value, which equal values share.
fn numbers_of(values: &ArrayRef) -> Result<ScalarBuffer<i64>> {
    if values.data_type().is_signed_integer() || *values.data_type() == DataType::Date32 {
        let numbers = cast(values, &DataType::Int64)?;
        return Ok(numbers.as_primitive::<Int64Type>().values().clone());
    }
    let hashes = hashes_of(std::slice::from_ref(values), values.len())?;
    Ok(hashes
        .into_iter()
        .map(|hash| hash as i64)
        .collect_vec()
        .into())
}

impl Bitmap {
    fn new(tables: &[ScalarBuffer<i64>]) -> Self {
        let all = || tables.iter().flat_map(|numbers| numbers.iter().copied());
        let least = all().fold(i64::MAX, i64::min);
        let range = all().fold(least, i64::max).abs_diff(least);
        let hashed_bits = BITS_PER_VALUE * tables.iter().map(|it| it.len() as u64).sum::<u64>();
        // Each bit then has one value, and neighbours lie side by side.
        let is_exact = range < SMALL_RANGE.max(4 * hashed_bits);
        let bits = if is_exact { range + 1 } else { hashed_bits };
        // So few words cost nothing, and let fewer pass by chance.
        let words = bits.div_ceil(64).next_power_of_two().max(1 << 10);
        let mut bitmap = Self {
            words: zeros(words as usize),
            least: is_exact.then_some(least),
        };
        all().for_each(|number| {
            let bit = bitmap.bit_of(number);
            bitmap.words[bit / 64] |= 1 << (bit % 64);
        });
        bitmap
    }

    #[inline]
    fn bit_of(&self, number: i64) -> usize {
        let bit = match self.least {
            Some(least) => number.wrapping_sub(least) as u64,
            None => stir(number as u64),
        };
        bit as usize & (64 * self.words.len() - 1)
    }
}
