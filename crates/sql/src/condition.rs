//! Turns a predicate into a [`Condition`], by which a source can skip rows.

use std::sync::Arc;

use anabranch_core::columns::{batch_of, schema_of};
use anabranch_core::condition::{Condition, Rising, Test};
use anabranch_core::types::field;
use arrow::array::ArrayRef;
use arrow::datatypes::DataType;
use datafusion::logical_expr::expr::ScalarFunction;
use datafusion::logical_expr::{BinaryExpr, Expr, Like, Operator};

use crate::expression::Expression;
use crate::typing::unconverted;

/// What a [`Rising`] function calls its argument.
const ARGUMENT: &str = "value";

/// What follows from `predicate` being true. It must be typed.
pub fn condition_of(predicate: &Expr) -> Condition {
    let test = |operand: &Expr, test| {
        operand
            .try_as_col()
            .map(|column| Condition::Column(column.name.clone(), test))
    };
    let found = match predicate {
        Expr::BinaryExpr(BinaryExpr { left, op, right }) => match op {
            Operator::And => Some(Condition::all([condition_of(left), condition_of(right)])),
            Operator::Or => Some(Condition::any([condition_of(left), condition_of(right)])),
            _ => comparison(left, *op, right).or_else(|| comparison(right, op.swap()?, left)),
        },
        Expr::InList(among) if !among.negated => {
            let each = among
                .list
                .iter()
                .map(|value| comparison(&among.expr, Operator::Eq, value));
            each.collect::<Option<Vec<_>>>().map(Condition::any)
        }
        Expr::Like(like) => prefix(like),
        Expr::IsNull(operand) => test(operand, Test::IsNull),
        Expr::IsNotNull(operand) => test(operand, Test::IsNotNull),
        Expr::IsTrue(operand) => Some(condition_of(operand)),
        Expr::Column(_) => test(predicate, Test::Compare(None, Operator::Eq, true.into())),
        Expr::Not(operand) => test(operand, Test::Compare(None, Operator::Eq, false.into())),
        Expr::Literal(value, _) => (*value != true.into()).then_some(Condition::NEVER),
        _ => None,
    };
    found.unwrap_or(Condition::ALWAYS)
}

fn comparison(operand: &Expr, op: Operator, value: &Expr) -> Option<Condition> {
    use Operator::{Eq, Gt, GtEq, Lt, LtEq, NotEq};
    let value = value
        .as_literal()
        .filter(|_| [Eq, NotEq, Lt, LtEq, Gt, GtEq].contains(&op))?;
    let (column, function) = rising(operand)?;
    let function = function
        .try_as_col()
        .is_none()
        .then(|| Arc::new(RisingExpr(function)) as _);
    Some(if value.is_null() {
        Condition::NEVER
    } else {
        Condition::Column(column, Test::Compare(function, op, value.clone()))
    })
}

/// The texts that start as a pattern does.
fn prefix(like: &Like) -> Option<Condition> {
    let is_plain = !like.negated && !like.case_insensitive && like.escape_char.is_none();
    let column = &like.expr.try_as_col().filter(|_| is_plain)?.name;
    let start = like
        .pattern
        .as_literal()?
        .try_as_str()??
        .split(['%', '_', '\\'])
        .next()?;
    let mut end = start.to_owned();
    let last = end.pop()?;
    end.push((last..=char::MAX).nth(1)?);
    let bound =
        |op, text: &str| Condition::Column(column.clone(), Test::Compare(None, op, text.into()));
    Some(Condition::all([
        bound(Operator::GtEq, start),
        bound(Operator::Lt, &end),
    ]))
}

/// The column that `operand` rises with, and `operand` as a function of [`ARGUMENT`].
fn rising(operand: &Expr) -> Option<(String, Expr)> {
    if let Some(inner) = unconverted(operand) {
        return rising(inner);
    }
    let mut function = operand.clone();
    let argument = match &mut function {
        Expr::Column(column) => {
            return Some((column.name.clone(), Expression::reference(ARGUMENT)));
        }
        Expr::Cast(cast) => &mut *cast.expr,
        Expr::ScalarFunction(call) if rises(call) => call.args.last_mut()?,
        _ => return None,
    };
    let column;
    (column, *argument) = rising(argument)?;
    Some((column, function))
}

/// Whether the result never falls as the last argument rises.
fn rises(call: &ScalarFunction) -> bool {
    let first = call.args.first().and_then(Expr::as_literal);
    match (call.name(), first.and_then(|it| it.try_as_str()?)) {
        ("date_part", Some(part)) => part.eq_ignore_ascii_case("year"),
        (name, unit) => name == "year" || name == "date_trunc" && unit.is_some(),
    }
}

#[derive(Debug)]
struct RisingExpr(Expr);

impl Rising for RisingExpr {
    fn apply(&self, values: &ArrayRef) -> Option<ArrayRef> {
        let kind = |data_type: &DataType| match data_type {
            DataType::Date32 | DataType::Timestamp(_, None) => Some("time"),
            // The clocks of other zones go back.
            DataType::Timestamp(_, Some(zone)) => {
                matches!(&**zone, "UTC" | "+00:00").then_some("time")
            }
            DataType::Utf8 | DataType::Utf8View => Some("text"),
            other => other.is_numeric().then_some("number"),
        };
        let mut part = &self.0;
        loop {
            part = match part {
                Expr::Cast(cast) if kind(cast.field.data_type())? == kind(values.data_type())? => {
                    &cast.expr
                }
                Expr::ScalarFunction(call) if kind(values.data_type())? == "time" => {
                    call.args.last()?
                }
                Expr::Column(_) => break,
                _ => return None,
            };
        }
        let schema = schema_of([field(ARGUMENT, values.data_type())]);
        let function = Expression::new(self.0.clone(), &DataType::Null)
            .bind(&schema)
            .ok()?;
        let batch = batch_of(&schema, vec![values.clone()], values.len()).ok()?;
        function
            .evaluate(&batch)
            .and_then(|results| results.into_array(values.len()))
            .ok()
    }
}

#[cfg(test)]
mod tests {
    use datafusion::logical_expr::{col, lit};

    use super::*;

    #[test]
    fn what_cannot_be_tested_rules_nothing_out() {
        let testable = col("a").gt(lit(1));
        let untestable = col("a").gt(col("b"));
        assert_eq!(
            condition_of(&testable.clone().and(untestable.clone())).columns(),
            ["a"]
        );
        assert!(condition_of(&testable.or(untestable)).is_always());
    }
}
