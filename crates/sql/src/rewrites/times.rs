//! Keeps times to microseconds, and loses none of them in a sum or a difference.
//!
//! DataFusion compares mixed times in nanoseconds, which end in 2262, so that `valid_to > now()`
//! would fail on 9999-12-31.

use arrow::datatypes::{DataType, TimeUnit};
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::common::{DFSchema, Result, ScalarValue};
use datafusion::logical_expr::planner::{ExprPlanner, PlannerResult, RawBinaryExpr};
use datafusion::logical_expr::{Expr, ExprSchemable, cast};
use datafusion::sql::sqlparser::ast::BinaryOperator;

use crate::rewrites::conversion::Conversion;

/// Makes a date a timestamp before hours are added to it, which DataFusion would drop.
#[derive(Debug)]
pub(crate) struct DateArithmetic;

impl ExprPlanner for DateArithmetic {
    fn plan_binary_op(
        &self,
        mut expr: RawBinaryExpr,
        schema: &DFSchema,
    ) -> Result<PlannerResult<RawBinaryExpr>> {
        if matches!(expr.op, BinaryOperator::Plus | BinaryOperator::Minus) {
            // The left side of a long sum is slow to type, so it is asked last.
            let is_date = |side: &Expr| {
                side.get_type(schema)
                    .is_ok_and(|found| found == DataType::Date32)
            };
            let date = if may_have_hours(&expr.right, schema) && is_date(&expr.left) {
                Some(&mut expr.left)
            } else {
                (is_date(&expr.right) && may_have_hours(&expr.left, schema))
                    .then_some(&mut expr.right)
            };
            if let Some(date) = date {
                *date = cast(
                    std::mem::take(date),
                    DataType::Timestamp(TimeUnit::Microsecond, None),
                );
            }
        }
        Ok(PlannerResult::Original(expr))
    }
}

/// Whether `expr` is a length of time, and not plainly one of whole days.
fn may_have_hours(expr: &Expr, schema: &DFSchema) -> bool {
    match expr {
        Expr::Literal(ScalarValue::IntervalMonthDayNano(Some(interval)), _) => {
            interval.nanoseconds != 0
        }
        Expr::Negative(inner) => may_have_hours(inner, schema),
        _ => matches!(
            expr.get_type(schema),
            Ok(DataType::Interval(_) | DataType::Duration(_))
        ),
    }
}

/// Splits a difference of times into days, hours and so on before a part of it is taken. DataFusion
/// would give the whole in that unit, or null if it needs more than 32 bits.
pub(crate) fn split_differences(expr: Expr, schema: &DFSchema) -> Result<Transformed<Expr>> {
    expr.transform_up(|mut part| {
        if let Expr::ScalarFunction(call) = &mut part
            && call.name() == "date_part"
            && let Some(time) = call.args.last_mut()
            && matches!(time.get_type(schema), Ok(DataType::Duration(_)))
        {
            *time = Conversion::ToInterval.of(std::mem::take(time));
            return Ok(Transformed::yes(part));
        }
        Ok(Transformed::no(part))
    })
}

/// Takes back the nanoseconds that coercion has brought in, unless a column has them. Coercion must
/// follow again.
pub(crate) fn keep_microseconds(expr: Expr, schema: &DFSchema) -> Result<Transformed<Expr>> {
    let in_microseconds = |part: &Expr| match part.get_type(schema) {
        Ok(DataType::Timestamp(TimeUnit::Nanosecond, zone)) => {
            Some(DataType::Timestamp(TimeUnit::Microsecond, zone))
        }
        _ => None,
    };
    if expr.exists(|part| Ok(matches!(part, Expr::Column(_)) && in_microseconds(part).is_some()))? {
        return Ok(Transformed::no(expr));
    }
    expr.transform_up(|part| {
        let may_add_them = match &part {
            Expr::ScalarFunction(call) => ["now", "to_timestamp"].contains(&call.name()),
            other => matches!(other, Expr::Cast(_)),
        };
        Ok(
            match (may_add_them.then(|| in_microseconds(&part)).flatten(), part) {
                (Some(narrower), Expr::Cast(old)) => Transformed::yes(cast(*old.expr, narrower)),
                (Some(narrower), now) => Transformed::yes(cast(now, narrower)),
                (None, part) => Transformed::no(part),
            },
        )
    })
}

/// The values that `expr` compares with each other.
pub(crate) fn compared(expr: &Expr) -> Vec<&Expr> {
    use datafusion::logical_expr::Operator::{Eq, Gt, GtEq, Lt, LtEq, NotEq};
    match expr {
        Expr::BinaryExpr(both) if [Eq, NotEq, Lt, LtEq, Gt, GtEq].contains(&both.op) => {
            vec![&both.left, &both.right]
        }
        Expr::Between(range) => vec![&range.expr, &range.low, &range.high],
        Expr::InList(among) => among.list.iter().chain([&*among.expr]).collect(),
        _ => Vec::new(),
    }
}
