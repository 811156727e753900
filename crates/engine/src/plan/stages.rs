//! Decides where and when each copy runs.
//!
//! Workers do not stream to each other. Rows that change workers wait in files, so the plan falls
//! into stages, and each worker has one task in each stage. Inside a task, nodes are joined by
//! queues, as they are on one machine.
//!
//! ```text
//!  stage 1                                    stage 2
//!  read ─┬─ filter ── write                   exchange ── aggregate ──┐
//!        ├─ aggregate ── router ──▶ files ··▶                         ├─ join ── ...
//!        └────────────────────────▶ files ··▶ ────────────────────────┘
//! ```

use std::ops::Range;

use itertools::Itertools;

use super::{Instance, Node, Work};
use crate::exchange::Routing;

pub struct Stages {
    /// How many stages there are. They are numbered from 1.
    pub count: usize,
    /// For each instance.
    stages: Vec<usize>,
    /// For each node, the worker of each copy. A worker's copies are consecutive.
    workers: Vec<Vec<usize>>,
    pub cuts: Vec<Cut>,
}

/// An input whose rows were made in an earlier stage.
pub struct Cut {
    /// The instances at its two ends.
    pub from: usize,
    pub to: usize,
    /// Which input of `to` it is.
    pub position: usize,
}

/// One worker's part of one stage.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, serde::Serialize, serde::Deserialize,
)]
pub struct TaskId {
    pub stage: usize,
    pub worker: usize,
}

impl TaskId {
    /// The whole of a run on one machine.
    pub const ONLY: Self = Self {
        stage: 1,
        worker: 0,
    };
}

impl Stages {
    pub(super) fn new(nodes: &[Node], instances: &[Instance], workers: usize) -> Self {
        let workers = place(nodes, workers);
        let crosses = |instance: &Instance| {
            let node = &nodes[instance.node];
            matches!(node.work, Work::Exchange(_))
                && !workers[instance.node]
                    .iter()
                    .chain(&workers[node.inputs[0]])
                    .all_equal()
        };
        let stages = order(instances, &instances.iter().map(crosses).collect_vec());
        let inputs = instances.iter().enumerate().flat_map(|(to, instance)| {
            instance
                .inputs
                .iter()
                .enumerate()
                .map(move |(position, &(from, _))| Cut { from, to, position })
        });
        let cuts = inputs
            .filter(|cut| stages[cut.from] < stages[cut.to])
            .collect();
        Self {
            count: stages.iter().copied().max().unwrap_or(1),
            stages,
            workers,
            cuts,
        }
    }

    pub fn stage(&self, instance: usize) -> usize {
        self.stages[instance]
    }
}

impl super::Plan {
    /// The copies of an instance that `task` runs.
    pub fn copies_in(&self, instance: usize, task: TaskId) -> Range<usize> {
        let workers = &self.stages.workers[self.instances[instance].node];
        let start = workers.iter().position(|worker| *worker == task.worker);
        let Some(start) = start.filter(|_| self.stages.stage(instance) == task.stage) else {
            return 0..0;
        };
        start
            ..start
                + workers[start..]
                    .iter()
                    .take_while(|worker| **worker == task.worker)
                    .count()
    }

    pub fn task_of(&self, instance: usize, copy: usize) -> TaskId {
        TaskId {
            stage: self.stages.stage(instance),
            worker: self.stages.workers[self.instances[instance].node][copy],
        }
    }

    /// The tasks that run an instance.
    pub fn tasks_of(&self, instance: usize) -> impl Iterator<Item = TaskId> {
        (0..self.node_of(instance).edge.copies())
            .map(move |copy| self.task_of(instance, copy))
            .dedup()
    }

    /// Every task that has something to do, in order.
    pub fn tasks(&self) -> Vec<TaskId> {
        (0..self.instances.len())
            .flat_map(|instance| self.tasks_of(instance))
            .unique()
            .sorted()
            .collect()
    }

