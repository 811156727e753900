//! Plans a recursion, whose rounds have a plan of their own.

use std::sync::Arc;

use anabranch_core::columns::ORDINAL;
use anabranch_pipeline::Diagnostic;
use arrow::datatypes::DataType;
use itertools::Itertools;

use super::schedule::schedule;
use super::{Edge, StepPlanner, Terminal};
use crate::operators::recursion::{Handover, Recursion};

impl StepPlanner<'_, '_> {
    /// The rows of the first input, and then those that `round` makes of the latest, until it makes
    /// none. `round` gets edges for the latest rows and for the other inputs, and can read no other.
    pub fn recursion(
        &mut self,
        inputs: &[Edge],
        is_distinct: bool,
        round: impl FnOnce(&mut Self, Vec<Edge>) -> Result<Edge, Diagnostic>,
    ) -> Result<Edge, Diagnostic> {
        let inputs = inputs
            .iter()
            .map(|it| self.single(it, "a recursion runs in one copy"))
            .collect_vec();
        let outside = std::mem::take(&mut self.nodes);
        // So few rows keep the round in one copy, and make a join hold the latest.
        let fed = inputs.iter().enumerate().map(|(position, input)| {
            let edge = Edge::single(input.visible(), 1 + u64::from(position > 0));
            self.stream(
                Handover,
                &[],
                Edge {
                    has_ties: true,
                    ..edge
                },
            )
        });
        let fed = fed.collect();
        let planned =
            round(self, fed).map(|new| self.terminal(Arc::new(Handover), &new, Terminal::Sink));
        let nodes = std::mem::replace(&mut self.nodes, outside);
        planned?;
        let is_volatile = nodes.iter().any(|node| node.is_unrepeatable);
        let operator = Recursion {
            instances: schedule(&nodes, true),
            nodes,
            is_distinct,
        };
        let rows = Edge::single(inputs[0].visible(), inputs[0].estimated_rows);
        let output = self
            .unordered(&rows)
            .with_column(ORDINAL, &DataType::UInt64);
        let output = self.stream(operator, &inputs.iter().collect_vec(), output);
        Ok(self.share_if(is_volatile, output))
    }
}
