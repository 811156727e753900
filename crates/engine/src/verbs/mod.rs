//! The verbs. To add one, write a file with its [`Verb`], and list it in [`built_in`]. Its options, their errors and
//! the JSON Schema follow from its type. Most verbs only combine the operators that there are.

pub(crate) mod aggregate;
mod check;
mod derive;
mod derive_each;
mod diff;
mod distinct;
mod explode;
mod files;
mod filter;
mod flatten;
mod gather;
mod generate;
mod join;
mod limit;
mod log;
mod lookup;
mod partition;
mod randomize;
mod read;
mod route;
mod rows;
mod runs;
mod select;
mod sort;
mod sql;
mod union;
mod unpivot;
mod write;

use std::ops::RangeInclusive;

use anabranch_pipeline::Diagnostic;
use schemars::JsonSchema;
use serde::de::DeserializeOwned;

use crate::plan::{Edge, Outputs, StepPlanner};
use crate::registry::Entry;

pub type Planned = Result<Outputs, Diagnostic>;

/// The type of a verb's value in the pipeline file.
pub trait Verb: DeserializeOwned + JsonSchema + 'static {
    /// Its key in a step.
    const NAME: &str;
    /// How many steps it reads.
    const INPUTS: RangeInclusive<usize> = 1..=1;
    /// Whether it writes a target. A preview then shows its input.
    const IS_SINK: bool = false;
    /// Whether the next step can read it without naming an output.
    const HAS_MAIN_OUTPUT: bool = !Self::IS_SINK;

    /// Adds the step's nodes. There are as many `inputs` as [`Self::INPUTS`] allows.
    ///
    /// An input may be placed in any way, even mirrored, and has yet to get the step's `copies`. So a verb first asks for
    /// what it needs: [`StepPlanner::in_copies`] for work on single rows, and else [`StepPlanner::grouped`] or
    /// [`StepPlanner::single`].
    fn plan(self, step: &mut StepPlanner<'_, '_>, inputs: &[Edge]) -> Planned;

    /// Stands in for [`Self::plan`] below a source that has no files, and so no columns. A sink adds its target, if the
    /// name does not depend on the input. Nothing is written to it, but its cursors can be found.
    fn name_target(self, _: &mut StepPlanner<'_, '_>) -> Result<(), Diagnostic> {
        Ok(())
    }
}

pub(crate) fn built_in() -> Vec<Entry> {
    vec![
        Entry::of::<read::Read>(),
        Entry::of::<rows::Rows>(),
        Entry::of::<generate::Generate>(),
        Entry::of::<files::Files>(),
        Entry::of::<filter::Filter>(),
        Entry::of::<derive::Derive>(),
        Entry::of::<derive_each::DeriveEach>(),
        Entry::of::<select::Select>(),
        Entry::of::<select::Drop>(),
        Entry::of::<select::Rename>(),
        Entry::of::<explode::Explode>(),
        Entry::of::<flatten::Flatten>(),
        Entry::of::<unpivot::Unpivot>(),
        Entry::of::<runs::Runs>(),
        Entry::of::<aggregate::Aggregate>(),
        Entry::of::<join::Join>(),
        Entry::of::<lookup::Lookup>(),
        Entry::of::<diff::Diff>(),
        Entry::of::<union::Union>(),
        Entry::of::<distinct::Distinct>(),
        Entry::of::<sort::Sort>(),
        Entry::of::<limit::Limit>(),
        Entry::of::<route::Route>(),
        Entry::of::<check::Check>(),
        Entry::of::<sql::Query>(),
        Entry::of::<log::Log>(),
        Entry::of::<partition::Partition>(),
        Entry::of::<gather::Gather>(),
        Entry::of::<randomize::Randomize>(),
        Entry::of::<write::Write>(),
    ]
}
