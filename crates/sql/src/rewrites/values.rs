//! Gives a column of a `values` list that holds a float the type of that float.
//!
//! DataFusion would cast a float beside a decimal to a decimal of 15 places. It does so while it
//! plans the list, before `coercion` sees it, so the casts are written into the parsed query.

use std::ops::ControlFlow;

use arrow::datatypes::DataType;
use datafusion::common::DFSchema;
use datafusion::execution::SessionState;
use datafusion::logical_expr::ExprSchemable;
use datafusion::sql::sqlparser::ast::{self, ExprWithAlias, SetExpr, VisitMut, VisitorMut};
use itertools::Itertools;

use super::uniform::widest_float;
use crate::rewrites::coercion;

pub(crate) fn keep_floats(query: &mut ast::Query, state: &SessionState) {
    let ControlFlow::Continue(()) = query.visit(&mut EachList(state));
}

struct EachList<'a>(&'a SessionState);

impl VisitorMut for EachList<'_> {
    type Break = std::convert::Infallible;

    fn post_visit_query(&mut self, query: &mut ast::Query) -> ControlFlow<Self::Break> {
        self.in_body(&mut query.body);
        ControlFlow::Continue(())
    }
}

impl EachList<'_> {
    fn in_body(&self, body: &mut SetExpr) {
        match body {
            SetExpr::SetOperation { left, right, .. } => {
                self.in_body(left);
                self.in_body(right);
            }
            SetExpr::Values(list) => {
                for at in 0..list.rows.first().map_or(0, |row| row.content.len()) {
                    self.in_column(
                        list.rows
                            .iter_mut()
                            .filter_map(|row| row.content.get_mut(at))
                            .collect(),
                    );
                }
            }
            _ => {}
        }
    }

    fn in_column(&self, values: Vec<&mut ast::Expr>) {
        let types = values
            .iter()
            .map(|value| self.type_of(value).unwrap_or(DataType::Null))
            .collect_vec();
        let float = match widest_float(&types) {
            Some(DataType::Float64) => ast::DataType::DoublePrecision,
            Some(_) => ast::DataType::Real,
            None => return,
        };
        for (value, found) in values
            .into_iter()
            .zip(&types)
            .filter(|(_, found)| found.is_numeric())
        {
            // Arrow's cast of a decimal with many digits may miss the nearest float. Its parser
            // does not.
            let exact = if found.is_decimal() {
                cast(value.clone(), ast::DataType::Text)
            } else {
                value.clone()
            };
            *value = cast(exact, float.clone());
        }
    }

    /// `None` if `value` is invalid, which the planning of the query reports.
    fn type_of(&self, value: &ast::Expr) -> Option<DataType> {
        let schema = DFSchema::empty();
        let parsed = ExprWithAlias {
            expr: value.clone(),
            alias: None,
        };
        let planned = self
            .0
            .create_logical_expr_from_sql_expr(parsed, &schema)
            .ok()?;
        coercion::in_expression(planned, &schema)
            .ok()?
            .data
            .get_type(&schema)
            .ok()
    }
}

fn cast(value: ast::Expr, data_type: ast::DataType) -> ast::Expr {
    ast::Expr::Cast {
        kind: ast::CastKind::Cast,
        expr: Box::new(value),
        data_type,
        array: false,
        format: None,
    }
}
