//! The rows below a sheet's header, with each cell as text.

use std::borrow::Cow;
use std::collections::VecDeque;
use std::fmt::Display;
use std::io::BufReader;
use std::ops::Range;
use std::sync::{Arc, mpsc};

use anabranch_pipeline::{ColumnType, Diagnostic};
use calamine::{DataRef, ExcelDateTime, Reader, SheetType, SheetVisible, Xlsx};
use itertools::Itertools;

use crate::error::{Error, Result};
use crate::formats::files::InputFile;
use crate::formats::header::{self, HEAD};
use crate::formats::{Compression, ReadOptions};
use crate::threads;

pub(super) const MAX_ROWS: u32 = 1 << 20;
pub(super) const MAX_COLUMNS: usize = 1 << 14;
/// A workbook's texts are all held in memory.
const MAX_TEXT_BYTES: u64 = 1 << 30;
const ROWS_AHEAD: usize = 256;

pub(super) struct Cell {
    pub text: String,
    pub is_text: bool,
}

#[derive(Default)]
pub(super) struct Row {
    /// As Excel shows it.
    pub number: u64,
    pub cells: Vec<Option<Cell>>,
    /// Whether it had a cell outside the table's columns.
    pub has_stray: bool,
}

pub(super) struct Sheet {
    pub name: String,
    /// Empty if the sheet is.
    pub columns: Vec<String>,
    pub has_title: bool,
    /// The table's columns, among the sheet's.
    span: Range<usize>,
    /// The rows that have a value: some that have been looked at, and then the rest.
    head: VecDeque<Row>,
    rest: mpsc::Receiver<Result<Row>>,
    next_number: u64,
}

fn unreadable(file: &InputFile, cause: impl Display) -> Error {
    let unreadable = Diagnostic::new(format!("{} cannot be read as xlsx: {cause}", file.name));
    unreadable.help("if it has a password or another format, save it as a plain .xlsx").into()
}

impl Sheet {
    pub fn open(file: &Arc<InputFile>, options: &ReadOptions) -> Result<Self> {
        let (name, rest) = start(file, options)?;
        let skipped = options.skip_rows.unwrap_or(0) as u64;
        let head: Vec<Row> = rest.iter().filter_ok(|row| row.number > skipped).take(HEAD).try_collect()?;
        let (top, left, width) = (head.first().map_or(0, |row| row.number), left_edge(&head), right_edge(&head));

        // A blank row may set a title off, and more than one says no more.
        let (mut grid, mut indices, mut last) = (Vec::new(), Vec::new(), top);
        for (index, row) in head.iter().enumerate() {
            if row.number > last + 1 {
                grid.push(vec![String::new(); width - left]);
                indices.push(index);
            }
            grid.push(row.texts(left..width));
            indices.push(index);
            last = row.number;
        }
        let first =
            indices.get(header::find(&grid.iter().map(Vec::as_slice).collect_vec(), options)).map_or(0, |at| *at);
        let span = left_edge(&head[first..])..right_edge(&head[first..]);
        let columns = head.get(first).map(|row| header::names(&row.texts(span.clone()), options)).unwrap_or_default();
        let header_rows = usize::from(options.header != Some(false));
        let next_number = head.get(first).map_or(0, |row| row.number) + header_rows as u64;
        let head = head.into_iter().skip(first + header_rows).collect();
        Ok(Self { name, columns, has_title: first > 0, span, head, rest, next_number })
    }
}

fn left_edge(rows: &[Row]) -> usize {
    rows.iter().filter_map(|row| row.cells.iter().position(Option::is_some)).min().unwrap_or(0)
}

fn right_edge(rows: &[Row]) -> usize {
    rows.iter().map(|row| row.cells.len()).max().unwrap_or(0)
}

impl Iterator for Sheet {
    type Item = Result<Row>;

    fn next(&mut self) -> Option<Self::Item> {
        let mut row = match self.head.pop_front().map(Ok).or_else(|| self.rest.recv().ok())? {
            Ok(row) => row,
            failed => return Some(failed),
        };
        // In a table of one column, a blank row is a null.
        if self.span.len() == 1 && row.number > self.next_number {
            self.head.push_front(std::mem::replace(&mut row, Row { number: self.next_number, ..Row::default() }));
        }
        self.next_number = row.number + 1;
        let before = row.cells.drain(..self.span.start.min(row.cells.len())).flatten().count();
        row.has_stray = before > 0 || row.cells.len() > self.span.len();
        Some(Ok(row))
    }
}

impl Row {
    fn texts(&self, span: Range<usize>) -> Vec<String> {
        span.map(|at| self.cells.get(at).and_then(Option::as_ref).map(|cell| cell.text.clone()).unwrap_or_default())
            .collect()
    }
}

