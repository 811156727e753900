//! Infers and builds nested columns from JSON. Values stay raw text until their column's type reads them, so no number
//! loses a digit on the way.

use std::borrow::Cow;
use std::sync::Arc;

use anabranch_pipeline::ColumnType;
use arrow::array::{ArrayRef, ListArray, StructArray};
use arrow::buffer::{NullBuffer, OffsetBuffer};
use arrow::datatypes::{DataType, Fields};
use indexmap::IndexMap;
use itertools::Itertools;
use serde_json::value::RawValue;

use super::members::Members;
use crate::columns::{TEXT, arrow_type, field};
use crate::error::Result;
use crate::formats::shape::{Guess, Node, Rules};

/// A value that is nested deeper, or an object with more keys, is kept as JSON text.
const MAX_DEPTH: usize = 32;
const MAX_NESTED_KEYS: usize = 1000;

/// One field's raw value in each row.
type Cells<'a> = Vec<Option<&'a str>>;

fn members(raw: &str) -> Option<Members<'_>> {
    Members::of_flat(raw).or_else(|| serde_json::from_str(raw).ok())
}

fn items(raw: &str) -> Option<Vec<&str>> {
    serde_json::from_str::<Vec<&RawValue>>(raw).ok().map(|items| items.into_iter().map(RawValue::get).collect())
}

/// A string's content, or any other value's JSON.
#[inline]
pub(super) fn content(raw: &str) -> Cow<'_, str> {
    match raw.strip_prefix('"').and_then(|rest| rest.strip_suffix('"')) {
        Some(inner) if memchr::memchr(b'\\', inner.as_bytes()).is_none() => inner.into(),
        Some(_) => serde_json::from_str::<String>(raw).map_or(raw.into(), Cow::Owned),
        None => raw.into(),
    }
}

/// Whether a type may be inferred for a value. `"42"` is text, though a string may be a date.
fn may_be(raw: &str, column_type: ColumnType) -> bool {
    let is_temporal = matches!(column_type, ColumnType::Date | ColumnType::Timestamp | ColumnType::TimestampTz);
    column_type == ColumnType::Text || raw.starts_with('"') == is_temporal
}

impl Node {
    pub(super) fn observe(&mut self, raw: &str, rules: &Rules<'_>, depth: usize) {
        let is_open =
            matches!(self, Self::Value(guess) if !guess.has_values()) && rules.declared.is_none() && depth < MAX_DEPTH;
        match raw.as_bytes()[0] {
            b'n' => return,
            b'[' if is_open => *self = Self::List(Box::default()),
            b'{' if is_open => *self = Self::Object(IndexMap::new()),
            _ => {}
        }
        match (&mut *self, raw.as_bytes()[0]) {
            (Self::List(item), b'[') => {
                items(raw).into_iter().flatten().for_each(|raw| item.observe(raw, rules, depth + 1))
            }
            (Self::Object(fields), b'{') if fields.len() <= MAX_NESTED_KEYS => {
                for (key, raw) in members(raw).into_iter().flat_map(|members| members.0) {
                    fields.entry(key.into_owned()).or_default().observe(raw, rules, depth + 1);
                }
            }
            (Self::Value(guess), _) => {
                guess.observe(&content(raw), rules, |found| rules.declared.is_some() || may_be(raw, found))
            }
            _ if rules.keeps_type => {}
            _ => *self = Self::Value(Guess::text()),
        }
    }

    /// An object's fields, if it is read as a struct.
    fn fields(&self) -> Option<&IndexMap<String, Node>> {
        match self {
            Self::Object(fields) if (1..=MAX_NESTED_KEYS).contains(&fields.len()) => Some(fields),
            _ => None,
        }
    }

    pub(super) fn data_type(&self, rules: &Rules<'_>) -> DataType {
        match (self, self.fields()) {
            (Self::Value(guess), _) => arrow_type(guess.reading(rules).column_type),
            (Self::List(item), _) => DataType::List(Arc::new(field("item", &item.data_type(rules)))),
            (_, Some(fields)) => {
                DataType::Struct(fields.iter().map(|(name, node)| field(name, &node.data_type(rules))).collect())
            }
            _ => TEXT,
        }
    }

