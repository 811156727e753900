use anabranch_engine::operators::sequence;
use anabranch_engine::plan::{Edge, Planned, StepPlanner, Verb};
use schemars::JsonSchema;
use serde::Deserialize;

/// Keeps this many rows from the start.
#[derive(Deserialize, JsonSchema)]
pub(crate) struct Limit(u64);

impl Verb for Limit {
    const NAME: &str = "limit";

    fn plan(self, step: &mut StepPlanner<'_, '_>, inputs: &[Edge]) -> Planned {
        step.depends_on_order(&inputs[0], "`limit`");
        let input = step.once(&inputs[0]);
        let input = step.in_copies(&input);
        Ok(first_rows(step, &input, self.0, true).into())
    }
}

/// The first `rows`, in one copy. No copy sends more than that many.
pub(crate) fn first_rows(
    step: &mut StepPlanner<'_, '_>,
    input: &Edge,
    rows: u64,
    is_main: bool,
) -> Edge {
    let limited = |input: &Edge| Edge {
        estimated_rows: input.estimated_rows.min(rows),
        ..input.clone()
    };
    let each = step.rows(sequence::Limit { rows }, input, limited(input));
    if is_main {
        step.count_input_at(&each);
    }
    if each.copies() == 1 {
        return each;
    }
    let all = step.single(&each, "the first rows are counted in one stream");
    step.rows(sequence::Limit { rows }, &all, limited(&all))
}
