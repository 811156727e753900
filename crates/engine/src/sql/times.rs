//! Keeps times to microseconds, and dates apart from numbers.
//!
//! DataFusion compares mixed times in nanoseconds, which end in 2262, so that `valid_to > now()` would fail on
//! 9999-12-31. And it reads an integer beside a date as days since 1970.

use arrow::datatypes::{DataType, TimeUnit};
use datafusion::common::tree_node::{Transformed, TreeNode, TreeNodeRecursion};
use datafusion::common::{DFSchema, Result, plan_err};
use datafusion::logical_expr::{Expr, ExprSchemable, cast};

/// Takes back the nanoseconds that coercion has brought in, unless a column has them. Coercion must follow again.
pub(super) fn keep_microseconds(expr: Expr, schema: &DFSchema) -> Result<Transformed<Expr>> {
    let in_microseconds = |part: &Expr| match part.get_type(schema) {
        Ok(DataType::Timestamp(TimeUnit::Nanosecond, zone)) => Some(DataType::Timestamp(TimeUnit::Microsecond, zone)),
        _ => None,
    };
    if expr.exists(|part| Ok(matches!(part, Expr::Column(_)) && in_microseconds(part).is_some()))? {
        return Ok(Transformed::no(expr));
    }
    expr.transform_up(|part| {
        let may_add_them = match &part {
            Expr::ScalarFunction(call) => call.name() == "now",
            other => matches!(other, Expr::Cast(_)),
        };
        Ok(match (may_add_them.then(|| in_microseconds(&part)).flatten(), part) {
            (Some(narrower), Expr::Cast(old)) => Transformed::yes(cast(*old.expr, narrower)),
            (Some(narrower), now) => Transformed::yes(cast(now, narrower)),
            (None, part) => Transformed::no(part),
        })
    })
}

/// Refuses `day > 20250115`. The expression must not be coerced yet.
pub(super) fn refuse_date_beside_number(expr: Expr, schema: &DFSchema) -> Result<Transformed<Expr>> {
    expr.apply(|part| {
        let types = compared(part).into_iter().filter_map(|side| side.get_type(schema).ok()).collect::<Vec<_>>();
        if types.contains(&DataType::Date32) && types.iter().any(DataType::is_integer) {
            return plan_err!("a date cannot be compared with a number; write a date as date '2026-03-01'");
        }
        Ok(TreeNodeRecursion::Continue)
    })?;
    Ok(Transformed::no(expr))
}

/// The values that `expr` compares with each other.
pub(super) fn compared(expr: &Expr) -> Vec<&Expr> {
    use datafusion::logical_expr::Operator::{Eq, Gt, GtEq, Lt, LtEq, NotEq};
    match expr {
        Expr::BinaryExpr(both) if [Eq, NotEq, Lt, LtEq, Gt, GtEq].contains(&both.op) => vec![&both.left, &both.right],
        Expr::Between(range) => vec![&range.expr, &range.low, &range.high],
        Expr::InList(among) => among.list.iter().chain([&*among.expr]).collect(),
        _ => Vec::new(),
    }
}
