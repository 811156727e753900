use std::ops::RangeInclusive;
use std::sync::Arc;

use anabranch_core::columns::{ORDINAL, assemble, schema_of};
use anabranch_core::types::field;
use anabranch_core::wording::counted;
use anabranch_engine::operators::{Lane, Source};
use anabranch_engine::plan::{Edge, Planned, StepPlanner, Verb};
use anabranch_engine::runtime::{Share, SourceMetrics, Task};
use anabranch_pipeline::Name;
use arrow::array::{ArrayRef, Int64Array, UInt64Array};
use arrow::datatypes::{DataType, SchemaRef};
use schemars::JsonSchema;
use serde::Deserialize;

/// Gives a number of rows, for a `derive` to fill.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct Generate {
    /// How many.
    rows: u64,
    /// The name of a column that counts them from 1. Default: they have no column.
    number: Option<Name>,
}

impl Verb for Generate {
    const NAME: &str = "generate";
    const INPUTS: RangeInclusive<usize> = 0..=0;

    fn plan(self, step: &mut StepPlanner<'_, '_>, _: &[Edge]) -> Planned {
        Ok(generate(
            step,
            self.rows,
            self.number.as_ref().map(|name| name.as_str()),
        )
        .into())
    }
}

/// So many rows, with the column `number` counting them from 1.
pub(crate) fn generate(step: &mut StepPlanner<'_, '_>, rows: u64, number: Option<&str>) -> Edge {
    let schema = schema_of(number.map(|name| field(name, &DataType::Int64)));
    let pieces = rows / (4 * step.blueprint.settings.batch_rows as u64);
    step.source(Counting { rows }, schema, pieces as usize, rows)
}

struct Counting {
    rows: u64,
}

impl Source for Counting {
    fn describe(&self) -> String {
        format!("generate {}", counted(self.rows, "row"))
    }

    fn scan(
        &self,
        task: &Task,
        columns: &SchemaRef,
        share: &Share,
        _: Arc<SourceMetrics>,
    ) -> Vec<Lane> {
        let rows = self.rows.min(task.rows_wanted.unwrap_or(u64::MAX));
        let batch_rows = task.run.settings.batch_rows;
        // The copies take batches in turn, so that none must wait long for a merge.
        let lane = |copy: usize| -> Lane {
            let columns = columns.clone();
            let starts = ((copy * batch_rows) as u64..rows).step_by(batch_rows * share.of);
            Box::new(starts.map(move |start| {
                let end = rows.min(start.saturating_add(batch_rows as u64));
                assemble(
                    &columns,
                    (end - start) as usize,
                    |column| -> anabranch_core::Result<ArrayRef> {
                        Ok(match column.name().as_str() {
                            ORDINAL => Arc::new(UInt64Array::from_iter_values(start..end)),
                            _ => Arc::new(Int64Array::from_iter_values(
                                (start..end).map(|row| row as i64 + 1),
                            )),
                        })
                    },
                )
            }))
        };
        share.copies.clone().map(lane).collect()
    }
}
