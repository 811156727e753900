//! Reads and writes Arrow's own files, by batches.

use std::io::{BufReader, BufWriter, Read, Seek, Write};
use std::sync::Arc;

use arrow::array::RecordBatchReader;
use arrow::datatypes::{DataType, SchemaRef};
use arrow::error::ArrowError;
use arrow::ipc::CompressionType;
use arrow::ipc::reader::{FileReader, StreamReader};
use arrow::ipc::writer::{FileWriter, IpcWriteOptions};
use futures::TryStreamExt;

use super::columnar::{self, Batches, Container, Piece, Pieces, unreadable};
use super::files::InputFile;
use super::part::Part;
use super::writer::{Outlet, Rows};
use super::{Compression, Family, Format, Request};
use crate::columns::{Conformer, TEXT, schema_of};
use crate::error::{AtPath, Error, Result};
use crate::operators::slices;

pub(super) const ARROW: Format = Format {
    extensions: &["arrow", "arrows", "feather", "ipc"],
    family: Family::Typed,
    compressions: &[Compression::None, Compression::Zstd, Compression::Lz4],
    inspect: |files, options, _| columnar::inspect(files, ARROW, Container { describe, cut }, options),
    write: |outlet, writing, rows| Box::pin(write(outlet, writing.compression, rows)),
};
/// A guess, for the number of rows in a file.
const VALUE_BYTES: u64 = 8;

fn describe(file: &InputFile) -> Result<(SchemaRef, u64)> {
    let schema = open(file)?.schema();
    let rows = file.stamp.bytes / VALUE_BYTES / schema.fields().len().max(1) as u64;
    Ok((schema, rows))
}

fn cut(file: &Arc<InputFile>, part: &Part, request: &Request) -> Result<Pieces> {
    let batches = part.has_start().then(|| open(file)).transpose()?;
    let (file, batch_rows, mut rows) = (file.clone(), request.batch_rows, 0);
    Ok(Box::new(batches.into_iter().flatten().map(move |batch| {
        let (batch, rows_before) = (batch.map_err(|cause| unreadable(&file, ARROW, cause))?, rows);
        rows += batch.num_rows() as u64;
        Ok(Piece { rows_before, batches: Box::new(move || Ok(Box::new(slices(batch, batch_rows).map(Ok)) as Batches)) })
    })))
}

/// Arrow has a file format and a stream format, and both are saved as `.arrow`.
fn open(file: &InputFile) -> Result<Box<dyn RecordBatchReader + Send>> {
    let (mut opened, mut magic) = (file.open()?, Vec::new());
    opened.by_ref().take(6).read_to_end(&mut magic).and_then(|_| opened.rewind()).at_path(&file.name)?;
    let invalid = |cause| unreadable(file, ARROW, cause);
    match &magic[..] {
        b"ARROW1" => Ok(Box::new(FileReader::try_new(BufReader::new(opened), None).map_err(invalid)?)),
        [0xFF, 0xFF, 0xFF, 0xFF, ..] => {
            Ok(Box::new(StreamReader::try_new(BufReader::new(opened), None).map_err(invalid)?))
        }
        _ => Err(unreadable(file, ARROW, "it does not start as an Arrow file does")),
    }
}

async fn write(
    Outlet { file, name, schema, .. }: Outlet<'_>,
    compression: Compression,
    mut rows: Rows<'_>,
) -> Result<()> {
    let codec = match compression {
        Compression::Zstd => Some(CompressionType::ZSTD),
        Compression::Lz4 => Some(CompressionType::LZ4_FRAME),
        _ => None,
    };
    let schema = portable(schema);
    let failed = |error| match error {
        ArrowError::IoError(_, source) => Error::File { path: name.to_owned(), source },
        other => other.into(),
    };
    let options = IpcWriteOptions::default().try_with_compression(codec)?;
    let mut writer = FileWriter::try_new_with_options(BufWriter::new(file), &schema, options).map_err(failed)?;
    let mut conformer = Conformer::new(schema);
    while let Some(batch) = rows.try_next().await? {
        writer.write(&conformer.conform(&batch)?).map_err(failed)?;
    }
    writer.into_inner().map_err(failed)?.flush().at_path(name)
}

/// The schema with text in the layout that every reader of Arrow knows.
fn portable(schema: &SchemaRef) -> SchemaRef {
    let plain = |data_type: &DataType| {
        if *data_type == TEXT { DataType::Utf8 } else { data_type.clone() }
    };
    schema_of(schema.fields().iter().map(|field| (**field).clone().with_data_type(plain(field.data_type()))))
}
