use anabranch_core::columns::ORDINAL;
use anabranch_core::names::{is_hidden, resolve};
use anabranch_engine::plan::{Edge, Planned, StepPlanner, Verb};
use anabranch_pipeline::{Diagnostic, Map, Spanned, Sql, Term};
use anabranch_sql::Expression;
use datafusion::functions_aggregate::expr_fn::min;
use datafusion::logical_expr::Expr;
use indexmap::IndexSet;
use itertools::Itertools;
use schemars::JsonSchema;
use serde::Deserialize;

use crate::reduce::reduce;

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
