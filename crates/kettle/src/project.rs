//! What the files of one folder share once they are imported: `anabranch.yaml`, and their own names.

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::path::{Path, PathBuf, absolute};

use anabranch_pipeline::parameter_name;
use indexmap::IndexMap;
use itertools::Itertools;
use serde_json::Value;

use crate::document::Document;
use crate::draft::{Fallback, Parameter};
use crate::names::is_of_user;
use crate::secret::is_secret;
use crate::{render, xml, yaml};

const FIRST_LINE: &str = "# The next import replaces this file, unless you remove this line.\n";

/// A folder of Kettle's or Hop's files, while it is imported.
pub struct Project {
    /// From the root of the file system.
    root: PathBuf,
    /// For each file, the name of what it becomes.
    names: HashMap<PathBuf, String>,
    /// The variables that some file sets, or has as a parameter.
    set_variables: HashSet<String>,
    /// Whether a job sets the variables that a properties file lists.
    reads_properties: bool,
    found: RefCell<Found>,
}

/// What the translations have given the project.
#[derive(Default)]
struct Found {
    connections: IndexMap<String, String>,
    parameters: IndexMap<String, Parameter>,
    /// The variables that have no value, and that no file sets.
    unset: BTreeSet<String>,
    environment: BTreeSet<String>,
    /// By its folder and its text, the name of each block.
    blocks: HashMap<(PathBuf, String), String>,
}

impl Project {
    /// Looks at the `files` below `root` for the variables that change during a run.
    pub fn new(root: &Path, files: &[PathBuf]) -> Self {
        let whole = |path: &Path| normal(&absolute(path).unwrap_or_else(|_| path.to_owned()));
        let mut project = Self {
            root: whole(root),
            names: HashMap::new(),
            set_variables: HashSet::new(),
            reads_properties: false,
            found: RefCell::default(),
        };
        let mut taken = HashSet::from([root.join(anabranch_pipeline::PROJECT_FILE)]);
        for path in files {
            let own = Some(path.with_extension("yaml")).filter(|own| taken.insert(own.clone()));
            let target = own.unwrap_or_else(|| path.with_added_extension("yaml"));
            let name = target.file_name().unwrap_or_default().to_string_lossy();
            project.names.insert(whole(path), name.into_owned());
            if let Ok(root) = Document::read(path).and_then(|text| xml::parse(&text)) {
                project.note_variables(root.tag());
            }
        }
        project
    }

    fn note_variables(&mut self, root: xml::Tag<'_>) {
        let parts = [
            root.all("step|transform"),
            root.all("entries|actions/entry|action"),
        ]
        .concat();
        let mut names = [
            root.all("parameters/parameter/name"),
            root.all("info/parameters/parameter/name"),
        ]
        .concat();
        for part in parts {
            self.reads_properties |=
                part.code("type") == "set_variables" && part.text("filename").is_some();
            for path in [
                "fields/field/variable_name",
                "parameters/parameter/name",
                "parameters/variablemapping|variable_mapping/variable",
                "mappings/parameters/variablemapping/variable",
            ] {
                names.extend(part.all(path));
            }
        }
        let names = names.into_iter().filter_map(xml::Tag::value);
        self.set_variables.extend(names.map(parameter_name));
    }

    /// The name of the YAML file that the file at `path` becomes.
    pub fn name_of(&self, path: &Path) -> String {
        self.target_of(path).unwrap_or_default().to_owned()
    }

    /// The same, if the file is one of the project's.
    pub(crate) fn target_of(&self, path: &Path) -> Option<&str> {
        self.names
            .get(&normal(&absolute(path).ok()?))
            .map(String::as_str)
    }

    pub(crate) fn root(&self) -> &Path {
        &self.root
    }

    /// Whether a run may give the `variable` another value than it has now.
    pub(crate) fn may_change(&self, variable: &str) -> bool {
        self.reads_properties || self.sets(variable)
    }

    pub(crate) fn sets(&self, variable: &str) -> bool {
        self.set_variables.contains(&parameter_name(variable))
    }

    /// The name under which `anabranch.yaml` has the connection of this `url`.
    pub(crate) fn connection(&self, wanted: &str, url: &str) -> String {
        let connections = &mut self.found.borrow_mut().connections;
        let plain = wanted.replace(|c: char| !c.is_alphanumeric() && c != '-', "_");
        let mut names = [plain.clone()]
            .into_iter()
            .chain((2..).map(|it| format!("{plain}_{it}")));
        let name = names.find(|name| {
            connections
                .entry(name.clone())
                .or_insert_with(|| url.to_owned())
                == url
        });
        name.unwrap_or_default()
    }

