//! Adds a constant interval of no months to times in UTC as a number. Arrow would take each time
//! through the calendar, and through the rules of its zone.

use std::sync::Arc;

use arrow::array::{AsArray, RecordBatch};
use arrow::compute::kernels::numeric;
use arrow::datatypes::{DataType, Schema, TimeUnit, TimestampMicrosecondType};
use datafusion::common::{Result, ScalarValue};
use datafusion::logical_expr::{ColumnarValue, Operator};
use datafusion::physical_expr::expressions::{BinaryExpr, Literal};

use super::{Method, Node};
use crate::functions::{DAY, are_everyday};

/// Its operands are the time and the interval.
#[derive(Debug)]
struct Shift {
    is_plus: bool,
    microseconds: i64,
}

pub(super) fn method(expr: &Node, parts: &[Node], input: &Schema) -> Option<Arc<dyn Method>> {
    let operator = *expr.downcast_ref::<BinaryExpr>()?.op();
    let ScalarValue::IntervalMonthDayNano(Some(length)) =
        parts[1].downcast_ref::<Literal>()?.value()
    else {
        return None;
    };
    let DataType::Timestamp(TimeUnit::Microsecond, zone) = parts[0].data_type(input).ok()? else {
        return None;
    };
    let is_ours = [Operator::Plus, Operator::Minus].contains(&operator)
        && zone.is_none_or(|zone| &*zone == "UTC")
        && length.months == 0
        && length.nanoseconds % 1000 == 0
        && i16::try_from(length.days).is_ok();
    is_ours.then(|| {
        Arc::new(Shift {
            is_plus: operator == Operator::Plus,
            microseconds: i64::from(length.days) * DAY + length.nanoseconds / 1000,
        }) as _
    })
}

impl Method for Shift {
    fn evaluate(&self, batch: &RecordBatch, operands: &[Node]) -> Result<ColumnarValue> {
        let values = operands[0].evaluate(batch)?.into_array(batch.num_rows())?;
        let times = values.as_primitive::<TimestampMicrosecondType>();
        if !are_everyday(times.values()) {
            let length = operands[1].evaluate(batch)?.into_array(times.len())?;
            let shift = if self.is_plus {
                numeric::add
            } else {
                numeric::sub
            };
            return Ok(ColumnarValue::Array(shift(times, &length)?));
        }
        let length = if self.is_plus {
            self.microseconds
        } else {
            -self.microseconds
        };
        let shifted = times.unary::<_, TimestampMicrosecondType>(|time| time + length);
        Ok(ColumnarValue::Array(Arc::new(
            shifted.with_data_type(values.data_type().clone()),
        )))
    }
}
