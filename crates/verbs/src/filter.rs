use anabranch_engine::plan::{Edge, Planned, StepPlanner, Verb};
use anabranch_pipeline::{Spanned, Sql};
use schemars::JsonSchema;
use serde::Deserialize;

/// Keeps the rows for which a condition is true.
#[derive(Deserialize, JsonSchema)]
pub(crate) struct Filter(Spanned<Sql>);

impl Verb for Filter {
    const NAME: &str = "filter";

    fn plan(self, step: &mut StepPlanner<'_, '_>, inputs: &[Edge]) -> Planned {
        let input = step.in_copies(&inputs[0]);
        let predicate = step.predicate(&self.0, &input.scope());
        Ok(step.filter(&input, predicate).into())
    }
}
