//! Numbers the groups of a key that is a few numbers, dates or times.
//!
//! Such a key fits in the hash table's own slot, so a lookup waits for memory once, where DataFusion's waits for the
//! table and then for each column. The first slots of a stretch of rows are read in a loop with no branch, which lets
//! those waits overlap.

use arrow::array::{Array, ArrayData, ArrayRef, UInt32Array, new_empty_array};
use arrow::compute::{concat, take};
use arrow::datatypes::{ArrowNativeType, DataType, Schema};
use datafusion::common::{Result, internal_err};
use datafusion::logical_expr::EmitTo;
use datafusion::physical_plan::aggregates::group_values::GroupValues;
use itertools::Itertools;

use crate::exchange::mix;

const MIN_SLOTS: usize = 256;
/// So few that their slots are still in the cache when a row needs a second look.
const STRETCH: usize = 512;
const VACANT: u32 = u32::MAX;
/// Any other than those that placed the rows here, whose hashes have bits in common.
const SEED: u64 = 0x736C_6F74;

/// `None` if the key is too wide, or has a column of no fixed width.
pub(super) fn packed_keys(keys: &Schema) -> Option<Box<dyn GroupValues>> {
    let types = keys.fields().iter().map(|field| field.data_type().clone()).collect_vec();
    match types.iter().map(words_of).sum::<Option<usize>>()? {
        1 => Some(Box::new(PackedKeys::<1>::new(types))),
        2 => Some(Box::new(PackedKeys::<2>::new(types))),
        3 => Some(Box::new(PackedKeys::<3>::new(types))),
        _ => None,
    }
}

fn words_of(data_type: &DataType) -> Option<usize> {
    let width = data_type.primitive_width().filter(|_| !matches!(data_type, DataType::Interval(_)))?;
    Some(width.div_ceil(8))
}

#[derive(Clone, Copy)]
struct Slot<const WORDS: usize> {
    /// The values' bits, and zero for a null.
    words: [u64; WORDS],
    /// A bit for each column.
    nulls: u32,
    group: u32,
}

impl<const WORDS: usize> Slot<WORDS> {
    const VACANT: Self = Self { words: [0; WORDS], nulls: 0, group: VACANT };

    /// Where the search starts among `slots`, a power of two.
    fn home(&self, slots: usize) -> usize {
        self.words.iter().fold(SEED, |hash, &word| mix(hash, word)) as usize & (slots - 1)
    }

    fn has_key_of(&self, other: &Self) -> bool {
        let words = self.words.iter().zip(&other.words).fold(0, |differences, (a, b)| differences | (a ^ b));
        words | u64::from(self.nulls ^ other.nulls) == 0
    }
}

struct PackedKeys<const WORDS: usize> {
    types: Vec<DataType>,
    /// Open addressing, and at most half full.
    slots: Vec<Slot<WORDS>>,
    groups: usize,
    /// For each batch that began a group, the key columns of the rows that did.
    firsts: Vec<Vec<ArrayRef>>,
}

impl<const WORDS: usize> PackedKeys<WORDS> {
    fn new(types: Vec<DataType>) -> Self {
        Self { types, slots: vec![Slot::VACANT; MIN_SLOTS], groups: 0, firsts: Vec::new() }
    }

    fn pack(columns: &[ArrayRef]) -> Vec<Slot<WORDS>> {
        let (mut keys, mut word) = (vec![Slot::VACANT; columns[0].len()], 0);
        for (index, column) in columns.iter().enumerate() {
            let (data, width) = (column.to_data(), column.data_type().primitive_width().unwrap_or(0));
            let words = word..word + width.div_ceil(8);
            match width {
                1 => fill::<u8, WORDS>(&mut keys, word, &data),
                2 => fill::<u16, WORDS>(&mut keys, word, &data),
                4 => fill::<u32, WORDS>(&mut keys, word, &data),
                8 => fill::<u64, WORDS>(&mut keys, word, &data),
                _ => keys.iter_mut().zip(data.buffer::<i128>(0)).for_each(|(key, &value)| {
                    key.words[words.clone()].copy_from_slice(&[value as u64, (value >> 64) as u64]);
                }),
            }
            for nulls in column.nulls().iter().filter(|nulls| nulls.null_count() > 0) {
                for row in (!nulls.inner()).set_indices() {
                    keys[row].words[words.clone()].fill(0);
                    keys[row].nulls |= 1 << index;
                }
            }
            word = words.end;
        }
        keys
    }

    /// The slot that holds `key`, or else the vacant one that should.
    fn find(&self, key: &Slot<WORDS>, mut at: usize) -> usize {
        while self.slots[at].group != VACANT && !self.slots[at].has_key_of(key) {
            at = (at + 1) & (self.slots.len() - 1);
        }
        at
    }

