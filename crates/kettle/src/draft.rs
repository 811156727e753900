//! The pipeline so far, and what there is to say about it.

use std::collections::{BTreeSet, HashSet};

use anabranch_pipeline::{Diagnostic, quote};
use indexmap::IndexMap;
use serde_json::{Value, json};

use crate::transformation::Transformation;
use crate::yaml;

/// Rows that a step of the pipeline gives.
#[derive(Clone, Default, PartialEq)]
pub(crate) struct Output {
    pub node: usize,
    pub name: Option<String>,
}

/// One step of the pipeline.
#[derive(Default)]
pub(crate) struct Node {
    pub name: String,
    pub from: Vec<Output>,
    pub verb: &'static str,
    pub value: Value,
    pub copies: Option<i64>,
    pub description: Option<String>,
    pub comments: Vec<String>,
}

pub(crate) struct Parameter {
    /// The variable that it stands for.
    pub variable: String,
    /// As the pipeline has it. `None` if a run must give a value.
    pub default: Option<String>,
    pub description: Option<String>,
}

#[derive(Default)]
pub(crate) struct Draft {
    pub nodes: Vec<Node>,
    pub parameters: IndexMap<String, Parameter>,
    /// The variables whose values have gone into the pipeline as they are now.
    pub fixed_variables: HashSet<String>,
    pub partition_schemas: IndexMap<String, Value>,
    /// The counters that sequences use.
    pub counters: HashSet<String>,
    pub blockers: Vec<Diagnostic>,
    pub blocking_types: BTreeSet<String>,
    pub differences: Vec<Diagnostic>,
    /// The steps that have been translated, with those of sub-transformations.
    pub translated: usize,
    names: HashSet<String>,
}

impl Draft {
    pub fn is_empty(&self) -> bool {
        self.nodes.is_empty()
    }

    pub fn knows_variable(&self, name: &str) -> bool {
        self.fixed_variables.contains(name)
            || self
                .parameters
                .values()
                .any(|parameter| parameter.variable == name)
    }

    /// A name for a step that is as near to `wanted` as can be, and that no other step will get.
    pub fn reserve(&mut self, wanted: &str) -> String {
        let plain = wanted.replace('.', "_").replace("${", "{");
        let mut candidates = [plain.clone()]
            .into_iter()
            .chain((2..).map(|number| format!("{plain} {number}")));
        candidates
            .find(|name| !name.is_empty() && self.names.insert(name.clone()))
            .unwrap_or_default()
    }

    pub fn add(&mut self, node: Node) -> Output {
        self.nodes.push(node);
        Output {
            node: self.nodes.len() - 1,
            name: None,
        }
    }

    pub fn reference(&self, output: &Output) -> String {
        let step = &self.nodes[output.node].name;
        output
            .name
            .as_ref()
            .map_or_else(|| step.clone(), |name| format!("{step}.{name}"))
    }

    pub fn render(&self, file: &Transformation) -> String {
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
        out.extend((!self.parameters.is_empty()).then_some("params:\n"));
        for (
            name,
            Parameter {
                default,
                description,
                ..
            },
        ) in &self.parameters
        {
            description
                .iter()
                .for_each(|text| yaml::comment(text, 2, &mut out));
            // In quotes, a default is text, as every variable is.
            let value = default.as_deref().map_or_else(
                || "{required: true}".to_owned(),
                |text| quote::json(&text.into()),
            );
            out.push_str(&format!("  {name}: {value}\n"));
        }
        if !self.partition_schemas.is_empty() {
            let schemas = self.partition_schemas.clone().into_iter().collect();
            yaml::entry(
                "partition_schemas",
                &Value::Object(schemas),
                0,
                true,
                &mut out,
            );
        }
        out.push_str("steps:\n");
        for (index, node) in self.nodes.iter().enumerate() {
            out.extend((index > 0).then_some('\n'));
            node.comments
                .iter()
                .for_each(|text| yaml::comment(text, 2, &mut out));
            yaml::entry(&node.name, &self.keys(index, node), 2, true, &mut out);
        }
        out
    }

    fn keys(&self, index: usize, node: &Node) -> Value {
        let mut keys = json!({});
        node.description
            .iter()
            .for_each(|text| keys["description"] = quote::literal(text).into());
        match &node.from[..] {
            [] => {}
            [Output { node, name: None }] if node + 1 == index => {}
            [only] => keys["from"] = self.reference(only).into(),
            several => {
                keys["from"] = several
                    .iter()
                    .map(|output| self.reference(output))
                    .collect()
            }
        }
        node.copies
            .iter()
            .for_each(|copies| keys["copies"] = (*copies).into());
        keys[node.verb] = node.value.clone();
        keys
    }
}