    /// The name of the file, in `folder`, of the block with this `text`, which stands for the file of
    /// this `stem`.
    pub(crate) fn block(&self, folder: &Path, stem: &str, text: &str) -> String {
        let blocks = &mut self.found.borrow_mut().blocks;
        let start = format!("{stem}.block");
        let others = blocks
            .iter()
            .filter(|((other, _), name)| other == folder && name.starts_with(&start));
        let name = format!("{start}{}.yaml", others.count() + 1);
        blocks
            .entry((folder.to_owned(), text.to_owned()))
            .or_insert(name)
            .clone()
    }

    /// Takes over those `parameters` of `file` that are the same for every file, and returns their names.
    pub(crate) fn adopt(
        &self,
        parameters: &IndexMap<String, Parameter>,
        file: &Document,
    ) -> Vec<String> {
        let found = &mut *self.found.borrow_mut();
        let mut adopted: Vec<String> = Vec::new();
        for (name, parameter) in parameters {
            let variable = &parameter.variable;
            let is_own = file.parameters().any(|(own, ..)| own == variable);
            match &parameter.default {
                Fallback::Text(text) if !is_own && is_shareable(variable, text, &adopted) => {
                    let shared =
                        found
                            .parameters
                            .entry(name.clone())
                            .or_insert_with(|| Parameter {
                                variable: variable.clone(),
                                default: parameter.default.clone(),
                                description: None,
                            });
                    adopted.extend((shared.default == parameter.default).then(|| name.clone()));
                }
                Fallback::Text(text) if !text.starts_with("$${") => {}
                _ if self.sets(variable) || !is_of_user(variable) => {}
                _ => drop(found.unset.insert(name.clone())),
            }
        }
        adopted
    }

    /// Notes the variables of the environment that the text of a file names.
    pub fn note_environment(&self, text: &str) {
        let names = references(text).filter_map(|name| name.strip_prefix("env."));
        self.found
            .borrow_mut()
            .environment
            .extend(names.map(str::to_owned));
    }

    /// What the user has yet to give a value, by where that goes.
    pub fn variables_to_set(&self) -> BTreeMap<&'static str, Vec<String>> {
        let urls = self.found.borrow().connections.values().join(" ");
        self.note_environment(&urls);
        let found = self.found.borrow();
        let lists = [
            ("set these in the environment", &found.environment),
            ("give these with --param, or under `params`", &found.unset),
        ];
        let lists = lists.into_iter().filter(|(_, names)| !names.is_empty());
        lists
            .map(|(how, names)| (how, names.iter().cloned().collect()))
            .collect()
    }

    /// Whether an `anabranch.yaml` with this `text` is that of an import, which another may replace.
    pub fn is_replaceable(text: &str) -> bool {
        text.starts_with(FIRST_LINE)
    }

    /// The text of `anabranch.yaml`.
    pub fn file(&self) -> String {
        let mut out = FIRST_LINE.to_owned();
        for (how, names) in self.variables_to_set() {
            yaml::comment(
                &format!("Before a run, {how}:\n  {}", names.join("\n  ")),
                0,
                &mut out,
            );
        }
        let found = self.found.borrow();
        let connections: Value = found.connections.clone().into_iter().collect();
        yaml::entry("connections", &connections, 0, true, &mut out);
        out + &render::parameters(found.parameters.iter())
    }
}

/// Whether the `default` of a variable means the same in every file, if those `adopted` do.
pub(crate) fn is_shareable(variable: &str, default: &str, adopted: &[String]) -> bool {
    let is_relative = default.starts_with('.');
    is_of_user(variable)
        && !is_secret(variable)
        && !is_relative
        && !default.contains("$${")
        && references(default).all(|name| adopted.iter().any(|it| it == name))
}

/// The name in each `${...}` of a YAML text.
fn references(text: &str) -> impl Iterator<Item = &str> {
    text.split("${")
        .skip(1)
        .filter_map(|rest| rest.split(['}', ':', '?']).next())
}

/// `path` without its `.` and `..`.
pub(crate) fn normal(path: &Path) -> PathBuf {
    let mut result = PathBuf::new();
    for part in path.components() {
        if part != std::path::Component::ParentDir || !result.pop() {
            result.push(part);
        }
    }
    result
}
