//! The table in a sheet: its header, and the rows below that.

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::{Arc, mpsc};

use anabranch_core::Result;
use anabranch_pipeline::Diagnostic;
use itertools::Itertools;

use super::SAMPLE_CELLS;
use super::book::{Line, Opened, Workbook};
use super::cell::{Cell, Kind};
use crate::format::grid::{Heading, about};
use crate::format::options::ReadOptions;
use crate::guesses::ending::{self, MAX_NOTES};
use crate::guesses::header::{self, HEAD};
use crate::values::spelling::{Evidence, Mark, Spelling};

pub(super) struct Row {
    /// As Excel shows it.
    pub number: u64,
    /// One for each of the table's columns.
    pub cells: Vec<Option<Cell>>,
    /// The first cell that is outside those.
    pub stray: Option<Cell>,
    /// Why it may be no data.
    pub doubt: Option<Diagnostic>,
}

pub(super) struct Sheet {
    pub heading: Heading,
    pub file_name: String,
    /// For each of the table's columns.
    pub spellings: Arc<[Spelling]>,
    /// About the rows so far.
    pub warnings: Vec<Diagnostic>,
    options: ReadOptions,
    /// Set once a row of totals has been met.
    doubt: Option<Diagnostic>,
    /// The table's columns, among the sheet's.
    span: Range<usize>,
    /// Some lines that have been looked at, and then the rest.
    ahead: VecDeque<Line>,
    rest: mpsc::Receiver<Result<Line>>,
    next_number: u64,
}

impl Sheet {
    /// `None` if the sheet is empty.
    pub fn open(
        workbook: &Workbook,
        opened: Opened,
        options: &ReadOptions,
    ) -> Result<Option<Self>> {
        let Opened {
            name,
            lines: rest,
            warning,
        } = opened;
        let skipped = options.skip_rows.unwrap_or(0) as u64;
        let head: Vec<Line> = rest
            .iter()
            .filter_ok(|line| line.number > skipped)
            .take(HEAD)
            .try_collect()?;

        // A blank row may set a title off, and more than one says no more. A blank column says
        // nothing.
        let used = used_columns(&head);
        let mut grid = Vec::new();
        let mut indices = Vec::new();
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
        let first = indices.get(found.row).map_or(0, |index| *index);
        let Some(top) = head.get(first) else {
            return Ok(None);
        };
        let used = used_columns(&head[first..]);
        let span = used
            .first()
            .zip(used.last())
            .map_or(0..0, |(left, right)| *left..right + 1);
        let span = match options.match_by {
            Some(_) => 0..options.columns.len().max(span.end),
            None => span,
        };
        let title = Diagnostic::new("a title above the header was skipped")
            .help("`skip_rows` says how many lines to skip");
        let mut heading = Heading {
            first_row: texts(top, span.clone()),
            options: [("sheet", name.clone())]
                .into_iter()
                .chain((first > 0).then(|| ("skip_rows", (top.number - 1).to_string())))
                .collect(),
            warnings: warning
                .into_iter()
                .chain((first > 0).then_some(title))
                .collect(),
            sheet: Some(name),
        };
        if heading.first_row.iter().any(|name| name.contains('\0')) {
            return Err(workbook.unreadable("a column's name holds a NUL"));
        }
        if let Some(doubt) = found.doubt {
            return Err(about(&heading.label(&workbook.file, options), doubt));
        }
        let subtotal = ending::judge_subtotal(grid.iter().skip(found.row + 1).copied(), options)
            .map_err(|refusal| about(&heading.label(&workbook.file, options), refusal))?;
        heading.warnings.extend(subtotal);
        let header_rows = options.header != Some(false);
        let mut sheet = Self {
            heading,
            file_name: workbook.file.name.clone(),
            spellings: Arc::default(),
            warnings: Vec::new(),
            options: options.clone(),
            doubt: None,
            next_number: top.number + u64::from(header_rows),
            span,
            ahead: head
                .into_iter()
                .skip(first + usize::from(header_rows))
                .collect(),
            rest,
        };
        sheet.has_ahead(SAMPLE_CELLS.div_ceil(sheet.width()))?;
        sheet.spellings = sheet
            .span
            .clone()
            .map(|column| sheet.spelling_of(column))
            .collect();
        Ok(Some(sheet))
    }

    pub fn width(&self) -> usize {
        self.span.len()
    }

    /// A number's cell has no spelling, so only the dates in text cells show one.
    fn spelling_of(&self, column: usize) -> Spelling {
        let cells = self
            .ahead
            .iter()
            .filter_map(|line| line.cell(column))
            .filter(|cell| cell.kind == Kind::Text);
        Spelling {
            mark: Mark::LikelyPoint,
            order: Evidence::of(cells.map(|cell| cell.text.as_str())).order(),
        }
    }

    /// Whether `line` is a row of totals with nothing but notes below it.
    fn starts_totals(&mut self, line: &Line) -> Result<bool> {
        let is = |test: fn(&[&str]) -> bool, line: &Line, span: &Range<usize>| {
            test(
                &span
                    .clone()
                    .map(|column| line.cell(column).map_or("", |cell| cell.text.trim()))
                    .collect_vec(),
            )
        };
        Ok(!self.has_ahead(MAX_NOTES + 1)?
            && is(ending::is_totals, line, &self.span)
            && self
                .ahead
                .iter()
                .all(|line| is(ending::may_follow_totals, line, &self.span)))
    }

    /// Whether there are so many more `lines`.
    fn has_ahead(&mut self, lines: usize) -> Result<bool> {
        for line in self
            .rest
            .iter()
            .take(lines.saturating_sub(self.ahead.len()))
        {
            self.ahead.push_back(line?);
        }
        Ok(self.ahead.len() >= lines)
    }

    fn next_row(&mut self) -> Result<Option<Row>> {
        let is_data = self.has_ahead(self.options.skip_footer.unwrap_or(0).saturating_add(1))?;
        let Some(mut line) = self.ahead.pop_front_if(|_| is_data) else {
            return Ok(None);
        };
        if line.number > self.next_number {
            // In a table of one column, a blank row is how a null is written.
            if self.options.skip_empty_rows.unwrap_or(self.width() > 1) {
                let warning = ending::note_empty_rows("between others", true, &self.options);
                self.warnings
                    .extend(warning.filter(|warning| !self.warnings.contains(warning)));
            } else {
                self.ahead.push_front(std::mem::replace(
                    &mut line,
                    Line {
                        number: self.next_number,
                        cells: Vec::new(),
                    },
                ));
            }
        }
        if self.doubt.is_none() && self.starts_totals(&line)? {
            self.doubt = ending::refusal_of_totals(&self.options);
        }
        self.next_number = line.number + 1;
        let cells = self.span.clone().map(|_| None).collect();
        let mut row = Row {
            number: line.number,
            cells,
            stray: None,
            doubt: self.doubt.clone(),
        };
        for (column, cell) in line.cells.into_iter().rev() {
            let place = column
                .checked_sub(self.span.start)
                .and_then(|position| row.cells.get_mut(position));
            *place.unwrap_or(&mut row.stray) = Some(cell);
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
    lines
        .iter()
        .flat_map(|line| &line.cells)
        .map(|(column, _)| *column)
        .sorted()
        .dedup()
        .collect()
}

/// The trimmed text that `line` has in some `columns`.
fn texts(line: &Line, columns: impl Iterator<Item = usize>) -> Vec<String> {
    columns
        .map(|column| {
            line.cell(column)
                .map(|cell| cell.text.trim().to_owned())
                .unwrap_or_default()
        })
        .collect()
}
