//! Casts, with ours in the place of Arrow's where that gives another value than SQL does.

use anabranch_core::columns::type_name;
use anabranch_core::types::canonical;
use arrow::compute::can_cast_types;
use arrow::datatypes::DataType;
use datafusion::common::{Result, plan_err};
use datafusion::logical_expr::{Expr, cast, try_cast};

use super::conversion::Conversion;
use super::{DURATION, INTERVAL, Typer, constants, nested};

impl Typer {
    pub fn cast(&self, value: Expr, to: &DataType) -> Result<Expr> {
        use DataType::{Duration, Interval, Time64, Timestamp, Utf8};
        let from = self.type_of(&value)?;
        constants::fold(match (&from, to) {
            _ if from == *to => return Ok(value),
            (Timestamp(..) | Time64(_) | Interval(_) | Duration(_), _) if to.is_string() => {
                return self.cast(self.call("time_as_text", vec![value])?, to);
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
            _ => cast(value, castable(&from, to)?),
        })
    }

    /// A cast that gives null for a value which does not convert.
    pub fn try_cast(&self, value: Expr, to: &DataType) -> Result<Expr> {
        let from = self.type_of(&value)?;
        if to.is_string() && !from.is_binary() || from == *to {
            return self.cast(value, to);
        }
        constants::fold(try_cast(value, castable(&from, to)?))
    }
}

fn castable(from: &DataType, to: &DataType) -> Result<DataType> {
    if can_cast_types(from, to) {
        return Ok(to.clone());
    }
    let [from, to] = [from, to].map(|data_type| type_name(&canonical(data_type)));
    plan_err!("{from} cannot be cast to {to}")
}
