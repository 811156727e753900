//! Writes a stream of batches to one file.

use std::path::Path;

use anabranch_core::columns::{batch_of, column, schema_of};
use anabranch_core::{AtPath, Error, Result};
use anabranch_pipeline::Diagnostic;
use anabranch_storage::{Outgoing, Scratch};
use arrow::array::{Int64Array, RecordBatch};
use arrow::compute::filter;
use arrow::compute::kernels::cmp::eq;
use arrow::datatypes::{FieldRef, Schema, SchemaRef};
use encoding_rs::Encoding;
use futures::StreamExt;
use futures::stream::BoxStream;

use crate::files::compression::Compression;
use crate::format::Format;
use crate::format::write_budget::WriteBudget;
use crate::types::{export, stored_field};
use crate::values::text_rows::CsvRows;

/// How a file is written.
#[derive(Clone)]
pub struct Writing {
    pub format: Format,
    pub compression: Compression,
    pub header: bool,
    pub csv: CsvRows,
    pub encoding: &'static Encoding,
    /// The sheets of a workbook.
    pub sheets: Vec<SheetPlan>,
    /// The text columns that were read as UUIDs.
    pub uuids: Vec<String>,
}

/// What the run lends to a writer.
#[derive(Clone, Copy)]
pub struct Resources<'a> {
    pub writers: &'a WriteBudget,
    /// The bytes that this writer may hold.
    pub memory: usize,
    pub scratch: &'a Scratch,
    /// Whether another machine commits the file.
    pub is_on_worker: bool,
}

/// A file that is being written.
pub struct Outlet<'a> {
    pub file: &'a mut Outgoing,
    /// What messages call it.
    pub name: &'a Path,
    pub schema: &'a SchemaRef,
    pub resources: Resources<'a>,
}

pub(crate) type Rows<'a> = BoxStream<'a, Result<RecordBatch>>;

impl Writing {
    pub fn extension(&self) -> String {
        [
            self.format.name(),
            if self.format.is_text() {
                self.compression.suffix()
            } else {
                ""
            },
        ]
        .concat()
    }

    /// The columns of a file that is given those of `schema`, unless the format cannot hold one.
    pub fn stored_schema(&self, schema: &Schema) -> Result<SchemaRef, Diagnostic> {
        let stored = |column: &FieldRef| {
            stored_field(
                column,
                self.uuids.contains(column.name()),
                self.format.layout,
            )
        };
        Ok(schema_of(
            schema
                .fields()
                .iter()
                .map(stored)
                .collect::<Result<Vec<_>, _>>()?,
        ))
    }

    /// Writes `rows`, which have exactly the columns of `schema`, to `file`. Messages call it
    /// `name`.
    pub async fn write(
        &self,
        resources: Resources<'_>,
        mut file: Outgoing,
        name: &Path,
        schema: &SchemaRef,
        rows: Rows<'_>,
    ) -> Result<()> {
        let write = self
            .format
            .write
            .ok_or_else(|| Error::Bug(format!("{} cannot be written", self.format.name())))?;
        let stored = self.stored_schema(schema)?;
        let rows = rows.map(|batch| {
            let batch = batch?;
            let columns = batch
                .columns()
                .iter()
                .zip(stored.fields())
                .map(|(values, to)| export(values, to));
            batch_of(&stored, columns.collect::<Result<_>>()?, batch.num_rows())
        });
        write(
            Outlet {
                file: &mut file,
                name,
                schema: &stored,
                resources,
            },
            self,
            rows.boxed(),
        )
        .await?;
        // The commit syncs on the client, and a network file system reports a failed write only to
        // its writer.
        file.close(resources.is_on_worker).at_path(name)
    }
}

/// One sheet of the workbook that is written.
#[derive(Clone)]
pub struct SheetPlan {
    pub name: String,
    pub header: bool,
    /// If several sheets share the rows, each of this one's columns as the rows name it and as it
    /// is shown.
    pub columns: Option<Vec<(String, String)>>,
}

impl SheetPlan {
    /// If several sheets share the rows, the column that has the index of each row's sheet.
    pub const INDEX: &str = "sheet";

    /// The sheet's own rows and columns of `batch`, in which it has this `index`.
    pub fn part_of(&self, batch: &RecordBatch, index: usize) -> Result<RecordBatch> {
        let Some(own) = &self.columns else {
            return Ok(batch.clone());
        };
        let is_own = eq(
            column(batch, Self::INDEX)?,
            &Int64Array::new_scalar(index as i64),
        )?;
        let columns = own
            .iter()
            .map(|(stored, shown)| Ok((shown, filter(column(batch, stored)?, &is_own)?)));
        Ok(RecordBatch::try_from_iter(
            columns.collect::<Result<Vec<_>>>()?,
        )?)
    }
}
