//! Tests the conditions of a filter before the joins and sorts above it, so that those hold fewer
//! rows. The filter itself still runs.
//!
//! ```text
//!  orders ── (filter paid) ──┐
//!                            ├─ join ── filter paid and big
//!  items ─── (filter big) ───┘
//! ```
//!
//! A condition stops at a fork, since the other branch needs the rows. One that may fail stays where
//! it is.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use anabranch_core::Result;
use anabranch_sql::{Expression, selectivity, without_texts};
use arrow::datatypes::DataType;
use datafusion::logical_expr::Expr;
use datafusion::logical_expr::utils::split_conjunction;
use itertools::Itertools;

use super::{Edge, Node, NodeId, PlannedStep, Work};
use crate::operators::project::Filter;

/// A node, and the position of one of its inputs.
type Port = (NodeId, usize);

/// What the columns of a condition are called at some port, by their names at its filter.
type Names<'a> = HashMap<&'a str, &'a str>;

#[derive(Default)]
pub(super) struct EarlyFilters {
    /// The conditions to test at each port, each with the index of its filter's step.
    tests: BTreeMap<Port, Vec<(usize, Expr)>>,
    /// The ports that get fewer rows than were expected, with the share that is left.
    shares: Vec<(Port, f64)>,
}

/// Follows one condition upstream.
struct Search<'a> {
    nodes: &'a [Node],
    readers: &'a [usize],
    /// Where to test the condition.
    found: Vec<(Port, Names<'a>)>,
    /// The ports from there down to the filter.
    passed: Vec<Port>,
}

impl<'a> Search<'a> {
    /// Finds the earliest ports at or above `port` that lead into a step which holds rows.
    /// `holder` is the last such step that the condition has passed.
    fn climb(&mut self, port: Port, names: Names<'a>, holder: Option<usize>) {
        let nodes = self.nodes;
        let found_before = self.found.len();
        let id = nodes[port.0].inputs[port.1];
        let node = &nodes[id];
        let is_fork = self.readers[id] > 1;
        for (position, &input) in node.inputs.iter().enumerate().filter(|_| !is_fork) {
            let passage = node.work.passage(position);
            let above = names.iter().map(|(&at_filter, column)| {
                let source = passage.source(column, &nodes[input].edge.schema)?;
                Some((at_filter, source))
            });
            if let Some(above) = above.collect() {
                let holder = node.work.holds_rows().then_some(node.step).or(holder);
                self.climb((id, position), above, holder);
            }
        }
        if self.found.len() == found_before && holder == Some(nodes[port.0].step) {
            self.found.push((port, names));
        }
        if self.found.len() > found_before {
            self.passed.push(port);
        }
    }
}

impl EarlyFilters {
    pub fn find(nodes: &[Node]) -> Result<Self> {
        let readers = running_readers(nodes);
        let mut early = Self::default();
        let mut is_below_holder = Vec::new();
        for (id, node) in nodes.iter().enumerate() {
            let has_holder_above = node.inputs.iter().any(|&input| is_below_holder[input]);
            is_below_holder.push(has_holder_above || node.work.holds_rows());
            let is_worth_a_search = has_holder_above && readers[id] > 0;
            let Some(predicate) = node.work.predicate().filter(|_| is_worth_a_search) else {
                continue;
            };
            let scope = node.edge.scope();
            let conditions = split_conjunction(&predicate.expr).into_iter();
            for condition in conditions.filter(|it| !it.is_volatile() && !scope.may_fail(it)) {
                early.add(nodes, &readers, id, condition)?;
            }
        }
        Ok(early)
    }

    fn add(
        &mut self,
        nodes: &[Node],
        readers: &[usize],
        filter: NodeId,
        condition: &Expr,
    ) -> Result<()> {
        let columns = condition.column_refs().into_iter();
        let names: Names<'_> = columns.map(|it| (it.name(), it.name())).collect();
        if names.is_empty() {
            return Ok(());
        }
        let mut search = Search {
            nodes,
            readers,
            found: Vec::new(),
            passed: Vec::new(),
        };
        search.climb((filter, 0), names, None);
        for (port, names) in search.found {
            let renamed = Expression::new(condition.clone(), &DataType::Boolean)
                .extract(|part| Some((*names.get(part.try_as_col()?.name())?).to_owned()))?;
            let tests = self.tests.entry(port).or_default();
            tests.push((nodes[filter].step, renamed.expr));
        }
        let share = selectivity(condition);
        self.shares
            .extend(search.passed.into_iter().map(|port| (port, share)));
        Ok(())
    }

    /// Adds the filters to `nodes`, and returns the new id of each node that was there.
    pub fn insert(mut self, nodes: &mut Vec<Node>, steps: &[PlannedStep]) -> Vec<NodeId> {
        for ((id, position), share) in self.shares {
            if let Work::Stream(operator) = &mut nodes[id].work
                && let Some(thinned) = operator.thinned(position, share)
            {
                *operator = thinned;
            }
        }
        let mut new_ids = Vec::new();
        for (id, mut node) in std::mem::take(nodes).into_iter().enumerate() {
            for (position, input) in node.inputs.iter_mut().enumerate() {
                *input = new_ids[*input];
                let tests = self.tests.remove(&(id, position)).unwrap_or_default();
                if let Some((predicate, reason)) = combined(tests, steps) {
                    nodes.push(Node {
                        step: node.step,
                        work: Work::Rows(Arc::new(Filter { predicate })),
                        inputs: vec![*input],
                        edge: Edge {
                            node: nodes.len(),
                            ..nodes[*input].edge.clone()
                        },
                        reason: Some(reason),
                        terminal: None,
                        is_unrepeatable: false,
                    });
                    *input = nodes.len() - 1;
                }
            }
            node.edge.node = nodes.len();
            new_ids.push(nodes.len());
            nodes.push(node);
        }
        new_ids
    }
}

/// One predicate for all `tests` of a port, and the reason for it.
fn combined(tests: Vec<(usize, Expr)>, steps: &[PlannedStep]) -> Option<(Expression, String)> {
    let (filters, conditions): (Vec<_>, Vec<_>) = tests.into_iter().unzip();
    let all = conditions.into_iter().tree_reduce(Expr::and)?;
    let mut predicate = Expression::new(all, &DataType::Boolean);
    let filters = filters.into_iter().unique().map(|step| &steps[step]);
    if filters.clone().any(|step| step.binds_secret) {
        let label = without_texts(&predicate.to_string());
        predicate = predicate.labelled(&label);
    }
    let mut names = filters.map(|step| format!("`{}`", step.name.value));
    let reason = format!("no other row gets past {}", names.join(" and "));
    Some((predicate, reason))
}

/// For each node, how many inputs of running nodes read it.
pub(super) fn running_readers(nodes: &[Node]) -> Vec<usize> {
    let mut readers = vec![0; nodes.len()];
    for (id, node) in nodes.iter().enumerate().rev() {
        if node.terminal.is_some() || readers[id] > 0 {
            node.inputs.iter().for_each(|&input| readers[input] += 1);
        }
    }
    readers
}
