//! A sub-transformation, which becomes a block in a project, and else a part of its caller's pipeline.

use anabranch_pipeline::Diagnostic;
use itertools::Itertools;

use super::block;
use crate::document::Document;
use crate::draft::INPUT;
use crate::step::Step;
use crate::step::caller::Caller;
use crate::step::relative;
use crate::step::stages::Timing;
use crate::stream::Stream;
use crate::value::{Kind, Value};
use crate::xml::Tag;

const MAX_DEPTH: usize = 10;

/// Each field's name in the sub-transformation, and the one that it had before.
type Renames = Vec<(String, String)>;

pub(super) fn call(step: &mut Step<'_>) {
    let xml = step.xml;
    xml.skip("allow_multiple_input|allow_multiple_output|trans_object_id|trans_name|directory_path|runConfiguration");
    xml.skip("mappings/input|output/mapping/description|main_path|rename_on_output");
    let Some((file, text)) = load(step) else {
        step.take_all();
        return xml.skip("mappings");
    };
    let (inputs, renamed_back) = inputs(step);
    let parameters = xml.all("mappings/parameters/variablemapping").into_iter();
    let passed = parameters
        .filter_map(|it| {
            Some((
                it.text("variable")?.to_owned(),
                step.template(it.get("input")),
            ))
        })
        .collect();
    let scope = step.scope.of_callee(
        &file,
        passed,
        xml.is("mappings/parameters/inherit_all_vars"),
    );

    let before = [step.draft.blockers.len(), step.draft.differences.len()];
    let caller = Caller {
        depth: step.caller.depth + 1,
        prefix: format!("{}/", step.name),
        inputs,
        timing: step.timing.clone(),
        translate: step.caller.translate,
    };
    step.flush();
    let outcome = block::call(step, &file, &scope, &caller)
        .unwrap_or_else(|| (caller.translate)(&file, &scope, step.draft, caller));
    step.timing = Timing::after([&step.timing, &outcome.timing]);
    // The places of its messages are in another file.
    for found in step.draft.blockers[before[0]..]
        .iter_mut()
        .chain(&mut step.draft.differences[before[1]..])
    {
        let line = text[..found.span.map_or(0, |span| span.start).min(text.len())]
            .matches('\n')
            .count()
            + 1;
        let name = file.path.file_name().unwrap_or_default().display();
        *found = Diagnostic {
            message: format!("in {name}:{line}, {}", found.message),
            span: Some(xml.get("filename").span),
            ..found.clone()
        };
    }
    step.start_here();
    outputs(step, outcome.outputs, &renamed_back);
}

fn load(step: &mut Step<'_>) -> Option<(Document, String)> {
    let place = step.xml.get("filename");
    if step.caller.depth == MAX_DEPTH {
        step.refuse(
            place,
            &format!("is more than {MAX_DEPTH} sub-transformations deep"),
            "",
        );
        return None;
    }
    let name = step.file_name("ktr");
    let Some(path) = step.find_file(&name, place) else {
        let path = step.fix(&name, place);
        if name.current().is_ok() {
            step.refuse(
                place,
                &format!("cannot load its sub-transformation: there is no file {path}"),
                "",
            );
        }
        return None;
    };
    if name.current().is_ok() {
        step.fix(&name, place);
    }
    let way = step
        .file
        .way
        .join(relative(&path, step.file.folder()).with_file_name(""));
    let loaded = Document::read(&path).and_then(|text| {
        let way = way.components().collect();
        Ok((Document::parse(&path, &text, way)?, text))
    });
    loaded
        .map_err(|error| {
            step.refuse(
                place,
                &format!("cannot load its sub-transformation: {error}"),
                "",
            )
        })
        .ok()
}

/// A mapping's renames, which all go from `parent` to `child`, whichever side has which name.
fn rename(step: &mut Step<'_>, mapping: Tag<'_>) -> Renames {
    let pairs = mapping
        .all("connector")
        .into_iter()
        .map(|it| {
            (
                step.field(it.get("parent")),
                step.field_name(it.get("child")),
            )
        })
        .collect_vec();
    step.rename(pairs.clone());
    pairs
        .into_iter()
        .map(|((old, _), new)| (new, old))
        .collect()
}

