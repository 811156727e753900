//! The functions on JSON, which is text here.

use anabranch_core::columns::{abbreviate, declared_type};
use anabranch_core::types::TEXT;
use anabranch_pipeline::DeclaredType;
use arrow::datatypes::DataType;
use datafusion::common::{Result, plan_datafusion_err, plan_err};
use datafusion::logical_expr::Operator::StringConcat;
use datafusion::logical_expr::{Expr, lit};
use itertools::Itertools;
use serde_json::Value;

use super::{Entry, ScalarForm, constant_text, first};
use crate::typing::{Typer, as_json};

pub(super) const ENTRIES: &[Entry<ScalarForm>] = entries! {
    "json_extract(json, path)" => "the JSON at a key, a position from 0, or a path such as `'$.a[0]'`, as `json -> path` does", |typer, it| at_path(typer, "json_extract", it).map(as_json);
    "json_extract_string(json, path)" | "json_value" => "as `json_extract`, as text, without a string's quotes, as `json ->> path` does", |typer, it| at_path(typer, "json_extract_string", it);
    "json_values(json, path [, key])" => "a list of all that a [JSONPath](functions.md#json-paths) finds";
    "json_array_length(json [, path])" | "jsonb_array_length" => "the number of an array's items";
    "json_keys(json [, path])" => "a list of an object's keys";
    "json_valid(text)" => "whether the text is JSON";
    "from_json(json, structure)" => "a struct, by a constant such as `'{\"a\": \"int\"}'`; a field that does not convert is null", from_json;
    "json_extract_path(json, key [, ...])" | "jsonb_extract_path" => "the JSON at each key or position in turn", |typer, it| at_keys(typer, it).map(as_json);
    "json_extract_path_text(json, key [, ...])" | "jsonb_extract_path_text" => "as `json_extract_path`, as text, without a string's quotes", |typer, it| typer.call("json_extract_string", vec![at_keys(typer, it)?, lit("$")]);
    "json_typeof(json)" | "jsonb_typeof" => "`object`, `array`, `string`, `number`, `boolean` or `null`";
    "json_array_elements(json)" | "jsonb_array_elements" => "in a query, a row for each item of an array", |typer, it| super::call(typer, "unnest", vec![as_json(typer.call("json_items", it)?)]);
    "json_array_elements_text(json)" | "jsonb_array_elements_text" => "as `json_array_elements`, as text, without a string's quotes", |typer, it| super::call(typer, "unnest", vec![typer.call("json_item_texts", it)?]);
    "json_object_keys(json)" | "jsonb_object_keys" => "in a query, a row for each key of an object", |typer, it| super::call(typer, "unnest", vec![typer.call("json_keys", it)?]);
    "to_json(value)" | "to_jsonb" => "the value as JSON", |typer, mut it| to_json(typer, it.remove(0));
    "json_object(key, value [, ...])" | "json_build_object" | "jsonb_build_object" => "a JSON object with constant keys", json_object;
    "json_array([value, ...])" | "json_build_array" | "jsonb_build_array" => "a JSON array", json_array;
};

fn at_path(typer: &Typer, function: &str, arguments: Vec<Expr>) -> Result<Expr> {
    let [json, mut path] = first(&arguments);
    if typer.type_of(&path)?.is_integer() {
        path = super::call(typer, "printf", vec![lit("$[%d]"), path])?;
    }
    typer.call(function, vec![json, path])
}

/// A key of digits is a position in an array.
fn at_keys(typer: &Typer, mut keys: Vec<Expr>) -> Result<Expr> {
    let json = keys.remove(0);
    keys.into_iter().try_fold(json, |json, key| {
        let position = constant_text(&key).and_then(|key| key.parse::<i64>().ok());
        let either = [key].into_iter().chain(position.map(lit));
        let either = either.map(|it| at_path(typer, "json_extract", vec![json.clone(), it]));
        typer.call("coalesce", either.try_collect()?)
    })
}

