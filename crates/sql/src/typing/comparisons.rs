//! Brings comparisons to the form in which a source can test them: a column beside a constant,
//! with no `not` above.

use arrow::datatypes::DataType;
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::common::{Result, ScalarValue};
use datafusion::logical_expr::expr::InList;
use datafusion::logical_expr::{BinaryExpr, Expr, Operator, binary_expr, lit};

use super::peers::COMPARISONS;
use super::{Typer, keeps_values};

pub(super) fn simplified(typer: &Typer, value: Expr) -> Result<Expr> {
    let simplified = value.transform_down(|mut node| {
        while let Expr::Not(operand) = &node
            && let Some(opposite) = opposite(operand)
        {
            node = opposite;
        }
        Ok(Transformed::yes(without_cast(typer, &node).unwrap_or(node)))
    })?;
    Ok(simplified.data)
}

/// What is true where `condition` is false, and null where it is null.
fn opposite(condition: &Expr) -> Option<Expr> {
    Some(match condition {
        Expr::Not(operand) => (**operand).clone(),
        Expr::IsNull(operand) => Expr::IsNotNull(operand.clone()),
        Expr::IsNotNull(operand) => Expr::IsNull(operand.clone()),
        Expr::InList(among) => Expr::InList(InList {
            negated: !among.negated,
            ..among.clone()
        }),
        Expr::BinaryExpr(BinaryExpr { left, op, right }) => {
            let [left, right] = [left, right].map(|operand| (**operand).clone());
            let not = |operand| Expr::Not(Box::new(operand));
            match op {
                Operator::And => not(left).or(not(right)),
                Operator::Or => not(left).and(not(right)),
                _ if COMPARISONS.contains(op) => binary_expr(left, op.negate()?, right),
                _ => return None,
            }
        }
        _ => return None,
    })
}

/// The same comparison, with its constants narrowed where it has widened the other operand.
fn without_cast(typer: &Typer, node: &Expr) -> Option<Expr> {
    match node {
        Expr::BinaryExpr(BinaryExpr { left, op, right }) if COMPARISONS.contains(op) => {
            let (value, op, constant) = match left.as_literal() {
                Some(_) => (right, op.swap()?, left),
                None => (left, *op, right),
            };
            let constant = constant.as_literal()?;
            let (value, narrow) = widened(typer, value)?;
            Some(binary_expr(value.clone(), op, narrowed(constant, &narrow)?))
        }
        Expr::InList(among) => {
            let (value, narrow) = widened(typer, &among.expr)?;
            let list = among.list.iter();
            let list = list.map(|constant| narrowed(constant.as_literal()?, &narrow));
            Some(
                value
                    .clone()
                    .in_list(list.collect::<Option<_>>()?, among.negated),
            )
        }
        _ => None,
    }
}

/// The operand of a cast that changes no value, and its type.
fn widened<'a>(typer: &Typer, value: &'a Expr) -> Option<(&'a Expr, DataType)> {
    let Expr::Cast(cast) = value else { return None };
    let from = typer.type_of(&cast.expr).ok()?;
    keeps_values(&from, cast.field.data_type()).then_some((&cast.expr, from))
}

fn narrowed(constant: &ScalarValue, to: &DataType) -> Option<Expr> {
    let narrow = constant.cast_to(to).ok()?;
    (narrow.cast_to(&constant.data_type()).ok()? == *constant).then(|| lit(narrow))
}
