use anabranch_engine::operators::repeats::DropRepeats;
use anabranch_engine::plan::{Edge, Planned, StepPlanner, Verb};
use anabranch_pipeline::{Name, Spanned, Term};
use schemars::JsonSchema;
use serde::Deserialize;

use crate::aggregate::aggregate;
use crate::limit::first_rows;

/// Keeps the first row of each key.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct Distinct {
    /// The key. Default: all columns.
    #[serde(default)]
    by: Vec<Name>,
    /// Which row of a key is the first. Default: the order of the input.
    #[serde(default)]
    order_by: Vec<Spanned<Term>>,
    /// Whether the rows that stay keep their order. Default: the order is open.
    #[serde(default)]
    keep_order: bool,
}

impl Verb for Distinct {
    const NAME: &str = "distinct";

    fn plan(self, step: &mut StepPlanner<'_, '_>, inputs: &[Edge]) -> Planned {
        let input = &inputs[0];
        let keys = match (self.by.is_empty(), self.order_by.first()) {
            (false, _) => step.columns(&self.by, input),
            (true, Some(key)) => {
                return Err(
                    key.error("`order_by` chooses among the rows of a key, so it needs `by`")
                );
            }
            (true, None) if input.visible_names().next().is_none() => {
                let input = step.once(input);
                return Ok(first_rows(step, &input, 1, true).into());
            }
            (true, None) if self.keep_order => input.visible_names().map(str::to_owned).collect(),
            (true, None) => {
                return Ok(
                    aggregate(step, input, input.visible_columns().collect(), Vec::new())?.into(),
                );
            }
        };
        if self.order_by.is_empty() && input.visible_names().count() > keys.len() {
            step.depends_on_order(input, "the first row of each key");
        }
        let input = if self.order_by.is_empty() {
            thinned(step, input, &keys)
        } else {
            input.clone()
        };
        let (input, within) = step.sort_keys(&self.order_by, &input);
        let (numbered, is_first) = step.with_firsts(&input, &keys, &within)?;
        let firsts = step.filter(&numbered, is_first);
        Ok(if self.keep_order {
            firsts
        } else {
            step.unordered(&firsts)
        }
        .into())
    }
}

/// Spares the exchange and the window most rows that cannot be first. With `copies`, each copy gets
/// all rows of its keys.
fn thinned(step: &mut StepPlanner<'_, '_>, input: &Edge, keys: &[String]) -> Edge {
    let is_sorted = input
        .sorted_by
        .first()
        .is_some_and(|key| keys.contains(&key.column));
    if keys.is_empty()
        || is_sorted
        || !input.has_ordinal()
        || input.has_ties
        || step.copies().is_some()
    {
        return input.clone();
    }
    let input = step.once(input);
    let thinned = step.stream(
        DropRepeats {
            keys: keys.to_vec(),
        },
        &[&input],
        input.clone(),
    );
    step.count_input_at(&thinned);
    thinned
}
