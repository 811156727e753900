//! The table in a sheet: its header, and the rows below that.

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::{Arc, mpsc};

use anabranch_pipeline::Diagnostic;
use itertools::Itertools;

use super::cell::Cell;
use super::workbook::{self, Line, Opened};
use crate::error::Result;
use crate::formats::ReadOptions;
use crate::formats::files::InputFile;
use crate::formats::header::{self, HEAD};

pub(super) struct Row {
    /// As Excel shows it.
    pub number: u64,
    /// One for each of the table's columns.
    pub cells: Vec<Option<Cell>>,
    /// The first cell that is outside those.
    pub stray: Option<Cell>,
}

pub(super) struct Sheet {
    pub name: String,
    /// Empty if the sheet is.
    pub columns: Vec<String>,
    /// The rows above the header, if they were taken for a title.
    pub title_rows: Option<u64>,
    /// About the rows so far.
    pub warnings: Vec<Diagnostic>,
    options: ReadOptions,
    /// The table's columns, among the sheet's.
    span: Range<usize>,
    /// Some lines that have been looked at, and then the rest.
    ahead: VecDeque<Line>,
    rest: mpsc::Receiver<Result<Line>>,
    next_number: u64,
}

impl Sheet {
    pub fn open(file: &Arc<InputFile>, options: &ReadOptions) -> Result<Self> {
        let Opened { name, lines: rest, warning } = workbook::open(file, options.sheet.as_deref())?;
        let skipped = options.skip_rows.unwrap_or(0) as u64;
        let head: Vec<Line> = rest.iter().filter_ok(|line| line.number > skipped).take(HEAD).try_collect()?;

        // A blank row may set a title off, and more than one says no more. A blank column says nothing.
        let (used, mut grid, mut indices) = (used_columns(&head), Vec::new(), Vec::new());
        for (index, line) in head.iter().enumerate() {
            if index > 0 && line.number > head[index - 1].number + 1 {
                grid.push(vec![String::new(); used.len()]);
                indices.push(index);
            }
            grid.push(texts(line, used.iter().copied()));
            indices.push(index);
        }
        let grid = grid.iter().map(Vec::as_slice).collect_vec();
        let found = header::find(&grid, options);
        let first = indices.get(found).map_or(0, |index| *index);
        let used = used_columns(&head[first..]);
        let span = used.first().zip(used.last()).map_or(0..0, |(left, right)| *left..right + 1);
        let span = if options.match_by.is_some() { 0..options.columns.len() } else { span };
        let columns = head.get(first).map(|line| header::names(&texts(line, span.clone()), options));
        if columns.iter().flatten().any(|name| name.contains('\0')) {
            return Err(workbook::unreadable(file, "a column's name holds a NUL"));
        }
        let (top, header_rows) = (head.get(first).map_or(1, |line| line.number), options.header != Some(false));
        Ok(Self {
            name,
            columns: columns.unwrap_or_default(),
            title_rows: (first > 0).then_some(top - 1),
            warnings: warning.into_iter().chain(header::warnings(&grid, found, options)).collect(),
            options: options.clone(),
            span,
            ahead: head.into_iter().skip(first + usize::from(header_rows)).collect(),
            rest,
            next_number: top + u64::from(header_rows),
        })
    }

    /// Whether there are so many more `lines`.
    fn has_ahead(&mut self, lines: usize) -> Result<bool> {
        for line in self.rest.iter().take(lines.saturating_sub(self.ahead.len())) {
            self.ahead.push_back(line?);
        }
        Ok(self.ahead.len() >= lines)
    }

    fn next_row(&mut self) -> Result<Option<Row>> {
        let is_data = self.has_ahead(self.options.skip_footer.unwrap_or(0).saturating_add(1))?;
        let Some(mut line) = self.ahead.pop_front_if(|_| is_data) else { return Ok(None) };
        if line.number > self.next_number {
            // In a table of one column, a blank row is how a null is written.
            if self.options.skip_empty_rows.unwrap_or(self.span.len() > 1) {
                let warning = header::empty_rows("between others", true, &self.options);
                self.warnings.extend(warning.filter(|warning| !self.warnings.contains(warning)));
            } else {
                self.ahead
                    .push_front(std::mem::replace(&mut line, Line { number: self.next_number, cells: Vec::new() }));
            }
        }
        if !self.has_ahead(1)? && self.span.len() > 1 {
            self.warnings.extend(line.cells.first().and_then(|(_, label)| header::totals(&label.text, &self.options)));
        }
        self.next_number = line.number + 1;
        let mut row = Row { number: line.number, cells: self.span.clone().map(|_| None).collect(), stray: None };
        for (column, cell) in line.cells.into_iter().rev() {
            let place = column.checked_sub(self.span.start).and_then(|position| row.cells.get_mut(position));
            *place.unwrap_or(&mut row.stray) = Some(cell.spelt_with(&self.options.notation));
        }
        row.stray.take_if(|_| self.options.match_by.is_some());
        Ok(Some(row))
    }
}

impl Iterator for Sheet {
    type Item = Result<Row>;

    fn next(&mut self) -> Option<Self::Item> {
        self.next_row().transpose()
    }
}

fn used_columns(lines: &[Line]) -> Vec<usize> {
    lines.iter().flat_map(|line| &line.cells).map(|(column, _)| *column).sorted().dedup().collect()
}

/// The trimmed text that `line` has in some `columns`.
fn texts(line: &Line, columns: impl Iterator<Item = usize>) -> Vec<String> {
    let found = columns.map(|column| line.cells.binary_search_by_key(&column, |(column, _)| *column));
    found.map(|at| at.map(|at| line.cells[at].1.text.trim().to_owned()).unwrap_or_default()).collect()
}
