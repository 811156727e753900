//! Where a CSV file has its data: which of its rows count, and which field is which column.

use anabranch_pipeline::Diagnostic;
use itertools::Itertools;

use super::CsvReader;
use super::dialect::Dialect;
use super::records::{Record, Records, Syntax};
use crate::formats::chunks::{Chunk, line_ends};
use crate::formats::shape::Node;
use crate::formats::{ReadOptions, Shape, header};

/// The fields in a block, which with their text fit in the nearest cache.
const BLOCK_FIELDS: usize = 2048;
const MIN_BLOCK_ROWS: usize = 32;
/// A longer run of empty rows is data, wherever it stands.
const MAX_TRAILING_BYTES: usize = 32 << 20;

pub(super) struct Layout {
    syntax: Syntax,
    pub width: usize,
    /// Each column's index in the source, and its position in the file.
    pub wanted: Vec<(usize, usize)>,
    /// Whether a row may have any number of fields.
    is_ragged: bool,
    is_spaced: bool,
    footer_lines: usize,
    skipped: EmptyRows,
}

/// Some of the rows that have no value.
#[derive(Clone, Copy, PartialEq)]
enum EmptyRows {
    None,
    AtTheEnd,
    All,
}

impl Layout {
    pub fn new(dialect: &Dialect, wanted: Vec<(usize, usize)>, options: &ReadOptions) -> Self {
        let width = dialect.names.len();
        let skipped = match options.skip_empty_rows {
            Some(true) => EmptyRows::All,
            // Spreadsheets pad a table, but a blank line is how a program writes a single null.
            None if width > 1 || dialect.title_lines.is_some() => EmptyRows::AtTheEnd,
            _ => EmptyRows::None,
        };
        let footer_lines = options.skip_footer.unwrap_or(0);
        let (is_ragged, is_spaced) = (options.match_by.is_some(), dialect.is_spaced);
        Self { syntax: dialect.syntax, width, wanted, is_ragged, is_spaced, footer_lines, skipped }
    }

    /// Where a chunk may end. What could be padding or a footer is left for the next one, which may end the file.
    pub fn cut(&self, bytes: &[u8]) -> Option<usize> {
        let end = self.end_of_data(&bytes[..self.syntax.last_boundary(bytes)?]);
        // The line above a footer may end inside quotes. The footer's first byte shows that a CR before it is whole.
        if self.footer_lines == 0 {
            Some(end)
        } else {
            self.syntax.last_boundary(&bytes[..bytes.len().min(end + 1)]).filter(|cut| *cut <= end)
        }
    }

    /// Drops what follows the data from a file's last chunk, and warns of what the user may not expect there.
    pub fn trim(&self, chunk: &mut Chunk, options: &ReadOptions) -> Vec<Diagnostic> {
        if !chunk.is_last {
            return Vec::new();
        }
        let (bytes, content) = (&chunk.bytes, self.before_empty_rows(&chunk.bytes));
        let are_skipped = self.skipped != EmptyRows::None;
        // Among several columns, a blank line is no row.
        let has_empty_rows = bytes[content..].iter().any(|byte| self.width == 1 || *byte == self.syntax.delimiter);
        let empty_rows = header::empty_rows("at the end of the file", are_skipped, options).filter(|_| has_empty_rows);
        let last_line = String::from_utf8_lossy(&bytes[before_lines(&bytes[..content], 1)..content]);
        let mut cells = last_line.split(char::from(self.syntax.delimiter)).map(|cell| cell.trim().trim_matches('"'));
        let totals = cells.find(|cell| !cell.is_empty()).and_then(|label| header::totals(label, options));
        chunk.bytes.truncate(self.end_of_data(bytes));
        empty_rows.into_iter().chain(totals.filter(|_| self.width > 1)).collect()
    }

