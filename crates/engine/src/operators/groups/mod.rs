//! Gives each distinct key a number, for aggregates, joins and windows alike. Nulls are equal here,
//! and so are all NaNs and both zeros.
//!
//! Each `column` of a key becomes integers: a text becomes its number among the `texts` so far, which
//! `recent` views mostly know. The
//! `layout` packs those into as few bits as their ranges need, and is made afresh when a value
//! outgrows it. Most keys then index an array, and the others a hash `table`. A join knows all of its
//! keys at once, and so can do better (`fixed`).

mod column;
mod fixed;
mod layout;
mod recent;
mod slots;
mod table;
mod texts;

use anabranch_core::Result;
use anabranch_core::columns::columns;
use anabranch_core::error::out_of_memory;
use arrow::array::{ArrayRef, RecordBatch};
use arrow::datatypes::Schema;
use itertools::Itertools;

use self::column::{KeyColumn, PARTS, Part};
pub(super) use self::fixed::FixedGroups;
use self::layout::Layout;
pub(super) use self::recent::RecentViews;
use self::table::KeyTable;

/// What [`FixedGroups::find`] gives for a key that has no group.
pub(super) const NO_GROUP: u32 = u32::MAX;

pub struct Groups {
    names: Vec<String>,
    columns: Vec<KeyColumn>,
    layout: Layout,
    table: KeyTable,
}

impl Groups {
    /// With no `keys`, all rows are one group.
    pub fn new(schema: &Schema, keys: &[String]) -> Result<Self> {
        Ok(Self {
            names: keys.to_vec(),
            columns: KeyColumn::all(schema, keys)?,
            layout: Layout::holding(PARTS * keys.len(), std::iter::empty()),
            table: KeyTable::new(vec![Vec::new()], 0, 0),
        })
    }

    /// Each row's group. The groups are numbered from 0, in the order of their first rows.
    pub fn number(&mut self, batch: &RecordBatch) -> Result<Vec<u32>> {
        let rows = batch.num_rows();
        if rows == 0 {
            return Ok(Vec::new());
        }
        check_count(self.count() + rows)?;
        let values = columns(batch, &self.names)?;
        let parts = self.columns.iter_mut().zip(&values);
        let parts = parts.map(|(column, values)| column.parts(values));
        let parts: Vec<_> = parts.flatten_ok().try_collect()?;
        let (mut keys, holds_all) = self.layout.pack(&parts, rows);
        if !holds_all {
            self.make_room_for(&parts, rows);
            keys = self.layout.pack(&parts, rows).0;
        }
        Ok(self.table.number(&keys))
    }

    pub fn count(&self) -> usize {
        self.table.count()
    }

    pub fn bytes(&self) -> usize {
        self.table.bytes() + self.columns.iter().map(KeyColumn::bytes).sum::<usize>()
    }

    /// The key columns, with a row for each group.
    pub fn into_keys(self) -> Result<Vec<ArrayRef>> {
        let count = self.count();
        let keys = self.table.keys;
        let columns = self.columns.into_iter().zip((0..).step_by(PARTS));
        let values = columns.map(|(column, first)| {
            let parts = std::array::from_fn(|part| self.layout.unpack(&keys, first + part));
            column.into_values(parts, count)
        });
        values.collect()
    }

    fn make_room_for(&mut self, parts: &[Part], rows: usize) {
        let count = self.count();
        let mut keys = self.table.take_keys();
        let layout = match count {
            0 => Layout::holding(parts.len(), [parts].into_iter()),
            _ => self.layout.grown(parts),
        };
        if !layout.keeps_keys_of(&self.layout) {
            keys = layout.repacked(&keys, &self.layout);
        }
        self.table = KeyTable::new(keys, layout.bits, rows);
        self.layout = layout;
    }
}

fn check_count(keys: usize) -> Result<()> {
    match keys < NO_GROUP as usize {
        true => Ok(()),
        false => Err(out_of_memory("one copy has more than four billion keys at once").into()),
    }
}

/// The rows of each group side by side, in their order.
pub(super) struct Members {
    pub rows: Vec<u32>,
    /// Where each group starts in `rows`, and then where the last one ends.
    pub starts: Vec<u32>,
}

