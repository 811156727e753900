//! Tells which texts are JSON, so that they nest in other JSON as they are, and not as strings.

use std::collections::HashMap;

use arrow::datatypes::Field;
use datafusion::logical_expr::Expr;
use serde_json::Value;

use super::Typer;
use super::conversion::Conversion;

/// The key in the metadata of a column that holds JSON, or lists of it.
const MARK: &str = "json";

/// The functions whose result is their first argument, a list of it or an item of it.
const PASSING: [&str; 11] = [
    "array_agg",
    "array_element",
    "array_slice",
    "first_value",
    "lag",
    "last_value",
    "lead",
    "max",
    "min",
    "nth_value",
    "nullif",
];

/// `value`, known to be JSON or a list of it.
pub(crate) fn as_json(value: Expr) -> Expr {
    Conversion::Json.of(value)
}

pub(crate) fn json_column(column: Field) -> Field {
    column.with_metadata(HashMap::from([(MARK.to_owned(), String::new())]))
}

impl Typer {
    /// Whether `value` is JSON, or a list of it.
    pub fn holds_json(&self, value: &Expr) -> bool {
        let passes_json = |function: &str, arguments: &[Expr]| {
            PASSING.contains(&function) && arguments.first().is_some_and(|it| self.holds_json(it))
        };
        match value {
            _ if Conversion::Json.has_made(value) => true,
            Expr::Column(column) => {
                let found = self.schema.field_with_unqualified_name(&column.name);
                found.is_ok_and(|found| found.metadata().contains_key(MARK))
            }
            Expr::Cast(cast) => self.holds_json(&cast.expr),
            Expr::Unnest(list) => self.holds_json(&list.expr),
            Expr::Case(case) => {
                let results = case.when_then_expr.iter().map(|(_, then)| then);
                self.all_hold_json(results.chain(&case.else_expr).map(|it| &**it))
            }
            Expr::ScalarFunction(call) if call.name() == "make_array" => {
                self.all_hold_json(call.args.iter())
            }
            Expr::ScalarFunction(call) => passes_json(call.name(), &call.args),
            Expr::AggregateFunction(call) => passes_json(call.func.name(), &call.params.args),
            Expr::WindowFunction(call) => passes_json(call.fun.name(), &call.params.args),
            _ => false,
        }
    }

    /// Whether one of `values` holds JSON, and each other does too, or is a constant that could.
    pub fn all_hold_json<'a>(&self, values: impl Iterator<Item = &'a Expr>) -> bool {
        let could_be_json = |value: &&Expr| {
            value.as_literal().is_some_and(|constant| {
                let text = constant.try_as_str().flatten();
                constant.is_null() || text.is_some_and(|it| it.parse::<Value>().is_ok())
            })
        };
        let mut others = values.filter(|value| !could_be_json(value)).peekable();
        others.peek().is_some() && others.all(|value| self.holds_json(value))
    }

    /// `value`, as a text that nests as a string.
    pub fn without_json_mark(&self, value: Expr) -> Expr {
        match self.holds_json(&value) {
            true => Conversion::NotJson.of(value),
            false => value,
        }
    }
}
