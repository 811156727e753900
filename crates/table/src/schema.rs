//! Delta's types beside the engine's, and fitting rows to a table's.

use anabranch_engine::columns::{self, abbreviate, assemble, column, field, schema_of, type_name};
use anabranch_engine::connector::{Demand, Error, Result, RowOperator, Task, Transform};
use anabranch_pipeline::Diagnostic;
use arrow::array::{Array, ArrayRef, make_array};
use arrow::compute::cast;
use arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use arrow::util::display::array_value_to_string;
use deltalake_core::kernel::engine::arrow_conversion::TryIntoArrow;
use deltalake_core::kernel::{ArrayType, DataType as DeltaType, MapType, StructField, StructType};

use crate::chunk::is_time;

/// The columns of a table, as the engine holds them.
pub(crate) fn engine_schema(stored: &StructType) -> Result<SchemaRef> {
    let schema: Schema = stored.try_into_arrow()?;
    Ok(schema_of(schema.fields().iter().map(|column| field(column.name(), column.data_type()))))
}

/// The column that holds all values of `column`, unless Delta has no such type.
pub(crate) fn delta_field(column: &Field) -> Option<StructField> {
    Some(StructField::nullable(column.name(), delta_type(column.data_type())?))
}

fn delta_type(data_type: &DataType) -> Option<DeltaType> {
    Some(match columns::canonical(data_type) {
        DataType::Boolean => DeltaType::BOOLEAN,
        DataType::Int8 => DeltaType::BYTE,
        DataType::Int16 | DataType::UInt8 => DeltaType::SHORT,
        DataType::Int32 | DataType::UInt16 => DeltaType::INTEGER,
        DataType::Int64 | DataType::UInt32 => DeltaType::LONG,
        DataType::UInt64 => DeltaType::decimal(20, 0).ok()?,
        DataType::Float16 | DataType::Float32 => DeltaType::FLOAT,
        DataType::Float64 => DeltaType::DOUBLE,
        DataType::Decimal128(precision, scale) => DeltaType::decimal(precision, scale.try_into().ok()?).ok()?,
        DataType::Utf8View => DeltaType::STRING,
        DataType::Binary | DataType::FixedSizeBinary(_) => DeltaType::BINARY,
        DataType::Date32 | DataType::Date64 => DeltaType::DATE,
        DataType::Timestamp(_, Some(_)) => DeltaType::TIMESTAMP,
        DataType::Timestamp(_, None) => DeltaType::TIMESTAMP_NTZ,
        DataType::List(item) | DataType::LargeList(item) | DataType::FixedSizeList(item, _) => {
            ArrayType::new(delta_type(item.data_type())?, true).into()
        }
        DataType::Struct(fields) if !fields.is_empty() => {
            StructType::try_new(fields.iter().map(|part| delta_field(part)).collect::<Option<Vec<_>>>()?).ok()?.into()
        }
        DataType::Map(entries, _) => {
            let [key, value] = &parts(entries.data_type())[..] else { return None };
            MapType::new(delta_type(key.data_type())?, delta_type(value.data_type())?, true).into()
        }
        _ => return None,
    })
}

fn parts(data_type: &DataType) -> Vec<&Field> {
    match data_type {
        DataType::Struct(fields) => fields.iter().map(AsRef::as_ref).collect(),
        DataType::List(part) | DataType::Map(part, _) => vec![part],
        _ => Vec::new(),
    }
}

/// Whether values of one type are of the kind that a column of the other holds. Each must still be tried.
pub(crate) fn may_fit(from: &DataType, to: &DataType) -> bool {
    let all_fit = |from: &DataType, to: &DataType, by_name: bool| {
        let (from, to) = (parts(from), parts(to));
        let fits = |(from, to): (&&Field, &&Field)| {
            (!by_name || from.name() == to.name()) && may_fit(from.data_type(), to.data_type())
        };
        from.len() == to.len() && from.iter().zip(&to).all(fits)
    };
    match (&columns::canonical(from), &columns::canonical(to)) {
        (DataType::Null, _) => true,
        (DataType::List(from) | DataType::LargeList(from) | DataType::FixedSizeList(from, _), DataType::List(to)) => {
            may_fit(from.data_type(), to.data_type())
        }
        (DataType::Struct(_), DataType::Struct(_)) => all_fit(from, to, true),
        (DataType::Map(from, _), DataType::Map(to, _)) => all_fit(from.data_type(), to.data_type(), false),
        (DataType::Date64, to) => is_time(to),
        (DataType::FixedSizeBinary(_), DataType::Binary) => true,
        (from, to) => from == to || from.is_numeric() && to.is_numeric() || is_time(from) && is_time(to),
    }
}

/// Casts columns to the types of its output, and fails if that would change a value.
pub(crate) struct Fit;

impl RowOperator for Fit {
    fn describe(&self) -> String {
        "convert to the table's types".to_owned()
    }

    fn demand(&self, wanted: &Demand) -> Demand {
        wanted.clone()
    }

    fn start(&self, _: &Task, _: &SchemaRef, output: &SchemaRef) -> Result<Transform> {
        let output = output.clone();
        Ok(Box::new(move |batch| {
            assemble(&output, batch.num_rows(), |to| exactly(to.name(), column(&batch, to.name())?, to))
        }))
    }
}

/// `values` are those of the column `name`, or a part of them.
fn exactly(name: &str, values: &ArrayRef, to: &Field) -> Result<ArrayRef> {
    if values.data_type() == to.data_type() || values.logical_null_count() == values.len() {
        return columns::cast(values, to.data_type());
    }
    if to.data_type().is_nested() {
        for (part, to) in values.to_data().child_data().iter().zip(parts(to.data_type())) {
            exactly(name, &make_array(part.clone()), to)?;
        }
        return columns::cast(values, to.data_type());
    }
    let converted = cast(values, to.data_type())?;
    let back = cast(&converted, values.data_type())?;
    let changed = (&back != values).then(|| (0..values.len()).find(|&row| back.slice(row, 1) != values.slice(row, 1)));
    let Some(row) = changed.flatten() else { return Ok(converted) };
    let (value, kind) = (abbreviate(&array_value_to_string(values, row)?), type_name(to.data_type()));
    let misfit = Diagnostic::new(format!("`{name}` is {kind} in the table, and cannot hold {value}"));
    Err(Error::from(misfit.help("to round it, cast it in a `derive`")))
}
