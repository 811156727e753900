//! Prints the rows of a preview or a query.

use std::io::{self, Write};

use anabranch_driver::Previewed;
use anabranch_formats::rows_as_text;
use anabranch_formats::values::text_rows::{CsvRows, JsonRows};

use super::args::RowFormat;
use super::console;
use crate::Error;

/// A table's columns are as wide as their widest cell, so a long result is printed as several
/// tables.
const TABLE_ROWS: usize = 10_000;

/// Returns the number of rows.
pub(super) fn print(previewed: Previewed, format: RowFormat) -> Result<u64, Error> {
    let schema = previewed.schema.clone();
    let csv = CsvRows::PLAIN;
    let mut rows = 0;
    console::data(|out| {
        let mut text = Vec::new();
        let mut page = Vec::new();
        let mut page_rows = 0;
        let table = |page: &[_]| rows_as_text(&schema, page).map_err(io::Error::other);
        if format == RowFormat::Csv {
            csv.header(&schema, &mut text);
        }
        for batch in previewed {
            let batch = batch.map_err(io::Error::other)?;
            rows += batch.num_rows() as u64;
            match format {
                RowFormat::Csv => csv.rows(&batch, &mut text).map_err(io::Error::other)?,
                RowFormat::Jsonl => JsonRows
                    .rows(&batch, "\n", &mut text)
                    .map_err(io::Error::other)?,
                RowFormat::Table => {
                    if page_rows >= TABLE_ROWS {
                        writeln!(text, "{}\n", table(&std::mem::take(&mut page))?)?;
                        page_rows = 0;
                    }
                    page_rows += batch.num_rows();
                    page.push(batch);
                }
            }
            out.write_all(&std::mem::take(&mut text))?;
        }
        if format == RowFormat::Table {
            writeln!(text, "{}", table(&page)?)?;
        }
        out.write_all(&text)
    })?;
    Ok(rows)
}
