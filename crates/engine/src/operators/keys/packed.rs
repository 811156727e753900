//! Orders rows by keys that fit in one integer, with the row's number below them.
//!
//! Within one block of rows, most columns need few bits: a number only those of its distance from
//! the least, and a text that repeats only those of its rank.

use std::ops::{BitOr, Shl, Shr};

use anabranch_core::Result;
use anabranch_core::batches::slices;
use anabranch_core::columns::{batch_of, cast, schema_of};
use anabranch_core::types::{TEXT, comparable, field};
use arrow::array::{ArrayRef, AsArray};
use arrow::compute::{SortOptions, sort_to_indices};
use arrow::datatypes::{DataType, Decimal128Type, Float64Type, Int64Type, UInt64Type};
use itertools::Itertools;

use super::order::Level;
use crate::operators::groups::Groups;

/// Texts are ranked if so many rows share each.
const ROWS_PER_TEXT: usize = 16;
/// With so many more bits in the keys than in the rows' numbers, ties should be few.
const SPARE_BITS: u32 = 12;
/// A radix sort takes so many bits in each pass, and pays for no more passes or fewer rows.
const DIGIT_BITS: u32 = 11;
const MAX_PASSES: u32 = 4;
const MIN_RADIX_ROWS: usize = 2048;
/// So few sorted stretches are merged quicker than they are sorted afresh.
const FEW_RUNS: usize = 8;

/// One column, as numbers that ascend in the order that is wanted.
pub(super) struct Codes {
    codes: Vec<u64>,
    bits: u32,
}

/// The columns that share one integer.
pub(super) struct Packing {
    columns: Vec<Codes>,
    rows: usize,
    row_bits: u32,
    key_bits: u32,
}

impl Codes {
    /// `None` if the values of so many `rows` have none.
    pub fn of(arrays: &[ArrayRef], options: SortOptions, rows: usize) -> Result<Option<Self>> {
        match *arrays[0].data_type() == TEXT {
            true => ranks(arrays, options, rows),
            false => distances(arrays, options, rows),
        }
    }

    pub fn ascending(codes: Vec<u64>) -> Self {
        let bits = bits_of(codes.last().copied().unwrap_or(0));
        Self { codes, bits }
    }
}

impl Packing {
    pub fn new(rows: usize, first: Option<Codes>) -> Self {
        Self {
            key_bits: first.as_ref().map_or(0, |codes| codes.bits),
            columns: Vec::from_iter(first),
            rows,
            row_bits: bits_of(rows as u64),
        }
    }

    pub fn wants_more(&self) -> bool {
        self.key_bits < self.row_bits + SPARE_BITS
    }

    /// An integer of twice the width sorts far slower, which pays only against many ties.
    pub fn takes(&self, codes: &Codes, is_needed: bool) -> bool {
        let bits = self.row_bits + self.key_bits;
        let may_be_wide = is_needed || self.key_bits < self.row_bits || bits > u64::BITS;
        bits + codes.bits <= if may_be_wide { u128::BITS } else { u64::BITS }
    }

    pub fn add(&mut self, codes: Codes) {
        self.key_bits += codes.bits;
        self.columns.push(codes);
    }

    pub fn into_level(self, needs_ties: bool) -> Level {
        if self.row_bits + self.key_bits > u64::BITS {
            let mut packed = self.packed::<u128>();
            match has_few_runs(&packed) {
                true => packed.sort(),
                false => packed.sort_unstable(),
            }
            return self.level(&packed, needs_ties);
        }
        let mut packed = self.packed::<u64>();
        let passes = self.key_bits.div_ceil(DIGIT_BITS);
        if has_few_runs(&packed) {
            packed.sort();
        } else if passes <= MAX_PASSES && self.rows >= MIN_RADIX_ROWS {
            radix_sort(
                &mut packed,
                self.row_bits,
                self.key_bits.div_ceil(passes),
                passes,
            );
        } else {
            packed.sort_unstable();
        }
        self.level(&packed, needs_ties)
    }

    fn packed<T: Copy + From<u64> + Shl<u32, Output = T> + BitOr<Output = T>>(&self) -> Vec<T> {
        let mut packed = (0..self.rows as u64).map(T::from).collect_vec();
        let mut shift = self.row_bits;
        for Codes { codes, bits } in self.columns.iter().rev().filter(|column| column.bits > 0) {
            for (packed, &code) in packed.iter_mut().zip(codes) {
                *packed = *packed | T::from(code) << shift;
            }
            shift += bits;
        }
        packed
    }

    fn level<T: Copy + Eq + Into<u128> + Shr<u32, Output = T>>(
        &self,
        sorted: &[T],
        needs_ties: bool,
    ) -> Level {
        let row_mask = (1 << self.row_bits) - 1;
        let pairs = sorted
            .iter()
            .zip(if needs_ties { &sorted[1..] } else { &[] });
        let ties = pairs.map(|(&one, &next)| one >> self.row_bits == next >> self.row_bits);
        Level {
            order: sorted
                .iter()
                .map(|&packed| (packed.into() & row_mask) as u32)
                .collect(),
            ties: ties.collect(),
        }
    }
}

/// If so, the stable sort is quickest, since it merges the sorted stretches that it finds.
fn has_few_runs<T: Ord>(numbers: &[T]) -> bool {
    let mut descents = numbers
        .iter()
        .tuple_windows()
        .filter(|(one, next)| one > next);
    descents.nth(FEW_RUNS).is_none()
}

