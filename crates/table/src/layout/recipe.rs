//! How row groups are encoded: by rule of thumb for a write, and by trial for a compaction.
//!
//! The trial first looks for columns to sort by within each key, since one that goes with the key turns others into
//! runs too. It then encodes each column of a whole row group in each way. A sample would not do for that, because
//! whether a dictionary pays depends on how many rows share it.

use std::collections::HashSet;
use std::sync::Arc;

use anabranch_engine::columns::{Conformer, columns, field, schema_of, with_column};
use anabranch_engine::connector::{
    KeyChanges, KeyEncoder, Result, SortKey, concat, encode, hash_rows, in_parallel, quick_encodings,
};
use arrow::array::{RecordBatch, UInt32Array};
use arrow::datatypes::{DataType, SchemaRef};
use futures::{StreamExt, TryStreamExt, stream};
use itertools::Itertools;
use parquet::arrow::ArrowWriter;
use parquet::arrow::arrow_writer::{ArrowColumnChunk, ArrowRowGroupWriterFactory, ArrowWriterOptions};
use parquet::basic::{Compression, Encoding, ZstdLevel};
use parquet::file::properties::{WriterProperties, WriterPropertiesBuilder};
use parquet::file::writer::SerializedFileWriter;
use parquet::schema::types::ColumnPath;

const WRITE_LEVEL: i32 = 1;
const TRIAL_LEVEL: i32 = 3;
const COMPACT_LEVEL: i32 = 12;
/// A page is the least that a query reads.
const PAGE_ROWS: usize = 1 << 15;
const STATISTICS_BYTES: usize = 128;
const COMPACT_DICTIONARY_BYTES: usize = 8 << 20;
/// The values on which orders are compared.
const SAMPLE_VALUES: usize = 1 << 18;
const MAX_FURTHER_KEYS: usize = 2;
const MAX_CANDIDATES: usize = 6;
/// A dictionary is the quickest to read, so another encoding must save a byte in so many rows.
const ROWS_PER_BYTE_SAVED: usize = 128;
const BATCH_ROWS: usize = 8192;
/// The hidden column that numbers the keys of a row group.
const KEY: &str = "\0key";

pub(super) struct Recipe {
    /// The columns that a file holds.
    schema: SchemaRef,
    order: Order,
    factory: ArrowRowGroupWriterFactory,
}

/// An order within each key of rows that are sorted by that key.
#[derive(Clone, Default)]
struct Order {
    key: Vec<String>,
    further: Vec<String>,
}

fn properties(level: i32) -> Result<WriterPropertiesBuilder> {
    Ok(WriterProperties::builder()
        .set_created_by(concat!("anabranch version ", env!("CARGO_PKG_VERSION")).to_owned())
        .set_compression(Compression::ZSTD(ZstdLevel::try_new(level)?))
        .set_write_batch_size(BATCH_ROWS)
        .set_data_page_row_count_limit(PAGE_ROWS)
        .set_statistics_truncate_length(Some(STATISTICS_BYTES))
        .set_column_index_truncate_length(Some(STATISTICS_BYTES)))
}

fn writer<W: std::io::Write + Send>(
    to: W,
    schema: &SchemaRef,
    properties: WriterProperties,
) -> Result<(SerializedFileWriter<W>, ArrowRowGroupWriterFactory)> {
    // Arrow's own schema would tell readers to use string views, which many do not know.
    let options = ArrowWriterOptions::new().with_properties(properties).with_skip_arrow_metadata(true);
    Ok(ArrowWriter::try_new_with_options(to, schema.clone(), options)?.into_serialized_writer()?)
}

/// A file that takes the row groups of any recipe for `schema`.
pub(super) fn file_writer<W: std::io::Write + Send>(to: W, schema: &SchemaRef) -> Result<SerializedFileWriter<W>> {
    Ok(writer(to, schema, properties(WRITE_LEVEL)?.build())?.0)
}

impl Recipe {
    fn new(schema: &SchemaRef, order: Order, properties: WriterProperties) -> Result<Self> {
        Ok(Self { schema: schema.clone(), order, factory: writer(std::io::sink(), schema, properties)?.1 })
    }

