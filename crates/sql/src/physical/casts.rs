//! Casts values that need no check. Arrow checks each, takes a decimal through 128-bit arithmetic
//! however small it is, and looks a time up in the rules of UTC.

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, RecordBatch};
use arrow::datatypes::{DataType, Decimal128Type, Float64Type, Int32Type, Int64Type, Schema};
use datafusion::common::Result;
use datafusion::logical_expr::ColumnarValue;
use datafusion::physical_expr::expressions::CastExpr;

use super::{Method, Node};
use crate::functions::{cast, is_relabelling};
use crate::typing::keeps_values;

#[derive(Debug)]
struct Widening {
    to: DataType,
}

pub(super) fn method(expr: &Node, parts: &[Node], input: &Schema) -> Option<Arc<dyn Method>> {
    use DataType::{Decimal128, Float64, Int32, Int64};
    let to = expr.downcast_ref::<CastExpr>()?.cast_type();
    let from = parts[0].data_type(input).ok()?;
    let is_ours = match (&from, to) {
        (Int32 | Int64 | Decimal128(_, 0..), Float64) => true,
        (Int32 | Int64 | Decimal128(_, 0..), Int64 | Decimal128(..)) => keeps_values(&from, to),
        _ => is_relabelling(&from, to),
    };
    is_ours.then(|| Arc::new(Widening { to: to.clone() }) as _)
}

impl Method for Widening {
    fn evaluate(&self, batch: &RecordBatch, operands: &[Node]) -> Result<ColumnarValue> {
        Ok(match operands[0].evaluate(batch)? {
            ColumnarValue::Array(values) if values.data_type().is_temporal() => {
                ColumnarValue::Array(cast(&values, &self.to)?)
            }
            ColumnarValue::Array(values) => ColumnarValue::Array(self.widened(&values)),
            constant => constant.cast_to(&self.to, None)?,
        })
    }
}

impl Widening {
    fn widened(&self, values: &ArrayRef) -> ArrayRef {
        let small = || values.as_primitive::<Int32Type>();
        let whole = || values.as_primitive::<Int64Type>();
        let decimals = || values.as_primitive::<Decimal128Type>();
        match (values.data_type(), &self.to) {
            (DataType::Int32, DataType::Int64) => {
                Arc::new(small().unary::<_, Int64Type>(i64::from))
            }
            (DataType::Int32, DataType::Float64) => {
                Arc::new(small().unary::<_, Float64Type>(f64::from))
            }
            (DataType::Decimal128(_, places), DataType::Float64) => {
                let unit = 10_f64.powi((*places).into());
                let as_double = |value: i128| {
                    i64::try_from(value).map_or_else(|_| wide_as_double(value), |it| it as f64)
                };
                Arc::new(decimals().unary::<_, Float64Type>(|value| as_double(value) / unit))
            }
            (from, DataType::Decimal128(_, places)) => {
                let factor = |known: i8| 10_i128.pow((places - known).unsigned_abs().into());
                let widened = match from {
                    DataType::Decimal128(_, known) if known == places => decimals().clone(),
                    DataType::Decimal128(_, known) => {
                        let factor = factor(*known);
                        decimals().unary(|value| value.wrapping_mul(factor))
                    }
                    _ => {
                        let factor = factor(0);
                        let scaled = |value: i64| i128::from(value).wrapping_mul(factor);
                        match from {
                            DataType::Int32 => small().unary(|value| scaled(value.into())),
                            _ => whole().unary(scaled),
                        }
                    }
                };
                Arc::new(widened.with_data_type(self.to.clone()))
            }
            _ => Arc::new(whole().unary::<_, Float64Type>(|value| value as f64)),
        }
    }
}

/// Kept apart, or else the compiler would work it out for every value.
#[cold]
#[inline(never)]
fn wide_as_double(value: i128) -> f64 {
    value as f64
}
