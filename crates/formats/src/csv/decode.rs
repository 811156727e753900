//! Turns a chunk of text into batches: a block of records is split into fields, and then parsed a
//! column at a time while it is in the cache.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use anabranch_core::wording::counted;
use anabranch_core::{Error, Result};
use anabranch_pipeline::Diagnostic;
use itertools::Itertools;

use super::layout::{Ending, Layout};
use super::records::{Record, Records};
use crate::files::chunks::{Text, TextChunk};
use crate::format::grid::{ColumnReader, TableReading};
use crate::format::reader::{Decoded, Decoding, Fault, MAX_COLUMNS, Morsel};
use crate::guesses::ending::note_empty_rows;
use crate::inference::Shape;

pub(super) struct CsvMorsel {
    pub reading: Arc<TableReading>,
    pub layout: Arc<Layout>,
    pub chunk: TextChunk,
    pub ending: Ending,
}

impl Morsel for CsvMorsel {
    fn decode(self: Box<Self>, rows: usize) -> Decoding {
        let Self {
            reading,
            layout,
            chunk,
            mut ending,
        } = *self;
        let text = match chunk.into_text() {
            Ok(text) => text,
            Err(error) => return Box::new(std::iter::once(Err(error))),
        };
        let mut warnings = std::mem::take(&mut ending.warnings);
        let mut decoder = Decoder {
            reading,
            layout,
            text,
            ending,
            from: 0,
            left: rows,
        };
        Box::new(std::iter::from_fn(move || {
            let has_more =
                decoder.left > 0 && decoder.from < decoder.text.text.len() || !warnings.is_empty();
            has_more.then(|| {
                decoder
                    .next_batch(std::mem::take(&mut warnings))
                    .map_err(|error| decoder.widen_further(error))
            })
        }))
    }

    fn observe(self: Box<Self>, shape: &mut Shape) -> Result<()> {
        let text = self.chunk.into_text()?.text;
        self.layout.observe(
            &self.reading.grid,
            &self.reading.slots,
            self.ending.data(&text),
            usize::MAX,
            shape,
            true,
        );
        Ok(())
    }
}

struct Decoder {
    reading: Arc<TableReading>,
    layout: Arc<Layout>,
    text: Text,
    ending: Ending,
    from: usize,
    /// The rows that are still wanted.
    left: usize,
}

/// A row's first fault: the row's bytes, the column, and the error.
type Found<'a> = (Range<usize>, Option<&'a str>, Diagnostic);

impl Decoder {
    fn next_batch(&mut self, mut warnings: Vec<Diagnostic>) -> Result<Decoded> {
        let Self {
            reading,
            layout,
            text: Text { text, .. },
            ..
        } = &*self;
        let options = &reading.grid.options;
        let wanted = reading.request.batch_rows.min(self.left);
        // Every field takes a byte at least.
        let capacity = wanted.min((text.len() - self.from) / layout.width() + 1);
        let columns = reading.slots.iter().map(|&slot| {
            ColumnReader::new(
                &reading.grid,
                slot,
                layout.spelling(slot.position, options),
                capacity,
            )
        });
        let mut columns = columns.collect_vec();
        let mut records = Records::default();
        let mut misfits = Vec::new();
        let mut found = BTreeMap::<usize, Found<'_>>::new();
        let mut from = self.from;
        let mut rows = 0;
        let mut has_empty_rows = false;
        let data_end = self.ending.data(text).len();
        while rows < wanted && from < text.len() {
            from = layout.read_block(&mut records, text, from, wanted - rows);
            let is_bad =
                |record: &Record| !layout.is_whole(record) || record.bytes.start >= data_end;
            for (row, record) in records
                .records
                .iter()
                .enumerate()
                .filter(|(_, record)| is_bad(record))
            {
                found.insert(
                    rows + row,
                    (record.bytes.clone(), None, self.malformed(record)),
                );
            }
            has_empty_rows |= layout.width() > 1
                && records
                    .records
                    .iter()
                    .any(|record| self.is_empty_within(record));
            let mut cells = Vec::with_capacity(records.records.len());
            for column in &mut columns {
                layout.column(options, &records, text, column.slot.position, &mut cells);
                column.extend(&cells, &mut misfits)?;
                for row in misfits
                    .drain(..)
                    .filter(|&row| !is_bad(&records.records[row]))
                {
                    let bytes = records.records[row].bytes.clone();
                    let refusal = column.refusal(
                        cells[row].unwrap_or_default(),
                        |_| true,
                        || self.text.place(bytes.start),
                    )?;
                    found
                        .entry(rows + row)
                        .or_insert((bytes, Some(column.name()), refusal));
                }
            }
            rows += records.records.len();
        }
        let batch = reading.batch(
            columns
                .into_iter()
                .map(ColumnReader::finish)
                .try_collect()?,
            rows,
        )?;
        let faults = {
            let mut line_at = self.text.lines();
            let fault = |(row, (bytes, column, error)): (usize, Found<'_>)| Fault {
                row,
                line: line_at(bytes.start),
                column: column.map(str::to_owned),
                error,
                raw: text[bytes].to_owned(),
            };
            found.into_iter().map(fault).collect()
        };
        warnings.extend(
            has_empty_rows
                .then(|| note_empty_rows("between others", false, options))
                .flatten(),
        );
        (self.from, self.left) = (from, self.left - rows);
        Ok(Decoded {
            batch,
            faults,
            warnings,
        })
    }

    /// Whether it is a row of bare delimiters with others below it.
    fn is_empty_within(&self, record: &Record) -> bool {
        let is_followed = || {
            !self.text.is_last || self.text.text[record.bytes.end..].contains(char::is_alphanumeric)
        };
        self.layout.is_empty(record) && is_followed()
    }

    fn malformed(&self, record: &Record) -> Diagnostic {
        match (&self.ending.doubt, record.flaw) {
            (Some((start, doubt)), _) if record.bytes.start >= *start => doubt.clone(),
            (_, Some(flaw)) => flaw.refusal(),
            _ if record.fields.len() > MAX_COLUMNS => Diagnostic::new("the row has more than 16,384 fields"),
            _ => Diagnostic::new(format!(
                "the row has {}, not {}",
                counted(record.fields.len() as u64, "field"),
                self.layout.width()
            ))
            .help("check `delimiter`, `skip_rows` and `skip_footer`, or set bad rows aside with `on_error: reject`"),
        }
    }

    fn widen_further(&self, error: Error) -> Error {
        Shape::widen_further(error, |shape| {
            let rest = self
                .ending
                .data(&self.text.text)
                .get(self.from..)
                .unwrap_or_default();
            self.layout.observe(
                &self.reading.grid,
                &self.reading.slots,
                rest,
                self.left,
                shape,
                true,
            );
            Ok(())
        })
    }
}
