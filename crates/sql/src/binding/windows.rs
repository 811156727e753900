//! What follows `over`.

use anabranch_core::{Error, Result};
use anabranch_pipeline::Diagnostic;
use datafusion::logical_expr::{Expr, WindowFrame};
use datafusion::sql::sqlparser::ast::{self, Ident, NamedWindowExpr, WindowSpec, WindowType};
use itertools::Itertools;

use super::{Binder, is_same_name, literals};
use crate::catalog::Over;
use crate::typing::Typer;

impl Binder<'_> {
    pub(super) fn over(&mut self, window: &WindowType) -> Result<Over> {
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
        if let (Some(written), [key]) = (&window_frame, &mut order_by[..]) {
            key.expr = fitted_to_distances(&self.typer(), key.expr.clone(), written)?;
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

/// `key`, in a type that holds the frame's distances. DataFusion would round them to the key's, take
/// a number as seconds from a time, and as no bound at all from a text.
fn fitted_to_distances(typer: &Typer, mut key: Expr, frame: &ast::WindowFrame) -> Result<Expr> {
    use ast::WindowFrameBound::{Following, Preceding};
    let bounds = std::iter::once(&frame.start_bound).chain(&frame.end_bound);
    for bound in bounds.filter(|_| frame.units == ast::WindowFrameUnits::Range) {
        let (Preceding(Some(distance)) | Following(Some(distance))) = bound else {
            continue;
        };
        let number = match &**distance {
            ast::Expr::Value(it) if matches!(it.value, ast::Value::Number(..)) => {
                Some(literals::value(&it.value)?)
            }
            _ => None,
        };
        match (typer.type_of(&key)?, number) {
            (found, Some(number)) if found.is_numeric() => {
                let common = typer.common_type([&key, &number].into_iter())?;
                key = typer.cast(key, &common)?;
            }
            (found, None) if found.is_numeric() || found.is_temporal() => {}
            _ => {
                let misfit =
                    Diagnostic::new(format!("`{bound}` is no distance in this window's order"));
                let help = "`range` takes a number from a number, and an interval from a time; `rows` counts rows";
                return Err(misfit.help(help).into());
            }
        }
    }
    Ok(key)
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
