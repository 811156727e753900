//! Splits CSV text into records and fields.
//!
//! A quote opens a field only as its first byte; anywhere else it is text.
//! [`Syntax::last_boundary`] and [`Records::read`] both follow that rule, which is why chunks cut
//! by one can be read by the other on any thread.

use std::ops::Range;

use anabranch_pipeline::{Diagnostic, DiagnosticKind};
use memchr::{memchr_iter, memrchr2};

use super::grid::{self, Grid, WINDOW, bits_of, window};
use crate::format::reader::MAX_COLUMNS;

/// The quoted fields that the search for a boundary keeps in mind. Tests have few, so that they
/// reach the limit.
const QUOTES_HELD: usize = if cfg!(test) { 3 } else { 1024 };

#[derive(Clone, Copy, Debug)]
pub(super) struct Syntax {
    pub delimiter: u8,
    pub quote: Option<u8>,
}

/// A field's place in the text, without its quotes.
#[derive(Clone, Copy)]
pub(super) struct Field {
    start: u32,
    end: u32,
    kind: Kind,
}

#[derive(Clone, Copy, PartialEq)]
enum Kind {
    Bare,
    Quoted,
    /// The field had doubled quotes, so its place is in [`Records::unescaped`].
    Escaped,
}

pub(super) struct Record {
    /// Without the line break.
    pub bytes: Range<usize>,
    /// One more than a file may have, at most.
    pub fields: Range<usize>,
    pub flaw: Option<Flaw>,
}

/// Why a record cannot be read.
#[derive(Clone, Copy)]
pub(super) enum Flaw {
    UnclosedQuote,
    TextAfterQuote,
    MaySwallowRows,
    LongerThanWidths,
}

impl Flaw {
    pub fn refusal(self) -> Diagnostic {
        const OTHER_QUOTES: &str = "if quotes are plain text in this file, add `quote: none`; if it escapes them, as in \\\", add `escape`";
        let (message, help) = match self {
            Self::UnclosedQuote => ("a quote is not closed", OTHER_QUOTES),
            Self::TextAfterQuote => ("text follows a closing quote", OTHER_QUOTES),
            Self::MaySwallowRows => (
                "a quote spans several lines, each of which could be a row of its own",
                "if quotes are plain text in this file, add `quote: none`, and otherwise `quote: '\"'`",
            ),
            Self::LongerThanWidths => (
                "the line is longer than its `widths`",
                "give the rest a name and a width too, and check the `encoding`",
            ),
        };
        let kind = if matches!(self, Self::LongerThanWidths) {
            DiagnosticKind::Other
        } else {
            DiagnosticKind::BrokenQuote
        };
        Diagnostic::new(message).help(help).of_kind(kind)
    }
}

/// Some consecutive records.
#[derive(Default)]
pub(super) struct Records {
    pub records: Vec<Record>,
    fields: Vec<Field>,
    unescaped: String,
    /// If it has rows, it has the fields.
    grid: Grid,
}

impl Syntax {
    /// The end of the last line break that is outside quotes.
    pub fn last_boundary(self, bytes: &[u8]) -> Option<usize> {
        // A final CR may be half of a CRLF.
        let bytes = bytes.strip_suffix(b"\r").unwrap_or(bytes);
        grid::last_boundary(bytes, self).or_else(|| self.last_irregular_boundary(bytes))
    }

    fn last_irregular_boundary(self, bytes: &[u8]) -> Option<usize> {
        let mut quoted = Vec::new();
        let mut settled = 0;
        let mut found = None;
        if let Some(quote) = self.quote {
            let mut quotes = memchr_iter(quote, bytes);
            while let Some(open) = quotes
                .find(|&at| at == 0 || [self.delimiter, b'\n', b'\r'].contains(&bytes[at - 1]))
            {
                let close = loop {
                    match quotes.next() {
                        Some(at) if bytes.get(at + 1) == Some(&quote) => drop(quotes.next()),
                        close => break close.unwrap_or(bytes.len()),
                    }
                };
                quoted.push(open..close);
                if quoted.len() == QUOTES_HELD {
                    (found, settled) =
                        (last_break(bytes, settled..close, &quoted).or(found), close);
                    quoted.clear();
                }
            }
        }
        last_break(bytes, settled..bytes.len(), &quoted).or(found)
    }
}

