//! Finds out how a CSV file was saved: its delimiter, and what stands above its header.

use std::cmp::Reverse;

use anabranch_pipeline::Diagnostic;
use itertools::Itertools;

use super::records::{Records, Syntax};
use crate::error::Result;
use crate::formats::chunks::{Chunks, SAMPLE_BYTES};
use crate::formats::header::{self, HEAD};
use crate::formats::{MAX_COLUMNS, NO_DELIMITER, ReadOptions, is_punctuation};

const DELIMITERS: [u8; 4] = [b',', b';', b'\t', b'|'];

pub(super) struct Dialect {
    pub syntax: Syntax,
    /// The columns, in this file's order.
    pub names: Vec<String>,
    /// Where each of them is, if not in that order.
    pub positions: Option<Vec<usize>>,
    /// The lines above the header, if they were taken for a title.
    pub title_lines: Option<u64>,
    /// Whether a space follows each delimiter, as in `a, b`.
    pub is_spaced: bool,
    pub warnings: Vec<Diagnostic>,
}

impl Dialect {
    /// The options of `read` that spell it out.
    pub fn options(&self) -> impl Iterator<Item = (&'static str, String)> {
        let delimiter =
            if self.syntax.delimiter == b'\t' { "tab".into() } else { char::from(self.syntax.delimiter).into() };
        [("delimiter", delimiter)].into_iter().chain(self.title_lines.map(|lines| ("skip_rows", lines.to_string())))
    }
}

/// Reads up to the first row of data. An empty file has no dialect.
pub(super) fn read_header(
    chunks: &mut Chunks,
    default_delimiter: u8,
    options: &ReadOptions,
) -> Result<Option<Dialect>> {
    chunks.skip_lines(options.skip_rows.unwrap_or(0))?;
    let lines = Syntax { delimiter: b',', quote: None };
    let Some(head) = chunks.preview(SAMPLE_BYTES, |bytes| lines.last_boundary(bytes))? else { return Ok(None) };
    let head = head.into_text()?.text;
    let quote = options.quote.unwrap_or(Some(b'"'));
    let may_delimit = |byte: &u8| is_punctuation(*byte) && Some(*byte) != quote;
    // Excel writes this line, and reads it.
    let (start, stated) = match head.as_bytes() {
        [b's', b'e', b'p', b'=', delimiter, b'\r' | b'\n', ..] if may_delimit(delimiter) => (5, Some(*delimiter)),
        _ => (0, None),
    };
    let candidates = options
        .delimiter
        .or(stated)
        .map_or_else(|| [&[default_delimiter][..], &DELIMITERS].concat(), |only| vec![only]);
    let tables = candidates
        .into_iter()
        .filter(|byte| may_delimit(byte) || *byte == NO_DELIMITER)
        .unique()
        .map(|delimiter| Table::read(&head, start, Syntax { delimiter, quote }, options));
    let Some(table) = tables.min_by_key(|table| Reverse(table.score())) else { return Ok(None) };
    let Some(first) = table.rows.get(table.header) else { return Ok(None) };

    let has_header = options.header != Some(false);
    let problem = match first.flaw {
        _ if first.cells.iter().any(|cell| cell.contains('\0')) => {
            Some(("it holds NUL bytes", "give the file's `encoding` or `format`"))
        }
        _ if first.cells.len() > MAX_COLUMNS => Some(("it has more than 16,384 columns", "check the `delimiter`")),
        flaw => flaw.map(|flaw| (flaw, "check `quote` and `delimiter`")),
    };
    if let Some((problem, help)) = problem {
        return Err(Diagnostic::new(format!("{}: the first row cannot be read: {problem}", chunks.file.name))
            .help(help)
            .into());
    }
    chunks.take(first.start);
    let has_title = table.rows[..table.header].iter().any(|row| row.filled() > 0);
    let title_lines = has_title.then(|| chunks.lines_taken());
    chunks.take(if has_header { first.next - first.start } else { 0 });
    let line = &head[first.start..first.next];
    let spaces = line.as_bytes().windows(2).filter(|pair| *pair == [table.syntax.delimiter, b' ']);
    Ok(Some(Dialect {
        syntax: table.syntax,
        names: header::names(&first.cells, options),
        positions: header::matched_positions(&first.cells, options),
        title_lines,
        is_spaced: has_header
            && options.match_by.is_none()
            && spaces.count() + 1 == first.cells.len()
            && !line.contains('"'),
        warnings: header::warnings(&table.rows.iter().map(|row| &row.cells[..]).collect_vec(), table.header, options),
    }))
}

/// The start of the file, as one delimiter would split it.
struct Table {
    syntax: Syntax,
    rows: Vec<Row>,
    header: usize,
}

struct Row {
    cells: Vec<String>,
    flaw: Option<&'static str>,
    start: usize,
    /// Where the next row starts.
    next: usize,
}

impl Row {
    fn filled(&self) -> usize {
        header::filled(&self.cells)
    }
}

impl Table {
    fn read(text: &str, mut start: usize, syntax: Syntax, options: &ReadOptions) -> Self {
        let (mut records, mut rows) = (Records::default(), Vec::new());
        while rows.len() < HEAD && start < text.len() {
            let next = records.read(text, start, 1, syntax);
            let record = &records.records[0];
            let row = Row {
                cells: records.cells(text, record).into_iter().map(str::to_owned).collect(),
                flaw: record.flaw,
                start,
                next,
            };
            // Blank rows at the top are neither a header nor a title.
            if !rows.is_empty() || row.filled() > 0 || row.cells.len() > MAX_COLUMNS || options.header == Some(false) {
                rows.push(row);
            }
            start = next;
        }
        let header = header::find(&rows.iter().map(|row| &row.cells[..]).collect_vec(), options);
        Self { syntax, rows, header }
    }

    /// How well the delimiter explains the file: if it splits the header, how many rows agree with that, and how many
    /// do not. Where none splits the header, the default one stands.
    fn score(&self) -> Option<(usize, Reverse<usize>)> {
        let header = self.rows.get(self.header).filter(|header| header.flaw.is_none() && header.cells.len() > 1)?;
        let agrees = |row: &&Row| row.cells.len() == header.cells.len() && row.flaw.is_none();
        let rows = self.rows[self.header..].iter();
        let others = rows.clone().filter(|row| !agrees(row) && row.filled() > 0).count();
        Some((rows.filter(agrees).count(), Reverse(others)))
    }
}
