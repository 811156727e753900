//! How a row group is encoded: by rule of thumb for a write, and by trial for a compaction.
//!
//! Each row group has its own trial, because one with a few heavy keys wants other choices than one
//! with many light ones. The trial first looks for columns to sort by within each key, and then for
//! each column's encoding. It works on a sample, but for dictionaries: whether one pays depends on
//! how many rows share it.

use std::collections::HashSet;
use std::sync::Arc;

use anabranch_core::Result;
use anabranch_core::batches::concat;
use anabranch_core::columns::{columns, schema_of, with_column};
use anabranch_core::types::field;
use anabranch_engine::exchange::hash_rows;
use anabranch_engine::operators::keys::{KeyChanges, KeyEncoder};
use anabranch_engine::plan::SortKey;
use anabranch_formats::parquet::encode::{self, ColumnChunk, PAGE_ROWS};
use arrow::array::{ArrayRef, RecordBatch, UInt32Array};
use arrow::datatypes::DataType;
use itertools::Itertools;
use parquet::basic::{Compression, Encoding, ZstdLevel};

const QUICK_LEVEL: i32 = 1;
/// Above this, zstd searches a page by a tree, which takes several times as long.
const COMPACT_LEVEL: i32 = 10;
const BATCH_ROWS: usize = 8192;
const COMPACT_DICTIONARY_BYTES: usize = 8 << 20;
/// A sample is so many stretches of consecutive rows.
const SAMPLE_STRETCHES: usize = 4;
/// Orders are compared on an eighth of the rows, if that is not below the first of these, up to the
/// second.
const ORDER_SAMPLE_ROWS: (usize, usize) = (1024, 8192);
const MAX_FURTHER_KEYS: usize = 2;
const MAX_CANDIDATES: usize = 6;
/// A dictionary is the quickest to read, so another encoding must save a byte in so many rows.
const ROWS_PER_BYTE_SAVED: usize = 64;
/// The hidden column that numbers the keys of a row group.
const KEY: &str = "\0key";

type Chunks = Vec<ColumnChunk>;

fn zstd(level: i32) -> Result<Compression> {
    Ok(Compression::ZSTD(ZstdLevel::try_new(level)?))
}

pub(super) fn encode_row_group(group: &[RecordBatch]) -> Result<Chunks> {
    Ok(encode::encode_row_group(group, zstd(QUICK_LEVEL)?)?)
}

/// `group` is sorted by `key`. With none, its rows keep their order.
pub(super) fn by_trial(group: &[RecordBatch], key: &[String]) -> Result<Chunks> {
    let group = sorted_within(group, key, &further_keys(group, key)?)?;
    let sample = [sample(&group, PAGE_ROWS)?];
    let rows = rows_of(&group);
    let mut chunks = Vec::new();
    for index in 0..sample[0].num_columns() {
        let mut best = encode_column(&group, index, None, COMPACT_LEVEL)?;
        let to_beat = bytes_of(&best).saturating_sub(rows / ROWS_PER_BYTE_SAVED);
        let mut estimates = Vec::new();
        for &encoding in other_encodings(sample[0].column(index))
            .iter()
            .filter(|_| to_beat > 0)
        {
            let bytes = bytes_of(&encode_column(
                &sample,
                index,
                Some(encoding),
                COMPACT_LEVEL,
            )?);
            estimates.push((bytes * rows / rows_of(&sample), encoding));
        }
        if let Some((_, encoding)) = estimates
            .into_iter()
            .min()
            .filter(|(bytes, _)| *bytes < to_beat)
        {
            best = std::cmp::min_by_key(
                best,
                encode_column(&group, index, Some(encoding), COMPACT_LEVEL)?,
                bytes_of,
            );
        }
        chunks.extend(best);
    }
    Ok(chunks)
}

/// The encodings to try beside a dictionary. BYTE_STREAM_SPLIT is left out, because many of Delta's
/// readers lack it.
fn other_encodings(values: &ArrayRef) -> &'static [Encoding] {
    let whole_numbers = &[Encoding::PLAIN, Encoding::DELTA_BINARY_PACKED];
    match values.data_type() {
        DataType::Utf8View | DataType::Binary => &[Encoding::PLAIN, Encoding::DELTA_BYTE_ARRAY],
        DataType::Decimal128(..=18, _) | DataType::Date32 | DataType::Timestamp(..) => {
            whole_numbers
        }
        other if other.is_integer() => whole_numbers,
        other if other.is_numeric() => &[Encoding::PLAIN],
        _ => &[],
    }
}

/// `None` stands for a dictionary.
fn encode_column(
    group: &[RecordBatch],
    index: usize,
    encoding: Option<Encoding>,
    level: i32,
) -> Result<Chunks> {
    let properties = encode::properties(zstd(level)?);
    let properties = match encoding {
        Some(encoding) => properties
            .set_dictionary_enabled(false)
            .set_encoding(encoding),
        None => properties.set_dictionary_page_size_limit(COMPACT_DICTIONARY_BYTES),
    };
    Ok(encode::column_with(group, index, properties.build())?)
}

fn bytes_of(chunks: &Chunks) -> usize {
    chunks.iter().map(ColumnChunk::bytes).sum()
}

fn rows_of(group: &[RecordBatch]) -> usize {
    group.iter().map(RecordBatch::num_rows).sum()
}

