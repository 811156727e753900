//! Prints what a command has found, for people or for programs.

use bytesize::ByteSize;
use clap::Args;
use comfy_table::{CellAlignment, Table};
use serde::Serialize;

use super::console;
use crate::Error;

#[derive(Args)]
pub(super) struct Listing {
    /// Print JSON
    #[arg(long)]
    pub json: bool,
}

impl Listing {
    /// Prints `items` as JSON, or a line for each. A heading that starts with `>` sets its column
    /// to the right.
    pub fn print<T: Serialize, const N: usize>(
        &self,
        items: &[T],
        headings: [&str; N],
        line: impl Fn(&T) -> [String; N],
    ) -> Result<(), Error> {
        if self.json {
            return console::data(|out| writeln!(out, "{:#}", serde_json::json!(items)));
        }
        let mut table = Table::new();
        table
            .load_preset(comfy_table::presets::NOTHING)
            .set_header(headings.map(|heading| heading.trim_start_matches('>')));
        table.add_rows(items.iter().map(line));
        let numbers = table
            .column_iter_mut()
            .zip(headings)
            .filter(|(_, heading)| heading.starts_with('>'));
        numbers.for_each(|(column, _)| column.set_cell_alignment(CellAlignment::Right));
        console::data(|out| {
            if items.is_empty() {
                Ok(())
            } else {
                writeln!(out, "{}", table.trim_fmt())
            }
        })
    }
}

pub(super) fn size(bytes: u64) -> String {
    ByteSize(bytes).display().si().to_string()
}