/// The sheet's name, and its rows that have a value. The library lends its cells, so a thread of their own reads them.
fn start(file: &Arc<InputFile>, options: &ReadOptions) -> Result<(String, mpsc::Receiver<Result<Row>>)> {
    if Compression::of(file.name.as_ref()).is_some() {
        return Err(unreadable(file, "the format has its own compression; unpack the file first"));
    }
    check_size(file)?;
    let mut workbook = Xlsx::new(BufReader::new(file.open()?)).map_err(|error| unreadable(file, error))?;
    let sheets = workbook.sheets_metadata().iter().filter(|sheet| sheet.typ == SheetType::WorkSheet);
    let name = match &options.sheet {
        Some(wanted) => {
            let found = sheets.clone().find(|sheet| sheet.name.to_lowercase() == wanted.to_lowercase());
            let unknown = Diagnostic::unknown("sheet", wanted, sheets.map(|sheet| sheet.name.as_str()));
            found.ok_or(Diagnostic { message: format!("{}: {}", file.name, unknown.message), ..unknown })?
        }
        None => (sheets.into_iter().find(|sheet| sheet.visible == SheetVisible::Visible))
            .ok_or_else(|| unreadable(file, "it has no visible sheet"))?,
    };
    let (name, file, (rows, received)) = (name.name.clone(), file.clone(), mpsc::sync_channel(ROWS_AHEAD));
    let sheet = name.clone();
    let read = move || {
        let read = std::panic::AssertUnwindSafe(|| read_rows(&mut workbook, &sheet, |row| rows.send(Ok(row)).is_ok()));
        // Otherwise the sheet would seem to end there.
        let ended = std::panic::catch_unwind(read).unwrap_or_else(|_| Err("it is damaged".to_owned()));
        ended.map_err(|cause| rows.send(Err(unreadable(&file, cause)))).ok();
    };
    std::thread::Builder::new().spawn(read).map_err(threads::refused)?;
    Ok((name, received))
}

/// Refuses a workbook whose parts, but for the sheets that are streamed, would unpack to too much.
fn check_size(file: &InputFile) -> Result<()> {
    let mut archive = zip::ZipArchive::new(BufReader::new(file.open()?)).map_err(|error| unreadable(file, error))?;
    for index in 0..archive.len() {
        let part = archive.by_index_raw(index).map_err(|error| unreadable(file, error))?;
        if part.size() > MAX_TEXT_BYTES && !part.name_raw().starts_with(b"xl/worksheets/") {
            return Err(Error::user(format!("{} holds more than {} GiB of texts", file.name, MAX_TEXT_BYTES >> 30)));
        }
    }
    Ok(())
}

/// Hands each row that has a value to `take`, until that wants no more.
fn read_rows(
    workbook: &mut Xlsx<BufReader<crate::storage::Blob>>,
    sheet: &str,
    mut take: impl FnMut(Row) -> bool,
) -> Result<(), String> {
    let (mut cells, mut row) =
        (workbook.worksheet_cells_reader(sheet).map_err(|error| error.to_string())?, Row::default());
    while let Some(cell) = cells.next_cell().map_err(|error| error.to_string())? {
        let ((line, column), Some(value)) = (cell.get_position(), Cell::of(cell.get_value())) else { continue };
        let (number, column) = (u64::from(line) + 1, column as usize);
        if line >= MAX_ROWS || column >= MAX_COLUMNS || number < row.number {
            return Err("a cell is outside the sheet, or out of order".to_owned());
        }
        if number > row.number {
            let whole = std::mem::replace(&mut row, Row { number, ..Row::default() });
            if !whole.cells.is_empty() && !take(whole) {
                return Ok(());
            }
        }
        row.cells.resize_with(row.cells.len().max(column + 1), || None);
        row.cells[column] = Some(value);
    }
    if !row.cells.is_empty() {
        take(row);
    }
    Ok(())
}

impl Cell {
    /// `None` for a blank one.
    fn of(value: &DataRef<'_>) -> Option<Self> {
        let (text, is_text) = match value {
            DataRef::Empty => return None,
            DataRef::Int(number) => (number.to_string(), false),
            DataRef::Float(number) if number.abs() < 1e16 && number.fract() == 0.0 => (number.to_string(), false),
            DataRef::Float(number) => (ryu::Buffer::new().format(*number).replace('e', "e+").replace("+-", "-"), false),
            DataRef::Bool(truth) => (truth.to_string(), false),
            DataRef::DateTime(time) => (spell_time(time), false),
            DataRef::String(text) | DataRef::DateTimeIso(text) | DataRef::DurationIso(text) => (text.clone(), true),
            DataRef::SharedString(text) => ((*text).to_owned(), true),
            DataRef::Error(error) => (error.to_string(), true),
        };
        (!text.is_empty()).then_some(Self { text, is_text })
    }

    /// Its text for a column of this type. Excel shows 15 digits of a sum, and those are what a decimal gets.
    pub fn spelt_for(&self, column_type: ColumnType) -> Cow<'_, str> {
        let is_rounded = !self.is_text && matches!(column_type, ColumnType::Decimal(..)) && self.text.contains('.');
        match is_rounded.then(|| self.text.parse::<f64>()) {
            Some(Ok(number)) => format!("{number:.14e}").into(),
            _ => self.text.as_str().into(),
        }
    }
}

fn spell_time(time: &ExcelDateTime) -> String {
    let millis = (time.as_f64().abs() * 86_400_000.0).round() as u64;
    let (hours, fraction) = (millis / 3_600_000, format!(".{:03}", millis % 1000));
    let clock = |hours: u64| {
        format!("{hours:02}:{:02}:{:02}{}", millis / 60_000 % 60, millis / 1000 % 60, fraction.trim_end_matches(".000"))
    };
    match time.as_datetime().filter(|_| time.is_datetime() && time.as_f64() >= 1.0) {
        Some(moment) if millis.is_multiple_of(86_400_000) => moment.date().to_string(),
        Some(moment) => format!("{} {}", moment.date(), clock(hours % 24)),
        None => format!("{}{}", if time.as_f64() < 0.0 { "-" } else { "" }, clock(hours)),
    }
}
