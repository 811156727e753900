//! Takes conditions and other expressions apart, and puts them together.

use std::collections::HashSet;

use anabranch_core::Result;
use datafusion::common::tree_node::{Transformed, TreeNode, TreeNodeRecursion};
use datafusion::logical_expr::utils::split_binary_owned;
use datafusion::logical_expr::{BinaryExpr, Expr, Operator, lit};
use itertools::Itertools;

use super::relation::read_by;
use crate::calls::may_fail;
use crate::typing::Typer;

/// `value`, with what `substitute` gives in the place of each outermost part for which it does.
pub(super) fn replaced(
    value: Expr,
    mut substitute: impl FnMut(&Expr) -> Option<Expr>,
) -> Result<Expr> {
    let replaced = value.transform_down(|part| {
        Ok(match substitute(&part) {
            Some(other) => Transformed::new(other, true, TreeNodeRecursion::Jump),
            None => Transformed::no(part),
        })
    })?;
    Ok(replaced.data)
}

/// The outermost parts of `value` that `is_it` accepts.
pub(super) fn parts(value: &Expr, is_it: impl Fn(&Expr) -> bool) -> Vec<&Expr> {
    let mut found = Vec::new();
    let _ = value.apply(|part| {
        let is_found = is_it(part);
        found.extend(is_found.then_some(part));
        Ok(if is_found {
            TreeNodeRecursion::Jump
        } else {
            TreeNodeRecursion::Continue
        })
    });
    found
}

pub(super) fn reads_only(value: &Expr, columns: &HashSet<String>) -> bool {
    read_by(value).all(|column| columns.contains(column))
}

pub(super) fn reads_any(value: &Expr, columns: &HashSet<String>) -> bool {
    read_by(value).any(|column| columns.contains(column))
}

/// The conditions that must all be true for `condition` to be, in their order. One that every
/// branch of an `or` has stands before that.
pub(super) fn conjuncts(typer: &Typer, condition: Expr) -> Vec<Expr> {
    let factored = split_binary_owned(condition, Operator::And)
        .into_iter()
        .flat_map(|part| {
            let mut branches = branches(&part);
            let is_common = |it: &&Expr| branches.iter().all(|branch| branch.contains(it));
            let common = branches[0].iter().filter(is_common);
            let common = common
                .filter(|it| is_movable(typer, it))
                .cloned()
                .collect_vec();
            if branches.len() == 1 || common.is_empty() {
                return vec![part];
            }
            branches
                .iter_mut()
                .for_each(|branch| branch.retain(|it| !common.contains(it)));
            [common, vec![any(branches)]].concat()
        });
    factored.filter(|part| *part != lit(true)).collect()
}

/// The conjuncts of each branch of an `or`.
fn branches(condition: &Expr) -> Vec<Vec<Expr>> {
    let branches = split_binary_owned(condition.clone(), Operator::Or).into_iter();
    branches
        .map(|branch| split_binary_owned(branch, Operator::And))
        .collect()
}

pub(super) fn all(conditions: impl IntoIterator<Item = Expr>) -> Option<Expr> {
    conditions.into_iter().tree_reduce(Expr::and)
}

fn any(branches: Vec<Vec<Expr>>) -> Expr {
    let each: Option<Vec<_>> = branches.into_iter().map(all).collect();
    each.and_then(|each| each.into_iter().tree_reduce(Expr::or))
        .unwrap_or(lit(true))
}

/// What follows from an `or` for `columns` alone, if each of its branches tests them.
pub(super) fn implied(typer: &Typer, condition: &Expr, columns: &HashSet<String>) -> Option<Expr> {
    let mut branches = Some(branches(condition)).filter(|branches| branches.len() > 1)?;
    for branch in &mut branches {
        branch.retain(|it| reads_only(it, columns) && is_movable(typer, it));
    }
    Some(any(branches)).filter(|implied| *implied != lit(true))
}

/// Whether it makes no difference for which rows `value` is worked out, or how often.
pub(super) fn is_movable(typer: &Typer, value: &Expr) -> bool {
    !value.is_volatile() && !may_fail(value, &typer.schema)
}

/// The conditions that can be tested sooner, and those that must stay. One that may fail passes
/// none that stays, since that may be what keeps a row from it.
pub(super) fn split(
    typer: &Typer,
    conditions: Vec<Expr>,
    can_move: impl Fn(&Expr) -> bool,
) -> (Vec<Expr>, Vec<Expr>) {
    let mut is_blocked = false;
    conditions.into_iter().partition(|condition| {
        let moves = can_move(condition)
            && !condition.is_volatile()
            && !(is_blocked && may_fail(condition, &typer.schema));
        is_blocked |= !moves;
        moves
    })
}

/// The operands of `=` or of `is not distinct from`, and whether nulls match.
pub(super) fn equality(condition: &Expr) -> Option<([&Expr; 2], bool)> {
    match condition {
        Expr::BinaryExpr(BinaryExpr {
            left,
            op: op @ (Operator::Eq | Operator::IsNotDistinctFrom),
            right,
        }) => Some(([left, right], *op != Operator::Eq)),
        _ => None,
    }
}

/// The operands of a comparison, if each reads one side of a join alone. The left's is first.
pub(super) fn across<'a>(
    [one, other]: [&'a Expr; 2],
    sides: [&HashSet<String>; 2],
) -> Option<[&'a Expr; 2]> {
    let is_of = |value: &Expr, side: usize| {
        reads_any(value, sides[side]) && !reads_any(value, sides[1 - side]) && !value.is_volatile()
    };
    [[one, other], [other, one]]
        .into_iter()
        .find(|[left, right]| is_of(left, 0) && is_of(right, 1))
}

/// Whether `condition` cannot be true where all of `columns` are null.
pub(super) fn rejects_nulls(condition: &Expr, columns: &HashSet<String>) -> bool {
    match condition {
        Expr::IsNotNull(value) => is_null_with(value, columns),
        _ => is_null_with(condition, columns),
    }
}

fn is_null_with(value: &Expr, columns: &HashSet<String>) -> bool {
    use Operator::{Eq, Gt, GtEq, Lt, LtEq, NotEq};
    match value {
        Expr::Column(column) => columns.contains(&column.name),
        Expr::Cast(cast) => is_null_with(&cast.expr, columns),
        Expr::Not(operand) => is_null_with(operand, columns),
        Expr::Like(like) => is_null_with(&like.expr, columns),
        Expr::InList(among) => is_null_with(&among.expr, columns),
        Expr::BinaryExpr(both) if matches!(both.op, Eq | NotEq | Lt | LtEq | Gt | GtEq) => {
            is_null_with(&both.left, columns) || is_null_with(&both.right, columns)
        }
        _ => false,
    }
}
