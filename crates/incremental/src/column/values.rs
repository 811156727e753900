//! Single values of the followed column, each an array of one. As a bound, `None` is below every
//! value.

use std::sync::Arc;

use anabranch_core::Result;
use anabranch_core::columns::{self, cast};
use anabranch_core::types::TEXT;
use anabranch_formats::values::parse_literal;
use anabranch_pipeline::{Diagnostic, Name, Period};
use arrow::array::{
    Array, ArrayRef, BooleanArray, DurationMicrosecondArray, NullArray, Scalar, StringViewArray,
    TimestampMicrosecondArray,
};
use arrow::compute::kernels::{cmp, numeric};
use arrow::compute::{SortOptions, filter, sort_to_indices};
use arrow::datatypes::{DataType, TimeUnit};
use arrow::util::display::array_value_to_string;
use chrono::Utc;

const TIME: DataType = DataType::Timestamp(TimeUnit::Microsecond, None);

/// The value that a cursor has stored as `text`.
pub(super) fn typed(text: &str, data_type: &DataType) -> Result<ArrayRef> {
    cast(
        &(Arc::new(StringViewArray::from_iter_values([text])) as ArrayRef),
        data_type,
    )
}

pub(super) fn stored(value: Option<&ArrayRef>) -> Result<Option<String>> {
    Ok(value
        .map(|value| array_value_to_string(value, 0))
        .transpose()?)
}

/// The value that a pipeline file gives as `text`.
pub(super) fn literal(text: &Name, data_type: &DataType) -> Result<ArrayRef, Diagnostic> {
    let parsed = columns::column_type(data_type).map_or_else(
        || Ok(typed(text, &TEXT)?),
        |known| parse_literal(Some(text), known),
    );
    let typed = parsed.and_then(|value| Ok(cast(&value, data_type)?));
    typed.map_err(|error| error.at(text.span))
}

/// A `lookback`, as what can be taken from a value of `data_type`. Text can only have none.
pub(super) fn distance(text: &Name, data_type: &DataType) -> Result<ArrayRef, Diagnostic> {
    match *data_type {
        TEXT if text.value == "0" => Ok(Arc::new(NullArray::new(1))),
        TEXT => Err(text.error("`lookback` needs a column of numbers or times")),
        _ if text.starts_with('-') => Err(text.error("`lookback` cannot be negative")),
        _ if data_type.is_numeric() => literal(text, data_type),
        _ => {
            let period: Period = text.parse().map_err(|error| text.error(error))?;
            Ok(Arc::new(DurationMicrosecondArray::from(vec![
                i64::from(period.seconds) * 1_000_000,
            ])))
        }
    }
}

/// `None` if that is below every value of the type.
pub(super) fn step_back(value: &ArrayRef, distance: &ArrayRef) -> Option<ArrayRef> {
    if distance.data_type().is_null() {
        return Some(value.clone());
    }
    let from = if value.data_type().is_temporal() {
        cast(value, &TIME).ok()?
    } else {
        value.clone()
    };
    cast(&numeric::sub(&from, distance).ok()?, value.data_type()).ok()
}

pub(super) fn is_below(one: &ArrayRef, other: &ArrayRef) -> bool {
    cmp::lt(one, other).is_ok_and(|is| is.value(0))
}

pub(super) fn greater(one: Option<ArrayRef>, other: Option<ArrayRef>) -> Option<ArrayRef> {
    match (one, other) {
        (Some(one), Some(other)) => Some(if is_below(&one, &other) { other } else { one }),
        (one, other) => one.or(other),
    }
}

pub(super) fn lesser(one: Option<ArrayRef>, other: Option<ArrayRef>) -> Option<ArrayRef> {
    one.zip(other)
        .map(|(one, other)| if is_below(&one, &other) { one } else { other })
}

/// For each of `values`, whether it is below `bound`. A null is not.
pub(super) fn are_below(values: &ArrayRef, bound: Option<&ArrayRef>) -> Result<Vec<bool>> {
    let Some(bound) = bound else {
        return Ok(vec![false; values.len()]);
    };
    Ok(cmp::lt(values, &Scalar::new(bound))?
        .iter()
        .map(|is| is == Some(true))
        .collect())
}

/// For each of `values`, whether it is above `bound`. A null is not.
pub(super) fn are_above(values: &ArrayRef, bound: Option<&ArrayRef>) -> Result<Vec<bool>> {
    let Some(bound) = bound else {
        return Ok((0..values.len()).map(|row| values.is_valid(row)).collect());
    };
    Ok(cmp::gt(values, &Scalar::new(bound))?
        .iter()
        .map(|is| is == Some(true))
        .collect())
}

/// The value that is `rank` from the top, counting from 1. `None` if there are not so many.
pub(super) fn from_top(values: &ArrayRef, rank: usize) -> Result<Option<ArrayRef>> {
    if values.len() - values.null_count() < rank {
        return Ok(None);
    }
    let descending = SortOptions {
        descending: true,
        nulls_first: false,
    };
    let top = sort_to_indices(values, Some(descending), Some(rank))?.slice(rank - 1, 1);
    Ok(Some(arrow::compute::take(values, &top, None)?))
}

/// The greatest of `values` that is no time in the future. A mistyped year must not carry the
/// window away.
pub(super) fn latest(values: &ArrayRef) -> Result<Option<ArrayRef>> {
    if !values.data_type().is_temporal() {
        return from_top(values, 1);
    }
    let now: ArrayRef = Arc::new(TimestampMicrosecondArray::from(vec![
        Utc::now().timestamp_micros(),
    ]));
    let is_past: BooleanArray = cmp::lt_eq(values, &Scalar::new(cast(&now, values.data_type())?))?;
    from_top(&filter(values, &is_past)?, 1)
}