    fn reserve(&mut self, groups: usize) {
        let slots = (2 * (self.groups + groups)).next_power_of_two();
        if slots > self.slots.len() {
            let old = std::mem::replace(&mut self.slots, vec![Slot::VACANT; slots]);
            for slot in old.into_iter().filter(|slot| slot.group != VACANT) {
                let at = self.find(&slot, slot.home(slots));
                self.slots[at] = slot;
            }
        }
    }
}

fn fill<T: ArrowNativeType + Into<u64>, const WORDS: usize>(keys: &mut [Slot<WORDS>], word: usize, data: &ArrayData) {
    keys.iter_mut().zip(data.buffer::<T>(0)).for_each(|(key, &value)| key.words[word] = value.into());
}

impl<const WORDS: usize> GroupValues for PackedKeys<WORDS> {
    fn intern(&mut self, columns: &[ArrayRef], groups: &mut Vec<usize>) -> Result<()> {
        let (mut homes, mut firsts) = (Vec::with_capacity(STRETCH), Vec::new());
        groups.clear();
        for keys in Self::pack(columns).chunks(STRETCH) {
            self.reserve(keys.len());
            let start = groups.len();
            homes.clear();
            homes.extend(keys.iter().map(|key| key.home(self.slots.len())));
            groups.extend(keys.iter().zip(&homes).map(|(key, &home)| {
                let slot = &self.slots[home];
                std::hint::select_unpredictable(slot.has_key_of(key), slot.group, VACANT) as usize
            }));
            for (row, (key, &home)) in (start..).zip(keys.iter().zip(&homes)) {
                if groups[row] == VACANT as usize {
                    let at = self.find(key, home);
                    if self.slots[at].group == VACANT {
                        self.slots[at] = Slot { group: self.groups as u32, ..*key };
                        self.groups += 1;
                        firsts.push(row as u32);
                    }
                    groups[row] = self.slots[at].group as usize;
                }
            }
        }
        if !firsts.is_empty() {
            let firsts = UInt32Array::from(firsts);
            self.firsts.push(columns.iter().map(|column| take(column, &firsts, None)).try_collect()?);
        }
        Ok(())
    }

    fn size(&self) -> usize {
        (self.slots.len() + self.groups) * size_of::<Slot<WORDS>>()
    }

    fn is_empty(&self) -> bool {
        self.groups == 0
    }

    fn len(&self) -> usize {
        self.groups
    }

    fn emit(&mut self, which: EmitTo) -> Result<Vec<ArrayRef>> {
        if which != EmitTo::All {
            return internal_err!("packed keys are given out all at once");
        }
        let firsts = std::mem::take(&mut self.firsts);
        self.clear_shrink(0);
        let columns = self.types.iter().enumerate().map(|(index, data_type)| {
            let empty = new_empty_array(data_type);
            concat(&firsts.iter().map(|columns| columns[index].as_ref()).chain([empty.as_ref()]).collect_vec())
        });
        Ok(columns.try_collect()?)
    }

    fn clear_shrink(&mut self, _: usize) {
        *self = Self::new(std::mem::take(&mut self.types));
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
        use DataType::*;
        let types = [Int8, UInt16, Int32, Int64, Float32, Float64, Date32, Decimal128(20, 2)];
        let mut widths = Vec::new();
        for seed in 0..60 {
            let random = &mut StdRng::seed_from_u64(seed);
            let fields = (0..1 + seed % 3).map(|_| Field::new("key", types.choose(random).unwrap().clone(), true));
            let schema = Arc::new(Schema::new(fields.collect_vec()));
            let Some(mut ours) = packed_keys(&schema) else { continue };
            let mut theirs = GroupValuesRows::try_new(schema.clone()).unwrap();
            let (range, shift) = (*[2, 30, 5000].choose(random).unwrap(), *[0, 0, 40].choose(random).unwrap());
            for _ in 0..3 {
                let rows = random.random_range(0..1500);
                let columns = schema.fields().iter().map(|field| {
                    // A null has a value too, which must not count.
                    let values = (0..rows + 3).map(|_| random.random_range(-range..range) << shift).collect_vec();
                    let nulls = (0..rows + 3).map(|_| random.random_bool(0.9)).collect();
                    cast(&Int64Array::new(values.into(), Some(nulls)), field.data_type()).unwrap().slice(3, rows)
                });
                let (columns, mut found, mut expected) = (columns.collect_vec(), Vec::new(), Vec::new());
                ours.intern(&columns, &mut found).unwrap();
                theirs.intern(&columns, &mut expected).unwrap();
                assert_eq!(found, expected, "seed {seed}");
            }
            assert_eq!(ours.emit(EmitTo::All).unwrap(), theirs.emit(EmitTo::All).unwrap(), "seed {seed}");
            widths.push(schema.fields().len());
        }
        assert_eq!(widths.into_iter().unique().count(), 3);
    }
}
