use anabranch_engine::operators::sequence::NumberRuns;
use anabranch_engine::plan::{Edge, Planned, SortKey, StepPlanner, Verb};
use anabranch_pipeline::{Diagnostic, Name, Spanned, Term};
use arrow::datatypes::DataType;
use schemars::JsonSchema;
use serde::Deserialize;

/// Numbers each run of rows that follow one another and agree on a key.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct Runs {
    /// The key: columns or expressions.
    of: Vec<Spanned<Term>>,
    /// The name of the column to add, which counts the runs from 1.
    number: Name,
}

impl Verb for Runs {
    const NAME: &str = "runs";

    fn plan(self, step: &mut StepPlanner<'_, '_>, inputs: &[Edge]) -> Planned {
        if self.of.is_empty() {
            return Err(Diagnostic::new("give at least one key under `of`"));
        }
        step.refuse_copies(
            "which rows follow one another is known only in one stream",
            "remove `copies`",
        )?;
        step.depends_on_order(&inputs[0], "where a run ends");
        let column = inputs[0].unused(&self.number)?;
        let (input, keys) = step.sort_keys(&self.of, &inputs[0]);
        if keys
            .iter()
            .any(|key| *key != SortKey::ascending(&key.column))
        {
            return Err(Diagnostic::new("a key under `of` takes no direction")
                .help("`runs` does not sort; put a `sort` above it"));
        }
        let input = step.single(&input, "runs are found in one stream");
        let sorted_by = Vec::from_iter(input.has_ordinal().then(|| SortKey::ascending(&column)));
        let output = Edge {
            sorted_by,
            ..input.with_column(&column, &DataType::Int64)
        };
        let keys = keys.into_iter().map(|key| key.column).collect();
        Ok(step
            .rows(NumberRuns { keys, column }, &input, output)
            .into())
    }
}
