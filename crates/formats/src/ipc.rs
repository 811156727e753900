//! Reads and writes Arrow's own files, by batches.

use std::io::{BufReader, BufWriter, Read, Seek, SeekFrom, Write};
use std::sync::Arc;

use anabranch_core::batches::slices;
use anabranch_core::columns::abbreviate;
use anabranch_core::{AtPath, Error, Result};
use anabranch_storage::Blob;
use arrow::array::RecordBatchReader;
use arrow::datatypes::SchemaRef;
use arrow::error::ArrowError;
use arrow::ipc::reader::{FileReader, StreamReader};
use arrow::ipc::writer::{FileWriter, IpcWriteOptions};
use arrow::ipc::{self, CompressionType};
use futures::TryStreamExt;

use crate::files::InputFile;
use crate::files::compression::Compression;
use crate::files::part::Part;
use crate::format::columnar::{self, Batches, Container, Piece, Pieces, unreadable};
use crate::format::reader::Request;
use crate::format::writer::{Outlet, Rows};
use crate::format::{Family, Format};
use crate::types::Layout;

pub(crate) const ARROW: Format = Format {
    extensions: &["arrow", "arrows", "feather", "ipc"],
    family: Family::Typed,
    compressions: &[Compression::None, Compression::Zstd, Compression::Lz4],
    inspect: |files, options, _, _| {
        columnar::inspect(
            files,
            Container {
                format: ARROW,
                describe,
                cut,
            },
            options,
        )
    },
    tables: None,
    write: Some(|outlet, writing, rows| Box::pin(write(outlet, writing.compression, rows))),
    layout: Layout::Arrow,
};
const MAGIC: &[u8] = b"ARROW1";
const CONTINUATION: &[u8] = &[0xFF; 4];
const MAX_SCHEMA_BYTES: u64 = 256 << 20;
/// A guess, for the number of rows in a file.
const VALUE_BYTES: u64 = 8;

fn describe(file: &InputFile) -> Result<(SchemaRef, u64)> {
    let schema = open(file)?.schema();
    let rows = file.bytes() / VALUE_BYTES / schema.fields().len().max(1) as u64;
    Ok((schema, rows))
}

fn cut(file: &Arc<InputFile>, part: &Part, request: &Request) -> Result<Pieces> {
    let batches = part.has_start().then(|| open(file)).transpose()?;
    let file = file.clone();
    let batch_rows = request.batch_rows;
    let mut rows = 0;
    Ok(Box::new(batches.into_iter().flatten().map(move |batch| {
        let batch = batch.map_err(|cause| unreadable(&file, ARROW, cause))?;
        let rows_before = rows;
        rows += batch.num_rows() as u64;
        Ok(Piece {
            rows_before,
            batches: Box::new(move |_| Ok(Box::new(slices(batch, batch_rows).map(Ok)) as Batches)),
        })
    })))
}

/// Arrow has a file format and a stream format, and both are saved as `.arrow`.
fn open(file: &InputFile) -> Result<Box<dyn RecordBatchReader + Send>> {
    let mut opened = file.open()?;
    let start = bytes_at(&mut opened, SeekFrom::Start(0), 8).at_path(&file.name)?;
    let is_file = start.starts_with(MAGIC);
    let checked = if is_file {
        footer(&mut opened).map(|footer| check_footer(&footer))
    } else {
        first_message(&mut opened).map(|message| check_first_message(&message))
    };
    checked
        .at_path(&file.name)?
        .map_err(|cause| unreadable(file, ARROW, cause))?;
    opened.rewind().at_path(&file.name)?;
    let invalid = |cause| unreadable(file, ARROW, cause);
    Ok(match is_file {
        true => Box::new(FileReader::try_new(BufReader::new(opened), None).map_err(invalid)?),
        false => Box::new(StreamReader::try_new(BufReader::new(opened), None).map_err(invalid)?),
    })
}

