//! `order by`, `limit`, `offset` and `fetch`.

use anabranch_core::{Error, Result};
use arrow::compute::SortOptions;
use arrow::datatypes::DataType;
use datafusion::common::ScalarValue;
use datafusion::logical_expr::{Expr, WindowFrame, lit};
use datafusion::sql::sqlparser::ast::{self, LimitClause, OrderByKind};
use itertools::Itertools;

use super::clause::Visible;
use super::results::Results;
use super::{Bound, QueryBinder, is_window, refuse_calls};
use crate::binding::{Names, refuse};
use crate::catalog::{Clauses, Over};
use crate::expression::Expression;
use crate::query::relation::{Key, Operation, Relation};

/// What a query sorts by, or is distinct on.
pub(super) enum Term {
    /// The result at this position.
    Result(usize),
    Value(Box<Expr>),
}

impl Term {
    pub fn value_mut(&mut self) -> Option<&mut Expr> {
        match self {
            Self::Result(_) => None,
            Self::Value(value) => Some(value),
        }
    }
}

pub(super) struct OrderKey {
    pub term: Term,
    options: SortOptions,
}

impl OrderKey {
    /// Nulls come last unless the key says otherwise.
    fn new(term: Term, written: &ast::OrderByOptions) -> Self {
        let options = SortOptions::new(
            written.asc == Some(false),
            written.nulls_first == Some(true),
        );
        Self { term, options }
    }
}

fn is_literal(syntax: &ast::Expr) -> bool {
    match syntax {
        ast::Expr::UnaryOp { expr, .. } => is_literal(expr),
        other => matches!(other, ast::Expr::Value(_)),
    }
}

