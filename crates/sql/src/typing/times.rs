//! Arithmetic on dates, times and intervals, which loses no hours and stays in microseconds.

use arrow::datatypes::{DataType, TimeUnit};
use datafusion::common::{Result, ScalarValue, plan_err};
use datafusion::logical_expr::Operator::{self, Divide, Minus, Multiply, Plus};
use datafusion::logical_expr::{Expr, binary_expr, lit};

use super::{DURATION, INTERVAL, TIMESTAMP, Typer};

pub(super) fn arithmetic(
    typer: &Typer,
    left: Expr,
    operator: Operator,
    right: Expr,
) -> Result<Expr> {
    use DataType::{Date32, Duration, Interval, Null, Time64, Timestamp};
    let types = [typer.type_of(&left)?, typer.type_of(&right)?];
    let is_factor = |found: &DataType| found.is_numeric() || found.is_null();
    let (left, right) = match (&types[0], operator, &types[1]) {
        (Interval(_) | Duration(_), Multiply, factor) if is_factor(factor) => {
            return typer.call("scale_interval", vec![typer.cast(left, &INTERVAL)?, right]);
        }
        (Interval(_) | Duration(_), Divide, factor) if is_factor(factor) => {
            return arithmetic(
                typer,
                left,
                Multiply,
                typer.binary(lit(1_i64), Divide, right)?,
            );
        }
        (factor, Multiply, Interval(_) | Duration(_)) if is_factor(factor) => {
            return arithmetic(typer, right, Multiply, left);
        }
        (Interval(_) | Duration(_) | Time64(_), Plus, Date32 | Timestamp(..)) => {
            return arithmetic(typer, right, Plus, left);
        }
        (_, Multiply | Divide, _) => {
            return plan_err!(
                "`{operator}` cannot take ({})",
                typer.type_names([&left, &right])
            );
        }
        (Date32, Plus, Time64(_)) => {
            let time = typer.cast(right, &Time64(TimeUnit::Microsecond))?;
            let since_midnight = typer.cast(typer.cast(time, &DataType::Int64)?, &DURATION)?;
            (typer.cast(left, &TIMESTAMP)?, since_midnight)
        }
        (Date32, _, Interval(_) | Duration(_)) if !is_whole_days(&right) => {
            (typer.cast(left, &TIMESTAMP)?, right)
        }
        (Interval(_), _, Duration(_)) | (Duration(_), _, Interval(_)) => {
            (typer.cast(left, &INTERVAL)?, typer.cast(right, &INTERVAL)?)
        }
        (_, Plus, text) if text.is_string() => {
            return arithmetic(typer, left, Plus, typer.cast(right, &INTERVAL)?);
        }
        (time, Minus, text) if text.is_string() => (left, typer.cast(right, time)?),
        (text, Minus, time) if text.is_string() => (typer.cast(left, time)?, right),
        (Date32 | Timestamp(..), Minus, Date32 | Timestamp(..)) => {
            let common = typer.common_type([&left, &right].into_iter())?;
            (typer.cast(left, &common)?, typer.cast(right, &common)?)
        }
        (time, _, Null) | (Null, _, time) => return Ok(lit(ScalarValue::try_new_null(time)?)),
        _ => (left, right),
    };
    typer.settle(binary_expr(left, operator, right))
}

fn is_whole_days(length: &Expr) -> bool {
    let interval = length.as_literal();
    matches!(interval, Some(ScalarValue::IntervalMonthDayNano(Some(it))) if it.nanoseconds == 0)
}
