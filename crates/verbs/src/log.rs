use std::sync::Arc;

use anabranch_engine::operators::observe;
use anabranch_engine::plan::{Edge, Planned, StepPlanner, Terminal, Verb};
use anabranch_pipeline::Spanned;
use schemars::JsonSchema;
use serde::Deserialize;

use crate::limit::first_rows;

const DEFAULT_ROWS: u64 = 20;
const MAX_ROWS: u64 = 100_000;

/// Prints the first rows to standard error, and passes all rows on.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct Log {
    /// How many to print. Default: 20.
    rows: Option<Spanned<u64>>,
}

impl Verb for Log {
    const NAME: &str = "log";

    fn plan(self, step: &mut StepPlanner<'_, '_>, inputs: &[Edge]) -> Planned {
        if let Some(rows) = self.rows.filter(|rows| rows.value > MAX_ROWS) {
            return Err(rows
                .error(format!("`log` prints {MAX_ROWS} rows at most"))
                .help("to see more, use `write: -`"));
        }
        let input = step.in_copies(&inputs[0]);
        let output = step.pass_through(&input);
        let first = first_rows(
            step,
            &output,
            self.rows.map_or(DEFAULT_ROWS, |rows| rows.value),
            false,
        );
        step.terminal(Arc::new(observe::Log), &first, Terminal::Observer);
        Ok(output.into())
    }
}
