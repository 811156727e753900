//! Plans a step more than once where its sinks need different rows of an incremental read.
//!
//! A view names a start for each such read. Usually all targets are at the same positions, and
//! there is one view. When a target has been added or emptied, it has a view of its own, and the
//! steps between the read and it are planned again on that view's rows. The source is still read
//! once.

use std::collections::{BTreeSet, HashMap};

use anabranch_pipeline::{Diagnostic, Step};
use itertools::Itertools;

use super::{Distribution, Edge, Outputs, Planner, Starts, StepPlanner};
use crate::operators::choose::Choose;

/// The view in which each read goes on from its furthest target.
pub(super) const LEADING: usize = 0;

/// By step, the views in which some sink below it needs its rows.
pub(super) fn needed<'a>(
    steps: &'a [Step],
    starts: Option<&Starts>,
) -> HashMap<&'a str, BTreeSet<usize>> {
    let mut needed: HashMap<&str, BTreeSet<usize>> = HashMap::new();
    for step in steps.iter().rev() {
        let views = needed.entry(&step.name).or_default();
        views.extend(
            starts
                .and_then(|starts| starts.views_of_sinks.get(step.name.as_str()))
                .into_iter()
                .flatten(),
        );
        if views.is_empty() {
            views.insert(LEADING);
        }
        let views = views.clone();
        step.inputs
            .iter()
            .for_each(|input| needed.entry(&input.step).or_default().extend(&views));
    }
    needed
}

impl Planner<'_> {
    /// The index of the start that `read` has in `view`.
    pub(super) fn start_in(&self, view: usize, read: &str) -> usize {
        let view = self
            .blueprint
            .starts
            .as_ref()
            .and_then(|starts| starts.views.get(view));
        view.and_then(|view| view.get(read)).copied().unwrap_or(0)
    }

    /// The view of each of a sink's targets.
    pub(super) fn views_of_sink(&self, sink: &str) -> &[usize] {
        let starts = self.blueprint.starts.as_ref();
        starts
            .and_then(|starts| starts.views_of_sinks.get(sink))
            .map_or(&[], Vec::as_slice)
    }
}

impl StepPlanner<'_, '_> {
    /// The outputs of an incremental read, given those for each of its starts.
    pub fn for_starts(&mut self, of_starts: Vec<Outputs>) -> Outputs {
        let mut of_starts = of_starts.into_iter();
        let first = of_starts.next().unwrap_or_default();
        self.of_later_starts = of_starts.collect();
        first
    }

    /// The input of a sink with `${partition}` whose targets are at different positions.
    /// `of_targets` has the input in each one's view, and each partition is taken from its own.
    pub(super) fn each_partition_in_its_view(
        &mut self,
        of_targets: &[Edge],
    ) -> Result<Edge, Diagnostic> {
        let inputs = of_targets.iter().unique_by(|edge| edge.node).collect_vec();
        let first = inputs[0];
        let is_placed_by_value = matches!(
            first.distribution,
            Distribution::Hashed(..) | Distribution::Full
        );
        let keeps_partitions = self.copies().is_none_or(|copies| copies == first.copies());
        if !(first.is_placed
            && is_placed_by_value
            && keeps_partitions
            && first.copies() == of_targets.len())
        {
            let name = &self.step.name;
            let uneven = name.error(format!(
                "some targets of `{}` have been removed or emptied, and which rows they had cannot be told",
                name.value
            ));
            let help = self
                .readings
                .first()
                .map(|reading| reading.help_to_reload("those rows"));
            return Err(Diagnostic { help, ..uneven });
        }
        let input_of_copies = of_targets
            .iter()
            .filter_map(|edge| inputs.iter().position(|input| input.node == edge.node));
        Ok(self.stream(
            Choose {
                input_of_copies: input_of_copies.collect(),
            },
            &inputs,
            first.clone(),
        ))
    }
}