    /// The copies of the instance `other`, at one end of `cut`, that are joined to `copy` at the
    /// other.
    fn joined(&self, cut: &Cut, copy: usize, other: usize) -> Range<usize> {
        match self.node_of(cut.to).work {
            Work::Exchange(_) => 0..self.node_of(other).edge.copies(),
            _ => copy..copy + 1,
        }
    }

    pub fn senders(&self, cut: &Cut, receiver: usize) -> Range<usize> {
        self.joined(cut, receiver, cut.from)
    }

    pub fn receivers(&self, cut: &Cut, sender: usize) -> Range<usize> {
        self.joined(cut, sender, cut.to)
    }

    /// Whether all receivers get the same rows, so that one stream of each sender serves them all.
    pub fn is_broadcast(&self, cut: &Cut) -> bool {
        matches!(&self.node_of(cut.to).work, Work::Exchange(exchange) if matches!(exchange.routing, Routing::Broadcast))
    }
}

/// Nodes with no exchange between them form a group, and copy `c` of each is on one worker. A
/// group's copies are spread evenly, and groups with fewer copies than there are workers take
/// turns.
fn place(nodes: &[Node], workers: usize) -> Vec<Vec<usize>> {
    let stays = |node: &Node, input: &Node| {
        !matches!(node.work, Work::Exchange(_))
            || node.edge.copies() == 1 && input.edge.copies() == 1
    };
    let edges = nodes
        .iter()
        .enumerate()
        .flat_map(|(id, node)| node.inputs.iter().map(move |&input| (input, id)));
    let groups = connect(
        nodes.len(),
        edges.filter(|&(input, id)| stays(&nodes[id], &nodes[input])),
    );
    let (mut placed, mut turn): (Vec<Vec<usize>>, _) = (Vec::new(), 0);
    for (id, node) in nodes.iter().enumerate() {
        let copies = node.edge.copies();
        if groups[id] < id {
            placed.push(placed[groups[id]].clone());
            continue;
        }
        let first = if copies < workers { turn } else { 0 };
        turn += usize::from(copies < workers);
        placed.push(
            (0..copies)
                .map(|copy| (first + copy * workers / copies) % workers)
                .collect(),
        );
    }
    placed
}

/// The stage of each instance. One that `crosses` between workers must follow its input.
fn order(instances: &[Instance], crosses: &[bool]) -> Vec<usize> {
    let edges = || {
        let inputs = instances.iter().enumerate();
        inputs.flat_map(|(to, instance)| instance.inputs.iter().map(move |&(from, _)| (from, to)))
    };
    let mut earliest = vec![1; instances.len()];
    edges().for_each(|(from, to)| {
        earliest[to] = earliest[to].max(earliest[from] + usize::from(crosses[to]))
    });

    // Each piece that streams then waits as long as its readers allow. So the large side of a join
    // is read when the small one has arrived, and never reaches a file.
    let pieces = connect(
        instances.len(),
        edges().filter(|&(from, to)| earliest[from] == earliest[to]),
    );
    let leaving = edges()
        .filter(|&(from, to)| pieces[from] != pieces[to])
        .into_group_map_by(|&(from, _)| pieces[from]);
    let mut latest = earliest.clone();
    for (piece, edges) in leaving
        .into_iter()
        .sorted_by_key(|(piece, _)| std::cmp::Reverse(earliest[*piece]))
    {
        let allowed = edges
            .into_iter()
            .map(|(_, to)| latest[pieces[to]] - usize::from(crosses[to]));
        latest[piece] = allowed.min().unwrap_or(earliest[piece]);
    }
    pieces.into_iter().map(|piece| latest[piece]).collect()
}

/// For each of `count` items, the first item that `edges` connect it to.
fn connect(count: usize, edges: impl Iterator<Item = (usize, usize)>) -> Vec<usize> {
    let mut first = (0..count).collect_vec();
    let root = |first: &mut [usize], mut item: usize| {
        while first[item] != item {
            first[item] = first[first[item]];
            item = first[item];
        }
        item
    };
    for (a, b) in edges {
        let a = root(&mut first, a);
        let b = root(&mut first, b);
        first[a.max(b)] = a.min(b);
    }
    (0..count).map(|item| root(&mut first, item)).collect()
}
