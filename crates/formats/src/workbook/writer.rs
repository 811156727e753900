//! Writes a workbook. What no typed cell holds exactly is written as text, and no text is a
//! formula.

use anabranch_core::columns::{self, cast};
use anabranch_core::types::TEXT;
use anabranch_core::{Error, Result};
use anabranch_pipeline::{Diagnostic, Name};
use arrow::array::{Array, ArrayRef, AsArray, RecordBatch};
use arrow::datatypes::{DataType, Float64Type, Int64Type, Schema, TimeUnit};
use futures::TryStreamExt;
use rust_xlsxwriter::{Format, Workbook, Worksheet, XlsxError};

use super::limits::MAX_ROWS;
use crate::format::reader::MAX_COLUMNS;
use crate::format::writer::{Outlet, Rows, SheetPlan, Writing};
use crate::values::text_rows::flattened;
use crate::values::times::DAY_MICROS;

/// Excel keeps no more of a number.
const DIGITS: usize = 15;
/// Excel's number for 1970-01-01.
const EPOCH: f64 = 25_569.0;
/// From March 1900, since Excel takes that year for a leap year, to the end of 9999.
const DAYS: std::ops::Range<f64> = 61.0..2_958_466.0;

pub fn sheet_name(name: &Name) -> Result<String, Diagnostic> {
    let checked = Worksheet::new()
        .set_name(&name.value)
        .map(|_| name.value.clone());
    checked.map_err(|_| {
        name.error("a sheet's name has 1 to 31 characters, and none of [ ] : * ? / \\")
    })
}

pub(super) async fn write(outlet: Outlet<'_>, writing: &Writing, mut rows: Rows<'_>) -> Result<()> {
    let Outlet {
        file,
        name,
        schema,
        resources,
    } = outlet;
    let failed = |error: XlsxError| Error::user(format!("{}: {error}", name.display()));
    let too_many =
        |what: &str| Diagnostic::new(format!("{}: a sheet holds {what}", name.display()));
    let mut workbook = Workbook::new();
    workbook
        .set_tempdir(resources.scratch.path()?)
        .map_err(failed)?;
    let mut next_rows = Vec::new();
    for (index, plan) in writing.sheets.iter().enumerate() {
        let schema = plan
            .part_of(&RecordBatch::new_empty(schema.clone()), index)?
            .schema();
        if schema.fields().len() > MAX_COLUMNS {
            return Err(too_many("16,384 columns at most").into());
        }
        start_sheet(
            workbook
                .add_worksheet_with_constant_memory()
                .map_err(failed)?,
            plan,
            &schema,
        )
        .map_err(failed)?;
        next_rows.push(u32::from(plan.header));
    }
    while let Some(batch) = rows.try_next().await? {
        for (index, (plan, next)) in writing.sheets.iter().zip(&mut next_rows).enumerate() {
            let batch = plan.part_of(&batch, index)?;
            if *next as usize + batch.num_rows() > MAX_ROWS as usize {
                let full = too_many("1,048,576 rows at most, the header among them");
                return Err(full
                    .help("write CSV or Parquet, or a folder with `partition_by`")
                    .into());
            }
            write_rows(
                workbook.worksheet_from_index(index).map_err(failed)?,
                *next,
                &batch,
            )?;
            *next += batch.num_rows() as u32;
        }
    }
    workbook.save_to_writer(file).map_err(failed)
}

fn start_sheet(sheet: &mut Worksheet, plan: &SheetPlan, schema: &Schema) -> Result<(), XlsxError> {
    sheet.set_name(&plan.name)?;
    for (at, field) in (0..).zip(schema.fields()) {
        // Excel shows a date that is too wide as ####.
        let least = if matches!(field.data_type(), DataType::Timestamp(..)) {
            20
        } else {
            11
        };
        sheet.set_column_width(
            at,
            (field.name().chars().count() + 2).clamp(least, 60) as f64,
        )?;
        if plan.header {
            sheet.write_string_with_format(0, at, field.name(), &Format::new().set_bold())?;
        }
    }
    sheet.set_freeze_panes(plan.header.into(), 0).map(drop)
}

