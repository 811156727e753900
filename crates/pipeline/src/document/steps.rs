//! Reads the steps of one file.

use std::ops::RangeInclusive;

use super::{Input, Reader, Step, VerbShape};
use crate::yaml::Node;
use crate::{Diagnostic, Name};

pub(super) const USE: &str = "use";
const MAX_STEPS: usize = 10_000;
const STEP_KEYS: [&str; 3] = ["from", "copies", "description"];

/// The steps of one file, whose full names start with `prefix`.
#[derive(Clone, Copy)]
pub(super) struct Level<'a> {
    pub prefix: &'a str,
    pub steps: &'a [(Node, Node)],
    /// What the first step reads if it has no `from`.
    pub only_input: Option<&'a str>,
    /// How many blocks it is inside.
    pub depth: usize,
}

impl Reader<'_> {
    pub(super) fn read_steps(&mut self, level: Level<'_>) {
        for (index, (key, _)) in level.steps.iter().enumerate() {
            if self.names.len() == MAX_STEPS {
                let many = format!(
                    "a pipeline may have {MAX_STEPS} steps at most, with those of its blocks"
                );
                self.errors.push(Diagnostic::new(many).at(key.span));
                self.is_overfull = true;
            }
            if self.is_overfull {
                return;
            }
            let name = format!("{}{}", level.prefix, key.name().value);
            self.names.push(name.clone());
            let step = self.read_step(
                level,
                index,
                Name {
                    value: name,
                    span: key.span,
                },
            );
            self.steps.extend(step);
        }
    }

    fn shape_of(&self, key: &Node) -> Option<&VerbShape> {
        self.verbs
            .iter()
            .find(|verb| Some(&*verb.name) == key.text())
    }

    /// `None` if it has an error, or uses a block.
    fn read_step(&mut self, level: Level<'_>, index: usize, name: Name) -> Option<Step> {
        let (key, node) = &level.steps[index];
        if key.name().is_empty() || key.name().contains('.') {
            self.errors.push(
                name.error("a step's name cannot be empty or hold a `.`, which selects an output"),
            );
        }
        let found = self.verb_of(&name, node);
        let copies = node.get("copies").and_then(|it| self.decode(it));
        let (verb, value) = found?;
        let Some(shape) = self.shape_of(verb).cloned() else {
            self.use_block(level, index, name, value);
            return None;
        };
        let inputs = self.inputs_of(level, index, &shape.name, &shape.inputs)?;
        Some(Step {
            name,
            verb: verb.name(),
            value: value.clone(),
            inputs,
            copies,
        })
    }

    fn verb_of<'n>(&mut self, name: &Name, step: &'n Node) -> Option<&'n (Node, Node)> {
        let errors_before = self.errors.len();
        let mut found = None;
        for entry @ (key, _) in step.as_map("a step", self.errors) {
            let key_name = key.name();
            if STEP_KEYS.contains(&key_name.as_str()) {
                continue;
            }
            if self.shape_of(key).is_none() && *key_name != USE {
                let known = self.verbs.iter().map(|verb| verb.name.as_str());
                let known = known.chain([USE]).chain(STEP_KEYS);
                self.errors
                    .push(Diagnostic::unknown("key", &key_name, known).at(key.span));
            } else if found.is_some() {
                let second = key_name.error("a step has one verb");
                self.errors
                    .push(second.help("give this one a step of its own"));
            } else {
                found = Some(entry);
            }
        }
        if found.is_none() && self.errors.len() == errors_before {
            let none = name.error("this step has no verb");
            self.errors
                .push(none.help("add one, such as `read`, `filter` or `write`"));
        }
        found
    }

    /// What the step at `index` reads, which must be so many steps as its `verb` `takes`.
    pub(super) fn inputs_of(
        &mut self,
        level: Level<'_>,
        index: usize,
        verb: &str,
        takes: &RangeInclusive<usize>,
    ) -> Option<Vec<Input>> {
        let (key, node) = &level.steps[index];
        let from = node.get("from");
        let references: Vec<Name> = match (from, level.steps[..index].last()) {
            (Some(from), _) => self.decode(from)?,
            _ if !takes.contains(&1) => Vec::new(),
            (None, None) => Vec::from_iter(level.only_input.map(|input| Name {
                value: input.to_owned(),
                span: key.span,
            })),
            (None, Some((above, above_node))) => {
                let above_keys = above_node.as_map("a step", &mut Vec::new());
                let shape = above_keys.iter().find_map(|(key, _)| self.shape_of(key));
                if let Some(shape) = shape.filter(|shape| !shape.has_main_output) {
                    let missing = format!("below a `{}`, a step needs `from`", shape.name);
                    let help = "name the step, or the `step.output`, that it reads";
                    self.errors.push(key.name().error(missing).help(help));
                    return None;
                }
                vec![Name {
                    span: key.span,
                    ..above.name()
                }]
            }
        };
        if takes.contains(&references.len()) {
            let inputs = references.iter().map(|it| Input::written(level.prefix, it));
            return Some(inputs.collect());
        }
        let expected = match (*takes.start(), *takes.end()) {
            (0, 0) => "no input".to_owned(),
            (1, 1) => "one input".to_owned(),
            (least, most) if least == most => format!("{least} inputs"),
            (least, _) => format!("{least} or more inputs"),
        };
        let message = format!(
            "`{verb}` takes {expected}, and this step has {}",
            references.len()
        );
        let keys = node.as_map("a step", &mut Vec::new()).iter();
        let mut verbs = keys.filter(|(key, _)| !STEP_KEYS.contains(&key.name().as_str()));
        let place = from.or(verbs.next().map(|(verb, _)| verb)).unwrap_or(key);
        let help = "`from` lists a step's inputs: from: [a, b]";
        self.errors
            .push(Diagnostic::new(message).at(place.span).help(help));
        None
    }
}
