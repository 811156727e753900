//! Rounding by a mode, and percentiles of a list.

use std::sync::Arc;

use anabranch_core::columns::{abbreviate, type_name};
use anabranch_masks::{Digits, Rounding};
use arrow::array::{Array, ArrayRef, AsArray, Decimal128Array, Float64Array, Int64Array};
use arrow::datatypes::{DataType, Decimal128Type, DecimalType, Float64Type, Int64Type};
use datafusion::common::{Result, exec_datafusion_err, exec_err};
use itertools::Itertools;

use super::value::{Value, whole};
use super::{Arguments, Function, Kind};

pub(super) const FUNCTIONS: &[Function] = &[
    Function::new(
        "round_by",
        &[
            ("number", Kind::Number),
            ("places", Kind::Integer),
            ("mode", Kind::Text),
        ],
        |given| given[0].clone(),
        round_by,
    ),
    Function::new(
        "array_percentile",
        &[
            ("list", Kind::Numbers),
            ("fraction", Kind::Double),
            ("method", Kind::Text),
        ],
        |_| DataType::Float64,
        percentile,
    ),
];

pub(super) fn rounding([mode]: [&str; 1]) -> Result<Rounding> {
    let parsed = if mode.is_empty() {
        Ok(Rounding::default())
    } else {
        mode.parse()
    };
    parsed
        .map_err(|help| exec_datafusion_err!("`{}` is no rounding mode; {help}", abbreviate(mode)))
}

/// Says what scale an array's unscaled values have.
pub(super) fn decimals(unscaled: &ArrayRef, data_type: &DataType) -> ArrayRef {
    Arc::new(
        unscaled
            .as_primitive::<Decimal128Type>()
            .clone()
            .with_data_type(data_type.clone()),
    )
}

fn round_by(arguments: &Arguments) -> Result<ArrayRef> {
    let numbers = arguments.array(0);
    let places = arguments.primitives::<Int64Type>(1);
    let mut mode = arguments.setting([2], rounding)?;
    let mut rounded = |row| {
        let number = Value::at(numbers, row);
        let places = places.value(row);
        let mode = *mode.at(row)?;
        let rounded = number
            .digits()
            .and_then(|digits| digits.round(places, mode));
        rounded
            .ok_or_else(|| exec_datafusion_err!("{number} needs rounding to have {places} places"))
    };
    let overflow = |row| {
        let number = Value::at(numbers, row);
        let data_type = type_name(numbers.data_type());
        exec_datafusion_err!("overflow: once rounded, {number} does not fit in {data_type}")
    };
    match *numbers.data_type() {
        DataType::Decimal128(precision, scale) => {
            let fits =
                |unscaled: &i128| Decimal128Type::is_valid_decimal_precision(*unscaled, precision);
            let unscaled = arguments.each::<Decimal128Array, _>(|row| {
                rounded(row)?
                    .to_decimal(scale)
                    .filter(fits)
                    .map(Some)
                    .ok_or_else(|| overflow(row))
            })?;
            Ok(decimals(&unscaled, numbers.data_type()))
        }
        DataType::Float64 => {
            arguments.each::<Float64Array, _>(|row| match Value::at(numbers, row) {
                Value::Double(number) if !number.is_finite() => Ok(Some(number)),
                // Adding zero takes the sign off a zero.
                _ => Some(rounded(row)?.to_double() + 0.0)
                    .filter(|to| to.is_finite())
                    .map(Some)
                    .ok_or_else(|| overflow(row)),
            })
        }
        _ => arguments.each::<Int64Array, _>(|row| {
            whole(&rounded(row)?).map(Some).ok_or_else(|| overflow(row))
        }),
    }
}

/// From numbers that are sorted and not empty, and a fraction from 0 to 1.
type Method = fn(&[f64], f64) -> Option<f64>;

fn percentile(arguments: &Arguments) -> Result<ArrayRef> {
    let lists = arguments.array(0).as_list::<i32>();
    let fractions = arguments.primitives::<Float64Type>(1);
    let mut method = arguments.setting([2], |[method]| match method {
        "exclusive" => Ok(exclusive as Method),
        "inclusive" => Ok(inclusive as Method),
        "nearest_rank" => Ok(nearest_rank as Method),
        _ => exec_err!(
            "`{}` is no method for a percentile; use exclusive, inclusive or nearest_rank",
            abbreviate(method)
        ),
    })?;
    arguments.each::<Float64Array, _>(|row| {
        let fraction = fractions.value(row);
        let method = method.at(row)?;
        if !(0.0..=1.0).contains(&fraction) {
            return exec_err!("a percentile's fraction must be from 0 to 1, and is {fraction}");
        }
        let mut numbers = lists
            .value(row)
            .as_primitive::<Float64Type>()
            .iter()
            .flatten()
            .collect_vec();
        numbers.sort_unstable_by(f64::total_cmp);
        Ok(if numbers.is_empty() {
            None
        } else {
            method(&numbers, fraction)
        })
    })
}

fn exclusive(sorted: &[f64], fraction: f64) -> Option<f64> {
    let count = sorted.len() as f64;
    interpolated(sorted, (fraction * (count + 1.0)).clamp(1.0, count))
}

fn inclusive(sorted: &[f64], fraction: f64) -> Option<f64> {
    interpolated(sorted, 1.0 + fraction * (sorted.len() - 1) as f64)
}

/// The number at `position`, which counts from 1, and may lie between two.
pub(crate) fn interpolated(sorted: &[f64], position: f64) -> Option<f64> {
    let lower = *sorted.get(position as usize - 1)?;
    let upper = *sorted.get(position.ceil() as usize - 1)?;
    Some(if lower == upper {
        lower
    } else {
        lower + position.fract() * (upper - lower)
    })
}

fn nearest_rank(sorted: &[f64], fraction: f64) -> Option<f64> {
    // In doubles, 0.07 of 100 is a little over 7, and would take the 8th.
    const PLACES: i8 = 18;
    let scaled = Digits::of_double(fraction)?
        .to_decimal(PLACES)?
        .unsigned_abs();
    let rank = (scaled * sorted.len() as u128).div_ceil(10_u128.pow(PLACES as u32));
    sorted.get((rank as usize).saturating_sub(1)).copied()
}