/// The end of the last line break `within` some bytes that is in none of the `quoted` spans.
fn last_break(bytes: &[u8], mut within: Range<usize>, quoted: &[Range<usize>]) -> Option<usize> {
    loop {
        let line_break = within.start + memrchr2(b'\n', b'\r', &bytes[within.clone()])?;
        match quoted[..quoted.partition_point(|span| span.start < line_break)].last() {
            Some(span) if span.contains(&line_break) => within.end = span.start,
            _ => return Some(line_break + 1),
        }
    }
}

/// The positions of the delimiters, quotes and line breaks, found 64 bytes at a time.
struct Marks<'a> {
    bytes: &'a [u8],
    wanted: [u8; 4],
    block: usize,
    /// A bit for each mark of the block that is still to come.
    bits: u64,
}

impl<'a> Marks<'a> {
    fn new(bytes: &'a [u8], from: usize, syntax: Syntax) -> Self {
        let wanted = [
            syntax.delimiter,
            syntax.quote.unwrap_or(b'\n'),
            b'\n',
            b'\r',
        ];
        let mut marks = Self {
            bytes,
            wanted,
            block: from,
            bits: 0,
        };
        marks.load();
        marks
    }

    #[inline]
    fn load(&mut self) {
        let window = window(self.bytes, self.block);
        self.bits = self
            .wanted
            .iter()
            .fold(0, |bits, &byte| bits | bits_of(window, byte));
    }

    /// The next mark and its byte. The end of the text counts as a line break.
    #[inline]
    fn next(&mut self) -> (usize, u8) {
        while self.bits == 0 {
            if self.block + WINDOW >= self.bytes.len() {
                return (self.bytes.len(), b'\n');
            }
            self.block += WINDOW;
            self.load();
        }
        let at = self.block + self.bits.trailing_zeros() as usize;
        self.bits &= self.bits - 1;
        (at, self.bytes[at])
    }
}

impl Records {
    /// Replaces the records with up to `count` of those that start at `from`, and returns where the
    /// next one starts.
    pub fn read(&mut self, text: &str, from: usize, count: usize, syntax: Syntax) -> usize {
        self.records.clear();
        self.fields.clear();
        self.unescaped.clear();
        self.grid.clear();
        let bytes = text.as_bytes();
        let mut marks = Marks::new(bytes, from, syntax);
        let mut start = from;
        while start < bytes.len() && self.records.len() < count {
            let record_start = start;
            let first_field = self.fields.len();
            let mut flaw = None;
            let (end, line_break) = loop {
                let (mut end, mut mark) = marks.next();
                if Some(mark) != syntax.quote {
                    self.fields.push(Field {
                        start: start as u32,
                        end: end as u32,
                        kind: Kind::Bare,
                    });
                } else {
                    (end, mark) =
                        self.read_field_with_quote(text, start..end, &mut marks, &mut flaw);
                }
                self.fields.truncate(first_field + MAX_COLUMNS + 1);
                start = end + 1;
                if mark != syntax.delimiter {
                    break (end, mark);
                }
            };
            if line_break == b'\r' && bytes.get(start) == Some(&b'\n') {
                start = marks.next().0 + 1;
            }
            self.records.push(Record {
                bytes: record_start..end,
                fields: first_field..self.fields.len(),
                flaw,
            });
        }
        start.min(bytes.len())
    }