/// About `rows` of the group's rows, in stretches that are evenly apart.
fn sample(group: &[RecordBatch], rows: usize) -> Result<RecordBatch> {
    let stride = rows_of(group).div_ceil(SAMPLE_STRETCHES);
    let length = rows.div_ceil(SAMPLE_STRETCHES);
    let mut pieces = Vec::new();
    let mut first = 0;
    for batch in group {
        for start in (0..SAMPLE_STRETCHES).map(|stretch| stretch * stride) {
            let from = start.max(first);
            let to = (start + length.min(stride)).min(first + batch.num_rows());
            pieces.extend((from < to).then(|| batch.slice(from - first, to - from)));
        }
        first += batch.num_rows();
    }
    concat(group[0].schema_ref(), &pieces)
}

pub(super) fn distinct(keys: &[ArrayRef]) -> Result<usize> {
    Ok(hash_rows(keys, 0)?
        .into_iter()
        .collect::<HashSet<_>>()
        .len())
}

/// The columns by which it pays to sort the rows of each key. One that goes with others turns those
/// into runs too.
fn further_keys(group: &[RecordBatch], key: &[String]) -> Result<Vec<String>> {
    let rows = rows_of(group);
    let mut further = Vec::new();
    if key.is_empty() || rows / 8 < ORDER_SAMPLE_ROWS.0 {
        return Ok(further);
    }
    let sample = sample(group, (rows / 8).min(ORDER_SAMPLE_ROWS.1))?;
    let keys_with = |further: &[String]| distinct(&columns(&sample, &[key, further].concat())?);
    // The columns that vary within a key: how much, and the bytes that the sample's rows take at
    // most.
    let keys = keys_with(&[])?;
    let mut varying = Vec::new();
    for (index, column) in sample.schema_ref().fields().iter().enumerate() {
        let split = keys_with(std::slice::from_ref(column.name()))?;
        if split > keys {
            // Values that hardly repeat in the sample may in the group, and their dictionary suits
            // any order.
            let is_diverse = distinct(&sample.columns()[index..=index])? > sample.num_rows() / 2;
            let whole = is_diverse
                .then(|| encode_column(group, index, None, QUICK_LEVEL))
                .transpose()?;
            varying.push((
                split,
                index,
                whole.map_or(usize::MAX, |whole| {
                    bytes_of(&whole) * sample.num_rows() / rows
                }),
            ));
        }
    }
    let size = |further: &[String]| {
        let sorted = sorted_within(std::slice::from_ref(&sample), key, further)?;
        let mut total = 0;
        for &(_, index, mut least) in &varying {
            for encoding in other_encodings(sample.column(index))
                .iter()
                .copied()
                .map(Some)
                .chain([None])
            {
                least = least.min(bytes_of(&encode_column(
                    &sorted,
                    index,
                    encoding,
                    QUICK_LEVEL,
                )?));
            }
            total += least;
        }
        Result::<_>::Ok(total)
    };
    let candidates = varying
        .iter()
        .sorted()
        .take(MAX_CANDIDATES)
        .map(|(_, index, _)| sample.schema_ref().field(*index).name());
    let candidates = candidates.collect_vec();
    let mut bytes = size(&further)?;
    while further.len() < MAX_FURTHER_KEYS {
        let longer = candidates
            .iter()
            .filter(|name| !further.contains(name))
            .map(|&name| [&further[..], std::slice::from_ref(name)].concat());
        let best = longer
            .map(|longer| Ok((size(&longer)?, longer)))
            .collect::<Result<Vec<_>>>()?
            .into_iter()
            .min();
        // Sorting again takes time, so it must save a hundredth.
        let Some(better) = best.filter(|(fewer, _)| *fewer < bytes - bytes / 100) else {
            break;
        };
        (bytes, further) = better;
    }
    Ok(further)
}

/// Sorts the rows of each `key` by `further`. Those that tie keep their order, which is by time.
fn sorted_within(
    group: &[RecordBatch],
    key: &[String],
    further: &[String],
) -> Result<Vec<RecordBatch>> {
    if further.is_empty() {
        return Ok(group.to_vec());
    }
    let stored = group[0].schema_ref();
    let schema = schema_of(
        stored
            .fields()
            .iter()
            .map(|column| (**column).clone())
            .chain([field(KEY, &DataType::UInt32)]),
    );
    let mut changes = KeyChanges::new(stored, key)?;
    let mut number = 0;
    let numbered = group.iter().map(|batch| {
        let mut starts = changes.starts(batch)?.into_iter().peekable();
        let numbers = (0..batch.num_rows()).map(|row| {
            number += u32::from(starts.next_if_eq(&row).is_some());
            number
        });
        with_column(
            batch,
            &schema,
            KEY,
            Arc::new(UInt32Array::from_iter_values(numbers)),
        )
    });
    let keys = [KEY]
        .into_iter()
        .chain(further.iter().map(String::as_str))
        .map(SortKey::ascending)
        .collect_vec();
    let mut sorted = KeyEncoder::new(&schema, &keys)?.sort(
        &numbered.collect::<Result<Vec<_>>>()?,
        BATCH_ROWS,
        usize::MAX,
    )?;
    sorted
        .iter_mut()
        .for_each(|batch| drop(batch.remove_column(stored.fields().len())));
    Ok(sorted)
}