pub(super) fn to_json(typer: &Typer, value: Expr) -> Result<Expr> {
    if let Expr::ScalarFunction(call) = &value
        && call.name() == "named_struct"
    {
        return json_object(typer, call.args.clone());
    }
    let is_json = typer.holds_json(&value);
    let text = match typer.type_of(&value)? {
        text if text.is_string() && is_json => value,
        DataType::List(item) if item.data_type().is_string() && is_json => {
            let items = typer.call("array_to_string", vec![value, lit(","), lit("null")])?;
            joined(typer, [lit("["), items, lit("]")])?
        }
        DataType::List(_) if is_json => {
            return plan_err!("JSON cannot nest from a list of lists; use json_array");
        }
        DataType::Duration(_) => return to_json(typer, typer.text(value)?),
        nested if nested.is_nested() => typer.call("to_json", vec![value])?,
        _ => {
            let list = typer.call("to_json", vec![typer.call("make_array", vec![value])?])?;
            let item = typer.call("json_extract", vec![list, lit("$[0]")])?;
            typer.call("nullif", vec![item, lit("null")])?
        }
    };
    Ok(as_json(text))
}

/// Null if one of the `parts` is.
pub(super) fn joined(typer: &Typer, parts: [Expr; 3]) -> Result<Expr> {
    let [start, middle, end] = parts;
    typer.binary(
        typer.binary(start, StringConcat, middle)?,
        StringConcat,
        end,
    )
}

fn item(typer: &Typer, value: Expr) -> Result<Expr> {
    typer.call("coalesce", vec![to_json(typer, value)?, lit("null")])
}

/// `"key":value`, or null if the key is.
pub(super) fn member(typer: &Typer, key: Expr, value: Expr) -> Result<Expr> {
    let key = to_json(typer, typer.without_json_mark(typer.text(key)?))?;
    joined(typer, [key, lit(":"), item(typer, value)?])
}

fn enclosed(typer: &Typer, [open, close]: [&str; 2], mut parts: Vec<Expr>) -> Result<Expr> {
    parts.resize(parts.len().max(1), lit(""));
    parts.insert(0, lit(","));
    let listed = typer.call("concat_ws", parts)?;
    joined(typer, [lit(open), listed, lit(close)]).map(as_json)
}

fn json_object(typer: &Typer, arguments: Vec<Expr>) -> Result<Expr> {
    let mut keys = arguments.iter().step_by(2);
    if arguments.len() % 2 == 1 || !keys.all(|key| constant_text(key).is_some()) {
        return plan_err!("a JSON object needs constant texts as keys, and a value for each");
    }
    let members = arguments.into_iter().tuples();
    let members = members.map(|(key, value)| member(typer, key, value));
    enclosed(typer, ["{", "}"], members.try_collect()?)
}

fn json_array(typer: &Typer, values: Vec<Expr>) -> Result<Expr> {
    let items = values.into_iter().map(|value| item(typer, value));
    enclosed(typer, ["[", "]"], items.try_collect()?)
}

fn from_json(typer: &Typer, arguments: Vec<Expr>) -> Result<Expr> {
    let [json, structure] = first(&arguments);
    match constant_text(&structure).map(serde_json::from_str) {
        Some(Ok(structure)) => shaped(typer, json, &structure),
        _ => plan_err!("a structure must be a constant JSON text"),
    }
}

fn shaped(typer: &Typer, json: Expr, structure: &Value) -> Result<Expr> {
    let text = typer.call("json_extract_string", vec![json.clone(), lit("$")])?;
    match structure {
        Value::Object(members) => {
            let mut fields = Vec::new();
            for (key, part) in members {
                let inner = typer.call(
                    "json_extract",
                    vec![json.clone(), lit(format!("$.\"{key}\""))],
                )?;
                fields.extend([lit(key), shaped(typer, inner, part)?]);
            }
            let whole = typer.call("named_struct", fields)?;
            typer.case(vec![(text.is_not_null(), whole)], None)
        }
        Value::String(name) if name.eq_ignore_ascii_case("varchar") => typer.cast(text, &TEXT),
        Value::String(name) => {
            let declared = name
                .to_lowercase()
                .replace("integer", "int")
                .parse::<DeclaredType>();
            let declared =
                declared.map_err(|_| plan_datafusion_err!("`{}` is no type", abbreviate(name)))?;
            typer.try_cast(text, &declared_type(&declared))
        }
        _ => plan_err!("a structure holds objects and names of types; json_values gives a list"),
    }
}