    /// As [`Self::read`], if the records are regular, and each has `width` fields and something in
    /// them. Then only [`Self::column`] gives their cells.
    pub fn read_grid(
        &mut self,
        text: &str,
        from: usize,
        count: usize,
        width: usize,
        syntax: Syntax,
    ) -> Option<usize> {
        let next = self
            .grid
            .read(text.as_bytes(), from, count, width, syntax)?;
        self.records.clear();
        self.records
            .extend(self.grid.rows(text.as_bytes()).map(|bytes| Record {
                bytes,
                fields: 0..width,
                flaw: None,
            }));
        self.records
            .iter()
            .all(|record| record.bytes.len() >= width)
            .then_some(next)
    }

    /// Cuts each record into fields of so many characters, without the spaces that pad them. A
    /// short line lacks the last fields. With no `widths`, the records stay as they are.
    pub fn split_at_widths(&mut self, text: &str, widths: &[usize]) {
        if widths.is_empty() {
            return;
        }
        self.fields.clear();
        for record in &mut self.records {
            let mut rest = &text[record.bytes.clone()];
            let is_ascii = rest.is_ascii();
            record.fields = self.fields.len()..self.fields.len() + widths.len();
            for &width in widths {
                let length = if is_ascii {
                    Some(width)
                } else {
                    rest.char_indices().nth(width).map(|(at, _)| at)
                };
                let (padded, after) = rest.split_at(length.unwrap_or(usize::MAX).min(rest.len()));
                let value = padded.trim_start_matches(' ');
                let start = record.bytes.end - after.len() - value.len();
                let end = start + value.trim_end_matches(' ').len();
                self.fields.push(Field {
                    start: start as u32,
                    end: end as u32,
                    kind: Kind::Bare,
                });
                rest = after;
            }
            record.flaw = (!rest.trim().is_empty()).then_some(Flaw::LongerThanWidths);
        }
    }

    /// Appends one cell of each record. It is `None` where the record lacks it, or is not
    /// `is_whole`.
    pub fn column<'a>(
        &'a self,
        text: &'a str,
        position: usize,
        is_whole: impl Fn(&Record) -> bool,
        cells: &mut Vec<Option<&'a str>>,
    ) {
        if self.grid.has_column(position) {
            return self.grid.column(text, position, cells);
        }
        cells.extend(self.records.iter().map(|record| {
            let is_there = is_whole(record) && position < record.fields.len();
            if is_there {
                self.cell(text, record.fields.start + position)
            } else {
                None
            }
        }));
    }

    /// Reads the field that has `before_quote` before its first quote, and returns the mark that
    /// ends it.
    fn read_field_with_quote(
        &mut self,
        text: &str,
        before_quote: Range<usize>,
        marks: &mut Marks<'_>,
        flaw: &mut Option<Flaw>,
    ) -> (usize, u8) {
        let bytes = text.as_bytes();
        let start = before_quote.start;
        let quote = bytes[before_quote.end];
        let mut close = start;
        let mut kind = Kind::Quoted;
        while before_quote.is_empty() {
            let (at, mark) = marks.next();
            close = at;
            if at == bytes.len() {
                *flaw = Some(Flaw::UnclosedQuote);
                break;
            } else if mark == quote && bytes.get(at + 1) == Some(&quote) {
                kind = Kind::Escaped;
                marks.next();
            } else if mark == quote {
                break;
            }
        }
        let (end, mark) = std::iter::repeat_with(|| marks.next())
            .find(|(_, mark)| *mark != quote)
            .unwrap_or_default();
        let mut place = start + 1..close;
        if !before_quote.is_empty() {
            (place, kind) = (start..end, Kind::Bare);
        } else if end > close + 1 && !bytes[close + 1..end].trim_ascii().is_empty() {
            *flaw = Some(Flaw::TextAfterQuote);
        } else if kind == Kind::Escaped {
            let (from, quote) = (self.unescaped.len(), char::from(quote));
            self.unescaped
                .extend(text[place].split_inclusive(quote).step_by(2));
            place = from..self.unescaped.len();
        }
        let kind = if flaw.is_some() { Kind::Quoted } else { kind };
        let place = if flaw.is_some() { start..end } else { place };
        self.fields.push(Field {
            start: place.start as u32,
            end: place.end as u32,
            kind,
        });
        (end, mark)
    }

    /// The text of a field, or `None` if it is empty and has no quotes.
    #[inline]
    pub fn cell<'a>(&'a self, text: &'a str, field: usize) -> Option<&'a str> {
        let Field { start, end, kind } = self.fields[field];
        match kind {
            Kind::Bare if start == end => None,
            Kind::Escaped => self.unescaped.get(start as usize..end as usize),
            _ => text.get(start as usize..end as usize),
        }
    }

    /// A record's cells, trimmed.
    pub fn cells<'a>(&'a self, text: &'a str, record: &Record) -> Vec<&'a str> {
        record
            .fields
            .clone()
            .map(|field| self.cell(text, field).unwrap_or_default().trim())
            .collect()
    }
}

