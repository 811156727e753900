//! Where a text file has its data: which of its rows count, and which field is which column.

use std::sync::OnceLock;

use anabranch_pipeline::Diagnostic;
use itertools::Itertools;

use super::dialect::Dialect;
use super::records::{Flaw, Record, Records};
use crate::files::chunks::{TextChunk, line_ends};
use crate::format::grid::{Grid, Slot};
use crate::format::options::ReadOptions;
use crate::guesses::delimiter::may_swallow_rows;
use crate::guesses::ending::{self, EmptyRows, MAX_NOTES};
use crate::inference::{Node, Shape};
use crate::values::spelling::{Evidence, Separation, Spelling};

/// The fields in a block, which with their text fit in the nearest cache.
const BLOCK_FIELDS: usize = 2048;
const MIN_BLOCK_ROWS: usize = 32;
/// A longer run of empty rows is data, wherever it stands.
const MAX_TRAILING_BYTES: usize = 32 << 20;

pub(super) struct Layout {
    dialect: Dialect,
    /// Empty unless the fields have fixed widths.
    widths: Vec<usize>,
    /// Whether a row may have any number of fields.
    is_ragged: bool,
    /// Whether the user has not said that quotes count, in a file that may well have none.
    doubts_quotes: bool,
    footer_lines: Option<usize>,
    skips_empty_rows: Option<bool>,
    /// The first rows of data, and the spelling that they show for each field.
    head: String,
    spellings: OnceLock<Vec<Spelling>>,
}

/// What there is to say about the end of a chunk.
#[derive(Default)]
pub(super) struct Ending {
    /// Where rows start that may be no data, and why each of them is a bad row.
    pub doubt: Option<(usize, Diagnostic)>,
    pub warnings: Vec<Diagnostic>,
}

impl Ending {
    /// The part of the chunk's `text` that is not in doubt.
    pub fn data<'a>(&self, text: &'a str) -> &'a str {
        self.doubt
            .as_ref()
            .map_or(text, |(start, _)| &text[..*start])
    }
}

impl Layout {
    pub fn new(dialect: Dialect, head: String, options: &ReadOptions) -> Self {
        Self {
            widths: options.widths.iter().map(|(_, width)| *width).collect(),
            is_ragged: options.match_by.is_some(),
            doubts_quotes: options.quote.is_none()
                && options.match_by.is_none()
                && b"\t|".contains(&dialect.syntax.delimiter),
            footer_lines: options.skip_footer,
            // In a file of one column, a blank line is how a program writes a null.
            skips_empty_rows: options
                .skip_empty_rows
                .or((dialect.width == 1 && !dialect.has_title).then_some(false)),
            spellings: OnceLock::new(),
            dialect,
            head,
        }
    }

    pub fn width(&self) -> usize {
        self.dialect.width
    }

    /// Where a chunk may end. What could be padding, totals or a footer is left for the next one,
    /// which may end the file.
    pub fn cut(&self, bytes: &[u8]) -> Option<usize> {
        let whole = &bytes[..self.dialect.syntax.last_boundary(bytes)?];
        let end = match (self.totals_start(whole), self.footer_lines) {
            (Some(start), _) => start,
            (None, Some(1..)) => self.end_of_data(whole),
            (None, _) => return Some(self.end_of_data(whole)),
        };
        // The line above may end inside quotes. The first byte of the next shows that a CR before
        // it is whole.
        self.dialect
            .syntax
            .last_boundary(&bytes[..bytes.len().min(end + 1)])
            .filter(|cut| *cut <= end)
    }

