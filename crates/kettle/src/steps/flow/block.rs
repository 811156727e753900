//! Makes a block of a sub-transformation. What its steps become depends on the types and the masks of the
//! fields that they get, so callers share a block only if its text is the same for them.

use anabranch_pipeline::quote;
use serde_json::{Value as Json, json};

use crate::document::Document;
use crate::draft::{Draft, Fallback, INPUT, Node, Output};
use crate::names::is_of_user;
use crate::render;
use crate::step::Step;
use crate::step::caller::{Caller, Outcome};
use crate::stream::Stream;
use crate::variables::Scope;

/// Adds a `use` of `file`. Gives `None` if it is not to be a block, or cannot be one.
pub(super) fn call(
    step: &mut Step<'_>,
    file: &Document,
    scope: &Scope<'_>,
    caller: &Caller,
) -> Option<Outcome> {
    let project = scope.project()?;
    let has_originals = !step.draft.wanted_originals.is_empty();
    let mut draft = Draft {
        translated: step.draft.translated,
        ..Draft::default()
    };
    let inputs = caller.inputs.iter().map(|(name, rows)| {
        let node = Node {
            name: draft.reserve("rows"),
            verb: INPUT,
            ..Node::default()
        };
        let from = Some(draft.add(node));
        (
            name.clone(),
            Stream {
                from,
                listed_by: None,
                ..rows.clone()
            },
        )
    });
    let inner = Caller {
        depth: caller.depth,
        prefix: String::new(),
        inputs: inputs.collect(),
        timing: caller.timing.in_first_stage(),
        translate: caller.translate,
    };
    let mut outcome = (caller.translate)(file, scope, &mut draft, inner);
    let is_own = |rows: &Stream| {
        rows.from
            .as_ref()
            .is_some_and(|it| draft.nodes[it.node].verb != INPUT)
    };
    let clashes = draft.parameters.iter().any(|(name, own)| {
        let other = step.draft.parameters.get(name);
        !is_of_user(&own.variable) && other.is_some_and(|other| other.default != own.default)
    });
    let fits = draft.blockers.is_empty()
        && !clashes
        && !(has_originals || draft.has_stages())
        && draft.wanted_originals.is_empty()
        && draft.partition_schemas.is_empty()
        && draft.nodes.iter().any(|node| node.verb != INPUT)
        && draft.nodes.iter().all(|node| node.verb != "export")
        && outcome.outputs.iter().all(|(_, rows)| is_own(rows));
    if !fits {
        return None;
    }

    let text = render::pipeline(&draft, 0);
    let stem = file.path.file_stem().unwrap_or_default().to_string_lossy();
    let name = project.block(scope.main_folder(), &stem, &text);
    let arguments = draft
        .parameters
        .keys()
        .map(|name| (name.clone(), Json::from(format!("${{{name}}}"))));
    let mut options = json!({"path": quote::literal(&name)});
    if !draft.parameters.is_empty() {
        options["params"] = arguments.collect();
    }
    let streams: Vec<_> = caller.inputs.iter().map(|(_, rows)| rows).collect();
    step.rows = Stream::default();
    step.emit_with("use", options, &streams);
    let node = step.rows.from.clone()?.node;
    step.sink = step.rows.from.clone();
    for (_, rows) in &mut outcome.outputs {
        let name = rows.from.as_ref().map(|inner| draft.reference(inner));
        rows.from = Some(Output { node, name });
    }
    outcome.timing.stage = step.timing.stage;
    absorb(step.draft, draft);
    step.draft.companions.push((name, text));
    Some(outcome)
}

/// Gives the caller's draft what the block's translation has found.
fn absorb(caller: &mut Draft, block: Draft) {
    for (name, parameter) in block.parameters {
        let is_required = parameter.default == Fallback::Required;
        let own = caller.parameters.entry(name).or_insert(parameter);
        if is_required {
            own.default = Fallback::Required;
        }
    }
    caller.translated = block.translated;
    caller.fixed_variables.extend(block.fixed_variables);
    caller.differences.extend(block.differences);
    caller.companions.extend(block.companions);
}
