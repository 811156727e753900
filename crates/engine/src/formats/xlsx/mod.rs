//! Reads and writes Excel workbooks.
//!
//! A cell has a type, and a column has none. So each cell is spelt as text (`cell`), and a column's type is inferred
//! as a CSV file's is, except that a text cell is never taken for a number.

mod cell;
mod sheet;
mod workbook;
mod writer;

use std::collections::BTreeMap;
use std::sync::Arc;

use anabranch_pipeline::{ColumnType, Diagnostic};
use itertools::Itertools;

pub(crate) use writer::sheet_name;

use super::files::InputFile;
use super::part::Part;
use super::shape::{DecimalComma, Node, Rules};
use super::{
    Compression, Decoded, Decoding, Family, Fault, Format, Inspected, Morsel, Morsels, ReadOptions, Reader, Request,
    Shape, header,
};
use crate::Survey;
use crate::columns::{self, batch_of};
use crate::error::Result;
use cell::{Cell, Kind};
use sheet::{Row, Sheet};

pub(super) const XLSX: Format = Format {
    extensions: &["xlsx", "xlsm"],
    family: Family::Workbook,
    compressions: &[Compression::None],
    inspect,
    write: |outlet, writing, rows| Box::pin(writer::write(outlet, writing, rows)),
};
/// The cells from which types are inferred.
const SAMPLE_CELLS: usize = 50_000;
/// A guess, for the number of rows in a workbook.
const CELL_BYTES: u64 = 6;

struct WorkbookReader {
    options: ReadOptions,
    /// The first file that has a header, whose names the others must have too.
    first_file: String,
    shape: Shape,
    declared: Vec<Option<ColumnType>>,
}

struct SheetMorsel {
    reader: Arc<WorkbookReader>,
    file: Arc<InputFile>,
    request: Request,
    /// Where the sheet has each of the source's columns.
    positions: Arc<[usize]>,
    rows: Vec<Row>,
    warnings: Vec<Diagnostic>,
}

fn inspect(files: &[Arc<InputFile>], options: ReadOptions, known: Option<&Shape>) -> Result<Inspected> {
    let opened = files.iter().map(|file| Sheet::open(file, &options).map(|sheet| (file, sheet)));
    let mut sheets = opened.filter_ok(|(_, sheet)| !sheet.columns.is_empty());
    let first = sheets.next().transpose()?;
    let (first_file, names) = match &first {
        Some((file, sheet)) => (file.name.clone(), sheet.columns.clone()),
        None => (String::new(), header::of_empty(files, &options)?),
    };
    let mut found = Survey::default();
    // Each of several workbooks may be laid out in its own way.
    if let (Some((_, sheet)), [_]) = (&first, files) {
        found.options.push(("sheet", sheet.name.clone()));
        found.options.extend(sheet.title_rows.map(|rows| ("skip_rows", rows.to_string())));
    }
    let declared = names.iter().map(|name| options.declared(name, names.iter().map(String::as_str))).collect();
    let mut reader = WorkbookReader { options: options.clone(), first_file, shape: Shape::default(), declared };
    reader.shape.columns.extend(names.iter().map(|name| (name.clone(), Node::default())));

    let (mut sampled, mut left) = (reader.shape.clone(), SAMPLE_CELLS.div_ceil(names.len()));
    for opened in first.map(Ok).into_iter().chain(sheets) {
        let (file, mut sheet) = opened?;
        let positions = header::positions(&reader.shape, &reader.first_file, file, &sheet.columns)?;
        let rows: Vec<Row> = sheet.by_ref().take(left).try_collect()?;
        found.warnings.append(&mut sheet.warnings);
        reader.observe(&rows, &positions, &mut sampled, false);
        left -= rows.len();
        if left == 0 {
            break;
        }
    }
    reader.shape = known.filter(|known| known.columns.keys().eq(&names)).cloned().unwrap_or(sampled);
    let (schema, hints) = reader.shape.describe(|column| reader.rules(column, false));
    let estimated_rows = files.iter().map(|file| file.stamp.bytes).sum::<u64>() / CELL_BYTES / names.len() as u64;
    Ok(Inspected { reader: Arc::new(reader), schema, estimated_rows, hints, found })
}

impl WorkbookReader {
    fn rules(&self, column: usize, is_past_sample: bool) -> Rules<'_> {
        Rules {
            declared: self.declared[column],
            notation: &self.options.notation,
            decimal_comma: DecimalComma::Doubtful,
            keeps_type: is_past_sample && self.options.rejects,
        }
    }

    fn cell<'a>(&self, row: &'a Row, position: usize) -> Option<&'a Cell> {
        let is_null = |cell: &&Cell| self.options.null_values.iter().any(|null| null == cell.text.trim());
        row.cells.get(position)?.as_ref().filter(|cell| !is_null(cell))
    }

    /// Whether `cell` can be of a type. With a declared one, the user knows better.
    fn may_be(&self, cell: &Cell, column: usize) -> impl Fn(ColumnType) -> bool {
        let is_any = cell.kind == Kind::Typed || self.declared[column].is_some();
        move |kind| is_any || matches!(kind, ColumnType::Date | ColumnType::Timestamp | ColumnType::TimestampTz)
    }

    fn observe(&self, rows: &[Row], positions: &[usize], shape: &mut Shape, is_past_sample: bool) {
        for (column, &position) in positions.iter().enumerate() {
            let (Node::Value(guess), rules) = (&mut shape.columns[column], self.rules(column, is_past_sample)) else {
                continue;
            };
            for cell in rows.iter().filter_map(|row| self.cell(row, position)).filter(|cell| cell.flaw().is_none()) {
                guess.observe(&cell.text, &rules, self.may_be(cell, column));
            }
        }
    }
}

