//! Brings rows to the columns that a folder's files already have.

use anabranch_core::Result;
use anabranch_core::columns::{batch_of, column};
use anabranch_formats::types::{Misfit, fit};
use anabranch_pipeline::Diagnostic;
use arrow::array::{RecordBatch, new_null_array};
use arrow::datatypes::{DataType, SchemaRef};

pub struct Fitting {
    /// The folder's path as the user wrote it.
    pub folder: String,
    pub schema: SchemaRef,
    /// The names that `schema` has for the keys of `partition_by`.
    pub keys: Vec<String>,
    /// For each column of `schema`, or `None` if it is all null.
    pub origins: Vec<Option<Origin>>,
}

/// Where the values of a column come from.
pub struct Origin {
    /// The input's column.
    pub name: String,
    /// The type that must hold each value exactly. A text may be checked against it and still be
    /// written as it is.
    pub must_fit: DataType,
}

impl Fitting {
    pub fn apply(&self, batch: &RecordBatch) -> Result<RecordBatch> {
        let columns = self.schema.fields().iter().zip(&self.origins).map(|(to, origin)| {
            let Some(origin) = origin else { return Ok(new_null_array(to.data_type(), batch.num_rows())) };
            let values = column(batch, &origin.name)?;
            let Misfit { value, expected } = match fit(values, &origin.must_fit)? {
                Ok(fitted) if fitted.data_type() == to.data_type() => return Ok(fitted),
                Ok(_) => return Ok(values.clone()),
                Err(misfit) => misfit,
            };
            let message =
                format!("`{}` is {expected} in the folder {}, and cannot hold {value}", to.name(), self.folder);
            let help = "if it may be rounded, cast it in a `derive`; only `mode: overwrite` changes a folder's types";
            Err(Diagnostic::new(message).help(help).into())
        });
        batch_of(
            &self.schema,
            columns.collect::<Result<_>>()?,
            batch.num_rows(),
        )
    }
}
