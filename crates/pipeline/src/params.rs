//! Parameters: their declarations, their values, and `${name}` substitution.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::fmt::Write;

use chrono::{DateTime, SecondsFormat, Utc};
use granit_parser::ScalarStyle;
use indexmap::IndexMap;
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::decode::decode;
use crate::secrets::{Substitution, is_password_name};
use crate::values::COLUMN_MARK;
use crate::yaml::{Node, Value};
use crate::{Cell, ColumnType, Diagnostic, MASK, Secrets, Span, moment};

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
    /// Its type.
    pub column_type: ColumnType,
    /// Where it was declared, unless it is built in.
    pub span: Option<Span>,
}

/// The parameters of one run.
#[derive(Debug, Default)]
pub struct Parameters {
    values: IndexMap<String, Parameter>,
    secrets: RefCell<Secrets>,
    /// What stands for the environment, if not this process's own.
    environment: Option<Secrets>,
}

/// The long form of a parameter.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct Declaration {
    /// The type of the value. Default: text.
    #[serde(rename = "type")]
    column_type: Option<ColumnType>,
    /// The value when none is given.
    default: Option<Cell>,
    /// Whether a run must give a value.
    #[serde(default)]
    required: bool,
}

impl Parameters {
    pub(crate) fn built_in(run: &RunIdentity, environment: Option<Secrets>) -> Self {
        let time = |time: DateTime<Utc>| (time.to_rfc3339_opts(SecondsFormat::AutoSi, true), ColumnType::TimestampTz);
        let values = [
            ("run_id", (run.id.clone(), ColumnType::Text)),
            ("run_start", time(run.start)),
            ("run_end", time(run.end)),
        ];
        let values = values.map(|(name, (text, column_type))| {
            (name.to_owned(), Parameter { text: Some(text), column_type, span: None })
        });
        Self { values: values.into(), secrets: RefCell::default(), environment }
    }

    /// Declares each entry in turn, so that a default can use the parameters above it.
    pub(crate) fn declare(
        &mut self,
        entries: &[(Node, Node)],
        given: &BTreeMap<String, String>,
        errors: &mut Vec<Diagnostic>,
    ) {
        for (key, node) in entries {
            let name = key.text().unwrap_or_default();
            if name == "partition" || name == "env" || self.values.contains_key(name) {
                errors.push(Diagnostic::new(format!("the name `{name}` is reserved")).at(key.span));
                continue;
            }
            if !name.chars().all(|c| c.is_alphanumeric() || c == '_') {
                errors.push(Diagnostic::new("a parameter's name may hold letters, digits and `_`").at(key.span));
            }
            let (text, column_type) = match (&node.value, given.get(name).cloned()) {
                (Value::Map(_), given) => {
                    let declaration: Option<Declaration> = decode(node, self, errors);
                    let Some(Declaration { column_type, default, required }) = declaration else { continue };
                    if required && given.is_none() {
                        let missing = Diagnostic::new(format!("the parameter `{name}` is required")).at(key.span);
                        errors.push(missing.help(format!("pass --param {name}=VALUE")));
                    }
                    (given.or(default.and_then(|cell| cell.0)), column_type.unwrap_or(ColumnType::Text))
                }
                (value, given) => {
                    let text = given.or_else(|| decode::<Cell>(node, self, errors)?.0);
                    let column_type = implied_type(value, text.as_deref());
                    (text, column_type)
                }
            };
            if let Some(value) = &text {
                let secrets = self.secrets.get_mut();
                secrets.learn(value, &[]);
                if is_password_name(name) {
                    secrets.hide_password(value, MASK);
                }
            }
            self.values.insert(name.to_owned(), Parameter { text, column_type, span: Some(key.span) });
        }
        let declared = || entries.iter().filter_map(|(key, _)| key.text());
        let unknown = given.keys().filter(|name| !declared().any(|known| known == *name));
        errors.extend(unknown.map(|name| Diagnostic::unknown("parameter", name, declared())));
    }

    /// Every parameter, by name.
    pub fn iter(&self) -> impl Iterator<Item = (&str, &Parameter)> {
        self.values.iter().map(|(name, value)| (name.as_str(), value))
    }

