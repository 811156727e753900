//! Everything that is guessed about a file, under one rule.
//!
//! Where a file can be read in two ways that give different values, take the way that the file's own evidence settles,
//! or refuse and name the option that settles it. What one column or file shows never overrides what another shows.
//! Evidence comes from a file's first [`super::chunks::SAMPLE_BYTES`] and its last rows, whatever the settings are.

pub(super) mod delimiter;
pub(super) mod ending;
pub(super) mod header;
pub(crate) mod spelling;

use anabranch_pipeline::ColumnType;

use super::values::{Notation, Reading};
use spelling::{DayOrder, Mark, Spelling};

/// Whether `cell` spells a number or a time, in any country's way.
pub(super) fn is_typed(cell: &str) -> bool {
    let spellings = [(Mark::Point, DayOrder::MonthFirst), (Mark::Comma, DayOrder::DayFirst)];
    spellings.into_iter().any(|(mark, order)| {
        let spelling = Spelling { mark, order: Some(order) };
        [ColumnType::Double, ColumnType::Timestamp].into_iter().any(|column_type| {
            Reading { column_type, spelling, is_inferred: false }.accepts(cell, &Notation::default())
        })
    })
}

pub(super) fn filled(row: &[String]) -> usize {
    row.iter().filter(|cell| !cell.is_empty()).count()
}
