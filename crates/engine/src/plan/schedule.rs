//! Decides which nodes run, how often, and with which columns.

use std::collections::{HashMap, HashSet};

use anabranch_core::columns::{self, ORDINAL};
use anabranch_core::names::is_hidden;
use arrow::datatypes::{Schema, SchemaRef};
use itertools::Itertools;

use super::{Node, NodeId, Terminal, Work};

/// Without consolidation each fork doubles the work above it, so past this many runs a node is
/// shared after all.
const MAX_INSTANCES_OF_A_NODE: usize = 64;

/// One run of a node.
pub struct Instance {
    pub node: NodeId,
    /// Each input's instance, and the columns that this one reads from it.
    pub inputs: Vec<(usize, SchemaRef)>,
    /// The columns that something downstream reads.
    pub output: SchemaRef,
    /// Set if nothing downstream reads more than this many rows from the start of the order.
    pub rows: Option<u64>,
}

/// What readers need of an edge. A column that nobody needs is never parsed, computed or moved.
#[derive(Clone, Debug, Default)]
pub struct Demand {
    pub columns: HashSet<String>,
    /// Only this many rows from the start of the order.
    pub rows: Option<u64>,
}

impl Demand {
    pub fn of<S: Into<String>>(columns: impl IntoIterator<Item = S>) -> Self {
        Self::default().and(columns)
    }

    /// The user's columns, in order.
    pub fn everything(schema: &Schema) -> Self {
        Self::of(columns::names(schema).filter(|name| !is_hidden(name))).ordered()
    }

    /// These columns and more, of every row.
    pub fn and<S: Into<String>>(&self, columns: impl IntoIterator<Item = S>) -> Self {
        Self {
            columns: self
                .columns
                .iter()
                .cloned()
                .chain(columns.into_iter().map(Into::into))
                .collect(),
            rows: None,
        }
    }

    /// The same rows, without a column that the operator supplies itself.
    pub fn without(&self, column: &str) -> Self {
        Self {
            columns: self
                .columns
                .iter()
                .filter(|name| *name != column)
                .cloned()
                .collect(),
            rows: self.rows,
        }
    }

    /// With the rows in order: exchanges merge by the ordinal exactly when it is needed.
    pub fn ordered(mut self) -> Self {
        self.columns.insert(ORDINAL.to_owned());
        self
    }

    fn narrow(&self, schema: &Schema) -> SchemaRef {
        columns::retain(schema, |name| self.columns.contains(name))
    }
}

pub(super) fn schedule(nodes: &[Node], is_consolidated: bool) -> Vec<Instance> {
    let mut expansion = Expansion {
        nodes,
        runs: vec![Vec::new(); nodes.len()],
        instances: Vec::new(),
    };
    let terminals = (0..nodes.len())
        .filter_map(|id| Some((nodes[id].terminal?, id)))
        .sorted()
        .collect_vec();
    for &(kind, id) in &terminals {
        expansion.instantiate(
            id,
            is_consolidated || kind == Terminal::Observer,
            &mut HashMap::new(),
        );
    }
    let mut instances = expansion.instances;

    // Where a graph forks, a source that stopped early for one branch could hide a bad value that
    // it meets when it serves both. Consolidation must not change the outcome, so sources stop
    // early only in a graph with no fork.
    let readers = instances
        .iter()
        .map(|instance| instance.node)
        .unique()
        .flat_map(|id| &nodes[id].inputs);
    let may_stop_early = readers.duplicates().next().is_none();

    let mut demands: Vec<Option<Demand>> = vec![None; instances.len()];
    for (index, instance) in instances.iter_mut().enumerate().rev() {
        let node = &nodes[instance.node];
        let wanted = demands[index].take().unwrap_or_default();
        instance.output = wanted.narrow(&node.edge.schema);
        instance.rows = wanted.rows.filter(|_| may_stop_early);
        let wanted = Demand {
            rows: instance.rows,
            ..wanted
        };
        for (position, (input, schema)) in instance.inputs.iter_mut().enumerate() {
            let demand = match &node.work {
                Work::Source(_) => Demand::default(),
                Work::Rows(operator) => operator.demand(&wanted),
                Work::Stream(operator) => operator.demand(&wanted, position, schema),
                Work::Exchange(exchange) => exchange.demand(&wanted),
            };
            *schema = demand.narrow(schema);
            let demand = Demand {
                rows: demand.rows,
                ..Demand::of(columns::names(schema))
            };
            demands[*input] = Some(
                demands[*input]
                    .take()
                    .map_or_else(|| demand.clone(), |other| other.and(&demand.columns)),
            );
        }
    }
    instances
}

struct Expansion<'a> {
    nodes: &'a [Node],
    /// The instances of each node.
    runs: Vec<Vec<usize>>,
    instances: Vec<Instance>,
}

impl Expansion<'_> {
    /// `within_step` holds the instances made for the current run of a step, whose own forks always
    /// share.
    fn instantiate(
        &mut self,
        id: NodeId,
        shares: bool,
        within_step: &mut HashMap<NodeId, usize>,
    ) -> usize {
        let node = &self.nodes[id];
        let is_shared =
            shares || node.is_unrepeatable || self.runs[id].len() >= MAX_INSTANCES_OF_A_NODE;
        if let Some(&existing) = within_step
            .get(&id)
            .or(self.runs[id].first().filter(|_| is_shared))
        {
            return existing;
        }
        let mut inputs = Vec::new();
        for &input in &node.inputs {
            let is_same_step = self.nodes[input].step == node.step;
            let mut other_step = HashMap::new();
            let instance = self.instantiate(
                input,
                shares,
                if is_same_step {
                    within_step
                } else {
                    &mut other_step
                },
            );
            inputs.push((instance, self.nodes[input].edge.schema.clone()));
        }
        let index = self.instances.len();
        self.instances.push(Instance {
            node: id,
            inputs,
            output: node.edge.schema.clone(),
            rows: None,
        });
        self.runs[id].push(index);
        within_step.insert(id, index);
        index
    }
}
