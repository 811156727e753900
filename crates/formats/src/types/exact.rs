//! Converts a column to another type, and finds the values that this would change.

use std::cell::RefCell;

use anabranch_core::Result;
use anabranch_core::columns::{abbreviate, column_type, type_name};
use anabranch_core::types::nesting::{Converted, convert_leaves};
use anabranch_core::types::{TEXT, canonical, comparable, may_convert, unlabelled};
use anabranch_pipeline::ColumnType;
use arrow::array::{Array, ArrayRef, AsArray, new_null_array};
use arrow::compute::cast;
use arrow::compute::kernels::cmp::distinct;
use arrow::datatypes::{DataType, Field};
use arrow::util::display::array_value_to_string;
use itertools::Itertools;

use super::from_json::parse_nested;
use super::label::Label;
use super::of_stored;
use crate::values::text_rows::flattened;
use crate::values::{Notation, Reading};

/// A value, or a part of one, that a type cannot hold.
pub struct Misfit {
    pub value: String,
    /// The name of that type.
    pub expected: String,
}

/// The values in the type `to`, and the positions of those that it would change. Text is read as a
/// file's is, and a nested value becomes JSON.
pub fn exactly(values: &ArrayRef, to: &DataType) -> Result<(ArrayRef, Vec<usize>)> {
    if values.data_type() == to {
        return Ok((values.clone(), Vec::new()));
    }
    convert(values, &unlabelled(values), to, &Notation::default())
}

/// The values in the type `to`, or else the first that it would change.
pub fn fit(values: &ArrayRef, to: &DataType) -> Result<Result<ArrayRef, Misfit>> {
    if values.data_type() == to {
        return Ok(Ok(values.clone()));
    }
    admit(values, &unlabelled(values), to)
}

/// As [`fit`], for the values that a file holds in the column `from`.
pub fn admit(values: &ArrayRef, from: &Field, to: &DataType) -> Result<Result<ArrayRef, Misfit>> {
    let notation = Notation::default();
    let (converted, misfits) = convert(values, from, to, &notation)?;
    Ok(match misfits.first() {
        None => Ok(converted),
        Some(&row) => Err(Misfit::in_row(&values.slice(row, 1), from, to, &notation)?),
    })
}

/// The values of a file's column `from` in the type `to`, and the rows that it would change.
pub(crate) fn convert(
    values: &ArrayRef,
    from: &Field,
    to: &DataType,
    notation: &Notation,
) -> Result<Converted> {
    convert_leaves(values, from, to, &|values, from, to| {
        convert_leaf(values, from, to, notation)
    })
}

impl Misfit {
    /// The part of the only row of `values` that does not convert.
    pub(crate) fn in_row(
        values: &ArrayRef,
        from: &Field,
        to: &DataType,
        notation: &Notation,
    ) -> Result<Self> {
        let found = RefCell::new(None);
        convert_leaves(values, from, to, &|values, from, to| {
            let (converted, misfits) = convert_leaf(values, from, to, notation)?;
            if let Some(&row) = misfits.first() {
                let shown =
                    Label::of(from).map_or(Ok(values.clone()), |label| label.as_text(values))?;
                let value =
                    array_value_to_string(&shown, row).unwrap_or_else(|_| "a value".to_owned());
                found.borrow_mut().get_or_insert(Self {
                    value: abbreviate(&value),
                    expected: type_name(to),
                });
            }
            Ok((converted, misfits))
        })?;
        Ok(found.into_inner().unwrap_or_else(|| Self {
            value: "a value".to_owned(),
            expected: type_name(to),
        }))
    }
}

fn convert_leaf(
    values: &ArrayRef,
    from: &Field,
    to: &DataType,
    notation: &Notation,
) -> Result<Converted> {
    let stored = values.data_type();
    let (admitted, unfit) = match Label::of(from) {
        Some(label) if *to == TEXT => (label.as_text(values)?, Vec::new()),
        Some(Label::Uuid) if *to == DataType::Binary => (cast(values, to)?, Vec::new()),
        Some(label) => label.decode(values)?,
        // It is to become text, or is of the wrong kind.
        None if stored.is_nested() && *to == TEXT => {
            convert(values, from, &of_stored(from), notation)?
        }
        None if stored.is_temporal() || stored.is_decimal() => {
            by_round_trip(values, &canonical(stored))?
        }
        None => (
            anabranch_core::types::cast(values, &canonical(stored))?,
            Vec::new(),
        ),
    };
    let (converted, changed) = between_our_types(&admitted, to, notation)?;
    Ok((
        converted,
        unfit.into_iter().merge(changed).dedup().collect(),
    ))
}

fn between_our_types(values: &ArrayRef, to: &DataType, notation: &Notation) -> Result<Converted> {
    let from = values.data_type();
    // Older writers do not say which bytes are text.
    if from == to || *to == TEXT {
        let values = if *to == TEXT {
            flattened(values)?
        } else {
            values.clone()
        };
        return Ok((anabranch_core::types::cast(&values, to)?, Vec::new()));
    }
    if let Some(texts) = values.as_string_view_opt() {
        let texts = texts.iter().collect_vec();
        if to.is_nested() {
            return parse_nested(&texts, to, notation);
        }
        let nearest = if *to == DataType::UInt64 {
            Some(ColumnType::Decimal(20, 0))
        } else {
            column_type(to)
        };
        if let Some(nearest) = nearest {
            let (parsed, misfits) = Reading::declared(nearest).parse(&texts, notation);
            let (converted, changed) = by_round_trip(&parsed, to)?;
            return Ok((converted, misfits.into_iter().merge(changed).collect()));
        }
    }
    if from.is_nested() || !may_convert(from, to) {
        return Ok((
            new_null_array(to, values.len()),
            (0..values.len())
                .filter(|&row| values.is_valid(row))
                .collect(),
        ));
    }
    by_round_trip(values, to)
}

/// Casts, and takes a value to be kept if it comes back the same.
fn by_round_trip(values: &ArrayRef, to: &DataType) -> Result<Converted> {
    let from = values.data_type();
    let converted = cast(values, to)?;
    let is_only_relabelled = match (from, to) {
        (DataType::Timestamp(from, Some(_)), DataType::Timestamp(to, Some(_))) => from == to,
        _ => from == to || matches!(from, DataType::Interval(_)),
    };
    if is_only_relabelled {
        return Ok((converted, Vec::new()));
    }
    let mut changed = distinct(&comparable(values)?, &comparable(&cast(&converted, from)?)?)?
        .values()
        .clone();
    // 1.1 is another number in 32 bits than in 64, and is written the same.
    if *to == DataType::Float32 && changed.count_set_bits() > 0 {
        changed = &changed & distinct(values, &cast(&cast(&converted, &TEXT)?, from)?)?.values();
    }
    Ok((converted, changed.set_indices().collect()))
}
