//! Gives each distinct key a number, by hashing. Nulls are equal here, and so are all NaNs and both zeros.

mod packed;

use arrow::array::{ArrayRef, RecordBatch};
use arrow::datatypes::Schema;
use datafusion::logical_expr::EmitTo;
use datafusion::physical_plan::aggregates::group_values::{GroupValues, new_group_values};
use datafusion::physical_plan::aggregates::order::GroupOrdering;
use itertools::Itertools;

use super::keys::comparable;
use crate::columns::{cast, columns};
use crate::error::Result;

pub(super) struct Groups {
    keys: Vec<String>,
    values: Box<dyn GroupValues>,
}

impl Groups {
    pub fn new(schema: &Schema, keys: &[String]) -> Result<Self> {
        let schema = schema.project(&keys.iter().map(|key| schema.index_of(key)).try_collect::<_, Vec<_>, _>()?)?;
        let values = match packed::packed_keys(&schema) {
            Some(packed) => packed,
            None => new_group_values(schema.into(), &GroupOrdering::None)?,
        };
        Ok(Self { keys: keys.to_vec(), values })
    }

    /// Each row's group. The groups are numbered from 0, with no gaps.
    pub fn number(&mut self, batch: &RecordBatch) -> Result<Vec<usize>> {
        let mut groups = Vec::with_capacity(batch.num_rows());
        self.values.intern(&self.keys_of(batch)?, &mut groups)?;
        Ok(groups)
    }

    /// The key columns, with one spelling for each value.
    pub fn keys_of(&self, batch: &RecordBatch) -> Result<Vec<ArrayRef>> {
        columns(batch, &self.keys)?.iter().map(|key| cast(&comparable(key)?, key.data_type())).collect()
    }

    pub fn count(&self) -> usize {
        self.values.len()
    }

    pub fn bytes(&self) -> usize {
        self.values.size()
    }

    /// The key columns, with a row for each group.
    pub fn into_keys(mut self) -> Result<Vec<ArrayRef>> {
        Ok(self.values.emit(EmitTo::All)?)
    }
}
