use anabranch_core::columns::ORDINAL;
use anabranch_core::names::{is_hidden, resolve};
use anabranch_engine::operators::aggregate::{self, Aggregation};
use anabranch_engine::operators::keys::is_sortable;
use anabranch_engine::plan::{Edge, Planned, StepPlanner, Verb};
use anabranch_pipeline::{Diagnostic, Map, Spanned, Sql, Term};
use anabranch_sql::Expression;
use datafusion::functions_aggregate::expr_fn::min;
use datafusion::logical_expr::Expr;
use indexmap::IndexSet;
use itertools::Itertools;
use schemars::JsonSchema;
use serde::Deserialize;

/// A guess at how many rows make a group, for choosing a join's smaller side.
const ROWS_PER_GROUP: u64 = 4;

/// Gives one row for each group.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct Aggregate {
    /// The columns, or `expression as name`, that make a group. Default: all rows are one group.
    #[serde(default)]
    by: Vec<Spanned<Term>>,
    /// What to work out for each group: `{name: sum(x)}`.
    #[serde(default)]
    values: Map<Sql>,
    /// Whether the groups come in the order of their first rows. Default: the order is open.
    #[serde(default)]
    keep_order: bool,
}

impl Verb for Aggregate {
    const NAME: &str = "aggregate";

    fn plan(self, step: &mut StepPlanner<'_, '_>, inputs: &[Edge]) -> Planned {
        if self.by.is_empty() && self.values.is_empty() {
            return Err(Diagnostic::new("give `by`, `values` or both"));
        }
        if let Some(position) = self.by.iter().find(|key| {
            key.is_sql
                && key.text.parse::<u64>().is_ok()
                && resolve(&key.text, inputs[0].visible_names()).is_err()
        }) {
            return Err(position
                .error(format!(
                    "`{}` is a constant, and groups nothing",
                    position.text
                ))
                .help("name a column"));
        }
        let keys = step.named_terms(&self.by, &inputs[0]);
        let scope = inputs[0].scope();
        let mut values = Vec::new();
        for (name, sql) in self.values.iter() {
            if keys.iter().any(|(key, _)| *key == name.value) {
                return Err(name.error(format!("two columns are named `{}`", name.value)));
            }
            values.push((
                name.value.clone(),
                Spanned {
                    value: step.expression(sql, &scope),
                    span: sql.span,
                },
            ));
        }
        let grouped = if self.keep_order {
            aggregate_in_order
        } else {
            aggregate
        };
        Ok(grouped(step, &inputs[0], keys, values)?.into())
    }
}

/// As [`aggregate`], with the groups in the order of their first rows.
pub(crate) fn aggregate_in_order(
    step: &mut StepPlanner<'_, '_>,
    input: &Edge,
    keys: Vec<(String, Expression)>,
    mut values: Vec<(String, Spanned<Expression>)>,
) -> Result<Edge, Diagnostic> {
    if !input.has_ordinal() {
        return aggregate(step, input, keys, values);
    }
    let place = step.hidden("order");
    let mut first = input.column(ORDINAL);
    first.expr = min(first.expr);
    let span = step.step.verb.span;
    values.push((place.clone(), Spanned { value: first, span }));
    let groups = aggregate(step, input, keys, values)?;
    Ok(Edge {
        open_since: input.open_since.clone(),
        has_ties: input.has_ties,
        ..step.reordered(&groups, &[place])
    })
}

/// One row for each value of `keys`, with the keys and then `values`, which are expressions over
/// aggregate calls.
pub fn aggregate(
    step: &mut StepPlanner<'_, '_>,
    input: &Edge,
    keys: Vec<(String, Expression)>,
    values: Vec<(String, Spanned<Expression>)>,
) -> Result<Edge, Diagnostic> {
    let input = step.once(input);
    let (input, key_columns) =
        step.materialize(&input, keys.iter().map(|(_, key)| key.clone()).collect());
    let groups = key_columns.iter().unique().cloned().collect_vec();
    let mut outputs = keys
        .iter()
        .zip(&key_columns)
        .map(|((name, _), column)| (name.clone(), input.column(column)))
        .collect_vec();

    let mut calls = IndexSet::new();
    let mut results = Vec::new();
    for (name, Spanned { value, span }) in values {
        let value =
            value.extract(
                |part| match keys.iter().position(|(_, key)| key.expr == *part) {
                    Some(key) => Some(key_columns[key].clone()),
                    None if matches!(part, Expr::AggregateFunction(_)) => {
                        let (index, is_new) = calls.insert_full(part.clone());
                        results.extend(is_new.then(|| step.hidden(&name)));
                        Some(results[index].clone())
                    }
                    None => None,
                },
            )?;
        let stray = value
            .columns()
            .filter(|column| !is_hidden(column) && !groups.iter().any(|key| key == column))
            .min()
            .map(|column| {
                Diagnostic::new(format!("`{column}` has many values in a group")).help(format!(
                    "add it to `by`, or use an aggregate such as max({column})"
                ))
            });
        let value = stray
            .map_or_else(|| value.row_wise(), Err)
            .map_err(|error| error.at(span));
        outputs.push((name, step.recover(value).unwrap_or_else(Expression::null)));
    }
    let reduced = reduce(step, &input, &groups, calls.into_iter().collect(), &results)?;
    Ok(step.project(&reduced, outputs))
}

