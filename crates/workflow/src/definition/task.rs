//! One task, as it is written.

use std::collections::HashMap;

use anabranch_core::exports::Reach;
use anabranch_pipeline::{Diagnostic, Name, Node, Parameters};
use itertools::Itertools;
use serde::de::DeserializeOwned;

use crate::report::TaskStatus;

const ACTIONS: [&str; 15] = [
    "run", "sql", "set", "if", "shell", "http", "mail", "copy", "move", "delete", "zip", "unzip",
    "wait", "log", "fail",
];
const OTHER_KEYS: [&str; 14] = [
    "after",
    "after_any",
    "then",
    "else",
    "fork",
    "when",
    "for_each",
    "parallel",
    "stop_on_failure",
    "scope",
    "retries",
    "timeout",
    "may_fail",
    "description",
];

pub(crate) struct Task {
    pub name: Name,
    /// All of its keys.
    pub node: Node,
    /// The key of its action.
    pub action: &'static str,
    /// All of these must hold before the task starts.
    pub after: Vec<Dependency>,
    /// If there are any, one of these must hold before the task starts.
    pub after_any: Vec<Dependency>,
    pub may_fail: bool,
    pub hops: Hops,
    /// For a loop: whether no row starts after one has failed.
    pub stops_on_failure: bool,
    /// For a `set`: which workflows get its values.
    pub reach: Reach,
}

/// In a flow, the positions of the tasks that follow one.
#[derive(Default)]
pub(crate) struct Hops {
    /// After a success.
    pub then: Vec<usize>,
    /// After a failure, or if the task was skipped.
    pub otherwise: Vec<usize>,
    /// Whether they run side by side, and not one after the other.
    pub forks: bool,
}

impl Hops {
    /// Whether a task has one of the keys that make its workflow a flow.
    pub fn are_in(node: &Node) -> bool {
        node.has_key("then") || node.has_key("else")
    }

    pub fn all(&self) -> impl Iterator<Item = usize> {
        self.then.iter().chain(&self.otherwise).copied()
    }

    fn read(node: &Node, positions: &HashMap<&str, usize>, errors: &mut Vec<Diagnostic>) -> Self {
        let mut targets = |key| {
            let names: Vec<Name> = plain_key(node, key, errors);
            let found = names.iter().filter_map(|name| {
                let position = position_of(name, positions).map_err(|error| error.at(name.span));
                position.map_err(|error| errors.push(error)).ok()
            });
            found.collect()
        };
        Self {
            then: targets("then"),
            otherwise: targets("else"),
            forks: plain_key(node, "fork", errors),
        }
    }
}

/// The value of a key in which no parameter has a part, or its default.
fn plain_key<T: DeserializeOwned + Default>(
    node: &Node,
    key: &str,
    errors: &mut Vec<Diagnostic>,
) -> T {
    let value = node.get(key);
    let value = value.and_then(|it| Parameters::default().decode(it, errors));
    value.unwrap_or_default()
}

fn position_of(name: &str, positions: &HashMap<&str, usize>) -> Result<usize, Diagnostic> {
    let unknown = || Diagnostic::unknown("task", name, positions.keys().copied().sorted());
    positions.get(name).copied().ok_or_else(unknown)
}

#[derive(Clone, Copy)]
pub(crate) struct Dependency {
    /// The task's position.
    pub task: usize,
    pub awaited: Awaited,
}

/// What must become of an earlier task.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Awaited {
    Success,
    Failure,
    /// A success or a failure.
    End,
    Skip,
}

impl Awaited {
    const ALL: [Self; 4] = [Self::Success, Self::Failure, Self::End, Self::Skip];

    pub fn name(self) -> &'static str {
        match self {
            Self::Success => "succeeded",
            Self::Failure => "failed",
            Self::End => "ended",
            Self::Skip => "skipped",
        }
    }

    pub fn is_met_by(self, status: TaskStatus) -> bool {
        matches!(
            (self, status),
            (Self::Success | Self::End, TaskStatus::Succeeded)
                | (Self::Failure | Self::End, TaskStatus::Failed)
                | (Self::Skip, TaskStatus::Skipped)
        )
    }
}

