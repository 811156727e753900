//! Puts the steps of a block in the place of the step that uses it.
//!
//! The step `clean` gives a block's steps names such as `clean.dedupe`. The names `clean` and
//! `clean.INPUT` become links, to the last step and to what the use reads.

use std::path::{Component, Path, PathBuf};

use schemars::JsonSchema;
use serde::Deserialize;

use super::steps::Level;
use super::{Reader, Scope};
use crate::declarations::Given;
use crate::yaml::{self, Node};
use crate::{Argument, Diagnostic, Map, Name, PathOr};

const MAX_DEPTH: usize = 16;
/// Of a pipeline with each use of each block.
const MAX_BYTES: usize = 64 << 20;
const BLOCK_KEYS: [&str; 7] = [
    "name",
    "description",
    "inputs",
    "params",
    "partition_schemas",
    "steps",
    "tests",
];

/// Runs the steps of a block: a pipeline file with `inputs`. Its output is that of its last step.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct Use {
    /// The block's file.
    path: Name,
    /// Values for the block's parameters.
    #[serde(default)]
    params: Map<Argument>,
}

impl Reader<'_> {
    pub(super) fn use_block(
        &mut self,
        level: Level<'_>,
        index: usize,
        name: Name,
        value: &Node,
    ) -> Option<()> {
        if let Some(copies) = level.steps[index].1.get("copies") {
            let refusal = Diagnostic::new("a block cannot run in copies").at(copies.span);
            self.errors
                .push(refusal.help("give `copies` to the steps inside it"));
        }
        let PathOr(Use { path, params }) = self.decode(value)?;
        let root = self.open_block(&path, level.depth)?;
        root.check_keys("a block", &BLOCK_KEYS, self.errors);

        let values = params
            .iter()
            .filter_map(|(name, value)| Some((name.value.clone(), value.0.clone()?)));
        let given = Given {
            values: values.collect(),
            is_in_file: true,
        };
        let mut own = self.project_params.clone();
        own.declare(root.map_under("params", self.errors), &given, self.errors);
        let unknown = params
            .iter()
            .filter_map(|(name, _)| Some(own.refuse_unknown(name)?.at(name.span)));
        self.errors.extend(unknown);
        let scope = Scope::read(&root, own, self.errors);
        self.scopes.push(scope);

        let inputs = self.input_names(&root)?;
        let steps = self.steps_under(&root);
        let (last, _) = steps.last()?;
        let read = self.inputs_of(level, index, &path, &(inputs.len()..=inputs.len()))?;
        let prefix = format!("{}.", name.value);
        for (own, outer) in inputs.iter().zip(&read) {
            self.links
                .insert(format!("{prefix}{}", own.value), outer.step.clone());
        }
        self.passed.extend(read);
        self.links
            .insert(name.value, format!("{prefix}{}", last.name().value));
        self.read_steps(Level {
            prefix: &prefix,
            steps,
            only_input: inputs
                .first()
                .filter(|_| inputs.len() == 1)
                .map(|it| it.as_str()),
            depth: level.depth + 1,
        });
        Some(())
    }

    /// The file's `inputs`.
    pub(super) fn input_names(&mut self, root: &Node) -> Option<Vec<Name>> {
        let names: Vec<Name> = root
            .get("inputs")
            .map_or(Some(Vec::new()), |it| self.decode(it))?;
        for (at, name) in names.iter().enumerate() {
            let is_taken = names[..at].iter().any(|other| other.value == name.value)
                || root.get("steps").is_some_and(|steps| steps.has_key(name));
            if is_taken || name.is_empty() || name.contains('.') {
                self.errors.push(
                    name.error(
                        "an input needs a name that no step or other input has, without a `.`",
                    ),
                );
            }
        }
        Some(names)
    }

    /// Adds the block's file. The caller must add its scope.
    fn open_block(&mut self, path: &Name, depth: usize) -> Option<Node> {
        let way = self
            .files
            .folder_at(path.span, Path::new(""))
            .join(&path.value);
        let way: PathBuf = way
            .components()
            .filter(|it| *it != Component::CurDir)
            .collect();
        let refusal = match self.invocation.includes.blocks.get(&way) {
            _ if depth == MAX_DEPTH => {
                self.is_overfull = true;
                format!("blocks may be nested {MAX_DEPTH} deep at most; does this one use itself?")
            }
            _ if self.files.end() > MAX_BYTES => {
                self.is_overfull = true;
                format!(
                    "a pipeline and its blocks may hold {} MB at most",
                    MAX_BYTES >> 20
                )
            }
            None => {
                self.missing_blocks.push(way);
                format!("the block {} has not been read", path.value)
            }
            Some(Err(cause)) => format!("the block {} cannot be read: {cause}", path.value),
            Some(Ok(text)) => {
                let name = self.invocation.name_of(&way);
                let start = self
                    .files
                    .add(name, text, way.with_file_name(""), Some(path.span));
                let root = yaml::parse_at(text, start).map_err(|error| self.errors.push(error));
                if root.is_err() {
                    self.scopes.push(Scope::default());
                }
                return root.ok();
            }
        };
        self.errors.push(path.error(refusal));
        None
    }
}
