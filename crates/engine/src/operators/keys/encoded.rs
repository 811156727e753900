//! Orders rows by a key of any type, as one of Arrow's rows.

use std::sync::Arc;

use anabranch_core::Result;
use arrow::array::{ArrayRef, UInt64Array};
use arrow::compute::{SortOptions, concat};
use arrow::datatypes::DataType;
use arrow::row::{RowConverter, Rows, SortField};
use itertools::Itertools;

use super::order::Level;
use super::{arrays_of, fields_of};

/// How much of a key is searched for the bytes that tell rows apart.
const WINDOW: usize = 64;
/// The key's bytes that share a `u128` with the row's number.
const PREFIX: usize = 12;

/// Sorts by the `runs`, and then by the key whose values are in `arrays`.
pub(super) fn level(
    runs: Option<Vec<u64>>,
    arrays: &[ArrayRef],
    options: SortOptions,
    needs_ties: bool,
) -> Result<Level> {
    let values = concat(&arrays.iter().map(AsRef::as_ref).collect_vec())?;
    let mut fields = fields_of(values.data_type(), options);
    let mut columns = arrays_of(&values)?;
    if let Some(runs) = runs {
        fields.insert(0, SortField::new(DataType::UInt64));
        columns.insert(0, Arc::new(UInt64Array::from(runs)));
    }
    let keys = RowConverter::new(fields)?.convert_columns(&columns)?;
    let order = order_of(&keys);
    let sorted = order
        .iter()
        .filter(|_| needs_ties)
        .map(|&row| keys.row(row as usize));
    let ties = sorted
        .tuple_windows()
        .map(|(one, next)| one == next)
        .collect();
    Ok(Level { order, ties })
}

/// The rows' numbers in the order of their keys.
///
/// Most bytes of an encoded key are the same in every row: null markers, padding, the high bytes of
/// numbers. The first twelve that differ, with the row's number below them, make an integer that
/// sorts with no indirection. Only rows that tie on those need their keys compared.
fn order_of(keys: &Rows) -> Vec<u32> {
    let window = |row: usize| {
        let key = keys.row(row).data();
        let mut window = [0; WINDOW];
        window[..key.len().min(WINDOW)].copy_from_slice(&key[..key.len().min(WINDOW)]);
        window
    };
    let mut all = [u8::MAX; WINDOW];
    let mut any = [0; WINDOW];
    for key in (0..keys.num_rows()).map(window) {
        for at in 0..WINDOW {
            (all[at], any[at]) = (all[at] & key[at], any[at] | key[at]);
        }
    }
    let varying = (0..WINDOW).filter(|&at| all[at] != any[at]).collect_vec();
    let packed = keys.iter().zip(0_u32..).map(|(key, row)| {
        let bytes = varying
            .iter()
            .take(PREFIX)
            .map(|&at| key.data().get(at).copied().unwrap_or(0));
        bytes.fold(0, |prefix, byte| prefix << 8 | u128::from(byte)) << 32 | u128::from(row)
    });
    let mut packed = packed.collect_vec();
    // The stable sort merges the sorted stretches that it finds.
    packed.sort();
    if varying.len() > PREFIX || keys.lengths().any(|length| length > WINDOW) {
        for ties in packed.chunk_by_mut(|a, b| a >> 32 == b >> 32) {
            ties.sort_by_key(|&entry| keys.row(entry as u32 as usize));
        }
    }
    packed.into_iter().map(|entry| entry as u32).collect()
}
