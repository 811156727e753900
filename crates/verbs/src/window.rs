//! Plans the window functions of a `derive` or of a query.

use anabranch_engine::operators::window::Window;
use anabranch_engine::plan::{Edge, SortKey, StepPlanner};
use anabranch_pipeline::{Diagnostic, Span};
use anabranch_sql::Expression;
use arrow::compute::SortOptions;
use datafusion::logical_expr::Expr;
use datafusion::logical_expr::expr::{Sort, WindowFunction};
use indexmap::IndexMap;
use itertools::Itertools;

pub(crate) struct Call {
    /// The column that gets its result.
    pub column: String,
    pub function: WindowFunction,
    pub span: Span,
}

#[derive(PartialEq, Eq, Hash)]
struct Keys {
    partition_by: Vec<Expr>,
    order_by: Vec<Sort>,
    /// Tells apart the calls whose keys are drawn at random, since each gets a draw of its own.
    draw: Option<String>,
}

/// Adds the column of each call. Those whose keys agree share one sort.
pub(crate) fn with_windows(
    step: &mut StepPlanner<'_, '_>,
    mut edge: Edge,
    calls: Vec<Call>,
) -> Result<Edge, Diagnostic> {
    let mut windows: IndexMap<Keys, Vec<Call>> = IndexMap::new();
    for call in calls {
        let partition_by = call.function.params.partition_by.clone();
        let order_by = call.function.params.order_by.clone();
        let is_drawn = partition_by
            .iter()
            .chain(order_by.iter().map(|key| &key.expr))
            .any(Expr::is_volatile);
        let draw = is_drawn.then(|| call.column.clone());
        windows
            .entry(Keys {
                partition_by,
                order_by,
                draw,
            })
            .or_default()
            .push(call);
    }
    for (keys, calls) in windows {
        let span = calls[0].span;
        edge = window(step, &edge, &keys.partition_by, keys.order_by, calls)
            .map_err(|error| error.at(span))?;
    }
    Ok(edge)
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