    pub fn quick(schema: &SchemaRef, group: &[RecordBatch]) -> Result<Self> {
        Self::new(schema, Order::default(), quick_encodings(properties(WRITE_LEVEL)?, schema, &stored(schema, group)?)?)
    }

    /// `group` is sorted by `key`, and `width` trials run at once.
    pub async fn by_trial(schema: &SchemaRef, key: &[String], group: &[RecordBatch], width: usize) -> Result<Self> {
        let order = Order::by_trial(schema, key, group, width).await?;
        let group = Arc::new(stored(schema, &order.apply(group)?)?);
        let columns = stream::iter(0..schema.fields().len()).map(Ok);
        let best = in_parallel(columns, width, move |index| best_encoding(&group, index));
        let best: Vec<_> = best.try_collect().await?;
        let chosen =
            schema.fields().iter().zip(best).fold(compact(COMPACT_LEVEL)?, |properties, (column, (encoding, _))| {
                with_encoding(properties, column.name(), encoding)
            });
        Self::new(schema, order, chosen.build())
    }

    pub fn encode(&self, group: &[RecordBatch]) -> Result<Vec<ArrowColumnChunk>> {
        encode(&self.factory, &stored(&self.schema, &self.order.apply(group)?)?)
    }
}

fn stored(schema: &SchemaRef, group: &[RecordBatch]) -> Result<Vec<RecordBatch>> {
    let mut conformer = Conformer::new(schema.clone());
    group.iter().map(|batch| conformer.conform(batch)).collect()
}

fn compact(level: i32) -> Result<WriterPropertiesBuilder> {
    Ok(properties(level)?.set_dictionary_page_size_limit(COMPACT_DICTIONARY_BYTES))
}

/// `None` stands for a dictionary.
fn with_encoding(
    properties: WriterPropertiesBuilder,
    column: &str,
    encoding: Option<Encoding>,
) -> WriterPropertiesBuilder {
    let Some(encoding) = encoding else { return properties };
    let path = ColumnPath::new(vec![column.to_owned()]);
    properties.set_column_dictionary_enabled(path.clone(), false).set_column_encoding(path, encoding)
}

/// The encoding for one column of `group`, and the bytes that it takes.
fn best_encoding(group: &[RecordBatch], index: usize) -> Result<(Option<Encoding>, usize)> {
    let column: Vec<_> = group.iter().map(|batch| batch.project(&[index])).try_collect()?;
    let (schema, rows) = (column[0].schema(), column.iter().map(RecordBatch::num_rows).sum::<usize>());
    let size = |encoding| -> Result<(Option<Encoding>, usize)> {
        let properties = with_encoding(compact(TRIAL_LEVEL)?, schema.field(0).name(), encoding).build();
        let chunks = encode(&writer(std::io::sink(), &schema, properties)?.1, &column)?;
        Ok((encoding, chunks.iter().map(|chunk| chunk.close().bytes_written as usize).sum()))
    };
    // BYTE_STREAM_SPLIT is left out, because Spark cannot read it.
    let others: &[Encoding] = match schema.field(0).data_type() {
        DataType::Utf8View | DataType::Binary => &[Encoding::PLAIN, Encoding::DELTA_BYTE_ARRAY],
        DataType::Decimal128(..=18, _) | DataType::Date32 | DataType::Timestamp(..) => {
            &[Encoding::PLAIN, Encoding::DELTA_BINARY_PACKED]
        }
        other if other.is_integer() => &[Encoding::PLAIN, Encoding::DELTA_BINARY_PACKED],
        other if other.is_numeric() => &[Encoding::PLAIN],
        _ => &[],
    };
    let dictionary = size(None)?;
    let to_beat = dictionary.1.saturating_sub(rows / ROWS_PER_BYTE_SAVED);
    let sizes: Vec<_> = others.iter().filter(|_| to_beat > 0).map(|encoding| size(Some(*encoding))).try_collect()?;
    Ok(sizes.into_iter().filter(|(_, bytes)| *bytes < to_beat).min_by_key(|(_, bytes)| *bytes).unwrap_or(dictionary))
}

