//! Makes floating-point numbers that SQL holds equal compare so. Arrow and DataFusion often compare
//! their bits.
//!
//! A NaN with its sign set, as processors make them, would be less than any number. So every NaN
//! gets the same bits where it arises: in an expression, or in the output of a task. A `-0` is
//! kept, and becomes `0` only as a key.

use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::common::{DFSchema, Result};
use datafusion::logical_expr::utils::merge_schema;
use datafusion::logical_expr::{
    BinaryExpr, Distinct, Expr, ExprSchemable, LogicalPlan, Operator, SortExpr,
};

use super::is_float;
use crate::rewrites::conversion::Conversion::{self, OneNan, OneZero};
use crate::rewrites::conversion::unconverted;

/// Evens out the NaNs that `expr` computes, and the zeros that it matches. Its types must already
/// be coerced.
pub(crate) fn in_expression(expr: Expr, schema: &DFSchema) -> Result<Transformed<Expr>> {
    let settle = |part: Expr| {
        let may_make_nan = match &part {
            Expr::Cast(cast) if cast.expr.try_as_col().is_some() => cast
                .expr
                .get_type(schema)
                .is_ok_and(|from| from.is_string()),
            Expr::TryCast(_) | Expr::ScalarFunction(_) => unconverted(&part).is_none(),
            other => is_arithmetic(other),
        };
        Ok(if may_make_nan {
            even(OneNan, part, schema)
        } else {
            Transformed::no(part)
        })
    };
    let as_key =
        |operand| settle(operand)?.transform_data(|operand| Ok(even(OneZero, operand, schema)));
    let inside = expr.transform_up(|part| match part {
        _ if is_arithmetic(&part) || unconverted(&part).is_some() => Ok(Transformed::no(part)),
        _ if matches_bits(&part, schema) => part.map_children(as_key),
        _ => part.map_children(settle),
    })?;
    inside.transform_data(settle)
}

/// What a query needs besides, since it hands on the results of its aggregates and windows inside
/// one task.
pub(crate) fn in_query(expr: Expr, schema: &DFSchema) -> Result<Transformed<Expr>> {
    expr.transform_up(|part| match &part {
        // The columns of its inputs are qualified.
        Expr::Column(column) if column.relation.is_none() => Ok(even(OneNan, part, schema)),
        _ => Ok(in_window(part, schema)),
    })
}

/// Evens out the zeros in the keys of `call`, if it is that of a window function.
pub fn in_window(call: Expr, schema: &DFSchema) -> Transformed<Expr> {
    let Expr::WindowFunction(mut window) = call else {
        return Transformed::no(call);
    };
    even_keys(
        &mut window.params.partition_by,
        &mut window.params.order_by,
        schema,
    );
    Transformed::yes(Expr::WindowFunction(window))
}

/// Evens out the zeros in the keys by which a node of a query sorts.
pub(crate) fn in_sort(mut node: LogicalPlan) -> LogicalPlan {
    let schema = merge_schema(&node.inputs());
    match &mut node {
        LogicalPlan::Sort(sort) => even_keys(&mut [], &mut sort.expr, &schema),
        LogicalPlan::Distinct(Distinct::On(on)) => even_keys(
            &mut [],
            on.sort_expr.as_deref_mut().unwrap_or_default(),
            &schema,
        ),
        _ => {}
    }
    node
}

fn even_keys(groups: &mut [Expr], order: &mut [SortExpr], schema: &DFSchema) {
    for key in groups
        .iter_mut()
        .chain(order.iter_mut().map(|key| &mut key.expr))
    {
        *key = even(OneZero, std::mem::take(key), schema).data;
    }
}

fn even(conversion: Conversion, expr: Expr, schema: &DFSchema) -> Transformed<Expr> {
    if is_float(&expr, schema) {
        Transformed::yes(conversion.of(expr))
    } else {
        Transformed::no(expr)
    }
}

/// Whether `expr` turns a NaN into a NaN, so that only its result needs evening out.
fn is_arithmetic(expr: &Expr) -> bool {
    match expr {
        Expr::Negative(_) => true,
        Expr::BinaryExpr(both) => both.op.is_numerical_operators(),
        Expr::ScalarFunction(call) => call.name() == "/",
        Expr::Cast(cast) => cast.field.data_type().is_floating(),
        _ => false,
    }
}

/// Whether `expr` would tell the two zeros apart in its operands.
fn matches_bits(expr: &Expr, schema: &DFSchema) -> bool {
    match expr {
        Expr::InList(_) => true,
        // The optimiser makes a list of several such comparisons.
        Expr::BinaryExpr(BinaryExpr {
            left,
            op: Operator::Eq | Operator::NotEq,
            right,
        }) => [left, right]
            .iter()
            .any(|side| !side.any_column_refs() && !side.contains_outer()),
        Expr::Case(case) => case
            .expr
            .as_ref()
            .is_some_and(|subject| is_float(subject, schema)),
        Expr::ScalarFunction(call) => call.name() == "nullif",
        Expr::AggregateFunction(call) => call.params.distinct,
        Expr::WindowFunction(call) => call.params.distinct,
        _ => false,
    }
}
