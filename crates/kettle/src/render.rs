//! Writes a draft as the text of a pipeline, a block or a workflow.

use anabranch_pipeline::quote;
use indexmap::IndexMap;
use itertools::Itertools;
use serde_json::{Value, json};

use crate::document::Document;
use crate::draft::{Draft, Fallback, INPUT, Node, Output, Parameter, Task};
use crate::names::{CARRIED_FOLDER, CARRIED_ROWS};
use crate::secret::is_secret;
use crate::{Options, Purpose, STAGE, yaml};

/// The verbs for whose sake a pipeline runs.
const WITH_EFFECTS: [&str; 7] = ["write", "export", "check", "log", "request", "query", "use"];
/// Each scope of an `export`, and what it is for a pipeline that is one workflow further down.
const WIDER_SCOPES: [(&str, &str); 3] = [
    ("workflow", "parent"),
    ("parent", "grandparent"),
    ("grandparent", "root"),
];

/// The text that stands for `file`, or for one `stage` of it. Other files go to the draft's companions.
pub(crate) fn main_file(
    draft: &mut Draft,
    file: &Document,
    options: &Options<'_>,
    stage: Option<usize>,
) -> String {
    let of_project = match options.purpose {
        Purpose::Project(project) => project.adopt(&draft.parameters, file),
        _ => Vec::new(),
    };
    draft
        .parameters
        .retain(|name, _| !of_project.contains(name));
    if draft.is_workflow {
        return head(file) + &parameters(draft.parameters.iter()) + &tasks(&draft.tasks);
    }
    set_scopes(draft);
    if draft.nodes.is_empty() && draft.tasks.is_empty() {
        draft.add(Node {
            name: "nothing".to_owned(),
            verb: "generate",
            value: json!({"rows": 0}),
            ..Node::default()
        });
    }
    match stage {
        None if draft.has_stages() => small_workflow(draft, file, options),
        _ => head(file) + &pipeline(draft, stage.unwrap_or(0)),
    }
}

fn set_scopes(draft: &mut Draft) {
    let has_stages = draft.has_stages();
    for node in draft.nodes.iter_mut().filter(|node| node.verb == "export") {
        let Some(keys) = node.value.as_object_mut() else {
            continue;
        };
        let wider = WIDER_SCOPES
            .iter()
            .find(|(scope, _)| keys.get("scope") == Some(&json!(scope)));
        match wider {
            Some((_, wider)) if has_stages => keys["scope"] = json!(wider),
            Some(("workflow", _)) => drop(keys.shift_remove("scope")),
            _ => {}
        }
    }
}

/// The workflow that runs a transformation's stages, and the tasks between them.
fn small_workflow(draft: &mut Draft, file: &Document, options: &Options<'_>) -> String {
    let last_stage = draft.nodes.iter().map(|node| node.stage).max().unwrap_or(0);
    let own_name = match &options.purpose {
        Purpose::Save(name) => Some(name.clone()),
        Purpose::Project(project) => Some(project.name_of(&file.path)),
        _ => None,
    };
    let mut all = std::mem::take(&mut draft.tasks);
    let has_effects = |stage: &usize| {
        let mut nodes = draft.nodes.iter();
        nodes.any(|node| node.stage == *stage && WITH_EFFECTS.contains(&node.verb))
    };
    let stages = (0..=last_stage).filter(has_effects).collect_vec();
    for (&stage, number) in stages.iter().zip(1..) {
        let mut run = match &own_name {
            Some(own_name) => {
                let name = format!("{}.stage{number}.yaml", own_name.trim_end_matches(".yaml"));
                let text = pipeline(draft, stage);
                draft.companions.push((name.clone(), text));
                json!({"path": quote::literal(&name), "share": true})
            }
            None => {
                let path = file.way.join(file.path.file_name().unwrap_or_default());
                let path = quote::literal(&path.to_string_lossy());
                json!({"path": path, "share": true, "params": {STAGE: stage}})
            }
        };
        if !draft.carried.is_empty() {
            run["params"][CARRIED_ROWS] = CARRIED_FOLDER.into();
        }
        all.push(Task {
            name: draft.reserve(&format!("stage {number}")),
            keys: json!({"run": run}),
            comments: Vec::new(),
            before_stage: stage,
        });
    }
    all.sort_by_key(|task| task.before_stage);
    if draft.parameters.shift_remove(CARRIED_ROWS).is_some() {
        let way =
            Some(file.way.to_string_lossy()).filter(|way| own_name.is_none() && !way.is_empty());
        let way = way
            .map(|way| quote::literal(&way) + "/")
            .unwrap_or_default();
        all.push(Task {
            name: draft.reserve("tidy"),
            keys: json!({"delete": format!("{way}{CARRIED_FOLDER}/")}),
            comments: Vec::new(),
            before_stage: last_stage + 1,
        });
    }
    // A stage that is translated when it runs needs the variables that are built into it.
    let given = options.variables.iter().filter(|_| own_name.is_none());
    let built_in = given.filter(|(name, _)| draft.knows_variable(name) && !is_secret(name));
    for (name, value) in built_in.collect_vec() {
        let parameter = Parameter {
            variable: name.clone(),
            default: Fallback::Text(quote::literal(value)),
            description: None,
        };
        let name = anabranch_pipeline::parameter_name(name);
        draft.parameters.entry(name).or_insert(parameter);
    }
    head(file) + &parameters(draft.parameters.iter()) + &tasks(&all)
}

