//! What a verb must be able to do.

use std::ops::RangeInclusive;

use anabranch_pipeline::Diagnostic;
use schemars::JsonSchema;
use serde::de::DeserializeOwned;

use crate::plan::{Edge, Outputs, StepPlanner};

pub type Planned = Result<Outputs, Diagnostic>;

/// The type of a verb's value in the pipeline file.
pub trait Verb: DeserializeOwned + JsonSchema + 'static {
    /// The verb's key in a step.
    const NAME: &str;
    /// How many steps it reads.
    const INPUTS: RangeInclusive<usize> = 1..=1;
    /// Whether it writes a target. A preview then shows its input.
    const IS_SINK: bool = false;
    /// Whether the next step can read it without naming an output.
    const HAS_MAIN_OUTPUT: bool = !Self::IS_SINK;

    /// Adds the step's nodes. There are as many `inputs` as [`Self::INPUTS`] allows.
    ///
    /// An input may be placed in any way, even mirrored, and has yet to get the step's `copies`. So
    /// a verb first asks for what it needs: [`StepPlanner::in_copies`] for work on single rows, and
    /// else [`StepPlanner::grouped`] or [`StepPlanner::single`].
    fn plan(self, step: &mut StepPlanner<'_, '_>, inputs: &[Edge]) -> Planned;

    /// Stands in for [`Self::plan`] below a source that has no files, and so no columns. A sink
    /// adds its target, if the name does not depend on the input. Nothing is written to it, but its
    /// cursors can be found.
    fn name_target(self, _: &mut StepPlanner<'_, '_>) -> Result<(), Diagnostic> {
        Ok(())
    }
}
