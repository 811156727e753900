use anabranch_pipeline::{Diagnostic, Map, Span, Sql};
use arrow::compute::SortOptions;
use datafusion::logical_expr::Expr;
use datafusion::logical_expr::expr::{Sort, WindowFunction};
use indexmap::IndexSet;
use itertools::Itertools;
use schemars::JsonSchema;
use serde::Deserialize;

use super::{Planned, Verb};
use crate::columns;
use crate::operators::window::Window;
use crate::plan::{Edge, SortKey, StepPlanner};
use crate::sql::{self, Expression, Scope};

/// Adds or replaces columns: `{name: expression}`. An entry can use those above it, and window functions.
#[derive(Deserialize, JsonSchema)]
pub(super) struct Derive(Map<Sql>);

impl Verb for Derive {
    const NAME: &str = "derive";

    fn plan(self, step: &mut StepPlanner<'_, '_>, inputs: &[Edge]) -> Planned {
        let mut edge = inputs[0].clone();
        // Entries are compiled over `known`, and worked out together until one reads another's result.
        let (mut known, mut pending) = (edge.clone(), Vec::<(String, Expression)>::new());
        for (name, sql) in self.0.iter() {
            let mut value = step.expression(sql, &Scope::of(&known));
            let calls = value.calls(|part| matches!(part, Expr::WindowFunction(_)));
            if !calls.is_empty() || value.columns().any(|read| pending.iter().any(|(name, _)| name == read)) {
                edge = flush(step, &edge, std::mem::take(&mut pending));
            }
            if !calls.is_empty() {
                (edge, value) = windows(step, &edge, value, &calls, sql.span).map_err(|error| error.at(sql.span))?;
            }
            let value =
                step.recover(value.row_wise().map_err(|error| error.at(sql.span))).unwrap_or_else(Expression::null);
            let name = columns::resolve(name, known.visible_names()).unwrap_or(name).to_owned();
            known = known.with_column(&name, &value.data_type);
            pending.push((name, value));
        }
        Ok(flush(step, &edge, pending).into())
    }
}

fn flush(step: &mut StepPlanner<'_, '_>, input: &Edge, added: Vec<(String, Expression)>) -> Edge {
    if added.is_empty() {
        return input.clone();
    }
    let input = step.spread(input);
    step.extend(&input, added)
}

/// Works out each window call as a hidden column, and returns `value` over those columns.
fn windows(
    step: &mut StepPlanner<'_, '_>,
    input: &Edge,
    value: Expression,
    calls: &IndexSet<Expr>,
    span: Span,
) -> Result<(Edge, Expression), Diagnostic> {
    let (mut edge, mut names) = (input.clone(), Vec::new());
    for call in calls {
        let Expr::WindowFunction(call) = call else { continue };
        names.push(step.hidden(call.fun.name()));
        edge = window(step, &edge, (**call).clone(), &names[names.len() - 1]).map_err(|error| error.at(span))?;
    }
    Ok((edge, value.extract(|part| Some(names[calls.get_index_of(part)?].clone()))?))
}

fn window(
    step: &mut StepPlanner<'_, '_>,
    input: &Edge,
    mut call: WindowFunction,
    name: &str,
) -> Result<Edge, Diagnostic> {
    if sql::lacks_order(&call) {
        step.depends_on_order(input, &format!("`{}` with no `order by`", call.fun.name()));
    }
    let (scope, params) = (Scope::of(input), &mut call.params);
    if params.partition_by.is_empty() {
        step.refuse_copies(
            "a window with no `partition by` needs all rows in one copy",
            "add `partition by`, or remove `copies`",
        )?;
    }

    let parts = params.partition_by.iter().chain(params.order_by.iter().map(|key| &key.expr));
    let keys: Vec<Expression> = parts.map(|key| scope.typed(key.clone())?.row_wise()).try_collect()?;
    params.args.iter().try_for_each(|argument| scope.typed(argument.clone())?.row_wise().map(drop))?;
    let (input, mut groups) = step.materialize(input, keys);
    let ordered = groups.split_off(std::mem::take(&mut params.partition_by).len());
    let mut within = Vec::new();
    for (key, column) in params.order_by.iter_mut().zip(ordered) {
        if key.expr.any_column_refs() {
            within.push(SortKey { column: column.clone(), options: SortOptions::new(!key.asc, key.nulls_first) });
        }
        *key = Sort::new(Expression::reference(&column), key.asc, key.nulls_first);
    }

    let operator = Window { groups: groups.clone(), calls: vec![(name.to_owned(), call.into())] };
    let result = operator.bind(&input.schema)?[0].field().map_err(crate::error::Error::from)?;
    let is_volatile = operator.calls[0].1.is_volatile();
    Ok(step.in_groups(&input, &groups, &within, |step, sorted| {
        let output = step.stream(operator, &[sorted], sorted.with_column(name, result.data_type()));
        step.share_if(is_volatile, output)
    }))
}
