//! The JSON Schema of a pipeline file, which gives editors completion.

use schemars::generate::SchemaSettings;
use schemars::transform::RecursiveTransform;
use schemars::{Schema, SchemaGenerator};
use serde_json::{Map, Value, json};

use crate::declarations::Declaration;
use crate::partition_schema::Definition;
use crate::{Cell, PartitionCount};

/// Assembles the schema around `verbs`, which gives each verb's name and the schema of its value.
pub fn json_schema(verbs: impl FnOnce(&mut SchemaGenerator) -> Vec<(String, Schema)>) -> Value {
    let mut generator = SchemaSettings::draft07().into_generator();
    let verbs = verbs(&mut generator);
    let one_verb: Vec<Value> = verbs
        .iter()
        .map(|(name, _)| json!({"required": [name]}))
        .collect();
    let mut step: Map<String, Value> = verbs
        .into_iter()
        .map(|(name, schema)| (name, schema.to_value()))
        .collect();
    step.insert(
        "from".into(),
        generator.subschema_for::<Vec<String>>().to_value(),
    );
    step.insert(
        "copies".into(),
        generator.subschema_for::<PartitionCount>().to_value(),
    );
    step.insert("description".into(), json!({"type": "string"}));

    let mut schema = schemars::json_schema!({
        "$schema": "http://json-schema.org/draft-07/schema#",
        "title": "Anabranch pipeline",
        "type": "object",
        "required": ["steps"],
        "additionalProperties": false,
        "properties": {
            "name": {"type": "string", "description": "Default: the file's stem."},
            "description": {"type": "string"},
            "consolidate": {"type": "boolean", "description": "Whether branches share one pass over a source."},
            "params": {
                "type": "object",
                "additionalProperties": {
                    "anyOf": [generator.subschema_for::<Cell>(), generator.subschema_for::<Declaration>()]
                }
            },
            "partition_schemas": {"type": "object", "additionalProperties": generator.subschema_for::<Definition>()},
            "steps": {
                "type": "object",
                "additionalProperties": {
                    "type": "object", "additionalProperties": false, "properties": step, "oneOf": one_verb
                }
            }
        },
        "definitions": generator.take_definitions(true)
    });
    schemars::transform::Transform::transform(&mut RecursiveTransform(allow_text), &mut schema);
    schema.to_value()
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
