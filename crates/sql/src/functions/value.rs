//! One value of any plain type, and what it is as each other type where no mask has a say.

use std::fmt;

use anabranch_core::columns::abbreviate;
use anabranch_masks::{Digits, Rounding};
use arrow::array::{Array, ArrayRef, AsArray};
use arrow::datatypes::{
    DataType, Decimal128Type, Float64Type, Int64Type, TimestampMicrosecondType,
};
use chrono::{DateTime, NaiveDateTime};

#[derive(Clone, Copy)]
pub(super) enum Value<'a> {
    Text(&'a str),
    Integer(i64),
    Double(f64),
    /// Unscaled, and the scale.
    Decimal(i128, i8),
    Boolean(bool),
    /// In microseconds since 1970.
    Time(i64),
    Binary(&'a [u8]),
}

impl<'a> Value<'a> {
    /// `array` is an argument of the kind `Plain` or `Number`.
    pub fn at(array: &'a ArrayRef, row: usize) -> Self {
        match array.data_type() {
            DataType::Int64 => Self::Integer(array.as_primitive::<Int64Type>().value(row)),
            DataType::Float64 => Self::Double(array.as_primitive::<Float64Type>().value(row)),
            DataType::Decimal128(_, scale) => {
                Self::Decimal(array.as_primitive::<Decimal128Type>().value(row), *scale)
            }
            DataType::Boolean => Self::Boolean(array.as_boolean().value(row)),
            DataType::Timestamp(..) => {
                Self::Time(array.as_primitive::<TimestampMicrosecondType>().value(row))
            }
            DataType::Binary => Self::Binary(array.as_binary::<i32>().value(row)),
            _ => Self::Text(array.as_string_view().value(row)),
        }
    }

    /// A boolean is 1 or 0, and a time is its milliseconds since 1970.
    pub fn digits(self) -> Option<Digits> {
        match self {
            Self::Double(value) => Digits::of_double(value),
            Self::Decimal(unscaled, scale) => Some(Digits::of_decimal(unscaled, scale)),
            _ => Some(Digits::of_decimal(self.bigint()?.into(), 0)),
        }
    }

    /// A double is rounded and a decimal is cut, as Java's `Math.round` and `longValue` do.
    pub fn bigint(self) -> Option<i64> {
        match self {
            Self::Integer(value) => Some(value),
            Self::Double(value) => {
                // Adding a half first would round the double below 0.5 to 1.
                let nearest = value.floor() + f64::from(value - value.floor() >= 0.5);
                (i64::MIN as f64..i64::MAX as f64)
                    .contains(&nearest)
                    .then_some(nearest as i64)
            }
            Self::Decimal(..) => whole(&self.digits()?),
            Self::Boolean(value) => Some(value.into()),
            Self::Time(microseconds) => Some(microseconds.div_euclid(1000)),
            Self::Text(_) | Self::Binary(_) => None,
        }
    }

    pub fn double(self) -> Option<f64> {
        match self {
            Self::Double(value) => Some(value),
            Self::Decimal(..) => Some(self.digits()?.to_double()),
            _ => Some(self.bigint()? as f64),
        }
    }

    pub fn decimal(self, scale: i8) -> Option<i128> {
        self.digits()?
            .round(scale.into(), Rounding::HalfEven)?
            .to_decimal(scale)
    }

    pub fn time(self) -> Option<NaiveDateTime> {
        let time = match self {
            Self::Time(microseconds) => DateTime::from_timestamp_micros(microseconds),
            Self::Boolean(_) => None,
            _ => DateTime::from_timestamp_millis(whole(&self.digits()?)?),
        };
        Some(time?.naive_utc())
    }

    pub fn boolean(self) -> Option<bool> {
        match self {
            Self::Text(text) => Some(anabranch_masks::parse_boolean(text)),
            Self::Integer(value) => Some(value != 0),
            Self::Double(value) => Some(value.abs() >= 1.0),
            Self::Decimal(unscaled, _) => Some(unscaled != 0),
            Self::Boolean(value) => Some(value),
            Self::Time(_) | Self::Binary(_) => None,
        }
    }
}

/// Cut towards zero.
pub(super) fn whole(number: &Digits) -> Option<i64> {
    number.to_decimal(0)?.try_into().ok()
}

/// As a message names it.
impl fmt::Display for Value<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match *self {
            Self::Text(text) => write!(f, "`{}`", abbreviate(text)),
            Self::Integer(value) => write!(f, "{value}"),
            Self::Double(value) => write!(f, "{value:?}"),
            Self::Decimal(unscaled, scale) => write!(f, "{}", Digits::of_decimal(unscaled, scale)),
            Self::Boolean(value) => write!(f, "{value}"),
            Self::Time(microseconds) => match self.time() {
                Some(time) => write!(f, "{time}"),
                None => write!(f, "the time {microseconds} microseconds from 1970"),
            },
            Self::Binary(bytes) => write!(
                f,
                "the binary `{}`",
                abbreviate(&String::from_utf8_lossy(bytes))
            ),
        }
    }
}