    /// Drops what follows the data from a file's last chunk.
    pub fn trim(&self, chunk: &mut TextChunk, options: &ReadOptions) -> Ending {
        if !chunk.is_last {
            return Ending::default();
        }
        let bytes = &chunk.bytes;
        let content = self.before_empty_rows(bytes);
        let totals = self
            .totals_start(bytes)
            .zip(ending::refusal_of_totals(options));
        // Among several columns, a blank line is no row.
        let is_row =
            |line: &&[u8]| line.contains(&self.dialect.syntax.delimiter) || self.width() == 1;
        let count = bytes[content..]
            .split_inclusive(|byte| matches!(byte, b'\n' | b'\r'))
            .filter(is_row)
            .count();
        let has_footer = totals.is_some() || self.footer_lines.is_some_and(|lines| lines > 0);
        let empty_rows = match self.skips_empty_rows {
            Some(true) => EmptyRows::Padding,
            Some(false) if totals.is_none() => EmptyRows::Nulls,
            _ => EmptyRows::judge(count, self.dialect.is_from_spreadsheet || has_footer),
        };
        let are_skipped = empty_rows == EmptyRows::Padding;
        let note = ending::note_empty_rows("at the end of the file", are_skipped, options);
        let warnings =
            Vec::from_iter(note.filter(|_| count > 0 && empty_rows != EmptyRows::Unsettled));
        if are_skipped || has_footer {
            chunk.bytes.truncate(if totals.is_some() {
                content
            } else {
                self.end_of_data(bytes)
            });
        }
        let unsettled =
            (empty_rows == EmptyRows::Unsettled).then(|| (content, EmptyRows::refusal()));
        Ending {
            doubt: totals.or(unsettled),
            warnings,
        }
    }

    /// Where a last row of totals starts, unless the user has said what the last rows are.
    fn totals_start(&self, bytes: &[u8]) -> Option<usize> {
        if self.footer_lines.is_some() || self.width() == 1 {
            return None;
        }
        let mut records = Records::default();
        let mut end = bytes.len();
        let mut first_total = None;
        for _ in 0..=MAX_NOTES {
            end = self.before_empty_rows(&bytes[..end]);
            let start = before_lines(&bytes[..end], 1);
            let Ok(line) = str::from_utf8(&bytes[start..end]) else {
                break;
            };
            records.read(line, 0, 1, self.dialect.syntax);
            records.split_at_widths(line, &self.widths);
            let cells = records
                .records
                .first()
                .map(|record| records.cells(line, record));
            let Some(cells) = cells.filter(|cells| ending::may_follow_totals(cells)) else {
                break;
            };
            if ending::is_totals(&cells) {
                first_total = Some(start);
            }
            end = start;
        }
        first_total
    }

    fn end_of_data(&self, bytes: &[u8]) -> usize {
        let footer = match self.footer_lines {
            Some(lines @ 1..) => before_lines(&bytes[..self.before_empty_rows(bytes)], lines),
            _ => bytes.len(),
        };
        if self.skips_empty_rows == Some(false) {
            footer
        } else {
            self.before_empty_rows(&bytes[..footer])
        }
    }

    fn before_empty_rows(&self, bytes: &[u8]) -> usize {
        let is_padding = |byte: &&u8| {
            matches!(byte, b'\n' | b'\r')
                || self.width() > 1 && **byte == self.dialect.syntax.delimiter
        };
        match bytes.len() - bytes.iter().rev().take_while(is_padding).count() {
            content if bytes.len() - content > MAX_TRAILING_BYTES => bytes.len(),
            0 => 0,
            content => line_ends(&bytes[content..])
                .next()
                .map_or(bytes.len(), |end| content + end),
        }
    }

    /// Reads the next block.
    pub fn read_block(&self, records: &mut Records, text: &str, from: usize, most: usize) -> usize {
        let Dialect {
            syntax,
            width,
            has_final_delimiter,
            ..
        } = self.dialect;
        let count = most.min(MIN_BLOCK_ROWS.max(BLOCK_FIELDS / width));
        let may_be_regular = width > 1 && self.widths.is_empty() && !has_final_delimiter;
        let regular = may_be_regular
            .then(|| records.read_grid(text, from, count, width, syntax))
            .flatten();
        let next = regular.unwrap_or_else(|| self.read_irregular_block(records, text, from, count));
        if self.doubts_quotes && text[from..next].contains('"') {
            for record in &mut records.records {
                let swallows =
                    may_swallow_rows(&text[record.bytes.clone()], syntax.delimiter, width);
                record.flaw = record.flaw.or(swallows.then_some(Flaw::MaySwallowRows));
            }
        }
        next
    }

