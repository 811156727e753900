//! Plans the window functions of a `derive` or of a query.

use anabranch_engine::plan::join::{JoinKind, PairOrder, Pairing, Side, join};
use anabranch_engine::plan::{Edge, SortKey, StepPlanner};
use anabranch_pipeline::{Diagnostic, Span};
use anabranch_sql::Expression;
use arrow::compute::SortOptions;
use datafusion::logical_expr::expr::{AggregateFunction, Sort, WindowFunction};
use datafusion::logical_expr::{
    Expr, WindowFrameBound, WindowFrameUnits, WindowFunctionDefinition,
};
use indexmap::IndexMap;
use itertools::{Either, Itertools};

use crate::reduce::reduce;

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

    let (totals, calls): (Vec<_>, Vec<_>) = calls.into_iter().partition_map(|call| {
        let Call {
            column,
            mut function,
            ..
        } = call;
        function.params.partition_by = Vec::new();
        function.params.order_by = order_by.clone();
        match as_aggregate(&function, !within.is_empty()) {
            Some(total) => Either::Left((column, total)),
            None => Either::Right((column, Expr::from(function))),
        }
    });
    let mut edge = input;
    if !calls.is_empty() {
        edge = step.windowed(&edge, &groups, &within, calls)?;
    }
    if !totals.is_empty() {
        edge = with_totals(step, &edge, &groups, totals)?;
    }
    Ok(edge)
}

/// The same call as an aggregate, if each row's frame is its whole partition, in any order.
fn as_aggregate(WindowFunction { fun, params }: &WindowFunction, is_ordered: bool) -> Option<Expr> {
    let WindowFunctionDefinition::AggregateUDF(function) = fun else {
        return None;
    };
    let frame = &params.window_frame;
    let is_all_peers = |bound: &WindowFrameBound| {
        *bound == WindowFrameBound::CurrentRow
            && frame.units != WindowFrameUnits::Rows
            && !is_ordered
    };
    let bounds = [&frame.start_bound, &frame.end_bound];
    let is_whole = bounds
        .into_iter()
        .all(|bound| bound.is_unbounded() || is_all_peers(bound));
    let call = Expr::AggregateFunction(AggregateFunction::new_udf(
        function.clone(),
        params.args.clone(),
        params.distinct,
        params.filter.clone(),
        Vec::new(),
        params.null_treatment,
    ));
    (is_whole && !anabranch_sql::depends_on_order(&call)).then_some(call)
}

/// Gives each row the `totals` of its group, by an aggregate and a join, both of which can spill.
fn with_totals(
    step: &mut StepPlanner<'_, '_>,
    input: &Edge,
    groups: &[String],
    totals: Vec<(String, Expr)>,
) -> Result<Edge, Diagnostic> {
    let rows = match input.is_placed || step.copies().is_some() {
        true => step.grouped(input, groups),
        false => step.once(input),
    };
    let groups = groups.iter().unique().cloned().collect_vec();
    let (results, calls): (Vec<_>, Vec<_>) = totals.into_iter().unzip();
    let totals = step.uncounted(|step| reduce(step, &rows, &groups, calls, &results))?;
    let totals = Side::with_hidden_keys(step, "the totals", &totals, &groups, &results);
    let rows = Side {
        name: "the rows".to_owned(),
        edge: rows,
        keys: groups,
    };
    let pairing = Pairing {
        nulls_match: true,
        order: PairOrder::Left,
        ..JoinKind::Left.into()
    };
    let joined = join(step, [rows, totals], pairing)?;
    // The join's own input counts the totals too.
    let counted = step.project(&joined, joined.all_columns().collect());
    step.count_input_at(&counted);
    Ok(counted)
}
