//! Writes a stream of batches to one file.

use std::path::Path;

use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;
use encoding_rs::Encoding;
use futures::stream::BoxStream;

use super::text_rows::CsvRows;
use super::{Compression, Format};
use crate::error::{AtPath, Result};
use crate::runtime::Task;
use crate::storage::Outgoing;

/// How a file is written.
#[derive(Clone)]
pub(crate) struct Writing {
    pub format: Format,
    pub compression: Compression,
    pub header: bool,
    pub csv: CsvRows,
    pub encoding: &'static Encoding,
    pub sheet: Option<String>,
}

/// A file that is being written.
pub(super) struct Outlet<'a> {
    pub file: &'a mut Outgoing,
    /// What messages call it.
    pub name: &'a Path,
    pub schema: &'a SchemaRef,
    pub task: &'a Task,
}

pub(crate) type Rows<'a> = BoxStream<'a, Result<RecordBatch>>;

impl Writing {
    pub fn extension(&self) -> String {
        [self.format.name(), if self.format.is_text() { self.compression.suffix() } else { "" }].concat()
    }

    /// Writes `rows`, which have exactly the columns of `schema`, to `file`. Messages call it `name`.
    pub async fn write(
        &self,
        task: &Task,
        mut file: Outgoing,
        name: &Path,
        schema: &SchemaRef,
        rows: Rows<'_>,
    ) -> Result<()> {
        (self.format.write)(Outlet { file: &mut file, name, schema, task }, self, rows).await?;
        // The commit syncs on the client, and a network file system reports a failed write only to its writer.
        file.close(task.run.settings.workers.is_some()).at_path(name)
    }
}
