//! Writes a stream of batches to one file. Blocks of rows are encoded and compressed on all threads, and written in order.

use std::io::{BufWriter, Write};
use std::path::Path;

use anabranch_pipeline::Diagnostic;
use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;
use arrow::error::ArrowError;
use arrow::ipc::CompressionType;
use arrow::ipc::writer::{FileWriter, IpcWriteOptions};
use encoding_rs::{EncoderResult, Encoding, UTF_8, UTF_16BE, UTF_16LE};
use futures::TryStreamExt;
use futures::stream::BoxStream;

use super::text_rows::{CsvRows, JsonRows};
use super::{Compression, Format, parquet_writer, xlsx};
use crate::columns::{Conformer, TEXT, schema_of};
use crate::error::{AtPath, Error, Result};
use crate::operators::{blocks, in_parallel};
use crate::runtime::Task;
use crate::storage::Outgoing;

/// Enough for a compressor to find the repeats.
const TEXT_BLOCK_BYTES: usize = 1 << 20;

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
        match (self.format.is_text(), self.compression) {
            (true, Compression::Gzip) => format!("{}.gz", self.format.name()),
            (true, Compression::Zstd) => format!("{}.zst", self.format.name()),
            _ => self.format.name().to_owned(),
        }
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
        let outlet = Outlet { file: &mut file, name, schema, task };
        match self.format {
            Format::Parquet => parquet_writer::write(outlet, self.compression, rows).await,
            Format::Arrow => self.write_arrow(outlet, rows).await,
            Format::Xlsx => xlsx::write(outlet, self, rows).await,
            _ => self.write_text(outlet, rows).await,
        }?;
        // The commit syncs on the client, and a network file system reports a failed write only to its writer.
        file.close(task.run.settings.workers.is_some()).at_path(name)
    }

    async fn write_text(&self, Outlet { file, name, schema, task }: Outlet<'_>, rows: Rows<'_>) -> Result<()> {
        let mut start = String::from(if [UTF_16LE, UTF_16BE].contains(&self.encoding) { "\u{feff}" } else { "" });
        match self.format {
            Format::Json => start.push('['),
            Format::Csv | Format::Tsv if self.header => self.csv.header(schema, &mut start),
            _ => {}
        }
        file.write_all(&self.pack(start.into_bytes())?).at_path(name)?;
        let blocks = blocks(rows, |_, bytes| bytes >= TEXT_BLOCK_BYTES);
        let numbered =
            futures::StreamExt::map(futures::StreamExt::enumerate(blocks), |(index, block)| Ok((index, block?)));
        let writing = self.clone();
        let packed = in_parallel(numbered, task.run.settings.lanes() + 1, move |(index, block)| {
            writing.pack(writing.render(&block, index == 0)?)
        });
        let mut packed = std::pin::pin!(packed);
        while let Some(bytes) = packed.try_next().await? {
            file.write_all(&bytes).at_path(name)?;
        }
        if self.format == Format::Json {
            file.write_all(&self.pack(b"\n]\n".to_vec())?).at_path(name)?;
        }
        Ok(())
    }

    fn render(&self, block: &[RecordBatch], is_first: bool) -> Result<Vec<u8>, ArrowError> {
        if self.format.is_delimited() {
            let mut text = String::new();
            block.iter().try_for_each(|batch| self.csv.rows(batch, &mut text))?;
            return Ok(text.into_bytes());
        }
        let (start, separator) = match self.format {
            Format::Json => (if is_first { "\n" } else { ",\n" }, ",\n"),
            _ => ("", "\n"),
        };
        let mut text = start.as_bytes().to_vec();
        block.iter().try_for_each(|batch| JsonRows.rows(batch, separator, &mut text))?;
        if self.format == Format::Json {
            text.truncate(text.len() - separator.len());
        }
        Ok(text)
    }

    /// Encodes and compresses text. Both gzip and zstd allow a file to be a series of such parts.
    fn pack(&self, text: Vec<u8>) -> Result<Vec<u8>> {
        let bytes =
            if self.encoding == UTF_8 { text } else { transcode(&String::from_utf8_lossy(&text), self.encoding)? };
        let compressed = match self.compression {
            Compression::Gzip => {
                let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::default());
                encoder.write_all(&bytes).and_then(|()| encoder.finish())
            }
            Compression::Zstd => zstd::bulk::compress(&bytes, zstd::DEFAULT_COMPRESSION_LEVEL),
            _ => Ok(bytes),
        };
        compressed.map_err(|error| Error::Bug(error.to_string()))
    }

    async fn write_arrow(&self, Outlet { file, name, schema, .. }: Outlet<'_>, mut rows: Rows<'_>) -> Result<()> {
        let codec = match self.compression {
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
}

/// The schema with text in the layout that every reader of Arrow knows.
fn portable(schema: &SchemaRef) -> SchemaRef {
    let plain = |data_type: &arrow::datatypes::DataType| {
        if *data_type == TEXT { arrow::datatypes::DataType::Utf8 } else { data_type.clone() }
    };
    schema_of(schema.fields().iter().map(|field| (**field).clone().with_data_type(plain(field.data_type()))))
}

fn transcode(text: &str, encoding: &'static Encoding) -> Result<Vec<u8>> {
    // encoding_rs decodes UTF-16, and does not encode it.
    if [UTF_16LE, UTF_16BE].contains(&encoding) {
        return Ok(text
            .encode_utf16()
            .flat_map(if encoding == UTF_16LE { u16::to_le_bytes } else { u16::to_be_bytes })
            .collect());
    }
    let mut encoder = encoding.new_encoder();
    let mut bytes =
        Vec::with_capacity(encoder.max_buffer_length_from_utf8_without_replacement(text.len()).unwrap_or_default());
    match encoder.encode_from_utf8_to_vec_without_replacement(text, &mut bytes, true).0 {
        EncoderResult::InputEmpty => Ok(bytes),
        EncoderResult::Unmappable(character) => {
            Err(Diagnostic::new(format!("{} has no `{character}`", encoding.name()))
                .help("use `encoding: utf-8`")
                .into())
        }
        EncoderResult::OutputFull => Err(Error::Bug("encoded text outgrew its buffer".to_owned())),
    }
}
