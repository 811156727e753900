//! Sort keys as byte strings that compare as the keys do, and sorting by them.

mod packed;

use std::ops::Range;
use std::sync::Arc;

use anabranch_core::Result;
use anabranch_core::columns::{batch_of, column};
use anabranch_core::types::comparable;
use arrow::array::{ArrayRef, RecordBatch};
use arrow::compute::{SortOptions, interleave, is_null, partition};
use arrow::datatypes::{DataType, Schema};
use arrow::row::{OwnedRow, RowConverter, Rows, SortField};
use itertools::Itertools;

use crate::plan::SortKey;

/// How much of a key is searched for the bytes that tell rows apart.
const WINDOW: usize = 64;
/// The key's bytes that share a `u128` with the row's number.
const PREFIX: usize = 12;

pub struct KeyEncoder {
    keys: Vec<SortKey>,
    converter: RowConverter,
}

pub fn is_sortable(data_type: &DataType) -> bool {
    RowConverter::supports_fields(&[SortField::new(data_type.clone())])
}

impl KeyEncoder {
    pub fn new(schema: &Schema, keys: &[SortKey]) -> Result<Self> {
        let field = SortField::new_with_options;
        let mut fields = Vec::new();
        for SortKey { column, options } in keys {
            match schema.field_with_name(column)?.data_type().clone() {
                float if float.is_floating() => fields.push(field(DataType::Float64, *options)),
                // A null inside the value is the greatest, wherever a null in its place goes.
                nested if nested.is_nested() => fields.extend([
                    field(
                        DataType::Boolean,
                        SortOptions::new(options.nulls_first, false),
                    ),
                    field(nested, options.with_nulls_first(options.descending)),
                ]),
                other => fields.push(field(other, *options)),
            }
        }
        let converter = RowConverter::new(fields)?;
        Ok(Self {
            keys: keys.to_vec(),
            converter,
        })
    }

    pub fn encode(&self, batch: &RecordBatch) -> Result<Rows> {
        Ok(self.converter.convert_columns(&self.arrays(batch)?)?)
    }

    pub fn key(&self, batch: &RecordBatch, row: usize) -> Result<OwnedRow> {
        let arrays = self.arrays_of(batch, row..row + 1)?;
        Ok(self.converter.convert_columns(&arrays)?.row(0).owned())
    }

    fn arrays(&self, batch: &RecordBatch) -> Result<Vec<ArrayRef>> {
        self.arrays_of(batch, 0..batch.num_rows())
    }

    fn arrays_of(&self, batch: &RecordBatch, rows: Range<usize>) -> Result<Vec<ArrayRef>> {
        let mut arrays: Vec<ArrayRef> = Vec::new();
        for key in &self.keys {
            let values = column(batch, &key.column)?.slice(rows.start, rows.len());
            if values.data_type().is_nested() {
                arrays.push(Arc::new(is_null(&values)?));
            }
            arrays.push(comparable(&values)?);
        }
        Ok(arrays)
    }

    /// The first `limit` rows of `batches` in order, `chunk_rows` at a time. Ties keep their order.
    pub fn sort(
        &self,
        batches: &[RecordBatch],
        chunk_rows: usize,
        limit: usize,
    ) -> Result<Vec<RecordBatch>> {
        let Some(first) = batches.first() else {
            return Ok(Vec::new());
        };
        let rows = batches.iter().map(RecordBatch::num_rows).sum();
        let order = self.order(batches, rows)?;
        let mut places = Vec::with_capacity(rows);
        for (index, batch) in (0_u32..).zip(batches) {
            places.extend((0..batch.num_rows() as u32).map(|row| (index, row)));
        }

        let place = |&row: &u32| {
            (
                places[row as usize].0 as usize,
                places[row as usize].1 as usize,
            )
        };
        let chunks = order[..rows.min(limit)]
            .chunks(chunk_rows)
            .map(|rows| rows.iter().map(place).collect_vec());
        let chunks = chunks.collect_vec();
        // One column at a time stays in the cache while its rows are picked.
        let mut sorted = vec![Vec::new(); chunks.len()];
        for index in 0..first.num_columns() {
            let arrays = batches
                .iter()
                .map(|batch| batch.column(index).as_ref())
                .collect_vec();
            for (columns, chunk) in sorted.iter_mut().zip(&chunks) {
                columns.push(interleave(&arrays, chunk)?);
            }
        }
        sorted
            .into_iter()
            .zip(&chunks)
            .map(|(columns, chunk)| batch_of(first.schema_ref(), columns, chunk.len()))
            .collect()
    }