impl Order {
    async fn by_trial(schema: &SchemaRef, key: &[String], group: &[RecordBatch], width: usize) -> Result<Self> {
        let mut order = Self { key: key.to_vec(), further: Vec::new() };
        // `dynamic` keeps the rows in their order.
        if key.is_empty() {
            return Ok(order);
        }
        // Consecutive rows keep their keys whole.
        let mut wanted = SAMPLE_VALUES.div_ceil(schema.fields().len());
        let sample = group.iter().map_while(|batch| {
            let rows = batch.num_rows().min(wanted);
            wanted -= rows;
            (rows > 0).then(|| batch.slice(0, rows))
        });
        let sample = concat(group[0].schema_ref(), &sample.collect_vec())?;
        let mut bytes = order.size(&sample, schema)?;
        while order.further.len() < MAX_FURTHER_KEYS {
            let (candidates, sample, schema) = (order.extensions(&sample, schema)?, sample.clone(), schema.clone());
            let sizes = in_parallel(stream::iter(candidates).map(Ok), width, move |order: Self| {
                Ok((order.size(&sample, &schema)?, order))
            });
            let best = sizes.try_collect::<Vec<_>>().await?.into_iter().min_by_key(|(bytes, _)| *bytes);
            // Sorting again takes time, so it must save a hundredth.
            let Some(better) = best.filter(|(fewer, _)| *fewer < bytes - bytes / 100) else { break };
            (bytes, order) = better;
        }
        Ok(order)
    }

    /// The orders with one more column, for those columns that split the keys least, and yet do split them.
    fn extensions(&self, sample: &RecordBatch, schema: &SchemaRef) -> Result<Vec<Self>> {
        let distinct = |order: &Self| -> Result<usize> {
            let keys = columns(sample, &[&order.key[..], &order.further[..]].concat())?;
            Ok(hash_rows(&keys, 0)?.into_iter().collect::<HashSet<_>>().len())
        };
        let now = distinct(self)?;
        let mut longer = Vec::new();
        for column in schema.fields().iter().filter(|column| !column.data_type().is_nested()) {
            let mut order = self.clone();
            order.further.push(column.name().clone());
            longer.extend(Some((distinct(&order)?, order)).filter(|(keys, _)| *keys > now));
        }
        Ok(longer.into_iter().sorted_by_key(|(keys, _)| *keys).take(MAX_CANDIDATES).map(|(_, order)| order).collect())
    }

    /// The bytes of the columns that this order can change.
    fn size(&self, sample: &RecordBatch, schema: &SchemaRef) -> Result<usize> {
        let sorted = stored(schema, &self.apply(std::slice::from_ref(sample))?)?;
        let changed = schema.fields().iter().positions(|column| !self.key.contains(column.name()));
        changed.map(|index| Ok(best_encoding(&sorted, index)?.1)).sum()
    }

    /// Rows that tie keep their order, which is by time.
    fn apply(&self, group: &[RecordBatch]) -> Result<Vec<RecordBatch>> {
        if self.further.is_empty() {
            return Ok(group.to_vec());
        }
        let fields = group[0].schema_ref().fields().iter().map(|column| (**column).clone());
        let schema = schema_of(fields.chain([field(KEY, &DataType::UInt32)]));
        let (mut changes, mut key) = (KeyChanges::new(&schema, &self.key)?, 0);
        let numbered = group.iter().map(|batch| {
            let mut starts = changes.starts(batch)?.into_iter().peekable();
            let keys = (0..batch.num_rows()).map(|row| {
                key += u32::from(starts.next_if_eq(&row).is_some());
                key
            });
            with_column(batch, &schema, KEY, Arc::new(UInt32Array::from_iter_values(keys)))
        });
        let keys =
            [KEY].into_iter().chain(self.further.iter().map(String::as_str)).map(SortKey::ascending).collect_vec();
        KeyEncoder::new(&schema, &keys)?.sort(&numbered.collect::<Result<Vec<_>>>()?, BATCH_ROWS, usize::MAX)
    }
}
