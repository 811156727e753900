//! Turns some rows of a sheet into a batch.

use std::collections::BTreeMap;
use std::sync::Arc;

use anabranch_core::Result;
use anabranch_pipeline::{ColumnType, Diagnostic};
use itertools::Itertools;

use super::cell::{Cell, Kind};
use super::sheet::Row;
use crate::format::grid::{ColumnReader, Grid, Slot, TableReading};
use crate::format::options::ReadOptions;
use crate::format::reader::{Decoded, Decoding, Fault, Morsel};
use crate::inference::{Node, Rules, Shape};
use crate::values::spelling::Spelling;

pub(super) struct SheetMorsel {
    pub reading: Arc<TableReading>,
    pub file_name: String,
    /// For each of the sheet's columns.
    pub spellings: Arc<[Spelling]>,
    pub rows: Vec<Row>,
    pub warnings: Vec<Diagnostic>,
}

fn cell<'a>(row: &'a Row, position: usize, options: &ReadOptions) -> Option<&'a Cell> {
    let is_null = |cell: &&Cell| {
        options
            .null_values
            .iter()
            .any(|null| null == cell.text.trim())
    };
    row.cells
        .get(position)?
        .as_ref()
        .filter(|cell| !is_null(cell) && row.doubt.is_none())
}

/// Whether `cell` can be of a type. With a declared one, the user knows better.
fn may_be(cell: &Cell, rules: &Rules<'_>) -> impl Fn(ColumnType) -> bool + use<> {
    let is_any = cell.kind == Kind::Typed || rules.declared.is_some();
    move |kind| {
        is_any
            || matches!(
                kind,
                ColumnType::Date | ColumnType::Timestamp | ColumnType::TimestampTz
            )
    }
}

fn spelling_at(spellings: &[Spelling], position: usize) -> Spelling {
    spellings.get(position).copied().unwrap_or(Spelling::PLAIN)
}

/// Widens `shape` to hold `rows`.
pub(super) fn observe(
    grid: &Grid,
    slots: &[Slot],
    spellings: &[Spelling],
    rows: &[Row],
    shape: &mut Shape,
    is_past_sample: bool,
) {
    for &Slot { column, position } in slots {
        let Node::Value(guess) = &mut shape.columns[column] else {
            continue;
        };
        let rules = grid.rules(column, spelling_at(spellings, position), is_past_sample);
        for cell in rows
            .iter()
            .filter_map(|row| cell(row, position, &grid.options))
            .filter(|cell| cell.flaw().is_none())
        {
            guess.observe(
                &cell.spelt_for(ColumnType::Double, rules.spelling.mark),
                &rules,
                may_be(cell, &rules),
            );
        }
    }
}

impl Morsel for SheetMorsel {
    fn decode(mut self: Box<Self>, rows: usize) -> Decoding {
        self.rows.truncate(rows);
        Box::new(std::iter::once(self.decoded().map_err(|error| {
            Shape::widen_further(error, |shape| self.observe(shape))
        })))
    }

    fn observe(self: Box<Self>, shape: &mut Shape) -> Result<()> {
        observe(
            &self.reading.grid,
            &self.reading.slots,
            &self.spellings,
            &self.rows,
            shape,
            true,
        );
        Ok(())
    }
}

impl SheetMorsel {
    fn decoded(&self) -> Result<Decoded> {
        let Self { reading, rows, .. } = self;
        let mut faults = BTreeMap::new();
        let mut fault = |row: usize, column: Option<&str>, error| {
            let cells = rows[row]
                .cells
                .iter()
                .chain(Some(&rows[row].stray).filter(|stray| stray.is_some()));
            let raw = cells
                .map(|cell| cell.as_ref().map_or("", |cell| &cell.text))
                .join(",");
            let line = rows[row].number;
            let column = column.map(str::to_owned);
            faults.entry(row).or_insert(Fault {
                row,
                line,
                column,
                error,
                raw,
            });
        };
        for (index, row) in rows.iter().enumerate() {
            if let Some(doubt) = &row.doubt {
                fault(index, None, doubt.clone());
            } else if row.stray.is_some() {
                let stray = Diagnostic::new("the row has a cell that is below no header");
                fault(
                    index,
                    None,
                    stray.help("name that column, or set bad rows aside with `on_error: reject`"),
                );
            }
        }
        let mut arrays = Vec::new();
        for &slot in &reading.slots {
            let mut column = ColumnReader::new(
                &reading.grid,
                slot,
                spelling_at(&self.spellings, slot.position),
                rows.len(),
            );
            let mut cells = rows
                .iter()
                .map(|row| cell(row, slot.position, &reading.grid.options))
                .collect_vec();
            for (row, cell) in cells.iter_mut().enumerate() {
                if let Some(flaw) = cell.and_then(Cell::flaw) {
                    fault(row, Some(column.name()), flaw);
                    *cell = None;
                }
            }
            let column_type = column.reading.column_type;
            let mark = column.rules.spelling.mark;
            let texts = cells
                .iter()
                .map(|cell| cell.map(|cell| cell.spelt_for(column_type, mark)))
                .collect_vec();
            let mut misfits = Vec::new();
            column.extend(
                &texts.iter().map(Option::as_deref).collect_vec(),
                &mut misfits,
            )?;
            let is_mistyped = |cell: &Cell| {
                column.reading.is_inferred
                    && !cell.text.trim().is_empty()
                    && !may_be(cell, &column.rules)(column_type)
            };
            misfits.extend(cells.iter().positions(|cell| cell.is_some_and(is_mistyped)));
            for (row, cell) in misfits
                .into_iter()
                .sorted()
                .filter_map(|row| Some((row, cells[row]?)))
            {
                let place = || format!("{}, row {}", self.file_name, rows[row].number);
                let refusal = column.refusal(
                    &cell.spelt_for(ColumnType::Double, mark),
                    may_be(cell, &column.rules),
                    place,
                )?;
                fault(row, Some(column.name()), refusal);
            }
            arrays.push(column.finish()?);
        }
        let mut faults = faults.into_values().collect_vec();
        if let Some(sheet) = reading
            .sheet
            .as_ref()
            .filter(|_| reading.grid.options.has_several_sheets())
        {
            faults
                .iter_mut()
                .for_each(|fault| fault.error.message += &format!(" (in the sheet `{sheet}`)"));
        }
        Ok(Decoded {
            batch: reading.batch(arrays, rows.len())?,
            faults,
            warnings: self.warnings.clone(),
        })
    }
}
