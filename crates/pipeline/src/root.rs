//! What pipelines and workflows have in common: a file in a project, with parameters.

use std::collections::BTreeMap;
use std::path::Path;

use crate::declarations::Given;
use crate::includes::PROJECT_FILE;
use crate::substitution::Usage;
use crate::yaml::{self, Node};
use crate::{
    Diagnostic, Includes, Parameters, Preferences, RunIdentity, Secrets, SourceMap, project,
};

/// A file, and all that decides what it means in one run.
#[derive(Clone, Copy)]
pub struct Invocation<'a> {
    /// What messages call the file.
    pub file: &'a str,
    /// The file's text.
    pub text: &'a str,
    /// The values given for parameters.
    pub given: &'a BTreeMap<String, String>,
    /// The values of the built-in parameters.
    pub run: &'a RunIdentity,
    /// The other files.
    pub includes: &'a Includes,
    /// With this, the process's own environment is not read.
    pub environment: Option<&'a Secrets>,
}

/// A file whose parameters have their values.
pub struct Root {
    /// `None` if it is no YAML.
    pub node: Option<Node>,
    /// The file, and the project's.
    pub files: SourceMap,
    /// The file's parameters.
    pub params: Parameters,
    /// The parameters that every file of the project has.
    pub project_params: Parameters,
    /// The settings of the profile and the project.
    pub settings: Preferences,
}

/// Whether `text` is that of a workflow.
pub fn is_workflow(text: &str) -> bool {
    has_top_key(text, "tasks") && !has_top_key(text, "steps")
}

/// Whether `text` is a YAML map with this `key`.
pub fn has_top_key(text: &str, key: &str) -> bool {
    let starts_a_line = || {
        text.lines()
            .any(|line| line.starts_with(&format!("{key}:")))
    };
    text.contains(key) && yaml::parse(text).map_or_else(|_| starts_a_line(), |it| it.has_key(key))
}

impl Invocation<'_> {
    /// What messages call the file that this `way` leads to from the main file's folder.
    pub(crate) fn name_of(&self, way: &Path) -> String {
        let path = Path::new(self.file).with_file_name("").join(way);
        path.to_string_lossy().into_owned()
    }

    /// Reads the project, and then the file's `params`. Adds each mistake to `errors`.
    pub fn open(&self, errors: &mut Vec<Diagnostic>) -> Root {
        let mut files = SourceMap::of(self.file, self.text);
        let mut params = Parameters::built_in(self.run, self.environment.cloned());
        let mut given = Given {
            values: self.given.clone(),
            is_in_file: self.includes.is_task,
        };
        for value in given.values.values_mut().filter(|_| self.includes.is_task) {
            match params.substitute(value, Usage::Text) {
                Ok(text) => *value = text,
                Err(error) => errors.push(error),
            }
        }
        let project = self.includes.project.as_ref().and_then(|project| {
            let name = self.name_of(&project.folder.join(PROJECT_FILE));
            let start = files.add(name, &project.text, project.folder.clone(), None);
            yaml::parse_at(&project.text, start)
                .map_err(|error| errors.push(error))
                .ok()
        });
        let profile = self.includes.profile.as_deref();
        let apply_project =
            |given: &Given, params: &mut Parameters, errors: &mut Vec<Diagnostic>| {
                let settings = project
                    .as_ref()
                    .map(|root| project::apply(root, profile, given, params, errors));
                settings.unwrap_or_default()
            };
        let node = yaml::parse(self.text)
            .map_err(|error| errors.push(error))
            .ok();
        let test = self.includes.test.as_ref().zip(node.as_ref());
        if let Some(own) =
            test.and_then(|(test, node)| node.get("tests")?.get(&test.name)?.get("params"))
        {
            // A test's values can use the project's parameters, and also override them.
            let mut of_project = params.clone();
            apply_project(&given, &mut of_project, &mut Vec::new());
            let own = of_project.arguments(own, errors).unwrap_or_default();
            given
                .values
                .extend(own.into_iter().map(|(name, value)| (name.value, value)));
        }
        let settings = apply_project(&given, &mut params, errors);
        let project_params = params.clone();
        if let Some(node) = &node {
            params.declare(node.map_under("params", errors), &given, errors);
            errors.extend(
                given
                    .values
                    .keys()
                    .filter_map(|name| params.refuse_unknown(name)),
            );
        }
        Root {
            node,
            files,
            params,
            project_params,
            settings,
        }
    }
}
