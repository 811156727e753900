//! Sort keys as byte strings that compare as the keys do, and sorting by them.

mod encoded;
mod order;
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

pub(super) use self::packed::coarse_order;
use crate::plan::SortKey;

pub struct KeyEncoder {
    keys: Vec<SortKey>,
    converter: RowConverter,
}

pub fn is_sortable(data_type: &DataType) -> bool {
    RowConverter::supports_fields(&[SortField::new(data_type.clone())])
}

/// How Arrow's rows hold one key.
fn fields_of(data_type: &DataType, options: SortOptions) -> Vec<SortField> {
    let field = SortField::new_with_options;
    match data_type {
        float if float.is_floating() => vec![field(DataType::Float64, options)],
        // A null inside the value is the greatest, wherever a null in its place goes.
        nested if nested.is_nested() => vec![
            field(
                DataType::Boolean,
                SortOptions::new(options.nulls_first, false),
            ),
            field(nested.clone(), options.with_nulls_first(options.descending)),
        ],
        other => vec![field(other.clone(), options)],
    }
}

/// The arrays for the [`fields_of`] one key.
fn arrays_of(values: &ArrayRef) -> Result<Vec<ArrayRef>> {
    let mut arrays: Vec<ArrayRef> = Vec::new();
    if values.data_type().is_nested() {
        arrays.push(Arc::new(is_null(values)?));
    }
    arrays.push(comparable(values)?);
    Ok(arrays)
}

impl KeyEncoder {
    pub fn new(schema: &Schema, keys: &[SortKey]) -> Result<Self> {
        let mut fields = Vec::new();
        for SortKey { column, options } in keys {
            fields.extend(fields_of(
                schema.field_with_name(column)?.data_type(),
                *options,
            ));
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
        let arrays = self.arrays_in(batch, row..row + 1)?;
        Ok(self.converter.convert_columns(&arrays)?.row(0).owned())
    }

    fn arrays(&self, batch: &RecordBatch) -> Result<Vec<ArrayRef>> {
        self.arrays_in(batch, 0..batch.num_rows())
    }

    fn arrays_in(&self, batch: &RecordBatch, rows: Range<usize>) -> Result<Vec<ArrayRef>> {
        let mut arrays: Vec<ArrayRef> = Vec::new();
        for key in &self.keys {
            let values = column(batch, &key.column)?.slice(rows.start, rows.len());
            arrays.extend(arrays_of(&values)?);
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
        let order = self.order(batches)?;
        let places = order::places_in(batches);
        let place = |&row: &u32| {
            (
                places[row as usize].0 as usize,
                places[row as usize].1 as usize,
            )
        };
        let chunks = order[..order.len().min(limit)]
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

    /// The numbers of the rows of `batches` in order. Ties keep their order.
    pub fn order(&self, batches: &[RecordBatch]) -> Result<Vec<u32>> {
        order::order_of(&self.keys, batches)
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