    fn order(&self, batches: &[RecordBatch], rows: usize) -> Result<Vec<u32>> {
        if let Some(order) = packed::order_of(&self.keys, batches, rows)? {
            return Ok(order);
        }
        let mut keys = self.converter.empty_rows(rows, 0);
        batches.iter().try_for_each(|batch| {
            Result::<_>::Ok(self.converter.append(&mut keys, &self.arrays(batch)?)?)
        })?;
        Ok(order_of(&keys))
    }
}

/// Finds where a key changes, in batches that follow one another.
pub struct KeyChanges {
    encoder: KeyEncoder,
    last: Option<OwnedRow>,
}

impl KeyChanges {
    pub fn new(schema: &Schema, keys: &[String]) -> Result<Self> {
        Ok(Self {
            encoder: KeyEncoder::new(schema, &keys.iter().map(SortKey::ascending).collect_vec())?,
            last: None,
        })
    }

    /// The rows whose key differs from that of the row before, if there is one. `batch` must have
    /// rows.
    pub fn starts(&mut self, batch: &RecordBatch) -> Result<Vec<usize>> {
        if self.encoder.keys.is_empty() {
            return Ok(Vec::new());
        }
        let before = self
            .last
            .replace(self.encoder.key(batch, batch.num_rows() - 1)?);
        let first = (before != Some(self.encoder.key(batch, 0)?)).then_some(0);
        let others = partition(&self.encoder.arrays(batch)?)?
            .ranges()
            .into_iter()
            .skip(1)
            .map(|rows| rows.start);
        Ok(first.into_iter().chain(others).collect())
    }

    /// `batch` cut wherever the key changes.
    pub fn stretches(&mut self, batch: &RecordBatch) -> Result<Vec<RecordBatch>> {
        let edges = [0]
            .into_iter()
            .chain(self.starts(batch)?)
            .chain([batch.num_rows()])
            .dedup();
        Ok(edges
            .tuple_windows()
            .map(|(start, end)| batch.slice(start, end - start))
            .collect())
    }
}

/// The rows' numbers in the order of their keys.
///
/// Most bytes of an encoded key are the same in every row: null markers, padding, the high bytes of
/// numbers. The first twelve that differ, with the row's number below them, make an integer that
/// sorts with no indirection. Only rows that tie on those need their keys compared.
fn order_of(keys: &Rows) -> Vec<u32> {
    let window = |row: usize| {
        let key = keys.row(row).data();
        let mut window = [0; WINDOW];
        window[..key.len().min(WINDOW)].copy_from_slice(&key[..key.len().min(WINDOW)]);
        window
    };
    let mut all = [u8::MAX; WINDOW];
    let mut any = [0; WINDOW];
    for key in (0..keys.num_rows()).map(window) {
        for at in 0..WINDOW {
            (all[at], any[at]) = (all[at] & key[at], any[at] | key[at]);
        }
    }
    let varying = (0..WINDOW).filter(|&at| all[at] != any[at]).collect_vec();
    let packed = keys.iter().zip(0_u32..).map(|(key, row)| {
        let bytes = varying
            .iter()
            .take(PREFIX)
            .map(|&at| key.data().get(at).copied().unwrap_or(0));
        bytes.fold(0, |prefix, byte| prefix << 8 | u128::from(byte)) << 32 | u128::from(row)
    });
    let mut packed = packed.collect_vec();
    // The stable sort merges the sorted stretches that it finds.
    packed.sort();
    if varying.len() > PREFIX || keys.lengths().any(|length| length > WINDOW) {
        for ties in packed.chunk_by_mut(|a, b| a >> 32 == b >> 32) {
            ties.sort_by_key(|&entry| keys.row(entry as u32 as usize));
        }
    }
    packed.into_iter().map(|entry| entry as u32).collect()
}
