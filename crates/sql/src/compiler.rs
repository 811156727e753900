//! Turns the text of an expression into an [`Expression`] over the columns of a [`Scope`].

use std::sync::Arc;

use anabranch_core::names::is_hidden;
use anabranch_core::{Error, Result, columns};
use anabranch_pipeline::{Diagnostic, Parameters, Span};
use arrow::compute::SortOptions;
use arrow::datatypes::SchemaRef;
use chrono::{DateTime, Utc};
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::common::{DFSchema, DFSchemaRef};
use datafusion::logical_expr::Expr;
use datafusion::sql::sqlparser::ast::Ident;
use datafusion::sql::sqlparser::keywords::Keyword;

use crate::binding::{Binder, Context, Named, Names, Reach};
use crate::calls::{may_fail, varies};
use crate::expression::Expression;
use crate::syntax::{Params, parse};
use crate::typing::{Typer, type_of};

pub struct Compiler {
    pub(crate) params: Params,
    pub(crate) now: DateTime<Utc>,
}

impl Compiler {
    pub fn new(params: &Parameters, now: DateTime<Utc>, errors: &mut Vec<Diagnostic>) -> Self {
        Self {
            params: Params::new(params, errors),
            now,
        }
    }

    /// A warning if `text` names a parameter inside quotes, where it is not one.
    pub fn quoted_parameter(&self, text: &str) -> Option<Diagnostic> {
        let name = self.params.quoted_in(text)?;
        let warning = Diagnostic::new(format!(
            "inside quotes, the parameter `{name}` is not substituted"
        ));
        Some(warning.help(format!(
            "write ${name} outside them, as in 'before' || ${name} || 'after'"
        )))
    }

    /// Whether `text` names a parameter that holds a secret.
    pub fn binds_secret(&self, text: &str) -> bool {
        self.params.has_secret_in(text)
    }

    pub fn expression(
        &self,
        text: &str,
        span: Span,
        scope: &Scope,
    ) -> Result<Expression, Diagnostic> {
        self.compile(text, span, scope, |binder| {
            binder.bind(&parse(text, &self.params, |parser| parser.parse_expr())?)
        })
    }

    /// Checks the syntax of an expression whose columns are not known.
    pub fn check_syntax(&self, text: &str, span: Span) -> Result<(), Diagnostic> {
        let parsed = parse(text, &self.params, |parser| parser.parse_expr());
        parsed
            .map(drop)
            .map_err(|error| error.into_diagnostic().at(span))
    }

    /// An expression, which `as` and a name may follow.
    pub fn aliased_expression(
        &self,
        text: &str,
        span: Span,
        scope: &Scope,
    ) -> Result<(Option<String>, Expression), Diagnostic> {
        let mut alias = None;
        let value = self.compile(text, span, scope, |binder| {
            let syntax;
            (syntax, alias) = parse(text, &self.params, |parser| {
                let syntax = parser.parse_expr()?;
                let has_alias = parser.parse_keyword(Keyword::AS);
                Ok((
                    syntax,
                    has_alias.then(|| parser.parse_identifier()).transpose()?,
                ))
            })?;
            binder.bind(&syntax)
        })?;
        Ok((alias.map(|name| name.value), value))
    }

    /// An expression, which `desc` and `nulls first` may follow.
    pub fn sort_expression(
        &self,
        text: &str,
        span: Span,
        scope: &Scope,
    ) -> Result<(Expression, SortOptions), Diagnostic> {
        let mut options = SortOptions::default();
        let value = self.compile(text, span, scope, |binder| {
            let key = binder.sort_key(&parse(text, &self.params, |parser| {
                parser.parse_order_by_expr()
            })?)?;
            options = SortOptions::new(!key.asc, key.nulls_first);
            Ok(key.expr)
        })?;
        if !varies(&value.expr) {
            let constant = Diagnostic::new(format!("`{text}` is a constant, and sorts nothing"));
            return Err(constant.at(span).help("name a column"));
        }
        Ok((value, options))
    }

    fn compile(
        &self,
        text: &str,
        span: Span,
        scope: &Scope,
        bind: impl FnOnce(&mut Binder<'_>) -> Result<Expr>,
    ) -> Result<Expression, Diagnostic> {
        let typer = self.typer(scope);
        let value = bind(&mut Binder::new(&mut InScope(&typer, &scope.names)));
        let value = value.and_then(|value| Expression::finished(&typer, value));
        Ok(value
            .map_err(|error| error.into_diagnostic().at(span))?
            .labelled(text))
    }

    /// Types an expression that was put together in code.
    pub fn prepare(&self, expr: Expr, scope: &Scope) -> Result<Expression, Error> {
        let typer = self.typer(scope);
        let settled = expr.transform_up(|node| typer.settle(node).map(Transformed::yes))?;
        Expression::finished(&typer, settled.data)
    }

    fn typer(&self, scope: &Scope) -> Typer {
        Typer {
            schema: scope.schema.clone(),
            now: self.now,
        }
    }
}

/// The columns that an expression can name.
pub struct Scope {
    schema: DFSchemaRef,
    names: Names,
}

impl Scope {
    pub fn of(schema: &SchemaRef) -> Self {
        Self::new(schema, Vec::new())
    }

    /// `qualified` says what `step.column` means, as `(step, column, name in the schema)`.
    pub fn new(schema: &SchemaRef, qualified: Vec<(String, String, String)>) -> Self {
        let visible = columns::names(schema).filter(|name| !is_hidden(name));
        let qualified = qualified.into_iter().map(|(step, name, column)| Named {
            table: Some(step),
            name,
            column,
            reach: Reach::Qualified,
        });
        // A schema is refused only for a repeated name, which no edge has.
        let checked = DFSchema::try_from(schema.clone()).unwrap_or_else(|_| DFSchema::empty());
        Self {
            schema: Arc::new(checked),
            names: Names(
                visible
                    .map(|name| Named::new(name, name))
                    .chain(qualified)
                    .collect(),
            ),
        }
    }

    /// A part of an expression that was compiled in this scope.
    pub fn typed(&self, expr: Expr) -> Result<Expression, Diagnostic> {
        let data_type = type_of(&expr, &self.schema).map_err(Error::from)?;
        Ok(Expression::new(expr, &data_type))
    }

    /// Whether some row could make `expr` fail.
    pub fn may_fail(&self, expr: &Expr) -> bool {
        may_fail(expr, &self.schema)
    }
}

struct InScope<'a>(&'a Typer, &'a Names);

impl Context for InScope<'_> {
    fn typer(&mut self) -> Typer {
        self.0.clone()
    }

    fn column(&mut self, parts: &[&Ident], _: bool) -> Result<(Expr, usize)> {
        let (named, taken) = self.1.find(parts)?.ok_or_else(|| self.1.unknown(parts))?;
        Ok((Expression::reference(&named.column), taken))
    }
}
