//! Plans the calls of aggregate functions, for any verb.
//!
//! A `distinct` call groups by its value first, and is an ordinary call after that. The calls on each
//! such value, and those that take all rows, are worked out apart and joined by their keys.

use anabranch_core::columns::ORDINAL;
use anabranch_engine::operators::aggregate::{self, Aggregation};
use anabranch_engine::operators::keys::is_sortable;
use anabranch_engine::plan::join::{Pairing, Side, join};
use anabranch_engine::plan::{Edge, StepPlanner};
use anabranch_pipeline::Diagnostic;
use anabranch_sql::{Expression, varies};
use arrow::datatypes::DataType;
use datafusion::functions_aggregate::count::count_udaf;
use datafusion::logical_expr::expr::AggregateFunction;
use datafusion::logical_expr::{Expr, lit};
use indexmap::IndexMap;
use itertools::Itertools;

/// A guess at how many rows make a group, for choosing a join's smaller side.
const ROWS_PER_GROUP: u64 = 4;

/// The calls that take the same rows, and the columns of their results.
#[derive(Default)]
struct Branch {
    calls: Vec<Expr>,
    results: Vec<String>,
}

/// One row for each value of `keys`, with the result of each of the `calls` in its column of `results`.
pub(crate) fn reduce(
    step: &mut StepPlanner<'_, '_>,
    input: &Edge,
    keys: &[String],
    calls: Vec<Expr>,
    results: &[String],
) -> Result<Edge, Diagnostic> {
    let mut branches: IndexMap<_, Branch> = IndexMap::new();
    for (mut call, result) in calls.into_iter().zip(results) {
        let branch = branches.entry(take_distinct(&mut call)).or_default();
        branch.calls.push(call);
        branch.results.push(result.clone());
    }
    if branches.is_empty() {
        return in_stages(step, input, keys, Vec::new(), &[]);
    }
    let input = match step.copies().is_some() && !keys.is_empty() {
        true => step.grouped(input, keys),
        false => input.clone(),
    };
    let mut all: Option<Edge> = None;
    for (values, Branch { mut calls, results }) in branches {
        let rows = match values {
            Some(values) => distinct_values(step, &input, keys, &values, &mut calls)?,
            None => input.clone(),
        };
        let reduced = in_stages(step, &rows, keys, calls, &results)?;
        all = Some(match all {
            Some(earlier) => side_by_side(step, earlier, &reduced, keys, &results)?,
            None => reduced,
        });
    }
    Ok(all.unwrap_or(input))
}

/// If `call` is `distinct`, makes it an ordinary one, and gives the values that it wants once each.
fn take_distinct(call: &mut Expr) -> Option<Vec<Expr>> {
    let is_order_sensitive = anabranch_sql::depends_on_order(call);
    let Expr::AggregateFunction(call) = call else {
        return None;
    };
    let params = &mut call.params;
    if !std::mem::take(&mut params.distinct) || ["min", "max"].contains(&call.func.name()) {
        return None;
    }
    if is_order_sensitive && params.order_by.is_empty() {
        params
            .order_by
            .push(params.args[0].clone().sort(true, false));
    }
    let values = params.args.iter().enumerate();
    let values = values.filter(|(at, value)| *at == 0 || varies(value));
    Some(values.map(|(_, value)| value.clone()).collect())
}

/// A row for each of the distinct `values` in each group. The `calls` are changed to read those rows.
fn distinct_values(
    step: &mut StepPlanner<'_, '_>,
    input: &Edge,
    keys: &[String],
    values: &[Expr],
    calls: &mut [Expr],
) -> Result<Edge, Diagnostic> {
    let scope = input.scope();
    let typed = values
        .iter()
        .map(|value| scope.typed(value.clone())?.row_wise());
    let (input, columns) = step.materialize(input, typed.try_collect()?);
    let mut tallies = Vec::new();
    let mut counts = Vec::new();
    for call in calls {
        let Expr::AggregateFunction(AggregateFunction { params, .. }) = call else {
            continue;
        };
        params.args[0] = Expression::reference(&columns[0]);
        let keys = params.order_by.iter_mut().map(|key| &mut key.expr);
        for value in params.args[1..]
            .iter_mut()
            .chain(keys)
            .filter(|it| varies(it))
        {
            *value = on_columns(value, values, &columns)?;
        }
        if let Some(filter) = params.filter.take() {
            let count = step.hidden("rows");
            params.filter = Some(Box::new(Expression::reference(&count).gt(lit(0_i64))));
            let tally = AggregateFunction::new_udf(
                count_udaf(),
                vec![lit(true)],
                false,
                Some(filter),
                Vec::new(),
                None,
            );
            tallies.push(Expr::AggregateFunction(tally));
            counts.push(count);
        }
    }
    let groups = keys.iter().chain(&columns).unique().cloned().collect_vec();
    in_stages(step, &input, &groups, tallies, &counts)
}

