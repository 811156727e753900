//! The translation so far, and what there is to say about it.

use std::collections::{BTreeSet, HashMap, HashSet};

use anabranch_pipeline::{Diagnostic, parameter_name};
use indexmap::IndexMap;
use serde_json::Value;

/// The verb of a node that stands for one of a block's inputs.
pub(crate) const INPUT: &str = "";

/// Rows that a step of the pipeline gives.
#[derive(Clone, Default, PartialEq, Eq, Hash)]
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
    /// The pipeline that it belongs to, of those that run one after the other.
    pub stage: usize,
}

/// One task of the workflow.
pub(crate) struct Task {
    pub name: String,
    pub keys: Value,
    pub comments: Vec<String>,
    /// In a transformation's small workflow, the first stage that runs after it.
    pub before_stage: usize,
}

pub(crate) struct Parameter {
    /// The variable that it stands for.
    pub variable: String,
    pub default: Fallback,
    pub description: Option<String>,
}

/// What a parameter is where a run gives it no value.
#[derive(Clone, PartialEq)]
pub(crate) enum Fallback {
    /// A text, as the file has it.
    Text(String),
    Null,
    /// Nothing, so the run is refused.
    Required,
}

#[derive(Default)]
pub(crate) struct Draft {
    /// Whether it is that of a job, which has only tasks.
    pub is_workflow: bool,
    pub nodes: Vec<Node>,
    pub tasks: Vec<Task>,
    pub parameters: IndexMap<String, Parameter>,
    /// The variables whose values have gone into the pipeline as they are now.
    pub fixed_variables: HashSet<String>,
    /// For the name of each parameter, the first variable that would have it.
    pub spellings: HashMap<String, String>,
    pub partition_schemas: IndexMap<String, Value>,
    /// The counters that sequences use.
    pub counters: HashSet<String>,
    /// For rows that a later stage reads, the file that takes them there.
    pub carried: HashMap<Output, String>,
    /// The lazily converted fields whose original texts are written, each after the name of its source.
    pub wanted_originals: HashSet<(String, String)>,
    /// The names and the texts of the files that belong beside this one.
    pub companions: Vec<(String, String)>,
    pub blockers: Vec<Diagnostic>,
    pub blocking_types: BTreeSet<String>,
    pub differences: Vec<Diagnostic>,
    /// The steps that have been translated, with those of sub-transformations.
    pub translated: usize,
    pub names: HashSet<String>,
}

impl Draft {
    /// Whether it depends on the variable or the parameter of this `name`.
    pub fn knows_variable(&self, name: &str) -> bool {
        let declared = self.parameters.values().map(|it| &it.variable);
        let mut all = declared.chain(&self.fixed_variables);
        all.any(|variable| variable == name || parameter_name(variable) == name)
    }

    /// Whether it takes more than one pipeline.
    pub fn has_stages(&self) -> bool {
        !self.tasks.is_empty() || self.nodes.iter().any(|node| node.stage > 0)
    }

    pub fn is_block(&self) -> bool {
        self.nodes.iter().any(|node| node.verb == INPUT)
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
}
