//! The values of parameters, and `${name}` substitution.

use std::cell::RefCell;
use std::fmt::Write;

use chrono::{DateTime, SecondsFormat, Utc};
use indexmap::IndexMap;
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use serde::{Deserialize, Serialize};

use crate::secrets::{Substitution, is_password_name};
use crate::values::COLUMN_MARK;
use crate::{ColumnType, Diagnostic, MASK, Secrets, Span, moment};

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
}

/// The parameters of one run.
#[derive(Debug, Default)]
pub struct Parameters {
    pub(crate) values: IndexMap<String, Parameter>,
    pub(crate) secrets: RefCell<Secrets>,
    /// What stands for the environment, if not this process's own.
    environment: Option<Secrets>,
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
                },
            )
        });
        Self {
            values: values.into(),
            secrets: RefCell::default(),
            environment,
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
        self.secrets.borrow().clone()
    }

    /// Replaces each `${...}` once; `$${` stands for `${`. In a target's path, the `columns` that
    /// may stand there are given. They are marked, and `${partition}` becomes a NUL.
    pub(crate) fn substitute(
        &self,
        text: &str,
        columns: Option<&[&str]>,
    ) -> Result<String, Diagnostic> {
        let mut result = String::new();
        let mut substitutions = Vec::new();
        let mut rest = text;
        while let Some((before, after)) = rest.split_once("${") {
            result.push_str(before);
            if before.ends_with('$') {
                result.push('{');
                rest = after;
                continue;
            }
            let unclosed = || {
                Diagnostic::new("`${` has no closing `}`")
                    .help("for the characters themselves, write `$${`")
            };
            let (reference, after) = after.split_once('}').ok_or_else(unclosed)?;
            match reference {
                column if columns.is_some_and(|columns| columns.contains(&column)) => {
                    result.extend(
                        [COLUMN_MARK]
                            .into_iter()
                            .chain(column.chars())
                            .chain([COLUMN_MARK]),
                    );
                }
                "partition" if columns.is_some() => result.push('\0'),
                "partition" => {
                    return Err(Diagnostic::new(
                        "`${partition}` can stand only in the target of a `write`",
                    ));
                }
                _ => {
                    let start = result.len();
                    result.push_str(&self.look_up(reference)?);
                    substitutions.push(Substitution {
                        range: start..result.len(),
                        replacement: replacement(reference),
                    });
                }
            }
            if result.len() > crate::MAX_FILE_BYTES {
                return Err(Diagnostic::new(
                    "this value grows larger than a pipeline file may be",
                ));
            }
            rest = after;
        }
        result.push_str(rest);
        self.secrets.borrow_mut().learn(&result, &substitutions);
        Ok(result)
    }

    fn look_up(&self, reference: &str) -> Result<String, Diagnostic> {
        if let Some(name) = reference.strip_prefix("env.") {
            if let Some(plain) = reference.strip_suffix(":url") {
                let encoded =
                    utf8_percent_encode(&self.look_up(plain)?, NON_ALPHANUMERIC).to_string();
                self.secrets.borrow_mut().insert(name, &encoded);
                return Ok(encoded);
            }
            let value = self
                .environment
                .as_ref()
                .map_or_else(|| std::env::var(name).ok(), |given| given.get(name));
            let value = value.ok_or_else(|| {
                Diagnostic::new(format!("the environment variable `{name}` is not set"))
            })?;
            self.secrets.borrow_mut().insert(name, &value);
            return Ok(value);
        }
        let (name, format) = reference
            .split_once(':')
            .map_or((reference, None), |(name, format)| (name, Some(format)));
        let unknown =
            || Diagnostic::unknown("parameter", name, self.values.keys().map(String::as_str));
        let text = self
            .values
            .get(name)
            .ok_or_else(unknown)?
            .text
            .clone()
            .ok_or_else(|| {
                Diagnostic::new(format!("the parameter `{name}` has no value"))
                    .help(format!("pass --param {name}=VALUE"))
            })?;
        let Some(format) = format else {
            return Ok(text);
        };
        let time = moment(&text, &Utc).map_err(|_| {
            Diagnostic::new(format!(
                "only a date or a time takes a format, and `{name}` is neither"
            ))
        })?;
        let mut formatted = String::new();
        write!(formatted, "{}", time.format(format)).map_err(|_| {
            Diagnostic::new(format!("`{format}` is not a time format")).help("an example: %Y/%m/%d")
        })?;
        Ok(formatted)
    }
}

/// What output shows in place of the value of `${reference}`, if that value is a secret.
fn replacement(reference: &str) -> Option<String> {
    match reference.starts_with("env.") {
        true => Some(format!("${{{reference}}}")),
        false => is_password_name(reference).then(|| MASK.to_owned()),
    }
}
