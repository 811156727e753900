//! Parses one column of one table.

use anabranch_core::Result;
use anabranch_core::columns::{abbreviate, type_name};
use anabranch_pipeline::{ColumnType, Diagnostic};
use arrow::array::{ArrayRef, new_empty_array};
use arrow::compute::concat;
use arrow::datatypes::DataType;
use itertools::Itertools;

use super::{Grid, Slot, about};
use crate::inference::Rules;
use crate::types::from_json::parse_nested;
use crate::values::spelling::Spelling;
use crate::values::{Builder, Reading};

pub(crate) struct ColumnReader<'a> {
    grid: &'a Grid,
    pub slot: Slot,
    pub rules: Rules<'a>,
    pub reading: Reading,
    values: Values<'a>,
}

enum Values<'a> {
    Plain(Box<dyn Builder + 'a>),
    /// Parsed from JSON, a block of cells at a time.
    Nested(&'a DataType, Vec<ArrayRef>),
}

impl<'a> ColumnReader<'a> {
    /// For about so many `rows` of a column whose own values show the spelling `found`.
    pub fn new(grid: &'a Grid, slot: Slot, found: Spelling, rows: usize) -> Self {
        let rules = grid.rules(slot.column, found, true);
        let reading = grid.shape.guess(slot.column).reading(&rules);
        let values = match grid.declared[slot.column]
            .as_ref()
            .filter(|declared| declared.is_nested())
        {
            Some(nested) => Values::Nested(nested, vec![new_empty_array(nested)]),
            None => Values::Plain(reading.builder(rules.notation, rows)),
        };
        Self {
            grid,
            slot,
            rules,
            reading,
            values,
        }
    }

    pub fn name(&self) -> &'a str {
        self.grid.name(self.slot.column)
    }

    /// Appends the cells. A misfit becomes null, and its position in `cells` is added to `misfits`.
    pub fn extend(&mut self, cells: &[Option<&str>], misfits: &mut Vec<usize>) -> Result<()> {
        match &mut self.values {
            Values::Plain(builder) => builder.extend(cells, misfits),
            Values::Nested(data_type, blocks) => {
                let (block, bad) = parse_nested(cells, data_type, self.rules.notation)?;
                blocks.push(block);
                misfits.extend(bad);
            }
        }
        Ok(())
    }

    /// Why the misfit `cell` makes a bad row. Fails if the pass must start again with a wider type,
    /// which `may_be` must allow, or if the fault is the whole column's.
    pub fn refusal(
        &self,
        cell: &str,
        may_be: impl Fn(ColumnType) -> bool,
        place: impl Fn() -> String,
    ) -> Result<Diagnostic> {
        if let Values::Nested(data_type, _) = &self.values {
            let refusal = Diagnostic::new(format!(
                "`{}` cannot be read as {}",
                abbreviate(cell),
                type_name(data_type)
            ));
            return Ok(refusal.help("a nested value is written as JSON"));
        }
        self.grid.shape.widen_for(
            cell,
            self.slot.column,
            self.reading,
            &self.rules,
            may_be,
            &place,
        )?;
        match self.reading.ambiguity(cell) {
            Some(ambiguity) => Err(about(
                &format!("{}, column `{}`", place(), self.name()),
                ambiguity,
            )),
            None => Ok(self.reading.refusal(cell)),
        }
    }

    pub fn finish(self) -> Result<ArrayRef> {
        Ok(match self.values {
            Values::Plain(builder) => builder.finish(),
            Values::Nested(_, blocks) => concat(&blocks.iter().map(AsRef::as_ref).collect_vec())?,
        })
    }
}
