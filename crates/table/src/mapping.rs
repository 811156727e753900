//! Delta's column mapping: the names and ids that a table's columns have in its files.
//!
//! A user sees a column's logical name, which can be changed. Files, statistics, partition values
//! and our tags hold its physical name, which never changes. In a table without mapping, the two
//! are the same.

use std::collections::HashMap;

use anabranch_core::Result;
use anabranch_core::columns::{self, schema_of};
use anabranch_core::types::{canonical, parts, with_parts};
use arrow::array::{ArrayData, ArrayRef, make_array};
use arrow::datatypes::{DataType, Field, FieldRef, Schema, SchemaRef};
use deltalake_core::kernel::engine::arrow_conversion::TryIntoArrow;
use deltalake_core::kernel::{
    ArrayType, DataType as DeltaType, MapType, MetadataValue, StructField, StructType,
};
use parquet::arrow::PARQUET_FIELD_ID_META_KEY as FIELD_ID;

use crate::schema::engine_schema;

/// The table property that holds the greatest id that a column has ever had.
pub(crate) const MAX_COLUMN_ID: &str = "delta.columnMapping.maxColumnId";
const PHYSICAL_NAME: &str = "delta.columnMapping.physicalName";
const COLUMN_ID: &str = "delta.columnMapping.id";

/// How a column is found in a file.
#[derive(Clone, Copy, Default, PartialEq)]
pub(crate) enum MappingMode {
    /// By its logical name, in any letter case.
    #[default]
    None,
    Name,
    Id,
}

#[derive(Clone)]
pub(crate) struct Mapping {
    pub mode: MappingMode,
    logical: SchemaRef,
    /// The same columns in the same order, as files hold them.
    physical: SchemaRef,
}

impl Mapping {
    pub fn new(stored: &StructType, mode: MappingMode) -> Result<Self> {
        let annotated: Schema = stored.try_into_arrow()?;
        let physical = annotated
            .fields()
            .iter()
            .map(|column| physical_field(column, mode).with_nullable(true));
        Ok(Self {
            mode,
            logical: engine_schema(stored)?,
            physical: schema_of(physical),
        })
    }

    /// The column `name` as files hold it.
    pub fn physical(&self, name: &str) -> Option<&Field> {
        Some(self.physical.field(self.logical.index_of(name).ok()?))
    }

    pub fn physical_name<'a>(&'a self, name: &'a str) -> &'a str {
        self.physical(name).map_or(name, |column| column.name())
    }

    /// `None` for a column that has been dropped.
    pub fn logical_name(&self, physical_name: &str) -> Option<&str> {
        Some(
            self.logical
                .field(self.physical.index_of(physical_name).ok()?)
                .name(),
        )
    }

    /// Where a `file` has the column `name`.
    pub fn position(&self, file: &Schema, name: &str) -> Option<usize> {
        if self.mode == MappingMode::None {
            return columns::position(file, name);
        }
        let physical = self.physical(name)?;
        file.fields()
            .iter()
            .position(|found| self.is_same(found, physical))
    }

    /// The field `found` in a file for the column `name`, with the logical names of its nested
    /// fields.
    pub fn with_logical_names(&self, found: &Field, name: &str) -> Field {
        match self.logical.index_of(name) {
            Ok(index) if self.mode != MappingMode::None => {
                self.renamed(found, self.physical.field(index), self.logical.field(index))
            }
            _ => found.clone(),
        }
    }

    fn renamed(&self, found: &Field, physical: &Field, logical: &Field) -> Field {
        let is_struct = matches!(found.data_type(), DataType::Struct(_));
        let physical_parts = parts(physical.data_type());
        let logical_parts = parts(logical.data_type());
        let renamed_parts =
            parts(found.data_type())
                .into_iter()
                .enumerate()
                .map(|(index, part)| {
                    // The items of a list and the entries of a map have no names to go by.
                    let at = if is_struct {
                        physical_parts
                            .iter()
                            .position(|known| self.is_same(part, known))
                    } else {
                        Some(index)
                    };
                    match at.filter(|at| *at < physical_parts.len()) {
                        Some(at) => self.renamed(part, physical_parts[at], logical_parts[at]),
                        // A dropped field may have had the name that another has now.
                        None => part.clone().with_name(format!("\0dropped {index}")),
                    }
                });
        let data_type = with_parts(found.data_type(), renamed_parts.collect());
        found
            .clone()
            .with_name(logical.name())
            .with_data_type(data_type)
    }

