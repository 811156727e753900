//! Converts a column to another type, and finds the values that this would change.

use anabranch_pipeline::ColumnType;
use arrow::array::{ArrayRef, AsArray};
use arrow::compute::cast;
use arrow::compute::kernels::cmp::distinct;
use arrow::datatypes::DataType;
use itertools::Itertools;

use super::text_rows::flattened;
use super::values::{Notation, Reading};
use crate::columns::{self, TEXT};
use crate::error::Result;
use crate::operators::keys::comparable;

/// Whether some values of the one type are values of the other. Arrow allows more: it takes any number for a date.
pub fn may_convert(from: &DataType, to: &DataType) -> bool {
    let is_time = |kind: &DataType| matches!(kind, DataType::Date32 | DataType::Date64 | DataType::Timestamp(..));
    let is_plain_number = |kind: &DataType| kind.is_integer() || kind.is_floating() || *kind == DataType::Boolean;
    match (from, to) {
        (DataType::Null | &TEXT, _) | (DataType::FixedSizeBinary(_), DataType::Binary) => true,
        (from, &TEXT) => !matches!(from, DataType::Binary | DataType::FixedSizeBinary(_)),
        _ => {
            from == to
                || from.is_numeric() && to.is_numeric()
                || is_time(from) && is_time(to)
                || is_plain_number(from) && is_plain_number(to)
        }
    }
}

/// The values in the type `to`, and the positions of those that it would change. Text is read as a file's is, and a
/// nested value becomes JSON.
pub fn exactly(values: &ArrayRef, to: &DataType) -> Result<(ArrayRef, Vec<usize>)> {
    convert(values, to, &Notation::default())
}

pub(super) fn convert(values: &ArrayRef, to: &DataType, notation: &Notation) -> Result<(ArrayRef, Vec<usize>)> {
    let from = values.data_type();
    if from == to || *to == TEXT || from.is_nested() || from.is_null() {
        let values = if *to == TEXT { flattened(values)? } else { values.clone() };
        return Ok((columns::cast(&values, to)?, Vec::new()));
    }
    let nearest = if *to == DataType::UInt64 { Some(ColumnType::Decimal(20, 0)) } else { columns::column_type(to) };
    if let Some((text, nearest)) = values.as_string_view_opt().zip(nearest) {
        let (parsed, misfits) = Reading::declared(nearest).parse(&text.iter().collect_vec(), notation);
        let (converted, changed) = convert(&parsed, to, notation)?;
        return Ok((converted, misfits.into_iter().merge(changed).collect()));
    }
    let converted = cast(values, to)?;
    let mut changed = distinct(&comparable(values)?, &comparable(&cast(&converted, from)?)?)?.values().clone();
    // 1.1 is another number in 32 bits than in 64, and is written the same.
    if *to == DataType::Float32 && changed.count_set_bits() > 0 {
        changed = &changed & distinct(values, &cast(&cast(&converted, &TEXT)?, from)?)?.values();
    }
    Ok((converted, changed.set_indices().collect()))
}
