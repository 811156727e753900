//! Schemas and batches whose columns are found by name. All columns are nullable, and have one of
//! the [`crate::types`].

use std::collections::HashMap;
use std::sync::Arc;

use anabranch_pipeline::{ABBREVIATED_LENGTH, ColumnType, DeclaredType};
use arrow::array::{ArrayRef, RecordBatch, RecordBatchOptions};
use arrow::datatypes::{DataType, Field, Schema, SchemaRef, TimeUnit};
use arrow::util::display::{ArrayFormatter, FormatOptions};
use itertools::Itertools;

use crate::error::{Error, Result};
use crate::names::{resolve, shown};
use crate::types::{TEXT, field, list_of, map_of, parts};

pub use crate::types::cast;

/// The hidden column that gives a row's place in the stream's order, whatever copy the row is in.
///
/// It is a `UInt64` or, after a union or a sort in several copies, a `Binary`. Only comparisons
/// mean anything. Within each copy the rows ascend by it, so merging the copies restores the order.
pub const ORDINAL: &str = "\0ordinal";

pub fn schema_of(fields: impl IntoIterator<Item = Field>) -> SchemaRef {
    Arc::new(Schema::new(fields.into_iter().collect_vec()))
}

pub fn retain(schema: &Schema, keep: impl Fn(&str) -> bool) -> SchemaRef {
    Arc::new(Schema::new(
        schema
            .fields()
            .iter()
            .filter(|field| keep(field.name()))
            .cloned()
            .collect_vec(),
    ))
}

pub fn names(schema: &Schema) -> impl Iterator<Item = &str> + Clone {
    schema.fields().iter().map(|field| field.name().as_str())
}

/// Where `schema` has the column that `name` means.
pub fn position(schema: &Schema, name: &str) -> Option<usize> {
    schema.index_of(resolve(name, names(schema)).ok()?).ok()
}

pub fn arrow_type(column_type: ColumnType) -> DataType {
    match column_type {
        ColumnType::Boolean => DataType::Boolean,
        ColumnType::Int => DataType::Int32,
        ColumnType::BigInt => DataType::Int64,
        ColumnType::Double => DataType::Float64,
        ColumnType::Decimal(precision, scale) => DataType::Decimal128(precision, scale as i8),
        ColumnType::Text => TEXT,
        ColumnType::Date => DataType::Date32,
        ColumnType::Timestamp => DataType::Timestamp(TimeUnit::Microsecond, None),
        ColumnType::TimestampTz => DataType::Timestamp(TimeUnit::Microsecond, Some("UTC".into())),
        ColumnType::Binary => DataType::Binary,
    }
}

/// The type of a pipeline's that `data_type` is, or is nearest to.
pub fn column_type(data_type: &DataType) -> Option<ColumnType> {
    Some(match data_type {
        DataType::Boolean => ColumnType::Boolean,
        DataType::Int32 => ColumnType::Int,
        other if other.is_integer() => ColumnType::BigInt,
        other if other.is_floating() => ColumnType::Double,
        DataType::Decimal128(precision, scale @ 0..) => {
            ColumnType::Decimal(*precision, *scale as u8)
        }
        DataType::Utf8 | DataType::Utf8View => ColumnType::Text,
        DataType::Date32 => ColumnType::Date,
        DataType::Timestamp(_, None) => ColumnType::Timestamp,
        DataType::Timestamp(_, Some(_)) => ColumnType::TimestampTz,
        DataType::Binary => ColumnType::Binary,
        _ => return None,
    })
}

pub fn declared_type(declared: &DeclaredType) -> DataType {
    match declared {
        DeclaredType::Plain(column_type) => arrow_type(*column_type),
        DeclaredType::List(item) => list_of(&declared_type(item)),
        DeclaredType::Map(key, value) => map_of(&arrow_type(*key), &declared_type(value)),
        DeclaredType::Struct(fields) => DataType::Struct(
            fields
                .iter()
                .map(|(name, part)| field(name, &declared_type(part)))
                .collect(),
        ),
    }
}