impl Members {
    /// From each row's group, among so many.
    pub fn new(groups: &[u32], count: usize) -> Self {
        let starts = Self::starts(groups, count);
        let mut next = starts.clone();
        let mut rows = vec![0; groups.len()];
        for (&group, row) in groups.iter().zip(0..) {
            rows[next[group as usize] as usize] = row;
            next[group as usize] += 1;
        }
        Self { rows, starts }
    }

    pub fn starts(groups: &[u32], count: usize) -> Vec<u32> {
        let mut starts = vec![0; count + 1];
        groups
            .iter()
            .for_each(|&group| starts[group as usize + 1] += 1);
        let mut sum = 0;
        for start in &mut starts {
            sum += *start;
            *start = sum;
        }
        starts
    }

    pub fn of(&self, group: u32) -> &[u32] {
        &self.rows[self.starts[group as usize] as usize..self.starts[group as usize + 1] as usize]
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use anabranch_core::columns::names;
    use arrow::array::Int64Array;
    use arrow::compute::cast;
    use arrow::datatypes::{DataType, Field};
    use datafusion::logical_expr::EmitTo;
    use datafusion::physical_plan::aggregates::group_values::{GroupValues, GroupValuesRows};
    use rand::rngs::StdRng;
    use rand::seq::IndexedRandom;
    use rand::{Rng, SeedableRng};

    use super::*;

    fn random_batch(random: &mut StdRng, schema: &Arc<Schema>) -> RecordBatch {
        let rows = random.random_range(0..1500);
        let columns = schema.fields().iter().map(|field| {
            let range = *[2, 30, 5000].choose(random).unwrap();
            let start = *[0, -range, 100_000].choose(random).unwrap();
            let shift = *[0, 0, 0, 31, 51].choose(random).unwrap();
            let present = *[1.0, 0.9].choose(random).unwrap();
            // A null has a value too, which must not count.
            let values = (0..rows + 3).map(|_| random.random_range(start..start + range) << shift);
            let values = values.collect_vec();
            let nulls = (0..rows + 3).map(|_| random.random_bool(present)).collect();
            let numbers = Int64Array::new(values.into(), Some(nulls));
            cast(&numbers, field.data_type()).unwrap().slice(3, rows)
        });
        RecordBatch::try_new(schema.clone(), columns.collect()).unwrap()
    }

    #[test]
    fn groups_are_those_of_datafusion() {
        use DataType::*;
        let types = [
            Boolean,
            Int8,
            UInt16,
            Int32,
            Int64,
            Float32,
            Float64,
            Date32,
            Decimal128(38, 10),
            Utf8View,
            Binary,
            DataType::new_list(Int64, true),
        ];
        for seed in 0..150 {
            let random = &mut StdRng::seed_from_u64(seed);
            let field =
                |key: u64| Field::new(key.to_string(), types.choose(random).unwrap().clone(), true);
            let schema = Arc::new(Schema::new((0..=seed % 4).map(field).collect_vec()));
            let keys = names(&schema).map(str::to_owned).collect_vec();
            let mut ours = Groups::new(&schema, &keys).unwrap();
            let mut theirs = GroupValuesRows::try_new(schema.clone()).unwrap();
            let mut earlier = Vec::new();
            let mut earlier_groups = Vec::new();
            for _ in 0..4 {
                let batch = random_batch(random, &schema);
                let known = ours.count();
                let mut expected = Vec::new();
                theirs.intern(batch.columns(), &mut expected).unwrap();
                let expected = expected.into_iter().map(|group| group as u32).collect_vec();
                let if_known = |&group: &u32| {
                    if group < known as u32 {
                        group
                    } else {
                        NO_GROUP
                    }
                };
                let (fixed, groups) = FixedGroups::new(&schema, &keys, &earlier).unwrap();
                let each_its_own = (0..fixed.count() as u32).collect();
                assert_eq!(
                    groups.unwrap_or(each_its_own),
                    earlier_groups,
                    "seed {seed}"
                );
                assert_eq!(
                    fixed
                        .find(batch.columns(), batch.num_rows(), &mut Vec::new())
                        .unwrap(),
                    expected.iter().map(if_known).collect_vec(),
                    "seed {seed}"
                );
                assert_eq!(ours.number(&batch).unwrap(), expected, "seed {seed}");
                earlier.push(batch);
                earlier_groups.extend(expected);
            }
            let expected = theirs.emit(EmitTo::All).unwrap();
            assert_eq!(ours.into_keys().unwrap(), expected, "seed {seed}");
        }
    }
}
