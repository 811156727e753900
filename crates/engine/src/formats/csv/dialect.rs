//! Finds out how a CSV file was saved: its delimiter, and what stands above its header.

use std::collections::HashSet;

use anabranch_pipeline::{ColumnType, Diagnostic};
use itertools::Itertools;

use super::records::{Records, Syntax};
use crate::error::Result;
use crate::formats::ReadOptions;
use crate::formats::chunks::{Chunks, SAMPLE_BYTES};
use crate::formats::values::{Notation, Reading, Spelling, looks_like_null};

const DELIMITERS: [u8; 4] = [b',', b';', b'\t', b'|'];
/// The records that are looked at.
const HEAD: usize = 100;
const MAX_TITLE_ROWS: usize = 20;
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
    let names = if has_header { unique_names(&first.cells) } else { names_without_header(first.cells.len(), options) };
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
        self.cells.iter().filter(|cell| !cell.is_empty()).count()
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
        let looks_for_title = options.skip_rows.is_none() && options.header != Some(false);
        let header = (1..rows.len().min(MAX_TITLE_ROWS))
            .find(|&row| looks_for_title && is_header_below_title(&rows, row, options));
        Self { syntax, rows, header: header.unwrap_or(0) }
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

/// Whether the rows above `header` are a title. Dropping a row of data would be far worse than an error, so the title
/// must have two of three signs: it is narrower than the table, a blank row sets it off, and the header stands above
/// numbers or dates.
fn is_header_below_title(rows: &[Row], header: usize, options: &ReadOptions) -> bool {
    let (title, names, data) = (&rows[..header], &rows[header], &rows[header + 1..]);
    let width = names.cells.len();
    let is_value = |cell: &String| {
        is_typed(cell) || looks_like_null(cell) || !cell.is_empty() && options.null_values.contains(cell)
    };
    let is_header = names.filled() > width / 2 && !names.cells.iter().any(is_value);
    let data = || data.iter().filter(|row| row.filled() > 0);
    let agrees = 2 * data().filter(|row| row.cells.len() == width).count() >= data().count();
    let is_set_off = title[header - 1].filled() == 0;
    let has_typed_column = || {
        let values =
            |column: usize| data().filter_map(move |row| row.cells.get(column)).filter(|cell| !cell.is_empty());
        (0..width).any(|column| values(column).next().is_some() && values(column).all(|cell| is_typed(cell)))
    };
    let widest = title.iter().map(Row::filled).max().unwrap_or(0);
    is_header
        && agrees
        && match width {
            1 => header == 2 && is_set_off && title[0].cells.len() == 1 && has_typed_column(),
            _ if is_set_off => widest < names.filled() || names.filled() == width && has_typed_column(),
            _ => widest == 1 && names.filled() > 1 && has_typed_column(),
        }
}

fn is_typed(cell: &str) -> bool {
    let types = [ColumnType::Double, ColumnType::Timestamp].into_iter();
    let mut readings = types.cartesian_product([Spelling::American, Spelling::European]);
    readings.any(|(column_type, spelling)| {
        Reading { column_type, spelling, is_inferred: false }.accepts(cell, &Notation::default())
    })
}

/// The names under `columns` if it lists them all, unless they are `column1` and so on, which keep their positions.
fn names_without_header(width: usize, options: &ReadOptions) -> Vec<String> {
    let numbered = unique_names(&vec![String::new(); width]);
    let declared = options.columns.iter().map(|(name, _)| name.value.clone()).collect_vec();
    if declared.len() == width && declared.iter().any(|name| !numbered.contains(name)) { declared } else { numbered }
}

/// Names each empty cell by its position, and numbers the repeats.
fn unique_names(cells: &[String]) -> Vec<String> {
    let mut taken: HashSet<String> = HashSet::new();
    let named = cells.iter().zip(1..).map(|(cell, position)| {
        let name = if cell.is_empty() { format!("column{position}") } else { cell.clone() };
        let numbered = (2..).map(|repeat| format!("{name}_{repeat}")).filter(|numbered| !cells.contains(numbered));
        std::iter::once(name.clone()).chain(numbered).find(|name| taken.insert(name.clone())).unwrap_or_default()
    });
    named.collect()
}
