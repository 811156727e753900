//! `union`, `intersect`, `except` and `values`.

use anabranch_core::columns::{batch_of, schema_of};
use anabranch_core::types::field;
use anabranch_core::{Error, Result};
use anabranch_pipeline::Diagnostic;
use arrow::datatypes::DataType;
use datafusion::common::ScalarValue;
use datafusion::logical_expr::{Expr, Operator};
use datafusion::sql::sqlparser::ast::{self, SetExpr, SetOperator, SetQuantifier};
use itertools::Itertools;

use super::clause::Visible;
use super::{Bound, QueryBinder, refuse_calls};
use crate::binding::{Names, is_same_name, refuse, unsupported};
use crate::expression::Expression;
use crate::query::columns::Origin;
use crate::query::relation::{JoinKind, Operation, Relation};

pub(super) fn cannot_write() -> Error {
    Diagnostic::new("a query cannot create or change a table")
        .help("add a `write` step")
        .into()
}

pub(super) fn keeps_repeats(quantifier: SetQuantifier) -> bool {
    matches!(quantifier, SetQuantifier::All | SetQuantifier::AllByName)
}

fn is_by_name(quantifier: SetQuantifier) -> bool {
    matches!(
        quantifier,
        SetQuantifier::ByName | SetQuantifier::AllByName | SetQuantifier::DistinctByName
    )
}

/// A relation, and the values that it gives to a set operation.
type Operand = (Relation, Vec<Expr>);

impl QueryBinder<'_> {
    pub(super) fn body(&mut self, body: &SetExpr) -> Result<Bound> {
        match body {
            SetExpr::Select(select) => Ok(self.select(select, None)?.0),
            SetExpr::Query(query) => self.query(query),
            SetExpr::Values(values) => self.values(values),
            SetExpr::SetOperation {
                left,
                op,
                set_quantifier,
                right,
            } => {
                // A chain of one kind of union is one operation.
                let mut operands = vec![&**right, left];
                while let Some(SetExpr::SetOperation {
                    left,
                    op: SetOperator::Union,
                    set_quantifier: alike,
                    right,
                }) = operands.last().copied()
                    && (op, alike) == (&SetOperator::Union, set_quantifier)
                {
                    operands.splice(operands.len() - 1.., [&**right, left]);
                }
                let operands = operands
                    .into_iter()
                    .rev()
                    .map(|it| self.body(it))
                    .try_collect()?;
                self.combined(operands, *op, *set_quantifier)
            }
            SetExpr::Table(_) => unsupported(body),
            SetExpr::Insert(_) | SetExpr::Update(_) | SetExpr::Delete(_) | SetExpr::Merge(_) => {
                Err(cannot_write())
            }
        }
    }

    pub(super) fn combined(
        &mut self,
        operands: Vec<Bound>,
        operator: SetOperator,
        quantifier: SetQuantifier,
    ) -> Result<Bound> {
        let (names, operands) = matched(operands, is_by_name(quantifier))?;
        let operands = self.in_common_types(operands)?;
        let (mut relation, columns) = match operator {
            SetOperator::Union => self.united(operands, &names)?,
            _ => self.thinned(
                operands,
                operator == SetOperator::Intersect,
                keeps_repeats(quantifier),
            )?,
        };
        if !keeps_repeats(quantifier) {
            self.aggregate(&mut relation, columns.clone(), Vec::new())?;
        }
        Ok(Bound::new(relation, names, &columns))
    }

    fn in_common_types(&mut self, mut operands: Vec<Operand>) -> Result<Vec<Operand>> {
        let typer = self.columns.typer();
        for at in 0..operands[0].1.len() {
            let common = typer.common_type(operands.iter().map(|(_, values)| &values[at]))?;
            for (_, values) in &mut operands {
                values[at] = typer.cast(std::mem::take(&mut values[at]), &common)?;
            }
        }
        Ok(operands)
    }

    /// `operand`, with its values as `columns`.
    pub(super) fn renamed(
        &mut self,
        (mut relation, values): Operand,
        columns: &[String],
    ) -> Result<Relation> {
        let sources = self.materialize(&mut relation, values)?;
        Ok(relation.with(Operation::Rename(
            columns.iter().cloned().zip(sources).collect(),
        )))
    }

    fn united(
        &mut self,
        operands: Vec<Operand>,
        names: &[String],
    ) -> Result<(Relation, Vec<String>)> {
        let typer = self.columns.typer();
        let mut columns = Vec::new();
        for (at, name) in names.iter().enumerate() {
            let origins = operands
                .iter()
                .map(|(_, values)| self.columns.origin(&values[at]));
            let origin = Origin {
                holds_json: typer.all_hold_json(operands.iter().map(|(_, values)| &values[at])),
                ..Origin::of_table(origins.map(|origin| origin.rows).sum())
            };
            columns.push(
                self.columns
                    .add_from(name, &typer.type_of(&operands[0].1[at])?, origin),
            );
        }
        let inputs: Vec<_> = operands
            .into_iter()
            .map(|it| self.renamed(it, &columns))
            .try_collect()?;
        Ok((Operation::Union(columns.clone()).over(inputs), columns))
    }

    /// The left's rows that the right has, or that it lacks. Where repeats count, the second of a row
    /// matches only the second on the right.
    fn thinned(
        &mut self,
        operands: Vec<Operand>,
        keeps_shared: bool,
        counts_repeats: bool,
    ) -> Result<(Relation, Vec<String>)> {
        let mut sides = Vec::new();
        let mut keys = Vec::new();
        let mut results = Vec::new();
        for (mut relation, values) in operands {
            let columns = self.materialize(&mut relation, values)?;
            let typer = self.columns.typer();
            let values = columns
                .iter()
                .map(|it| typer.key(Expression::reference(it)))
                .try_collect()?;
            let mut own = self.materialize(&mut relation, values)?;
            if counts_repeats {
                let column = self.columns.add("row_number", &DataType::Int64);
                let groups = own.iter().unique().cloned().collect();
                own.push(column.clone());
                relation.add(Operation::Number {
                    groups,
                    order: Vec::new(),
                    column,
                });
            }
            sides.push(relation);
            keys.push(own);
            results.push(columns);
        }
        let typer = self.columns.typer();
        let conditions = keys[0].iter().zip(&keys[1]).map(|(left, right)| {
            typer.binary(
                Expression::reference(left),
                Operator::IsNotDistinctFrom,
                Expression::reference(right),
            )
        });
        let kind = if keeps_shared {
            JoinKind::Semi
        } else {
            JoinKind::Anti
        };
        Ok((
            Operation::join(kind, conditions.try_collect()?).over(sides),
            results.remove(0),
        ))
    }

    fn values(&mut self, syntax: &ast::Values) -> Result<Bound> {
        let mut rows = Vec::new();
        for row in &syntax.rows {
            let values = self.with_binder(Visible::only(&Names::default()), |binder| {
                binder.all(&row.content)
            })?;
            values
                .iter()
                .try_for_each(|it| refuse_calls(it, "`values`"))?;
            rows.push((Relation::default(), values));
        }
        let width = same_width(&rows)?;
        refuse(&[("values ()", width == 0)])?;
        let names = (1..=width)
            .map(|number| format!("column{number}"))
            .collect_vec();
        let rows = self.in_common_types(rows)?;
        let constants = (0..width).map(|at| {
            rows.iter()
                .map(|(_, row)| row[at].as_literal().cloned())
                .collect()
        });
        let Some(constants) = constants.collect::<Option<Vec<Vec<_>>>>() else {
            let (relation, columns) = self.united(rows, &names)?;
            return Ok(Bound::new(relation, names, &columns));
        };
        let arrays: Vec<_> = constants
            .into_iter()
            .map(ScalarValue::iter_to_array)
            .try_collect()?;
        let origin = Origin::of_table(rows.len() as f64);
        let typed = names
            .iter()
            .zip(&arrays)
            .map(|(name, it)| self.columns.add_from(name, it.data_type(), origin));
        let columns = typed.collect_vec();
        let schema = schema_of(
            columns
                .iter()
                .map(|column| field(column, self.columns.type_of(column))),
        );
        let batch = batch_of(&schema, arrays, rows.len())?;
        Ok(Bound::new(Operation::Rows(batch).over([]), names, &columns))
    }
}