fn write_rows(sheet: &mut Worksheet, first: u32, batch: &RecordBatch) -> Result<()> {
    let columns = batch
        .columns()
        .iter()
        .map(Column::new)
        .collect::<Result<Vec<_>>>()?;
    for (row, line) in (0..batch.num_rows()).zip(first..) {
        for ((column, at), name) in columns
            .iter()
            .zip(0..)
            .zip(columns::names(batch.schema_ref()))
        {
            let Some(text) = column.texts[row].as_deref() else {
                continue;
            };
            let written = match column.numbers[row] {
                _ if column.is_boolean => sheet.write_boolean(line, at, text == "true"),
                Some(number) => sheet.write_number_with_format(line, at, number, &column.format),
                None => sheet.write_string(line, at, text),
            };
            written.map_err(|error| {
                Error::user(format!("row {}, column `{name}`: {error}", line + 1))
            })?;
        }
    }
    Ok(())
}

struct Column {
    texts: Vec<Option<String>>,
    /// For the values that Excel can hold as numbers.
    numbers: Vec<Option<f64>>,
    format: Format,
    is_boolean: bool,
}

impl Column {
    fn new(values: &ArrayRef) -> Result<Self> {
        let spelt = match values.data_type() {
            DataType::Binary => {
                let hexadecimal = |row| arrow::util::display::array_value_to_string(values, row);
                (0..values.len())
                    .map(|row| values.is_valid(row).then(|| hexadecimal(row)).transpose())
                    .collect()
            }
            _ => Ok(cast(&flattened(values)?, &TEXT)?
                .as_string_view()
                .iter()
                .map(|text| text.map(str::to_owned))
                .collect()),
        };
        let texts: Vec<Option<String>> = spelt?;
        let numbers = match values.data_type() {
            DataType::Float64 => values
                .as_primitive::<Float64Type>()
                .iter()
                .map(|value| value.filter(|value| value.is_finite()))
                .collect(),
            other if other.is_numeric() => {
                texts.iter().map(|text| number(text.as_deref()?)).collect()
            }
            DataType::Date32 | DataType::Timestamp(..) => days(values)?,
            _ => vec![None; values.len()],
        };
        let format = Format::new().set_num_format(match values.data_type() {
            DataType::Date32 => "yyyy-mm-dd".to_owned(),
            DataType::Timestamp(..) => "yyyy-mm-dd hh:mm:ss".to_owned(),
            DataType::Decimal128(_, scale @ 1..=15) => format!("0.{}", "0".repeat(*scale as usize)),
            other if other.is_integer() => "0".to_owned(),
            _ => "General".to_owned(),
        });
        Ok(Self {
            texts,
            numbers,
            format,
            is_boolean: *values.data_type() == DataType::Boolean,
        })
    }
}

fn number(text: &str) -> Option<f64> {
    let digits = if text.contains('.') {
        text.trim_end_matches('0')
    } else {
        text
    };
    let count = digits
        .trim_start_matches(['-', '0', '.'])
        .bytes()
        .filter(u8::is_ascii_digit)
        .count();
    text.parse()
        .ok()
        .filter(|number: &f64| count <= DIGITS && number.is_finite())
}

/// Excel's number for each time, which tells milliseconds apart and no less.
fn days(values: &ArrayRef) -> Result<Vec<Option<f64>>> {
    let (millis, finer) =
        crate::types::exactly(values, &DataType::Timestamp(TimeUnit::Millisecond, None))?;
    let day = |millis: i64| {
        Some(EPOCH + millis as f64 / (DAY_MICROS / 1000) as f64).filter(|day| DAYS.contains(day))
    };
    let mut days: Vec<_> = cast(&millis, &DataType::Int64)?
        .as_primitive::<Int64Type>()
        .iter()
        .map(|at| day(at?))
        .collect();
    finer.into_iter().for_each(|row| days[row] = None);
    Ok(days)
}
