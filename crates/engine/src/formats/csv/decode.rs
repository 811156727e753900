//! Turns a chunk of CSV into batches: a block of records is split into fields, and then parsed a column at a time while
//! it is in the cache.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use anabranch_pipeline::Diagnostic;
use itertools::Itertools;

use super::CsvReader;
use super::records::{Record, Records, Syntax};
use crate::columns::batch_of;
use crate::error::Result;
use crate::formats::chunks::{Chunk, Text};
use crate::formats::shape::Node;
use crate::formats::values::Reading;
use crate::formats::{Decoded, Decoding, Fault, Morsel, Request, Shape};
use crate::report::counted;

/// The fields in a block, which with their text fit in the nearest cache.
const BLOCK_FIELDS: usize = 1024;
const MIN_BLOCK_ROWS: usize = 32;
/// A longer run of empty rows is data, wherever it stands.
const MAX_TRAILING_BYTES: usize = 32 << 20;

/// Where a file has the columns that are wanted.
pub(super) struct Layout {
    pub syntax: Syntax,
    pub width: usize,
    /// Each column's index in the source, and its position in the file.
    pub wanted: Vec<(usize, usize)>,
}

pub(super) struct CsvMorsel {
    pub reader: Arc<CsvReader>,
    pub layout: Arc<Layout>,
    pub request: Request,
    pub chunk: Chunk,
    pub warnings: Vec<Diagnostic>,
}

impl Layout {
    /// Where a chunk may end. Empty rows are left for the next one, which may show that they end the file.
    pub fn cut(&self, bytes: &[u8]) -> Option<usize> {
        self.syntax.last_boundary(bytes).map(|end| self.end_of_data(&bytes[..end]))
    }

    /// Drops the rows of bare delimiters that spreadsheets leave at the end of a file.
    pub fn trim(&self, mut chunk: Chunk) -> (Chunk, Option<Diagnostic>) {
        let end = if chunk.is_last { self.end_of_data(&chunk.bytes) } else { chunk.bytes.len() };
        let has_rows = chunk.bytes[end..].contains(&self.syntax.delimiter);
        chunk.bytes.truncate(end);
        (chunk, has_rows.then(|| Diagnostic::new("empty rows at the end of the file were skipped")))
    }

    fn end_of_data(&self, bytes: &[u8]) -> usize {
        let empty = bytes.iter().rev().take_while(|byte| [self.syntax.delimiter, b'\n', b'\r'].contains(byte)).count();
        if self.width == 1 || empty > MAX_TRAILING_BYTES {
            return bytes.len();
        }
        let content = bytes.len() - empty;
        match memchr::memchr2(b'\n', b'\r', &bytes[content..]).map(|at| content + at) {
            _ if content == 0 => 0,
            Some(line_break) => line_break + if bytes[line_break..].starts_with(b"\r\n") { 2 } else { 1 },
            None => bytes.len(),
        }
    }

    /// Reads the next block. A blank line is no record, unless it is the one field of a null.
    fn read_block(&self, records: &mut Records, text: &str, from: usize, most: usize) -> usize {
        let next = records.read(text, from, most.min(MIN_BLOCK_ROWS.max(BLOCK_FIELDS / self.width)), self.syntax);
        let is_blank = |record: &Record| record.fields.len() == 1 && text[record.bytes.clone()].trim().is_empty();
        if self.width > 1 {
            records.records.retain(|record| !is_blank(record));
        }
        next
    }

    fn is_whole(&self, record: &Record) -> bool {
        record.fields.len() == self.width && record.flaw.is_none()
    }

    /// Fills `cells` with one column of a block.
    #[inline]
    fn column<'a>(
        &self,
        reader: &CsvReader,
        records: &'a Records,
        text: &'a str,
        position: usize,
        cells: &mut Vec<Option<&'a str>>,
    ) {
        cells.resize(records.records.len(), None);
        for (cell, record) in cells.iter_mut().zip(&records.records) {
            *cell = if self.is_whole(record) { records.cell(text, record.fields.start + position) } else { None };
        }
        for null in &reader.options.null_values {
            cells
                .iter_mut()
                .filter(|cell| cell.is_some_and(|text| text.trim_ascii() == null))
                .for_each(|cell| *cell = None);
        }
    }

    /// Widens `shape` to hold the wanted columns of `text`, and counts its rows.
    pub fn observe(&self, reader: &CsvReader, text: &Text, shape: &mut Shape, is_past_sample: bool) -> usize {
        let (mut records, mut from, mut rows) = (Records::default(), 0, 0);
        while from < text.text.len() {
            from = self.read_block(&mut records, &text.text, from, usize::MAX);
            rows += records.records.len();
            let mut cells = Vec::new();
            for &(column, position) in &self.wanted {
                let Node::Value(guess) = &mut shape.columns[column] else { continue };
                self.column(reader, &records, &text.text, position, &mut cells);
                let rules = reader.rules(column, is_past_sample);
                cells.iter().flatten().dedup().for_each(|cell| guess.observe(cell, &rules, |_| true));
            }
        }
        rows
    }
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
            has_more.then(|| Ok(Decoded { warnings: std::mem::take(&mut warnings), ..decoder.next_batch()? }))
        }))
    }

    fn observe(self: Box<Self>, shape: &mut Shape) -> Result<()> {
        self.layout.observe(&self.reader, &self.chunk.into_text()?, shape, true);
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
    fn next_batch(&mut self) -> Result<Decoded> {
        let Self { reader, layout, text: Text { text, .. }, .. } = &*self;
        let wanted = self.request.batch_rows.min(self.left);
        // Every field takes a byte at least.
        let capacity = wanted.min((text.len() - self.from) / layout.width + 1);
        let mut builders =
            self.readings.iter().map(|reading| reading.builder(&reader.options.notation, capacity)).collect_vec();
        let (mut records, mut misfits, mut found) = (Records::default(), Vec::new(), BTreeMap::<usize, Found>::new());
        let (mut from, mut rows) = (self.from, 0);
        while rows < wanted && from < text.len() {
            from = layout.read_block(&mut records, text, from, wanted - rows);
            for (row, record) in records.records.iter().enumerate().filter(|(_, record)| !layout.is_whole(record)) {
                found.insert(rows + row, (record.bytes.clone(), None, self.malformed(record)));
            }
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
        (self.from, self.left) = (from, self.left - rows);
        Ok(Decoded { batch, faults, warnings: Vec::new() })
    }

    fn malformed(&self, record: &Record) -> Diagnostic {
        match record.flaw {
            Some(flaw) => Diagnostic::new(flaw).help("if quotes are plain text in this file, add `quote: none`"),
            None => Diagnostic::new(format!(
                "the row has {}, not {}",
                counted(record.fields.len() as u64, "field"),
                self.layout.width
            ))
            .help("check `delimiter` and `skip_rows`, or set bad rows aside with `on_error: reject`"),
        }
    }

    /// Starts the pass again if another reading of the column holds `cell` too.
    fn widen_for(&self, cell: &str, column: usize, reading: Reading, offset: usize) -> Result<()> {
        let place = || self.text.place(offset);
        self.reader.shape.widen_for(cell, column, reading, &self.reader.rules(column, true), |_| true, place)
    }
}