impl QueryBinder<'_> {
    pub(super) fn term(
        &mut self,
        visible: Visible<'_>,
        results: &Results,
        syntax: &ast::Expr,
    ) -> Result<Term> {
        Ok(match results.numbered(syntax)?.or(results.named(syntax)?) {
            Some(position) => Term::Result(position),
            None if is_literal(syntax) => {
                return Err(Error::user(format!(
                    "`{syntax}` is a constant, and sorts nothing"
                )));
            }
            None => Term::Value(Box::new(self.value(visible, syntax)?)),
        })
    }

    pub(super) fn order(
        &mut self,
        visible: Visible<'_>,
        results: &Results,
        order_by: Option<&ast::OrderBy>,
    ) -> Result<Vec<OrderKey>> {
        let Some(ast::OrderBy { kind, interpolate }) = order_by else {
            return Ok(Vec::new());
        };
        refuse(&[("interpolate", interpolate.is_some())])?;
        match kind {
            OrderByKind::All(options) => Ok((0..results.values.len())
                .map(|at| OrderKey::new(Term::Result(at), options))
                .collect()),
            OrderByKind::Expressions(keys) => {
                let bound = keys.iter().map(|key| {
                    refuse(&[("with fill", key.with_fill.is_some())])?;
                    Ok(OrderKey::new(
                        self.term(visible, results, &key.expr)?,
                        &key.options,
                    ))
                });
                bound.collect()
            }
        }
    }

    /// Makes a column of each term. `results` has those of the results.
    pub(super) fn terms(
        &mut self,
        relation: &mut Relation,
        terms: Vec<Term>,
        results: &[String],
    ) -> Result<Vec<String>> {
        let typer = self.columns.typer();
        let values = terms.into_iter().map(|term| match term {
            Term::Result(position) => typer.key(Expression::reference(&results[position])),
            Term::Value(value) => typer.key(*value),
        });
        let values = values.try_collect()?;
        self.materialize(relation, values)
    }

    pub(super) fn keys(
        &mut self,
        relation: &mut Relation,
        order: Vec<OrderKey>,
        results: &[String],
    ) -> Result<Vec<Key>> {
        let (terms, options): (Vec<_>, Vec<_>) =
            order.into_iter().map(|it| (it.term, it.options)).unzip();
        let keys = self
            .terms(relation, terms, results)?
            .into_iter()
            .zip(options);
        let keys = keys.map(|(column, options)| Key { column, options });
        Ok(keys.unique_by(|key| key.column.clone()).collect())
    }

    /// The keys of an `order by` that can read nothing but the results of `bound`.
    pub(super) fn keys_of_results(
        &mut self,
        bound: &mut Bound,
        order_by: Option<&ast::OrderBy>,
    ) -> Result<Vec<Key>> {
        let results = Results {
            names: bound.names.listed().map(|it| it.name.clone()).collect(),
            values: bound.listed_values(),
            aliases: Vec::new(),
        };
        let mut order = self.order(Visible::only(&bound.names), &results, order_by)?;
        let mut values = order.iter_mut().filter_map(|key| key.term.value_mut());
        values.try_for_each(|value| refuse_calls(value, "this `order by`"))?;
        let columns = bound.listed_columns();
        self.keys(&mut bound.relation, order, &columns)
    }

    pub(super) fn sort_and_limit(
        &mut self,
        relation: &mut Relation,
        keys: Vec<Key>,
        limit: Option<&LimitClause>,
        fetch: Option<&ast::Fetch>,
    ) -> Result<()> {
        let (skipped, rows) = match limit {
            Some(LimitClause::LimitOffset {
                limit,
                offset,
                limit_by,
            }) => {
                refuse(&[("limit by", !limit_by.is_empty())])?;
                (offset.as_ref().map(|it| &it.value), limit.as_ref())
            }
            Some(LimitClause::OffsetCommaLimit { offset, limit }) => (Some(offset), Some(limit)),
            None => (None, None),
        };
        let skipped = self.count(skipped)?.unwrap_or(0);
        let mut rows = self.count(rows)?;
        if let Some(ast::Fetch {
            with_ties,
            percent,
            quantity,
        }) = fetch
        {
            refuse(&[
                ("fetch ... percent", *percent),
                ("limit with fetch", rows.is_some()),
            ])?;
            rows = self.count(quantity.as_ref())?.or(Some(1));
            if let Some(count) = rows.take_if(|count| *with_ties && *count > 0) {
                self.keep_ranks(relation, &keys, skipped.saturating_add(count))?;
            }
        }
        relation.add(Operation::Sort(keys));
        if skipped > 0 || rows.is_some() {
            relation.add(Operation::Limit { skipped, rows });
        }
        Ok(())
    }

    /// `None` for null.
    fn count(&mut self, syntax: Option<&ast::Expr>) -> Result<Option<u64>> {
        let Some(syntax) = syntax else {
            return Ok(None);
        };
        let value = self.value(Visible::only(&Names::default()), syntax)?;
        let whole = value
            .as_literal()
            .filter(|it| it.data_type().is_integer() || it.is_null());
        match whole.map(|it| it.cast_to(&DataType::UInt64)) {
            Some(Ok(ScalarValue::UInt64(count))) => Ok(count),
            _ => Err(Error::user(format!(
                "`{syntax}` is no constant count of rows"
            ))),
        }
    }

    fn keep_ranks(&mut self, relation: &mut Relation, keys: &[Key], last: u64) -> Result<()> {
        refuse(&[("with ties without order by", keys.is_empty())])?;
        let order_by = keys.iter().map(|key| {
            Expression::reference(&key.column)
                .sort(!key.options.descending, key.options.nulls_first)
        });
        let over = Some(Over {
            partition_by: Vec::new(),
            order_by: order_by.collect(),
            frame: WindowFrame::new(Some(false)),
        });
        let rank = Clauses {
            over,
            ..Clauses::default()
        }
        .call(&self.columns.typer(), "rank", Vec::new())?;
        let mut is_kept = rank.lt_eq(lit(i64::try_from(last).unwrap_or(i64::MAX)));
        relation.add(Operation::Window(
            self.extract(&mut [&mut is_kept], is_window)?,
        ));
        relation.add(Operation::Filter(vec![is_kept]));
        Ok(())
    }
}
