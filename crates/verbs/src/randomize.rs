use anabranch_engine::exchange::Routing;
use anabranch_engine::operators::keys::is_sortable;
use anabranch_engine::operators::sequence::Draw;
use anabranch_engine::plan::{Distribution, Edge, Planned, SortKey, StepPlanner, Verb};
use anabranch_pipeline::{Name, PartitionCount, Spanned};
use arrow::datatypes::DataType;
use schemars::JsonSchema;
use serde::Deserialize;
use twox_hash::XxHash3_64;

use crate::partition::{partitions, spread_of};

/// Gives each row a random partition, and a random place in it.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct Randomize {
    /// One seed and number of partitions always give the same result. Default: taken from the run's
    /// id.
    seed: Option<i64>,
    /// Default: the run's parallelism.
    partitions: Option<Spanned<PartitionCount>>,
    /// A name from `partition_schemas`.
    schema: Option<Name>,
}

impl Verb for Randomize {
    const NAME: &str = "randomize";

    fn plan(self, step: &mut StepPlanner<'_, '_>, inputs: &[Edge]) -> Planned {
        let partitions = partitions(step, self.partitions, self.schema.as_ref())?;
        if let Some([key, ..]) = spread_of(step, self.schema.as_ref()) {
            return Err(key.error(
                "`randomize` draws each row's worker too, so its schema takes no `spread_by`",
            ));
        }
        let from_run = || {
            XxHash3_64::oneshot(
                format!("{} {}", step.blueprint.run.id, step.step.name.value).as_bytes(),
            )
        };
        let seed = self.seed.map_or_else(from_run, |seed| seed as u64);

        // The draw follows from a row's rank, so the rank must be the same on every run.
        let mut input = step.single(&inputs[0], "rows are numbered in one stream");
        if input.has_ties {
            let first = input
                .visible_names()
                .filter(|name| is_sortable(&input.type_of(name)))
                .take(1);
            let keys: Vec<_> = first.map(SortKey::ascending).collect();
            input = step.sorted(
                &Edge {
                    sorted_by: Vec::new(),
                    ..input
                },
                &keys,
            );
            step.give_reason(
                &input,
                "the order is open, and the draw must not depend on it",
            );
        }
        let [rank, partition, place] =
            ["rank", "partition", "place"].map(|label| step.hidden(label));
        let ranked = step.with_row_number(&input, &rank);
        let drawn = step
            .unordered(&ranked)
            .with_column(&partition, &DataType::Int64)
            .with_column(&place, &DataType::UInt64);
        let draw = Draw {
            seed,
            rank,
            partitions: partitions.len(),
            partition: partition.clone(),
            place: place.clone(),
        };
        // No two rows draw the same place.
        let drawn = step.rows(
            draw,
            &ranked,
            Edge {
                has_ties: false,
                ..drawn
            },
        );
        let placed = step.place(
            &drawn,
            Routing::by_number("random", partition, Vec::new()).into(),
            partitions,
            Distribution::Random,
        );
        Ok(step.sorted(&placed, &[SortKey::ascending(place)]).into())
    }
}