/// `expr`, with each of the distinct `values` as its column. It can read nothing else.
fn on_columns(expr: &Expr, values: &[Expr], columns: &[String]) -> Result<Expr, Diagnostic> {
    let is_it = |value: &Expr, part: &Expr| anabranch_sql::bare(value) == anabranch_sql::bare(part);
    let column_of =
        |part: &Expr| Some(columns[values.iter().position(|it| is_it(it, part))?].clone());
    let changed = Expression::new(expr.clone(), &DataType::Null).extract(column_of)?;
    if changed
        .columns()
        .any(|read| !columns.iter().any(|it| it == read))
    {
        return Err(Diagnostic::new(
            "a call with `distinct` can be ordered only by its value",
        ));
    }
    Ok(changed.expr)
}

/// The groups of `left`, with the `results` that `right` has for the same `keys`.
fn side_by_side(
    step: &mut StepPlanner<'_, '_>,
    left: Edge,
    right: &Edge,
    keys: &[String],
    results: &[String],
) -> Result<Edge, Diagnostic> {
    let right = Side::with_hidden_keys(step, "the later results", right, keys, results);
    let open_since = left.open_since.clone();
    let left = Side {
        name: "the earlier results".to_owned(),
        edge: left,
        keys: keys.to_vec(),
    };
    let pairing = Pairing {
        nulls_match: true,
        ..Pairing::default()
    };
    Ok(Edge {
        open_since,
        ..join(step, [left, right], pairing)?
    })
}

fn in_stages(
    step: &mut StepPlanner<'_, '_>,
    input: &Edge,
    keys: &[String],
    mut calls: Vec<Expr>,
    results: &[String],
) -> Result<Edge, Diagnostic> {
    let is_volatile = calls.iter().any(Expr::is_volatile);
    let is_order_sensitive = calls.iter().any(anabranch_sql::depends_on_order);
    let keeps_every_value = calls.iter().any(anabranch_sql::keeps_every_value);
    // Under another name, the ordinal costs no exchange a merge.
    let place = (is_order_sensitive && input.has_ordinal()).then(|| step.hidden("order"));
    let copied = place
        .iter()
        .map(|place| (place.clone(), input.column(ORDINAL)));
    let input = &step.extend(input, copied.collect());
    for call in &mut calls {
        follow_row_order(step, input, place.as_deref(), call)?;
    }
    let aggregation = Aggregation::new(&input.schema, keys, &calls)?;
    let run = |step: &mut StepPlanner<'_, '_>, stage: aggregate::Aggregate, input: &Edge| {
        let kept = input.reshaped(stage.output.clone(), |column| {
            keys.iter().find(|key| *key == column).cloned()
        });
        let estimated_rows = if keys.is_empty() {
            1
        } else {
            input.estimated_rows / ROWS_PER_GROUP
        };
        let output = step.unordered(&Edge {
            estimated_rows,
            ..kept
        });
        // One row has no order to leave open.
        let open_since = output.open_since.clone().filter(|_| !keys.is_empty());
        let reduced = step.stream(
            stage,
            &[input],
            Edge {
                open_since,
                ..output
            },
        );
        step.share_if(is_volatile, reduced)
    };

    // With `copies`, each copy gets the rows of its own keys, so that its figures mean what the
    // user expects.
    let wants_whole_groups = !keys.is_empty() && (keeps_every_value || step.copies().is_some());
    if keys.is_empty() && is_order_sensitive {
        step.refuse_copies(
            "its result depends on the order of all rows",
            "add `by`, or remove `copies`",
        )?;
    }
    let input = if keys.is_empty() {
        step.in_copies(input)
    } else {
        input.clone()
    };
    if wants_whole_groups || step.is_grouped(&input, keys) || keys.is_empty() && input.copies() == 1
    {
        let grouped = step.grouped(&input, keys);
        let reduced = run(step, aggregation.whole(results), &grouped);
        step.count_input_at(&reduced);
        return Ok(reduced);
    }
    let [first, last] = aggregation.halves(results, || step.hidden("state"));
    let states = run(step, first, &input);
    step.count_input_at(&states);
    let grouped = step.regrouped(&states, &input, keys);
    Ok(run(step, last, &grouped))
}

/// Makes a call such as `first_value(x)` see its rows in the stream's order, after any `order by`
/// of its own. The column `place` has the ordinal.
fn follow_row_order(
    step: &mut StepPlanner<'_, '_>,
    input: &Edge,
    place: Option<&str>,
    call: &mut Expr,
) -> Result<(), Diagnostic> {
    let is_order_sensitive = anabranch_sql::depends_on_order(call);
    let Expr::AggregateFunction(call) = call else {
        return Ok(());
    };
    let scope = input.scope();
    call.params
        .args
        .iter()
        .try_for_each(|argument| scope.typed(argument.clone())?.row_wise().map(drop))?;
    if !is_order_sensitive {
        return Ok(());
    }
    if call.params.order_by.is_empty() {
        step.depends_on_order(input, &format!("`{}` with no `order by`", call.func.name()));
    }
    let value = call.params.args.first().filter(|value| {
        input.has_ties
            && scope
                .typed((*value).clone())
                .is_ok_and(|value| is_sortable(&value.data_type))
    });
    let tie_breakers = place
        .map(Expression::reference)
        .into_iter()
        .chain(value.cloned());
    call.params
        .order_by
        .extend(tie_breakers.map(|key| key.sort(true, false)));
    Ok(())
}
