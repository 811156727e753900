//! Converts a nested column leaf by leaf, and traces a value that does not convert back to its row.

use std::sync::Arc;

use arrow::array::{
    Array, ArrayRef, AsArray, BooleanArray, ListArray, MapArray, StructArray, new_null_array,
};
use arrow::buffer::{NullBuffer, OffsetBuffer};
use arrow::compute::{cast, nullif};
use arrow::datatypes::DataType::{self, *};
use arrow::datatypes::{Field, FieldRef, Fields};
use itertools::Itertools;

use super::counterpart;
use crate::error::Result;

/// A column, and the rows whose values it could not take, in order.
pub type Converted = (ArrayRef, Vec<usize>);
/// Converts the values of a field that has no counterpart of its own shape to go into.
type Leaf<'a> = &'a dyn Fn(&ArrayRef, &Field, &DataType) -> Result<Converted>;

/// `values`, which are those of the field `from`, in the type `to`.
pub fn convert_leaves(
    values: &ArrayRef,
    from: &Field,
    to: &DataType,
    leaf: Leaf<'_>,
) -> Result<Converted> {
    match (values.data_type(), to) {
        (Null, _) => Ok((new_null_array(to, values.len()), Vec::new())),
        (Dictionary(_, plain), _) => convert_leaves(&cast(values, plain)?, from, to, leaf),
        (RunEndEncoded(_, plain), _) => {
            convert_leaves(&cast(values, plain.data_type())?, from, to, leaf)
        }
        (Struct(_), Struct(fields)) => structs(values.as_struct(), fields, leaf),
        (List(_), List(item)) => lists(values.as_list(), item, leaf),
        (
            LargeList(item) | FixedSizeList(item, _) | ListView(item) | LargeListView(item),
            List(wanted),
        ) => lists(cast(values, &List(item.clone()))?.as_list(), wanted, leaf),
        (Map(..), Map(entries, is_sorted)) if let Struct(fields) = entries.data_type() => {
            let map = values.as_map();
            let (offsets, start, length) = rebased(map.offsets());
            let given = map.entries().slice(start, length);
            // Writers differ in what they call a map's keys and values.
            let pairs = given.fields().iter().zip(given.columns()).zip(fields);
            let converted = pairs
                .map(|((from, values), to)| convert_leaves(values, from, to.data_type(), leaf));
            let (columns, misfits): (Vec<_>, Vec<_>) =
                converted.collect::<Result<Vec<_>>>()?.into_iter().unzip();
            let misfits = rows_of(misfits.into_iter().kmerge(), &offsets, map.nulls());
            if columns[0].null_count() > 0 && !misfits.is_empty() {
                return Ok((new_null_array(to, map.len()), misfits));
            }
            let converted = StructArray::try_new(fields.clone(), columns, None)?;
            Ok((
                Arc::new(MapArray::try_new(
                    entries.clone(),
                    offsets,
                    converted,
                    map.nulls().cloned(),
                    *is_sorted,
                )?),
                misfits,
            ))
        }
        _ => leaf(values, from, to),
    }
}

fn structs(values: &StructArray, fields: &Fields, leaf: Leaf<'_>) -> Result<Converted> {
    let is_null = values
        .nulls()
        .map(|nulls| BooleanArray::new(!nulls.inner(), None));
    let mut misfits = Vec::new();
    let mut columns = Vec::new();
    for wanted in fields {
        let Some(at) = counterpart(values.fields(), fields, wanted.name()) else {
            columns.push(new_null_array(wanted.data_type(), values.len()));
            continue;
        };
        let (column, bad) = convert_leaves(
            values.column(at),
            &values.fields()[at],
            wanted.data_type(),
            leaf,
        )?;
        misfits.extend(bad.into_iter().filter(|&row| values.is_valid(row)));
        // A field of a null struct may hold anything, and SQL would give that as its value.
        columns.push(
            is_null
                .as_ref()
                .map_or(Ok(column.clone()), |is_null| nullif(&column, is_null))?,
        );
    }
    let converted = StructArray::try_new_with_length(
        fields.clone(),
        columns,
        values.nulls().cloned(),
        values.len(),
    )?;
    Ok((
        Arc::new(converted),
        misfits.into_iter().sorted().dedup().collect(),
    ))
}

fn lists(values: &ListArray, wanted: &FieldRef, leaf: Leaf<'_>) -> Result<Converted> {
    let (offsets, start, length) = rebased(values.offsets());
    let (from, _, items, nulls) = values.clone().into_parts();
    let (items, misfits) =
        convert_leaves(&items.slice(start, length), &from, wanted.data_type(), leaf)?;
    let misfits = rows_of(misfits.into_iter(), &offsets, nulls.as_ref());
    Ok((
        Arc::new(ListArray::try_new(wanted.clone(), offsets, items, nulls)?),
        misfits,
    ))
}

/// The same lengths from 0 on, with the start and the number of the items that they cover.
fn rebased(offsets: &OffsetBuffer<i32>) -> (OffsetBuffer<i32>, usize, usize) {
    let start = offsets[0] as usize;
    let length = offsets[offsets.len() - 1] as usize - start;
    (
        if start == 0 {
            offsets.clone()
        } else {
            OffsetBuffer::from_lengths(offsets.lengths())
        },
        start,
        length,
    )
}

/// The rows that hold some `items`, which ascend.
fn rows_of(
    items: impl Iterator<Item = usize>,
    offsets: &OffsetBuffer<i32>,
    nulls: Option<&NullBuffer>,
) -> Vec<usize> {
    let rows = items.map(|item| offsets.partition_point(|offset| *offset as usize <= item) - 1);
    rows.dedup()
        .filter(|&row| nulls.is_none_or(|nulls| nulls.is_valid(row)))
        .collect()
}