impl Task {
    /// It follows the task `above` unless it names others. If it has an error, it is good only for
    /// finding those of other tasks.
    pub(super) fn read(
        name: Name,
        node: &Node,
        above: Option<Dependency>,
        positions: &HashMap<&str, usize>,
        errors: &mut Vec<Diagnostic>,
    ) -> Self {
        if name.is_empty() || name.contains('.') {
            errors.push(
                name.error("a task's name cannot be empty or hold a `.`, which selects an outcome"),
            );
        }
        let action = action_of(&name, node, errors);
        // The graph is the same in every run, so no parameter has a part in it.
        let plain = Parameters::default();
        let mut dependencies = |key| {
            let references: Vec<Name> = plain.decode(node.get(key)?, errors).unwrap_or_default();
            let found = references.iter().map(|it| dependency(it, positions));
            Some(
                found
                    .filter_map(|it| it.map_err(|error| errors.push(error)).ok())
                    .collect_vec(),
            )
        };
        let after = dependencies("after");
        let after_any = dependencies("after_any");
        let implied = above.filter(|_| after_any.is_none());
        let mut refuse = |key, cause: &str| {
            errors.extend(node.get(key).map(|it| Diagnostic::new(cause).at(it.span)));
        };
        if node
            .get("after_any")
            .and_then(Node::items)
            .is_some_and(<[_]>::is_empty)
        {
            refuse("after_any", "`after_any` needs at least one task");
        }
        let statuses = [
            TaskStatus::Succeeded,
            TaskStatus::Failed,
            TaskStatus::Skipped,
        ];
        let by_task = after.iter().flatten().into_group_map_by(|it| it.task);
        let can_hold = |all: &Vec<&Dependency>| {
            statuses
                .iter()
                .any(|status| all.iter().all(|it| it.awaited.is_met_by(*status)))
        };
        if !by_task.values().all(can_hold) {
            refuse(
                "after",
                "these cannot all hold; for one of them, write `after_any`",
            );
        }
        if !node.has_key("for_each") {
            refuse("parallel", "`parallel` needs a `for_each`");
            refuse("stop_on_failure", "`stop_on_failure` needs a `for_each`");
        }
        if !Hops::are_in(node) {
            refuse("fork", "`fork` needs a `then` or an `else`");
        }
        if action != "set" {
            refuse("scope", "`scope` goes with `set`");
        }
        if action == "if" {
            refuse(
                "for_each",
                "an `if` has one answer, so it cannot have a `for_each`",
            );
        }
        if action == "set" {
            refuse(
                "for_each",
                "a `set` gives one row, so it cannot have a `for_each`",
            );
        }
        Self {
            name,
            node: node.clone(),
            action,
            after: after.unwrap_or(Vec::from_iter(implied)),
            after_any: after_any.unwrap_or_default(),
            may_fail: plain_key(node, "may_fail", errors),
            hops: Hops::read(node, positions, errors),
            stops_on_failure: plain_key(node, "stop_on_failure", errors),
            reach: plain_key(node, "scope", errors),
        }
    }

    /// Whether it runs a file that shares the workflow's parameters.
    pub fn shares(&self) -> bool {
        self.action == "run" && plain_key(self.value(), "share", &mut Vec::new())
    }

    pub fn dependencies(&self) -> impl Iterator<Item = &Dependency> {
        self.after.iter().chain(&self.after_any)
    }

    /// Whether its kind of action can promise that a crash never makes its work happen twice.
    pub fn may_land_once(&self) -> bool {
        ["run", "sql", "set", "if", "wait", "log", "fail"].contains(&self.action)
    }

    /// The value of its action.
    pub fn value(&self) -> &Node {
        self.node.get(self.action).unwrap_or(&self.node)
    }
}

fn action_of(name: &Name, node: &Node, errors: &mut Vec<Diagnostic>) -> &'static str {
    let errors_before = errors.len();
    node.check_keys("a task", &[&ACTIONS[..], &OTHER_KEYS].concat(), errors);
    let mut found = node.entries().filter_map(|(key, value)| {
        let action = ACTIONS.into_iter().find(|action| *action == key)?;
        Some((action, value.span))
    });
    let first = found.next();
    errors.extend(found.map(|(_, span)| {
        let second = Diagnostic::new("a task has one action").at(span);
        second.help("give this one a task of its own")
    }));
    if first.is_none() && errors.len() == errors_before {
        let none = name.error("this task has no action");
        errors.push(none.help(format!("add one of: {}", ACTIONS.join(", "))));
    }
    first.unwrap_or_default().0
}

fn dependency(
    reference: &Name,
    positions: &HashMap<&str, usize>,
) -> Result<Dependency, Diagnostic> {
    let (name, outcome) = reference
        .split_once('.')
        .unwrap_or((reference, Awaited::Success.name()));
    let task = position_of(name, positions);
    let awaited = Awaited::ALL.into_iter().find(|it| it.name() == outcome);
    let awaited = awaited
        .ok_or_else(|| Diagnostic::unknown("outcome", outcome, Awaited::ALL.map(Awaited::name)));
    Ok(Dependency {
        task: task.map_err(|error| error.at(reference.span))?,
        awaited: awaited.map_err(|error| error.at(reference.span))?,
    })
}
