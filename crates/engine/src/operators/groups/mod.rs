//! Gives each distinct key a number, by hashing. Nulls are equal here, and so are all NaNs and both
//! zeros.

mod packed;

use anabranch_core::Result;
use anabranch_core::columns::{cast, column, names};
use anabranch_core::types::comparable;
use arrow::array::{ArrayRef, RecordBatch};
use arrow::datatypes::{Schema, SchemaRef};
use datafusion::logical_expr::EmitTo;
use datafusion::physical_plan::aggregates::group_values::{GroupValues, new_group_values};
use datafusion::physical_plan::aggregates::order::GroupOrdering;
use itertools::Itertools;

use self::packed::{Width, is_narrow, packed_keys};

pub(super) struct Groups {
    keys: SchemaRef,
    values: Box<dyn GroupValues>,
    /// While all values fit in 32 bits, `values` has smaller slots, and this table waits for one
    /// that does not.
    wide: Option<Box<dyn GroupValues>>,
}

impl Groups {
    pub fn new(schema: &Schema, keys: &[String]) -> Result<Self> {
        let keys = schema.project(
            &keys
                .iter()
                .map(|key| schema.index_of(key))
                .try_collect::<_, Vec<_>, _>()?,
        )?;
        let keys = SchemaRef::from(keys);
        Ok(
            match packed_keys(&keys, Width::Narrow).zip(packed_keys(&keys, Width::Whole)) {
                Some((values, wide)) => Self {
                    keys,
                    values,
                    wide: Some(wide),
                },
                None => Self {
                    values: new_group_values(keys.clone(), &GroupOrdering::None)?,
                    keys,
                    wide: None,
                },
            },
        )
    }

    /// Each row's group. The groups are numbered from 0, with no gaps.
    pub fn number(&mut self, batch: &RecordBatch) -> Result<Vec<usize>> {
        let keys = self.keys_of(batch)?;
        let mut groups = Vec::with_capacity(batch.num_rows());
        if let Some(wide) = self.wide.take_if(|_| !keys.iter().all(is_narrow)) {
            let known = std::mem::replace(&mut self.values, wide).emit(EmitTo::All)?;
            self.values.intern(&known, &mut groups)?;
        }
        self.values.intern(&keys, &mut groups)?;
        Ok(groups)
    }

    /// The key columns, with one spelling for each value.
    pub fn keys_of(&self, batch: &RecordBatch) -> Result<Vec<ArrayRef>> {
        let keys = names(&self.keys).map(|name| column(batch, name));
        keys.map(|key| key.and_then(|key| cast(&comparable(key)?, key.data_type())))
            .collect()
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

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use arrow::array::Int64Array;
    use arrow::compute::cast;
    use arrow::datatypes::Field;
    use datafusion::physical_plan::aggregates::group_values::GroupValuesRows;
    use rand::rngs::StdRng;
    use rand::seq::IndexedRandom;
    use rand::{Rng, SeedableRng};

    use super::*;

    #[test]
    fn groups_are_those_of_datafusion() {
        use arrow::datatypes::DataType::*;
        let types = [
            Int8,
            UInt16,
            Int32,
            Int64,
            Float32,
            Float64,
            Date32,
            Decimal128(20, 2),
        ];
        let mut widths = Vec::new();
        for seed in 0..60 {
            let random = &mut StdRng::seed_from_u64(seed);
            let fields = (0..1 + seed % 3).map(|key| {
                Field::new(key.to_string(), types.choose(random).unwrap().clone(), true)
            });
            let schema = Arc::new(Schema::new(fields.collect_vec()));
            let mut ours =
                Groups::new(&schema, &names(&schema).map(str::to_owned).collect_vec()).unwrap();
            if ours.wide.is_none() {
                continue;
            }
            let mut theirs = GroupValuesRows::try_new(schema.clone()).unwrap();
            let range = *[2, 30, 5000].choose(random).unwrap();
            for _ in 0..3 {
                let rows = random.random_range(0..1500);
                let shift = *[0, 0, 0, 31, 40].choose(random).unwrap();
                let columns = schema.fields().iter().map(|field| {
                    // A null has a value too, which must not count.
                    let values = (0..rows + 3)
                        .map(|_| random.random_range(-range..range) << shift)
                        .collect_vec();
                    let nulls = (0..rows + 3).map(|_| random.random_bool(0.9)).collect();
                    cast(
                        &Int64Array::new(values.into(), Some(nulls)),
                        field.data_type(),
                    )
                    .unwrap()
                    .slice(3, rows)
                });
                let columns = columns.collect_vec();
                let mut expected = Vec::new();
                let found = ours
                    .number(&RecordBatch::try_new(schema.clone(), columns.clone()).unwrap())
                    .unwrap();
                theirs.intern(&columns, &mut expected).unwrap();
                assert_eq!(found, expected, "seed {seed}");
            }
            assert_eq!(
                ours.into_keys().unwrap(),
                theirs.emit(EmitTo::All).unwrap(),
                "seed {seed}"
            );
            widths.push(schema.fields().len());
        }
        assert_eq!(widths.into_iter().unique().count(), 3);
    }
}
