//! Reads and writes files.
//!
//! To add a format, write a file with its [`Format`], and list it in [`FORMATS`]. `ipc` is the shortest. An option
//! that no format has yet goes in the verbs `read` and `write` too.
//!
//! `files` finds a source's files. The format's [`Reader`] samples them for a schema, and later cuts them into
//! [`Morsel`]s that `scan` hands to the threads. In text formats, `shape` infers types and `values` parses them.
//! On the way out, `writer` hands a file's rows to its format. The text formats share `text_writer` and `text_rows`.

mod chunks;
mod columnar;
mod csv;
pub(crate) mod exact;
pub(crate) mod files;
pub(crate) mod fit;
mod format;
mod header;
mod hints;
mod hive;
mod ipc;
mod json;
pub(crate) mod name_filter;
mod numbers;
pub(crate) mod parquet;
mod part;
pub(crate) mod scan;
mod shape;
pub(crate) mod text_rows;
mod text_writer;
mod times;
pub(crate) mod values;
pub(crate) mod writer;
pub(crate) mod xlsx;

use std::path::Path;
use std::sync::Arc;

use anabranch_pipeline::{ColumnType, Diagnostic, Name};
use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;
use encoding_rs::Encoding;
use schemars::JsonSchema;
use serde::Deserialize;

pub(crate) use csv::CSV;
pub(crate) use format::{Family, Format};
pub(crate) use header::MatchBy;
pub(crate) use hints::{Hint, HintKind};
pub(crate) use hive::partition_values;
pub(crate) use shape::{SECOND_PASS, Shape};

use crate::Survey;
use crate::error::Result;
use crate::plan::Condition;
use files::InputFile;
use part::Part;
use values::Notation;

const FORMATS: &[Format] = &[csv::CSV, csv::TSV, json::JSON, json::LINES, parquet::PARQUET, ipc::ARROW, xlsx::XLSX];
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

/// The options of a `read` that concern the format. `None` leaves one to be found out.
#[derive(Clone, Default)]
pub(crate) struct ReadOptions {
    pub columns: Vec<(Name, ColumnType)>,
    /// If set, the source has exactly `columns`, and a row may have any number of fields.
    pub match_by: Option<MatchBy>,
    pub header: Option<bool>,
    pub delimiter: Option<u8>,
    pub quote: Option<Option<u8>>,
    pub encoding: Option<&'static Encoding>,
    pub skip_rows: Option<usize>,
    pub skip_footer: Option<usize>,
    pub skip_empty_rows: Option<bool>,
    pub sheet: Option<String>,
    pub null_values: Vec<String>,
    pub notation: Notation,
    /// Whether a bad row is set aside, and does not fail the run.
    pub rejects: bool,
}

impl ReadOptions {
    /// The type that the user gave for `column`, which is one of `all`.
    pub fn declared<'a>(&self, column: &str, all: impl Iterator<Item = &'a str> + Clone) -> Option<ColumnType> {
        let lower = column.to_lowercase();
        let alike = self.columns.iter().filter(|(name, _)| name.to_lowercase() == lower);
        alike
            .filter(|(name, _)| crate::columns::resolve(name, all.clone()) == Ok(column))
            .map(|(_, found)| *found)
            .next()
    }
}

/// What a sample of a source has shown.
pub(crate) struct Inspected {
    pub reader: Arc<dyn Reader>,
    pub schema: SchemaRef,
    pub estimated_rows: u64,
    pub hints: Vec<Hint>,
    pub found: Survey,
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

/// The delimiter that makes each line one field: no UTF-8 text has this byte.
pub(crate) const NO_DELIMITER: u8 = 0xFF;

/// Whether a byte can be a delimiter or a quote.
fn is_punctuation(byte: u8) -> bool {
    byte.is_ascii() && !matches!(byte, b'\n' | b'\r' | 0)
}

/// The byte that a `delimiter` or a `quote` means.
pub(crate) fn punctuation(text: &Name) -> Result<u8, Diagnostic> {
    match text.as_bytes() {
        b"\\t" | b"tab" => Ok(b'\t'),
        &[byte] if is_punctuation(byte) => Ok(byte),
        _ => Err(text.error(format!("expected one ASCII character, found `{}`", text.escape_debug()))),
    }
}

pub(crate) fn encoding(label: &Name) -> Result<&'static Encoding, Diagnostic> {
    let spellings = [label.value.clone(), label.replace('_', "-"), label.replace(['-', '_'], "")];
    let found = spellings.iter().find_map(|label| Encoding::for_label_no_replacement(label.as_bytes()));
    found.ok_or_else(|| {
        label
            .error(format!("unknown encoding `{}`", label.value))
            .help("examples: utf-8, windows-1252, utf-16le, shift_jis")
    })
}
