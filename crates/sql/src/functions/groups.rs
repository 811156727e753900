//! The last steps of some aggregates, and of a subquery that must give one row.

use arrow::array::{Array, ArrayRef, AsArray, Decimal128Array, UInt32Array};
use arrow::compute::{SortOptions, partition, sort_to_indices, take};
use arrow::datatypes::{DataType, Decimal128Type, Int64Type, i256};
use datafusion::common::utils::normalize_float_zero;
use datafusion::common::{Result, exec_datafusion_err, exec_err};

use super::numbers::decimals;
use super::{Arguments, Function, Kind};

pub(super) const FUNCTIONS: &[Function] = &[
    Function::new(
        "decimal_mean",
        &[("sum", Kind::Number), ("count", Kind::Integer)],
        |given| type_of_mean(&given[0]),
        decimal_mean,
    ),
    Function::new(
        "array_mode",
        &[("list", Kind::Nested)],
        |given| {
            anabranch_core::types::parts(&given[0])[0]
                .data_type()
                .clone()
        },
        mode,
    ),
    Function::new(
        "only_row",
        &[("value", Kind::Anything), ("rows", Kind::Integer)],
        |given| given[0].clone(),
        only_row,
    ),
];

fn places(decimal: &DataType) -> i8 {
    match decimal {
        DataType::Decimal128(_, places) | DataType::Decimal256(_, places) => *places,
        _ => 0,
    }
}

fn type_of_mean(sum: &DataType) -> DataType {
    DataType::Decimal128(38, (places(sum) + 4).clamp(6, 38))
}

/// Rounds to the nearer, and at a tie away from zero.
fn decimal_mean(arguments: &Arguments) -> Result<ArrayRef> {
    let sums = arguments.primitives::<Decimal128Type>(0);
    let counts = arguments.primitives::<Int64Type>(1);
    let mean = type_of_mean(sums.data_type());
    let shift = i256::from(10).wrapping_pow((places(&mean) - sums.scale()).unsigned_abs().into());
    let unscaled = arguments.each::<Decimal128Array, _>(|row| {
        let twice = i256::from_i128(sums.value(row)) * shift * i256::from(2);
        let count = i256::from(counts.value(row));
        let rounded = (twice + twice.signum() * count).checked_div(count * i256::from(2));
        let fitting = rounded.and_then(i256::to_i128).map(Some);
        fitting.ok_or_else(|| exec_datafusion_err!("overflow: an average has more than 38 digits"))
    })?;
    Ok(decimals(&unscaled, &mean))
}

/// The most frequent item of each list, and of several the least.
fn mode(arguments: &Arguments) -> Result<ArrayRef> {
    let lists = arguments.array(0).as_list::<i32>();
    let places = arguments.each::<UInt32Array, _>(|row| {
        let items = normalize_float_zero(&lists.value(row));
        let order = sort_to_indices(&items, Some(SortOptions::default()), None)?;
        let runs = partition(&[take(&items, &order, None)?])?.ranges();
        let longest = runs.into_iter().rev().max_by_key(ExactSizeIterator::len);
        Ok(longest.map(|run| lists.value_offsets()[row] as u32 + order.value(run.start)))
    })?;
    Ok(take(lists.values(), &places, None)?)
}

fn only_row(arguments: &Arguments) -> Result<ArrayRef> {
    match arguments
        .primitives::<Int64Type>(1)
        .iter()
        .flatten()
        .find(|rows| *rows > 1)
    {
        Some(rows) => exec_err!("a subquery that stands for one value gives {rows} rows"),
        None => Ok(arguments.array(0).clone()),
    }
}
