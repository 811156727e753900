//! The list of formats, and how a file's format is found.

use std::path::Path;
use std::sync::{Arc, LazyLock};

use anabranch_core::Result;
use anabranch_pipeline::{Diagnostic, choice};
use schemars::{JsonSchema, Schema, SchemaGenerator};
use serde::{Deserialize, Deserializer};

use crate::files::InputFile;
use crate::files::compression::Compression;
use crate::format::options::ReadOptions;
use crate::format::reader::Inspected;
use crate::format::{FileFormats, Format};
use crate::inference::Shape;
use crate::{csv, ipc, json, parquet, workbook, xml};

const FORMATS: &[Format] = &[
    csv::CSV,
    csv::TSV,
    csv::FIXED,
    json::JSON,
    json::LINES,
    xml::XML,
    parquet::PARQUET,
    ipc::ARROW,
    workbook::XLSX,
    workbook::XLS,
    workbook::XLSB,
    workbook::ODS,
];

static NAMES: LazyLock<Vec<&str>> =
    LazyLock::new(|| FORMATS.iter().map(|format| format.name()).collect());

/// The format that a file's extension names, under any `.gz` or `.zst`.
pub fn format_of(path: &Path) -> Option<Format> {
    let inner = if Compression::of(path).is_some() {
        Path::new(path.file_stem()?)
    } else {
        path
    };
    let extension = inner.extension()?.to_str()?.to_ascii_lowercase();
    FORMATS
        .iter()
        .find(|format| format.extensions.contains(&extension.as_str()))
        .copied()
}

pub fn unknown_format(path: &str) -> Diagnostic {
    Diagnostic::new(format!(
        "the format of `{path}` cannot be told from its name"
    ))
    .help(format!("add `format:` with one of {}", NAMES.join(", ")))
}

/// Whether a file may be text by its name, so that it can be read as a stream and may grow by
/// lines.
pub fn may_be_text(path: &Path) -> bool {
    format_of(path).is_none_or(Format::is_text)
}

/// Samples `files`, the first of which is in `format`. A `known` shape replaces the types that the
/// sample shows.
pub fn inspect(
    format: Format,
    files: &[Arc<InputFile>],
    options: ReadOptions,
    known: Option<&Shape>,
) -> Result<Inspected> {
    (format.inspect)(
        files,
        options,
        known,
        FileFormats {
            by_name: format_of,
            fallback: format,
        },
    )
}

impl<'de> Deserialize<'de> for Format {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        choice::among(&NAMES, from).map(|index| FORMATS[index])
    }
}

impl JsonSchema for Format {
    fn schema_name() -> std::borrow::Cow<'static, str> {
        "Format".into()
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        schemars::json_schema!({"description": "A file format.", "type": "string", "enum": *NAMES})
    }
}
