//! Finds out how a CSV file was saved: its delimiter, and what stands above its header.

use anabranch_pipeline::Diagnostic;
use itertools::Itertools;

use super::records::{Records, Syntax};
use crate::error::Result;
use crate::formats::ReadOptions;
use crate::formats::chunks::{Chunks, SAMPLE_BYTES};
use crate::formats::header::{self, HEAD};

const DELIMITERS: [u8; 4] = [b',', b';', b'\t', b'|'];
const MAX_COLUMNS: usize = 16_384;

pub(super) struct Dialect {
    pub syntax: Syntax,
    /// The columns, in this file's order.
    pub names: Vec<String>,
    /// Whether rows with text in them were taken for a title.
    pub has_title: bool,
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
    // Excel writes this line, and reads it.
    let (start, stated) = match head.as_bytes() {
        [b's', b'e', b'p', b'=', delimiter, b'\r' | b'\n', ..] => (5, Some(*delimiter)),
        _ => (0, None),
    };
    let quote = options.quote.unwrap_or(Some(b'"'));
    let candidates = options
        .delimiter
        .or(stated)
        .map_or_else(|| [&[default_delimiter][..], &DELIMITERS].concat(), |only| vec![only]);
    let tables = candidates
        .into_iter()
        .unique()
        .map(|delimiter| Table::read(&head, start, Syntax { delimiter, quote }, options));
    let Some(table) = tables.min_by_key(|table| std::cmp::Reverse(table.score())) else { return Ok(None) };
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
    chunks.take(if has_header { first.next } else { first.start });
    let names = header::names(&first.cells, options);
    Ok(Some(Dialect {
        syntax: table.syntax,
        names,
        has_title: table.rows[..table.header].iter().any(|row| row.filled() > 0),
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
            if !rows.is_empty() || row.filled() > 0 || options.header == Some(false) {
                rows.push(row);
            }
            start = next;
        }
        let header = header::find(&rows.iter().map(|row| &row.cells[..]).collect_vec(), options);
        Self { syntax, rows, header }
    }

    /// How well the delimiter explains the file: whether it splits the header, and how many rows agree with that.
    fn score(&self) -> (bool, usize) {
        let width =
            self.rows.get(self.header).filter(|header| header.flaw.is_none()).map_or(0, |header| header.cells.len());
        let agreeing =
            self.rows[self.header..].iter().filter(|row| row.cells.len() == width && row.flaw.is_none()).count();
        // Where no delimiter splits the header, the default one stands.
        if width > 1 { (true, agreeing) } else { (false, 0) }
    }
}
