//! Pushes the conditions of filters down to the sources.

use anabranch_core::condition::Condition;

use super::{Instance, Node, Work};

/// Each fork that joins again doubles a condition, so one with more tests than this is given up.
const MAX_TESTS: usize = 10_000;

/// For each node, what one of its rows must meet to matter to any of its readers.
///
/// The graph is taken as consolidated even if it is not run so. Otherwise a source could skip, for
/// one branch, a bad value that it meets when it serves both.
pub(super) fn conditions(nodes: &[Node], instances: &[Instance]) -> Vec<Condition> {
    let mut is_running = vec![false; nodes.len()];
    instances
        .iter()
        .for_each(|instance| is_running[instance.node] = true);
    let mut conditions = vec![Condition::NEVER; nodes.len()];
    for (id, node) in nodes
        .iter()
        .enumerate()
        .rev()
        .filter(|(id, _)| is_running[*id])
    {
        if conditions[id].columns().len() > MAX_TESTS {
            conditions[id] = Condition::ALWAYS;
        }
        for (position, &input) in node.inputs.iter().enumerate() {
            let needed = match &node.work {
                Work::Source(_) => Condition::ALWAYS,
                Work::Rows(operator) => operator.condition(&conditions[id]),
                Work::Stream(operator) => {
                    operator.condition(&conditions[id], position, &nodes[input].edge.schema)
                }
                Work::Exchange(exchange) => exchange.condition(&conditions[id]),
            };
            conditions[input] = match std::mem::replace(&mut conditions[input], Condition::NEVER) {
                Condition::Any(none) if none.is_empty() => needed,
                others => Condition::any([others, needed]),
            };
        }
    }
    conditions
}
