//! Casts the numbers that stand beside a float to its type.
//!
//! DataFusion would cast the float to a decimal. `0.5` is one, so `x > 0.5` would fail on 1e20 and on NaN, and `x > 0.0`
//! would be false for 1e-20.

use std::sync::Arc;

use arrow::datatypes::DataType;
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::common::{DFSchema, Result};
use datafusion::logical_expr::Operator::{self, Eq, Gt, GtEq, IsDistinctFrom, IsNotDistinctFrom, Lt, LtEq, NotEq};
use datafusion::logical_expr::expr::{InSubquery, SetComparison};
use datafusion::logical_expr::{Expr, ExprSchemable, LogicalPlan, Projection, Union, cast};
use itertools::Itertools;

const COMPARISONS: [Operator; 8] = [Eq, NotEq, Lt, LtEq, Gt, GtEq, IsDistinctFrom, IsNotDistinctFrom];
/// The functions whose arguments must have one type.
const UNIFORM: [&str; 6] = ["coalesce", "greatest", "least", "make_array", "nullif", "nvl"];

/// The expression must not be coerced yet.
pub(crate) fn in_expression(expr: Expr, schema: &DFSchema) -> Result<Transformed<Expr>> {
    expr.transform_up(|mut part| {
        if let Expr::InSubquery(InSubquery { expr, subquery, .. })
        | Expr::SetComparison(SetComparison { expr, subquery, .. }) = &mut part
            && let Some(float) =
                widest_float([expr.get_type(schema)?, subquery.subquery.schema().field(0).data_type().clone()])
        {
            convert(expr, &float, schema);
            subquery.subquery = with_floats(&subquery.subquery, &[Some(float)])?;
        }
        for peers in peers(&mut part) {
            if let Some(float) = widest_float(peers.iter().filter_map(|peer| peer.get_type(schema).ok())) {
                peers.into_iter().for_each(|peer| convert(peer, &float, schema));
            }
        }
        Ok(Transformed::yes(part))
    })
}

/// Does the same for the columns that a union or a join of a query matches.
pub(crate) fn in_node(node: LogicalPlan) -> Result<LogicalPlan> {
    Ok(match node {
        LogicalPlan::Union(Union { inputs, schema }) => {
            let types = |at: usize| inputs.iter().map(move |input| input.schema().field(at).data_type().clone());
            let floats = (0..schema.fields().len()).map(|at| widest_float(types(at))).collect_vec();
            let inputs = inputs.iter().map(|input| with_floats(input, &floats)).try_collect()?;
            LogicalPlan::Union(Union::try_new_with_loose_types(inputs)?)
        }
        LogicalPlan::Join(mut join) => {
            let (left_schema, right_schema) = (join.left.schema(), join.right.schema());
            for (left, right) in &mut join.on {
                if let Some(float) = widest_float([left.get_type(left_schema)?, right.get_type(right_schema)?]) {
                    convert(left, &float, left_schema);
                    convert(right, &float, right_schema);
                }
            }
            LogicalPlan::Join(join)
        }
        other => other,
    })
}

/// Each set of operands of `expr` that must have one type.
fn peers(expr: &mut Expr) -> Vec<Vec<&mut Expr>> {
    match expr {
        Expr::BinaryExpr(both) if COMPARISONS.contains(&both.op) => {
            vec![vec![&mut both.left, &mut both.right]]
        }
        Expr::Between(range) => vec![vec![&mut range.expr, &mut range.low, &mut range.high]],
        Expr::InList(among) => vec![among.list.iter_mut().chain([&mut *among.expr]).collect()],
        Expr::ScalarFunction(call) => match call.name() {
            "nvl2" => vec![call.args.iter_mut().skip(1).collect()],
            name if UNIFORM.contains(&name) => vec![call.args.iter_mut().collect()],
            _ => Vec::new(),
        },
        Expr::Case(case) => {
            let (mut whens, mut thens): (Vec<_>, Vec<_>) =
                case.when_then_expr.iter_mut().map(|(when, then)| (&mut **when, &mut **then)).unzip();
            whens.extend(case.expr.as_deref_mut());
            thens.extend(case.else_expr.as_deref_mut());
            vec![whens, thens]
        }
        _ => Vec::new(),
    }
}

fn widest_float(types: impl IntoIterator<Item = DataType>) -> Option<DataType> {
    types.into_iter().filter(DataType::is_floating).max_by_key(DataType::primitive_width)
}

fn convert(number: &mut Expr, float: &DataType, schema: &DFSchema) {
    let Some(found) = number.get_type(schema).ok().filter(|found| found.is_numeric() && found != float) else { return };
    // Arrow's cast of a decimal with many digits may miss the nearest float. Its parser does not.
    let is_written = found.is_decimal() && number.as_literal().is_some();
    let value = std::mem::take(number);
    *number = cast(if is_written { cast(value, DataType::Utf8) } else { value }, float.clone());
}

/// `plan`, with each number in the type that `floats` has for its column.
fn with_floats(plan: &Arc<LogicalPlan>, floats: &[Option<DataType>]) -> Result<Arc<LogicalPlan>> {
    let schema = plan.schema();
    let columns = schema.columns().into_iter().zip(floats).map(|(column, float)| {
        let mut value = Expr::Column(column.clone());
        float.iter().for_each(|float| convert(&mut value, float, schema));
        if value.try_as_col().is_some() { value } else { value.alias_qualified(column.relation, column.name) }
    });
    let columns = columns.collect_vec();
    if columns.iter().all(|column| column.try_as_col().is_some()) {
        return Ok(plan.clone());
    }
    Ok(Arc::new(LogicalPlan::Projection(Projection::try_new(columns, plan.clone())?)))
}
