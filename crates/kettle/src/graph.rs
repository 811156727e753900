//! Walks the hops from the sources, and hands each step the rows that come to it.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use anabranch_pipeline::Diagnostic;
use indexmap::{IndexMap, IndexSet};
use itertools::Itertools;

use crate::document::Document;
use crate::draft::{Draft, Output};
use crate::step::Step;
use crate::step::caller::{Caller, Exits, Outcome, Traffic};
use crate::step::stages::Timing;
use crate::steps;
use crate::stream::Stream;
use crate::variables::Scope;
use crate::xml::Tag;

const MAX_STEPS: usize = 5_000;

/// Translates the transformation that the user has named. Returns the rows to show for each step.
pub(crate) fn translate_main(
    file: &Document,
    scope: &Scope<'_>,
    draft: &mut Draft,
) -> BTreeMap<String, Output> {
    let shown = translate(file, scope, draft, Caller::of_user(translate)).shown;
    if draft.translated == 0 {
        draft
            .differences
            .push(Diagnostic::new("the file has no step that runs"));
    }
    if draft.is_block() && draft.has_stages() {
        let staged = Diagnostic::new(
            "this sub-transformation takes several stages, which a block cannot have",
        );
        draft
            .blockers
            .push(staged.help("it is carried over as a part of each transformation that calls it"));
    }
    shown.into_iter().collect()
}

fn translate(file: &Document, scope: &Scope<'_>, draft: &mut Draft, caller: Caller) -> Outcome {
    let mut outcome = Outcome::default();
    let steps = running_steps(file, draft);
    draft.translated += steps.len();
    if draft.translated > MAX_STEPS {
        draft.blockers.push(Diagnostic::new(format!(
            "there are more than {MAX_STEPS} steps"
        )));
        return outcome;
    }
    let hops = file
        .xml()
        .all("order/hop")
        .into_iter()
        .filter(|hop| hop.flag("enabled") != Some(false));
    let hops = hops.filter_map(|hop| hop.text("from").zip(hop.text("to")));
    let hops = hops
        .filter(|(from, to)| steps.contains_key(from) && steps.contains_key(to))
        .unique()
        .collect_vec();
    let targets = hops.iter().copied().into_group_map();
    let senders = hops.iter().map(|&(from, to)| (to, from)).into_group_map();
    let handlers = file
        .xml()
        .all("step_error_handling|transform_error_handling/error")
        .into_iter();
    let handlers = handlers.filter(|handler| handler.is("is_enabled"));
    let handlers: HashMap<_, _> = handlers
        .filter_map(|it| Some((it.text("source_step|source_transform")?, it)))
        .collect();
    let names = steps
        .keys()
        .map(|name| draft.reserve(&format!("{}{name}", caller.prefix)))
        .collect_vec();

    let waits = waits(&steps, &targets);
    let mut watched = HashMap::new();
    let orderings = hops
        .iter()
        .copied()
        .chain(waits.iter().copied())
        .unique()
        .collect_vec();
    let later = orderings.iter().copied().into_group_map();
    let earlier = orderings
        .iter()
        .map(|&(from, to)| (to, from))
        .into_group_map();
    let mut timings = HashMap::<&str, Timing>::new();
    let mut awaited = steps
        .keys()
        .map(|name| earlier.get(name).map_or(0, Vec::len))
        .collect_vec();
    let mut sources: BTreeSet<usize> = awaited.iter().positions(|count| *count == 0).collect();
    // A step follows its input at once where it can, so that the pipeline reads as the data flows.
    let mut ready = Vec::new();
    let mut arrived = HashMap::<(&str, String), Stream>::new();
    while let Some(index) = ready.pop().or_else(|| sources.pop_first()) {
        let (name, xml) = steps
            .get_index(index)
            .map_or(("", file.xml()), |(name, xml)| (name, *xml));
        let senders = senders.get(name).map_or(&[][..], Vec::as_slice);
        let all = targets.get(name).cloned().unwrap_or_default();
        let inputs = senders
            .iter()
            .filter_map(|from| Some((*from, arrived.remove(&(*from, name.to_owned()))?)))
            .collect_vec();
        let errors = handlers
            .get(name)
            .and_then(|it| Some((*it, it.text("target_step|target_transform")?)));
        let errors = errors.filter(|(_, target)| all.contains(target));
        let targets = all
            .iter()
            .copied()
            .filter(|target| errors.is_none_or(|(_, other)| other != *target))
            .collect();

        let mut step = Step::new(
            file,
            scope,
            draft,
            &caller,
            xml,
            names[index].clone(),
            Exits { targets, errors },
        );
        let before = earlier
            .get(name)
            .into_iter()
            .flatten()
            .filter_map(|it| timings.get(it));
        step.timing = Timing::after(before.chain([&caller.timing]));
        let kind = xml.get("type").value().unwrap_or_default();
        let found = scope.test.and_then(|test| steps::stand_in(test, name));
        let found = found
            .or_else(|| steps::find(kind))
            .ok_or_else(|| steps::advice(kind));
        if is_metrics(&xml) {
            step.watched.clone_from(&watched);
        }
        let is_watched = waits.iter().any(|(awaited, _)| *awaited == name);
        let read = is_watched.then(|| inputs.iter().map(|(_, rows)| rows.clone()).collect());
        let finished = step.translate(found, inputs, !senders.is_empty());
        if let Some(read) = read {
            let error_target = errors.map(|(_, target)| target);
            let sent = finished
                .sent
                .iter()
                .filter(|(target, _)| Some(target.as_str()) != error_target);
            let written = sent
                .map(|(_, rows)| rows.clone())
                .pad_using(1, |_| step.rows.clone())
                .collect();
            watched.insert(
                name,
                Traffic {
                    kind: kind.to_owned(),
                    read,
                    written,
                },
            );
        }
        outcome.timing = Timing::after([&outcome.timing, &step.timing]);
        timings.insert(name, step.timing);
        outcome
            .shown
            .extend(finished.shown.map(|rows| (name.to_owned(), rows)));
        outcome
            .outputs
            .extend(finished.returned.map(|rows| (name.to_owned(), rows)));
        arrived.extend(
            finished
                .sent
                .into_iter()
                .map(|(target, rows)| ((name, target), rows)),
        );
        for target in later
            .get(name)
            .into_iter()
            .flatten()
            .rev()
            .filter_map(|target| steps.get_index_of(target))
        {
            awaited[target] -= 1;
            ready.extend((awaited[target] == 0).then_some(target));
        }
    }
    if let Some((name, xml)) = awaited
        .iter()
        .position(|count| *count > 0)
        .and_then(|index| steps.get_index(index))
    {
        draft.blockers.push(
            Diagnostic::new(format!("the hops form a loop, at or above `{name}`")).at(xml.span),
        );
    }
    outcome
}

