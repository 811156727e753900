//! The values of parameters.

use std::sync::Arc;

use chrono::{DateTime, SecondsFormat, Utc};
use indexmap::IndexMap;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use crate::secrets::is_password_name;
use crate::yaml::Node;
use crate::{ColumnType, Diagnostic, DiagnosticKind, MASK, Secrets, Span};

const RESERVED: [&str; 5] = ["env", "partition", "run_end", "run_id", "run_start"];

/// The name that a parameter can have and that is nearest to `name`, such as `db_host` for `db.host`.
pub fn parameter_name(name: &str) -> String {
    let plain: String = name
        .chars()
        .map(|c| if c.is_ascii_alphanumeric() { c } else { '_' })
        .collect();
    let is_free =
        plain.starts_with(|c: char| c.is_ascii_alphabetic()) && !RESERVED.contains(&plain.as_str());
    if is_free { plain } else { format!("v_{plain}") }
}

/// What the built-in parameters stand for. A retry has the same identity.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct RunIdentity {
    /// `run_id`.
    pub id: String,
    /// `run_start`.
    pub start: DateTime<Utc>,
    /// `run_end`.
    pub end: DateTime<Utc>,
}

/// A parameter's value.
#[derive(Clone, Debug)]
pub struct Parameter {
    /// The value as text, or null.
    pub text: Option<String>,
    /// The value's type.
    pub column_type: ColumnType,
    /// Where it was declared, unless it is built in.
    pub span: Option<Span>,
    /// Whether the value may come from a row, and not from whoever wrote or started the file.
    pub may_be_data: bool,
}

/// The parameters of one file in one run. A clone shares what is known of secrets.
#[derive(Clone, Debug, Default)]
pub struct Parameters {
    pub(crate) values: IndexMap<String, Parameter>,
    pub(crate) secrets: Arc<Mutex<Secrets>>,
    /// What stands for the environment, if not this process's own.
    pub(crate) environment: Option<Secrets>,
    pub(crate) connections: Option<Arc<Connections>>,
    /// Set while a workflow is checked, where an earlier task will add parameters that are not known yet.
    pub is_incomplete: bool,
}

/// A project's connections. Each is substituted only where it is used.
#[derive(Clone, Debug)]
pub(crate) struct Connections {
    pub nodes: IndexMap<String, Node>,
    pub params: Parameters,
}

impl Parameters {
    pub(crate) fn built_in(run: &RunIdentity, environment: Option<Secrets>) -> Self {
        let time = |time: DateTime<Utc>| {
            (
                time.to_rfc3339_opts(SecondsFormat::AutoSi, true),
                ColumnType::TimestampTz,
            )
        };
        let values = [
            ("run_id", (run.id.clone(), ColumnType::Text)),
            ("run_start", time(run.start)),
            ("run_end", time(run.end)),
        ];
        let values = values.map(|(name, (text, column_type))| {
            (
                name.to_owned(),
                Parameter {
                    text: Some(text),
                    column_type,
                    span: None,
                    may_be_data: false,
                },
            )
        });
        Self {
            values: values.into(),
            environment,
            ..Self::default()
        }
    }

    /// Every parameter, by name.
    pub fn iter(&self) -> impl Iterator<Item = (&str, &Parameter)> {
        self.values
            .iter()
            .map(|(name, value)| (name.as_str(), value))
    }

    /// The passwords and the environment's values that have been met so far.
    pub fn secrets(&self) -> Secrets {
        self.secrets.lock().clone()
    }

    /// A clone that does not share what it learns of secrets.
    #[must_use]
    pub fn with_own_secrets(&self) -> Self {
        let secrets = Arc::new(Mutex::new(self.secrets()));
        let mut own = self.clone();
        if let Some(connections) = &mut own.connections {
            Arc::make_mut(connections).params.secrets = secrets.clone();
        }
        Self { secrets, ..own }
    }

    /// `text` without those.
    pub fn redact(&self, text: &str) -> String {
        self.secrets.lock().redact(text)
    }

    /// The parameter of this name.
    pub fn get(&self, name: &str) -> Result<&Parameter, Diagnostic> {
        self.values.get(name).ok_or_else(|| {
            let known = self.values.keys().map(String::as_str);
            let unknown = Diagnostic::unknown("parameter", name, known);
            match self.is_incomplete {
                true => unknown.of_kind(DiagnosticKind::NotYetKnown),
                false => unknown.of_kind(DiagnosticKind::UnknownName),
            }
        })
    }

    /// The value of a parameter that must not be null.
    pub fn text_of(&self, name: &str) -> Result<String, Diagnostic> {
        let parameter = self.get(name)?;
        parameter.text.clone().ok_or_else(|| {
            let null = Diagnostic::new(format!("the parameter `{name}` has no value"));
            match parameter.may_be_data {
                true => null.of_kind(DiagnosticKind::NotYetKnown).help("it is null here; give it a value with `coalesce`, or skip the task with `when`"),
                false => null.help(format!("pass --param {name}=VALUE")),
            }
        })
    }

    /// Adds a parameter, or replaces it.
    pub fn insert(&mut self, name: &str, parameter: Parameter) -> Result<(), Diagnostic> {
        if RESERVED.contains(&name) {
            return Err(Diagnostic::new(format!("the name `{name}` is reserved")));
        }
        if let Some(value) = &parameter.text {
            let mut secrets = self.secrets.lock();
            secrets.learn(value, &[]);
            if is_password_name(name) {
                secrets.hide_password(value, MASK);
            }
        }
        self.values.insert(name.to_owned(), parameter);
        Ok(())
    }

    /// `text` as a template: one that holds no value of the environment, and that gives `text` again
    /// when it is substituted.
    pub fn template_of(&self, text: &str) -> String {
        self.secrets.lock().template_of(text)
    }
}
