//! Streams the cells of a workbook's sheets, within the `limits` of a sheet and of memory.

use std::fmt::Display;
use std::io::BufReader;
use std::sync::{Arc, mpsc};

use anabranch_core::columns::abbreviate;
use anabranch_core::panics::guarded;
use anabranch_core::{Error, Result, threads};
use anabranch_pipeline::Diagnostic;
use anabranch_storage::Blob;
use calamine::{
    CellType, Data, Ods, Range, Reader, SheetType, SheetVisible, Sheets, Xls, XlsOptions, Xlsb,
    Xlsx,
};
use itertools::Itertools;

use super::cell::Cell;
use super::limits::{self, MAX_HELD_CELLS, MAX_ROWS};
use super::number_formats::NumberFormats;
use crate::files::InputFile;
use crate::format::reader::MAX_COLUMNS;

const ROWS_AHEAD: usize = 256;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Kind {
    Xlsx,
    Xlsb,
    Xls,
    Ods,
}

/// A row of a sheet that has a value.
#[derive(Default)]
pub(super) struct Line {
    /// As Excel shows it.
    pub number: u64,
    /// The cells that have a value, each with its column, from left to right.
    pub cells: Vec<(usize, Cell)>,
}

impl Line {
    pub fn cell(&self, column: usize) -> Option<&Cell> {
        self.cells
            .binary_search_by_key(&column, |(column, _)| *column)
            .ok()
            .map(|at| &self.cells[at].1)
    }
}

/// A sheet that is being read. The next is read when this one has been, or is dropped.
pub(super) struct Opened {
    pub name: String,
    pub lines: mpsc::Receiver<Result<Line>>,
    /// Says that it was chosen among several.
    pub warning: Option<Diagnostic>,
}

#[derive(Clone)]
pub(super) struct Workbook {
    pub file: Arc<InputFile>,
    pub kind: Kind,
}

/// Gathers the cells of one sheet into lines.
struct Lines<'a> {
    workbook: &'a Workbook,
    sender: &'a mpsc::SyncSender<Result<Line>>,
    line: Line,
    last: Option<(u32, u32)>,
    /// The bytes of text that the sheet may still hold.
    allowance: u64,
}

impl Workbook {
    /// The sheets that are `wanted`, in their order. The library lends its cells, so a thread of
    /// their own reads them.
    pub fn sheets(self, wanted: Option<String>) -> Result<mpsc::IntoIter<Result<Opened>>> {
        let (sender, sheets) = mpsc::sync_channel(0);
        let read = move || {
            if let Err(error) = self.guard(|| self.send_sheets(wanted.as_deref(), &sender)) {
                sender.send(Err(error)).ok();
            }
        };
        threads::planner()
            .spawn(read)
            .map_err(threads::thread_refused)?;
        Ok(sheets.into_iter())
    }

    pub fn unreadable(&self, cause: impl Display) -> Error {
        let format = match self.kind {
            Kind::Xlsx => "xlsx",
            Kind::Xlsb => "xlsb",
            Kind::Xls => "xls",
            Kind::Ods => "ods",
        };
        let unreadable = Diagnostic::new(format!(
            "{} cannot be read as {format}: {cause}",
            self.file.name
        ));
        unreadable
            .help("if it has a password, save it without one; if it has another format, give that as `format`")
            .into()
    }

    fn guard(&self, read: impl FnOnce() -> Result<()>) -> Result<()> {
        guarded(read).unwrap_or_else(|| Err(self.unreadable("it is damaged")))
    }

    pub fn bytes(&self) -> Result<BufReader<Blob>> {
        Ok(BufReader::new(self.file.open()?))
    }

    fn open(&self) -> Result<Sheets<BufReader<Blob>>> {
        limits::check(self)?;
        let bytes = self.bytes()?;
        match self.kind {
            Kind::Xlsx => Xlsx::new(bytes)
                .map(Sheets::Xlsx)
                .map_err(|error| self.unreadable(error)),
            Kind::Xlsb => Xlsb::new(bytes)
                .map(Sheets::Xlsb)
                .map_err(|error| self.unreadable(error)),
            Kind::Ods => Ods::new(bytes)
                .map(Sheets::Ods)
                .map_err(|error| self.unreadable(error)),
            Kind::Xls => {
                let mut options = XlsOptions::default();
                options.max_cells = MAX_HELD_CELLS as usize;
                Xls::new_with_options(bytes, options)
                    .map(Sheets::Xls)
                    .map_err(|error| self.unreadable(error))
            }
        }
    }

    fn send_sheets(
        &self,
        wanted: Option<&str>,
        sheets: &mpsc::SyncSender<Result<Opened>>,
    ) -> Result<()> {
        let mut book = self.open()?;
        let (names, warning) = self.choose(book.sheets_metadata(), wanted)?;
        for name in names {
            let (sender, lines) = mpsc::sync_channel(ROWS_AHEAD);
            if sheets
                .send(Ok(Opened {
                    name: name.clone(),
                    lines,
                    warning: warning.clone(),
                }))
                .is_err()
            {
                break;
            }
            let allowance = limits::allowance(&self.file);
            let lines = Lines {
                workbook: self,
                sender: &sender,
                line: Line::default(),
                last: None,
                allowance,
            };
            // Otherwise the sheet would seem to end there.
            if let Err(error) = self.guard(|| self.read(&mut book, &name, lines)) {
                sender.send(Err(error)).ok();
                break;
            }
        }
        Ok(())
    }

