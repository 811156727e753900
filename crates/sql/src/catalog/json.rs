//! The functions on JSON, which is text here.

use anabranch_core::columns::{abbreviate, declared_type};
use anabranch_core::types::TEXT;
use anabranch_pipeline::DeclaredType;
use datafusion::common::{Result, plan_datafusion_err, plan_err};
use datafusion::logical_expr::{Expr, lit};
use serde_json::Value;

use super::{Entry, ScalarForm, constant_text, first};
use crate::typing::Typer;

pub(super) const ENTRIES: &[Entry<ScalarForm>] = entries! {
    "json_extract(json, path)" => "the JSON at a key, a position from 0, or a path such as `'$.a[0]'`, as `json -> path` does", |typer, it| at_path(typer, "json_extract", it);
    "json_extract_string(json, path)" | "json_value" => "as `json_extract`, as text, without a string's quotes, as `json ->> path` does", |typer, it| at_path(typer, "json_extract_string", it);
    "json_values(json, path [, key])" => "a list of all that a [JSONPath](functions.md#json-paths) finds";
    "json_array_length(json [, path])" | "jsonb_array_length" => "the number of an array's items";
    "json_keys(json [, path])" => "a list of an object's keys";
    "json_valid(text)" => "whether the text is JSON";
    "from_json(json, structure)" => "a struct, by a constant such as `'{\"a\": \"int\"}'`; a field that does not convert is null", from_json;
    "to_json(value)" | "to_jsonb" => "a list, a struct or a map as JSON";
    "json_object(key, value [, ...])" | "json_build_object" | "jsonb_build_object" => "a JSON object with constant keys", |typer, it| typer.call("to_json", vec![typer.call("named_struct", it)?]);
    "json_array([value, ...])" | "json_build_array" | "jsonb_build_array" => "a JSON array", json_array;
};

fn at_path(typer: &Typer, function: &str, arguments: Vec<Expr>) -> Result<Expr> {
    let [json, mut path] = first(&arguments);
    if typer.type_of(&path)?.is_integer() {
        path = super::call(typer, "printf", vec![lit("$[%d]"), path])?;
    }
    typer.call(function, vec![json, path])
}

/// Each value keeps its own type.
fn json_array(typer: &Typer, values: Vec<Expr>) -> Result<Expr> {
    let mut items = vec![lit(",")];
    for value in values {
        let listed = typer.call("to_json", vec![typer.call("make_array", vec![value])?])?;
        items.push(typer.call("json_extract", vec![listed, lit("$[0]")])?);
    }
    items.resize(items.len().max(2), lit(""));
    typer.call(
        "concat",
        vec![lit("["), typer.call("concat_ws", items)?, lit("]")],
    )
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
