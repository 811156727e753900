//! Writes one Parquet file, encoding its row groups on all threads.

use std::collections::HashSet;
use std::io::BufWriter;

use arrow::array::RecordBatch;
use arrow::datatypes::{DataType, Schema};
use futures::{StreamExt, TryStreamExt, stream};
use parquet::arrow::ArrowWriter;
use parquet::arrow::arrow_writer::{ArrowColumnChunk, ArrowRowGroupWriterFactory, ArrowWriterOptions, compute_leaves};
use parquet::basic::{self, Encoding};
use parquet::errors::ParquetError;
use parquet::file::properties::{EnabledStatistics, WriterProperties, WriterPropertiesBuilder};
use parquet::schema::types::ColumnPath;

use crate::error::{Error, Result};
use crate::exchange::hash_rows;
use crate::formats::Compression;
use crate::formats::writer::{Outlet, Rows};
use crate::operators::{blocks, in_parallel};

const ROW_GROUP_ROWS: usize = 1 << 17;
const ROW_GROUP_BYTES: usize = 64 << 20;
/// The rows that decide each column's encoding.
const SAMPLE_ROWS: usize = 8192;

pub(super) async fn write(
    Outlet { file, name, schema, task }: Outlet<'_>,
    compression: Compression,
    rows: Rows<'_>,
) -> Result<()> {
    let failed = |error| match error {
        ParquetError::External(cause) => Error::user(format!("{}: {cause}", name.display())),
        other => other.into(),
    };
    let width = task.run.settings.lanes() + 1;
    let group_bytes = (task.run.working_memory / (width + 1)).min(ROW_GROUP_BYTES);
    let mut groups = blocks(rows, move |rows, bytes| rows >= ROW_GROUP_ROWS || bytes >= group_bytes).boxed();
    let first = groups.try_next().await?;

    // Arrow's own schema would tell readers to use string views, which many do not know.
    let options = ArrowWriterOptions::new()
        .with_properties(quick_encodings(properties(compression)?, schema, first.as_deref().unwrap_or_default())?)
        .with_skip_arrow_metadata(true);
    let writer = ArrowWriter::try_new_with_options(BufWriter::with_capacity(1 << 20, file), schema.clone(), options);
    let (mut writer, factory) = writer.and_then(ArrowWriter::into_serialized_writer).map_err(failed)?;

    let groups = stream::iter(first.map(Ok)).chain(groups);
    let mut encoded = std::pin::pin!(in_parallel(groups, width, move |group| encode(&factory, &group)));
    while let Some(chunks) = encoded.try_next().await? {
        let mut group = writer.next_row_group().map_err(failed)?;
        chunks.into_iter().try_for_each(|chunk| chunk.append_to_row_group(&mut group)).map_err(failed)?;
        group.close().map_err(failed)?;
    }
    writer.close().map(drop).map_err(failed)
}

/// Encodes one row group.
pub fn encode(factory: &ArrowRowGroupWriterFactory, group: &[RecordBatch]) -> Result<Vec<ArrowColumnChunk>> {
    // The group's index matters only to encryption.
    let mut writers = factory.create_column_writers(0)?;
    let mut first_leaf = 0;
    for (index, field) in group[0].schema_ref().fields().iter().enumerate() {
        let mut leaves = 0;
        for batch in group {
            let columns = compute_leaves(field, batch.column(index))?;
            leaves = columns.len();
            writers[first_leaf..].iter_mut().zip(&columns).try_for_each(|(writer, column)| writer.write(column))?;
        }
        first_leaf += leaves;
    }
    writers.into_iter().map(|writer| Ok(writer.close()?)).collect()
}

fn properties(compression: Compression) -> Result<WriterPropertiesBuilder> {
    Ok(WriterProperties::builder()
        .set_created_by(concat!("anabranch version ", env!("CARGO_PKG_VERSION")).to_owned())
        .set_statistics_enabled(EnabledStatistics::Chunk)
        .set_write_batch_size(8192)
        .set_data_page_row_count_limit(ROW_GROUP_ROWS)
        .set_compression(match compression {
            Compression::None => basic::Compression::UNCOMPRESSED,
            Compression::Gzip => basic::Compression::GZIP(basic::GzipLevel::default()),
            Compression::Zstd => basic::Compression::ZSTD(basic::ZstdLevel::try_new(zstd::DEFAULT_COMPRESSION_LEVEL)?),
            Compression::Snappy => basic::Compression::SNAPPY,
            Compression::Lz4 => basic::Compression::LZ4_RAW,
        }))
}

/// A dictionary costs a hash lookup for each value, and pays only where values repeat. Other integers are packed as
/// differences, which is both quicker and smaller than compressing them whole.
pub fn quick_encodings(
    mut properties: WriterPropertiesBuilder,
    schema: &Schema,
    sample: &[RecordBatch],
) -> Result<WriterProperties> {
    for (index, field) in schema.fields().iter().enumerate().filter(|(_, field)| !field.data_type().is_nested()) {
        let (mut distinct, mut rows) = (HashSet::new(), 0);
        for batch in sample {
            let values = batch.column(index).slice(0, batch.num_rows().min(SAMPLE_ROWS.div_ceil(sample.len())));
            rows += values.len();
            distinct.extend(hash_rows(&[values], 0)?);
        }
        if distinct.len() > rows / 4 {
            let path = ColumnPath::new(vec![field.name().clone()]);
            let is_integer = matches!(
                field.data_type(),
                DataType::Decimal128(..=18, _) | DataType::Date32 | DataType::Timestamp(..)
            );
            if is_integer || field.data_type().is_signed_integer() {
                properties = properties.set_column_encoding(path.clone(), Encoding::DELTA_BINARY_PACKED);
            }
            properties = properties.set_column_dictionary_enabled(path, false);
        }
    }
    Ok(properties.build())
}
