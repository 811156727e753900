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
use super::{ELEMENT_TEXT, Markup};
use crate::columns::{TEXT, arrow_type, field};
use crate::error::Result;
use crate::formats::shape::{Guess, Node, Rules};

/// A value that is nested deeper, or an object with more keys, is kept as JSON text.
const MAX_DEPTH: usize = 32;
const MAX_NESTED_KEYS: usize = 1000;

/// One field's raw value in each row.
type Cells<'a> = Vec<Option<&'a str>>;

/// A column, and the positions of the cells that do not fit it.
pub(super) type Built = (ArrayRef, Vec<usize>);

impl Markup {
    pub(super) fn members(self, raw: &str) -> Option<Members<'_>> {
        match self {
            Self::Xml if raw.starts_with('"') => Some(Members(vec![(ELEMENT_TEXT.into(), raw)])),
            _ => Members::of_flat(raw).or_else(|| serde_json::from_str(raw).ok()),
        }
    }

    fn items(self, raw: &str) -> Option<Vec<&str>> {
        match self {
            Self::Xml if !raw.starts_with('[') => Some(vec![raw]),
            _ => serde_json::from_str::<Vec<&RawValue>>(raw)
                .ok()
                .map(|items| items.into_iter().map(RawValue::get).collect()),
        }
    }

    /// Whether a type may be inferred for a value. In JSON, `"42"` is text, though a string may be a date.
    fn may_be(self, raw: &str, column_type: ColumnType) -> bool {
        let is_temporal = matches!(column_type, ColumnType::Date | ColumnType::Timestamp | ColumnType::TimestampTz);
        self == Self::Xml || column_type == ColumnType::Text || raw.starts_with('"') == is_temporal
    }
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

impl Node {
    pub(super) fn observe(&mut self, raw: &str, rules: &Rules<'_>, markup: Markup, depth: usize) {
        let first = raw.as_bytes()[0];
        if first == b'n' || rules.declared.is_some() {
            return;
        }
        let is_open = matches!(self, Self::Value(guess) if !guess.has_values());
        match (&*self, first) {
            _ if depth >= MAX_DEPTH => {}
            (_, b'[') if is_open => *self = Self::List(Box::default()),
            (_, b'{') if is_open => *self = Self::Object(IndexMap::new()),
            _ if markup == Markup::Json => {}
            (Self::Value(_) | Self::Object(_), b'[') => *self = Self::List(Box::new(std::mem::take(self))),
            (Self::Value(_), b'{') => *self = Self::Object([(ELEMENT_TEXT.to_owned(), std::mem::take(self))].into()),
            _ => {}
        }
        match self {
            Self::List(item) if let Some(items) = markup.items(raw) => {
                items.into_iter().for_each(|raw| item.observe(raw, rules, markup, depth + 1));
            }
            Self::Object(fields)
                if fields.len() <= MAX_NESTED_KEYS
                    && let Some(members) = markup.members(raw) =>
            {
                for (key, raw) in members.0 {
                    fields.entry(key.into_owned()).or_default().observe(raw, rules, markup, depth + 1);
                }
            }
            Self::Value(guess) => guess.observe(&content(raw), rules, |found| markup.may_be(raw, found)),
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

    pub(super) fn build(&self, cells: &[Option<&str>], rules: &Rules<'_>, markup: Markup) -> Result<Built> {
        let cells = cells.iter().map(|cell| cell.filter(|raw| *raw != "null")).collect_vec();
        match (self, self.fields()) {
            (Self::Value(guess), _) => Ok(build_values(guess, &cells, rules, markup)),
            (Self::List(item), _) => build_lists(&cells, markup, |items| item.build(items, rules, markup)),
            (_, Some(fields)) => build_structs(fields, &cells, rules, markup),
            _ => Ok(build_values(&Guess::text(), &cells, rules, Markup::Json)),
        }
    }
}

fn build_values(guess: &Guess, cells: &[Option<&str>], rules: &Rules<'_>, markup: Markup) -> Built {
    let reading = guess.reading(rules);
    let contents = cells.iter().map(|cell| cell.map(content)).collect_vec();
    let (values, mut misfits) = reading.parse(&contents.iter().map(Option::as_deref).collect_vec(), rules.notation);
    let is_no_text = |cell: &Option<&str>| cell.is_some_and(|raw| !raw.starts_with('"'));
    if reading.is_inferred {
        let is_other_kind = |raw: &str| !markup.may_be(raw, reading.column_type) && !content(raw).trim().is_empty();
        misfits.extend(cells.iter().positions(|cell| cell.is_some_and(is_other_kind)));
    } else if markup == Markup::Xml {
        // The element repeats, or has more than a text.
        misfits.extend(cells.iter().positions(is_no_text).filter(|_| rules.declared.is_none()));
    } else if !guess.has_values() && rules.declared.is_none() {
        // The sample held only nulls, and JSON says what type the first value has.
        misfits.extend(cells.iter().position(is_no_text));
    }
    (values, misfits)
}

pub(super) fn build_lists(
    cells: &[Option<&str>],
    markup: Markup,
    build_items: impl FnOnce(&[Option<&str>]) -> Result<Built>,
) -> Result<Built> {
    let lists = cells.iter().map(|cell| markup.items((*cell)?)).collect_vec();
    let offsets = OffsetBuffer::<i32>::from_lengths(lists.iter().map(|list| list.as_ref().map_or(0, Vec::len)));
    let (values, bad_items) = build_items(&lists.iter().flatten().flatten().map(|raw| Some(*raw)).collect_vec())?;
    let mut misfits = cells.iter().zip(&lists).positions(|(cell, list)| cell.is_some() && list.is_none()).collect_vec();
    misfits.extend(bad_items.into_iter().map(|item| row_of_item(&offsets, item)));
    let nulls = NullBuffer::from_iter(lists.iter().map(Option::is_some));
    Ok((
        Arc::new(ListArray::try_new(Arc::new(field("item", values.data_type())), offsets, values, Some(nulls))?),
        misfits,
    ))
}

pub(super) fn row_of_item(offsets: &OffsetBuffer<i32>, item: usize) -> usize {
    offsets.partition_point(|offset| *offset as usize <= item) - 1
}

fn build_structs(
    fields: &IndexMap<String, Node>,
    cells: &[Option<&str>],
    rules: &Rules<'_>,
    markup: Markup,
) -> Result<Built> {
    let mut is_object = Vec::with_capacity(cells.len());
    let objects = cells.iter().map(|cell| markup.members((*cell)?)).inspect(|object| is_object.push(object.is_some()));
    let (columns, strays) = by_key(fields, objects);
    let mut misfits =
        cells.iter().zip(&is_object).positions(|(cell, is_object)| cell.is_some() && !is_object).collect_vec();
    misfits.extend(strays.into_iter().map(|(row, _)| row));
    let (mut names, mut arrays) = (Vec::new(), Vec::new());
    for ((name, node), cells) in fields.iter().zip(columns) {
        let (array, bad) = node.build(&cells, rules, markup)?;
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