fn head(file: &Document) -> String {
    let mut out = String::new();
    for note in file.notes() {
        yaml::comment(note, 0, &mut out);
        out.push('\n');
    }
    for (key, text) in [
        ("name", Some(file.name())),
        ("description", file.description()),
    ] {
        text.iter()
            .for_each(|text| yaml::entry(key, &quote::literal(text).into(), 0, true, &mut out));
    }
    out
}

pub(crate) fn parameters<'a>(all: impl Iterator<Item = (&'a String, &'a Parameter)>) -> String {
    let mut out = String::new();
    for (name, parameter) in all {
        if let Some(text) = &parameter.description {
            yaml::comment(text, 2, &mut out);
        }
        let value = match &parameter.default {
            // In quotes, a default is text, as every variable is.
            Fallback::Text(text) => quote::json(&text.as_str().into()),
            Fallback::Null => "null".to_owned(),
            Fallback::Required => "{required: true}".to_owned(),
        };
        out.push_str(&format!("  {name}: {value}\n"));
    }
    if out.is_empty() {
        out
    } else {
        format!("params:\n{out}")
    }
}

fn tasks(tasks: &[Task]) -> String {
    let entries = tasks.iter().map(|task| {
        let mut out = String::new();
        task.comments
            .iter()
            .for_each(|text| yaml::comment(text, 2, &mut out));
        yaml::entry(&task.name, &task.keys, 2, true, &mut out);
        out
    });
    format!("tasks:\n{}", entries.format("\n"))
}

/// The parameters and the steps of one `stage`.
pub(crate) fn pipeline(draft: &Draft, stage: usize) -> String {
    let nodes = draft.nodes.iter().enumerate();
    let (inputs, steps): (Vec<_>, Vec<_>) = nodes
        .filter(|(_, node)| node.stage == stage)
        .partition(|(_, node)| node.verb == INPUT);
    let mut body = String::new();
    if !draft.partition_schemas.is_empty() {
        let schemas = Value::Object(draft.partition_schemas.clone().into_iter().collect());
        yaml::entry("partition_schemas", &schemas, 0, true, &mut body);
    }
    let mut above = None;
    let entries = steps.into_iter().map(|(index, node)| {
        let mut out = String::new();
        node.comments
            .iter()
            .for_each(|text| yaml::comment(text, 2, &mut out));
        yaml::entry(
            &node.name,
            &keys(draft, node, above.replace(index)),
            2,
            true,
            &mut out,
        );
        out
    });
    body += &format!("steps:\n{}", entries.format("\n"));

    let mut out = String::new();
    if !inputs.is_empty() {
        let names = inputs.iter().map(|(_, node)| node.name.as_str());
        yaml::entry("inputs", &names.collect(), 0, false, &mut out);
    }
    let own = match draft.has_stages() {
        true => used_in(&body, &draft.parameters),
        false => draft.parameters.iter().collect(),
    };
    out + &parameters(own.into_iter()) + &body
}

/// The parameters that `text` may name, and those that their defaults name.
fn used_in<'a>(
    text: &str,
    all: &'a IndexMap<String, Parameter>,
) -> Vec<(&'a String, &'a Parameter)> {
    let mut text = text.to_owned();
    let mut used = Vec::new();
    // A default names only parameters above its own.
    for (name, parameter) in all.iter().rev() {
        if text.contains(name) || text.contains(&parameter.variable) {
            used.push((name, parameter));
            if let Fallback::Text(default) = &parameter.default {
                text += default;
            }
        }
    }
    used.reverse();
    used
}

/// `above` is the node that is written before this one.
fn keys(draft: &Draft, node: &Node, above: Option<usize>) -> Value {
    let mut keys = json!({});
    node.description
        .iter()
        .for_each(|text| keys["description"] = quote::literal(text).into());
    match &node.from[..] {
        [] if node.verb != "use" => {}
        [Output { node, name: None }]
            if Some(*node) == above && draft.nodes[*node].verb != "write" => {}
        [only] => keys["from"] = draft.reference(only).into(),
        several => {
            keys["from"] = several
                .iter()
                .map(|output| draft.reference(output))
                .collect()
        }
    }
    node.copies
        .iter()
        .for_each(|copies| keys["copies"] = (*copies).into());
    keys[node.verb] = node.value.clone();
    keys
}