impl Reader for WorkbookReader {
    fn open(self: Arc<Self>, file: &Arc<InputFile>, part: &Part, request: &Request) -> Result<Morsels> {
        let sheet = part.has_start().then(|| Sheet::open(file, &self.options)).transpose()?;
        let Some(mut sheet) = sheet.filter(|sheet| !sheet.columns.is_empty()) else {
            return Ok(Box::new(std::iter::empty()));
        };
        let positions: Arc<[usize]> = header::positions(&self.shape, &self.first_file, file, &sheet.columns)?.into();
        let (file, request) = (file.clone(), request.clone());
        let size = request.batch_rows.min(SAMPLE_CELLS.div_ceil(positions.len()));
        Ok(Box::new(std::iter::from_fn(move || {
            let rows = sheet.by_ref().take(size).try_collect::<_, Vec<_>, _>();
            let rows = Some(rows).filter(|rows| !rows.as_ref().is_ok_and(Vec::is_empty))?;
            let (reader, file, request, positions) = (self.clone(), file.clone(), request.clone(), positions.clone());
            let warnings = std::mem::take(&mut sheet.warnings);
            Some(rows.map(|rows| Box::new(SheetMorsel { reader, file, request, positions, rows, warnings }) as _))
        })))
    }
}

impl Morsel for SheetMorsel {
    fn decode(mut self: Box<Self>, rows: usize) -> Decoding {
        self.rows.truncate(rows);
        Box::new(std::iter::once(
            self.decoded().map_err(|error| Shape::widen_further(error, |shape| self.observe(shape))),
        ))
    }

    fn observe(self: Box<Self>, shape: &mut Shape) -> Result<()> {
        self.reader.observe(&self.rows, &self.positions, shape, true);
        Ok(())
    }
}

impl SheetMorsel {
    fn decoded(&self) -> Result<Decoded> {
        let (reader, rows, mut arrays, mut faults) = (&self.reader, &self.rows, Vec::new(), BTreeMap::new());
        let mut fault = |row: usize, column: Option<&str>, error| {
            let cells = rows[row].cells.iter().chain(Some(&rows[row].stray).filter(|stray| stray.is_some()));
            let raw = cells.map(|cell| cell.as_ref().map_or("", |cell| &cell.text)).join(",");
            let (line, column) = (rows[row].number, column.map(str::to_owned));
            faults.entry(row).or_insert(Fault { row, line, column, error, raw });
        };
        for row in rows.iter().positions(|row| row.stray.is_some()) {
            let stray = Diagnostic::new("the row has a cell that is below no header");
            fault(row, None, stray.help("name that column, or set bad rows aside with `on_error: reject`"));
        }
        for name in columns::names(&self.request.columns) {
            let Some(column) = reader.shape.columns.get_index_of(name) else { continue };
            let rules = reader.rules(column, true);
            let reading = reader.shape.guess(column).reading(&rules);
            let mut cells = rows.iter().map(|row| reader.cell(row, self.positions[column])).collect_vec();
            for (row, cell) in cells.iter_mut().enumerate() {
                if let Some(flaw) = cell.and_then(Cell::flaw) {
                    fault(row, Some(name), flaw);
                    *cell = None;
                }
            }
            let texts = cells.iter().map(|cell| cell.map(|cell| cell.spelt_for(reading.column_type))).collect_vec();
            let (array, mut misfits) = reading.parse(&texts.iter().map(Option::as_deref).collect_vec(), rules.notation);
            let is_mistyped = |cell: &Cell| {
                reading.is_inferred && !cell.text.trim().is_empty() && !reader.may_be(cell, column)(reading.column_type)
            };
            misfits.extend(cells.iter().positions(|cell| cell.is_some_and(is_mistyped)));
            for (row, cell) in misfits.into_iter().sorted().filter_map(|row| Some((row, cells[row]?))) {
                let place = || format!("{}, row {}", self.file.name, rows[row].number);
                reader.shape.widen_for(&cell.text, column, reading, &rules, reader.may_be(cell, column), place)?;
                fault(row, Some(name), reading.refusal(&cell.text));
            }
            arrays.push(array);
        }
        let batch = batch_of(&self.request.columns, arrays, rows.len())?;
        Ok(Decoded { batch, faults: faults.into_values().collect(), warnings: self.warnings.clone() })
    }
}
