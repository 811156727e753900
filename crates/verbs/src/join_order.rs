//! Runs a chain of inner `join` steps in another order, where the written one would give far more
//! rows on the way.
//!
//! Each step is first planned as it is written. If a better order exists, the last step plans all the
//! joins again, and the earlier steps hand their figures over to the joins that run first.

use std::collections::HashMap;

use anabranch_engine::plan::join::{Pairing, Side, join};
use anabranch_engine::plan::{Edge, NodeId, StepPlanner};
use anabranch_pipeline::Diagnostic;
use anabranch_sql::Expression;
use arrow::datatypes::DataType;
use itertools::Itertools;
use parking_lot::Mutex;

/// The written order stays unless it gives at least so many rows on the way, and so many times more
/// than another. Each step's figures are then those of its own inputs.
const MIN_ROWS: f64 = 1e6;
const MIN_GAIN: f64 = 5.0;
const MAX_TABLES: usize = 16;

/// The inner joins that lead to an edge.
#[derive(Clone)]
pub(crate) struct Chain {
    tables: Vec<Table>,
    links: Vec<Link>,
    /// The steps before the last, by their indices.
    steps: Vec<usize>,
    rows: f64,
    /// The rows that the joins before the last give, as they are written.
    written_cost: f64,
}

#[derive(Clone)]
struct Table {
    name: String,
    edge: Edge,
    /// Its columns under the names that the chain's output has for them, and its keys.
    columns: Vec<(String, Expression)>,
    /// Its rows before any filter, which is a guess at how many values its keys have.
    key_values: f64,
}

/// Two keys that must be equal, each with the index of its table.
type Link = [(usize, String); 2];

/// One join: of the parts that have these two tables.
struct Move {
    tables: [usize; 2],
    rows: f64,
}

/// By the node that gives its rows.
#[derive(Default)]
struct Chains(Mutex<HashMap<NodeId, Chain>>);

impl Chain {
    /// The chain of a step's two `inputs`, whose columns get these `names`, and whose `keys` have the
    /// types beside them.
    pub fn of(
        step: &mut StepPlanner<'_, '_>,
        inputs: &[Edge],
        names: &[Vec<String>; 2],
        keys: &[([String; 2], DataType)],
    ) -> Option<Self> {
        let [mut left, mut right] = [0, 1].map(|side| Self::before(step, side, &inputs[side]));
        let offset = left.tables.len();
        let mut links = Vec::new();
        for ([ours, theirs], data_type) in keys {
            let (table, key) = right.add_key(step, theirs, data_type)?;
            links.push([left.add_key(step, ours, data_type)?, (offset + table, key)]);
        }
        left.rename(&inputs[0], &names[0]);
        right.rename(&inputs[1], &names[1]);
        let cost_of = |part: &Self| {
            part.written_cost
                + if part.tables.len() > 1 {
                    part.rows
                } else {
                    0.0
                }
        };
        let written_cost = cost_of(&left) + cost_of(&right);
        let tables = [left.tables, right.tables].concat();
        let moved = right
            .links
            .into_iter()
            .map(|link| link.map(|(table, key)| (offset + table, key)));
        let rows = pairs(&tables, [left.rows, right.rows], links.iter());
        let is_plain =
            tables.len() <= MAX_TABLES && !tables.iter().any(|table| table.edge.is_placed);
        is_plain.then(|| Self {
            links: left.links.into_iter().chain(moved).chain(links).collect(),
            steps: [left.steps, right.steps].concat(),
            tables,
            rows,
            written_cost,
        })
    }

    /// The chain that ends in one input, if this step is its only reader, or else that input alone.
    fn before(step: &mut StepPlanner<'_, '_>, side: usize, input: &Edge) -> Self {
        let name = step.step.inputs[side].step.clone();
        let readers = step.document.steps.iter().flat_map(|step| &step.inputs);
        let is_only_reader = readers.filter(|other| other.step == name).count() == 1;
        let known = step.memo::<Chains>().0.lock().remove(&input.node);
        known.filter(|_| is_only_reader).unwrap_or_else(|| Self {
            tables: vec![Table {
                name: format!("`{name}`"),
                edge: input.clone(),
                columns: input.visible_columns().collect(),
                key_values: step.unfiltered_rows(input) as f64,
            }],
            links: Vec::new(),
            steps: Vec::new(),
            rows: input.estimated_rows as f64,
            written_cost: 0.0,
        })
    }

    /// Gives the table that has `column` a copy of it under a name that no step changes.
    fn add_key(
        &mut self,
        step: &mut StepPlanner<'_, '_>,
        column: &str,
        data_type: &DataType,
    ) -> Option<(usize, String)> {
        let (index, value) = self.tables.iter().enumerate().find_map(|(index, table)| {
            let (_, value) = table.columns.iter().find(|(name, _)| name == column)?;
            Some((index, value.clone()))
        })?;
        let key = step.hidden(column);
        self.tables[index]
            .columns
            .push((key.clone(), value.cast(data_type)));
        Some((index, key))
    }

