//! Infers and builds nested columns from JSON. Values stay raw text until their column's type reads
//! them, so no number loses a digit on the way.

use std::borrow::Cow;
use std::sync::Arc;

use anabranch_core::Result;
use anabranch_core::columns::arrow_type;
use anabranch_core::types::{TEXT, field};
use arrow::array::StructArray;
use arrow::buffer::NullBuffer;
use arrow::datatypes::{DataType, Fields};
use indexmap::IndexMap;
use itertools::Itertools;

use crate::inference::{Guess, Node, Rules};
use crate::types::from_json::markup::{Built, ELEMENT_TEXT, Markup, build_lists, content};
use crate::types::from_json::members::Members;

/// A value that is nested deeper, or an object with more keys, is kept as JSON text.
const MAX_DEPTH: usize = 32;
const MAX_NESTED_KEYS: usize = 1000;

/// One field's raw value in each row.
type Cells<'a> = Vec<Option<&'a str>>;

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
            (Self::Value(_) | Self::Object(_), b'[') => {
                *self = Self::List(Box::new(std::mem::take(self)))
            }
            (Self::Value(_), b'{') => {
                *self = Self::Object([(ELEMENT_TEXT.to_owned(), std::mem::take(self))].into())
            }
            _ => {}
        }
        match self {
            Self::List(item) if let Some(items) = markup.items(raw) => {
                items
                    .into_iter()
                    .for_each(|raw| item.observe(raw, rules, markup, depth + 1));
            }
            Self::Object(fields)
                if fields.len() <= MAX_NESTED_KEYS
                    && let Some(members) = markup.members(raw) =>
            {
                for (key, raw) in members.0 {
                    fields.entry(key.into_owned()).or_default().observe(
                        raw,
                        rules,
                        markup,
                        depth + 1,
                    );
                }
            }
            Self::Value(guess) => {
                guess.observe(&content(raw), rules, |found| markup.may_be(raw, found))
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
            (Self::List(item), _) => {
                DataType::List(Arc::new(field("item", &item.data_type(rules))))
            }
            (_, Some(fields)) => DataType::Struct(
                fields
                    .iter()
                    .map(|(name, node)| field(name, &node.data_type(rules)))
                    .collect(),
            ),
            _ => TEXT,
        }
    }

    pub(super) fn build(
        &self,
        cells: &[Option<&str>],
        rules: &Rules<'_>,
        markup: Markup,
    ) -> Result<Built> {
        let cells = cells
            .iter()
            .map(|cell| cell.filter(|raw| *raw != "null"))
            .collect_vec();
        match (self, self.fields()) {
            (Self::Value(guess), _) => Ok(build_values(guess, &cells, rules, markup)),
            (Self::List(item), _) => {
                build_lists(&cells, markup, |items| item.build(items, rules, markup))
            }
            (_, Some(fields)) => build_structs(fields, &cells, rules, markup),
            _ => Ok(build_values(&Guess::text(), &cells, rules, Markup::Json)),
        }
    }
}

fn build_values(guess: &Guess, cells: &[Option<&str>], rules: &Rules<'_>, markup: Markup) -> Built {
    let reading = guess.reading(rules);
    let contents = cells.iter().map(|cell| cell.map(content)).collect_vec();
    let (values, mut misfits) = reading.parse(
        &contents.iter().map(Option::as_deref).collect_vec(),
        rules.notation,
    );
    let is_no_text = |cell: &Option<&str>| cell.is_some_and(|raw| !raw.starts_with('"'));
    if reading.is_inferred {
        let is_other_kind =
            |raw: &str| !markup.may_be(raw, reading.column_type) && !content(raw).trim().is_empty();
        misfits.extend(
            cells
                .iter()
                .positions(|cell| cell.is_some_and(is_other_kind)),
        );
    } else if markup == Markup::Xml {
        // The element repeats, or has more than a text.
        misfits.extend(
            cells
                .iter()
                .positions(is_no_text)
                .filter(|_| rules.declared.is_none()),
        );
    } else if !guess.has_values() && rules.declared.is_none() {
        // The sample held only nulls, and JSON says what type the first value has.
        misfits.extend(cells.iter().position(is_no_text));
    }
    (values, misfits)
}

fn build_structs(
    fields: &IndexMap<String, Node>,
    cells: &[Option<&str>],
    rules: &Rules<'_>,
    markup: Markup,
) -> Result<Built> {
    let mut is_object = Vec::with_capacity(cells.len());
    let objects = cells
        .iter()
        .map(|cell| markup.members((*cell)?))
        .inspect(|object| is_object.push(object.is_some()));
    let (columns, strays) = by_key(fields, objects);
    let mut misfits = cells
        .iter()
        .zip(&is_object)
        .positions(|(cell, is_object)| cell.is_some() && !is_object)
        .collect_vec();
    misfits.extend(strays.into_iter().map(|(row, _)| row));
    let mut names = Vec::new();
    let mut arrays = Vec::new();
    for ((name, node), cells) in fields.iter().zip(columns) {
        let (array, bad) = node.build(&cells, rules, markup)?;
        misfits.extend(bad);
        names.push(field(name, array.data_type()));
        arrays.push(array);
    }
    let nulls = NullBuffer::from(is_object);
    Ok((
        Arc::new(StructArray::try_new(
            Fields::from(names),
            arrays,
            Some(nulls),
        )?),
        misfits,
    ))
}

/// Each field's cells, and the row and key of each member whose key is new or repeated.
pub(super) fn by_key<'a>(
    fields: &IndexMap<String, Node>,
    objects: impl ExactSizeIterator<Item = Option<Members<'a>>>,
) -> (Vec<Cells<'a>>, Vec<(usize, Cow<'a, str>)>) {
    let mut columns = vec![vec![None; objects.len()]; fields.len()];
    let mut strays = Vec::new();
    for (row, object) in objects.enumerate() {
        for (position, (key, raw)) in object
            .map(|object| object.0)
            .unwrap_or_default()
            .into_iter()
            .enumerate()
        {
            let is_in_place = fields
                .get_index(position)
                .is_some_and(|(name, _)| *name == key);
            match if is_in_place {
                Some(position)
            } else {
                fields.get_index_of(&*key)
            } {
                Some(column) if columns[column][row].is_none() => columns[column][row] = Some(raw),
                _ => strays.push((row, key)),
            }
        }
    }
    (columns, strays)
}
