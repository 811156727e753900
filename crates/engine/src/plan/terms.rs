//! Compiles the SQL in a step's options. A faulty expression is reported and stands as null, so
//! that the step's other errors, and those of later steps, are found in the same pass.

use anabranch_core::columns::type_name;
use anabranch_pipeline::{Diagnostic, Name, Span, Spanned, Sql, Term};
use anabranch_sql::{Expression, Scope};
use itertools::Itertools;

use super::{Edge, SortKey, StepPlanner};
use crate::operators::keys::is_sortable;

impl StepPlanner<'_, '_> {
    pub fn expression(&mut self, sql: &Spanned<Sql>, scope: &Scope) -> Expression {
        self.lint(&sql.0, sql.span);
        let compiled = self
            .sql
            .expression(&sql.0, sql.span, scope)
            .and_then(|value| {
                match value
                    .texts_beside_dates()
                    .into_iter()
                    .find(|column| self.has_ambiguous_dates(column))
                {
                    Some(column) => Err(sql
                        .error(format!("`{column}` is text, and is compared with a date"))
                        .of_wrong_type()),
                    None => Ok(value),
                }
            });
        self.recover(compiled).unwrap_or_else(Expression::null)
    }

    /// Warns of valid SQL that is unlikely to be what was meant, and notes if it binds a secret.
    pub fn lint(&mut self, sql: &str, span: Span) {
        self.binds_secret |= self.sql.binds_secret(sql);
        let warning = self.sql.quoted_parameter(sql);
        self.warnings
            .extend(warning.map(|warning| warning.at(span)));
    }

    /// An expression over one row at a time.
    pub fn row_expression(&mut self, sql: &Spanned<Sql>, scope: &Scope) -> Expression {
        let compiled = self.expression(sql, scope).row_wise();
        self.recover(compiled.map_err(|error| error.at(sql.span)))
            .unwrap_or_else(Expression::null)
    }

    pub fn predicate(&mut self, sql: &Spanned<Sql>, scope: &Scope) -> Expression {
        let compiled = self.row_expression(sql, scope).into_predicate();
        self.recover(compiled.map_err(|error| error.at(sql.span)))
            .unwrap_or_else(Expression::null)
    }

    /// The columns that `names` mean.
    pub fn columns(&mut self, names: &[Name], input: &Edge) -> Vec<String> {
        names
            .iter()
            .filter_map(|name| self.recover(input.resolve(name)))
            .unique()
            .collect()
    }

    /// Columns, or expressions with `as` and a name.
    pub fn named_terms(
        &mut self,
        terms: &[Spanned<Term>],
        input: &Edge,
    ) -> Vec<(String, Expression)> {
        let scope = input.scope();
        let mut outputs: Vec<(String, Expression)> = Vec::new();
        for term in terms {
            self.lint(&term.text, term.span);
            let compiled = match plain_column(term, input) {
                Some(column) => column.map(|column| (Some(column.clone()), input.column(&column))),
                None => self.sql.aliased_expression(&term.text, term.span, &scope),
            };
            let compiled = compiled.and_then(|(name, value)| {
                Ok((name, value.row_wise().map_err(|error| error.at(term.span))?))
            });
            let (name, value) = self
                .recover(compiled)
                .unwrap_or_else(|| (None, Expression::null()));
            let name = name
                .or_else(|| value.as_column().map(str::to_owned))
                .unwrap_or_else(|| term.text.clone());
            if outputs.iter().any(|(taken, _)| *taken == name) {
                self.errors.push(
                    term.error(format!("two columns are named `{name}`"))
                        .help("rename one with `as`"),
                );
            } else {
                outputs.push((name, value));
            }
        }
        outputs
    }

    /// Sort keys. Those that are expressions become hidden columns of the edge that is returned.
    pub fn sort_keys(&mut self, terms: &[Spanned<Term>], input: &Edge) -> (Edge, Vec<SortKey>) {
        let scope = input.scope();
        let compiled = terms.iter().filter_map(|term| {
            let compiled = match plain_column(term, input) {
                Some(column) => {
                    column.map(|column| (input.column(&column), SortKey::ascending(column).options))
                }
                None => self.sql.sort_expression(&term.text, term.span, &scope),
            };
            let compiled =
                compiled.and_then(|(value, options)| Ok((sortable(value.row_wise()?)?, options)));
            self.recover(compiled.map_err(|error| error.at(term.span)))
        });
        let (values, options): (Vec<_>, Vec<_>) = compiled.unzip();
        let (edge, columns) = self.materialize(input, values);
        (
            edge,
            columns
                .into_iter()
                .zip(options)
                .map(|(column, options)| SortKey { column, options })
                .collect(),
        )
    }
}

/// The column that a term names, however odd its name; `None` if the term is SQL.
fn plain_column(term: &Spanned<Term>, input: &Edge) -> Option<Result<String, Diagnostic>> {
    let column = input.resolve(&Spanned {
        value: term.text.clone(),
        span: term.span,
    });
    (column.is_ok() || !term.is_sql).then_some(column)
}

fn sortable(value: Expression) -> Result<Expression, Diagnostic> {
    if is_sortable(&value.data_type) {
        return Ok(value);
    }
    Err(Diagnostic::new(format!(
        "`{value}` is {}, which has no order",
        type_name(&value.data_type)
    ))
    .of_wrong_type())
}
