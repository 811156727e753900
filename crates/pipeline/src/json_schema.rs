//! The JSON Schema of a pipeline or a workflow, which gives editors completion.

use schemars::generate::SchemaSettings;
use schemars::transform::RecursiveTransform;
use schemars::{Schema, SchemaGenerator};
use serde_json::{Map, Value, json};

use crate::declarations::Declaration;
use crate::document::Use;
use crate::partition_schema::Definition;
use crate::{Cell, PartitionCount, PathOr, Preferences};

/// Each key of something, with the schema of its value.
pub type Keys = Vec<(String, Schema)>;

/// Assembles the schema around `verbs`, and around `task`, which gives a task's actions and then its
/// other keys.
pub fn json_schema(
    verbs: impl FnOnce(&mut SchemaGenerator) -> Keys,
    task: impl FnOnce(&mut SchemaGenerator) -> [Keys; 2],
) -> Value {
    let generator = &mut SchemaSettings::draft07().into_generator();
    let mut verbs = verbs(generator);
    verbs.push(("use".to_owned(), generator.subschema_for::<PathOr<Use>>()));
    let step_keys = vec![
        ("from".to_owned(), generator.subschema_for::<Vec<String>>()),
        (
            "copies".to_owned(),
            generator.subschema_for::<PartitionCount>(),
        ),
    ];
    let rows = json!({"type": "object", "additionalProperties": {"type": ["string", "object"]}});

    let mut schema = schemars::json_schema!({
        "$schema": "http://json-schema.org/draft-07/schema#",
        "title": "Anabranch pipeline or workflow",
        "type": "object",
        "oneOf": [{"required": ["steps"]}, {"required": ["tasks"]}],
        "additionalProperties": false,
        "properties": {
            "name": {"type": "string", "description": "Default: the file's stem."},
            "description": {"type": "string"},
            "consolidate": {"type": "boolean", "description": "Whether branches share one pass over a source."},
            "settings": generator.subschema_for::<Preferences>(),
            "params": {
                "type": "object",
                "additionalProperties": {
                    "anyOf": [generator.subschema_for::<Cell>(), generator.subschema_for::<Declaration>()]
                }
            },
            "partition_schemas": {"type": "object", "additionalProperties": generator.subschema_for::<Definition>()},
            "inputs": {"type": "array", "items": {"type": "string"}, "description": "The inputs of a block."},
            "steps": named_with_one_of([verbs, step_keys]),
            "tasks": named_with_one_of(task(generator)),
            "tests": {
                "type": "object",
                "additionalProperties": {
                    "type": "object",
                    "additionalProperties": false,
                    "required": ["expect"],
                    "properties": {
                        "description": {"type": "string"},
                        "params": {"type": "object", "additionalProperties": generator.subschema_for::<Cell>()},
                        "given": rows,
                        "expect": rows
                    }
                }
            }
        },
        "definitions": generator.take_definitions(true)
    });
    schemars::transform::Transform::transform(&mut RecursiveTransform(allow_text), &mut schema);
    schema.to_value()
}

/// A map of maps, each of which has exactly one of the `choices`, and any of the `others`.
fn named_with_one_of([choices, others]: [Keys; 2]) -> Value {
    let one: Vec<Value> = choices
        .iter()
        .map(|(name, _)| json!({"required": [name]}))
        .collect();
    let keys = choices.into_iter().chain(others);
    let mut keys: Map<String, Value> = keys
        .map(|(name, schema)| (name, schema.to_value()))
        .collect();
    keys.insert("description".into(), json!({"type": "string"}));
    json!({
        "type": "object",
        "additionalProperties": {"type": "object", "additionalProperties": false, "properties": keys, "oneOf": one}
    })
}

/// Text can stand for any number or boolean, through `${name}`, and for a list of one.
fn allow_text(schema: &mut Schema) {
    let Some(types) = schema.get_mut("type") else {
        return;
    };
    let mut listed = types
        .as_array()
        .cloned()
        .unwrap_or_else(|| vec![types.clone()]);
    if ["integer", "boolean", "array"]
        .iter()
        .any(|name| listed.contains(&json!(name)))
        && !listed.contains(&json!("string"))
    {
        listed.push(json!("string"));
        *types = Value::Array(listed);
    }
}
