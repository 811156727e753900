//! The `params` of a pipeline file: the type of each, and its default.

use std::collections::BTreeMap;

use indexmap::IndexMap;
use schemars::JsonSchema;
use serde::Deserialize;

use crate::params::{Parameter, Parameters};
use crate::yaml::{Node, Quotes, Value};
use crate::{Argument, Cell, ColumnType, Diagnostic, Map, Name};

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

/// The values that a file's parameters are given.
pub(crate) struct Given {
    pub values: BTreeMap<String, String>,
    /// Whether another file gives them, and not the command line.
    pub is_in_file: bool,
}

impl Parameters {
    /// Declares each entry in turn, so that a default can use the parameters above it. One with no
    /// default keeps the project's value.
    pub(crate) fn declare(
        &mut self,
        entries: &[(Node, Node)],
        given: &Given,
        errors: &mut Vec<Diagnostic>,
    ) {
        for (key, node) in entries {
            self.declare_one(&key.name(), node, None, given, errors);
        }
    }

    /// The same for a project, whose profile has the `overrides`.
    pub(crate) fn declare_project(
        &mut self,
        entries: &[(Node, Node)],
        overrides: &[(Node, Node)],
        given: &Given,
        errors: &mut Vec<Diagnostic>,
    ) {
        let mut overrides: IndexMap<_, _> = overrides
            .iter()
            .map(|(key, node)| (key.name().value, (key, node)))
            .collect();
        for (key, node) in entries {
            let name = key.name();
            let value = overrides.shift_remove(&name.value).map(|(_, value)| value);
            self.declare_one(&name, node, value, given, errors);
        }
        for (key, node) in overrides.into_values() {
            self.declare_one(&key.name(), node, None, given, errors);
        }
    }

    fn declare_one(
        &mut self,
        name: &Name,
        node: &Node,
        of_profile: Option<&Node>,
        given: &Given,
        errors: &mut Vec<Diagnostic>,
    ) {
        if !name.chars().all(|c| c.is_alphanumeric() || c == '_') {
            errors.push(name.error("a parameter's name may hold letters, digits and `_`"));
        }
        let own = given.values.get(name.as_str()).cloned();
        let may_be_data = given.is_in_file && own.is_some();
        let own = own.or_else(|| self.decode::<Cell>(of_profile?, errors)?.0);
        let inherited = self.values.get(name.as_str()).cloned();
        let (text, column_type) = match (&node.value, inherited) {
            (Value::Map(_), inherited) => {
                let Some(declared) = self.decode::<Declaration>(node, errors) else {
                    return;
                };
                let inherited = inherited.and_then(|it| it.text);
                if declared.required && own.is_none() && inherited.is_none() {
                    let missing = name.error(format!("the parameter `{}` is required", name.value));
                    errors.push(missing.help(match given.is_in_file {
                        true => "give it under `params`, where this file is named".to_owned(),
                        false => format!("pass --param {}=VALUE", name.value),
                    }));
                }
                let text = own
                    .or(declared.default.and_then(|cell| cell.0))
                    .or(inherited);
                (text, declared.column_type.unwrap_or(ColumnType::Text))
            }
            (Value::Null, Some(inherited)) => (own.or(inherited.text), inherited.column_type),
            (value, _) => {
                let is_optional = node.text().is_some_and(|it| it.ends_with("?}"));
                let text = own.or_else(|| match is_optional {
                    true => self.decode::<Argument>(node, errors)?.0,
                    false => self.decode::<Cell>(node, errors)?.0,
                });
                let column_type = implied_type(value, text.as_deref());
                (text, column_type)
            }
        };
        let parameter = Parameter {
            text,
            column_type,
            span: Some(name.span),
            may_be_data,
        };
        errors.extend(
            self.insert(name, parameter)
                .err()
                .map(|error| error.at(name.span)),
        );
    }

    /// The error for a value that is given to `name`, unless such a parameter is declared.
    pub(crate) fn refuse_unknown(&self, name: &str) -> Option<Diagnostic> {
        let declared = || {
            self.iter()
                .filter(|(_, it)| it.span.is_some())
                .map(|(name, _)| name)
        };
        (!declared().any(|known| known == name))
            .then(|| Diagnostic::unknown("parameter", name, declared()))
    }

    /// The values in a map of arguments, without the null ones.
    pub(crate) fn arguments(
        &self,
        node: &Node,
        errors: &mut Vec<Diagnostic>,
    ) -> Option<Vec<(Name, String)>> {
        let Map::<Argument>(all) = self.decode(node, errors)?;
        Some(
            all.into_iter()
                .filter_map(|(name, value)| Some((name, value.value.0?)))
                .collect(),
        )
    }

    /// The parameter that a plain value in the file stands for.
    pub fn literal(&self, node: &Node, errors: &mut Vec<Diagnostic>) -> Option<Parameter> {
        let Argument(text) = self.decode(node, errors)?;
        Some(Parameter {
            column_type: implied_type(&node.value, text.as_deref()),
            text,
            span: Some(node.span),
            may_be_data: true,
        })
    }
}

/// The type that a plain default implies. A number keeps every digit of the value in use, whatever
/// the default's were.
fn implied_type(default: &Value, value: Option<&str>) -> ColumnType {
    match default {
        Value::Scalar(scalar) if scalar.quotes == Quotes::None => match scalar.text.as_str() {
            "true" | "false" => ColumnType::Boolean,
            text => number_type(text).map_or(ColumnType::Text, |kind| {
                value.and_then(number_type).unwrap_or(kind)
            }),
        },
        _ => ColumnType::Text,
    }
}

fn number_type(text: &str) -> Option<ColumnType> {
    let digits = text.strip_prefix('-').unwrap_or(text);
    let (whole, fraction) = digits.split_once('.').unwrap_or((digits, ""));
    let has_leading_zero = whole.len() > 1 && whole.starts_with('0');
    if whole.is_empty()
        || has_leading_zero
        || !whole
            .bytes()
            .chain(fraction.bytes())
            .all(|byte| byte.is_ascii_digit())
    {
        return None;
    }
    if text.parse::<i64>().is_ok() {
        return Some(ColumnType::BigInt);
    }
    let precision = whole.len() + fraction.len();
    (precision <= 38).then_some(ColumnType::Decimal(precision as u8, fraction.len() as u8))
}