    /// Files that were written before a table was converted to ids have none.
    fn is_same(&self, found: &Field, physical: &Field) -> bool {
        match found
            .metadata()
            .get(FIELD_ID)
            .filter(|_| self.mode == MappingMode::Id)
        {
            Some(id) => physical.metadata().get(FIELD_ID) == Some(id),
            None => found.name() == physical.name(),
        }
    }
}

fn physical_field(annotated: &Field, mode: MappingMode) -> Field {
    let annotation = |key| {
        annotated
            .metadata()
            .get(key)
            .filter(|_| mode != MappingMode::None)
    };
    let data_type = match annotated.data_type() {
        nested if nested.is_nested() => with_parts(
            nested,
            parts(nested)
                .into_iter()
                .map(|part| physical_field(part, mode))
                .collect(),
        ),
        plain => canonical(plain),
    };
    let id = annotation(COLUMN_ID).map(|id| (FIELD_ID.to_owned(), id.clone()));
    let name = annotation(PHYSICAL_NAME).unwrap_or(annotated.name());
    Field::new(name, data_type, annotated.is_nullable()).with_metadata(HashMap::from_iter(id))
}

/// The same values in a type that differs only in the names of its nested fields, or in whether
/// those take nulls.
pub(crate) fn relabelled(values: &ArrayRef, to: &DataType) -> Result<ArrayRef> {
    if values.data_type() == to {
        return Ok(values.clone());
    }
    Ok(make_array(relabelled_data(values.to_data(), to)?))
}

fn relabelled_data(data: ArrayData, to: &DataType) -> Result<ArrayData> {
    use DataType::*;
    let fields: &[FieldRef] = match to {
        Struct(fields) => fields,
        List(part) | LargeList(part) | FixedSizeList(part, _) | Map(part, _) => {
            std::slice::from_ref(part)
        }
        _ => return Ok(data),
    };
    let children = data.child_data().iter().zip(fields);
    let children = children.map(|(child, field)| relabelled_data(child.clone(), field.data_type()));
    let children = children.collect::<Result<_>>()?;
    Ok(data
        .into_builder()
        .data_type(to.clone())
        .child_data(children)
        .build()?)
}

/// A new column of a mapped table. It and each of its nested fields get the id after `last_id`.
pub(crate) fn with_new_ids(column: &StructField, last_id: &mut i64) -> StructField {
    *last_id += 1;
    // Every worker plans the same name, which a random one would not be.
    let annotations = [
        (COLUMN_ID, MetadataValue::Number(*last_id)),
        (
            PHYSICAL_NAME,
            MetadataValue::String(format!("col-anabranch-{last_id}")),
        ),
    ];
    StructField::nullable(
        column.name(),
        type_with_new_ids(column.data_type(), last_id),
    )
    .with_metadata(annotations)
}

fn type_with_new_ids(data_type: &DeltaType, last_id: &mut i64) -> DeltaType {
    match data_type {
        DeltaType::Struct(fields) => {
            StructType::new_unchecked(fields.fields().map(|part| with_new_ids(part, last_id)))
                .into()
        }
        DeltaType::Array(list) => {
            ArrayType::new(type_with_new_ids(list.element_type(), last_id), true).into()
        }
        DeltaType::Map(map) => {
            let key = type_with_new_ids(map.key_type(), last_id);
            MapType::new(key, type_with_new_ids(map.value_type(), last_id), true).into()
        }
        plain => plain.clone(),
    }
}
