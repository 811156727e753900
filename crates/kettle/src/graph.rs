//! Walks the hops from the sources, and hands each step the rows that come to it.

use std::collections::{BTreeSet, HashMap};

use anabranch_pipeline::Diagnostic;
use indexmap::IndexMap;
use itertools::Itertools;

use crate::draft::Draft;
use crate::step::Step;
use crate::step::caller::{Caller, Exits, Outcome};
use crate::steps;
use crate::stream::Stream;
use crate::transformation::Transformation;
use crate::variables::Scope;
use crate::xml::Tag;

const MAX_STEPS: usize = 5_000;

/// Translates the transformation that the user has named.
pub(crate) fn translate_main(
    file: &Transformation,
    scope: &Scope<'_>,
    draft: &mut Draft,
) -> Outcome {
    translate(
        file,
        scope,
        draft,
        Caller {
            depth: 0,
            prefix: String::new(),
            inputs: Vec::new(),
            translate,
        },
    )
}

fn translate(
    file: &Transformation,
    scope: &Scope<'_>,
    draft: &mut Draft,
    caller: Caller,
) -> Outcome {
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

    let mut awaited = steps
        .keys()
        .map(|name| senders.get(name).map_or(0, Vec::len))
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
        let kind = xml.get("type").value().unwrap_or_default();
        let found = steps::find(kind).ok_or_else(|| steps::advice(kind));
        let finished = step.translate(found, inputs, !senders.is_empty());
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
        for target in all
            .iter()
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

/// Kettle runs each step that has an enabled hop, and each that is on the canvas with no hop at
/// all.
fn running_steps<'a>(file: &'a Transformation, draft: &mut Draft) -> IndexMap<&'a str, Tag<'a>> {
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
