//! Reads and writes files.
//!
//! To add a format, write a file with its [`Format`], and list it in [`FORMATS`]. `ipc` is the shortest. An option
//! that no format has yet goes in the verbs `read` and `write` too.
//!
//! `files` finds a source's files. The format's [`Reader`] samples them for a schema, and later cuts them into
//! [`Morsel`]s that `scan` hands to the threads. Formats of rows and cells share the reader in `grid`, and those with
//! types of their own the one in `columnar`. In text, `guesses` settles how a file was saved, `shape` infers types and
//! `values` parses them. On the way out, `writer` hands a file's rows to its format. The text formats share
//! `text_writer` and `text_rows`.

mod chunks;
mod columnar;
mod csv;
mod drift;
pub(crate) mod files;
mod format;
#[cfg(test)]
mod fuzz;
mod grid;
mod guesses;
mod hints;
mod hive;
mod ipc;
pub(crate) mod json;
mod lines;
pub(crate) mod name_filter;
mod numbers;
mod options;
pub(crate) mod parquet;
mod part;
mod pipe;
pub(crate) mod scan;
mod shape;
pub(crate) mod text_rows;
mod text_writer;
mod times;
pub(crate) mod values;
pub(crate) mod workbook;
pub(crate) mod writer;
pub(crate) mod xml;

use std::path::Path;
use std::sync::Arc;

use anabranch_pipeline::Diagnostic;
use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;
use schemars::JsonSchema;
use serde::Deserialize;

pub(crate) use csv::CSV;
pub(crate) use drift::Drift;
pub(crate) use format::{Family, Format};
pub(crate) use grid::MatchBy;
pub(crate) use guesses::spelling::Mark;
pub(crate) use hints::{Hint, HintKind};
pub(crate) use hive::partition_values;
pub(crate) use options::{NO_DELIMITER, ReadOptions, encoding, punctuation};
pub(crate) use shape::{SECOND_PASS, Shape};

use crate::Survey;
use crate::error::Result;
use crate::plan::Condition;
use files::InputFile;
use part::Part;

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
/// As many as a sheet has.
const MAX_COLUMNS: usize = 16_384;

/// A way of compressing a text file, or the inside of a Parquet or Arrow file.
#[derive(Clone, Copy, Debug, PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Compression {
    #[serde(alias = "uncompressed")]
    None,
    Gzip,
    Zstd,
    Snappy,
    Lz4,
}

impl Compression {
    /// The compression that a file's extension names.
    pub fn of(path: &Path) -> Option<Self> {
        match path.extension()?.to_str()?.to_ascii_lowercase().as_str() {
            "gz" | "gzip" => Some(Self::Gzip),
            "zst" | "zstd" => Some(Self::Zstd),
            _ => None,
        }
    }

    /// What follows the name of a text file that is so compressed.
    pub fn suffix(self) -> &'static str {
        match self {
            Self::Gzip => ".gz",
            Self::Zstd => ".zst",
            Self::None | Self::Snappy | Self::Lz4 => "",
        }
    }
}

/// What a sample of a source has shown.
pub(crate) struct Inspected {
    pub reader: Arc<dyn Reader>,
    pub schema: SchemaRef,
    pub estimated_rows: u64,
    pub hints: Vec<Hint>,
    pub found: Survey,
    /// The text columns that the files hold as UUIDs.
    pub uuids: Vec<String>,
}

pub(crate) type Morsels = Box<dyn Iterator<Item = Result<Box<dyn Morsel>>> + Send>;
pub(crate) type Decoding = Box<dyn Iterator<Item = Result<Decoded>> + Send>;

pub(crate) trait Reader: Send + Sync {
    /// Cuts part of a file into morsels. One thread at a time does this, so it should do as little as it can.
    fn open(self: Arc<Self>, file: &Arc<InputFile>, part: &Part, request: &Request) -> Result<Morsels>;
}

/// What a scan wants of a reader.
#[derive(Clone)]
pub(crate) struct Request {
    /// Some of the reader's columns, in its order.
    pub columns: SchemaRef,
    /// Rows that cannot meet it may be left out.
    pub condition: Arc<Condition>,
    pub batch_rows: usize,
    /// About how much of a text file makes a morsel.
    pub chunk_bytes: usize,
}

/// Consecutive rows of a file, which any thread can decode.
pub(crate) trait Morsel: Send {
    /// Fails with [`Error::Widen`](crate::error::Error::Widen) at a value that needs a wider inferred type, unless
    /// it lies past the first `rows`. Later rows may be left out.
    fn decode(self: Box<Self>, rows: usize) -> Decoding;

    /// Widens `shape` to hold every value.
    fn observe(self: Box<Self>, _shape: &mut Shape) -> Result<()> {
        Ok(())
    }
}

pub(crate) struct Decoded {
    /// It has a row for each fault too.
    pub batch: RecordBatch,
    /// One at most for each row, in order.
    pub faults: Vec<Fault>,
    pub warnings: Vec<Diagnostic>,
}

/// A row that cannot be read exactly.
pub(crate) struct Fault {
    pub row: usize,
    /// The row's first line in a text file, and its number in any other.
    pub line: u64,
    pub column: Option<String>,
    pub error: Diagnostic,
    pub raw: String,
}
