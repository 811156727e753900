//! Rows as a table for a person to read.

use arrow::array::{Array, RecordBatch};
use arrow::datatypes::Schema;
use arrow::error::ArrowError;
use arrow::util::display::{ArrayFormatter, FormatOptions};
use comfy_table::{CellAlignment, Table};

use crate::values::text_rows::flattened;

/// The rows under a header, with NULL for null. Control characters are escaped, so that data cannot
/// drive a terminal.
pub fn rows_as_text(schema: &Schema, batches: &[RecordBatch]) -> Result<String, ArrowError> {
    let mut table = Table::new();
    table
        .load_preset(comfy_table::presets::ASCII_MARKDOWN)
        .set_header(anabranch_core::columns::names(schema).map(printable));
    let options = FormatOptions::new().with_null("NULL");
    for batch in batches {
        let columns = batch
            .columns()
            .iter()
            .map(flattened)
            .collect::<Result<Vec<_>, _>>()?;
        let formatters = columns
            .iter()
            .map(|column| ArrayFormatter::try_new(column as &dyn Array, &options));
        let formatters = formatters.collect::<Result<Vec<_>, _>>()?;
        for row in 0..batch.num_rows() {
            let cells = formatters
                .iter()
                .map(|formatter| Ok(printable(&formatter.value(row).try_to_string()?)));
            table.add_row(cells.collect::<Result<Vec<_>, ArrowError>>()?);
        }
    }
    let numbers = table
        .column_iter_mut()
        .zip(schema.fields())
        .filter(|(_, field)| field.data_type().is_numeric());
    numbers.for_each(|(column, _)| column.set_cell_alignment(CellAlignment::Right));
    Ok(table.to_string())
}

fn printable(text: &str) -> String {
    text.chars()
        .map(|c| {
            if c.is_control() {
                c.escape_default().to_string()
            } else {
                c.into()
            }
        })
        .collect()
}