    /// `wanted` is a name in any letter case, or a glob for those that are visible.
    fn choose(
        &self,
        all: &[calamine::Sheet],
        wanted: Option<&str>,
    ) -> Result<(Vec<String>, Option<Diagnostic>)> {
        let sheets = all.iter().filter(|sheet| sheet.typ == SheetType::WorkSheet);
        let mut visible = sheets
            .clone()
            .filter(|sheet| sheet.visible == SheetVisible::Visible)
            .map(|sheet| &sheet.name);
        let Some(wanted) = wanted else {
            let first = visible
                .next()
                .ok_or_else(|| self.unreadable("it has no visible sheet"))?;
            let warning = visible.next().map(|next| {
                Diagnostic::new(format!(
                    "only the first sheet, `{}`, was read",
                    abbreviate(first)
                ))
                .help(format!(
                    "`sheet` names another, such as `{}`, and `sheet: \"*\"` reads all",
                    abbreviate(next)
                ))
            });
            return Ok((vec![first.clone()], warning));
        };
        let lower = wanted.to_lowercase();
        let mut names = sheets
            .clone()
            .map(|sheet| &sheet.name)
            .filter(|name| name.to_lowercase() == lower)
            .collect_vec();
        if let Ok(glob) = glob::Pattern::new(&lower)
            && names.is_empty()
        {
            names.extend(visible.filter(|name| glob.matches(&name.to_lowercase())));
        }
        if names.is_empty() {
            let unknown =
                Diagnostic::unknown("sheet", wanted, sheets.map(|sheet| sheet.name.as_str()));
            return Err(crate::format::grid::about(&self.file.name, unknown));
        }
        Ok((names.into_iter().cloned().collect(), None))
    }

    fn read(
        &self,
        book: &mut Sheets<BufReader<Blob>>,
        sheet: &str,
        mut lines: Lines<'_>,
    ) -> Result<()> {
        match book {
            Sheets::Xlsx(book) => {
                let mut cells = book
                    .worksheet_cells_reader(sheet)
                    .map_err(|error| self.unreadable(error))?;
                let formats = NumberFormats::new(cells.styles());
                // The library gives a cell's formula or its style, so the styles take a second
                // reader.
                let mut twin = formats
                    .as_ref()
                    .map(|_| self.bytes())
                    .transpose()?
                    .map(Xlsx::new)
                    .transpose();
                let twin = twin.as_mut().map_err(|error| self.unreadable(error))?;
                let styled = twin
                    .as_mut()
                    .map(|twin| twin.worksheet_cells_reader(sheet))
                    .transpose();
                let mut styled = styled.map_err(|error| self.unreadable(error))?;
                while let Some(found) = cells
                    .next_cell_with_formula_metadata()
                    .map_err(|error| self.unreadable(error))?
                {
                    let style = styled
                        .as_mut()
                        .map_or(Ok(None), |styled| styled.next_cell_with_style_id());
                    let value = match formats
                        .as_ref()
                        .zip(style.map_err(|error| self.unreadable(error))?)
                    {
                        Some((formats, (_, style))) => formats.correct(found.value, style),
                        None => found.value,
                    };
                    if !lines.add(found.pos, Cell::of(&value, found.formula.is_some()))? {
                        return Ok(());
                    }
                }
            }
            Sheets::Xlsb(book) => {
                let mut cells = book
                    .worksheet_cells_reader(sheet)
                    .map_err(|error| self.unreadable(error))?;
                while let Some(found) = cells.next_cell().map_err(|error| self.unreadable(error))? {
                    if !lines.add(found.get_position(), Cell::of(found.get_value(), false))? {
                        return Ok(());
                    }
                }
            }
            held => {
                let values = held
                    .worksheet_range(sheet)
                    .map_err(|error| self.unreadable(error))?;
                // An `.xls` has a result beside every formula.
                let formulas = match held {
                    Sheets::Ods(_) => held.worksheet_formula(sheet),
                    _ => Ok(Range::empty()),
                };
                let formulas = formulas.map_err(|error| self.unreadable(error))?;
                for place in used_places(&values).merge(used_places(&formulas)).dedup() {
                    let value = values.get_value(place).unwrap_or(&Data::Empty);
                    let has_formula = formulas.get_value(place).is_some_and(|it| !it.is_empty());
                    if !lines.add(place, Cell::of_held(value, has_formula))? {
                        return Ok(());
                    }
                }
            }
        }
        lines.send(Line::default());
        Ok(())
    }
}

/// The row and the column of each cell that holds something, in order.
fn used_places<T: CellType>(range: &Range<T>) -> impl Iterator<Item = (u32, u32)> {
    let (top, left) = range.start().unwrap_or_default();
    range
        .used_cells()
        .map(move |(row, column, _)| (top + row as u32, left + column as u32))
}

impl Lines<'_> {
    /// False if no more are wanted.
    fn add(&mut self, place @ (row, column): (u32, u32), cell: Option<Cell>) -> Result<bool> {
        let Some(cell) = cell else { return Ok(true) };
        if row >= MAX_ROWS
            || column as usize >= MAX_COLUMNS
            || self.last.replace(place) >= Some(place)
        {
            return Err(self
                .workbook
                .unreadable("a cell is outside the sheet, or out of order"));
        }
        // One shared text may fill any number of cells.
        let left = self.allowance.checked_sub(cell.text.len() as u64);
        self.allowance = left.ok_or_else(|| limits::too_large(&self.workbook.file))?;
        let number = u64::from(row) + 1;
        let is_wanted = number == self.line.number
            || self.send(Line {
                number,
                cells: Vec::new(),
            });
        self.line.cells.push((column as usize, cell));
        Ok(is_wanted)
    }

    /// Hands on the line so far, and goes on with the `next`.
    fn send(&mut self, next: Line) -> bool {
        let whole = std::mem::replace(&mut self.line, next);
        whole.cells.is_empty() || self.sender.send(Ok(whole)).is_ok()
    }
}
