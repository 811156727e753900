//! Reads workbooks, and writes those of Excel.
//!
//! A cell has a type, and a column has none. So each cell is spelt as text (`cell`), and a column's
//! type is inferred as a CSV file's is, except that a text cell is never taken for a number.

mod book;
mod cell;
mod decode;
mod limits;
mod number_formats;
mod sheet;
mod writer;

use std::sync::Arc;

use anabranch_core::Result;
use itertools::Itertools;

use crate::files::InputFile;
use crate::files::compression::Compression;
use crate::files::part::Part;
use crate::format::grid::{Grid, Heading, Sample, Slot, Table, TableReading, Tables};
use crate::format::options::ReadOptions;
use crate::format::reader::Morsels;
use crate::format::{Family, Format};
use crate::inference::Shape;
use crate::types::Layout;
use book::{Kind, Workbook};
use decode::{SheetMorsel, observe};
use sheet::{Row, Sheet};

pub use crate::format::writer::SheetPlan;
pub use writer::sheet_name;

pub const XLSX: Format = Format {
    extensions: &["xlsx", "xlsm"],
    family: Family::Workbook,
    compressions: &[Compression::None],
    inspect: crate::format::grid::inspect,
    tables: Some(|file, options| tables(file, Kind::Xlsx, options)),
    write: Some(|outlet, writing, rows| Box::pin(writer::write(outlet, writing, rows))),
    layout: Layout::Engine,
};
pub(crate) const XLS: Format = Format {
    extensions: &["xls"],
    tables: Some(|file, options| tables(file, Kind::Xls, options)),
    write: None,
    ..XLSX
};
pub(crate) const XLSB: Format = Format {
    extensions: &["xlsb"],
    tables: Some(|file, options| tables(file, Kind::Xlsb, options)),
    ..XLS
};
pub(crate) const ODS: Format = Format {
    extensions: &["ods"],
    tables: Some(|file, options| tables(file, Kind::Ods, options)),
    ..XLS
};
/// The cells from which types are inferred.
const SAMPLE_CELLS: usize = 50_000;
/// A guess, for the number of rows in a workbook.
const CELL_BYTES: usize = 6;

fn tables(file: &Arc<InputFile>, kind: Kind, options: &ReadOptions) -> Result<Tables> {
    let workbook = Workbook {
        file: file.clone(),
        kind,
    };
    let options = options.clone();
    let sheets = workbook.clone().sheets(options.sheet.clone())?;
    let sheets = sheets.map(move |opened| Sheet::open(&workbook, opened?, &options));
    Ok(Box::new(
        sheets
            .filter_map(Result::transpose)
            .map_ok(|sheet| Box::new(sheet) as Box<dyn Table>),
    ))
}

impl Table for Sheet {
    fn heading(&self) -> &Heading {
        &self.heading
    }

    fn sample(
        mut self: Box<Self>,
        grid: &Grid,
        slots: Vec<Slot>,
        shape: &mut Shape,
        share: f64,
    ) -> Result<Sample> {
        let width = self.width();
        let most = (share * SAMPLE_CELLS as f64 / width as f64).ceil() as usize;
        let rows: Vec<Row> = self.by_ref().take(most).try_collect()?;
        observe(grid, &slots, &self.spellings, &rows, shape, false);
        Ok(Sample {
            share: if rows.len() == most {
                share
            } else {
                (rows.len() * width) as f64 / SAMPLE_CELLS as f64
            },
            rows_per_byte: 1.0 / (CELL_BYTES * width) as f64,
            options: Vec::new(),
            warnings: self.warnings,
        })
    }

    fn morsels(mut self: Box<Self>, mut reading: TableReading, _: &Part) -> Result<Morsels> {
        let size = reading
            .request
            .batch_rows
            .min(SAMPLE_CELLS.div_ceil(self.width()));
        self.warnings.append(&mut reading.warnings);
        let reading = Arc::new(reading);
        Ok(Box::new(std::iter::from_fn(move || {
            let rows = self.by_ref().take(size).try_collect::<_, Vec<_>, _>();
            let rows = Some(rows).filter(|rows| !rows.as_ref().is_ok_and(Vec::is_empty))?;
            let reading = reading.clone();
            let file_name = self.file_name.clone();
            let spellings = self.spellings.clone();
            let warnings = std::mem::take(&mut self.warnings);
            Some(rows.map(|rows| {
                Box::new(SheetMorsel {
                    reading,
                    file_name,
                    spellings,
                    rows,
                    warnings,
                }) as _
            }))
        })))
    }
}
