//! Makes floating-point numbers that SQL holds equal compare so. Arrow and DataFusion often compare
//! their bits.
//!
//! A NaN with its sign set, as processors make them, would be less than any number. So every NaN
//! gets the same bits where it arises: in an expression, or in the output of a task. A `-0` is
//! kept, and becomes `0` only as a key.

use anabranch_core::types::has_floats;
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::common::{DFSchema, Result};
use datafusion::logical_expr::Expr;

use super::conversion::Conversion::{self, OneNan, OneZero};
use super::conversion::unconverted;
use super::peers::COMPARISONS;
use super::type_of;

/// The functions that look for equal values among their arguments, or inside those.
const MATCHING: [&str; 17] = [
    "array_distinct",
    "array_except",
    "array_has",
    "array_has_all",
    "array_has_any",
    "array_intersect",
    "array_position",
    "array_positions",
    "array_remove",
    "array_remove_all",
    "array_remove_n",
    "array_replace",
    "array_replace_all",
    "array_replace_n",
    "array_union",
    "compare_nested",
    "nullif",
];

/// Evens out the NaNs that `expr` computes, and the zeros that it matches. Its types must already
/// be coerced.
pub(super) fn evened(expr: Expr, schema: &DFSchema) -> Result<Transformed<Expr>> {
    let settle = |part: Expr| {
        let may_make_nan = match &part {
            Expr::Cast(cast) if cast.expr.try_as_col().is_some() => {
                type_of(&cast.expr, schema).is_ok_and(|from| from.is_string())
            }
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

/// Evens out the zeros in the keys that order `call`, if it is that of a window function.
pub fn with_even_keys(mut call: Expr, schema: &DFSchema) -> Expr {
    if let Expr::WindowFunction(window) = &mut call {
        for key in &mut window.params.order_by {
            key.expr = even(OneZero, std::mem::take(&mut key.expr), schema).data;
        }
    }
    call
}

fn is_float(expr: &Expr, schema: &DFSchema) -> bool {
    type_of(expr, schema).is_ok_and(|found| found.is_floating())
}

fn holds_floats(expr: &Expr, schema: &DFSchema) -> bool {
    type_of(expr, schema).is_ok_and(|found| found.is_nested() && has_floats(&found))
}

fn even(conversion: Conversion, expr: Expr, schema: &DFSchema) -> Transformed<Expr> {
    if is_float(&expr, schema) || conversion == OneZero && holds_floats(&expr, schema) {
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
        Expr::Case(case) => case
            .expr
            .as_ref()
            .is_some_and(|subject| is_float(subject, schema)),
        Expr::BinaryExpr(both) => {
            COMPARISONS.contains(&both.op) && holds_floats(&both.left, schema)
        }
        Expr::ScalarFunction(call) => MATCHING.contains(&call.name()),
        Expr::AggregateFunction(call) => call.params.distinct,
        Expr::WindowFunction(call) => call.params.distinct,
        _ => false,
    }
}
