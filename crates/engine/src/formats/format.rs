//! All that the rest of the engine knows of a file format.

use std::path::Path;
use std::sync::{Arc, LazyLock};

use anabranch_pipeline::Diagnostic;
use futures::future::BoxFuture;
use schemars::{JsonSchema, Schema, SchemaGenerator};
use serde::{Deserialize, Deserializer};

use super::files::InputFile;
use super::grid::Tables;
use super::writer::{Outlet, Rows, Writing};
use super::{Compression, FORMATS, Inspected, ReadOptions, Shape};
use crate::choice;
use crate::error::Result;
use crate::types::Layout;

static NAMES: LazyLock<Vec<&str>> = LazyLock::new(|| FORMATS.iter().map(|format| format.name()).collect());

#[derive(Clone, Copy)]
pub(crate) struct Format {
    /// The first is its name.
    pub(super) extensions: &'static [&'static str],
    pub family: Family,
    /// Those that it can be written with. The first is the default.
    pub compressions: &'static [Compression],
    pub inspect: Inspect,
    /// Set for a format of rows and cells, whose files one source can mix.
    pub(super) tables: Option<OpenTables>,
    /// `None` if it can only be read.
    pub(super) write: Option<Write>,
    pub layout: Layout,
}

type OpenTables = fn(&Arc<InputFile>, &ReadOptions) -> Result<Tables>;
type Write = for<'a> fn(Outlet<'a>, &'a Writing, Rows<'a>) -> BoxFuture<'a, Result<()>>;

/// Samples files for their schema. A shape replaces the sample's types with those that an earlier pass found.
type Inspect = fn(&[Arc<InputFile>], ReadOptions, Option<&Shape>) -> Result<Inspected>;

/// Decides which options apply to a format, all of which its reader and its writer must then heed.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Family {
    /// Lines of fields, by default with this between them.
    Delimited(u8),
    /// Lines of fields that have a fixed width each.
    Fixed,
    Json,
    Xml,
    Workbook,
    /// Its columns have types of their own.
    Typed,
}

impl Format {
    /// The format that a file's extension names, under any `.gz` or `.zst`.
    pub fn of(path: &Path) -> Option<Self> {
        let inner = if Compression::of(path).is_some() { Path::new(path.file_stem()?) } else { path };
        let extension = inner.extension()?.to_str()?.to_ascii_lowercase();
        FORMATS.iter().find(|format| format.extensions.contains(&extension.as_str())).copied()
    }

    pub fn unknown(path: &str) -> Diagnostic {
        Diagnostic::new(format!("the format of `{path}` cannot be told from its name"))
            .help(format!("add `format:` with one of {}", NAMES.join(", ")))
    }

    /// Also its usual extension.
    pub fn name(self) -> &'static str {
        self.extensions[0]
    }

    pub fn is_delimited(self) -> bool {
        matches!(self.family, Family::Delimited(_))
    }

    pub fn is_text(self) -> bool {
        self.is_inferred() && self.family != Family::Workbook
    }

    pub fn is_inferred(self) -> bool {
        self.family != Family::Typed
    }

    /// Whether it is rows of cells, the first of which may be a header.
    pub fn is_grid(self) -> bool {
        self.tables.is_some()
    }

    pub fn is_writable(self) -> bool {
        self.write.is_some()
    }
}

impl PartialEq for Format {
    fn eq(&self, other: &Self) -> bool {
        self.name() == other.name()
    }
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
