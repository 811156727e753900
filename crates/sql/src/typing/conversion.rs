//! The conversions that typing puts around a value.

use std::sync::Arc;

use anabranch_core::types::comparable;
use arrow::array::{ArrayRef, ArrowPrimitiveType, AsArray};
use arrow::compute::cast;
use arrow::datatypes::{
    DataType, DurationMicrosecondType, Field, FieldRef, Float32Type, Float64Type,
    IntervalMonthDayNano, IntervalMonthDayNanoType,
};
use datafusion::common::utils::normalize_float_zero;
use datafusion::common::{DataFusionError, Result, exec_datafusion_err};
use datafusion::logical_expr::{
    ColumnarValue, Expr, ReturnFieldArgs, ScalarFunctionArgs, ScalarUDF, ScalarUDFImpl, Signature,
    Volatility,
};

use super::{DURATION, INTERVAL, time_texts};

const MICROSECONDS_IN_A_DAY: i64 = 86_400_000_000;
const DAYS_IN_A_MONTH: i64 = 30;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) enum Conversion {
    /// Gives every NaN the same bits.
    OneNan,
    /// Makes `-0` `0`, also inside a nested value.
    OneZero,
    /// The length of an interval.
    ToDuration,
    /// A duration in days, and what is left of it.
    ToInterval,
    /// The text of a time, or a list of them, as Arrow can read it.
    TimeText { keeps_zone: bool },
    /// Changes nothing, and says that a text is JSON.
    Json,
    /// Changes nothing, and says that a text is no longer JSON, as after a cast to `text`.
    NotJson,
}

impl Conversion {
    pub fn of(self, value: Expr) -> Expr {
        // A constant in the place of the call would no longer be known as JSON.
        let volatility = match self {
            Self::Json => Volatility::Stable,
            _ => Volatility::Immutable,
        };
        ScalarUDF::new_from_impl(Function(self, Signature::any(1, volatility))).call(vec![value])
    }

    /// Whether `value` is the result of this conversion.
    pub fn has_made(self, value: &Expr) -> bool {
        taken_apart(value).is_some_and(|(conversion, _)| conversion == self)
    }

    fn apply(self, values: &ArrayRef) -> Result<ArrayRef> {
        Ok(match self {
            Self::OneNan => with_one_nan(values),
            Self::OneZero if values.data_type().is_nested() => {
                comparable(values).map_err(|error| DataFusionError::External(error.into()))?
            }
            Self::OneZero => normalize_float_zero(values),
            Self::TimeText { keeps_zone } => time_texts::respelt(values, keeps_zone)?,
            Self::Json | Self::NotJson => values.clone(),
            Self::ToDuration => {
                let intervals = cast(values, &INTERVAL)?;
                let intervals = intervals.as_primitive::<IntervalMonthDayNanoType>();
                Arc::new(intervals.try_unary::<_, DurationMicrosecondType, _>(length)?)
            }
            Self::ToInterval => {
                let durations = cast(values, &DURATION)?;
                Arc::new(
                    durations
                        .as_primitive::<DurationMicrosecondType>()
                        .unary::<_, IntervalMonthDayNanoType>(in_days),
                )
            }
        })
    }
}

fn taken_apart(expr: &Expr) -> Option<(Conversion, &Expr)> {
    let Expr::ScalarFunction(call) = expr else {
        return None;
    };
    let Function(conversion, _) = call.func.inner().downcast_ref()?;
    Some((*conversion, call.args.first()?))
}

/// The value inside `expr`, if that is a conversion whose result equals it.
pub(crate) fn unconverted(expr: &Expr) -> Option<&Expr> {
    let (conversion, value) = taken_apart(expr)?;
    matches!(conversion, Conversion::OneNan | Conversion::OneZero).then_some(value)
}

/// The same values, with one kind of NaN.
pub fn with_one_nan(values: &ArrayRef) -> ArrayRef {
    fn replace<T: ArrowPrimitiveType>(
        values: &ArrayRef,
        is_nan: impl Fn(T::Native) -> bool,
        nan: T::Native,
    ) -> ArrayRef {
        let numbers = values.as_primitive::<T>();
        // Without an early exit, this is vectorised.
        match numbers
            .values()
            .iter()
            .fold(false, |found, number| found | is_nan(*number))
        {
            true => {
                Arc::new(numbers.unary::<_, T>(|number| if is_nan(number) { nan } else { number }))
            }
            false => values.clone(),
        }
    }
    match values.data_type() {
        DataType::Float32 => replace::<Float32Type>(values, f32::is_nan, f32::NAN),
        DataType::Float64 => replace::<Float64Type>(values, f64::is_nan, f64::NAN),
        _ => values.clone(),
    }
}

/// In microseconds.
fn length(interval: IntervalMonthDayNano) -> Result<i64> {
    let days = i64::from(interval.months) * DAYS_IN_A_MONTH + i64::from(interval.days);
    let length = days
        .checked_mul(MICROSECONDS_IN_A_DAY)
        .and_then(|days| days.checked_add(interval.nanoseconds / 1000));
    length.ok_or_else(|| exec_datafusion_err!("overflow: an interval is too long to compare"))
}

fn in_days(microseconds: i64) -> IntervalMonthDayNano {
    // No duration has more than 107 million days.
    let days = (microseconds / MICROSECONDS_IN_A_DAY) as i32;
    IntervalMonthDayNano::new(0, days, microseconds % MICROSECONDS_IN_A_DAY * 1000)
}

/// The function has no name, so messages and plans show it as a pair of brackets.
#[derive(Debug, PartialEq, Eq, Hash)]
struct Function(Conversion, Signature);

impl ScalarUDFImpl for Function {
    fn name(&self) -> &str {
        ""
    }

    fn signature(&self) -> &Signature {
        &self.1
    }

    fn return_type(&self, args: &[DataType]) -> Result<DataType> {
        Ok(match self.0 {
            Conversion::OneNan
            | Conversion::OneZero
            | Conversion::TimeText { .. }
            | Conversion::Json
            | Conversion::NotJson => args[0].clone(),
            Conversion::ToDuration => DURATION,
            Conversion::ToInterval => INTERVAL,
        })
    }

    fn return_field_from_args(&self, call: ReturnFieldArgs<'_>) -> Result<FieldRef> {
        let value = &call.arg_fields[0];
        Ok(Arc::new(Field::new(
            "",
            self.return_type(&[value.data_type().clone()])?,
            value.is_nullable(),
        )))
    }

    fn invoke_with_args(&self, args: ScalarFunctionArgs) -> Result<ColumnarValue> {
        self.0
            .apply(&args.args[0].to_array(args.number_rows)?)
            .map(ColumnarValue::Array)
    }
}