fn bytes_at(file: &mut Blob, place: SeekFrom, length: u64) -> std::io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    file.seek(place)?;
    file.take(length.min(MAX_SCHEMA_BYTES))
        .read_to_end(&mut bytes)?;
    Ok(bytes)
}

fn length_in(bytes: &[u8]) -> u32 {
    bytes
        .first_chunk()
        .map_or(0, |length| u32::from_le_bytes(*length))
}

/// A file ends with its footer, the length of that, and [`MAGIC`].
fn footer(file: &mut Blob) -> std::io::Result<Vec<u8>> {
    let end = file
        .seek(SeekFrom::End(0))?
        .saturating_sub(4 + MAGIC.len() as u64);
    let length = length_in(&bytes_at(file, SeekFrom::Start(end), 4)?).into();
    bytes_at(file, SeekFrom::Start(end.saturating_sub(length)), length)
}

/// With the length before it.
fn first_message(file: &mut Blob) -> std::io::Result<Vec<u8>> {
    let start = bytes_at(file, SeekFrom::Start(0), 8)?;
    let length = length_in(start.strip_prefix(CONTINUATION).unwrap_or(&start));
    bytes_at(file, SeekFrom::Start(0), 8 + u64::from(length))
}

fn check_footer(footer: &[u8]) -> Result<(), String> {
    check_schema(
        ipc::root_as_footer(footer)
            .ok()
            .and_then(|footer| footer.schema())
            .ok_or("its footer is damaged")?,
    )
}

fn check_first_message(message: &[u8]) -> Result<(), String> {
    check_schema(schema_in(message).ok_or("it does not start as an Arrow file does")?)
}

/// Refuses the schema that a Parquet file keeps for Arrow, if the library would panic at it.
pub(crate) fn check_schema_message(message: &[u8]) -> Result<(), String> {
    schema_in(message).map_or(Ok(()), check_schema)
}

/// Streams from before Arrow 0.15 lack the [`CONTINUATION`].
fn schema_in(message: &[u8]) -> Option<ipc::Schema<'_>> {
    ipc::root_as_message(
        message
            .strip_prefix(CONTINUATION)
            .unwrap_or(message)
            .get(4..)?,
    )
    .ok()?
    .header_as_schema()
}

/// The library would swap the bytes of a big-endian stream's numbers, and panic at an integer of
/// 128 bits.
fn check_schema(schema: ipc::Schema<'_>) -> Result<(), String> {
    fn has_wide_integer(field: &ipc::Field<'_>) -> bool {
        field
            .type_as_int()
            .is_some_and(|integer| integer.bitWidth() > 64)
            || field
                .children()
                .into_iter()
                .flatten()
                .any(|child| has_wide_integer(&child))
    }
    if schema.endianness() != ipc::Endianness::Little {
        return Err("its numbers are big-endian".to_owned());
    }
    match schema.fields().into_iter().flatten().find(has_wide_integer) {
        Some(wide) => Err(format!(
            "the column `{}` holds integers of more than 64 bits",
            abbreviate(wide.name().unwrap_or_default())
        )),
        None => Ok(()),
    }
}

async fn write(
    Outlet {
        file, name, schema, ..
    }: Outlet<'_>,
    compression: Compression,
    mut rows: Rows<'_>,
) -> Result<()> {
    let codec = match compression {
        Compression::Zstd => Some(CompressionType::ZSTD),
        Compression::Lz4 => Some(CompressionType::LZ4_FRAME),
        _ => None,
    };
    let failed = |error| match error {
        ArrowError::IoError(_, source) => Error::File {
            path: name.to_owned(),
            source,
        },
        other => other.into(),
    };
    let options = IpcWriteOptions::default().try_with_compression(codec)?;
    let mut writer =
        FileWriter::try_new_with_options(BufWriter::new(file), schema, options).map_err(failed)?;
    while let Some(batch) = rows.try_next().await? {
        writer.write(&batch).map_err(failed)?;
    }
    writer.into_inner().map_err(failed)?.flush().at_path(name)
}
