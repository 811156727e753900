//! Turns the text of an expression into an [`Expression`] over the columns of a [`Scope`].

use std::collections::HashMap;
use std::sync::Arc;

use anabranch_core::Error;
use anabranch_pipeline::{Diagnostic, Parameters, Span};
use arrow::compute::SortOptions;
use arrow::datatypes::SchemaRef;
use chrono::{DateTime, Utc};
use datafusion::common::{DFSchema, DFSchemaRef};
use datafusion::execution::SessionState;
use datafusion::logical_expr::simplify::SimplifyContext;
use datafusion::logical_expr::{Expr, ExprSchemable};
use datafusion::optimizer::simplify_expressions::ExprSimplifier;
use datafusion::sql::sqlparser::ast::{self, ExprWithAlias};
use datafusion::sql::sqlparser::dialect::GenericDialect;
use datafusion::sql::sqlparser::parser::{Parser, ParserError};
use datafusion::sql::sqlparser::tokenizer::Token;

use crate::calls::varies;
use crate::dialect;
use crate::expression::Expression;
use crate::letter_case::matching_case;
use crate::tokens::{self, Tokens};

/// How deep brackets may nest.
pub(crate) const MAX_DEPTH: usize = 100;

pub struct Compiler {
    pub state: SessionState,
    /// Each parameter's value, as the tokens of a typed literal.
    pub params: HashMap<String, Vec<Token>>,
}

impl Compiler {
    pub fn new(params: &Parameters, now: DateTime<Utc>, errors: &mut Vec<Diagnostic>) -> Self {
        let params = params
            .iter()
            .map(|(name, value)| (name.to_owned(), tokens::literal(name, value, errors)))
            .collect();
        Self {
            state: dialect::session(now),
            params,
        }
    }

    /// A warning if `text` names a parameter inside quotes, where it is not one.
    pub fn quoted_parameter(&self, text: &str) -> Option<Diagnostic> {
        let name = tokens::quoted_parameter(text, &self.params)?;
        let warning = Diagnostic::new(format!(
            "inside quotes, the parameter `{name}` is not substituted"
        ));
        Some(warning.help(format!(
            "write ${name} outside them, as in 'before' || ${name} || 'after'"
        )))
    }

    pub fn expression(
        &self,
        text: &str,
        span: Span,
        scope: &Scope,
    ) -> Result<Expression, Diagnostic> {
        let ((), value) = self
            .compile(text, scope, |parser| Ok(((), parser.parse_expr()?)))
            .map_err(|error| error.at(span))?;
        Ok(value)
    }

    /// Checks the syntax of an expression whose columns are not known.
    pub fn check_syntax(&self, text: &str, span: Span) -> Result<(), Diagnostic> {
        let tokens = Tokens::new(text, &self.params).map_err(|error| error.at(span))?;
        let parsed = parse_all(&tokens, |parser| parser.parse_expr());
        parsed
            .map(drop)
            .map_err(|error| Error::from(error).into_diagnostic().at(span))
    }

    /// An expression, which `as` and a name may follow.
    pub fn aliased_expression(
        &self,
        text: &str,
        span: Span,
        scope: &Scope,
    ) -> Result<(Option<String>, Expression), Diagnostic> {
        let parse = |parser: &mut Parser<'_>| {
            let expr = parser.parse_expr()?;
            let has_alias = parser.parse_keyword(datafusion::sql::sqlparser::keywords::Keyword::AS);
            Ok((
                has_alias
                    .then(|| parser.parse_identifier())
                    .transpose()?
                    .map(|name| name.value),
                expr,
            ))
        };
        self.compile(text, scope, parse)
            .map_err(|error| error.at(span))
    }

    /// An expression, which `desc` and `nulls first` may follow.
    pub fn sort_expression(
        &self,
        text: &str,
        span: Span,
        scope: &Scope,
    ) -> Result<(Expression, SortOptions), Diagnostic> {
        let parse = |parser: &mut Parser<'_>| {
            parser
                .parse_order_by_expr()
                .map(|key| (key.options, key.expr))
        };
        let (options, value) = self
            .compile(text, scope, parse)
            .map_err(|error| error.at(span))?;
        if !varies(&value.expr) {
            return Err(
                Diagnostic::new(format!("`{text}` is a constant, and sorts nothing"))
                    .at(span)
                    .help("name a column"),
            );
        }
        Ok((
            value,
            SortOptions {
                descending: options.asc == Some(false),
                nulls_first: options.nulls_first == Some(true),
            },
        ))
    }

    fn compile<T>(
        &self,
        text: &str,
        scope: &Scope,
        parse: impl Fn(&mut Parser<'_>) -> Result<(T, ast::Expr), ParserError>,
    ) -> Result<(T, Expression), Diagnostic> {
        let mut tokens = Tokens::new(text, &self.params)?;
        tokens.qualify(&scope.qualified)?;
        let (beside, expr) = matching_case(tokens, &[], |tokens| {
            let (beside, expr) = parse_all(tokens, &parse)?;
            Ok((
                beside,
                self.state.create_logical_expr_from_sql_expr(
                    ExprWithAlias { expr, alias: None },
                    &scope.schema,
                )?,
            ))
        })?;
        Ok((beside, self.prepare(expr, scope)?.labelled(text)))
    }

    /// Adds the casts that `expr` implies, makes its arithmetic checked, and folds its constants.
    pub fn prepare(&self, expr: Expr, scope: &Scope) -> Result<Expression, Error> {
        let context = SimplifyContext::builder()
            .with_schema(scope.schema.clone())
            .with_config_options(self.state.config_options().clone())
            .with_query_execution_start_time(
                self.state.execution_props().query_execution_start_time,
            );
        let simplifier = ExprSimplifier::new(context.build());
        let [first, later @ ..] = dialect::REWRITES;
        let schema = &scope.schema;
        let mut expr = first(expr.unalias_nested().data, schema)?.data;
        for rewrite in later {
            expr = rewrite(simplifier.coerce(expr, schema)?, schema)?.data;
        }
        let expr = simplifier.simplify(expr)?;
        let data_type = expr.get_type(&scope.schema)?;
        Ok(Expression::new(expr, &data_type))
    }
}

/// The columns that an expression can name.
pub struct Scope {
    schema: DFSchemaRef,
    /// What `step.column` means, as `(step, column, name in the schema)`.
    qualified: Vec<(String, String, String)>,
}

impl Scope {
    pub fn of(schema: &SchemaRef) -> Self {
        Self::new(schema, Vec::new())
    }

    pub fn new(schema: &SchemaRef, qualified: Vec<(String, String, String)>) -> Self {
        // A schema is refused only for a repeated name, which no edge has.
        Self {
            schema: Arc::new(
                DFSchema::try_from(schema.clone()).unwrap_or_else(|_| DFSchema::empty()),
            ),
            qualified,
        }
    }

    /// A part of an expression that was compiled in this scope.
    pub fn typed(&self, expr: Expr) -> Result<Expression, Diagnostic> {
        let data_type = expr.get_type(&self.schema).map_err(Error::from)?;
        Ok(Expression::new(expr, &data_type))
    }
}

pub(crate) fn parse_all<T>(
    tokens: &Tokens,
    parse: impl Fn(&mut Parser<'_>) -> Result<T, ParserError>,
) -> datafusion::common::Result<T> {
    let mut parser = Parser::new(&GenericDialect)
        .with_recursion_limit(MAX_DEPTH)
        .with_tokens_with_locations(tokens.to_vec());
    let parsed = parse(&mut parser)?;
    parser.expect_token(&Token::EOF)?;
    Ok(parsed)
}
