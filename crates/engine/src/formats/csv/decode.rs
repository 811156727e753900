//! Turns a chunk of CSV into batches: a block of records is split into fields, and then parsed a column at a time while
//! it is in the cache.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use anabranch_pipeline::Diagnostic;
use itertools::Itertools;

use super::CsvReader;
use super::layout::Layout;
use super::records::{Record, Records};
use crate::columns::batch_of;
use crate::error::{Error, Result};
use crate::formats::chunks::{Chunk, Text};
use crate::formats::values::Reading;
use crate::formats::{Decoded, Decoding, Fault, MAX_COLUMNS, Morsel, Request, Shape, header};
use crate::words::counted;

pub(super) struct CsvMorsel {
    pub reader: Arc<CsvReader>,
    pub layout: Arc<Layout>,
    pub request: Request,
    pub chunk: Chunk,
    pub warnings: Vec<Diagnostic>,
}

impl Morsel for CsvMorsel {
    fn decode(self: Box<Self>, rows: usize) -> Decoding {
        let Self { reader, layout, request, chunk, mut warnings } = *self;
        let text = match chunk.into_text() {
            Ok(text) => text,
            Err(error) => return Box::new(std::iter::once(Err(error))),
        };
        let readings = layout
            .wanted
            .iter()
            .map(|&(column, _)| reader.shape.guess(column).reading(&reader.rules(column, true)))
            .collect();
        let mut decoder = Decoder { reader, layout, request, readings, text, from: 0, left: rows };
        Box::new(std::iter::from_fn(move || {
            let has_more = decoder.left > 0 && decoder.from < decoder.text.text.len() || !warnings.is_empty();
            has_more.then(|| {
                decoder.next_batch(std::mem::take(&mut warnings)).map_err(|error| decoder.widen_further(error))
            })
        }))
    }

    fn observe(self: Box<Self>, shape: &mut Shape) -> Result<()> {
        self.layout.observe(&self.reader, &self.chunk.into_text()?.text, usize::MAX, shape, true);
        Ok(())
    }
}

struct Decoder {
    reader: Arc<CsvReader>,
    layout: Arc<Layout>,
    request: Request,
    readings: Vec<Reading>,
    text: Text,
    from: usize,
    /// The rows that are still wanted.
    left: usize,
}

/// A row's first fault: the row's bytes, the column, and the error.
type Found = (Range<usize>, Option<usize>, Diagnostic);

impl Decoder {
    fn next_batch(&mut self, mut warnings: Vec<Diagnostic>) -> Result<Decoded> {
        let Self { reader, layout, text: Text { text, .. }, .. } = &*self;
        let wanted = self.request.batch_rows.min(self.left);
        // Every field takes a byte at least.
        let capacity = wanted.min((text.len() - self.from) / layout.width + 1);
        let mut builders =
            self.readings.iter().map(|reading| reading.builder(&reader.options.notation, capacity)).collect_vec();
        let (mut records, mut misfits, mut found) = (Records::default(), Vec::new(), BTreeMap::<usize, Found>::new());
        let (mut from, mut rows, mut has_empty_rows) = (self.from, 0, false);
        while rows < wanted && from < text.len() {
            from = layout.read_block(&mut records, text, from, wanted - rows);
            for (row, record) in records.records.iter().enumerate().filter(|(_, record)| !layout.is_whole(record)) {
                found.insert(rows + row, (record.bytes.clone(), None, self.malformed(record)));
            }
            has_empty_rows |= layout.width > 1 && records.records.iter().any(|record| layout.is_empty(record));
            let mut cells = Vec::with_capacity(records.records.len());
            for ((builder, reading), &(column, position)) in builders.iter_mut().zip(&self.readings).zip(&layout.wanted)
            {
                layout.column(reader, &records, text, position, &mut cells);
                builder.extend(&cells, &mut misfits);
                for row in misfits.drain(..) {
                    let (cell, bytes) = (cells[row].unwrap_or_default(), records.records[row].bytes.clone());
                    self.widen_for(cell, column, *reading, bytes.start)?;
                    found.entry(rows + row).or_insert_with(|| (bytes, Some(column), reading.refusal(cell)));
                }
            }
            rows += records.records.len();
        }
        let batch =
            batch_of(&self.request.columns, builders.into_iter().map(|builder| builder.finish()).collect(), rows)?;
        let faults = {
            let mut line_at = self.text.lines();
            let name = |column: usize| Some(reader.shape.columns.get_index(column)?.0.clone());
            let fault = |(row, (bytes, column, error)): (usize, Found)| Fault {
                row,
                line: line_at(bytes.start),
                column: column.and_then(name),
                error,
                raw: text[bytes].to_owned(),
            };
            found.into_iter().map(fault).collect()
        };
        warnings.extend(has_empty_rows.then(|| header::empty_rows("between others", false, &reader.options)).flatten());
        (self.from, self.left) = (from, self.left - rows);
        Ok(Decoded { batch, faults, warnings })
    }

    fn malformed(&self, record: &Record) -> Diagnostic {
        match record.flaw {
            Some(flaw) => Diagnostic::new(flaw).help("if quotes are plain text in this file, add `quote: none`"),
            None if record.fields.len() > MAX_COLUMNS => Diagnostic::new("the row has more than 16,384 fields"),
            None => Diagnostic::new(format!(
                "the row has {}, not {}",
                counted(record.fields.len() as u64, "field"),
                self.layout.width
            ))
            .help("check `delimiter`, `skip_rows` and `skip_footer`, or set bad rows aside with `on_error: reject`"),
        }
    }

    fn widen_further(&self, error: Error) -> Error {
        Shape::widen_further(error, |shape| {
            self.layout.observe(&self.reader, &self.text.text[self.from..], self.left, shape, true);
            Ok(())
        })
    }

    /// Starts the pass again if another reading of the column holds `cell` too.
    fn widen_for(&self, cell: &str, column: usize, reading: Reading, offset: usize) -> Result<()> {
        let place = || self.text.place(offset);
        self.reader.shape.widen_for(cell, column, reading, &self.reader.rules(column, true), |_| true, place)
    }
}
