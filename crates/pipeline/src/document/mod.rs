//! The parts that every pipeline has: a name, parameters, partition schemas, and `steps` joined into
//! a `graph`. The steps of its `blocks` are among its own.

mod blocks;
mod cases;
mod graph;
mod steps;

use std::collections::HashMap;
use std::ops::RangeInclusive;
use std::path::PathBuf;

use indexmap::IndexMap;
use serde::de::DeserializeOwned;

pub(crate) use self::blocks::Use;
pub use self::cases::{Test, expected_step};
pub use self::graph::in_order;
use self::graph::{Names, inputs_first};
use self::steps::Level;
use crate::partition_schema::Definition;
use crate::yaml::{self, Node};
use crate::{
    Diagnostic, Invocation, Name, Parameters, PartitionCount, PartitionSchema, Preferences, Root,
    Secrets, SourceMap, Span, Spanned,
};

const TOP_KEYS: [&str; 9] = [
    "name",
    "description",
    "params",
    "partition_schemas",
    "consolidate",
    "settings",
    "inputs",
    "steps",
    "tests",
];

/// What the file format needs to know of a verb.
#[derive(Clone, Debug)]
pub struct VerbShape {
    /// The key that selects it.
    pub name: String,
    /// How many inputs it takes.
    pub inputs: RangeInclusive<usize>,
    /// Whether the step below can read it without a `from`.
    pub has_main_output: bool,
}

/// A parsed pipeline file. Its verbs' values are not yet decoded or checked.
#[derive(Debug)]
pub struct Document {
    /// The `name` key.
    pub name: Option<String>,
    /// The settings of the file.
    pub settings: Preferences,
    /// Those of its profile and its project.
    pub project_settings: Preferences,
    /// The pipeline's file, the project's, and the blocks.
    pub files: SourceMap,
    /// One for each of the files.
    pub scopes: Vec<Scope>,
    /// The steps that have no error, each after its inputs and otherwise in the file's order.
    pub steps: Vec<Step>,
    /// The `tests` key.
    pub tests: Vec<Test>,
    /// The blocks that it uses, and that were not among the includes.
    pub missing_blocks: Vec<PathBuf>,
    names: Names,
}

/// The names that one file's steps can use.
#[derive(Debug, Default)]
pub struct Scope {
    /// The parameters with their values for this run.
    pub params: Parameters,
    /// The partition schemas by name; `None` for one that has an error.
    pub partition_schemas: IndexMap<String, Option<PartitionSchema>>,
}

/// One step.
#[derive(Clone, Debug)]
pub struct Step {
    /// The step's full name, which for one in a block starts with that of the block's use.
    pub name: Name,
    /// The step's verb.
    pub verb: Name,
    /// The verb's value, for [`Document::decode`].
    pub value: Node,
    /// What it reads.
    pub inputs: Vec<Input>,
    /// The `copies` key.
    pub copies: Option<Spanned<PartitionCount>>,
}

/// A reference to another step's rows: `step` or `step.output`.
#[derive(Clone, Debug)]
pub struct Input {
    /// The step's full name.
    pub step: String,
    /// The step's output, unless the main one is meant.
    pub output: Option<String>,
    /// The reference as it is written.
    pub reference: String,
    /// The place of the reference.
    pub span: Span,
}

impl Input {
    /// One that has yet to be resolved, in a file whose full names start with `prefix`.
    fn written(prefix: &str, reference: &Name) -> Self {
        Self {
            step: format!("{prefix}{}", reference.value),
            output: None,
            reference: reference.value.clone(),
            span: reference.span,
        }
    }

    /// What the reader's file calls the step.
    pub fn local_step(&self) -> &str {
        self.reference.split('.').next().unwrap_or_default()
    }
}

/// Decodes a YAML file of settings, by the rules of a pipeline file.
pub fn decode_settings<T: DeserializeOwned>(text: &str) -> Result<T, Vec<Diagnostic>> {
    let root = yaml::parse(text).map_err(|error| vec![error])?;
    let mut errors = Vec::new();
    Parameters::default()
        .decode(&root, &mut errors)
        .ok_or(errors)
}

/// A document while it is read.
struct Reader<'a> {
    invocation: &'a Invocation<'a>,
    verbs: &'a [VerbShape],
    errors: &'a mut Vec<Diagnostic>,
    project_params: Parameters,
    files: SourceMap,
    scopes: Vec<Scope>,
    steps: Vec<Step>,
    /// The full name of each step, even if it has an error.
    names: Vec<String>,
    links: HashMap<String, String>,
    /// What the uses of blocks read.
    passed: Vec<Input>,
    missing_blocks: Vec<PathBuf>,
    /// Set once a limit is passed, after which nothing more is read.
    is_overfull: bool,
}

