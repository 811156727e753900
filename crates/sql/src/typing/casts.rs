//! Casts, with ours in the place of Arrow's where that gives another value than SQL does.

use anabranch_core::columns::type_name;
use anabranch_core::types::canonical;
use arrow::compute::can_cast_types;
use arrow::datatypes::{DataType, TimeUnit};
use datafusion::common::{Result, plan_err};
use datafusion::logical_expr::{Expr, cast, try_cast};

use super::conversion::Conversion;
use super::{DURATION, INTERVAL, Typer, constants, nested};
use crate::functions::has_own_text;

impl Typer {
    pub fn cast(&self, value: Expr, to: &DataType) -> Result<Expr> {
        use DataType::{Duration, Interval, List, Utf8};
        let from = self.type_of(&value)?;
        constants::fold(match (&from, to) {
            _ if from == *to => return Ok(value),
            _ if has_own_text(&from) && to.is_string() => {
                return self.cast(self.call("as_plain_text", vec![value])?, to);
            }
            (List(item), List(wanted))
                if has_own_text(item.data_type()) && wanted.data_type().is_string() =>
            {
                return self.cast(self.call("as_plain_texts", vec![value])?, to);
            }
            (_, Interval(_) | Duration(_)) if from.is_string() => {
                return self.cast(self.call("text_as_interval", vec![value])?, to);
            }
            (Interval(_), &DURATION) => Conversion::ToDuration.of(value),
            (Duration(_), &INTERVAL) => Conversion::ToInterval.of(value),
            // Arrow's cast of a decimal with many digits may miss the nearest float. Its parser
            // does not.
            _ if from.is_decimal() && to.is_floating() && value.as_literal().is_some() => {
                return self.cast(self.cast(value, &Utf8)?, to);
            }
            _ if nested::has_struct(&from) && nested::has_struct(to) => {
                nested::cast_by_name(value, &from, to)?
            }
            _ => cast(readable(value, &from, to)?, castable(&from, to)?),
        })
    }

    /// A cast that gives null for a value which does not convert.
    pub fn try_cast(&self, value: Expr, to: &DataType) -> Result<Expr> {
        let from = self.type_of(&value)?;
        if to.is_string() && !from.is_binary() || from == *to {
            return self.cast(value, to);
        }
        constants::fold(try_cast(readable(value, &from, to)?, castable(&from, to)?))
    }
}

/// `value`, as Arrow's cast should get it.
fn readable(value: Expr, from: &DataType, to: &DataType) -> Result<Expr> {
    if let (DataType::List(from), DataType::List(to)) = (from, to) {
        return readable(value, from.data_type(), to.data_type());
    }
    let is_time = matches!(to, DataType::Timestamp(..) | DataType::Date32);
    let keeps_zone = matches!(to, DataType::Timestamp(_, Some(_)));
    let conversion = Conversion::TimeText { keeps_zone };
    if from.is_string() && is_time && !conversion.has_made(&value) {
        return constants::fold(conversion.of(value));
    }
    Ok(value)
}

fn castable(from: &DataType, to: &DataType) -> Result<DataType> {
    if can_cast_types(from, to) {
        return Ok(to.clone());
    }
    let [from, to] = [from, to].map(|data_type| type_name(&canonical(data_type)));
    plan_err!("{from} cannot be cast to {to}")
}

/// Whether a cast changes no value, and so neither their order.
pub(crate) fn keeps_values(from: &DataType, to: &DataType) -> bool {
    use DataType::*;
    // The digits before the point, and those after it.
    let digits = |number: &DataType| match number {
        Int8 | UInt8 => Some((3, 0)),
        Int16 | UInt16 => Some((5, 0)),
        Int32 | UInt32 => Some((10, 0)),
        Int64 | UInt64 => Some((20, 0)),
        Decimal128(digits, places) => Some((i16::from(*digits) - i16::from(*places), *places)),
        _ => None,
    };
    match (from, to) {
        (Null, _) | (Float32, Float64) | (Date32, Timestamp(TimeUnit::Microsecond, _)) => true,
        (Timestamp(from, _), Timestamp(to, _)) => from == to,
        _ if from.is_integer() && to.is_integer() => {
            to.is_signed_integer() && from.primitive_width() < to.primitive_width()
        }
        (_, Decimal128(..)) => (digits(from).zip(digits(to)))
            .is_some_and(|(from, to)| from.0 <= to.0 && from.1 <= to.1),
        _ => from.is_string() && to.is_string(),
    }
}
