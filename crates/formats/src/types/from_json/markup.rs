//! Takes the raw text of a JSON value apart. Text that stands for XML is read more loosely.

use std::borrow::Cow;
use std::sync::Arc;

use anabranch_core::Result;
use anabranch_core::types::field;
use anabranch_pipeline::ColumnType;
use arrow::array::{ArrayRef, ListArray};
use arrow::buffer::{NullBuffer, OffsetBuffer};
use itertools::Itertools;
use serde_json::value::RawValue;

use super::members::Members;

/// The key of the text of an XML element that has attributes or children too.
pub(crate) const ELEMENT_TEXT: &str = "value";

/// Where records come from, which decides what their values say about types.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Markup {
    Json,
    /// Every value is a text. A list of one is that one, and an element with nothing but a text is
    /// that text.
    Xml,
}

/// A column, and the positions of the cells that do not fit it.
pub(crate) type Built = (ArrayRef, Vec<usize>);

impl Markup {
    pub(crate) fn members(self, raw: &str) -> Option<Members<'_>> {
        match self {
            Self::Xml if raw.starts_with('"') => Some(Members(vec![(ELEMENT_TEXT.into(), raw)])),
            _ => Members::of_flat(raw).or_else(|| serde_json::from_str(raw).ok()),
        }
    }

    pub fn items(self, raw: &str) -> Option<Vec<&str>> {
        match self {
            Self::Xml if !raw.starts_with('[') => Some(vec![raw]),
            _ => serde_json::from_str::<Vec<&RawValue>>(raw)
                .ok()
                .map(|items| items.into_iter().map(RawValue::get).collect()),
        }
    }

    /// Whether a type may be inferred for a value. In JSON, `"42"` is text, though a string may be
    /// a date.
    pub fn may_be(self, raw: &str, column_type: ColumnType) -> bool {
        let is_temporal = matches!(
            column_type,
            ColumnType::Date | ColumnType::Timestamp | ColumnType::TimestampTz
        );
        self == Self::Xml || column_type == ColumnType::Text || raw.starts_with('"') == is_temporal
    }
}

/// A string's content, or any other value's JSON.
#[inline]
pub(crate) fn content(raw: &str) -> Cow<'_, str> {
    match raw
        .strip_prefix('"')
        .and_then(|rest| rest.strip_suffix('"'))
    {
        Some(inner) if memchr::memchr(b'\\', inner.as_bytes()).is_none() => inner.into(),
        Some(_) => serde_json::from_str::<String>(raw).map_or(raw.into(), Cow::Owned),
        None => raw.into(),
    }
}

pub(crate) fn build_lists(
    cells: &[Option<&str>],
    markup: Markup,
    build_items: impl FnOnce(&[Option<&str>]) -> Result<Built>,
) -> Result<Built> {
    let lists = cells
        .iter()
        .map(|cell| markup.items((*cell)?))
        .collect_vec();
    let offsets = OffsetBuffer::<i32>::from_lengths(
        lists.iter().map(|list| list.as_ref().map_or(0, Vec::len)),
    );
    let (values, bad_items) = build_items(
        &lists
            .iter()
            .flatten()
            .flatten()
            .map(|raw| Some(*raw))
            .collect_vec(),
    )?;
    let mut misfits = cells
        .iter()
        .zip(&lists)
        .positions(|(cell, list)| cell.is_some() && list.is_none())
        .collect_vec();
    misfits.extend(
        bad_items
            .into_iter()
            .map(|item| row_of_item(&offsets, item)),
    );
    let nulls = NullBuffer::from_iter(lists.iter().map(Option::is_some));
    Ok((
        Arc::new(ListArray::try_new(
            Arc::new(field("item", values.data_type())),
            offsets,
            values,
            Some(nulls),
        )?),
        misfits,
    ))
}

pub(crate) fn row_of_item(offsets: &OffsetBuffer<i32>, item: usize) -> usize {
    offsets.partition_point(|offset| *offset as usize <= item) - 1
}
