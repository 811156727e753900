//! What a file format is: its options, its reader and its writer, and the parts of them that
//! formats share.

pub(crate) mod columnar;
pub(crate) mod drift;
pub(crate) mod grid;
pub(crate) mod options;
pub(crate) mod partition_values;
pub(crate) mod reader;
pub(crate) mod text_writer;
pub mod write_budget;
pub mod writer;

use std::path::Path;
use std::sync::Arc;

use anabranch_core::Result;
use futures::future::BoxFuture;

use crate::files::InputFile;
use crate::files::compression::Compression;
use crate::inference::Shape;
use crate::types::Layout;
use grid::Tables;
use options::ReadOptions;
use reader::Inspected;
use writer::{Outlet, Rows, Writing};

#[derive(Clone, Copy)]
pub struct Format {
    /// The first is its name.
    pub extensions: &'static [&'static str],
    pub family: Family,
    /// The compressions that the format can be written with. The first is the default.
    pub compressions: &'static [Compression],
    pub(crate) inspect: Inspect,
    /// Set for a format of rows and cells, whose files one source can mix.
    pub tables: Option<OpenTables>,
    /// `None` if it can only be read.
    pub write: Option<Write>,
    pub layout: Layout,
}

type OpenTables = fn(&Arc<InputFile>, &ReadOptions) -> Result<Tables>;
type Write = for<'a> fn(Outlet<'a>, &'a Writing, Rows<'a>) -> BoxFuture<'a, Result<()>>;

/// Samples files for their schema. A shape replaces the sample's types with those that an earlier
/// pass found.
type Inspect = fn(&[Arc<InputFile>], ReadOptions, Option<&Shape>, FileFormats) -> Result<Inspected>;

/// Tells the format of each file, for a source whose files may differ in it.
#[derive(Clone, Copy)]
pub struct FileFormats {
    pub by_name: fn(&Path) -> Option<Format>,
    /// The format of a file whose name shows none.
    pub fallback: Format,
}

/// Decides which options apply to a format, all of which its reader and its writer must then heed.
#[derive(Clone, Copy, PartialEq)]
pub enum Family {
    /// Lines of fields, by default with this between them.
    Delimited(u8),
    /// Lines of fields that have a fixed width each.
    Fixed,
    Json,
    Xml,
    Workbook,
    /// The format's columns have types of their own.
    Typed,
}

impl Format {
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