/// One row for each value of `keys`, with the result of each of the `calls` in its column of `results`.
pub(crate) fn reduce(
    step: &mut StepPlanner<'_, '_>,
    input: &Edge,
    keys: &[String],
    mut calls: Vec<Expr>,
    results: &[String],
) -> Result<Edge, Diagnostic> {
    let is_volatile = calls.iter().any(Expr::is_volatile);
    let mut input = input.clone();
    for call in &mut calls {
        input = keep_from_repeats(step, &input, keys, call)?;
    }
    let reduced = in_stages(step, &input, keys, calls, results)?;
    Ok(step.share_if(is_volatile, reduced))
}

/// Turns a `distinct` that the function would not heed into a filter on the first row of each value.
fn keep_from_repeats(
    step: &mut StepPlanner<'_, '_>,
    input: &Edge,
    keys: &[String],
    call: &mut Expr,
) -> Result<Edge, Diagnostic> {
    let Expr::AggregateFunction(call) = call else {
        return Ok(input.clone());
    };
    if !call.params.distinct || anabranch_sql::drops_repeats(call.func.name()) {
        return Ok(input.clone());
    }
    let scope = input.scope();
    let filter = call.params.filter.take().map(|filter| filter.is_true());
    let values = call.params.args.iter().chain(&filter);
    let values = values
        .map(|value| scope.typed(value.clone())?.row_wise())
        .try_collect()?;
    let (input, values) = step.materialize(input, values);
    let groups = keys.iter().cloned().chain(values).unique().collect_vec();
    let is_first = step.hidden("the first of its value");
    let filters = filter.into_iter().chain([Expression::reference(&is_first)]);
    call.params.filter = filters.reduce(Expr::and).map(Box::new);
    call.params.distinct = false;
    Ok(step.in_groups(&input, &groups, &[], |step, sorted| {
        step.mark_first(sorted, &groups, &is_first)
    }))
}

fn in_stages(
    step: &mut StepPlanner<'_, '_>,
    input: &Edge,
    keys: &[String],
    mut calls: Vec<Expr>,
    results: &[String],
) -> Result<Edge, Diagnostic> {
    let mut is_order_sensitive = false;
    for call in &mut calls {
        is_order_sensitive |= anabranch_sql::depends_on_order(call);
        follow_row_order(step, input, call)?;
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
        step.stream(
            stage,
            &[input],
            Edge {
                open_since,
                ..output
            },
        )
    };

    // With `copies`, each copy gets the rows of its own keys, so that its figures mean what the
    // user expects.
    let wants_whole_groups = is_order_sensitive || step.copies().is_some() && !keys.is_empty();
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
        return Ok(run(step, aggregation.whole(results)?, &grouped));
    }
    let [first, last] = aggregation.halves(results, || step.hidden("state"))?;
    let states = run(step, first, &input);
    step.count_input_at(&states);
    let grouped = step.regrouped(&states, &input, keys);
    Ok(run(step, last, &grouped))
}

/// Makes a call such as `first_value(x)` see its rows in the stream's order, after any `order by`
/// of its own.
fn follow_row_order(
    step: &mut StepPlanner<'_, '_>,
    input: &Edge,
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
    if call.params.distinct {
        // SQL lets a distinct call be ordered only by its argument.
        if call.params.order_by.is_empty() {
            call.params.order_by.extend(
                call.params
                    .args
                    .first()
                    .map(|argument| argument.clone().sort(true, false)),
            );
        }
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
    let tie_breakers = input
        .has_ordinal()
        .then(|| Expression::reference(ORDINAL))
        .into_iter()
        .chain(value.cloned());
    call.params
        .order_by
        .extend(tie_breakers.map(|key| key.sort(true, false)));
    Ok(())
}
