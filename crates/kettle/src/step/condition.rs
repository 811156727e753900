//! Kettle's conditions. They know no third value, so the SQL is true where they are, and false or
//! null elsewhere.

use itertools::Itertools;

use crate::sql;
use crate::step::Step;
use crate::value::{Format, Kind, Value};
use crate::variables::{Part, Template};
use crate::xml::Tag;

impl Step<'_> {
    /// `None` if the condition is empty.
    pub fn condition(&mut self, tag: Tag<'_>) -> Option<String> {
        let children = tag.all("conditions/condition");
        let is_negated = tag.is("negated");
        tag.skip("operator");
        let condition = if children.is_empty() {
            self.comparison(tag)?
        } else {
            tag.skip("leftvalue|function|rightvalue|value");
            self.combination(&children)
        };
        Some(if is_negated {
            sql::not(&condition)
        } else {
            condition
        })
    }

    /// Kettle works from left to right, with no precedence.
    fn combination(&mut self, children: &[Tag<'_>]) -> String {
        let mut result = String::new();
        let mut last = "";
        for child in children {
            let right = self.condition(*child).unwrap_or_else(|| "false".to_owned());
            let is_simple = child.all("conditions/condition").is_empty()
                && !right.contains(" or ")
                && !right.contains(" from ");
            let (operator, right) = match child.code("operator").replace('_', " ").as_str() {
                _ if result.is_empty() => {
                    result = if is_simple || children.len() == 1 {
                        right
                    } else {
                        sql::operand(&right)
                    };
                    continue;
                }
                "and not" => ("and", sql::not(&right)),
                "or not" => ("or", sql::not(&right)),
                "xor" => {
                    (result, last) = (
                        format!("({}) <> ({})", sql::not(&result), sql::not(&right)),
                        "xor",
                    );
                    continue;
                }
                code @ ("and" | "or") => (
                    if code == "or" { "or" } else { "and" },
                    if is_simple {
                        right
                    } else {
                        sql::operand(&right)
                    },
                ),
                _ => {
                    self.refuse_code(child.get("operator"), "");
                    continue;
                }
            };
            let left = if last.is_empty() || last == operator {
                result
            } else {
                format!("({result})")
            };
            (result, last) = (format!("{left} {operator} {right}"), operator);
        }
        result
    }

    fn comparison(&mut self, tag: Tag<'_>) -> Option<String> {
        let function = tag.code("function").replace('_', " ");
        if tag.text("leftvalue").is_none() || function == "true" {
            tag.skip("leftvalue|rightvalue|value");
            return (function == "true").then(|| "true".to_owned());
        }
        let (_, left) = self.field(tag.get("leftvalue"));
        let given = tag.get("value");
        let constant = given.text("text").filter(|_| !given.is("isnull"));
        let kind = self.kind(given.get("type")).unwrap_or(Kind::Text);
        tag.skip("rightvalue|value");
        let right = match (constant, tag.text("rightvalue")) {
            _ if function.starts_with("is ") => Value::null(left.kind),
            (Some(text), _) => {
                let mut like = Value::new("", kind).formatted(Format::of(given));
                // Kettle saves a date in its own spelling, whatever the mask.
                if kind == Kind::Date && kind.parse(text.trim(), &Format::default()).is_ok() {
                    like.format = Format::default();
                }
                let text = if kind.may_be_text() {
                    text
                } else {
                    text.trim()
                };
                self.constant_from(
                    &Template(vec![Part::Text(text.to_owned())]),
                    &like,
                    given.get("text"),
                )
            }
            (None, Some(_)) => self.field(tag.get("rightvalue")).1,
            (None, None) => Value::null(left.kind),
        };
        let a = sql::operand(&left.key());
        let b = sql::operand(&left.comparable(&right));
        let text = left.plain_text();
        let part = right.plain_text();
        let is_known = constant.is_some();
        // Null equals null, and is less than any value, except that Hop's `<` and `<=` are false
        // for it.
        Some(match function.as_str() {
            "=" | "" if is_known => format!("{a} = {b}"),
            "=" | "" | "is null" if right.is_null() => format!("{a} is null"),
            "<>" | "is not null" if right.is_null() => format!("{a} is not null"),
            "=" | "" => format!("{a} is not distinct from {b}"),
            "<>" => format!("{a} is distinct from {b}"),
            "<" | "<=" if self.file.is_hop() => format!("{a} {function} {b}"),
            ">" | ">=" if is_known => format!("{a} {function} {b}"),
            "<" if !is_known => format!("{a} < {b} or {a} is null and {b} is not null"),
            "<" | "<=" => format!("{a} {function} {b} or {a} is null"),
            ">" => format!("{a} > {b} or {a} is not null and {b} is null"),
            ">=" => format!("{a} >= {b} or {b} is null"),
            "contains" => format!("contains({text}, {part})"),
            "starts with" => format!("starts_with({text}, {part})"),
            "ends with" => format!("ends_with({text}, {part})"),
            "regexp" | "like" => {
                let is_like = function == "like";
                let pattern = match constant {
                    Some(mask) => {
                        let mask = if is_like {
                            mask.replace('%', ".*").replace('?', ".")
                        } else {
                            mask.to_owned()
                        };
                        self.pattern(&Template(vec![Part::Text(mask)]), given.get("text"))
                    }
                    None if is_like => format!("replace(replace({part}, '%', '.*'), '?', '.')"),
                    None => part,
                };
                format!("matches({text}, {pattern})")
            }
            "in list" => match constant {
                Some(list) => {
                    let items = list.replace("\\;", "\0");
                    let mut items = items
                        .split(';')
                        .map(|item| sql::text(&item.replace('\\', "").replace('\0', ";")));
                    format!("{} in ({})", sql::operand(&text), items.join(", "))
                }
                None => format!("array_has(split({part}, ';'), {text})"),
            },
            _ => {
                self.refuse_code(tag.get("function"), "");
                return None;
            }
        })
    }
}
