//! From a query's syntax to a relation. Each clause is either given its meaning or refused.

mod clause;
mod grouping;
mod joins;
mod ordering;
mod reshape;
mod results;
mod select;
mod sets;
mod subqueries;
mod tables;
mod with;

use std::collections::HashMap;

use anabranch_core::{Error, Result};
use datafusion::logical_expr::Expr;
use datafusion::sql::sqlparser::ast::{self, SetExpr};
use indexmap::IndexSet;
use itertools::Itertools;

use super::QueryInput;
use super::columns::Columns;
use super::conditions::{parts, replaced};
use super::relation::{Operation, Relation};
use crate::binding::{Named, Names, refuse};
use crate::describe::describe;
use crate::expression::Expression;

/// The relation, and each result's name with its column.
pub(super) fn query(
    query: &ast::Query,
    inputs: &[QueryInput],
    columns: &mut Columns,
) -> Result<(Relation, Vec<(String, String)>)> {
    let mut binder = QueryBinder {
        inputs,
        columns,
        outer: Vec::new(),
        defined: Vec::new(),
        subqueries: Vec::new(),
        attached: HashMap::new(),
    };
    let Bound { relation, names } = binder.query(query)?;
    let results = names
        .listed()
        .map(|it| (it.name.clone(), it.column.clone()));
    Ok((relation, results.collect()))
}

struct QueryBinder<'a> {
    inputs: &'a [QueryInput],
    columns: &'a mut Columns,
    /// The names of the queries around the one that is being bound, from the outermost.
    outer: Vec<Names>,
    /// The tables of the `with` clauses that are in force, by name.
    defined: Vec<(String, Bound)>,
    subqueries: Vec<subqueries::Subquery>,
    /// What gives the value of each subquery that has been joined to its outer rows.
    attached: HashMap<Expr, Expr>,
}

/// A relation, and what its columns are called in the query.
#[derive(Clone, Default)]
struct Bound {
    relation: Relation,
    names: Names,
}

impl Bound {
    fn new(
        relation: Relation,
        names: impl IntoIterator<Item = String>,
        columns: &[String],
    ) -> Self {
        let names = names
            .into_iter()
            .zip(columns)
            .map(|(name, column)| Named::new(&name, column));
        Self {
            relation,
            names: Names(names.collect()),
        }
    }

    fn listed_columns(&self) -> Vec<String> {
        self.names.listed().map(|it| it.column.clone()).collect()
    }

    fn listed_values(&self) -> Vec<Expr> {
        self.names
            .listed()
            .map(|it| Expression::reference(&it.column))
            .collect()
    }
}

fn is_aggregate(part: &Expr) -> bool {
    matches!(part, Expr::AggregateFunction(_))
}

fn is_window(part: &Expr) -> bool {
    matches!(part, Expr::WindowFunction(_))
}

fn is_unnest(part: &Expr) -> bool {
    matches!(part, Expr::Unnest(_))
}

/// Refuses the calls in `value` that need more than one row, or give more.
fn refuse_calls(value: &Expr, place: &str) -> Result<()> {
    match parts(value, |it| {
        is_aggregate(it) || is_window(it) || is_unnest(it)
    })
    .first()
    {
        Some(call) => Err(Error::user(format!(
            "`{}` cannot stand in {place}",
            describe(call)
        ))),
        None => Ok(()),
    }
}

impl QueryBinder<'_> {
    fn query(&mut self, query: &ast::Query) -> Result<Bound> {
        let ast::Query {
            with,
            body,
            order_by,
            limit_clause,
            fetch,
            locks,
            for_clause,
            settings,
            format_clause,
            pipe_operators,
        } = query;
        refuse(&[
            ("for update", !locks.is_empty()),
            ("for", for_clause.is_some()),
            ("settings", settings.is_some()),
            ("format", format_clause.is_some()),
            ("|>", !pipe_operators.is_empty()),
        ])?;
        self.columns.check_count()?;
        let defined_before = self.defined.len();
        with.iter().try_for_each(|with| self.define(with))?;
        let (mut bound, keys) = match &**body {
            SetExpr::Select(select) => self.select(select, order_by.as_ref())?,
            other => {
                let mut bound = self.body(other)?;
                let keys = self.keys_of_results(&mut bound, order_by.as_ref())?;
                (bound, keys)
            }
        };
        self.sort_and_limit(
            &mut bound.relation,
            keys,
            limit_clause.as_ref(),
            fetch.as_ref(),
        )?;
        self.defined.truncate(defined_before);
        Ok(bound)
    }

    /// Makes each of `values` a column of `relation`, unless it is one.
    fn materialize(&mut self, relation: &mut Relation, values: Vec<Expr>) -> Result<Vec<String>> {
        let values: Vec<_> = values
            .into_iter()
            .map(|it| self.attach(relation, it))
            .try_collect()?;
        let own = relation.column_set();
        let existing = |value: &Expr| {
            value
                .try_as_col()
                .map(|it| it.name.clone())
                .filter(|it| own.contains(it))
        };
        let mut new = self
            .columns
            .add_for(values.iter().filter(|it| existing(it).is_none()))?
            .into_iter();
        let mut added = Vec::new();
        let names = values.into_iter().filter_map(|value| {
            existing(&value)
                .or_else(|| new.next().inspect(|name| added.push((name.clone(), value))))
        });
        let names = names.collect();
        relation.add(Operation::Extend(added));
        Ok(names)
    }

    /// Puts a column in the place of each outermost call that `is_call` accepts, and gives the
    /// columns with their calls.
    fn extract(
        &mut self,
        values: &mut [&mut Expr],
        is_call: fn(&Expr) -> bool,
    ) -> Result<Vec<(String, Expr)>> {
        let calls: IndexSet<Expr> = values
            .iter()
            .flat_map(|it| parts(it, is_call))
            .cloned()
            .collect();
        let names = self.columns.add_for(&calls)?;
        self.substitute(values, &calls, &names)?;
        Ok(names.into_iter().zip(calls).collect())
    }

    /// Puts each of the `columns` in the place of the one of `originals` whose value it has.
    fn substitute(
        &mut self,
        values: &mut [&mut Expr],
        originals: &IndexSet<Expr>,
        columns: &[String],
    ) -> Result<()> {
        if originals.is_empty() {
            return Ok(());
        }
        let typer = self.columns.typer();
        let stand_ins = originals.iter().zip(columns).map(|(original, column)| {
            typer.cast(Expression::reference(column), &typer.type_of(original)?)
        });
        let stand_ins: Vec<_> = stand_ins.try_collect()?;
        for value in values {
            **value = replaced(std::mem::take(value), |part| {
                let index = originals
                    .get_index_of(part)
                    .filter(|_| part.as_literal().is_none())?;
                Some(stand_ins[index].clone())
            })?;
        }
        Ok(())
    }
}
