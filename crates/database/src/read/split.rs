//! `split_by`: cuts the rows into ranges of a column. The first and the last range have no outer
//! end, and the first has the nulls, so each row is in one range whatever has changed since the
//! bounds were found.

use std::sync::Arc;

use anabranch_core::Result;
use anabranch_core::columns::cast;
use anabranch_core::condition::{Condition, Test};
use arrow::array::{ArrayRef, AsArray, Float64Array, Int64Array};
use arrow::datatypes::{DataType, Float64Type};
use datafusion::common::ScalarValue;
use datafusion::logical_expr::Operator;

use super::pushdown::is_bindable;
use crate::column::{Column, Comparability};

pub(super) fn can_split(column: &Column) -> bool {
    column.order >= Comparability::Own
        && (column.data_type.is_numeric() || column.data_type.is_temporal())
}

/// A value's place on a line. It need not be exact, since the bounds need only rise.
pub(super) fn place(value: &ArrayRef) -> Result<Option<f64>> {
    let number = if value.data_type().is_temporal() {
        cast(value, &DataType::Int64)?
    } else {
        value.clone()
    };
    let places = cast(&number, &DataType::Float64)?;
    Ok(places
        .as_primitive::<Float64Type>()
        .iter()
        .flatten()
        .find(|place| place.is_finite()))
}

/// What the rows of each of `count` ranges meet. The column's values lie in `span`, if it has any.
pub(super) fn ranges(
    column: &Column,
    span: Option<(f64, f64)>,
    count: usize,
) -> Result<Vec<Condition>> {
    let (least, greatest) = span.unwrap_or_default();
    // SQLite's least time is the first as text, which may be the later one. Falling bounds would
    // make ranges overlap.
    let (least, greatest) = (least.min(greatest), least.max(greatest));
    let places = (1..count)
        .map(|edge| least + (greatest / count as f64 - least / count as f64) * edge as f64);
    let places = places.filter(|place| place.is_finite());
    let places: ArrayRef = match column.data_type.is_temporal() {
        true => Arc::new(places.map(|place| place as i64).collect::<Int64Array>()),
        false => Arc::new(places.collect::<Float64Array>()),
    };
    let places = arrow::compute::cast(&places, &column.data_type)?;
    let bounds = (0..places.len()).map(|edge| ScalarValue::try_from_array(&places, edge));
    let mut bounds = bounds.collect::<Result<Vec<_>, _>>()?;
    bounds.retain(is_bindable);

    let test = |test| Condition::Column(column.name.clone(), test);
    let compared = |operator, edge: Option<usize>| {
        Some(test(Test::Compare(
            None,
            operator,
            bounds.get(edge?)?.clone(),
        )))
    };
    let range = |index: usize| {
        let within = Condition::all(
            compared(Operator::GtEq, index.checked_sub(1))
                .into_iter()
                .chain(compared(Operator::Lt, Some(index))),
        );
        match index {
            0 => Condition::any([within, test(Test::IsNull)]),
            _ if index > bounds.len() => Condition::any([]),
            _ => within,
        }
    };
    Ok((0..count).map(range).collect())
}