impl Document {
    /// Parses as much as it can, and adds each mistake to `errors`.
    pub fn parse(
        invocation: &Invocation<'_>,
        verbs: &[VerbShape],
        errors: &mut Vec<Diagnostic>,
    ) -> Self {
        let Root {
            node,
            files,
            params,
            project_params,
            settings: project_settings,
        } = invocation.open(errors);
        let root = node.unwrap_or_else(Node::null);
        let mut scopes = vec![Scope::read(&root, params, errors)];
        scopes.extend(invocation.includes.has_project().then(|| Scope {
            params: project_params.clone(),
            ..Scope::default()
        }));
        let mut reader = Reader {
            invocation,
            verbs,
            errors,
            project_params,
            files,
            scopes,
            steps: Vec::new(),
            names: Vec::new(),
            links: HashMap::new(),
            passed: Vec::new(),
            missing_blocks: Vec::new(),
            is_overfull: false,
        };
        let mut settings: Preferences = root
            .get("settings")
            .and_then(|it| reader.decode(it))
            .unwrap_or_default();
        let consolidate = root.get("consolidate").and_then(|it| reader.decode(it));
        settings.consolidate = consolidate.or(settings.consolidate);
        let name = root.get("name").and_then(|it| reader.decode(it));
        let tests = reader.read_tests(&root);
        reader.read_root(&root);
        let (steps, names) = reader.connect();
        Self {
            name,
            settings,
            project_settings,
            files: reader.files,
            scopes: reader.scopes,
            steps,
            tests,
            missing_blocks: reader.missing_blocks,
            names,
        }
    }

    /// Decodes a part of a file, or adds at least one entry to `errors`.
    pub fn decode<T: DeserializeOwned>(
        &self,
        node: &Node,
        errors: &mut Vec<Diagnostic>,
    ) -> Option<T> {
        self.scope_at(node.span).params.decode(node, errors)
    }

    /// The scope of the file that holds `span`.
    pub fn scope_at(&self, span: Span) -> &Scope {
        &self.scopes[self.files.position(span)]
    }

    /// The passwords and the environment's values that have been met so far, in any file.
    pub fn secrets(&self) -> Secrets {
        self.scopes[0].params.secrets()
    }

    /// The rows that `reference` names, as a step of the pipeline's own file would mean it.
    pub fn resolve(&self, reference: &str) -> Result<Input, Diagnostic> {
        let reference = Name {
            value: reference.to_owned(),
            span: Span::default(),
        };
        let mut input = Input::written("", &reference);
        let resolved = self.names.resolve(&mut input);
        resolved.map(|()| input).map_err(|error| Diagnostic {
            span: None,
            ..error
        })
    }
}

impl Scope {
    fn read(root: &Node, params: Parameters, errors: &mut Vec<Diagnostic>) -> Self {
        let schemas = root
            .map_under("partition_schemas", errors)
            .iter()
            .map(|(key, node)| {
                let definition: Option<Definition> = params.decode(node, errors);
                let schema = definition.and_then(|it| {
                    it.validate(node.span)
                        .map_err(|error| errors.push(error))
                        .ok()
                });
                (key.name().value, schema)
            });
        Self {
            partition_schemas: schemas.collect(),
            params,
        }
    }
}

impl Reader<'_> {
    fn decode<T: DeserializeOwned>(&mut self, node: &Node) -> Option<T> {
        let scope = &self.scopes[self.files.position(node.span)];
        scope.params.decode(node, self.errors)
    }

    fn steps_under<'n>(&mut self, root: &'n Node) -> &'n [(Node, Node)] {
        let steps = root.map_under("steps", self.errors);
        if steps.is_empty() && self.errors.is_empty() {
            let empty = Diagnostic::new("the pipeline has no steps").at(root.span);
            let help = "add `steps:`, and below it a step such as `orders: {read: orders.csv}`";
            self.errors.push(empty.help(help));
        }
        steps
    }

    fn read_root(&mut self, root: &Node) {
        if let Some(tasks) = root.get("tasks") {
            let refusal =
                Diagnostic::new("a pipeline is needed here, and only a workflow has `tasks`");
            let help = "a file has `steps` or `tasks`; `run`, `check`, `explain` and `job add` take a workflow";
            return self.errors.push(refusal.at(tasks.span).help(help));
        }
        root.check_keys("a pipeline", &TOP_KEYS, self.errors);
        let inputs = self.input_names(root).unwrap_or_default();
        self.names
            .extend(inputs.iter().map(|name| name.value.clone()));
        let steps = self.steps_under(root);
        self.read_steps(Level {
            prefix: "",
            steps,
            only_input: inputs
                .first()
                .filter(|_| inputs.len() == 1)
                .map(|it| it.as_str()),
            depth: 0,
        });
        let test = self.invocation.includes.test.as_ref();
        let given = test.map_or_else(Vec::new, |choice| self.stand_in(root, choice));
        for input in inputs
            .iter()
            .filter(|it| given.iter().all(|name| name.value != it.value))
        {
            let lacking = input.error(format!(
                "this file is a block, and its input `{}` has no rows",
                input.value
            ));
            let help =
                "name it under `use` in a pipeline, or give the input rows under `given` in a test";
            self.errors.push(lacking.help(help));
        }
    }

    /// The steps in order, with their inputs resolved.
    fn connect(&mut self) -> (Vec<Step>, Names) {
        let names = Names::new(
            std::mem::take(&mut self.names),
            std::mem::take(&mut self.links),
        );
        let mut steps = std::mem::take(&mut self.steps);
        if self.is_overfull {
            return (Vec::new(), names);
        }
        for input in steps
            .iter_mut()
            .flat_map(|step| &mut step.inputs)
            .chain(&mut self.passed)
        {
            self.errors.extend(names.resolve(input).err());
        }
        (inputs_first(steps, self.errors), names)
    }
}
