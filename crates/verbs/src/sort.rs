use anabranch_engine::plan::{Edge, Planned, SortKey, StepPlanner, Verb};
use anabranch_pipeline::{Diagnostic, Spanned, Term};
use schemars::JsonSchema;
use serde::Deserialize;

/// Sorts by these keys, such as `[a desc, b nulls first]`. Rows with equal keys keep their order.
#[derive(Deserialize, JsonSchema)]
pub(crate) struct Sort(Vec<Spanned<Term>>);

impl Verb for Sort {
    const NAME: &str = "sort";

    fn plan(self, step: &mut StepPlanner<'_, '_>, inputs: &[Edge]) -> Planned {
        if self.0.is_empty() {
            return Err(Diagnostic::new("give at least one key to sort by"));
        }
        let input = step.once(&inputs[0]);
        let (input, keys) = step.sort_keys(&self.0, &input);
        Ok(sort(step, &input, &keys).into())
    }
}

/// The rows in the order of `keys`, which closes an order that was open.
pub(crate) fn sort(step: &mut StepPlanner<'_, '_>, input: &Edge, keys: &[SortKey]) -> Edge {
    let input = if input.is_placed || step.copies().is_some() {
        step.in_copies(input)
    } else if step.blueprint.settings.workers() > 1 {
        // Each worker sorts the rows that it has, and they are merged where they are next gathered.
        input.clone()
    } else {
        step.single(
            input,
            "one sort, which uses every thread, is quicker than a sort in each copy and a merge",
        )
    };
    Edge {
        open_since: None,
        ..step.sorted(&input, keys)
    }
}