/// Each step for whose end a BlockUntilStepsFinish or a StepsMetrics waits, and that step. One that it leads to itself
/// would make Kettle wait for ever.
fn waits<'a>(
    steps: &IndexMap<&'a str, Tag<'a>>,
    targets: &HashMap<&'a str, Vec<&'a str>>,
) -> Vec<(&'a str, &'a str)> {
    let mut waits = Vec::new();
    for (&name, xml) in steps
        .iter()
        .filter(|(_, it)| it.code("type").starts_with("blockuntil") || is_metrics(it))
    {
        let mut below = IndexSet::from([name]);
        let mut done = 0;
        while let Some(step) = below.get_index(done) {
            below.extend(targets.get(step).into_iter().flatten());
            done += 1;
        }
        let awaited = xml.all("steps|transforms/step|transform/name").into_iter();
        let awaited = awaited.filter_map(Tag::value);
        let awaited = awaited.filter(|it| steps.contains_key(it) && !below.contains(it));
        waits.extend(awaited.map(|it| (it, name)));
    }
    waits
}

fn is_metrics(step: &Tag<'_>) -> bool {
    ["stepsmetrics", "transformsmetrics"].contains(&step.code("type").as_str())
}

/// Kettle runs each step that has an enabled hop, and each that is on the canvas with no hop at
/// all.
fn running_steps<'a>(file: &'a Document, draft: &mut Draft) -> IndexMap<&'a str, Tag<'a>> {
    let mut is_enabled = HashMap::<&str, bool>::new();
    for hop in file.xml().all("order/hop") {
        for name in hop.all("from|to").into_iter().filter_map(Tag::value) {
            *is_enabled.entry(name).or_default() |= hop.flag("enabled") != Some(false);
        }
    }
    let mut steps = IndexMap::new();
    for step in file.xml().all("step|transform") {
        let name = step.text("name").unwrap_or_default();
        let runs = is_enabled
            .get(name)
            .copied()
            .unwrap_or(step.flag("GUI/draw") != Some(false));
        if runs && steps.insert(name, step).is_some() {
            draft.blockers.push(
                Diagnostic::new(format!("two steps are named `{name}`")).at(step.get("name").span),
            );
        }
    }
    steps
}
