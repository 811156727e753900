//! Finds the step that each reference means, and puts the steps in order.

use std::collections::{BTreeSet, HashMap, HashSet};

use super::{Input, Step};
use crate::Diagnostic;

/// What the full names of a document stand for.
#[derive(Debug, Default)]
pub(super) struct Names {
    /// In the order of the files. A step that has an error is among them.
    all: Vec<String>,
    known: HashSet<String>,
    /// The names that stand for another reference.
    links: HashMap<String, String>,
}

impl Names {
    pub fn new(all: Vec<String>, links: HashMap<String, String>) -> Self {
        Self {
            known: all.iter().chain(links.keys()).cloned().collect(),
            all,
            links,
        }
    }

    /// Sets the step and the output of `input`, whose `step` is still its full reference. The longest
    /// name that the reference starts with is the step.
    pub fn resolve(&self, input: &mut Input) -> Result<(), Diagnostic> {
        let prefix = input
            .step
            .strip_suffix(&input.reference)
            .unwrap_or_default()
            .to_owned();
        let mut reference = input.step.clone();
        let mut least = prefix.len();
        for _ in 0..=self.links.len() {
            let dots = reference.match_indices('.').map(|(dot, _)| dot);
            let mut ends = dots.chain([reference.len()]).filter(|end| *end >= least);
            let Some(end) = ends.rfind(|&end| self.known.contains(&reference[..end])) else {
                let local = self.all.iter().chain(self.links.keys());
                let local = local.filter_map(|name| name.strip_prefix(&prefix));
                let local: indexmap::IndexSet<_> =
                    local.filter(|name| !name.contains('.')).collect();
                return match least == prefix.len() && reference == input.step {
                    true => {
                        Err(Diagnostic::unknown("step", input.local_step(), local).at(input.span))
                    }
                    // The use of the block has this error.
                    false => Ok(()),
                };
            };
            let (name, rest) = reference.split_at(end);
            let Some(linked) = self.links.get(name) else {
                input.output = rest.strip_prefix('.').map(str::to_owned);
                input.step = name.to_owned();
                return Ok(());
            };
            reference = format!("{linked}{rest}");
            least = 0;
        }
        Err(Diagnostic::new(format!("`{}` is part of a cycle", input.reference)).at(input.span))
    }
}

/// Orders the steps so that each follows its inputs, and reports cycles.
pub(super) fn inputs_first(steps: Vec<Step>, errors: &mut Vec<Diagnostic>) -> Vec<Step> {
    let positions: HashMap<String, usize> = steps
        .iter()
        .map(|step| step.name.value.clone())
        .zip(0..)
        .collect();
    let inputs_of = |step: &Step| {
        let inputs = step.inputs.iter();
        inputs
            .filter_map(|input| positions.get(&input.step).copied())
            .collect()
    };
    let (order, on_cycle) = in_order(&steps.iter().map(inputs_of).collect::<Vec<_>>());
    errors.extend(on_cycle.map(|position| {
        let name = &steps[position].name;
        name.error(format!(
            "`{}` is part of a cycle: it reads its own output",
            name.value
        ))
    }));
    let mut steps: Vec<_> = steps.into_iter().map(Some).collect();
    order
        .into_iter()
        .filter_map(|at| steps[at].take())
        .collect()
}

/// The positions of some items, each after those that it `follows` and otherwise in their order. If
/// a cycle keeps some out, it also gives one that is on the cycle.
pub fn in_order(follows: &[Vec<usize>]) -> (Vec<usize>, Option<usize>) {
    let mut followers = vec![Vec::new(); follows.len()];
    for (follower, earlier) in follows.iter().enumerate() {
        earlier.iter().for_each(|&at| followers[at].push(follower));
    }
    let mut awaited: Vec<_> = follows.iter().map(Vec::len).collect();
    let mut ready: BTreeSet<usize> = (0..follows.len()).filter(|&at| awaited[at] == 0).collect();
    let mut order = Vec::new();
    while let Some(position) = ready.pop_first() {
        order.push(position);
        for &follower in &followers[position] {
            awaited[follower] -= 1;
            if awaited[follower] == 0 {
                ready.insert(follower);
            }
        }
    }
    // Each item that is left follows one that is left, so going back for long enough ends on a cycle.
    let is_left = |at: &usize| awaited[*at] > 0;
    let back = std::iter::successors((0..follows.len()).find(is_left), |&at| {
        follows[at].iter().copied().find(is_left)
    });
    (order, back.take(follows.len() + 1).last())
}
