//! What the two products keep outside a file: `kettle.properties` and `shared.xml`, or a Hop
//! project.

use std::collections::HashMap;
use std::env;
use std::path::{Path, PathBuf};

use anabranch_pipeline::Diagnostic;
use serde_json::Value;

use crate::document::Document;
use crate::xml::{self, Element};

const PROJECT: &str = "project-config.json";

#[derive(Default)]
pub(crate) struct Surroundings {
    pub variables: HashMap<String, String>,
    pub shared: Element,
    /// The folder of the Hop project, and how many folders it is above the file's.
    pub project: Option<(PathBuf, usize)>,
}

impl Surroundings {
    pub fn find(file: &Path, is_hop: bool) -> Result<Self, Diagnostic> {
        if is_hop {
            Self::of_hop(file)
        } else {
            Self::of_kettle()
        }
    }

    fn of_kettle() -> Result<Self, Diagnostic> {
        let mut found = Self::default();
        let Some(home) = env::var_os("KETTLE_HOME")
            .map(PathBuf::from)
            .or_else(env::home_dir)
        else {
            return Ok(found);
        };
        let [properties, shared] =
            ["kettle.properties", "shared.xml"].map(|name| home.join(".kettle").join(name));
        if let Ok(file) = std::fs::File::open(&properties) {
            // The parser's message could quote a password.
            let line =
                |error: java_properties::PropertiesError| error.line_number().unwrap_or_default();
            found.variables = java_properties::read(file).map_err(|error| {
                unreadable(&properties, format!("line {} is broken", line(error)))
            })?;
        }
        if shared.exists() {
            found.shared = xml::parse(&Document::read(&shared)?)
                .map_err(|error| unreadable(&shared, error))?;
        }
        Ok(found)
    }

    fn of_hop(file: &Path) -> Result<Self, Diagnostic> {
        let is_project =
            |folder: &Path| folder.join(PROJECT).exists() || folder.join("metadata").is_dir();
        let project = file
            .ancestors()
            .skip(1)
            .zip(0..)
            .find(|(folder, _)| is_project(folder));
        let mut found = Self {
            project: project.map(|(folder, up)| (folder.to_owned(), up)),
            ..Self::default()
        };
        let config = found.json(Path::new(PROJECT))?.unwrap_or_default();
        let variables = config["config"]["variables"]
            .as_array()
            .into_iter()
            .flatten();
        let pairs = variables.filter_map(|it| {
            Some((
                it["name"].as_str()?.to_owned(),
                it["value"].as_str()?.to_owned(),
            ))
        });
        found.variables = pairs.collect();
        Ok(found)
    }

    /// One of the Hop project's definitions, such as the `rdbms` called `name`.
    pub fn metadata(&self, kind: &str, name: &str) -> Result<Option<Value>, Diagnostic> {
        self.json(
            &Path::new("metadata")
                .join(kind)
                .join(format!("{}.json", name.replace('/', "_"))),
        )
    }

    /// All of the Hop project's definitions of a `kind`.
    pub fn all_metadata(&self, kind: &str) -> Vec<Value> {
        let folder = self
            .project
            .as_ref()
            .map(|(folder, _)| folder.join("metadata").join(kind));
        let files = folder
            .into_iter()
            .flat_map(std::fs::read_dir)
            .flatten()
            .flatten();
        files
            .filter_map(|file| self.json(&file.path()).ok()?)
            .collect()
    }

    fn json(&self, path: &Path) -> Result<Option<Value>, Diagnostic> {
        let path = self
            .project
            .as_ref()
            .map(|(folder, _)| folder.join(path))
            .filter(|path| path.exists());
        let parse = |path: PathBuf| {
            serde_json::from_str(&Document::read(&path)?).map_err(|error| unreadable(&path, error))
        };
        path.map(parse).transpose()
    }
}

fn unreadable(path: &Path, cause: impl std::fmt::Display) -> Diagnostic {
    Diagnostic::new(format!("{}: {cause}", path.display()))
}
