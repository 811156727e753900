//! Streams one sheet's cells out of a workbook, within the limits of a sheet and of memory.

use std::fmt::Display;
use std::io::{self, BufReader};
use std::sync::{Arc, mpsc};

use anabranch_pipeline::Diagnostic;
use calamine::{Reader, SheetType, SheetVisible, Xlsx};

use super::cell::Cell;
use crate::columns::abbreviate;
use crate::error::{Error, Result};
use crate::formats::MAX_COLUMNS;
use crate::formats::files::InputFile;
use crate::storage::Blob;
use crate::threads;

pub(super) const MAX_ROWS: u32 = 1 << 20;
/// A workbook's shared texts are all held in memory.
const MAX_TEXT_BYTES: u64 = 1 << 30;
/// Real workbooks unpack to about ten times their size, and one that is made to fill memory to a thousand times.
const MAX_RATIO: u64 = 200;
/// What any workbook may unpack to, beside that.
const FREE_BYTES: u64 = 16 << 20;
const ROWS_AHEAD: usize = 256;

/// A row of a sheet that has a value.
#[derive(Default)]
pub(super) struct Line {
    /// As Excel shows it.
    pub number: u64,
    /// Those that have a value, each with its column, from left to right.
    pub cells: Vec<(usize, Cell)>,
}

pub(super) fn unreadable(file: &InputFile, cause: impl Display) -> Error {
    let unreadable = Diagnostic::new(format!("{} cannot be read as xlsx: {cause}", file.name));
    unreadable.help("if it has a password or another format, save it as a plain .xlsx").into()
}

fn too_large(file: &InputFile) -> Error {
    let large = Diagnostic::new(format!("{} unpacks to more than {MAX_RATIO} times its size", file.name));
    large.help("if the workbook is sound, save the sheet as CSV").into()
}

fn allowance(file: &InputFile) -> u64 {
    FREE_BYTES + MAX_RATIO * file.stamp.bytes
}

/// A sheet that is being read.
pub(super) struct Opened {
    pub name: String,
    pub lines: mpsc::Receiver<Result<Line>>,
    /// Says that it was chosen among several.
    pub warning: Option<Diagnostic>,
}

/// The library lends its cells, so a thread of their own reads them.
pub(super) fn open(file: &Arc<InputFile>, wanted: Option<&str>) -> Result<Opened> {
    check_parts(file)?;
    let mut workbook = Xlsx::new(BufReader::new(file.open()?)).map_err(|error| unreadable(file, error))?;
    let sheets = workbook.sheets_metadata().iter().filter(|sheet| sheet.typ == SheetType::WorkSheet);
    let mut visible = sheets.clone().filter(|sheet| sheet.visible == SheetVisible::Visible);
    let name = match wanted {
        Some(wanted) => {
            let found = sheets.clone().find(|sheet| sheet.name.to_lowercase() == wanted.to_lowercase());
            let unknown = Diagnostic::unknown("sheet", wanted, sheets.map(|sheet| sheet.name.as_str()));
            found.ok_or(Diagnostic { message: format!("{}: {}", file.name, unknown.message), ..unknown })?
        }
        None => visible.next().ok_or_else(|| unreadable(file, "it has no visible sheet"))?,
    };
    let warning = visible.next().filter(|_| wanted.is_none()).map(|next| {
        let (first, next) = (abbreviate(&name.name), abbreviate(&next.name));
        Diagnostic::new(format!("only the first sheet, `{first}`, was read"))
            .help(format!("`sheet` names another, such as `{next}`"))
    });
    let (name, file, (lines, received)) = (name.name.clone(), file.clone(), mpsc::sync_channel(ROWS_AHEAD));
    let sheet = name.clone();
    let read = move || {
        let read = || read_lines(&mut workbook, &file, &sheet, |line| lines.send(Ok(line)).is_ok());
        // Otherwise the sheet would seem to end there.
        let ended = std::panic::catch_unwind(std::panic::AssertUnwindSafe(read));
        if let Err(error) = ended.unwrap_or_else(|_| Err(unreadable(&file, "it is damaged"))) {
            lines.send(Err(error)).ok();
        }
    };
    std::thread::Builder::new().spawn(read).map_err(threads::refused)?;
    Ok(Opened { name, lines: received, warning })
}

/// Refuses parts that are too large or damaged. Reading a sheet's cells stops short of its checksum.
fn check_parts(file: &InputFile) -> Result<()> {
    let mut archive = zip::ZipArchive::new(BufReader::new(file.open()?)).map_err(|error| unreadable(file, error))?;
    let mut left = allowance(file);
    for index in 0..archive.len() {
        let mut part = archive.by_index(index).map_err(|error| unreadable(file, error))?;
        left = left.checked_sub(part.size()).ok_or_else(|| too_large(file))?;
        if part.size() > MAX_TEXT_BYTES && !part.name_raw().starts_with(b"xl/worksheets/") {
            return Err(Error::user(format!("{} holds more than {} GiB of texts", file.name, MAX_TEXT_BYTES >> 30)));
        }
        io::copy(&mut part, &mut io::sink()).map_err(|error| unreadable(file, error))?;
    }
    Ok(())
}

/// Hands each line to `take`, until that wants no more.
fn read_lines(
    workbook: &mut Xlsx<BufReader<Blob>>,
    file: &InputFile,
    sheet: &str,
    mut take: impl FnMut(Line) -> bool,
) -> Result<()> {
    let mut cells = workbook.worksheet_cells_reader(sheet).map_err(|error| unreadable(file, error))?;
    let (mut line, mut last, mut left) = (Line::default(), None, allowance(file));
    while let Some(found) = cells.next_cell_with_formula_metadata().map_err(|error| unreadable(file, error))? {
        let Some(cell) = Cell::of(&found.value, found.formula.is_some()) else { continue };
        let (row, column) = (found.pos.0, found.pos.1 as usize);
        if row >= MAX_ROWS || column >= MAX_COLUMNS || last.replace(found.pos) >= Some(found.pos) {
            return Err(unreadable(file, "a cell is outside the sheet, or out of order"));
        }
        // One shared text may fill any number of cells.
        left = left.checked_sub(cell.text.len() as u64).ok_or_else(|| too_large(file))?;
        if u64::from(row) >= line.number {
            let whole = std::mem::replace(&mut line, Line { number: u64::from(row) + 1, cells: Vec::new() });
            if !whole.cells.is_empty() && !take(whole) {
                return Ok(());
            }
        }
        line.cells.push((column, cell));
    }
    if !line.cells.is_empty() {
        take(line);
    }
    Ok(())
}