#[cfg(test)]
mod tests {
    use rand::rngs::StdRng;
    use rand::{Rng, SeedableRng};

    use super::*;

    const SYNTAX: Syntax = Syntax {
        delimiter: b',',
        quote: Some(b'"'),
    };

    /// The records that are not blank, or `None` if one has a flaw.
    fn ours(text: &str) -> Option<Vec<Vec<String>>> {
        let mut records = Records::default();
        records.read(text, 0, usize::MAX, SYNTAX);
        let cells = |record: &Record| {
            record
                .fields
                .clone()
                .map(|field| records.cell(text, field).unwrap_or("").to_owned())
                .collect()
        };
        let filled = records
            .records
            .iter()
            .filter(|record| !record.bytes.is_empty());
        filled
            .map(|record| record.flaw.is_none().then(|| cells(record)))
            .collect()
    }

    fn csv_core(text: &str) -> Vec<Vec<String>> {
        let mut reader = csv_core::Reader::new();
        let mut input = text.as_bytes();
        let mut output = [0; 1024];
        let mut records = Vec::new();
        let mut record = Vec::new();
        let mut field = Vec::new();
        loop {
            let (result, read, written) = reader.read_field(input, &mut output);
            input = &input[read..];
            field.extend(&output[..written]);
            match result {
                csv_core::ReadFieldResult::End => return records,
                csv_core::ReadFieldResult::Field { record_end } => {
                    record.push(String::from_utf8(std::mem::take(&mut field)).unwrap());
                    records.extend(record_end.then(|| std::mem::take(&mut record)));
                }
                _ => {}
            }
        }
    }

    #[test]
    fn text_cut_at_any_byte_gives_the_records_of_csv_core() {
        let pieces = [
            "a",
            "é",
            ",",
            ",",
            "\n",
            "\r\n",
            "\r",
            "5\" nail",
            ",\"x,\ny\",",
            ",\"\"\"q\"\"\"\n",
            ",\"\",",
            "\"",
            "padding-padding",
        ];
        let mut random = StdRng::seed_from_u64(1);
        let mut compared = 0;
        for _ in 0..1500 {
            let text: String = (0..random.random_range(0..30))
                .map(|_| pieces[random.random_range(0..pieces.len())])
                .collect();
            let Some(whole) = ours(&text) else { continue };
            assert_eq!(whole, csv_core(&text), "{text:?}");
            for cut in (0..text.len())
                .filter_map(|length| SYNTAX.last_boundary(&text.as_bytes()[..length]))
            {
                assert_eq!(
                    [ours(&text[..cut]).unwrap(), ours(&text[cut..]).unwrap()].concat(),
                    whole,
                    "{text:?} at {cut}"
                );
                compared += 1;
            }
        }
        assert!(compared > 10_000);
    }
}
