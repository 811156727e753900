//! The features of the Delta protocol that we have, and the refusal of the others.

use deltalake_core::kernel::{DataType, Metadata, Protocol, StructField, StructType, contains_timestampntz};
use itertools::Itertools;
use serde_json::json;

use super::Table;

const TIMESTAMP_NTZ: &str = "timestampNtz";
/// What each version of the protocol added for writers, before features had names.
const LEGACY: [(i32, &str); 7] = [
    (2, "appendOnly"),
    (2, "invariants"),
    (3, "checkConstraints"),
    (4, "changeDataFeed"),
    (4, "generatedColumns"),
    (5, "columnMapping"),
    (6, "identityColumns"),
];

fn reader_features(protocol: &Protocol) -> Vec<String> {
    let named = protocol.reader_features().into_iter().flatten().map(ToString::to_string);
    named.chain((protocol.min_reader_version() == 2).then(|| "columnMapping".to_owned())).collect()
}

fn writer_features(protocol: &Protocol) -> Vec<String> {
    match protocol.writer_features() {
        Some(named) => named.iter().map(ToString::to_string).collect(),
        None => LEGACY
            .iter()
            .filter(|(since, _)| *since <= protocol.min_writer_version())
            .map(|(_, name)| (*name).to_owned())
            .collect(),
    }
}

fn is_set(metadata: &Metadata, property: &str, off: &str) -> bool {
    metadata.configuration().get(property).is_some_and(|value| !value.eq_ignore_ascii_case(off))
}

/// Whether `feature` asks nothing of us that we do not do.
fn is_harmless(feature: &str, metadata: &Metadata) -> bool {
    match feature {
        TIMESTAMP_NTZ | "v2Checkpoint" | "vacuumProtocolCheck" => true,
        "columnMapping" => !is_set(metadata, "delta.columnMapping.mode", "none"),
        _ => false,
    }
}

fn refuse(lacking: Vec<String>, verb: &str) -> Result<(), String> {
    let plural = if lacking.len() > 1 { "s" } else { "" };
    let lacking = lacking.iter().sorted().map(|feature| format!("`{feature}`")).join(", ");
    if lacking.is_empty() {
        Ok(())
    } else {
        Err(format!("it uses the Delta feature{plural} {lacking}, which Anabranch cannot {verb}"))
    }
}

pub(super) fn check_readable(protocol: &Protocol, metadata: &Metadata) -> Result<(), String> {
    refuse(reader_features(protocol).into_iter().filter(|feature| !is_harmless(feature, metadata)).collect(), "read")
}

pub(super) fn check_writable(table: &Table, removes_rows: bool) -> Result<(), String> {
    let (metadata, columns) = (&table.metadata, &table.stored_schema);
    if removes_rows && is_set(metadata, "delta.appendOnly", "false") {
        return Err("it has `delta.appendOnly` set, so no row may be changed or removed".to_owned());
    }
    let is_annotated = |prefix| columns.fields().any(|column| has_annotation(column, prefix));
    // A table may allow a feature and make no use of it.
    let is_in_the_way = |feature: &String| match feature.as_str() {
        "appendOnly" | "domainMetadata" => false,
        "invariants" => is_annotated("delta.invariants"),
        "generatedColumns" => is_annotated("delta.generationExpression"),
        "identityColumns" => is_annotated("delta.identity."),
        "checkConstraints" => metadata.configuration().keys().any(|key| key.starts_with("delta.constraints.")),
        "changeDataFeed" => removes_rows && is_set(metadata, "delta.enableChangeDataFeed", "false"),
        other => !is_harmless(other, metadata),
    };
    refuse(writer_features(&table.protocol).into_iter().filter(is_in_the_way).collect(), "write")
}

fn has_annotation(column: &StructField, prefix: &str) -> bool {
    column.metadata.keys().any(|key| key.starts_with(prefix))
        || matches!(column.data_type(), DataType::Struct(parts) if parts.fields().any(|part| has_annotation(part, prefix)))
}

/// The protocol that a table of `schema` needs, unless its `current` one will do.
pub(crate) fn protocol_for(schema: &StructType, current: Option<&Protocol>) -> serde_json::Result<Option<Protocol>> {
    let (mut readers, mut writers) =
        current.map(|has| (reader_features(has), writer_features(has))).unwrap_or_default();
    if contains_timestampntz(schema.fields()) && !readers.iter().any(|feature| feature == TIMESTAMP_NTZ) {
        readers.push(TIMESTAMP_NTZ.to_owned());
        writers.push(TIMESTAMP_NTZ.to_owned());
        let protocol =
            json!({"minReaderVersion": 3, "minWriterVersion": 7, "readerFeatures": readers, "writerFeatures": writers});
        return serde_json::from_value(protocol).map(Some);
    }
    current.is_none().then(|| serde_json::from_value(json!({"minReaderVersion": 1, "minWriterVersion": 2}))).transpose()
}