    /// The passwords and the environment's values that have been met so far.
    pub fn secrets(&self) -> Secrets {
        self.secrets.borrow().clone()
    }

    /// Replaces each `${...}` once; `$${` stands for `${`. In a target's path, the `columns` that may stand there are
    /// given. They are marked, and `${partition}` becomes a NUL.
    pub(crate) fn substitute(&self, text: &str, columns: Option<&[&str]>) -> Result<String, Diagnostic> {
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
            let unclosed =
                || Diagnostic::new("`${` has no closing `}`").help("for the characters themselves, write `$${`");
            let (reference, after) = after.split_once('}').ok_or_else(unclosed)?;
            match reference {
                column if columns.is_some_and(|columns| columns.contains(&column)) => {
                    result.extend([COLUMN_MARK].into_iter().chain(column.chars()).chain([COLUMN_MARK]));
                }
                "partition" if columns.is_some() => result.push('\0'),
                "partition" => return Err(Diagnostic::new("`${partition}` can stand only in the target of a `write`")),
                _ => {
                    let start = result.len();
                    result.push_str(&self.look_up(reference)?);
                    substitutions
                        .push(Substitution { range: start..result.len(), replacement: replacement(reference) });
                }
            }
            if result.len() > crate::MAX_FILE_BYTES {
                return Err(Diagnostic::new("this value grows larger than a pipeline file may be"));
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
                let encoded = utf8_percent_encode(&self.look_up(plain)?, NON_ALPHANUMERIC).to_string();
                self.secrets.borrow_mut().insert(name, &encoded);
                return Ok(encoded);
            }
            let value = self.environment.as_ref().map_or_else(|| std::env::var(name).ok(), |given| given.get(name));
            let value =
                value.ok_or_else(|| Diagnostic::new(format!("the environment variable `{name}` is not set")))?;
            self.secrets.borrow_mut().insert(name, &value);
            return Ok(value);
        }
        let (name, format) = reference.split_once(':').map_or((reference, None), |(name, format)| (name, Some(format)));
        let unknown = || Diagnostic::unknown("parameter", name, self.values.keys().map(String::as_str));
        let text = self.values.get(name).ok_or_else(unknown)?.text.clone().ok_or_else(|| {
            Diagnostic::new(format!("the parameter `{name}` has no value")).help(format!("pass --param {name}=VALUE"))
        })?;
        let Some(format) = format else { return Ok(text) };
        let time = moment(&text, &Utc)
            .map_err(|_| Diagnostic::new(format!("only a date or a time takes a format, and `{name}` is neither")))?;
        let mut formatted = String::new();
        write!(formatted, "{}", time.format(format))
            .map_err(|_| Diagnostic::new(format!("`{format}` is not a time format")).help("an example: %Y/%m/%d"))?;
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

/// The type that a plain default implies. A number keeps every digit of the value in use, whatever the default's were.
fn implied_type(default: &Value, value: Option<&str>) -> ColumnType {
    match default {
        Value::Scalar(scalar) if matches!(scalar.style, ScalarStyle::Plain { .. }) => match scalar.text.as_str() {
            "true" | "false" => ColumnType::Boolean,
            text => number_type(text).map_or(ColumnType::Text, |kind| value.and_then(number_type).unwrap_or(kind)),
        },
        _ => ColumnType::Text,
    }
}

fn number_type(text: &str) -> Option<ColumnType> {
    let digits = text.strip_prefix('-').unwrap_or(text);
    let (whole, fraction) = digits.split_once('.').unwrap_or((digits, ""));
    let has_leading_zero = whole.len() > 1 && whole.starts_with('0');
    if whole.is_empty() || has_leading_zero || !whole.bytes().chain(fraction.bytes()).all(|byte| byte.is_ascii_digit())
    {
        return None;
    }
    if text.parse::<i64>().is_ok() {
        return Some(ColumnType::BigInt);
    }
    let precision = whole.len() + fraction.len();
    (precision <= 38).then_some(ColumnType::Decimal(precision as u8, fraction.len() as u8))
}
