//! Says how a step's rows differ from those that a test expects.

use std::collections::HashMap;

use anabranch_core::columns::{batch_of, names, type_name};
use anabranch_core::names::resolve;
use anabranch_core::types::cast;
use anabranch_core::wording::counted;
use anabranch_core::{Error, Result};
use anabranch_formats::rows_as_text;
use arrow::array::{ArrayRef, AsArray, RecordBatch, UInt64Array};
use arrow::compute::take_record_batch;
use arrow::datatypes::Float64Type;
use arrow::util::display::{ArrayFormatter, FormatOptions};
use itertools::Itertools;

const SHOWN_ROWS: usize = 20;
/// A double is compared to so many digits after its first.
const DIGITS: usize = 11;

type Key = Vec<Option<String>>;

/// `None` if they are alike. Columns are matched by name, and rows by their order only if that `is_ordered`.
pub(super) fn between(
    expected: &RecordBatch,
    actual: &RecordBatch,
    is_ordered: bool,
) -> Result<Option<String>> {
    let schema = actual.schema();
    let written = expected.schema();
    let positions =
        names(&schema).map(|name| written.index_of(resolve(name, names(&written)).ok()?).ok());
    let positions = positions
        .collect::<Option<Vec<_>>>()
        .filter(|it| it.iter().unique().count() == written.fields().len());
    let Some(positions) = positions else {
        let [has, wanted] = [&schema, &written].map(|schema| names(schema).join(", "));
        return Ok(Some(format!(
            "has the columns {has}, and the test expects {wanted}"
        )));
    };
    let columns = positions
        .into_iter()
        .zip(schema.fields())
        .map(|(at, field)| exactly(expected.column(at), field));
    let expected = batch_of(&schema, columns.try_collect()?, expected.num_rows())?;

    let (wanted, found) = (keys(&expected)?, keys(actual)?);
    let lacking = surplus(&wanted, &found);
    let extra = surplus(&found, &wanted);
    let mut parts = Vec::new();
    if !lacking.is_empty() {
        parts.push(format!(
            "lacks {}:\n{}",
            counted(lacking.len() as u64, "expected row"),
            table(&expected, &lacking)?
        ));
    }
    if !extra.is_empty() {
        parts.push(format!(
            "has {}:\n{}",
            counted(extra.len() as u64, "other row"),
            table(actual, &extra)?
        ));
    }
    let misplaced = wanted
        .iter()
        .zip(&found)
        .position(|(one, other)| one != other);
    if let Some(row) = misplaced.filter(|_| is_ordered && parts.is_empty()) {
        parts.push(format!(
            "has the expected rows in another order. Row {} is:\n{}",
            row + 1,
            table(actual, &[row])?
        ));
        parts.push(format!("should be:\n{}", table(&expected, &[row])?));
    }
    Ok((!parts.is_empty()).then(|| parts.join("\nand ")))
}

/// The `values` in the type of `field`, unless that would change a number.
fn exactly(values: &ArrayRef, field: &arrow::datatypes::Field) -> Result<ArrayRef> {
    let converted = cast(values, field.data_type())?;
    let may_round = values.data_type().is_numeric() && !field.data_type().is_floating();
    if may_round && &cast(&converted, values.data_type())? != values {
        let kind = type_name(field.data_type());
        return Err(Error::user(format!(
            "an expected value does not fit the {kind} column `{}`",
            field.name()
        )));
    }
    Ok(converted)
}

fn keys(rows: &RecordBatch) -> Result<Vec<Key>> {
    let mut keys = vec![Key::new(); rows.num_rows()];
    for column in rows.columns() {
        let formatter = ArrayFormatter::try_new(column, &FormatOptions::new().with_null("null"))?;
        let nulls = column.logical_nulls();
        for (row, key) in keys.iter_mut().enumerate() {
            key.push(match column.as_primitive_opt::<Float64Type>() {
                _ if nulls.as_ref().is_some_and(|nulls| nulls.is_null(row)) => None,
                Some(doubles) => Some(format!("{:.DIGITS$e}", doubles.value(row) + 0.0)),
                None => Some(formatter.value(row).try_to_string()?),
            });
        }
    }
    Ok(keys)
}

/// The positions of the `rows` that the `others` lack, or have less often.
fn surplus(rows: &[Key], others: &[Key]) -> Vec<usize> {
    let mut left: HashMap<_, _> = others.iter().counts();
    let is_surplus = |row| match left.get_mut(row) {
        Some(count @ 1..) => {
            *count -= 1;
            false
        }
        _ => true,
    };
    rows.iter().positions(is_surplus).collect()
}

fn table(batch: &RecordBatch, rows: &[usize]) -> Result<String> {
    let shown = UInt64Array::from_iter_values(rows.iter().take(SHOWN_ROWS).map(|row| *row as u64));
    let text = rows_as_text(&batch.schema(), &[take_record_batch(batch, &shown)?])?;
    Ok(match rows.len().saturating_sub(SHOWN_ROWS) {
        0 => text,
        more => format!("{text}\n({more} more)"),
    })
}
