//! Writes a stream of batches to one file.

use std::path::Path;

use anabranch_pipeline::Diagnostic;
use arrow::array::RecordBatch;
use arrow::datatypes::{FieldRef, Schema, SchemaRef};
use encoding_rs::Encoding;
use futures::StreamExt;
use futures::stream::BoxStream;

use super::text_rows::CsvRows;
use super::workbook::SheetPlan;
use super::{Compression, Format};
use crate::columns::{batch_of, schema_of};
use crate::error::{AtPath, Error, Result};
use crate::runtime::Task;
use crate::storage::Outgoing;
use crate::types::{export, stored_field};

/// How a file is written.
#[derive(Clone)]
pub(crate) struct Writing {
    pub format: Format,
    pub compression: Compression,
    pub header: bool,
    pub csv: CsvRows,
    pub encoding: &'static Encoding,
    /// Those of a workbook.
    pub sheets: Vec<SheetPlan>,
    /// The text columns that were read as UUIDs.
    pub uuids: Vec<String>,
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

    /// The columns of a file that is given those of `schema`, unless the format cannot hold one.
    pub fn stored_schema(&self, schema: &Schema) -> Result<SchemaRef, Diagnostic> {
        let stored = |column: &FieldRef| stored_field(column, self.uuids.contains(column.name()), self.format.layout);
        Ok(schema_of(schema.fields().iter().map(stored).collect::<Result<Vec<_>, _>>()?))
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
        let write = self.format.write.ok_or_else(|| Error::Bug(format!("{} cannot be written", self.format.name())))?;
        let stored = self.stored_schema(schema)?;
        let rows = rows.map(|batch| {
            let batch = batch?;
            let columns = batch.columns().iter().zip(stored.fields()).map(|(values, to)| export(values, to));
            batch_of(&stored, columns.collect::<Result<_>>()?, batch.num_rows())
        });
        write(Outlet { file: &mut file, name, schema: &stored, task }, self, rows.boxed()).await?;
        // The commit syncs on the client, and a network file system reports a failed write only to its writer.
        file.close(task.run.settings.workers.is_some()).at_path(name)
    }
}
