//! Fits values to the type of a column that a table or a folder already has, where that changes none of them.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, ListArray, MapArray, StructArray, make_array, new_null_array};
use arrow::datatypes::DataType::{self, FixedSizeList, LargeList, List, Map, Struct};
use arrow::util::display::array_value_to_string;
use itertools::Itertools;

use super::exact::exactly;
use crate::columns::{abbreviate, canonical, cast, type_name};
use crate::error::Result;

/// Each part of the nested type `from`, with the part of `to` that takes it. `None` if one has no such part.
fn counterparts<'a>(from: &'a DataType, to: &'a DataType) -> Option<Vec<(&'a DataType, &'a DataType)>> {
    match (from, to) {
        (List(from) | LargeList(from) | FixedSizeList(from, _), List(to) | LargeList(to) | FixedSizeList(to, _)) => {
            Some(vec![(from.data_type(), to.data_type())])
        }
        // Writers differ in what they call a map's keys and values.
        (Map(from, _), Map(to, _)) => match (from.data_type(), to.data_type()) {
            (Struct(from), Struct(to)) => {
                Some(from.iter().zip(to).map(|(from, to)| (from.data_type(), to.data_type())).collect())
            }
            _ => None,
        },
        (Struct(from), Struct(to)) => {
            from.iter().map(|part| Some((part.data_type(), to.find(part.name())?.1.data_type()))).collect()
        }
        _ => None,
    }
}

/// Whether values of one type are of the kind that a column of the other holds. Each must still be tried.
pub fn may_fit(from: &DataType, to: &DataType) -> bool {
    let is_time = |kind: &DataType| matches!(kind, DataType::Date32 | DataType::Date64 | DataType::Timestamp(..));
    match (&canonical(from), &canonical(to)) {
        (from, to) if from == to => true,
        (DataType::Null, _) | (DataType::FixedSizeBinary(_), DataType::Binary) => true,
        (from, to) if to.is_nested() => {
            counterparts(from, to).is_some_and(|pairs| pairs.iter().all(|(from, to)| may_fit(from, to)))
        }
        (from, to) => from.is_numeric() && to.is_numeric() || is_time(from) && is_time(to),
    }
}

/// The first value or part of one that `to` would change, with the name of the type that it has there.
pub fn first_misfit(values: &ArrayRef, to: &DataType) -> Result<Option<(String, String)>> {
    if values.data_type() == to || values.logical_null_count() == values.len() {
        return Ok(None);
    }
    if to.is_nested() {
        let data = values.as_map_opt().map_or_else(|| values.to_data(), |map| map.entries().to_data());
        let pairs = counterparts(values.data_type(), to).unwrap_or_default();
        let misfits =
            data.child_data().iter().zip(pairs).map(|(part, (_, to))| first_misfit(&make_array(part.clone()), to));
        return misfits.filter_map(Result::transpose).next().transpose();
    }
    let (_, changed) = exactly(&cast(values, &canonical(values.data_type()))?, &canonical(to))?;
    changed.first().map(|&row| Ok((abbreviate(&array_value_to_string(values, row)?), type_name(to)))).transpose()
}

/// `values` in the type `to`. The fields of a struct go by their names, and those that it lacks are null.
pub fn fitted(values: &ArrayRef, to: &DataType) -> Result<ArrayRef> {
    match (values.data_type(), to) {
        (from, to) if from == to => Ok(values.clone()),
        _ if values.logical_null_count() == values.len() => Ok(new_null_array(to, values.len())),
        (Struct(_), Struct(fields)) => {
            let parts = fields.iter().map(|field| match values.as_struct().column_by_name(field.name()) {
                Some(part) => fitted(part, field.data_type()),
                None => Ok(new_null_array(field.data_type(), values.len())),
            });
            Ok(Arc::new(StructArray::try_new(fields.clone(), parts.try_collect()?, values.nulls().cloned())?))
        }
        (
            List(from) | LargeList(from) | FixedSizeList(from, _),
            List(item) | LargeList(item) | FixedSizeList(item, _),
        ) => {
            let (_, offsets, items, nulls) = cast(values, &List(from.clone()))?.as_list::<i32>().clone().into_parts();
            let list = ListArray::try_new(item.clone(), offsets, fitted(&items, item.data_type())?, nulls)?;
            cast(&(Arc::new(list) as ArrayRef), to)
        }
        (Map(..), Map(entry, is_sorted)) if let Struct(fields) = entry.data_type() => {
            let (_, offsets, entries, nulls, _) = values.as_map().clone().into_parts();
            let parts = entries.columns().iter().zip(fields).map(|(part, field)| fitted(part, field.data_type()));
            let entries = StructArray::try_new(fields.clone(), parts.try_collect()?, None)?;
            Ok(Arc::new(MapArray::try_new(entry.clone(), offsets, entries, nulls, *is_sorted)?))
        }
        (DataType::Utf8View, to) if canonical(to) != DataType::Utf8View => {
            cast(&exactly(values, &canonical(to))?.0, to)
        }
        _ => cast(values, to),
    }
}
