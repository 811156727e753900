use anabranch_core::names::resolve;
use anabranch_engine::plan::{Edge, Planned, StepPlanner, Verb};
use anabranch_pipeline::{Diagnostic, Map, Span, Sql};
use anabranch_sql::Expression;
use datafusion::logical_expr::Expr;
use schemars::JsonSchema;
use serde::Deserialize;

use crate::window::{Call, with_windows};

/// Adds or replaces columns: `{name: expression}`. An entry can use those above it, and window
/// functions.
#[derive(Deserialize, JsonSchema)]
pub(crate) struct Derive(Map<Sql>);

impl Verb for Derive {
    const NAME: &str = "derive";

    fn plan(self, step: &mut StepPlanner<'_, '_>, inputs: &[Edge]) -> Planned {
        let mut edge = inputs[0].clone();
        // Entries are compiled over `known`, and worked out together until one reads another's
        // result.
        let mut known = edge.clone();
        let mut pending = Pending::default();
        for (name, sql) in self.0.iter() {
            let value = step.expression(sql, &known.scope());
            if value
                .columns()
                .any(|read| pending.columns.iter().any(|(name, _)| name == read))
            {
                edge = std::mem::take(&mut pending).plan(step, edge)?;
            }
            let value = pending.take_windows(step, value, sql.span)?.row_wise();
            let value = step
                .recover(value.map_err(|error| error.at(sql.span)))
                .unwrap_or_else(Expression::null);
            let name = resolve(name, known.visible_names())
                .unwrap_or(name)
                .to_owned();
            known = known.with_column(&name, &value.data_type);
            pending.columns.push((name, value));
        }
        Ok(pending.plan(step, edge)?.into())
    }
}

/// Entries that read none of one another's results.
#[derive(Default)]
struct Pending {
    columns: Vec<(String, Expression)>,
    /// The window calls in them.
    windows: Vec<Call>,
}

impl Pending {
    /// Notes each window call in `value`, and returns `value` over their columns.
    fn take_windows(
        &mut self,
        step: &mut StepPlanner<'_, '_>,
        value: Expression,
        span: Span,
    ) -> Result<Expression, Diagnostic> {
        let calls = value.calls(|part| matches!(part, Expr::WindowFunction(_)));
        let mut columns = Vec::new();
        if calls.is_empty() {
            return Ok(value);
        }
        for call in &calls {
            let Expr::WindowFunction(function) = call else {
                continue;
            };
            let column = step.hidden(function.fun.name());
            let function = (**function).clone();
            columns.push(column.clone());
            self.windows.push(Call {
                column,
                function,
                span,
            });
        }
        Ok(value.extract(|part| Some(columns[calls.get_index_of(part)?].clone()))?)
    }

    fn plan(self, step: &mut StepPlanner<'_, '_>, edge: Edge) -> Result<Edge, Diagnostic> {
        let edge = with_windows(step, edge, self.windows)?;
        if self.columns.is_empty() {
            return Ok(edge);
        }
        let input = step.in_copies(&edge);
        Ok(step.extend(&input, self.columns))
    }
}
