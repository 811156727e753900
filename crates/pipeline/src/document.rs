//! The parts that every pipeline has: a name, parameters, partition schemas, and steps joined into
//! a graph.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::ops::RangeInclusive;

use indexmap::IndexMap;
use serde::de::DeserializeOwned;

use crate::decode::decode;
use crate::partition_schema::Definition;
use crate::yaml::{self, Node, Value};
use crate::{
    Diagnostic, Name, Parameters, PartitionCount, PartitionSchema, RunIdentity, Secrets, Span,
    Spanned,
};

const MAX_STEPS: usize = 10_000;
const TOP_KEYS: [&str; 6] = [
    "name",
    "description",
    "params",
    "partition_schemas",
    "consolidate",
    "steps",
];
const STEP_KEYS: [&str; 3] = ["from", "copies", "description"];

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
    /// The `consolidate` key.
    pub consolidate: Option<bool>,
    /// The parameters with their values for this run.
    pub params: Parameters,
    /// The partition schemas by name; `None` for one that has an error.
    pub partition_schemas: IndexMap<String, Option<PartitionSchema>>,
    /// The steps that have no error, each after its inputs and otherwise in the file's order.
    pub steps: Vec<Step>,
}

/// One step.
#[derive(Clone, Debug)]
pub struct Step {
    /// The step's name.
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
    /// The step.
    pub step: String,
    /// The step's output, unless the main one is meant.
    pub output: Option<String>,
    /// The place of the reference.
    pub span: Span,
}

impl Input {
    /// Splits `step.output`.
    pub fn new(reference: &str, span: Span) -> Self {
        let (step, output) = reference
            .split_once('.')
            .map_or((reference, None), |(step, output)| (step, Some(output)));
        Self {
            step: step.to_owned(),
            output: output.map(str::to_owned),
            span,
        }
    }
}

/// Decodes a YAML file of settings, by the rules of a pipeline file.
pub fn decode_settings<T: DeserializeOwned>(text: &str) -> Result<T, Vec<Diagnostic>> {
    let root = yaml::parse(text).map_err(|error| vec![error])?;
    let mut errors = Vec::new();
    decode(&root, &Parameters::default(), &mut errors).ok_or(errors)
}

impl Document {
    /// Parses as much of `text` as it can, and adds each mistake to `errors`. With an
    /// `environment`, this process's own is not read.
    pub fn parse(
        text: &str,
        given: &BTreeMap<String, String>,
        run: &RunIdentity,
        environment: Option<Secrets>,
        verbs: &[VerbShape],
        errors: &mut Vec<Diagnostic>,
    ) -> Self {
        let params = Parameters::built_in(run, environment);
        let mut document = Self {
            name: None,
            consolidate: None,
            params,
            partition_schemas: IndexMap::new(),
            steps: Vec::new(),
        };
        match yaml::parse(text) {
            Ok(root) => document.read_root(&root, given, verbs, errors),
            Err(error) => errors.push(error),
        }
        document
    }

    /// Decodes a part of the file, or adds at least one entry to `errors`.
    pub fn decode<T: DeserializeOwned>(
        &self,
        node: &Node,
        errors: &mut Vec<Diagnostic>,
    ) -> Option<T> {
        decode(node, &self.params, errors)
    }

    fn read_root(
        &mut self,
        root: &Node,
        given: &BTreeMap<String, String>,
        verbs: &[VerbShape],
        errors: &mut Vec<Diagnostic>,
    ) {
        let top = entries(Some(root), "a pipeline", errors);
        for (key, _) in top
            .iter()
            .filter(|(key, _)| !TOP_KEYS.contains(&key_text(key)))
        {
            errors.push(Diagnostic::unknown("key", key_text(key), TOP_KEYS).at(key.span));
        }
        self.params.declare(
            entries(find(top, "params"), "`params`", errors),
            given,
            errors,
        );
        self.name = find(top, "name").and_then(|node| self.decode(node, errors));
        self.consolidate = find(top, "consolidate").and_then(|node| self.decode(node, errors));
        for (key, node) in entries(
            find(top, "partition_schemas"),
            "`partition_schemas`",
            errors,
        ) {
            let definition: Option<Definition> = self.decode(node, errors);
            let schema = definition.and_then(|found| {
                found
                    .validate(node.span)
                    .map_err(|error| errors.push(error))
                    .ok()
            });
            self.partition_schemas
                .insert(key_text(key).to_owned(), schema);
        }

        let steps = entries(find(top, "steps"), "`steps`", errors);
        if steps.is_empty() && errors.is_empty() {
            let empty = Diagnostic::new("the pipeline has no steps").at(root.span);
            errors
                .push(empty.help(
                    "add `steps:`, and below it a step such as `orders: {read: orders.csv}`",
                ));
        }
        if let Some((key, _)) = steps.get(MAX_STEPS) {
            return errors.push(
                Diagnostic::new(format!("a pipeline may have {MAX_STEPS} steps at most"))
                    .at(key.span),
            );
        }
        let parsed = (0..steps.len())
            .map(|index| self.read_step(steps, index, verbs, errors))
            .collect();
        let names: Vec<&str> = steps.iter().map(|(key, _)| key_text(key)).collect();
        self.steps = inputs_first(parsed, &names, errors);
    }

