//! Calls of functions, with the clauses that aggregates and windows take.

use anabranch_core::{Error, Result};
use anabranch_pipeline::Diagnostic;
use arrow::datatypes::DataType;
use datafusion::logical_expr::{Expr, WindowFrame, lit};
use datafusion::sql::sqlparser::ast::{
    self, DuplicateTreatment, FunctionArg, FunctionArgExpr, FunctionArgumentClause,
    FunctionArguments, Ident, NamedWindowExpr, WindowSpec, WindowType,
};
use itertools::Itertools;

use super::{Binder, is_same_name, literals, refuse, unsupported};
use crate::catalog::{self, Clauses, Over};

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

    fn over(&mut self, window: &WindowType) -> Result<Over> {
        let windows = self.context.windows();
        let WindowSpec {
            partition_by,
            order_by,
            window_frame,
            window_name: _,
        } = match window {
            WindowType::WindowSpec(own) => in_full(own, windows)?,
            WindowType::NamedWindow(name) => named(name, windows)?,
        };
        let groups = self.all(&partition_by)?;
        let mut order_by: Vec<_> = order_by
            .iter()
            .map(|key| self.sort_key(key))
            .try_collect()?;
        if let (Some(written), [key]) = (&window_frame, &order_by[..]) {
            check_distances(written, &self.typer().type_of(&key.expr)?)?;
        }
        let frame = match window_frame {
            Some(written) => WindowFrame::try_from(written)?,
            None => WindowFrame::new((!order_by.is_empty()).then_some(false)),
        };
        frame.regularize_order_bys(&mut order_by)?;
        let typer = self.typer();
        Ok(Over {
            partition_by: groups.into_iter().map(|it| typer.key(it)).try_collect()?,
            order_by,
            frame,
        })
    }
}

/// DataFusion would take a number as seconds from a time, and as no bound at all from a text.
fn check_distances(frame: &ast::WindowFrame, key: &DataType) -> Result<()> {
    use ast::WindowFrameBound::{Following, Preceding};
    if frame.units != ast::WindowFrameUnits::Range || key.is_numeric() {
        return Ok(());
    }
    for bound in std::iter::once(&frame.start_bound).chain(&frame.end_bound) {
        let (Preceding(Some(distance)) | Following(Some(distance))) = bound else {
            continue;
        };
        let is_number = matches!(&**distance, ast::Expr::Value(it) if matches!(it.value, ast::Value::Number(..)));
        if is_number || !key.is_temporal() {
            let misfit =
                Diagnostic::new(format!("`{bound}` is no distance in this window's order"));
            let help = "`range` takes a number from a number, and an interval from a time; `rows` counts rows";
            return Err(misfit.help(help).into());
        }
    }
    Ok(())
}

/// A window can build only on those before it.
fn named(name: &Ident, windows: &[ast::NamedWindowDefinition]) -> Result<WindowSpec> {
    let names = || windows.iter().map(|window| window.0.value.as_str());
    let at = names().position(|known| is_same_name(known, &name.value));
    let at = at.ok_or_else(|| Diagnostic::unknown("window", &name.value, names()))?;
    match &windows[at].1 {
        NamedWindowExpr::NamedWindow(other) => named(other, &windows[..at]),
        NamedWindowExpr::WindowSpec(own) => in_full(own, &windows[..at]),
    }
}

/// `own`, with what it takes from the window that it names.
fn in_full(own: &WindowSpec, windows: &[ast::NamedWindowDefinition]) -> Result<WindowSpec> {
    let Some(name) = &own.window_name else {
        return Ok(own.clone());
    };
    let base = named(name, windows)?;
    let adds_order = !own.order_by.is_empty();
    let changes_frame = base.window_frame.is_some() && (adds_order || own.window_frame.is_some());
    if !own.partition_by.is_empty() || adds_order && !base.order_by.is_empty() || changes_frame {
        return Err(Error::user(format!(
            "a window that builds on `{}` can only add an order or a frame that it lacks",
            name.value
        )));
    }
    Ok(WindowSpec {
        order_by: [base.order_by, own.order_by.clone()].concat(),
        window_frame: own.window_frame.clone().or(base.window_frame),
        ..base
    })
}
