//! Pushes the conditions of filters down to the sources.

use anabranch_core::condition::Condition;
use anabranch_sql::{Expression, condition_of};
use arrow::datatypes::Schema;

use super::{Instance, Node, Work};

/// Each fork that joins again doubles a condition, so one with more tests than this is given up.
const MAX_TESTS: usize = 10_000;

/// The columns of a node's output that a filter could as well test in one of its inputs.
#[derive(Clone, Copy)]
pub enum Passage<'a> {
    /// No column, since the node must see every row.
    Closed,
    /// Each column that the input has under the same name.
    Open,
    /// Each of these outputs that is a column of the input, perhaps renamed.
    Projection(&'a [(String, Expression)]),
}

impl<'a> Passage<'a> {
    /// What `column` is called in the `input`.
    pub(crate) fn source(self, column: &'a str, input: &Schema) -> Option<&'a str> {
        match self {
            Self::Closed => None,
            Self::Open => input.column_with_name(column).map(|_| column),
            Self::Projection(outputs) => {
                let (_, value) = outputs.iter().find(|(name, _)| name == column)?;
                value.as_column()
            }
        }
    }
}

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
        let own = match (&node.work, node.work.predicate()) {
            (_, Some(predicate)) => condition_of(&predicate.expr),
            (Work::Stream(operator), _) => operator.condition(),
            _ => Condition::ALWAYS,
        };
        for (position, &input) in node.inputs.iter().enumerate() {
            let schema = &nodes[input].edge.schema;
            let passed = match node.work.passage(position) {
                Passage::Closed => Condition::ALWAYS,
                passage => conditions[id].over(&|column| passage.source(column, schema)),
            };
            let needed = Condition::all([own.clone(), passed]);
            conditions[input] = match std::mem::replace(&mut conditions[input], Condition::NEVER) {
                Condition::Any(none) if none.is_empty() => needed,
                others => Condition::any([others, needed]),
            };
        }
    }
    conditions
}