/// Sorts stably by so many digits of `digit_bits`, of which the least starts at `first_bit`.
fn radix_sort(numbers: &mut Vec<u64>, first_bit: u32, digit_bits: u32, digits: u32) {
    const MAX_DIGIT: usize = (1 << DIGIT_BITS) - 1;
    let mut sorted = vec![0; numbers.len()];
    for shift in (0..digits).map(|digit| first_bit + digit * digit_bits) {
        let digit = |number: u64| {
            number.unbounded_shr(shift) as usize & ((1 << digit_bits) - 1) & MAX_DIGIT
        };
        let mut next = [0_u32; MAX_DIGIT + 1];
        numbers.iter().for_each(|&number| next[digit(number)] += 1);
        let mut start = 0;
        for count in &mut next {
            start += std::mem::replace(count, start);
        }
        for &number in &*numbers {
            let place = &mut next[digit(number)];
            sorted[*place as usize] = number;
            *place += 1;
        }
        std::mem::swap(numbers, &mut sorted);
    }
}

fn bits_of(greatest: u64) -> u32 {
    u64::BITS - greatest.leading_zeros()
}

fn ranks(arrays: &[ArrayRef], options: SortOptions, rows: usize) -> Result<Option<Codes>> {
    const SLICE_ROWS: usize = 8192;
    let schema = schema_of([field("text", &TEXT)]);
    let mut groups = Groups::new(&schema, &["text".to_owned()])?;
    let mut codes = Vec::with_capacity(rows);
    for array in arrays {
        for batch in slices(
            batch_of(&schema, vec![array.clone()], array.len())?,
            SLICE_ROWS,
        ) {
            codes.extend(groups.number(&batch)?.into_iter().map(u64::from));
            if groups.count() > rows / ROWS_PER_TEXT {
                return Ok(None);
            }
        }
    }
    let mut ranks = vec![0; groups.count()];
    let order = sort_to_indices(&groups.into_keys()?[0], Some(options), None)?;
    for (&group, rank) in order.values().iter().zip(0..) {
        ranks[group as usize] = rank;
    }
    codes
        .iter_mut()
        .for_each(|code| *code = ranks[*code as usize]);
    Ok(Some(Codes {
        codes,
        bits: bits_of(ranks.len().saturating_sub(1) as u64),
    }))
}

fn distances(arrays: &[ArrayRef], options: SortOptions, rows: usize) -> Result<Option<Codes>> {
    let mut numbers = Vec::with_capacity(rows);
    let mut nulls = Vec::new();
    for array in arrays {
        let start = numbers.len();
        if !append_numbers(array, &mut numbers)? {
            return Ok(None);
        }
        array
            .nulls()
            .iter()
            .for_each(|valid| nulls.extend((!valid.inner()).set_indices().map(|row| start + row)));
    }
    let (least, greatest) = numbers
        .iter()
        .fold((i64::MAX, i64::MIN), |(least, greatest), &number| {
            (least.min(number), greatest.max(number))
        });
    let Some(last) = greatest
        .abs_diff(least)
        .checked_add(u64::from(!nulls.is_empty()))
    else {
        return Ok(None);
    };
    let origin = if options.descending { greatest } else { least };
    let nulls_first = options.nulls_first;
    let first = u64::from(nulls_first && !nulls.is_empty());
    let mut codes = numbers
        .into_iter()
        .map(|number| first + number.abs_diff(origin))
        .collect_vec();
    nulls
        .into_iter()
        .for_each(|row| codes[row] = if nulls_first { 0 } else { last });
    Ok(Some(Codes {
        codes,
        bits: bits_of(last),
    }))
}

/// A number for each value, which is less than another's only if the value sorts first. `None` if the
/// values have none.
pub(crate) fn coarse_order(values: &ArrayRef, options: SortOptions) -> Result<Option<Vec<i64>>> {
    let mut numbers = Vec::with_capacity(values.len());
    if !append_numbers(values, &mut numbers)? {
        return Ok(None);
    }
    if options.descending {
        numbers.iter_mut().for_each(|number| *number = !*number);
    }
    if let Some(valid) = values.nulls() {
        let null = if options.nulls_first {
            i64::MIN
        } else {
            i64::MAX
        };
        (!valid.inner())
            .set_indices()
            .for_each(|row| numbers[row] = null);
    }
    Ok(Some(numbers))
}

/// Appends numbers that compare as the values do. False if there are none such.
fn append_numbers(array: &ArrayRef, numbers: &mut Vec<i64>) -> Result<bool> {
    match array.data_type() {
        DataType::UInt64 => {
            numbers.extend(
                array
                    .as_primitive::<UInt64Type>()
                    .values()
                    .iter()
                    .map(|&value| value as i64 ^ i64::MIN),
            );
        }
        DataType::Decimal128(..) => {
            let values = array.as_primitive::<Decimal128Type>().values();
            numbers.extend(values.iter().map(|&value| value as i64));
            return Ok(values.iter().all(|&value| i64::try_from(value).is_ok()));
        }
        floating if floating.is_floating() => {
            let doubles = comparable(array)?;
            let bits = doubles
                .as_primitive::<Float64Type>()
                .values()
                .iter()
                .map(|value| value.to_bits() as i64);
            numbers.extend(bits.map(|bits| if bits < 0 { bits ^ i64::MAX } else { bits }));
        }
        whole
            if whole.is_integer()
                || matches!(
                    whole,
                    DataType::Boolean | DataType::Date32 | DataType::Timestamp(..)
                ) =>
        {
            numbers.extend(
                cast(array, &DataType::Int64)?
                    .as_primitive::<Int64Type>()
                    .values(),
            );
        }
        _ => return Ok(false),
    }
    Ok(true)
}
