//! Delta's types beside the engine's, and fitting rows to a table's.

use anabranch_engine::columns::{self, assemble, column, field, schema_of};
pub(crate) use anabranch_engine::connector::may_fit;
use anabranch_engine::connector::{Demand, Error, Result, RowOperator, Task, Transform, first_misfit};
use anabranch_pipeline::Diagnostic;
use arrow::array::{Array, ArrayRef, RecordBatch, new_null_array};
use arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use deltalake_core::kernel::engine::arrow_conversion::TryIntoArrow;
use deltalake_core::kernel::{ArrayType, DataType as DeltaType, MapType, StructField, StructType, cast_record_batch};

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
            let DataType::Struct(parts) = entries.data_type() else { return None };
            let [key, value] = &parts[..] else { return None };
            MapType::new(delta_type(key.data_type())?, delta_type(value.data_type())?, true).into()
        }
        _ => return None,
    })
}

/// Casts columns to the types of its output, and fails if that would change a value.
pub(crate) struct Fit {
    pub help: &'static str,
}

impl RowOperator for Fit {
    fn describe(&self) -> String {
        "convert to the table's types".to_owned()
    }

    fn demand(&self, wanted: &Demand) -> Demand {
        wanted.clone()
    }

    fn start(&self, _: &Task, _: &SchemaRef, output: &SchemaRef) -> Result<Transform> {
        let (output, help) = (output.clone(), self.help);
        Ok(Box::new(move |batch| {
            assemble(&output, batch.num_rows(), |to| {
                let values = column(&batch, to.name())?;
                let Some((misfit, kind)) = first_misfit(values, to.data_type())? else { return converted(values, to) };
                let message = format!("`{}` is {kind} in the table, and cannot hold {misfit}", to.name());
                Err(Diagnostic::new(message).help(help).into())
            })
        }))
    }
}

/// `values` in the type of `to`. The fields of a struct go by their names, and those that it lacks are null.
pub(crate) fn converted(values: &ArrayRef, to: &Field) -> Result<ArrayRef> {
    match to.data_type() {
        same if same == values.data_type() => Ok(values.clone()),
        other if values.logical_null_count() == values.len() => Ok(new_null_array(other, values.len())),
        DataType::Struct(_) | DataType::List(_) => {
            let batch = RecordBatch::try_from_iter([(to.name(), values.clone())])?;
            let cast = cast_record_batch(&batch, schema_of([to.clone()]), false, true);
            Ok(cast.map_err(|error| Error::user(format!("`{}`: {error}", to.name())))?.column(0).clone())
        }
        other => columns::cast(values, other),
    }
}
