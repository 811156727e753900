//! From an expression's syntax to a typed expression, for verbs and queries alike.
//!
//! Each form of syntax is either given its meaning here or refused, so none is passed over.

mod access;
mod calls;
mod casts;
mod literals;
mod names;
mod operators;
mod patterns;
mod predicates;
mod windows;

use anabranch_core::columns::abbreviate;
use anabranch_core::{Error, Result};
use anabranch_pipeline::Diagnostic;
use datafusion::logical_expr::expr::Sort;
use datafusion::logical_expr::{Case, Expr, Operator, lit};
use datafusion::sql::sqlparser::ast::{self, Ident, TrimWhereField};
use itertools::Itertools;

use crate::catalog;
use crate::typing::Typer;
pub(crate) use calls::plain_arguments;
pub(crate) use names::{Named, Names, Reach, is_same_name};
pub(crate) use predicates::{Quantified, compare_rows, three_valued};

/// What the names in an expression mean.
pub(crate) trait Context {
    /// Knows every column that has been named so far.
    fn typer(&mut self) -> Typer;

    /// The value that the first of `parts` name, and how many of them that takes.
    fn column(&mut self, parts: &[&Ident], is_in_aggregate: bool) -> Result<(Expr, usize)>;

    /// What stands for the value of a subquery.
    fn subquery(&mut self, query: &ast::Query, _: Usage) -> Result<Expr> {
        let shown = abbreviate(&format!("({query})"));
        let refusal = Diagnostic::new(format!("`{shown}` cannot be worked out from one row"));
        Err(refusal.help("use a `sql` step").into())
    }

    /// The windows that a `window` clause has named.
    fn windows(&self) -> &[ast::NamedWindowDefinition] {
        &[]
    }
}

/// What an expression asks of a subquery.
pub(crate) enum Usage {
    /// The value of its one row.
    Value,
    Exists,
    /// Whether the operator holds between these values and those of some row.
    Any(Vec<Expr>, Operator),
}

pub(crate) struct Binder<'a> {
    context: &'a mut dyn Context,
    is_in_aggregate: bool,
}

pub(crate) fn unsupported<T>(what: impl std::fmt::Display) -> Result<T> {
    let what = abbreviate(&what.to_string());
    Err(Error::user(format!("`{what}` is not supported")))
}

/// Refuses the first of `clauses` that is there.
pub(crate) fn refuse(clauses: &[(&str, bool)]) -> Result<()> {
    match clauses.iter().find(|(_, is_there)| *is_there) {
        Some((clause, _)) => unsupported(clause),
        None => Ok(()),
    }
}

impl<'a> Binder<'a> {
    pub fn new(context: &'a mut dyn Context) -> Self {
        Self {
            context,
            is_in_aggregate: false,
        }
    }

    fn typer(&mut self) -> Typer {
        self.context.typer()
    }

    pub fn bind(&mut self, syntax: &ast::Expr) -> Result<Expr> {
        use ast::Expr as Syntax;
        match syntax {
            Syntax::Nested(inner) => self.bind(inner),
            Syntax::Value(value) => literals::value(&value.value),
            Syntax::Interval(interval) => self.interval(interval),
            Syntax::TypedString(typed) => self.cast(
                literals::value(&typed.value.value)?,
                &typed.data_type,
                false,
            ),
            Syntax::Identifier(name) => self.named(&[name]),
            Syntax::CompoundIdentifier(parts) => self.named(&parts.iter().collect_vec()),
            Syntax::CompoundFieldAccess { root, access_chain } => self.accessed(root, access_chain),
            Syntax::UnaryOp { op, expr } => self.unary(op, expr),
            Syntax::BinaryOp { left, op, right } => self.binary(left, op, right),
            Syntax::Function(call) => self.function(call),
            Syntax::Subquery(query) => self.context.subquery(query, Usage::Value),
            Syntax::Cast {
                kind,
                expr,
                data_type,
                array: false,
                format: None,
            } => {
                let value = self.bind(expr)?;
                let is_lenient = matches!(kind, ast::CastKind::TryCast | ast::CastKind::SafeCast);
                self.cast(value, data_type, is_lenient)
            }
            Syntax::Case {
                operand,
                conditions,
                else_result,
                ..
            } => self.case(operand.as_deref(), conditions, else_result.as_deref()),
            // Texts compare by their bytes in any case.
            Syntax::Collate { expr, collation } if is_bytewise(collation) => self.bind(expr),
            Syntax::Tuple(_)
            | Syntax::Array(_)
            | Syntax::Struct { .. }
            | Syntax::Dictionary(_)
            | Syntax::Map(_) => self.constructed(syntax),
            other => self.spelt_call(other),
        }
    }

