//! Makes `in (subquery)` null where SQL says so. DataFusion's is false then, except in the plainest
//! `not in`.

use std::sync::Arc;

use datafusion::common::tree_node::{Transformed, TreeNode, TreeNodeRecursion};
use datafusion::common::{Result, ScalarValue};
use datafusion::logical_expr::expr::{Exists, InSubquery};
use datafusion::logical_expr::{
    Expr, LogicalPlan, LogicalPlanBuilder, Operator, Subquery, lit, when,
};

use crate::rewrites::conversion::Conversion;

pub(crate) fn keep_nulls(node: LogicalPlan) -> Result<LogicalPlan> {
    let rewritten = match node {
        LogicalPlan::Filter(_) | LogicalPlan::Join(_) => node.map_expressions(in_condition)?,
        _ => return Ok(node),
    };
    Ok(rewritten.data)
}

fn in_condition(condition: Expr) -> Result<Transformed<Expr>> {
    condition.transform_down(|part| match &part {
        Expr::BinaryExpr(both) if both.op == Operator::And => Ok(Transformed::no(part)),
        Expr::InSubquery(among)
            if among.subquery.outer_ref_columns.is_empty() && among.expr.any_column_refs() =>
        {
            Ok(Transformed::new(part, false, TreeNodeRecursion::Jump))
        }
        _ => Ok(Transformed::new(
            in_alternatives(part)?,
            true,
            TreeNodeRecursion::Jump,
        )),
    })
}

/// Under nothing but `and` and `or`, false drops a row just as null does.
fn in_alternatives(condition: Expr) -> Result<Expr> {
    let rewritten = condition.transform_down(|part| match &part {
        Expr::BinaryExpr(both) if both.op.is_logic_operator() => Ok(Transformed::no(part)),
        Expr::InSubquery(among) if !among.negated => {
            Ok(Transformed::new(part, false, TreeNodeRecursion::Jump))
        }
        _ => Ok(Transformed::new(
            part.transform_up(spelled_out)?.data,
            true,
            TreeNodeRecursion::Jump,
        )),
    })?;
    Ok(rewritten.data)
}

fn spelled_out(part: Expr) -> Result<Transformed<Expr>> {
    let Expr::InSubquery(InSubquery {
        expr,
        subquery,
        negated,
    }) = part
    else {
        return Ok(Transformed::no(part));
    };
    let any = |rows: LogicalPlanBuilder| -> Result<Expr> {
        let first = Subquery {
            subquery: Arc::new(rows.limit(0, Some(1))?.build()?),
            ..subquery.clone()
        };
        Ok(Expr::Exists(Exists::new(first, false)))
    };
    let rows = || LogicalPlanBuilder::from(subquery.subquery.clone());
    let nulls = Expr::from(subquery.subquery.schema().qualified_field(0)).is_null();
    let is_unknown = any(rows().filter(nulls)?)?.or(expr.clone().is_null().and(any(rows())?));
    // The optimiser would make a `not in` of it again.
    let is_found = Conversion::Opaque.of(Expr::InSubquery(InSubquery::new(expr, subquery, false)));
    when(is_found, lit(!negated))
        .when(is_unknown, lit(ScalarValue::Boolean(None)))
        .otherwise(lit(negated))
        .map(Transformed::yes)
}
