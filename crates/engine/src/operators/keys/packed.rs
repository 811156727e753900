//! Orders rows by a key that fits in one integer, with the row's number below it.
//!
//! Within one block of rows, most columns need few bits: a number only those of its distance from
//! the least, and a text that repeats only those of its rank.

use std::ops::{BitOr, Shl};

use anabranch_core::Result;
use anabranch_core::columns::{cast, column};
use anabranch_core::types::{TEXT, comparable};
use arrow::array::{ArrayRef, AsArray, RecordBatch};
use arrow::compute::sort_to_indices;
use arrow::datatypes::{DataType, Decimal128Type, Float64Type, Int64Type, UInt64Type};
use itertools::Itertools;

use crate::operators::groups::Groups;
use crate::plan::SortKey;

/// Texts are ranked if so many rows share each.
const ROWS_PER_TEXT: usize = 16;

/// One column, as numbers that ascend in the order that is wanted.
struct Codes {
    codes: Vec<u64>,
    bits: u32,
}

/// The rows' numbers in the order of their keys. `None` if those are too wide.
pub(super) fn order_of(
    keys: &[SortKey],
    batches: &[RecordBatch],
    rows: usize,
) -> Result<Option<Vec<u32>>> {
    let row_bits = bits_of(rows as u64);
    let mut columns = Vec::new();
    let mut bits = row_bits;
    for key in keys {
        let is_text = column(&batches[0], &key.column)?.data_type() == &TEXT;
        let codes = if is_text {
            ranks(key, batches, rows)
        } else {
            distances(key, batches, rows)
        }?;
        let Some(codes) = codes.filter(|codes| bits + codes.bits <= u128::BITS) else {
            return Ok(None);
        };
        bits += codes.bits;
        columns.push(codes);
    }
    Ok(Some(if bits <= u64::BITS {
        sorted::<u64>(&columns, rows)
    } else {
        sorted::<u128>(&columns, rows)
    }))
}

fn bits_of(greatest: u64) -> u32 {
    u64::BITS - greatest.leading_zeros()
}

fn sorted<T>(columns: &[Codes], rows: usize) -> Vec<u32>
where
    T: Copy + Ord + From<u64> + Into<u128> + Shl<u32, Output = T> + BitOr<Output = T>,
{
    let row_bits = bits_of(rows as u64);
    let mut packed = (0..rows as u64).map(T::from).collect_vec();
    let mut shift = row_bits;
    for Codes { codes, bits } in columns.iter().rev().filter(|column| column.bits > 0) {
        packed
            .iter_mut()
            .zip(codes)
            .for_each(|(packed, &code)| *packed = *packed | T::from(code) << shift);
        shift += bits;
    }
    // The stable sort merges the sorted stretches that it finds, which is all that a round of a
    // merge has.
    packed.sort();
    packed
        .into_iter()
        .map(|packed| (packed.into() & ((1 << row_bits) - 1)) as u32)
        .collect()
}

fn ranks(key: &SortKey, batches: &[RecordBatch], rows: usize) -> Result<Option<Codes>> {
    let mut groups = Groups::new(batches[0].schema_ref(), std::slice::from_ref(&key.column))?;
    let mut codes = Vec::with_capacity(rows);
    for batch in batches {
        codes.extend(groups.number(batch)?.into_iter().map(|group| group as u64));
        if groups.count() > rows / ROWS_PER_TEXT {
            return Ok(None);
        }
    }
    let mut ranks = vec![0; groups.count()];
    let order = sort_to_indices(&groups.into_keys()?[0], Some(key.options), None)?;
    order
        .values()
        .iter()
        .zip(0..)
        .for_each(|(&group, rank)| ranks[group as usize] = rank);
    codes
        .iter_mut()
        .for_each(|code| *code = ranks[*code as usize]);
    Ok(Some(Codes {
        codes,
        bits: bits_of(ranks.len().saturating_sub(1) as u64),
    }))
}

fn distances(key: &SortKey, batches: &[RecordBatch], rows: usize) -> Result<Option<Codes>> {
    let mut numbers = Vec::with_capacity(rows);
    let mut nulls = Vec::new();
    for batch in batches {
        let array = column(batch, &key.column)?;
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
    let origin = if key.options.descending {
        greatest
    } else {
        least
    };
    let nulls_first = key.options.nulls_first;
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

#[cfg(test)]
mod tests {
    use arrow::array::Int64Array;
    use arrow::compute::{SortOptions, cast};
    use arrow::datatypes::TimeUnit;
    use rand::rngs::StdRng;
    use rand::seq::IndexedRandom;
    use rand::{Rng, SeedableRng};

    use super::super::KeyEncoder;
    use super::*;
    use anabranch_core::batches::slices;

    #[test]
    fn the_order_is_that_of_arrows_rows() {
        use DataType::*;
        let time = Timestamp(TimeUnit::Microsecond, None);
        let types = [
            Boolean,
            Int8,
            Int64,
            UInt64,
            Float32,
            Float64,
            Date32,
            time,
            Decimal128(38, 2),
            Utf8View,
        ];
        let mut packed = 0;
        for seed in 0..300 {
            let random = &mut StdRng::seed_from_u64(seed);
            let rows = random.random_range(1..600);
            let names = &["a", "b", "c"][..random.random_range(1..=3)];
            let columns = names.iter().map(|name| {
                let range = *[1, 4, 5000].choose(random).unwrap();
                let shift = *[0, 0, 30, 61].choose(random).unwrap();
                let values = (0..rows)
                    .map(|_| random.random_range(-range..range) << shift)
                    .collect_vec();
                let present = *[1.0, 0.8].choose(random).unwrap();
                let nulls = (0..rows).map(|_| random.random_bool(present)).collect();
                (
                    name,
                    cast(
                        &Int64Array::new(values.into(), Some(nulls)),
                        types.choose(random).unwrap(),
                    )
                    .unwrap(),
                )
            });
            let batch = RecordBatch::try_from_iter(columns).unwrap();
            let keys = names.iter().map(|name| SortKey {
                column: (*name).to_owned(),
                options: SortOptions {
                    descending: random.random(),
                    nulls_first: random.random(),
                },
            });
            let keys = keys.collect_vec();
            let Some(found) =
                order_of(&keys, &slices(batch.clone(), 97).collect_vec(), rows).unwrap()
            else {
                continue;
            };
            let encoded = KeyEncoder::new(batch.schema_ref(), &keys)
                .unwrap()
                .encode(&batch)
                .unwrap();
            let expected = (0..rows as u32)
                .sorted_by_key(|&row| encoded.row(row as usize))
                .collect_vec();
            assert_eq!(found, expected, "seed {seed}");
            packed += 1;
        }
        assert!((150..290).contains(&packed), "{packed}");
    }
}