/// The rows for each MappingInput, and the renames that are undone on the way out.
fn inputs(step: &mut Step<'_>) -> (Vec<(Option<String>, Stream)>, Renames) {
    let mut mappings = step.xml.all("mappings/input/mapping");
    let sender = |mapping: Tag<'_>| {
        mapping.text("input_step|input_transform").is_some() && !mapping.is("main_path")
    };
    mappings.sort_by_key(|mapping| !sender(*mapping));
    mappings.extend((mappings.is_empty()).then(|| step.xml.get("mappings/input/mapping")));
    let mut inputs = Vec::new();
    let mut renamed_back = Vec::new();
    for mapping in mappings {
        if sender(mapping) {
            step.rows = step.take(mapping.get("input_step|input_transform"));
        } else if step.has_input() {
            step.begin();
        } else {
            mapping.skip("connector|output_step|output_transform");
            continue;
        }
        let undone = rename(step, mapping);
        renamed_back.extend(
            undone
                .into_iter()
                .filter(|_| mapping.is("rename_on_output")),
        );
        inputs.push((
            mapping
                .text("output_step|output_transform")
                .map(str::to_owned),
            step.rows.clone(),
        ));
    }
    (inputs, renamed_back)
}

fn outputs(
    step: &mut Step<'_>,
    returned: Vec<(String, Stream)>,
    renamed_back: &[(String, String)],
) {
    let mut mappings = step.xml.all("mappings/output/mapping");
    mappings.extend((mappings.is_empty()).then(|| step.xml.get("mappings/output/mapping")));
    let has_several = mappings.len() > 1;
    step.rows = Stream::unknown();
    for mapping in &mappings {
        let source = mapping.text("input_step|input_transform");
        let target = step.target(mapping.get("output_step|output_transform"));
        let Some((_, rows)) = returned
            .iter()
            .find(|(name, _)| source.is_none_or(|source| source.eq_ignore_ascii_case(name)))
        else {
            if step.targets().is_empty() {
                step.source("generate", serde_json::json!({"rows": 0}));
            } else if step.draft.blockers.is_empty() {
                step.refuse(
                    *mapping,
                    "gets no rows back from its sub-transformation",
                    "end that with a MappingOutput step",
                );
            }
            continue;
        };
        step.rows = rows.clone();
        step.rename(
            renamed_back
                .iter()
                .filter_map(|(inner, outer)| Some((rows.field(inner)?, outer.clone())))
                .collect(),
        );
        rename(step, *mapping);
        let is_named = |other: &&str| {
            mappings
                .iter()
                .any(|it| it.text("output_step|output_transform") == Some(other))
        };
        let targets = target.map_or_else(
            || {
                step.targets()
                    .into_iter()
                    .filter(|other| !is_named(other))
                    .collect()
            },
            |target| vec![target],
        );
        targets
            .into_iter()
            .filter(|_| has_several)
            .for_each(|target| step.send(target, step.rows.clone()));
    }
}

pub(super) fn input(step: &mut Step<'_>) {
    let xml = step.xml;
    let name = step.xml.text("name").unwrap_or_default();
    let is_own = |wanted: &Option<String>| {
        wanted
            .as_ref()
            .is_none_or(|wanted| wanted.eq_ignore_ascii_case(name))
    };
    let streams = step
        .caller
        .inputs
        .iter()
        .filter(|(wanted, _)| is_own(wanted))
        .map(|(_, rows)| rows.clone())
        .collect_vec();
    if step.caller.depth == 0 && !step.scope.runs_now() {
        return block_input(step);
    }
    if step.caller.depth == 0 {
        xml.skip("fields");
        return step.refuse(
            xml.get("type"),
            "gets its rows from a transformation that calls this one",
            "run that one",
        );
    }
    step.begin_with(streams);
    xml.skip("fields/field/type");
    let mut declared = step.fields("fields/field/name");
    if xml.is("fields/select_unspecified") {
        let others = step
            .all_fields()
            .into_iter()
            .filter(|(name, _)| !declared.iter().any(|(known, _)| known == name));
        let others = others.sorted_by(|a, b| a.0.cmp(&b.0)).collect_vec();
        declared.extend(others);
        step.select(declared);
    }
}

/// Starts a sub-transformation that is imported on its own, as a block for the fields that it declares.
fn block_input(step: &mut Step<'_>) {
    step.xml.skip("fields/select_unspecified");
    step.source(INPUT, serde_json::Value::Null);
    step.rows.is_open = true;
    step.rows.lists_its_fields = true;
    for tag in step.xml.all("fields/field") {
        let kind = Kind::named(tag.text("type").unwrap_or_default()).unwrap_or_default();
        let name = step.field_name(tag.get("name"));
        step.rows.put(&name, Value::new("", kind));
    }
}

pub(super) fn output(step: &mut Step<'_>) {
    step.begin();
    step.xml.skip("fields");
    step.returns = true;
}
