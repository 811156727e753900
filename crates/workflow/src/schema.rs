//! A task's part of the JSON Schema.

use anabranch_core::exports::Reach;
use anabranch_pipeline::{Keys, Sql};
use schemars::SchemaGenerator;

use crate::actions;
use crate::row_source::RowOptions;
use crate::time::Length;

/// A task's actions, and then its other keys.
pub fn task_schema(generator: &mut SchemaGenerator) -> [Keys; 2] {
    let others = [
        ("after", generator.subschema_for::<Vec<String>>()),
        ("after_any", generator.subschema_for::<Vec<String>>()),
        ("then", generator.subschema_for::<Vec<String>>()),
        ("else", generator.subschema_for::<Vec<String>>()),
        ("fork", generator.subschema_for::<bool>()),
        ("when", generator.subschema_for::<Sql>()),
        ("for_each", generator.subschema_for::<RowOptions>()),
        ("parallel", generator.subschema_for::<usize>()),
        ("stop_on_failure", generator.subschema_for::<bool>()),
        ("scope", generator.subschema_for::<Reach>()),
        ("retries", generator.subschema_for::<u32>()),
        ("timeout", generator.subschema_for::<Length>()),
        ("may_fail", generator.subschema_for::<bool>()),
    ];
    let others = others.map(|(key, schema)| (key.to_owned(), schema));
    [actions::schemas(generator), others.into()]
}
