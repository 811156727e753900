//! A typed expression over named columns.

use std::fmt;
use std::sync::Arc;

use anabranch_core::columns::type_name;
use anabranch_core::types::canonical;
use anabranch_core::{Error, Result};
use anabranch_pipeline::Diagnostic;
use arrow::datatypes::{DataType, SchemaRef};
use chrono::NaiveDate;
use datafusion::common::tree_node::{Transformed, TreeNode, TreeNodeRecursion};
use datafusion::common::{Column, DFSchema, ScalarValue};
use datafusion::logical_expr::physical_planning_context::PhysicalPlanningContext;
use datafusion::logical_expr::{Expr, cast, lit};
use datafusion::physical_expr::{PhysicalExpr, create_physical_expr};
use indexmap::IndexSet;
use itertools::Itertools;

use crate::describe::describe;
use crate::physical::tuned;
use crate::typing::{Typer, by_name, has_struct};

#[derive(Clone, Debug)]
pub struct Expression {
    pub expr: Expr,
    /// The type of a column that holds the result.
    pub data_type: DataType,
    /// The user's text, or words that stand for it.
    label: Option<String>,
}

impl Expression {
    pub fn new(expr: Expr, data_type: &DataType) -> Self {
        // SQL's counts and ranks are unsigned in DataFusion, and pipelines have no such type.
        let is_stored = match &expr {
            Expr::ScalarFunction(call) => call.name() == "get_field",
            other => other.try_as_col().is_some(),
        };
        let is_count = *data_type == DataType::UInt64 && !is_stored;
        let data_type = if is_count {
            DataType::Int64
        } else {
            canonical(data_type)
        };
        Self {
            expr,
            data_type,
            label: None,
        }
    }

    /// A settled expression, in the form in which it runs.
    pub(crate) fn finished(typer: &Typer, expr: Expr) -> Result<Self> {
        let data_type = typer.type_of(&expr)?;
        Ok(Self::new(typer.finish(expr)?, &data_type))
    }

    pub fn null() -> Self {
        Self::new(lit(ScalarValue::Null), &DataType::Null)
    }

    /// A column, whatever characters its name has.
    pub fn reference(name: &str) -> Expr {
        Expr::Column(Column::from_name(name))
    }

    pub fn labelled(self, label: &str) -> Self {
        Self {
            label: Some(label.split_whitespace().join(" ")),
            ..self
        }
    }

    pub fn cast(self, to: &DataType) -> Self {
        if self.data_type == *to {
            return self;
        }
        let label = Some(self.to_string());
        let has_structs = has_struct(&self.data_type) && to.is_nested();
        let expr = if has_structs {
            by_name(self.expr, to)
        } else {
            cast(self.expr, to.clone())
        };
        Self {
            expr,
            data_type: to.clone(),
            label,
        }
    }

    pub fn into_predicate(self) -> Result<Self, Diagnostic> {
        match self.data_type {
            DataType::Boolean | DataType::Null => Ok(self.cast(&DataType::Boolean)),
            _ => Err(Diagnostic::new(format!(
                "a condition must be true or false, and `{self}` is {}",
                type_name(&self.data_type)
            ))
            .of_wrong_type()),
        }
    }

    /// The column, if the expression is nothing more.
    pub fn as_column(&self) -> Option<&str> {
        self.expr.try_as_col().map(|column| column.name.as_str())
    }

    pub fn columns(&self) -> impl Iterator<Item = &str> {
        self.expr
            .column_refs()
            .into_iter()
            .map(|column| column.name.as_str())
    }

    /// The text columns that it compares with a text such as `'2026-03-01'`.
    pub fn texts_beside_dates(&self) -> Vec<&str> {
        let is_date = |side: &&Expr| {
            side.as_literal()
                .and_then(|value| value.try_as_str()?)
                .is_some_and(|text| text.parse::<NaiveDate>().is_ok())
        };
        let mut columns = Vec::new();
        let _ = self.expr.apply(|part| {
            let sides = Some(compared(part)).filter(|sides| sides.iter().any(is_date));
            columns.extend(
                sides
                    .into_iter()
                    .flatten()
                    .filter_map(|side| Some(side.try_as_col()?.name.as_str())),
            );
            Ok(TreeNodeRecursion::Continue)
        });
        columns
    }

    /// Refuses what cannot be worked out from one row.
    pub fn row_wise(self) -> Result<Self, Diagnostic> {
        let mut help = None;
        let _ = self.expr.apply(|part| {
            help = help.or(match part {
                Expr::AggregateFunction(_) => {
                    Some("use it under `values` in an `aggregate`, or in a `derive` with `over ()`")
                }
                Expr::WindowFunction(_) => Some("a window function belongs in a `derive`"),
                Expr::Unnest(_) => Some("use an `explode` or a `sql` step"),
                _ => None,
            });
            Ok(TreeNodeRecursion::Continue)
        });
        match help {
            Some(help) => Err(Diagnostic::new(format!(
                "`{self}` cannot be worked out from one row"
            ))
            .help(help)),
            None => Ok(self),
        }
    }

    /// The outermost parts that `is_call` accepts.
    pub fn calls(&self, is_call: impl Fn(&Expr) -> bool) -> IndexSet<Expr> {
        let mut calls = IndexSet::new();
        let _ = self.expr.apply(|part| {
            calls.extend(is_call(part).then(|| part.clone()));
            Ok(if is_call(part) {
                TreeNodeRecursion::Jump
            } else {
                TreeNodeRecursion::Continue
            })
        });
        calls
    }

    /// Replaces each outermost part for which `name_of` gives a name with the column of that name.
    pub fn extract(self, mut name_of: impl FnMut(&Expr) -> Option<String>) -> Result<Self, Error> {
        let replaced = self.expr.transform_down(|part| {
            Ok(match name_of(&part) {
                Some(name) => {
                    Transformed::new(Self::reference(&name), true, TreeNodeRecursion::Jump)
                }
                None => Transformed::no(part),
            })
        })?;
        Ok(Self {
            expr: replaced.data,
            ..self
        })
    }

    pub fn bind(&self, input: &SchemaRef) -> Result<Arc<dyn PhysicalExpr>> {
        Ok(Self::bind_all([self], input)?.remove(0))
    }

    /// The expressions, ready for batches of `input`.
    pub fn bind_all<'a>(
        values: impl IntoIterator<Item = &'a Self>,
        input: &SchemaRef,
    ) -> Result<Vec<Arc<dyn PhysicalExpr>>> {
        let schema = DFSchema::try_from(input.clone())?;
        let props = crate::settings::props();
        let context = PhysicalPlanningContext::default();
        values
            .into_iter()
            .map(|value| {
                let bound = create_physical_expr(&value.expr, &schema, &props, &context)?;
                Ok(tuned(bound, input)?)
            })
            .collect()
    }
}

impl fmt::Display for Expression {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.label {
            Some(label) => f.write_str(label),
            None => f.write_str(&describe(&self.expr)),
        }
    }
}

/// The values that `expr` compares with each other.
fn compared(expr: &Expr) -> Vec<&Expr> {
    use datafusion::logical_expr::Operator::{Eq, Gt, GtEq, Lt, LtEq, NotEq};
    match expr {
        Expr::BinaryExpr(both) if [Eq, NotEq, Lt, LtEq, Gt, GtEq].contains(&both.op) => {
            vec![&both.left, &both.right]
        }
        Expr::InList(among) => among.list.iter().chain([&*among.expr]).collect(),
        _ => Vec::new(),
    }
}