pub(super) fn same_width(operands: &[Operand]) -> Result<usize> {
    let widths = operands.iter().map(|(_, values)| values.len());
    match widths.dedup().collect_vec()[..] {
        [one, other, ..] => Err(Error::user(format!(
            "rows of {one} and of {other} columns cannot be combined"
        ))),
        ref same => Ok(same.first().copied().unwrap_or(0)),
    }
}

/// The results' names, and each operand's values in their order. By name, a missing one is null.
fn matched(operands: Vec<Bound>, is_by_name: bool) -> Result<(Vec<String>, Vec<Operand>)> {
    let mut names = operands[0]
        .names
        .listed()
        .map(|it| it.name.clone())
        .collect_vec();
    if is_by_name {
        let all = operands.iter().flat_map(|operand| operand.names.listed());
        names = all
            .map(|it| it.name.clone())
            .unique_by(|name| name.to_lowercase())
            .collect();
    }
    let mut matched = Vec::new();
    for operand in operands {
        let mut values = operand.listed_values();
        if is_by_name {
            let is_unique = operand
                .names
                .listed()
                .map(|it| it.name.to_lowercase())
                .all_unique();
            refuse(&[("by name with a repeated name", !is_unique)])?;
            let own = |name: &String| {
                operand
                    .names
                    .listed()
                    .find(|it| is_same_name(&it.name, name))
            };
            values = names
                .iter()
                .map(|name| {
                    own(name).map_or_else(Expr::default, |it| Expression::reference(&it.column))
                })
                .collect();
        }
        matched.push((operand.relation, values));
    }
    same_width(&matched)?;
    Ok((names, matched))
}
