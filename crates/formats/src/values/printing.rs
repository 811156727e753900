//! Writes the commonest types as text, as Arrow does but without its formatter's call for each
//! value.

use arrow::array::{ArrayRef, AsArray};
use arrow::buffer::BooleanBuffer;
use arrow::datatypes::{DataType, Date32Type, Decimal128Type, Float64Type, Int32Type, Int64Type};
use arrow::datatypes::{TimeUnit, TimestampMicrosecondType};
use chrono::{Datelike, NaiveDate};

const MICROSECONDS_IN_A_DAY: i64 = 86_400_000_000;
/// The days of the years 1 to 9999, from 1970.
const FOUR_DIGIT_DAYS: std::ops::RangeInclusive<i64> = -719_162..=2_932_896;
/// No more than 18, so that ten to that power fits in 64 bits.
const MAX_PLACES: i8 = 18;

/// A column whose values need no quotes and no escapes.
pub(super) enum Plain<'a> {
    Booleans(&'a BooleanBuffer),
    Small(&'a [i32]),
    Whole(&'a [i64]),
    Doubles(&'a [f64]),
    /// With their places. Each fits in 64 bits.
    Decimals(&'a [i128], usize),
    Dates(&'a [i32]),
    /// With what marks their zone.
    Times(&'a [i64], &'static [u8]),
}

impl<'a> Plain<'a> {
    /// Whether a byte may stand in one of these values.
    pub fn may_hold(byte: u8) -> bool {
        byte.is_ascii_alphanumeric() || b"+-.:".contains(&byte)
    }

    /// `None` if some value is of no common kind.
    pub fn of(column: &'a ArrayRef) -> Option<Self> {
        let has_four_digits = |day: i64| FOUR_DIGIT_DAYS.contains(&day);
        match column.data_type() {
            DataType::Boolean => Some(Self::Booleans(column.as_boolean().values())),
            DataType::Int32 => Some(Self::Small(column.as_primitive::<Int32Type>().values())),
            DataType::Int64 => Some(Self::Whole(column.as_primitive::<Int64Type>().values())),
            DataType::Float64 => Some(Self::Doubles(column.as_primitive::<Float64Type>().values())),
            DataType::Decimal128(_, places @ 0..=MAX_PLACES) => {
                let values = column.as_primitive::<Decimal128Type>().values();
                let are_small = values.iter().all(|&value| i64::try_from(value).is_ok());
                are_small.then_some(Self::Decimals(values, *places as usize))
            }
            DataType::Date32 => {
                let days = column.as_primitive::<Date32Type>().values();
                days.iter()
                    .all(|&day| has_four_digits(day.into()))
                    .then_some(Self::Dates(days))
            }
            DataType::Timestamp(TimeUnit::Microsecond, zone) => {
                let mark: &[u8] = match zone.as_deref() {
                    None => b"",
                    Some("UTC") => b"Z",
                    Some(_) => return None,
                };
                let times = column.as_primitive::<TimestampMicrosecondType>().values();
                let mut days = times
                    .iter()
                    .map(|time| time.div_euclid(MICROSECONDS_IN_A_DAY));
                days.all(has_four_digits)
                    .then_some(Self::Times(times, mark))
            }
            _ => None,
        }
    }

    /// Whether JSON takes the value as a string.
    pub fn is_string(&self, row: usize) -> bool {
        match self {
            Self::Doubles(values) => !values[row].is_finite(),
            other => matches!(other, Self::Dates(_) | Self::Times(..)),
        }
    }

    #[inline]
    pub fn write(&self, row: usize, text: &mut Vec<u8>) {
        match *self {
            Self::Booleans(values) if values.value(row) => text.extend(b"true"),
            Self::Booleans(_) => text.extend(b"false"),
            Self::Small(values) => decimal(values[row].into(), 0, text),
            Self::Whole(values) => decimal(values[row], 0, text),
            Self::Doubles(values) => text.extend(ryu::Buffer::new().format(values[row]).as_bytes()),
            Self::Decimals(values, places) => decimal(values[row] as i64, places, text),
            Self::Dates(days) => date(days[row], text),
            Self::Times(times, mark) => {
                time(times[row], text);
                text.extend(mark.first());
            }
        }
    }
}

const PAIRS: [[u8; 2]; 100] = {
    let mut pairs = [[0; 2]; 100];
    let mut number = 0;
    while number < 100 {
        pairs[number as usize] = [b'0' + number / 10, b'0' + number % 10];
        number += 1;
    }
    pairs
};

/// The two digits of a number below 100.
#[inline]
fn pair(number: u32) -> [u8; 2] {
    PAIRS[number as usize % PAIRS.len()]
}

/// The digits of `units`, of which the last `places` follow a point.
#[inline]
fn decimal(units: i64, places: usize, text: &mut Vec<u8>) {
    const MOST_BYTES: usize = 24;
    let mut rest = units.unsigned_abs();
    let digits = (rest.checked_ilog10().unwrap_or(0) as usize).max(places) + 1;
    let start = text.len();
    let length = usize::from(units < 0) + digits + usize::from(places > 0);
    // A copy of a constant length needs no call.
    text.extend_from_slice(&[b'-'; MOST_BYTES]);
    text.truncate(start + length);
    let mut fill = |digits: &mut [u8]| {
        let (first, pairs) = digits.as_rchunks_mut::<2>();
        for digits in pairs.iter_mut().rev() {
            *digits = pair((rest % 100) as u32);
            rest /= 100;
        }
        if let [first] = first {
            *first = b'0' + (rest % 10) as u8;
            rest /= 10;
        }
    };
    let number = &mut text[start + usize::from(units < 0)..];
    let (whole, fraction) = number.split_at_mut(digits - places);
    if let [point, fraction @ ..] = fraction {
        *point = b'.';
        fill(fraction);
    }
    fill(whole);
}

#[inline]
fn date(day: i32, text: &mut Vec<u8>) {
    let date = NaiveDate::from_epoch_days(day).unwrap_or_default();
    let year = date.year() as u32;
    let [[a, b], [c, d], [e, f], [g, h]] =
        [year / 100, year % 100, date.month(), date.day()].map(pair);
    text.extend_from_slice(&[a, b, c, d, b'-', e, f, b'-', g, h]);
}

/// A fraction has three places or six.
fn time(microseconds: i64, text: &mut Vec<u8>) {
    date(microseconds.div_euclid(MICROSECONDS_IN_A_DAY) as i32, text);
    let of_day = microseconds.rem_euclid(MICROSECONDS_IN_A_DAY);
    let seconds = (of_day / 1_000_000) as u32;
    let [[a, b], [c, d], [e, f]] = [seconds / 3600, seconds / 60 % 60, seconds % 60].map(pair);
    text.extend_from_slice(&[b'T', a, b, b':', c, d, b':', e, f]);
    let fraction = (of_day % 1_000_000) as u32;
    if fraction > 0 {
        let [[a, b], [c, d], [e, f]] =
            [fraction / 10_000, fraction / 100 % 100, fraction % 100].map(pair);
        text.extend_from_slice(&[b'.', a, b, c, d, e, f]);
        text.truncate(text.len() - if fraction.is_multiple_of(1000) { 3 } else { 0 });
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use arrow::array::{Decimal128Array, Float64Array, Int64Array};
    use arrow::compute::cast;
    use arrow::util::display::array_value_to_string;
    use rand::rngs::StdRng;
    use rand::{Rng, SeedableRng};

    use super::*;

    #[test]
    fn values_are_written_as_arrow_writes_them() {
        let random = &mut StdRng::seed_from_u64(1);
        let mut within = |least: i64, greatest: i64| {
            let drawn = (0..2000)
                .map(|_| random.random_range(least..=greatest) >> random.random_range(0..60));
            let rounded = drawn.flat_map(|it| [it, it / 1000 * 1000, it / 1_000_000 * 1_000_000]);
            Int64Array::from_iter_values(rounded.chain([least, greatest]))
        };
        let whole = within(i64::MIN, i64::MAX);
        let days = within(*FOUR_DIGIT_DAYS.start(), *FOUR_DIGIT_DAYS.end());
        let [first, last] =
            [FOUR_DIGIT_DAYS.start(), FOUR_DIGIT_DAYS.end()].map(|day| day * MICROSECONDS_IN_A_DAY);
        let times = within(first, last + MICROSECONDS_IN_A_DAY - 1);
        let decimals = |places| {
            let units: Decimal128Array = whole.unary(i128::from);
            Arc::new(units.with_precision_and_scale(38, places).unwrap()) as ArrayRef
        };
        let doubles = vec![0.0, -0.0, 1.5, 1e21, 1e-7, f64::NAN, f64::NEG_INFINITY];
        let columns = [
            cast(&whole, &DataType::Int64).unwrap(),
            cast(&days, &DataType::Int32).unwrap(),
            cast(&days, &DataType::Boolean).unwrap(),
            cast(&days, &DataType::Date32).unwrap(),
            cast(&times, &DataType::Timestamp(TimeUnit::Microsecond, None)).unwrap(),
            cast(
                &times,
                &DataType::Timestamp(TimeUnit::Microsecond, Some("UTC".into())),
            )
            .unwrap(),
            Arc::new(Float64Array::from(doubles)),
        ];
        for column in columns
            .into_iter()
            .chain([0, 1, 2, 7, MAX_PLACES].map(decimals))
        {
            let plain = Plain::of(&column).unwrap();
            for row in 0..column.len() {
                let mut text = Vec::new();
                plain.write(row, &mut text);
                assert_eq!(
                    String::from_utf8(text).unwrap(),
                    array_value_to_string(&column, row).unwrap()
                );
            }
        }
    }
}
