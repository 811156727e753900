//! Builds a nested column of a declared type from JSON.

pub(crate) mod markup;
pub(crate) mod members;

use std::sync::Arc;

use anabranch_core::Result;
use anabranch_core::columns::column_type;
use anabranch_core::names::resolve;
use anabranch_pipeline::ColumnType;
use arrow::array::{Array, ArrayRef, MapArray, StructArray};
use arrow::buffer::{NullBuffer, OffsetBuffer};
use arrow::datatypes::{DataType, FieldRef, Fields};
use itertools::Itertools;
use serde::de::IgnoredAny;

use crate::types::exactly;
use crate::values::{Notation, Reading};
use markup::{Built, Markup, build_lists, content, row_of_item};

/// The texts, each of which should be JSON, as values of the nested type `to`, and the positions of
/// those that are not.
pub(crate) fn parse_nested(
    texts: &[Option<&str>],
    to: &DataType,
    notation: &Notation,
) -> Result<Built> {
    let texts = texts
        .iter()
        .map(|text| text.map(str::trim).filter(|text| !text.is_empty()))
        .collect_vec();
    let valid = texts
        .iter()
        .map(|text| text.filter(|text| serde_json::from_str::<IgnoredAny>(text).is_ok()))
        .collect_vec();
    let (values, misfits) = Declared {
        notation,
        markup: Markup::Json,
    }
    .build(&valid, to)?;
    let invalid = texts
        .iter()
        .zip(&valid)
        .positions(|(text, valid)| text != valid);
    Ok((
        values,
        misfits
            .into_iter()
            .chain(invalid)
            .sorted()
            .dedup()
            .collect(),
    ))
}

#[derive(Clone, Copy)]
pub(crate) struct Declared<'a> {
    pub notation: &'a Notation,
    pub markup: Markup,
}

impl Declared<'_> {
    /// The column of `cells`, which are valid JSON, and the positions of those that do not fit it.
    pub fn build(self, cells: &[Option<&str>], to: &DataType) -> Result<Built> {
        let cells = cells
            .iter()
            .map(|cell| cell.filter(|raw| *raw != "null"))
            .collect_vec();
        match to {
            DataType::List(item) => build_lists(&cells, self.markup, |items| {
                self.build(items, item.data_type())
            }),
            DataType::Struct(fields) => self.structs(&cells, fields),
            DataType::Map(entries, _) if let DataType::Struct(fields) = entries.data_type() => {
                self.maps(&cells, entries, fields)
            }
            _ => {
                let contents = cells.iter().map(|cell| cell.map(content)).collect_vec();
                self.values(&contents.iter().map(Option::as_deref).collect_vec(), to)
            }
        }
    }

    fn values(self, texts: &[Option<&str>], to: &DataType) -> Result<Built> {
        let (parsed, misfits) = Reading::declared(column_type(to).unwrap_or(ColumnType::Text))
            .parse(texts, self.notation);
        let (values, changed) = exactly(&parsed, to)?;
        Ok((values, [misfits, changed].concat()))
    }

    /// A key that the type does not name is left out.
    fn structs(self, cells: &[Option<&str>], fields: &Fields) -> Result<Built> {
        let objects = cells
            .iter()
            .map(|cell| self.markup.members((*cell)?))
            .collect_vec();
        let mut misfits = cells
            .iter()
            .zip(&objects)
            .positions(|(cell, object)| cell.is_some() && object.is_none())
            .collect_vec();
        let mut columns = Vec::new();
        for field in fields {
            let mut values = Vec::with_capacity(cells.len());
            for (row, members) in objects.iter().enumerate() {
                let members = members.as_ref().map_or(&[][..], |members| &members.0);
                let key = resolve(field.name(), members.iter().map(|(key, _)| key.as_ref())).ok();
                let key = key.filter(|key| key == field.name() || fields.find(key).is_none());
                let mut found = members
                    .iter()
                    .filter(|(known, _)| Some(known.as_ref()) == key);
                values.push(found.next().map(|(_, raw)| *raw));
                misfits.extend(found.next().map(|_| row));
            }
            let (column, bad) = self.build(&values, field.data_type())?;
            misfits.extend(bad);
            columns.push(column);
        }
        let nulls = NullBuffer::from_iter(objects.iter().map(Option::is_some));
        Ok((
            Arc::new(StructArray::try_new(fields.clone(), columns, Some(nulls))?),
            misfits,
        ))
    }

    fn maps(self, cells: &[Option<&str>], entries: &FieldRef, fields: &Fields) -> Result<Built> {
        let objects = cells
            .iter()
            .map(|cell| self.markup.members((*cell)?))
            .collect_vec();
        let offsets = OffsetBuffer::from_lengths(
            objects
                .iter()
                .map(|object| object.as_ref().map_or(0, |all| all.0.len())),
        );
        let members = || objects.iter().flatten().flat_map(|members| &members.0);
        let (keys, _) = self.values(
            &members().map(|(key, _)| Some(key.as_ref())).collect_vec(),
            fields[0].data_type(),
        )?;
        if keys.null_count() > 0 {
            let bad_rows = (0..keys.len())
                .filter(|&key| keys.is_null(key))
                .map(|key| row_of_item(&offsets, key))
                .collect_vec();
            let mut others = cells.to_vec();
            bad_rows.iter().for_each(|&row| others[row] = None);
            let (values, misfits) = self.maps(&others, entries, fields)?;
            return Ok((values, [bad_rows, misfits].concat()));
        }
        let (values, bad_values) = self.build(
            &members().map(|(_, raw)| Some(*raw)).collect_vec(),
            fields[1].data_type(),
        )?;
        let is_bad = |(cell, object): (&Option<&str>, &Option<members::Members<'_>>)| match object {
            Some(members) => !members.0.iter().map(|(key, _)| key).all_unique(),
            None => cell.is_some(),
        };
        let misfits = cells.iter().zip(&objects).positions(is_bad);
        let misfits = misfits
            .chain(
                bad_values
                    .into_iter()
                    .map(|value| row_of_item(&offsets, value)),
            )
            .collect();
        let pairs = StructArray::try_new(fields.clone(), vec![keys, values], None)?;
        let nulls = NullBuffer::from_iter(objects.iter().map(Option::is_some));
        let maps: ArrayRef = Arc::new(MapArray::try_new(
            entries.clone(),
            offsets,
            pairs,
            Some(nulls),
            false,
        )?);
        Ok((maps, misfits))
    }
}
