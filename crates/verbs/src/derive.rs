use anabranch_core::names::resolve;
use anabranch_engine::operators::window::Window;
use anabranch_engine::plan::{Edge, Planned, SortKey, StepPlanner, Verb};
use anabranch_pipeline::{Diagnostic, Map, Span, Sql};
use anabranch_sql::Expression;
use arrow::compute::SortOptions;
use datafusion::logical_expr::Expr;
use datafusion::logical_expr::expr::{Sort, WindowFunction};
use indexmap::IndexMap;
use itertools::Itertools;
use schemars::JsonSchema;
use serde::Deserialize;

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
    /// The window calls in them. Those whose keys agree share one sort.
    windows: IndexMap<Keys, Vec<Call>>,
}

#[derive(PartialEq, Eq, Hash)]
struct Keys {
    partition_by: Vec<Expr>,
    order_by: Vec<Sort>,
    /// Tells apart the calls whose keys are drawn at random, since each gets a draw of its own.
    draw: Option<String>,
}

struct Call {
    /// The hidden column that gets its result.
    column: String,
    function: WindowFunction,
    span: Span,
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
            let partition_by = function.params.partition_by.clone();
            let order_by = function.params.order_by.clone();
            let is_drawn = partition_by
                .iter()
                .chain(order_by.iter().map(|key| &key.expr))
                .any(Expr::is_volatile);
            let keys = Keys {
                partition_by,
                order_by,
                draw: is_drawn.then(|| column.clone()),
            };
            columns.push(column.clone());
            self.windows.entry(keys).or_default().push(Call {
                column,
                function,
                span,
            });
        }
        Ok(value.extract(|part| Some(columns[calls.get_index_of(part)?].clone()))?)
    }

    fn plan(self, step: &mut StepPlanner<'_, '_>, mut edge: Edge) -> Result<Edge, Diagnostic> {
        for (
            Keys {
                partition_by,
                order_by,
                ..
            },
            calls,
        ) in self.windows
        {
            let span = calls[0].span;
            edge = window(step, &edge, &partition_by, order_by, calls)
                .map_err(|error| error.at(span))?;
        }
        if self.columns.is_empty() {
            return Ok(edge);
        }
        let input = step.in_copies(&edge);
        Ok(step.extend(&input, self.columns))
    }
}

fn window(
    step: &mut StepPlanner<'_, '_>,
    input: &Edge,
    partition_by: &[Expr],
    mut order_by: Vec<Sort>,
    calls: Vec<Call>,
) -> Result<Edge, Diagnostic> {
    let scope = input.scope();
    for Call { function, span, .. } in &calls {
        if anabranch_sql::lacks_order(function) {
            step.depends_on_order(
                input,
                &format!("`{}` with no `order by`", function.fun.name()),
            );
        }
        for argument in &function.params.args {
            scope
                .typed(argument.clone())
                .and_then(Expression::row_wise)
                .map_err(|error| error.at(*span))?;
        }
    }
    if partition_by.is_empty() {
        step.refuse_copies(
            "a window with no `partition by` needs all rows in one copy",
            "add `partition by`, or remove `copies`",
        )?;
    }

    let parts = partition_by
        .iter()
        .chain(order_by.iter().map(|key| &key.expr));
    let keys: Vec<Expression> = parts
        .map(|key| scope.typed(key.clone())?.row_wise())
        .try_collect()?;
    let (input, mut groups) = step.materialize(input, keys);
    let mut within = Vec::new();
    for (key, column) in order_by
        .iter_mut()
        .zip(groups.split_off(partition_by.len()))
    {
        if anabranch_sql::varies(&key.expr) {
            within.push(SortKey {
                column: column.clone(),
                options: SortOptions::new(!key.asc, key.nulls_first),
            });
        }
        key.expr = Expression::reference(&column);
    }

    let calls = calls.into_iter().map(
        |Call {
             column,
             mut function,
             ..
         }| {
            (function.params.partition_by, function.params.order_by) =
                (Vec::new(), order_by.clone());
            (column, Expr::from(function))
        },
    );
    let operator = Window {
        groups: groups.clone(),
        calls: calls.collect(),
    };
    let results = operator.results(&input.schema)?;
    let is_volatile = operator.calls.iter().any(|(_, call)| call.is_volatile());
    Ok(step.in_groups(&input, &groups, &within, |step, sorted| {
        let output = results.iter().fold(sorted.clone(), |edge, result| {
            edge.with_column(result.name(), result.data_type())
        });
        let output = step.stream(operator, &[sorted], output);
        step.share_if(is_volatile, output)
    }))
}
