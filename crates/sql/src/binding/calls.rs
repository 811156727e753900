//! Calls of functions, with the clauses that aggregates and windows take.

use anabranch_core::{Error, Result};
use anabranch_pipeline::Diagnostic;
use datafusion::logical_expr::{Expr, lit};
use datafusion::sql::sqlparser::ast::{
    self, DuplicateTreatment, FunctionArg, FunctionArgExpr, FunctionArgumentClause,
    FunctionArguments, Ident,
};
use itertools::Itertools;

use super::{Binder, is_same_name, literals, refuse, unsupported};
use crate::catalog::{self, Clauses};

/// The arguments of a call that has no other clause.
pub(crate) fn plain_arguments(arguments: &[FunctionArg]) -> Result<Vec<&ast::Expr>> {
    let plain = arguments.iter().map(|argument| match argument {
        FunctionArg::Unnamed(FunctionArgExpr::Expr(value)) => Ok(value),
        other => unsupported(other),
    });
    plain.collect()
}

impl Binder<'_> {
    pub(super) fn function(&mut self, call: &ast::Function) -> Result<Expr> {
        let ast::Function {
            name,
            uses_odbc_syntax: _,
            parameters,
            args,
            filter,
            null_treatment,
            over,
            within_group,
        } = call;
        let lower = name.to_string().trim_matches('"').to_lowercase();
        let (arguments, repeats, inner_clauses) = match args {
            _ if *parameters != FunctionArguments::None => return unsupported(call),
            FunctionArguments::Subquery(_) => return unsupported(call),
            // The parser takes some words for calls, such as `user`.
            FunctionArguments::None if catalog::scalar(&lower).is_none() => {
                return self.named(&[&Ident::new(name.to_string())]);
            }
            FunctionArguments::None => (&[][..], None, &[][..]),
            FunctionArguments::List(list) => {
                (&list.args[..], list.duplicate_treatment, &list.clauses[..])
            }
        };
        let of_window = catalog::window(&lower).filter(|_| over.is_some());
        let Some(entry) = of_window
            .or(catalog::aggregate(&lower))
            .or(catalog::window(&lower))
        else {
            let Some(entry) = catalog::scalar(&lower) else {
                return Err(Diagnostic::unknown("function", &lower, catalog::names()).into());
            };
            let has_inner = repeats.is_some() || !inner_clauses.is_empty();
            let has_outer = filter.is_some() || null_treatment.is_some() || over.is_some();
            if has_inner || has_outer || !within_group.is_empty() {
                return Err(Error::user(format!(
                    "{lower} is no aggregate, and takes nothing but its arguments"
                )));
            }
            let arguments = self.arguments(&entry.parameters().collect_vec(), arguments)?;
            return Ok(entry.call(&self.typer(), arguments)?);
        };

        let was_in_aggregate = self.is_in_aggregate;
        self.is_in_aggregate |= over.is_none();
        let mut arguments = match arguments {
            [FunctionArg::Unnamed(FunctionArgExpr::Wildcard)] if lower == "count" => Vec::new(),
            _ => self.arguments(&entry.parameters().collect_vec(), arguments)?,
        };
        let mut clauses = Clauses {
            is_distinct: repeats == Some(DuplicateTreatment::Distinct),
            filter: filter.as_ref().map(|it| self.condition(it)).transpose()?,
            order_by: within_group
                .iter()
                .map(|key| self.sort_key(key))
                .try_collect()?,
            nulls: null_treatment.map(Into::into),
            over: over.as_ref().map(|window| self.over(window)).transpose()?,
        };
        for clause in inner_clauses {
            match clause {
                FunctionArgumentClause::OrderBy(keys) if within_group.is_empty() => {
                    clauses.order_by = keys.iter().map(|key| self.sort_key(key)).try_collect()?
                }
                FunctionArgumentClause::IgnoreOrRespectNulls(nulls) => {
                    clauses.nulls = Some((*nulls).into())
                }
                FunctionArgumentClause::Separator(text) => {
                    arguments.push(literals::value(&text.value)?)
                }
                other => return unsupported(other),
            }
        }
        self.is_in_aggregate = was_in_aggregate;
        match (entry.name(), &clauses.order_by[..]) {
            _ if within_group.is_empty() => {}
            ("percentile_cont" | "percentile_disc" | "mode", [key]) => {
                arguments.insert(0, key.expr.clone())
            }
            (name, _) => refuse(&[("within group", name != "string_agg")])?,
        }
        Ok(entry.call(&self.typer(), clauses, arguments)?)
    }

    /// The values in the order of `parameters`, by which some may be named.
    fn arguments(&mut self, parameters: &[&str], given: &[FunctionArg]) -> Result<Vec<Expr>> {
        let mut places = Vec::new();
        for (index, argument) in given.iter().enumerate() {
            let (place, value) = match argument {
                FunctionArg::Unnamed(FunctionArgExpr::Expr(value)) => (index, value),
                FunctionArg::Named {
                    name,
                    arg: FunctionArgExpr::Expr(value),
                    ..
                } => {
                    let mut names = parameters.iter().map(|it| it.trim_end_matches("=0"));
                    let unknown = Diagnostic::unknown("argument", &name.value, names.clone());
                    (
                        names
                            .position(|it| is_same_name(it, &name.value))
                            .ok_or(unknown)?,
                        value,
                    )
                }
                other => return unsupported(other),
            };
            places.resize(places.len().max(place + 1), None);
            if places[place].replace(self.bind(value)?).is_some() {
                return Err(Error::user(format!(
                    "`{argument}` gives an argument for the second time"
                )));
            }
        }
        let values = places.into_iter().enumerate().map(|(place, value)| {
            let name = parameters.get(place).copied().unwrap_or_default();
            let value = value.or_else(|| name.ends_with("=0").then(|| lit(0_i64)));
            value.ok_or_else(|| Error::user(format!("the argument `{name}` is missing")))
        });
        values.collect()
    }
}
