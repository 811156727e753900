//! Refuses a workbook that would fill the memory, before the library unpacks it.

use std::io::{self, BufReader};

use anabranch_core::{Error, Result};
use anabranch_pipeline::Diagnostic;
use quick_xml::events::{BytesStart, Event};
use zip::ZipArchive;

use super::book::{Kind, Workbook};
use crate::files::InputFile;

pub(super) const MAX_ROWS: u32 = 1 << 20;
/// The library holds all sheets of an `.xls` or an `.ods` in memory, with the empty cells between
/// the others.
pub(super) const MAX_HELD_CELLS: u64 = 20_000_000;
/// A workbook's shared texts are all held in memory, and so is the whole of an `.xls`.
const MAX_TEXT_BYTES: u64 = 1 << 30;
/// Real workbooks unpack to about ten times their size, and one that is made to fill memory to a
/// thousand times.
const MAX_RATIO: u64 = 200;
/// What any workbook may unpack to, beside that.
const FREE_BYTES: u64 = 16 << 20;

pub(super) fn too_large(file: &InputFile) -> Error {
    let large = Diagnostic::new(format!(
        "{} unpacks to more than {MAX_RATIO} times its size",
        file.name
    ));
    large
        .help("if the workbook is sound, save the sheet as CSV")
        .into()
}

pub(super) fn allowance(file: &InputFile) -> u64 {
    FREE_BYTES + MAX_RATIO * file.bytes()
}

/// Also refuses damaged parts, since reading a sheet's cells stops short of its checksum.
pub(super) fn check(workbook: &Workbook) -> Result<()> {
    let file = &workbook.file;
    let too_much_text = || {
        Error::user(format!(
            "{} holds more than {} GiB of texts",
            file.name,
            MAX_TEXT_BYTES >> 30
        ))
    };
    if workbook.kind == Kind::Xls {
        return (file.bytes() <= MAX_TEXT_BYTES)
            .then_some(())
            .ok_or_else(too_much_text);
    }
    let mut archive =
        ZipArchive::new(workbook.bytes()?).map_err(|error| workbook.unreadable(error))?;
    let mut left = allowance(file);
    for index in 0..archive.len() {
        let mut part = archive
            .by_index(index)
            .map_err(|error| workbook.unreadable(error))?;
        left = left
            .checked_sub(part.size())
            .ok_or_else(|| too_large(file))?;
        if part.size() > MAX_TEXT_BYTES && !part.name_raw().starts_with(b"xl/worksheets/") {
            return Err(too_much_text());
        }
        if workbook.kind == Kind::Ods && part.name_raw() == b"content.xml" {
            check_repeats(workbook, &mut part)?;
        }
        io::copy(&mut part, &mut io::sink()).map_err(|error| workbook.unreadable(error))?;
    }
    Ok(())
}

/// The rectangle around the values of an `.ods` sheet, and their bytes, once its repeated rows and
/// cells are spelt out.
#[derive(Default)]
struct Extent {
    /// Where the current row and cell end, and how often each is repeated.
    row: (u64, u64),
    column: (u64, u64),
    rows: u64,
    columns: u64,
    bytes: u64,
}

fn check_repeats(workbook: &Workbook, content: impl io::Read) -> Result<()> {
    let mut reader = quick_xml::Reader::from_reader(BufReader::new(content));
    let mut extent = Extent::default();
    let mut cells_before = 0_u64;
    let mut buffer = Vec::new();
    loop {
        buffer.clear();
        match reader
            .read_event_into(&mut buffer)
            .map_err(|error| workbook.unreadable(error))?
        {
            Event::Start(tag) | Event::Empty(tag) => match tag.local_name().as_ref() {
                "table" => {
                    cells_before += extent.cells();
                    extent = Extent {
                        bytes: extent.bytes,
                        ..Extent::default()
                    };
                }
                "table-row" => {
                    extent.row = after(extent.row, count(&tag, "table:number-rows-repeated"));
                    extent.column = (0, 0);
                }
                "table-cell" | "covered-table-cell" => {
                    extent.column =
                        after(extent.column, count(&tag, "table:number-columns-repeated"));
                    if tag.contains("office:") || tag.contains("table:formula") {
                        extent.hold(if tag.contains("string-value") || tag.contains("formula") {
                            tag.len() as u64
                        } else {
                            0
                        });
                    }
                }
                "s" => extent.hold(count(&tag, "text:c")),
                _ => {}
            },
            Event::Text(text) if !text.trim().is_empty() && extent.column.0 > 0 => {
                extent.hold(text.len() as u64)
            }
            Event::Eof => return Ok(()),
            _ => {}
        }
        if cells_before.saturating_add(extent.cells()) > MAX_HELD_CELLS {
            return Err(workbook.unreadable("its sheets span more than 20,000,000 cells"));
        }
        if extent.bytes > allowance(&workbook.file) {
            return Err(too_large(&workbook.file));
        }
    }
}

fn count(tag: &BytesStart<'_>, attribute: &str) -> u64 {
    tag.try_get_attribute(attribute)
        .ok()
        .flatten()
        .and_then(|count| count.value.parse().ok())
        .unwrap_or(1)
}

fn after((end, _): (u64, u64), repeats: u64) -> (u64, u64) {
    (end.saturating_add(repeats), repeats)
}

impl Extent {
    fn hold(&mut self, bytes: u64) {
        self.rows = self.rows.max(self.row.0);
        self.columns = self.columns.max(self.column.0);
        self.bytes = self.bytes.saturating_add(
            bytes
                .saturating_mul(self.row.1)
                .saturating_mul(self.column.1),
        );
    }

    fn cells(&self) -> u64 {
        self.rows.saturating_mul(self.columns)
    }
}