/// A type by the name that pipelines use, where they have one.
pub fn type_name(data_type: &DataType) -> String {
    let part_types = || {
        parts(data_type)
            .into_iter()
            .map(|part| type_name(part.data_type()))
            .join(", ")
    };
    match (data_type, column_type(data_type)) {
        (DataType::List(_) | DataType::LargeList(_), _) => format!("list<{}>", part_types()),
        (DataType::Map(..), _) => format!("map<{}>", part_types()),
        (DataType::Struct(fields), _) => {
            let fields = fields
                .iter()
                .map(|field| format!("{} {}", field.name(), type_name(field.data_type())));
            format!("struct<{}>", fields.format(", "))
        }
        (DataType::Time32(_) | DataType::Time64(_), _) => "time".to_owned(),
        (DataType::Duration(_), _) => "duration".to_owned(),
        (DataType::Interval(_), _) => "interval".to_owned(),
        (_, Some(named)) if !data_type.is_numeric() || arrow_type(named) == *data_type => {
            named.to_string()
        }
        _ => data_type.to_string().to_lowercase(),
    }
}

/// Builds a batch, which may have rows and no columns.
pub fn batch_of(schema: &SchemaRef, columns: Vec<ArrayRef>, rows: usize) -> Result<RecordBatch> {
    let options = RecordBatchOptions::new().with_row_count(Some(rows));
    Ok(RecordBatch::try_new_with_options(
        schema.clone(),
        columns,
        &options,
    )?)
}

pub fn column<'a>(batch: &'a RecordBatch, name: &str) -> Result<&'a ArrayRef> {
    batch.column_by_name(name).ok_or_else(|| missing(name))
}

pub fn columns(batch: &RecordBatch, names: &[String]) -> Result<Vec<ArrayRef>> {
    names
        .iter()
        .map(|name| column(batch, name).cloned())
        .collect()
}

fn missing(name: &str) -> Error {
    Error::Bug(format!("no operator supplies the column {name:?}"))
}

/// A batch of `schema`, whose columns `supply` gives one by one.
pub fn assemble(
    schema: &SchemaRef,
    rows: usize,
    mut supply: impl FnMut(&Field) -> Result<ArrayRef>,
) -> Result<RecordBatch> {
    let columns = schema
        .fields()
        .iter()
        .map(|field| cast(&supply(field)?, field.data_type()));
    batch_of(schema, columns.try_collect()?, rows)
}

/// A batch of `schema`, with `values` as the column `name` and the others taken from `batch`.
pub fn with_column(
    batch: &RecordBatch,
    schema: &SchemaRef,
    name: &str,
    values: ArrayRef,
) -> Result<RecordBatch> {
    let supply = |field: &Field| {
        if field.name() == name {
            Ok(values.clone())
        } else {
            column(batch, field.name()).cloned()
        }
    };
    assemble(schema, batch.num_rows(), supply)
}

/// The named values of one row, for a message.
pub fn describe_row(batch: &RecordBatch, names: &[String], row: usize) -> Result<String> {
    let options = FormatOptions::new().with_null("null");
    let values = names.iter().map(|name| {
        let value = ArrayFormatter::try_new(column(batch, name)?, &options)?
            .value(row)
            .try_to_string()?;
        Ok(format!("{} = {}", shown(name), abbreviate(&value)))
    });
    values
        .collect::<Result<Vec<_>>>()
        .map(|values| values.join(", "))
}

/// The start of a user's value, on one line.
pub fn abbreviate(text: &str) -> String {
    let start = text.chars().take(ABBREVIATED_LENGTH).map(|c| {
        if c.is_control() {
            c.escape_default().to_string()
        } else {
            c.into()
        }
    });
    start
        .chain(
            text.chars()
                .nth(ABBREVIATED_LENGTH)
                .map(|_| "...".to_owned()),
        )
        .collect()
}

/// Brings batches to one schema: picks its columns by name, and casts them to its types.
pub struct Conformer {
    target: SchemaRef,
    /// The last schema seen, and where the target's columns are in it.
    known: Option<(SchemaRef, Vec<usize>)>,
}

impl Conformer {
    pub fn new(target: SchemaRef) -> Self {
        Self {
            target,
            known: None,
        }
    }

    pub fn conform(&mut self, batch: &RecordBatch) -> Result<RecordBatch> {
        let positions = match &mut self.known {
            Some((schema, positions)) if schema == batch.schema_ref() => positions,
            known => {
                let available: HashMap<&str, usize> = names(batch.schema_ref()).zip(0..).collect();
                let positions = names(&self.target)
                    .map(|name| available.get(name).copied().ok_or_else(|| missing(name)));
                &mut known.insert((batch.schema(), positions.try_collect()?)).1
            }
        };
        let columns = positions.iter().zip(self.target.fields());
        let columns =
            columns.map(|(&position, field)| cast(batch.column(position), field.data_type()));
        batch_of(&self.target, columns.try_collect()?, batch.num_rows())
    }
}