    /// The column of `cells`, and the positions of those that do not fit it.
    pub(super) fn build(&self, cells: &[Option<&str>], rules: &Rules<'_>) -> Result<(ArrayRef, Vec<usize>)> {
        let cells = cells.iter().map(|cell| cell.filter(|raw| *raw != "null")).collect_vec();
        match (self, self.fields()) {
            (Self::Value(guess), _) => Ok(build_values(guess, &cells, rules)),
            (Self::List(item), _) => build_lists(item, &cells, rules),
            (_, Some(fields)) => build_structs(fields, &cells, rules),
            _ => Ok(build_values(&Guess::text(), &cells, rules)),
        }
    }
}

fn build_values(guess: &Guess, cells: &[Option<&str>], rules: &Rules<'_>) -> (ArrayRef, Vec<usize>) {
    let reading = guess.reading(rules);
    let contents = cells.iter().map(|cell| cell.map(content)).collect_vec();
    let (values, mut misfits) = reading.parse(&contents.iter().map(Option::as_deref).collect_vec(), rules.notation);
    if reading.is_inferred {
        let is_other_kind = |raw: &str| !may_be(raw, reading.column_type) && !content(raw).trim().is_empty();
        misfits.extend(cells.iter().positions(|cell| cell.is_some_and(is_other_kind)));
    } else if !guess.has_values() && rules.declared.is_none() {
        // The sample held only nulls, and JSON says what type the first value has.
        misfits.extend(cells.iter().position(|cell| cell.is_some_and(|raw| !raw.starts_with('"'))));
    }
    (values, misfits)
}

fn build_lists(item: &Node, cells: &[Option<&str>], rules: &Rules<'_>) -> Result<(ArrayRef, Vec<usize>)> {
    let lists = cells.iter().map(|cell| cell.and_then(items)).collect_vec();
    let offsets = OffsetBuffer::<i32>::from_lengths(lists.iter().map(|list| list.as_ref().map_or(0, Vec::len)));
    let (values, bad_items) =
        item.build(&lists.iter().flatten().flatten().map(|raw| Some(*raw)).collect_vec(), rules)?;
    let mut misfits = cells.iter().zip(&lists).positions(|(cell, list)| cell.is_some() && list.is_none()).collect_vec();
    misfits.extend(bad_items.into_iter().map(|item| offsets.partition_point(|offset| *offset as usize <= item) - 1));
    let nulls = NullBuffer::from_iter(lists.iter().map(Option::is_some));
    Ok((
        Arc::new(ListArray::try_new(Arc::new(field("item", values.data_type())), offsets, values, Some(nulls))?),
        misfits,
    ))
}

fn build_structs(
    fields: &IndexMap<String, Node>,
    cells: &[Option<&str>],
    rules: &Rules<'_>,
) -> Result<(ArrayRef, Vec<usize>)> {
    let mut is_object = Vec::with_capacity(cells.len());
    let objects = cells.iter().map(|cell| cell.and_then(members)).inspect(|object| is_object.push(object.is_some()));
    let (columns, strays) = by_key(fields, objects);
    let mut misfits =
        cells.iter().zip(&is_object).positions(|(cell, is_object)| cell.is_some() && !is_object).collect_vec();
    misfits.extend(strays.into_iter().map(|(row, _)| row));
    let (mut names, mut arrays) = (Vec::new(), Vec::new());
    for ((name, node), cells) in fields.iter().zip(columns) {
        let (array, bad) = node.build(&cells, rules)?;
        misfits.extend(bad);
        names.push(field(name, array.data_type()));
        arrays.push(array);
    }
    let nulls = NullBuffer::from(is_object);
    Ok((Arc::new(StructArray::try_new(Fields::from(names), arrays, Some(nulls))?), misfits))
}

/// Each field's cells, and the row and key of each member whose key is new or repeated.
pub(super) fn by_key<'a>(
    fields: &IndexMap<String, Node>,
    objects: impl ExactSizeIterator<Item = Option<Members<'a>>>,
) -> (Vec<Cells<'a>>, Vec<(usize, Cow<'a, str>)>) {
    let (mut columns, mut strays) = (vec![vec![None; objects.len()]; fields.len()], Vec::new());
    for (row, object) in objects.enumerate() {
        for (position, (key, raw)) in object.map(|object| object.0).unwrap_or_default().into_iter().enumerate() {
            let is_in_place = fields.get_index(position).is_some_and(|(name, _)| *name == key);
            match if is_in_place { Some(position) } else { fields.get_index_of(&*key) } {
                Some(column) if columns[column][row].is_none() => columns[column][row] = Some(raw),
                _ => strays.push((row, key)),
            }
        }
    }
    (columns, strays)
}