    fn end_of_data(&self, bytes: &[u8]) -> usize {
        let footer = match self.footer_lines {
            0 => bytes.len(),
            lines => before_lines(&bytes[..self.before_empty_rows(bytes)], lines),
        };
        if self.skipped == EmptyRows::None { footer } else { self.before_empty_rows(&bytes[..footer]) }
    }

    fn before_empty_rows(&self, bytes: &[u8]) -> usize {
        let is_padding =
            |byte: &&u8| matches!(byte, b'\n' | b'\r') || self.width > 1 && **byte == self.syntax.delimiter;
        match bytes.len() - bytes.iter().rev().take_while(is_padding).count() {
            content if bytes.len() - content > MAX_TRAILING_BYTES => bytes.len(),
            0 => 0,
            content => line_ends(&bytes[content..]).next().map_or(bytes.len(), |end| content + end),
        }
    }

    /// Reads the next block. A blank line is no record, unless it is the one field of a null.
    pub fn read_block(&self, records: &mut Records, text: &str, from: usize, most: usize) -> usize {
        let count = most.min(MIN_BLOCK_ROWS.max(BLOCK_FIELDS / self.width));
        if self.width > 1
            && let Some(next) = records.read_grid(text, from, count, self.width, self.syntax)
        {
            return next;
        }
        let next = records.read(text, from, count, self.syntax);
        let is_blank = |record: &Record| record.fields.len() == 1 && text[record.bytes.clone()].trim().is_empty();
        if self.skipped == EmptyRows::All {
            records.records.retain(|record| !is_blank(record) && record.bytes.len() >= record.fields.len());
        } else if self.width > 1 {
            records.records.retain(|record| !is_blank(record));
        }
        next
    }

    pub fn is_whole(&self, record: &Record) -> bool {
        (record.fields.len() == self.width || self.is_ragged) && record.flaw.is_none()
    }

    /// Whether it is a row of nothing but delimiters.
    pub fn is_empty(&self, record: &Record) -> bool {
        record.bytes.len() < record.fields.len() && self.is_whole(record)
    }

    /// Fills `cells` with one column of a block.
    #[inline]
    pub fn column<'a>(
        &self,
        reader: &CsvReader,
        records: &'a Records,
        text: &'a str,
        position: usize,
        cells: &mut Vec<Option<&'a str>>,
    ) {
        cells.clear();
        records.column(text, position, |record| self.is_whole(record), cells);
        if self.is_spaced && position > 0 {
            for cell in cells.iter_mut() {
                *cell = cell.filter(|text| *text != " ").map(|text| text.strip_prefix(' ').unwrap_or(text));
            }
        }
        for null in &reader.options.null_values {
            cells
                .iter_mut()
                .filter(|cell| cell.is_some_and(|text| text.trim_ascii() == null))
                .for_each(|cell| *cell = None);
        }
    }

    /// Widens `shape` to hold the wanted columns in the first rows of `text`, so many at `most`, and counts those.
    pub fn observe(
        &self,
        reader: &CsvReader,
        text: &str,
        most: usize,
        shape: &mut Shape,
        is_past_sample: bool,
    ) -> usize {
        let (mut records, mut from, mut rows) = (Records::default(), 0, 0);
        while from < text.len() && rows < most {
            from = self.read_block(&mut records, text, from, most - rows);
            rows += records.records.len();
            let mut cells = Vec::new();
            for &(column, position) in &self.wanted {
                let Node::Value(guess) = &mut shape.columns[column] else { continue };
                self.column(reader, &records, text, position, &mut cells);
                let rules = reader.rules(column, is_past_sample);
                cells.iter().flatten().dedup().for_each(|cell| guess.observe(cell, &rules, |_| true));
            }
        }
        rows
    }
}

/// Where the last so many `lines` start.
fn before_lines(bytes: &[u8], lines: usize) -> usize {
    line_ends(bytes).rev().filter(|end| *end < bytes.len()).nth(lines - 1).unwrap_or(0)
}
