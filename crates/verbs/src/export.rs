use std::sync::Arc;

use anabranch_core::exports::Reach;
use anabranch_engine::operators::export::{ExportRows, Form, MAX_ROWS};
use anabranch_engine::plan::{Edge, Planned, StepPlanner, Terminal, Verb};
use anabranch_pipeline::{Diagnostic, Map, Name, Sql};
use schemars::JsonSchema;
use serde::Deserialize;

use crate::limit::first_rows;

/// Gives parameters to the workflow that runs the pipeline, and passes all rows on.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct Export {
    /// For each parameter, an expression over the input's one row.
    values: Option<Map<Sql>>,
    /// With `values`: the texts that parameters get if the input has no row.
    #[serde(default)]
    defaults: Map<String>,
    /// In place of `values`: the parameter that gets all rows.
    rows: Option<Name>,
    /// Which workflows get the parameters. Default: `workflow`.
    #[serde(default)]
    scope: Reach,
}

impl Verb for Export {
    const NAME: &str = "export";

    fn plan(self, step: &mut StepPlanner<'_, '_>, inputs: &[Edge]) -> Planned {
        let input = step.in_copies(&inputs[0]);
        let output = step.pass_through(&input);
        let (rows, form) = match (self.values, self.rows) {
            (Some(values), None) => {
                let names = || values.iter().map(|(name, _)| name.as_str());
                for (name, _) in self.defaults.iter() {
                    if !names().any(|known| known == name.value) {
                        return Err(Diagnostic::unknown("value", name, names()).at(name.span));
                    }
                }
                let columns = values
                    .iter()
                    .map(|(name, sql)| (name.value.clone(), step.expression(sql, &output.scope())))
                    .collect();
                let first = first_rows(step, &output, 2, false);
                let defaults = self.defaults.0.into_iter();
                let defaults = defaults.map(|(name, text)| (name.value, text.value));
                let form = Form::Values {
                    defaults: defaults.collect(),
                };
                (step.project(&first, columns), form)
            }
            (None, Some(name)) if self.defaults.is_empty() => {
                let first = first_rows(step, &output, MAX_ROWS as u64 + 1, false);
                (first, Form::Rows(name.value))
            }
            _ => {
                return Err(Diagnostic::new(
                    "give either `values`, with or without `defaults`, or `rows`",
                ));
            }
        };
        let operator = ExportRows {
            step: step.index(),
            form,
            reach: self.scope,
        };
        step.terminal(Arc::new(operator), &rows, Terminal::Observer);
        Ok(output.into())
    }
}
