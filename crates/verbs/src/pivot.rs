use anabranch_core::columns::abbreviate;
use anabranch_core::types::TEXT;
use anabranch_engine::plan::{Edge, Planned, SortKey, StepPlanner, Verb};
use anabranch_pipeline::{Cell, Diagnostic, Map, Name, Spanned, Sql, Term};
use anabranch_sql::{Expression, only_where};
use datafusion::common::ScalarValue;
use datafusion::logical_expr::{Expr, Operator, binary_expr, cast, lit};
use itertools::Itertools;
use schemars::JsonSchema;
use serde::Deserialize;

use crate::aggregate::{aggregate, aggregate_in_order};
use crate::limit::first_rows;
use crate::sort::sort;

const MAX_LABELS: usize = 1000;

/// Turns rows into columns: a row for each group, with a column for each label.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct Pivot {
    /// The columns, or `expression as name`, that make a group. Default: all rows are one group.
    #[serde(default)]
    by: Vec<Spanned<Term>>,
    /// The column whose values are the labels.
    column: Name,
    /// What to work out for each group and label: `{name: sum(x)}`. With one entry, a column is named
    /// by its label alone, and with several as `label_name`.
    values: Map<Sql>,
    /// The labels, in their order. Rows with another are left out. Default: all that the data has,
    /// which takes a pass of its own.
    labels: Option<Vec<Spanned<Cell>>>,
    /// Whether the groups come in the order of their first rows. Default: the order is open.
    #[serde(default)]
    keep_order: bool,
}

impl Verb for Pivot {
    const NAME: &str = "pivot";

    fn plan(self, step: &mut StepPlanner<'_, '_>, inputs: &[Edge]) -> Planned {
        if self.values.is_empty() {
            return Err(Diagnostic::new("give at least one entry under `values`"));
        }
        let mut input = inputs[0].clone();
        let column = input.resolve(&self.column)?;
        let scope = input.scope();
        let keys = step.named_terms(&self.by, &input);
        let totals = self
            .values
            .iter()
            .map(|(_, sql)| step.expression(sql, &scope))
            .collect_vec();
        let labels = match (
            &self.labels,
            step.blueprint.labels.get(step.step.name.as_str()),
        ) {
            (Some(given), _) => given.iter().map(|label| label.0.clone()).collect(),
            (None, Some(Some(found))) => found.clone(),
            (None, Some(None)) => return Ok(labels_of(step, &input, &column)?.into()),
            (None, None) => return Err(step.ask_for_labels()),
        };
        if labels.len() > MAX_LABELS {
            return Err(self
                .column
                .error(format!("`{column}` has more than {MAX_LABELS} labels")));
        }

        let has_label = labels.iter().map(|label| {
            let label = cast(
                lit(ScalarValue::Utf8(label.clone())),
                input.type_of(&column),
            );
            let is_same = binary_expr(
                Expression::reference(&column),
                Operator::IsNotDistinctFrom,
                label,
            );
            step.sql.prepare(is_same, &scope).map(|it| it.expr)
        });
        let has_label: Vec<_> = has_label.try_collect()?;
        if self.labels.is_none() {
            let has_any = has_label
                .iter()
                .cloned()
                .tree_reduce(Expr::or)
                .unwrap_or(lit(false));
            let changed =
                Diagnostic::new("the source has got a new label since they were looked for");
            input = step.require(
                &input,
                has_any,
                changed.help("run it again"),
                std::slice::from_ref(&column),
            );
        }
        let mut values = Vec::new();
        for (label, has_label) in labels.iter().zip(&has_label) {
            for ((name, sql), total) in self.values.iter().zip(&totals) {
                let value =
                    Expression::new(only_where(total.expr.clone(), has_label)?, &total.data_type);
                values.push((
                    self.name_of(label.as_deref(), name),
                    Spanned {
                        value,
                        span: sql.span,
                    },
                ));
            }
        }
        let names = keys
            .iter()
            .map(|(name, _)| name)
            .chain(values.iter().map(|(name, _)| name));
        if let Some(name) = names.duplicates().next() {
            return Err(self
                .column
                .error(format!("two columns would be named `{}`", abbreviate(name))));
        }
        if keys.is_empty() && values.is_empty() {
            return Err(self
                .column
                .error(format!(
                    "`{column}` has no labels, so no column would be left"
                ))
                .help("list the `labels`, for an input that may have no rows"));
        }
        let grouped = if self.keep_order {
            aggregate_in_order
        } else {
            aggregate
        };
        Ok(grouped(step, &input, keys, values)?.into())
    }
}

impl Pivot {
    fn name_of(&self, label: Option<&str>, value: &str) -> String {
        let label = match label {
            Some("") => "empty".to_owned(),
            other => other.unwrap_or("null").replace('\0', " "),
        };
        match self.values.iter().count() {
            1 => label,
            _ => format!("{label}_{value}"),
        }
    }
}

/// The different values of `column` in their order, as texts. There is one too many at most.
fn labels_of(
    step: &mut StepPlanner<'_, '_>,
    input: &Edge,
    column: &str,
) -> Result<Edge, Diagnostic> {
    let distinct = aggregate(
        step,
        input,
        vec![(column.to_owned(), input.column(column))],
        Vec::new(),
    )?;
    let sorted = sort(step, &distinct, &[SortKey::ascending(column)]);
    let first = first_rows(step, &sorted, MAX_LABELS as u64 + 1, false);
    let text = step
        .sql
        .prepare(cast(Expression::reference(column), TEXT), &first.scope())?;
    Ok(step.project(&first, vec![(column.to_owned(), text)]))
}
