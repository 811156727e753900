//! Numbers the groups of a key that is a few numbers, dates or times.
//!
//! Such a key fits in the hash table's own slot, so a lookup waits for memory once, where
//! DataFusion's waits for the table and then for each column. The first slots of a stretch of rows
//! are fetched together, so those waits overlap.

use anabranch_core::hashing::{STRETCH, prefetch, stir};
use arrow::array::{Array, ArrayData, ArrayRef, UInt32Array, new_empty_array};
use arrow::compute::{concat, take};
use arrow::datatypes::{ArrowNativeType, DataType, Schema};
use datafusion::common::{Result, internal_err};
use datafusion::logical_expr::EmitTo;
use datafusion::physical_plan::aggregates::group_values::GroupValues;
use itertools::Itertools;

const MIN_SLOTS: usize = 256;
const VACANT: u32 = u32::MAX;

/// How much of each value is kept.
#[derive(Clone, Copy)]
pub(super) enum Width {
    /// The low 32 bits, which tell apart the values that are [`is_narrow`].
    Narrow,
    Whole,
}

impl Width {
    fn words_of(self, data_type: &DataType) -> Option<usize> {
        let bytes = data_type
            .primitive_width()
            .filter(|_| !matches!(data_type, DataType::Interval(_)))?;
        Some(match self {
            Self::Narrow => 1,
            Self::Whole => bytes.div_ceil(4),
        })
    }
}

/// `None` if the key is too wide, or has a column of no fixed width. Groups are numbered in the
/// order of their first rows.
pub(super) fn packed_keys(keys: &Schema, width: Width) -> Option<Box<dyn GroupValues>> {
    let types = keys
        .fields()
        .iter()
        .map(|field| field.data_type().clone())
        .collect_vec();
    match types
        .iter()
        .map(|data_type| width.words_of(data_type))
        .sum::<Option<usize>>()?
    {
        1..=2 => Some(Box::new(PackedKeys::<2>::new(types, width))),
        3..=4 => Some(Box::new(PackedKeys::<4>::new(types, width))),
        5..=6 => Some(Box::new(PackedKeys::<6>::new(types, width))),
        _ => None,
    }
}

pub(super) fn is_narrow(column: &ArrayRef) -> bool {
    fn all_fit<T: ArrowNativeType + TryInto<i32>>(data: &ArrayData) -> bool {
        data.buffer::<T>(0)[..data.len()]
            .iter()
            .filter(|&&value| value.try_into().is_err())
            .count()
            == 0
    }
    match column.data_type().primitive_width() {
        Some(8) => all_fit::<i64>(&column.to_data()),
        Some(16) => all_fit::<i128>(&column.to_data()),
        _ => true,
    }
}

#[derive(Clone, Copy)]
struct Slot<const WORDS: usize> {
    /// The values' bits, and zero for a null.
    words: [u32; WORDS],
    /// A bit for each column.
    nulls: u32,
    group: u32,
}

impl<const WORDS: usize> Slot<WORDS> {
    const VACANT: Self = Self {
        words: [0; WORDS],
        nulls: 0,
        group: VACANT,
    };

    /// Where the search starts among `slots`, a power of two.
    fn home(&self, slots: usize) -> usize {
        let pairs = self
            .words
            .as_chunks()
            .0
            .iter()
            .map(|&[low, high]| u64::from(low) | u64::from(high) << 32);
        stir(pairs.fold(0, |hash, pair| stir(hash ^ pair))) as usize & (slots - 1)
    }

    fn has_key_of(&self, other: &Self) -> bool {
        (self.words == other.words) & (self.nulls == other.nulls)
    }
}

struct PackedKeys<const WORDS: usize> {
    types: Vec<DataType>,
    width: Width,
    /// Open addressing, and at most half full.
    slots: Vec<Slot<WORDS>>,
    groups: usize,
    /// For each batch that began a group, the key columns of the rows that did.
    firsts: Vec<Vec<ArrayRef>>,
}

impl<const WORDS: usize> PackedKeys<WORDS> {
    fn new(types: Vec<DataType>, width: Width) -> Self {
        Self {
            types,
            width,
            slots: vec![Slot::VACANT; MIN_SLOTS],
            groups: 0,
            firsts: Vec::new(),
        }
    }

    fn pack(&self, columns: &[ArrayRef]) -> Vec<Slot<WORDS>> {
        let mut keys = vec![Slot::VACANT; columns[0].len()];
        let mut first = 0;
        for (index, column) in columns.iter().enumerate() {
            let data = column.to_data();
            let words = first..first + self.width.words_of(column.data_type()).unwrap_or(0);
            for (shift, word) in (0..).step_by(32).zip(words.clone()) {
                let slots = keys.iter_mut().map(|key| &mut key.words[word]);
                match column.data_type().primitive_width() {
                    Some(1) => fill(slots, &data, |value: u8| value.into()),
                    Some(2) => fill(slots, &data, |value: u16| value.into()),
                    Some(4) => fill(slots, &data, |value: u32| value),
                    Some(8) => fill(slots, &data, |value: u64| (value >> shift) as u32),
                    _ => fill(slots, &data, |value: i128| (value >> shift) as u32),
                }
            }
            for nulls in column.nulls().iter().filter(|nulls| nulls.null_count() > 0) {
                for row in (!nulls.inner()).set_indices() {
                    keys[row].words[words.clone()].fill(0);
                    keys[row].nulls |= 1 << index;
                }
            }
            first = words.end;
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

fn fill<'a, T: ArrowNativeType>(
    words: impl Iterator<Item = &'a mut u32>,
    data: &ArrayData,
    word_of: impl Fn(T) -> u32,
) {
    words
        .zip(data.buffer::<T>(0))
        .for_each(|(word, &value)| *word = word_of(value));
}

impl<const WORDS: usize> GroupValues for PackedKeys<WORDS> {
    fn intern(&mut self, columns: &[ArrayRef], groups: &mut Vec<usize>) -> Result<()> {
        let mut homes = [0; STRETCH];
        let mut firsts = Vec::new();
        groups.clear();
        for keys in self.pack(columns).chunks(STRETCH) {
            self.reserve(keys.len());
            for (home, key) in homes.iter_mut().zip(keys) {
                *home = key.home(self.slots.len());
                prefetch(&self.slots[*home]);
            }
            groups.extend((groups.len() as u32..).zip(keys.iter().zip(homes)).map(
                |(row, (key, home))| {
                    let at = self.find(key, home);
                    if self.slots[at].group == VACANT {
                        self.slots[at] = Slot {
                            group: self.groups as u32,
                            ..*key
                        };
                        self.groups += 1;
                        firsts.push(row);
                    }
                    self.slots[at].group as usize
                },
            ));
        }
        if !firsts.is_empty() {
            let firsts = UInt32Array::from(firsts);
            self.firsts.push(
                columns
                    .iter()
                    .map(|column| take(column, &firsts, None))
                    .try_collect()?,
            );
        }
        Ok(())
    }

    fn size(&self) -> usize {
        let key_bytes: usize = self
            .types
            .iter()
            .filter_map(DataType::primitive_width)
            .sum();
        self.slots.len() * size_of::<Slot<WORDS>>() + self.groups * key_bytes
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
            concat(
                &firsts
                    .iter()
                    .map(|columns| columns[index].as_ref())
                    .chain([empty.as_ref()])
                    .collect_vec(),
            )
        });
        Ok(columns.try_collect()?)
    }

    fn clear_shrink(&mut self, _: usize) {
        *self = Self::new(std::mem::take(&mut self.types), self.width);
    }
}