    fn read_step(
        &self,
        steps: &[(Node, Node)],
        index: usize,
        verbs: &[VerbShape],
        errors: &mut Vec<Diagnostic>,
    ) -> Option<Step> {
        let errors_before = errors.len();
        let (key, node) = &steps[index];
        let name = key_name(key);
        if name.is_empty() || name.contains('.') {
            errors.push(
                name.error("a step's name cannot be empty or hold a `.`, which selects an output"),
            );
        }
        let keys = entries(Some(node), "a step", errors);
        let shape_of = |key: &Node| verbs.iter().find(|verb| verb.name == key_text(key));
        let mut found = None;
        for (key, value) in keys
            .iter()
            .filter(|(key, _)| !STEP_KEYS.contains(&key_text(key)))
        {
            match shape_of(key) {
                Some(shape) if found.is_none() => found = Some((shape, key, value)),
                Some(_) => errors.push(
                    key_name(key)
                        .error("a step has one verb")
                        .help("give this one a step of its own"),
                ),
                None => {
                    let known = verbs.iter().map(|verb| verb.name.as_str()).chain(STEP_KEYS);
                    errors.push(Diagnostic::unknown("key", key_text(key), known).at(key.span));
                }
            }
        }
        let copies = find(keys, "copies").and_then(|node| self.decode(node, errors));
        let Some((shape, verb, value)) = found else {
            if errors.len() == errors_before {
                errors.push(
                    name.error("this step has no verb")
                        .help("add one, such as `read`, `filter` or `write`"),
                );
            }
            return None;
        };

        let mut inputs = Vec::new();
        if let Some(from) = find(keys, "from") {
            let references: Vec<Name> = self.decode(from, errors)?;
            inputs.extend(
                references
                    .iter()
                    .map(|reference| Input::new(reference, reference.span)),
            );
        } else if let (true, Some((above, above_node))) =
            (shape.inputs.contains(&1), steps[..index].last())
        {
            let above_keys = entries(Some(above_node), "a step", &mut Vec::new());
            match above_keys.iter().find_map(|(key, _)| shape_of(key)) {
                Some(above) if !above.has_main_output => {
                    let missing =
                        name.error(format!("below a `{}`, a step needs `from`", above.name));
                    errors.push(missing.help("name the step, or the `step.output`, that it reads"));
                    return None;
                }
                _ => inputs.push(Input::new(key_text(above), name.span)),
            }
        }
        if !shape.inputs.contains(&inputs.len()) {
            let expected = match (*shape.inputs.start(), *shape.inputs.end()) {
                (0, 0) => "no input".to_owned(),
                (1, 1) => "one input".to_owned(),
                (least, most) if least == most => format!("{least} inputs"),
                (least, _) => format!("{least} or more inputs"),
            };
            let message = format!(
                "`{}` takes {expected}, and this step has {}",
                shape.name,
                inputs.len()
            );
            let span = find(keys, "from").map_or(verb.span, |from| from.span);
            errors.push(
                Diagnostic::new(message)
                    .at(span)
                    .help("`from` lists a step's inputs: from: [a, b]"),
            );
            return None;
        }
        Some(Step {
            name,
            verb: key_name(verb),
            value: value.clone(),
            inputs,
            copies,
        })
    }
}

/// Orders the steps so that each follows its inputs, and reports unknown inputs and cycles.
fn inputs_first(
    mut steps: Vec<Option<Step>>,
    names: &[&str],
    errors: &mut Vec<Diagnostic>,
) -> Vec<Step> {
    let positions: HashMap<&str, usize> = names.iter().copied().zip(0..).collect();
    let mut readers = vec![Vec::new(); steps.len()];
    let mut awaited = vec![0; steps.len()];
    for (reader, step) in steps.iter().enumerate() {
        for input in step.iter().flat_map(|step| &step.inputs) {
            match positions.get(input.step.as_str()) {
                Some(&position) => {
                    readers[position].push(reader);
                    awaited[reader] += 1;
                }
                None => errors.push(
                    Diagnostic::unknown("step", &input.step, names.iter().copied()).at(input.span),
                ),
            }
        }
    }
    let mut ready: BTreeSet<usize> = (0..steps.len())
        .filter(|&position| awaited[position] == 0)
        .collect();
    let mut ordered = Vec::new();
    while let Some(position) = ready.pop_first() {
        ordered.extend(steps[position].take());
        for &reader in &readers[position] {
            awaited[reader] -= 1;
            if awaited[reader] == 0 {
                ready.insert(reader);
            }
        }
    }
    // Each step that is left has an input that is left, so following those for long enough ends on
    // a cycle.
    let left = |input: &Input| steps[*positions.get(input.step.as_str())?].as_ref();
    let upstream = std::iter::successors(steps.iter().flatten().next(), |step| {
        step.inputs.iter().find_map(left)
    });
    if let Some(step) = upstream.take(steps.len() + 1).last() {
        errors.push(step.name.error(format!(
            "`{}` is part of a cycle: it reads its own output",
            step.name.value
        )));
    }
    ordered
}

fn entries<'a>(
    node: Option<&'a Node>,
    what: &str,
    errors: &mut Vec<Diagnostic>,
) -> &'a [(Node, Node)] {
    match node {
        Some(Node {
            value: Value::Map(entries),
            ..
        }) => entries,
        None
        | Some(Node {
            value: Value::Null, ..
        }) => &[],
        Some(node) => {
            errors.push(
                Diagnostic::new(format!("{what} must be a map of `key: value` lines"))
                    .at(node.span),
            );
            &[]
        }
    }
}

fn find<'a>(entries: &'a [(Node, Node)], name: &str) -> Option<&'a Node> {
    entries
        .iter()
        .find(|(key, _)| key_text(key) == name)
        .map(|(_, value)| value)
}

fn key_text(key: &Node) -> &str {
    key.text().unwrap_or_default()
}

fn key_name(key: &Node) -> Name {
    Spanned {
        value: key_text(key).to_owned(),
        span: key.span,
    }
}
