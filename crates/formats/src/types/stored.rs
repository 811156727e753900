//! The types in which Parquet and Arrow files are written, so that other programs read the same
//! values.

use anabranch_core::Result;
use anabranch_core::columns::abbreviate;
use anabranch_core::types::nesting::convert_leaves;
use anabranch_core::types::{TEXT, parts, unlabelled, unsupported, with_parts};
use anabranch_pipeline::Diagnostic;
use arrow::array::ArrayRef;
use arrow::datatypes::{DataType, Field};
use arrow::util::display::array_value_to_string;

use super::label::{self, Label};

/// What a writer wants its columns as.
#[derive(Clone, Copy, PartialEq)]
pub enum Layout {
    /// The writer spells every value itself.
    Engine,
    Arrow,
    Parquet,
}

/// The field in which `column` is written, unless the format cannot hold it. Text that `is_uuid`
/// came from a UUID.
pub(crate) fn stored_field(
    column: &Field,
    is_uuid: bool,
    layout: Layout,
) -> Result<Field, Diagnostic> {
    let refusal = |what: &str| {
        let unfit = Diagnostic::new(format!(
            "the column `{}` holds {what}, which this file cannot",
            column.name()
        ));
        unfit.help("drop it, or make it text with `to_json`")
    };
    if let Some(what) = unsupported(column.data_type()) {
        return Err(refusal(what));
    }
    match layout {
        Layout::Engine => Ok(column.clone()),
        _ if is_uuid && *column.data_type() == TEXT => Ok(Label::Uuid.put_on(column)),
        _ => part_as_stored(column, layout).map_err(refusal),
    }
}

fn part_as_stored(part: &Field, layout: Layout) -> Result<Field, &'static str> {
    let data_type = match (part.data_type(), layout) {
        // Not every reader of Arrow knows string views.
        (&TEXT, Layout::Arrow) => DataType::Utf8,
        (DataType::Interval(_), Layout::Parquet) => return Ok(Label::Interval.put_on(part)),
        (DataType::Struct(fields), Layout::Parquet) if fields.is_empty() => {
            return Err("a struct with no fields");
        }
        (other, _) => {
            let stored = parts(other)
                .into_iter()
                .map(|part| part_as_stored(part, layout));
            with_parts(other, stored.collect::<Result<_, _>>()?)
        }
    };
    // These are the names that Parquet's specification gives.
    let data_type = match (data_type, layout) {
        (DataType::List(item), Layout::Parquet) => {
            DataType::List(item.as_ref().clone().with_name("element").into())
        }
        (DataType::Map(entries, is_sorted), Layout::Parquet) => DataType::Map(
            entries.as_ref().clone().with_name("key_value").into(),
            is_sorted,
        ),
        (other, _) => other,
    };
    Ok(part.clone().with_data_type(data_type))
}

/// `values` as those of `to`, which [`stored_field`] has given.
pub(crate) fn export(values: &ArrayRef, to: &Field) -> Result<ArrayRef> {
    if values.data_type() == to.data_type() {
        return Ok(values.clone());
    }
    let leaf = |values: &ArrayRef, _: &Field, to: &DataType| match to {
        DataType::FixedSizeBinary(_) => label::encode(values),
        _ => Ok((anabranch_core::types::cast(values, to)?, Vec::new())),
    };
    let (stored, misfits) = convert_leaves(values, &unlabelled(values), to.data_type(), &leaf)?;
    let Some(&row) = misfits.first() else {
        return Ok(stored);
    };
    let rule = match Label::of(to) {
        Some(Label::Uuid) => "is no UUID, as the column's other values are",
        _ => {
            "is negative, finer than a millisecond, or has over 49 days in hours, unlike Parquet's intervals"
        }
    };
    let value = abbreviate(&array_value_to_string(values, row)?);
    Err(
        Diagnostic::new(format!("column `{}`: `{value}` {rule}", to.name()))
            .help("cast it to text")
            .into(),
    )
}