    pub fn all<'s>(&mut self, each: impl IntoIterator<Item = &'s ast::Expr>) -> Result<Vec<Expr>> {
        each.into_iter().map(|syntax| self.bind(syntax)).collect()
    }

    pub fn condition(&mut self, syntax: &ast::Expr) -> Result<Expr> {
        let value = self.bind(syntax)?;
        Ok(self.typer().condition(value)?)
    }

    /// Nulls come last unless the key says otherwise.
    pub fn sort_key(&mut self, key: &ast::OrderByExpr) -> Result<Sort> {
        let value = self.bind(&key.expr)?;
        refuse(&[("with fill", key.with_fill.is_some())])?;
        Ok(sorted_by(self.typer().key(value)?, &key.options))
    }

    fn call(&mut self, function: &str, arguments: Vec<Expr>) -> Result<Expr> {
        Ok(catalog::call(&self.typer(), function, arguments)?)
    }

    /// The calls that have a syntax of their own.
    fn spelt_call(&mut self, syntax: &ast::Expr) -> Result<Expr> {
        use ast::CeilFloorKind::DateTimeField;
        use ast::DateTimeField::NoDateTime;
        use ast::Expr as Syntax;
        let (function, arguments) = match syntax {
            Syntax::AtTimeZone {
                timestamp,
                time_zone,
            } => ("timezone", self.all([&**time_zone, timestamp])?),
            Syntax::Extract { field, expr, .. } => {
                let unit = field.to_string().trim_matches(['\'', '"']).to_lowercase();
                ("date_part", vec![lit(unit), self.bind(expr)?])
            }
            Syntax::Ceil {
                expr,
                field: DateTimeField(NoDateTime),
            } => ("ceil", vec![self.bind(expr)?]),
            Syntax::Floor {
                expr,
                field: DateTimeField(NoDateTime),
            } => ("floor", vec![self.bind(expr)?]),
            Syntax::Position { expr, r#in } => ("strpos", self.all([&**r#in, expr])?),
            Syntax::Substring {
                expr,
                substring_from,
                substring_for,
                ..
            } => {
                let start = substring_from.as_deref().map(|start| self.bind(start));
                let mut arguments = vec![self.bind(expr)?, start.unwrap_or(Ok(lit(1_i64)))?];
                arguments.extend(self.all(substring_for.as_deref())?);
                ("substr", arguments)
            }
            Syntax::Overlay {
                expr,
                overlay_what,
                overlay_from,
                overlay_for,
            } => {
                let given = [expr, overlay_what, overlay_from]
                    .into_iter()
                    .chain(overlay_for);
                ("overlay", self.all(given.map(|part| &**part))?)
            }
            Syntax::Trim {
                trim_where,
                trim_what,
                expr,
                trim_characters,
            } => {
                let function = match trim_where {
                    Some(TrimWhereField::Leading) => "ltrim",
                    Some(TrimWhereField::Trailing) => "rtrim",
                    Some(TrimWhereField::Both) | None => "btrim",
                };
                let characters = trim_what
                    .as_deref()
                    .into_iter()
                    .chain(trim_characters.iter().flatten());
                (function, self.all([&**expr].into_iter().chain(characters))?)
            }
            other => return self.predicate(other),
        };
        self.call(function, arguments)
    }

    fn case(
        &mut self,
        subject: Option<&ast::Expr>,
        branches: &[ast::CaseWhen],
        otherwise: Option<&ast::Expr>,
    ) -> Result<Expr> {
        let mut bound = Vec::new();
        for branch in branches {
            let when = match subject {
                Some(_) => self.bind(&branch.condition)?,
                None => self.condition(&branch.condition)?,
            };
            bound.push((Box::new(when), Box::new(self.bind(&branch.result)?)));
        }
        let subject = self.all(subject)?.pop().map(Box::new);
        let otherwise = self.all(otherwise)?.pop().map(Box::new);
        Ok(self
            .typer()
            .settle(Expr::Case(Case::new(subject, bound, otherwise)))?)
    }
}

pub(crate) fn sorted_by(value: Expr, options: &ast::OrderByOptions) -> Sort {
    value.sort(
        options.asc != Some(false),
        options.nulls_first == Some(true),
    )
}

fn is_bytewise(collation: &ast::ObjectName) -> bool {
    let name = collation.to_string().trim_matches('"').to_lowercase();
    ["c", "posix", "binary", "ucs_basic"].contains(&name.as_str())
}

/// `syntax` without the brackets around it.
pub(crate) fn unbracketed(mut syntax: &ast::Expr) -> &ast::Expr {
    while let ast::Expr::Nested(inner) = syntax {
        syntax = inner;
    }
    syntax
}
