//! The `params` of a pipeline file: the type of each, and its default.

use std::collections::BTreeMap;

use granit_parser::ScalarStyle;
use schemars::JsonSchema;
use serde::Deserialize;

use crate::decode::decode;
use crate::params::{Parameter, Parameters};
use crate::secrets::is_password_name;
use crate::yaml::{Node, Value};
use crate::{Cell, ColumnType, Diagnostic, MASK};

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
                errors.push(
                    Diagnostic::new("a parameter's name may hold letters, digits and `_`")
                        .at(key.span),
                );
            }
            let (text, column_type) = match (&node.value, given.get(name).cloned()) {
                (Value::Map(_), given) => {
                    let declaration: Option<Declaration> = decode(node, self, errors);
                    let Some(Declaration {
                        column_type,
                        default,
                        required,
                    }) = declaration
                    else {
                        continue;
                    };
                    if required && given.is_none() {
                        let missing =
                            Diagnostic::new(format!("the parameter `{name}` is required"))
                                .at(key.span);
                        errors.push(missing.help(format!("pass --param {name}=VALUE")));
                    }
                    (
                        given.or(default.and_then(|cell| cell.0)),
                        column_type.unwrap_or(ColumnType::Text),
                    )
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
            self.values.insert(
                name.to_owned(),
                Parameter {
                    text,
                    column_type,
                    span: Some(key.span),
                },
            );
        }
        let declared = || entries.iter().filter_map(|(key, _)| key.text());
        let unknown = given
            .keys()
            .filter(|name| !declared().any(|known| known == *name));
        errors.extend(unknown.map(|name| Diagnostic::unknown("parameter", name, declared())));
    }
}

/// The type that a plain default implies. A number keeps every digit of the value in use, whatever
/// the default's were.
fn implied_type(default: &Value, value: Option<&str>) -> ColumnType {
    match default {
        Value::Scalar(scalar) if matches!(scalar.style, ScalarStyle::Plain { .. }) => {
            match scalar.text.as_str() {
                "true" | "false" => ColumnType::Boolean,
                text => number_type(text).map_or(ColumnType::Text, |kind| {
                    value.and_then(number_type).unwrap_or(kind)
                }),
            }
        }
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
