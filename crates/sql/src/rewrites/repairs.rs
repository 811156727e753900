//! The queries that DataFusion 55 gets wrong. Each is put in a form that it gets right, or refused.

use std::ops::ControlFlow;
use std::sync::Arc;

use arrow::datatypes::DataType;
use datafusion::common::tree_node::{Transformed, TreeNode, TreeNodeRecursion};
use datafusion::common::{DFSchema, JoinConstraint, JoinType, Result, plan_err};
use datafusion::logical_expr::expr::{InSubquery, SetComparison};
use datafusion::logical_expr::{Expr, ExprSchemable, LogicalPlan, LogicalPlanBuilder};
use datafusion::sql::sqlparser::ast::{self, SelectItem, SetExpr, VisitMut, VisitorMut};

use crate::rewrites::conversion::Conversion;

/// Repairs a parsed query.
pub(crate) fn repair(query: &mut ast::Query) -> Result<()> {
    let visited = query.visit(&mut EachQuery);
    name_results(&mut query.body);
    visited.break_value().unwrap_or(Ok(()))
}

struct EachQuery;

impl VisitorMut for EachQuery {
    type Break = Result<()>;

    fn pre_visit_query(&mut self, query: &mut ast::Query) -> ControlFlow<Result<()>> {
        if counts_repeats(&query.body) {
            return ControlFlow::Break(plan_err!(
                "`except all` and `intersect all` are not supported; number the repeats with row_number(), and drop `all`"
            ));
        }
        order_by_position(query);
        ControlFlow::Continue(())
    }

    // `from t` would have no columns.
    fn pre_visit_select(&mut self, select: &mut ast::Select) -> ControlFlow<Result<()>> {
        if select.flavor == ast::SelectFlavor::FromFirstNoSelect {
            select
                .projection
                .push(SelectItem::Wildcard(Default::default()));
        }
        ControlFlow::Continue(())
    }
}

/// Whether there is an `except all` or an `intersect all`, which would ignore how often a row
/// occurs.
fn counts_repeats(body: &SetExpr) -> bool {
    let SetExpr::SetOperation {
        op,
        set_quantifier,
        left,
        right,
    } = body
    else {
        return false;
    };
    let is_all = matches!(
        set_quantifier,
        ast::SetQuantifier::All | ast::SetQuantifier::AllByName
    );
    is_all && *op != ast::SetOperator::Union || counts_repeats(left) || counts_repeats(right)
}

/// Replaces a key that repeats a result with its position. `select sum(x) as x ... order by sum(x)`
/// would be refused.
fn order_by_position(query: &mut ast::Query) {
    let keys = query.order_by.as_mut().map(|order| &mut order.kind);
    let (SetExpr::Select(select), Some(ast::OrderByKind::Expressions(keys))) = (&*query.body, keys)
    else {
        return;
    };
    let results = select.projection.iter().map_while(|item| match item {
        SelectItem::UnnamedExpr(expr) | SelectItem::ExprWithAlias { expr, .. } => Some(expr),
        _ => None,
    });
    for key in keys
        .iter_mut()
        .filter(|key| !matches!(key.expr, ast::Expr::Identifier(_) | ast::Expr::Value(_)))
    {
        if let Some(index) = results.clone().position(|result| *result == key.expr) {
            key.expr = ast::Expr::value(ast::Value::Number((index + 1).to_string(), false));
        }
    }
}

/// Names each result that has no name by its SQL, where DataFusion would print its own types.
fn name_results(body: &mut SetExpr) {
    match body {
        SetExpr::Query(query) => name_results(&mut query.body),
        SetExpr::SetOperation { left, .. } => name_results(left),
        SetExpr::Select(select) => {
            for item in &mut select.projection {
                use ast::Expr::{CompoundIdentifier, Identifier};
                if let SelectItem::UnnamedExpr(expr) = item
                    && !matches!(expr, Identifier(_) | CompoundIdentifier(_))
                {
                    let alias = ast::Ident::with_quote('"', expr.to_string().replace('"', ""));
                    *item = SelectItem::ExprWithAlias {
                        expr: expr.clone(),
                        alias,
                    };
                }
            }
        }
        _ => {}
    }
}

/// Renames the column that `all`, `any` and `in` compare with. In `x > all (select x from t)`, both
/// would mean the inner `t.x`, and beside an `or`, `in` would fail on a computed column.
pub(crate) fn rename_compared_subquery(expr: Expr, _: &DFSchema) -> Result<Transformed<Expr>> {
    expr.transform_up(|mut part| {
        let (Expr::SetComparison(SetComparison { subquery, .. })
        | Expr::InSubquery(InSubquery { subquery, .. })) = &mut part
        else {
            return Ok(Transformed::no(part));
        };
        let columns = subquery.subquery.schema().columns().into_iter().enumerate();
        let columns = columns.map(|(at, column)| {
            Expr::Column(column).alias_qualified(Some("\0compared"), format!("\0{at}"))
        });
        let renamed = LogicalPlanBuilder::from(subquery.subquery.clone()).project(columns)?;
        subquery.subquery = Arc::new(renamed.build()?);
        Ok(Transformed::yes(part))
    })
}

/// Hides each cast that changes values. The optimiser would drop it from `cast(price as int) = 2`.
pub(crate) fn keep_casts(expr: Expr, schema: &DFSchema) -> Result<Transformed<Expr>> {
    let places = |number: &DataType| match number {
        DataType::Decimal128(_, places) => Some(*places),
        other => other.is_integer().then_some(0),
    };
    expr.transform_up(|part| {
        let changes_values = match &part {
            Expr::TryCast(cast) => !cast.field.data_type().is_floating(),
            Expr::Cast(cast) => match cast.field.data_type() {
                DataType::Timestamp(_, Some(zone)) => !matches!(&**zone, "UTC" | "+00:00"),
                to => places(to).is_some_and(|kept| {
                    cast.expr
                        .get_type(schema)
                        .is_ok_and(|from| places(&from) > Some(kept))
                }),
            },
            _ => false,
        };
        Ok(if changes_values {
            Transformed::yes(Conversion::Opaque.of(part))
        } else {
            Transformed::no(part)
        })
    })
}

/// Refuses a join whose shared key would be null wherever the left side has no row.
pub(crate) fn refuse_outer_using(written: &LogicalPlan) -> Result<()> {
    let visited = written.apply_with_subqueries(|node| match node {
        LogicalPlan::Join(join)
            if join.join_constraint == JoinConstraint::Using
                && matches!(join.join_type, JoinType::Right | JoinType::Full) =>
        {
            plan_err!("a right or full join needs `on`, not `using`; coalesce(a.key, b.key) gives the shared key")
        }
        _ => Ok(TreeNodeRecursion::Continue),
    });
    visited.map(drop)
}

/// Refuses a subquery that the optimiser could not turn into a join, and which would fail once the
/// run has begun.
pub(crate) fn refuse_remaining_subquery(optimized: &LogicalPlan) -> Result<()> {
    let remains = |part: &Expr| match part {
        Expr::ScalarSubquery(subquery) => Ok(!subquery.outer_ref_columns.is_empty()),
        other => Ok(matches!(
            other,
            Expr::InSubquery(_) | Expr::Exists(_) | Expr::SetComparison(_)
        )),
    };
    let visited = optimized.apply_with_subqueries(|node| {
        node.apply_expressions(|expr| match expr.exists(remains)? {
            true => plan_err!("this kind of subquery is not supported here; write it as a join"),
            false => Ok(TreeNodeRecursion::Continue),
        })
    });
    visited.map(drop)
}