    /// A blank line is no record, unless it is the one field of a null.
    fn read_irregular_block(
        &self,
        records: &mut Records,
        text: &str,
        from: usize,
        count: usize,
    ) -> usize {
        let Dialect {
            syntax,
            width,
            has_final_delimiter,
            ..
        } = self.dialect;
        let next = records.read(text, from, count, syntax);
        let is_blank = |record: &Record| {
            record.fields.len() == 1 && text[record.bytes.clone()].trim().is_empty()
        };
        if self.skips_empty_rows == Some(true) {
            records
                .records
                .retain(|record| !is_blank(record) && record.bytes.len() >= record.fields.len());
        } else if width > 1 {
            records.records.retain(|record| !is_blank(record));
        }
        for record in records
            .records
            .iter_mut()
            .filter(|record| has_final_delimiter && record.fields.len() == width + 1)
        {
            record.fields.end -=
                usize::from(text.as_bytes()[record.bytes.end - 1] == syntax.delimiter);
        }
        records.split_at_widths(text, &self.widths);
        next
    }

    pub fn is_whole(&self, record: &Record) -> bool {
        (record.fields.len() == self.width() || self.is_ragged) && record.flaw.is_none()
    }

    /// Whether it is a row of nothing but delimiters.
    pub fn is_empty(&self, record: &Record) -> bool {
        record.bytes.len() < record.fields.len() && self.is_whole(record) && self.widths.is_empty()
    }

    /// Fills `cells` with one column of a block.
    #[inline]
    pub fn column<'a>(
        &self,
        options: &ReadOptions,
        records: &'a Records,
        text: &'a str,
        position: usize,
        cells: &mut Vec<Option<&'a str>>,
    ) {
        cells.clear();
        records.column(text, position, |record| self.is_whole(record), cells);
        if self.dialect.is_spaced && position > 0 {
            for cell in cells.iter_mut() {
                *cell = cell
                    .filter(|text| *text != " ")
                    .map(|text| text.strip_prefix(' ').unwrap_or(text));
            }
        }
        for null in &options.null_values {
            cells
                .iter_mut()
                .filter(|cell| cell.is_some_and(|text| text.trim_ascii() == null))
                .for_each(|cell| *cell = None);
        }
    }

    /// The spelling of the field at `position`, by the file's first rows.
    pub fn spelling(&self, position: usize, options: &ReadOptions) -> Spelling {
        let spellings = self.spellings.get_or_init(|| {
            let mut records = Records::default();
            self.read_irregular_block(&mut records, &self.head, 0, usize::MAX);
            let widest = records
                .records
                .iter()
                .map(|record| record.fields.len())
                .max()
                .filter(|_| self.is_ragged);
            let mut cells = Vec::new();
            let columns = (0..widest.unwrap_or(0).max(self.width())).map(|position| {
                self.column(options, &records, &self.head, position, &mut cells);
                Evidence::of(cells.iter().flatten().copied())
            });
            let separation = match self.dialect.syntax.delimiter {
                _ if self.width() == 1 => Separation::Neutral,
                b',' => Separation::Commas,
                b';' => Separation::Semicolons,
                _ => Separation::Neutral,
            };
            Spelling::of_columns(&columns.collect_vec(), separation)
        });
        spellings.get(position).copied().unwrap_or(Spelling::PLAIN)
    }

    /// Widens `shape` to hold the first rows of `text`, so many at `most`, and counts those.
    pub fn observe(
        &self,
        grid: &Grid,
        slots: &[Slot],
        text: &str,
        most: usize,
        shape: &mut Shape,
        is_past_sample: bool,
    ) -> usize {
        let mut records = Records::default();
        let mut from = 0;
        let mut rows = 0;
        while from < text.len() && rows < most {
            from = self.read_block(&mut records, text, from, most - rows);
            rows += records.records.len();
            let mut cells = Vec::new();
            for &Slot { column, position } in slots {
                let Node::Value(guess) = &mut shape.columns[column] else {
                    continue;
                };
                self.column(&grid.options, &records, text, position, &mut cells);
                let rules = grid.rules(
                    column,
                    self.spelling(position, &grid.options),
                    is_past_sample,
                );
                cells
                    .iter()
                    .flatten()
                    .dedup()
                    .for_each(|cell| guess.observe(cell, &rules, |_| true));
            }
        }
        rows
    }
}

/// Where the last so many `lines` start.
fn before_lines(bytes: &[u8], lines: usize) -> usize {
    line_ends(bytes)
        .rev()
        .filter(|end| *end < bytes.len())
        .nth(lines - 1)
        .unwrap_or(0)
}