    fn rename(&mut self, input: &Edge, names: &[String]) {
        let new_names: HashMap<_, _> = input.visible_names().zip(names).collect();
        for (name, _) in self.tables.iter_mut().flat_map(|table| &mut table.columns) {
            if let Some(&new) = new_names.get(name.as_str()) {
                name.clone_from(new);
            }
        }
    }

    /// The rows of `written`, which is the chain's output, in the best order of the joins.
    pub fn planned(
        mut self,
        step: &mut StepPlanner<'_, '_>,
        written: Edge,
    ) -> Result<Edge, Diagnostic> {
        let moves = self.best_moves();
        let cost: f64 = moves.iter().rev().skip(1).map(|it| it.rows).sum();
        let is_far_better = self.written_cost >= MIN_ROWS.max(MIN_GAIN * cost);
        let mut output = if is_far_better {
            self.joined(step, &moves, &written)?
        } else {
            written
        };
        output.estimated_rows = self.rows as u64;
        self.steps.push(step.index());
        step.memo::<Chains>().0.lock().insert(output.node, self);
        Ok(output)
    }

    /// Each time, the two parts whose join is expected to give the fewest rows are joined. Parts with
    /// no key between them come last.
    fn best_moves(&self) -> Vec<Move> {
        let mut part_of = (0..self.tables.len()).collect_vec();
        let mut rows = self
            .tables
            .iter()
            .map(|it| it.edge.estimated_rows as f64)
            .collect_vec();
        let mut moves = Vec::new();
        loop {
            let parts = part_of.iter().copied().sorted().dedup().collect_vec();
            let candidates = parts.into_iter().tuple_combinations().map(|(one, other)| {
                let links = self.links_between(&part_of, [one, other]).collect_vec();
                let rows = pairs(&self.tables, [rows[one], rows[other]], links.iter());
                (
                    links.is_empty(),
                    Move {
                        tables: [one, other],
                        rows,
                    },
                )
            });
            let best = candidates.min_by(|a, b| a.0.cmp(&b.0).then(a.1.rows.total_cmp(&b.1.rows)));
            let Some((_, best)) = best else {
                return moves;
            };
            merge(&mut part_of, best.tables);
            rows[best.tables[0]] = best.rows;
            moves.push(best);
        }
    }

    /// Each with the key of the first of the `parts` first.
    fn links_between(&self, part_of: &[usize], parts: [usize; 2]) -> impl Iterator<Item = Link> {
        let both_ways = self
            .links
            .iter()
            .flat_map(|[one, other]| [[one.clone(), other.clone()], [other.clone(), one.clone()]]);
        both_ways.filter(move |[one, other]| [part_of[one.0], part_of[other.0]] == parts)
    }

    fn joined(
        &self,
        step: &mut StepPlanner<'_, '_>,
        moves: &[Move],
        written: &Edge,
    ) -> Result<Edge, Diagnostic> {
        let parts = self.tables.iter().map(|table| {
            let once = step.once(&table.edge);
            (
                table.name.clone(),
                step.project(&once, table.columns.clone()),
            )
        });
        let mut parts = parts.collect_vec();
        let mut part_of = (0..parts.len()).collect_vec();
        let mut earlier_steps = self.steps.iter().copied().sorted();
        for &Move { tables, rows } in moves {
            let links = self.links_between(&part_of, tables).collect_vec();
            let sides = [0, 1].map(|side| Side {
                name: parts[tables[side]].0.clone(),
                edge: parts[tables[side]].1.clone(),
                keys: links.iter().map(|link| link[side].1.clone()).collect(),
            });
            let name = format!("{} with {}", sides[0].name, sides[1].name);
            let mut edge = join(step, sides, Pairing::default())?;
            edge.estimated_rows = rows as u64;
            let reason = format!(
                "{name} comes here, since the joins as they are written would give far more rows"
            );
            step.give_reason(&edge, &reason);
            if let Some(earlier) = earlier_steps.next() {
                step.hand_over(earlier, &edge, &name);
            }
            parts[tables[0]] = (name, edge);
            merge(&mut part_of, tables);
        }
        let all = &parts[0].1;
        let outputs = written
            .visible_names()
            .map(|name| (name.to_owned(), all.column(name)));
        Ok(step.project(all, outputs.collect()))
    }
}

/// A part goes by the index of its first table.
fn merge(part_of: &mut [usize], [first, second]: [usize; 2]) {
    part_of
        .iter_mut()
        .filter(|part| **part == second)
        .for_each(|part| *part = first);
}

/// How many pairs two parts with so many `rows` give. A key is taken to be unique in the smaller of
/// its two tables.
fn pairs<'a>(tables: &[Table], rows: [f64; 2], links: impl Iterator<Item = &'a Link>) -> f64 {
    let values = links.map(|[one, other]| tables[one.0].key_values.min(tables[other.0].key_values));
    (rows[0] * rows[1] / values.fold(1.0, f64::max)).max(1.0)
}
