//! The graph of a flow: a workflow that starts at its first task, and follows `then` and `else`.

use anabranch_pipeline::Diagnostic;
use indexmap::IndexSet;

use super::{Awaited, Task};
use crate::report::Edge;

/// The positions of the tasks, each after one that leads to it. Refuses what has no place in a flow.
pub(super) fn order(tasks: &[Task], errors: &mut Vec<Diagnostic>) -> Vec<usize> {
    let mut reached = IndexSet::from([0]);
    let mut done = 0;
    while let Some(&position) = reached.get_index(done) {
        reached.extend(tasks[position].hops.all());
        done += 1;
    }
    for (position, task) in tasks.iter().enumerate() {
        for key in ["after", "after_any", "may_fail"] {
            errors.extend(task.node.get(key).map(|node| {
                Diagnostic::new(format!(
                    "a workflow with `then` or `else` cannot have `{key}`"
                ))
                .at(node.span)
            }));
        }
        if !reached.contains(&position) {
            let unreached = task
                .name
                .error(format!("no task leads to `{}`", task.name.value));
            errors.push(unreached.help("name it in a `then` or an `else`"));
        }
    }
    reached.into_iter().collect()
}

pub(super) fn edges(tasks: &[Task]) -> Vec<Edge> {
    let mut edges = Vec::new();
    for task in tasks {
        let hops = &task.hops;
        for next in hops.all().collect::<IndexSet<_>>() {
            let outcome = match (hops.then.contains(&next), hops.otherwise.contains(&next)) {
                (true, true) => Awaited::End,
                (true, false) => Awaited::Success,
                (false, _) => Awaited::Failure,
            };
            edges.push(Edge {
                from: task.name.value.clone(),
                to: tasks[next].name.value.clone(),
                outcome: outcome.name(),
                any: true,
            });
        }
    }
    edges
}

/// No more than so many tasks can be under way at once, unless a loop leads back to a fork.
pub(super) fn width(tasks: &[Task]) -> usize {
    let forks = tasks
        .iter()
        .map(|task| &task.hops)
        .filter(|hops| hops.forks);
    let branches = forks.map(|hops| hops.then.len().max(hops.otherwise.len()));
    1 + branches.map(|count| count.saturating_sub(1)).sum::<usize>()
}
