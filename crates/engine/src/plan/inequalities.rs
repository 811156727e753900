//! Finds the inequalities between a join's sides, by which it can search in place of trying pairs.

use anabranch_pipeline::Diagnostic;
use anabranch_sql::{Expression, Scope};
use datafusion::logical_expr::utils::split_conjunction_owned;
use datafusion::logical_expr::{BinaryExpr, Expr, Operator};
use itertools::Itertools;

use super::StepPlanner;
use super::join::{Side, both};
use crate::operators::join::Inequality;
use crate::operators::keys::is_sortable;

/// Makes a column of each operand of the inequalities among `conditions`, and gives those with the
/// rest. If the join `is_as_of`, the first condition must be one.
pub(super) fn extract(
    step: &mut StepPlanner<'_, '_>,
    sides: &mut [Side; 2],
    conditions: Vec<Expr>,
    is_as_of: bool,
) -> Result<(Vec<Inequality>, Option<Expression>), Diagnostic> {
    let scope = Scope::of(&both(&sides.each_ref()));
    let mut found: Vec<([Expression; 2], Operator)> = Vec::new();
    let mut rest = Vec::new();
    for (at, condition) in conditions
        .into_iter()
        .flat_map(split_conjunction_owned)
        .enumerate()
    {
        let is_needed = is_as_of && at == 0;
        // Each operand is worked out for all rows of its side.
        let is_safe = || !scope.may_fail(&condition) && !condition.is_volatile();
        match between(sides, &scope, &condition).filter(|_| is_needed || is_safe()) {
            Some(inequality) => found.push(inequality),
            None if is_needed => {
                return Err(Diagnostic::new(
                    "an as-of match needs a value with an order on each side",
                ));
            }
            None => rest.push(condition),
        }
    }
    let [left, right] = [0, 1].map(|side| {
        let operands = found.iter().map(|(operands, _)| &operands[side]);
        let distinct = operands
            .clone()
            .unique_by(|it| &it.expr)
            .cloned()
            .collect_vec();
        let columns;
        (sides[side].edge, columns) = step.materialize(&sides[side].edge, distinct.clone());
        let column_of =
            |operand: &Expression| distinct.iter().position(|it| it.expr == operand.expr);
        operands
            .filter_map(column_of)
            .map(|at| columns[at].clone())
            .collect_vec()
    });
    let inequalities =
        itertools::izip!(left, right, found).map(|(left, right, (_, operator))| Inequality {
            columns: [left, right],
            operator,
        });
    let rest = rest
        .into_iter()
        .tree_reduce(Expr::and)
        .map(|all| scope.typed(all));
    Ok((inequalities.collect(), rest.transpose()?))
}

/// The left's operand and the right's, and the operator between them.
fn between(
    sides: &[Side; 2],
    scope: &Scope,
    condition: &Expr,
) -> Option<([Expression; 2], Operator)> {
    use Operator::{Gt, GtEq, Lt, LtEq};
    let Expr::BinaryExpr(BinaryExpr {
        left,
        op: op @ (Lt | LtEq | Gt | GtEq),
        right,
    }) = condition
    else {
        return None;
    };
    let [one, other] = [left, right].map(|it| scope.typed((**it).clone()).ok());
    let [one, other] = [one?, other?];
    let is_of = |value: &Expression, side: usize| {
        let is_own = |column| sides[side].edge.schema.column_with_name(column).is_some();
        value.expr.any_column_refs() && value.columns().all(is_own)
    };
    let has_order = one.data_type == other.data_type
        && is_sortable(&one.data_type)
        && !one.data_type.is_nested();
    match has_order {
        true if is_of(&one, 0) && is_of(&other, 1) => Some(([one, other], *op)),
        true if is_of(&one, 1) && is_of(&other, 0) => Some(([other, one], op.swap()?)),
        _ => None,
    }
}
