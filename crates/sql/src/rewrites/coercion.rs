//! Gives one type to values that need one, where DataFusion would choose badly.
//!
//! It would cast a float to a decimal. `0.5` is one, so `x > 0.5` would fail on 1e20 and on NaN,
//! and `x > 0.0` would be false for 1e-20. It would compare intervals field by field, so that 36
//! hours were less than a day. And it would read an integer beside a date as days since 1970.

use std::sync::Arc;

use arrow::datatypes::{DataType, TimeUnit};
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::common::{DFSchema, Result, plan_err};
use datafusion::logical_expr::Operator::{
    self, Eq, Gt, GtEq, IsDistinctFrom, IsNotDistinctFrom, Lt, LtEq, NotEq,
};
use datafusion::logical_expr::expr::{InSubquery, SetComparison};
use datafusion::logical_expr::{Expr, ExprSchemable, LogicalPlan, Projection, Union, cast};
use itertools::Itertools;

use super::uniform::{common_time, widest_float};
use crate::rewrites::conversion::Conversion;
use crate::rewrites::uniform;

const COMPARISONS: [Operator; 8] = [
    Eq,
    NotEq,
    Lt,
    LtEq,
    Gt,
    GtEq,
    IsDistinctFrom,
    IsNotDistinctFrom,
];

/// The operands of an expression that must have one type.
#[derive(Default)]
struct Peers<'a> {
    compared: Vec<&'a mut Expr>,
    results: Vec<&'a mut Expr>,
}

/// The expression must not be coerced yet.
pub(crate) fn in_expression(expr: Expr, schema: &DFSchema) -> Result<Transformed<Expr>> {
    expr.transform_up(|mut part| {
        if let Expr::InSubquery(InSubquery { expr, subquery, .. })
        | Expr::SetComparison(SetComparison { expr, subquery, .. }) = &mut part
            && let Some(column) = subquery.subquery.schema().fields().first()
            && let Some(common) =
                common_type(&[expr.get_type(schema)?, column.data_type().clone()], true)?
        {
            convert(expr, &common, schema);
            subquery.subquery = with_types(&subquery.subquery, &[Some(common)])?;
        }
        let Peers { compared, results } = peers(&mut part);
        for (peers, are_compared) in [(compared, true), (results, false)] {
            let types = peers
                .iter()
                .filter_map(|peer| peer.get_type(schema).ok())
                .collect_vec();
            if let Some(common) = common_type(&types, are_compared)? {
                peers
                    .into_iter()
                    .for_each(|peer| convert(peer, &common, schema));
            }
        }
        Ok(Transformed::yes(part))
    })
}

/// Does the same for the columns that a union or a join of a query matches.
pub(crate) fn in_node(node: LogicalPlan) -> Result<LogicalPlan> {
    Ok(match node {
        LogicalPlan::Union(Union { inputs, schema }) => {
            let common = (0..schema.fields().len()).map(|at| {
                let types = inputs
                    .iter()
                    .map(|input| input.schema().field(at).data_type().clone())
                    .collect_vec();
                Ok(common_type(&types, false)?.or_else(|| common_time(&types)))
            });
            let common = common.collect::<Result<Vec<_>>>()?;
            let inputs = inputs
                .iter()
                .map(|input| with_types(input, &common))
                .try_collect()?;
            LogicalPlan::Union(Union::try_new_with_loose_types(inputs)?)
        }
        LogicalPlan::Join(mut join) => {
            let left_schema = join.left.schema();
            let right_schema = join.right.schema();
            for (left, right) in &mut join.on {
                if let Some(common) = common_type(
                    &[left.get_type(left_schema)?, right.get_type(right_schema)?],
                    true,
                )? {
                    convert(left, &common, left_schema);
                    convert(right, &common, right_schema);
                }
            }
            LogicalPlan::Join(join)
        }
        other => other,
    })
}

fn peers(expr: &mut Expr) -> Peers<'_> {
    let compared = |compared| Peers {
        compared,
        results: Vec::new(),
    };
    let results = |results| Peers {
        compared: Vec::new(),
        results,
    };
    match expr {
        Expr::BinaryExpr(both) if COMPARISONS.contains(&both.op) => {
            compared(vec![&mut both.left, &mut both.right])
        }
        Expr::Between(range) => compared(vec![&mut range.expr, &mut range.low, &mut range.high]),
        Expr::InList(among) => compared(among.list.iter_mut().chain([&mut *among.expr]).collect()),
        Expr::ScalarFunction(call) => match call.name() {
            "nvl2" => results(call.args.iter_mut().skip(1).collect()),
            name if name == "make_array" || uniform::NAMES.contains(&name) => {
                results(call.args.iter_mut().collect())
            }
            _ => Peers::default(),
        },
        Expr::Case(case) => {
            let (mut compared, mut results): (Vec<_>, Vec<_>) = case
                .when_then_expr
                .iter_mut()
                .map(|(when, then)| (&mut **when, &mut **then))
                .unzip();
            compared.extend(case.expr.as_deref_mut());
            results.extend(case.else_expr.as_deref_mut());
            Peers { compared, results }
        }
        _ => Peers::default(),
    }
}

/// `None` where the choice is left to DataFusion.
fn common_type(types: &[DataType], are_compared: bool) -> Result<Option<DataType>> {
    if types.contains(&DataType::Date32) && types.iter().any(DataType::is_integer) {
        return plan_err!("a date does not mix with a number; write a date as date '2026-03-01'");
    }
    let has_interval = types
        .iter()
        .any(|found| matches!(found, DataType::Interval(_)));
    let has_duration = types
        .iter()
        .any(|found| matches!(found, DataType::Duration(_)));
    if has_interval && (has_duration || are_compared) {
        return Ok(Some(DataType::Duration(TimeUnit::Microsecond)));
    }
    Ok(widest_float(types).cloned())
}

/// Converts `value`, if it is of the same kind as `to`.
fn convert(value: &mut Expr, to: &DataType, schema: &DFSchema) {
    let Some(found) = value.get_type(schema).ok().filter(|found| found != to) else {
        return;
    };
    let old = std::mem::take(value);
    *value = match (&found, to) {
        (DataType::Duration(_) | DataType::Interval(_), DataType::Duration(_)) => {
            Conversion::ToDuration.of(old)
        }
        (DataType::Date32 | DataType::Timestamp(..), DataType::Timestamp(..)) => {
            cast(old, to.clone())
        }
        _ if !found.is_numeric() || !to.is_floating() => old,
        // Arrow's cast of a decimal with many digits may miss the nearest float. Its parser does
        // not.
        _ if found.is_decimal() && old.as_literal().is_some() => {
            cast(cast(old, DataType::Utf8), to.clone())
        }
        _ => cast(old, to.clone()),
    };
}

/// `plan`, with each column converted to its type in `types`.
fn with_types(plan: &Arc<LogicalPlan>, types: &[Option<DataType>]) -> Result<Arc<LogicalPlan>> {
    let schema = plan.schema();
    let columns = schema.columns().into_iter().zip(types).map(|(column, to)| {
        let mut value = Expr::Column(column.clone());
        to.iter().for_each(|to| convert(&mut value, to, schema));
        if value.try_as_col().is_some() {
            value
        } else {
            value.alias_qualified(column.relation, column.name)
        }
    });
    let columns = columns.collect_vec();
    if columns.iter().all(|column| column.try_as_col().is_some()) {
        return Ok(plan.clone());
    }
    Ok(Arc::new(LogicalPlan::Projection(Projection::try_new(
        columns,
        plan.clone(),
    )?)))
}
