use anabranch_engine::exchange::{Exchange, Routing};
use anabranch_engine::plan::{Distribution, Edge, Planned, StepPlanner, Verb, numbered};
use anabranch_pipeline::{Spanned, Term};
use schemars::JsonSchema;
use serde::Deserialize;

/// Brings all rows into one stream.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct Gather {
    /// The order of the stream. Partitions that are already sorted so are merged.
    #[serde(default)]
    order_by: Vec<Spanned<Term>>,
    /// Whether all rows reach disk before the next step starts.
    #[serde(default)]
    stage: bool,
}

impl Verb for Gather {
    const NAME: &str = "gather";

    fn plan(self, step: &mut StepPlanner<'_, '_>, inputs: &[Edge]) -> Planned {
        step.refuse_copies("`gather` makes one stream", "remove `copies`")?;
        let input = step.once(&inputs[0]);
        let (input, keys) = step.sort_keys(&self.order_by, &input);
        let sorted = step.sorted(&input, &keys);
        let open_since = sorted.open_since.clone().filter(|_| keys.is_empty());
        let exchange = Exchange {
            is_staged: self.stage,
            ..Routing::Gather.into()
        };
        Ok(step
            .place(
                &Edge {
                    open_since,
                    ..sorted
                },
                exchange,
                numbered(1),
                Distribution::Single,
            )
            .into())
    }
}
