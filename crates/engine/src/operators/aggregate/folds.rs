//! Works out counts, sums and extremes, and keeps those of one group side by side.
//!
//! Each of DataFusion's accumulators has an array of its own, so with many groups a row waits for
//! memory once for each call. Here it waits once.

use std::sync::Arc;

use anabranch_core::Result;
use anabranch_core::columns::cast;
use anabranch_core::hashing::{STRETCH, prefetch};
use arrow::array::{ArrayRef, ArrowPrimitiveType, AsArray, PrimitiveArray};
use arrow::buffer::NullBuffer;
use arrow::datatypes::{DataType, Decimal128Type, Decimal256Type, Float64Type, Int64Type, i256};
use arrow::util::bit_iterator::BitIndexIterator;
use itertools::Itertools;

/// The words of so few groups stay in the cache, and need no fetching ahead.
const CACHED_WORDS: usize = 1 << 16;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Operation {
    Count,
    Sum,
    Min,
    Max,
}

/// One column of a call's state.
#[derive(Clone)]
pub(super) struct Fold {
    operation: Operation,
    /// A 64-bit integer, a double or a decimal.
    pub state: DataType,
}

/// What one fold gets of a batch.
pub(super) struct Operand {
    /// `None` where each row counts as one.
    pub values: Option<ArrayRef>,
    /// The rows that count.
    pub valid: Option<NullBuffer>,
}

struct PlacedFold {
    fold: Fold,
    /// Its first word among the words of a group.
    offset: usize,
    /// Which groups have had a value. `None` while all have.
    is_valid: Option<Vec<bool>>,
}

#[derive(Default)]
pub(super) struct Folds {
    folds: Vec<PlacedFold>,
    /// The words of a group that has had no row.
    blank: Vec<u64>,
    words: Vec<u64>,
}

/// A number that is kept in a group's words.
trait Number: Copy {
    fn load(words: &[u64]) -> Self;

    fn store(self, words: &mut [u64]);
}

impl Number for i64 {
    fn load(words: &[u64]) -> Self {
        words[0] as Self
    }

    fn store(self, words: &mut [u64]) {
        words[0] = self as u64;
    }
}

impl Number for f64 {
    fn load(words: &[u64]) -> Self {
        Self::from_bits(words[0])
    }

    fn store(self, words: &mut [u64]) {
        words[0] = self.to_bits();
    }
}

impl Number for i128 {
    fn load(words: &[u64]) -> Self {
        Self::from(words[1]) << 64 | Self::from(words[0])
    }

    fn store(self, words: &mut [u64]) {
        words[..2].copy_from_slice(&[self as u64, (self >> 64) as u64]);
    }
}

impl Number for i256 {
    fn load(words: &[u64]) -> Self {
        let high = i128::load(&words[2..4]);
        Self::from_parts(i128::load(words) as u128, high)
    }

    fn store(self, words: &mut [u64]) {
        let (low, high) = self.to_parts();
        high.store(&mut words[2..4]);
        (low as i128).store(words);
    }
}

impl Fold {
    /// `None` if values of the type that the call gives as its `result` cannot be folded.
    pub fn new(operation: Operation, result: &DataType) -> Option<Self> {
        use DataType::*;
        let state = match (operation, result) {
            (Operation::Count, _) => Int64,
            (Operation::Sum, Int64 | Decimal128(..)) => anabranch_sql::running_sum_type(result),
            (_, Float32 | Float64) => Float64,
            (Operation::Sum, _) => return None,
            (_, Decimal128(..)) => result.clone(),
            (_, Int8 | Int16 | Int32 | Int64 | Date32 | Timestamp(..)) => Int64,
            _ => return None,
        };
        Some(Self { operation, state })
    }

    /// What it gets of the rows with these `values`, of which the `valid` count.
    pub fn operand(&self, values: &ArrayRef, valid: Option<NullBuffer>) -> Result<Operand> {
        let values = match (self.operation, &self.state) {
            (Operation::Count, _) => None,
            (Operation::Sum, DataType::Decimal128(..) | DataType::Decimal256(..)) => {
                Some(values.clone())
            }
            _ => Some(cast(values, &self.state)?),
        };
        Ok(Operand { values, valid })
    }

    /// Each of so many `rows` as the state of a group of its own.
    pub fn states_of(&self, Operand { values, valid }: Operand, rows: usize) -> ArrayRef {
        let Some(values) = values else {
            let counts =
                valid.map_or_else(|| vec![1; rows], |it| it.iter().map(i64::from).collect());
            return self.array::<Int64Type>(counts, None);
        };
        match (values.data_type(), &self.state) {
            (DataType::Int64, DataType::Int64) => {
                self.converted::<Int64Type, Int64Type>(&values, valid)
            }
            (DataType::Int64, _) => self.converted::<Int64Type, Decimal128Type>(&values, valid),
            (DataType::Float64, _) => self.converted::<Float64Type, Float64Type>(&values, valid),
            (_, DataType::Decimal256(..)) => {
                let decimals = values.as_primitive::<Decimal128Type>().values().iter();
                self.array::<Decimal256Type>(
                    decimals.map(|&it| i256::from_i128(it)).collect(),
                    valid,
                )
            }
            _ => self.converted::<Decimal128Type, Decimal128Type>(&values, valid),
        }
    }

    fn converted<S, T>(&self, values: &ArrayRef, valid: Option<NullBuffer>) -> ArrayRef
    where
        S: ArrowPrimitiveType,
        T: ArrowPrimitiveType<Native: From<S::Native>>,
    {
        let values = values.as_primitive::<S>().values().iter();
        self.array::<T>(values.map(|&value| value.into()).collect(), valid)
    }

    fn array<T: ArrowPrimitiveType>(
        &self,
        values: Vec<T::Native>,
        valid: Option<NullBuffer>,
    ) -> ArrayRef {
        Arc::new(PrimitiveArray::<T>::new(values.into(), valid).with_data_type(self.state.clone()))
    }

    /// The words of the value that changes no other.
    fn identity(&self) -> &'static [u64] {
        const SIGN: u64 = 1 << 63;
        match (self.operation, &self.state) {
            (Operation::Min, DataType::Decimal128(..)) => &[u64::MAX, !SIGN],
            (Operation::Max, DataType::Decimal128(..)) => &[0, SIGN],
            // Also the greatest double, by the total order.
            (Operation::Min, _) => &[!SIGN],
            (Operation::Max, DataType::Float64) => &[u64::MAX],
            (Operation::Max, _) => &[SIGN],
            (_, DataType::Decimal256(..)) => &[0; 4],
            (_, DataType::Decimal128(..)) => &[0; 2],
            _ => &[0],
        }
    }

    fn add(&self, rows: Rows<'_>, values: Option<&ArrayRef>) {
        use DataType::{Decimal128, Decimal256, Float64, Int64};
        use Operation::{Max, Min};
        let Rows { start, groups, .. } = rows;
        let Some(values) = values else {
            return rows.combine(groups, |count: i64, _| count + 1);
        };
        let whole = || &values.as_primitive::<Int64Type>().values()[start..];
        let doubles = || &values.as_primitive::<Float64Type>().values()[start..];
        let decimals = || &values.as_primitive::<Decimal128Type>().values()[start..];
        let wide = || &values.as_primitive::<Decimal256Type>().values()[start..];
        match (self.operation, values.data_type(), &self.state) {
            (Min, Int64, _) => rows.combine(whole(), i64::min),
            (Max, Int64, _) => rows.combine(whole(), i64::max),
            (Min, Float64, _) => {
                rows.combine(doubles(), |a, b| std::cmp::min_by(a, b, f64::total_cmp))
            }
            (Max, Float64, _) => {
                rows.combine(doubles(), |a, b| std::cmp::max_by(a, b, f64::total_cmp))
            }
            (Min, ..) => rows.combine(decimals(), i128::min),
            (Max, ..) => rows.combine(decimals(), i128::max),
            (_, Float64, _) => rows.combine(doubles(), |sum: f64, value| sum + value),
            (_, Int64, Int64) => rows.combine(whole(), i64::wrapping_add),
            (_, Int64, _) => {
                rows.combine(whole(), |sum: i128, value| sum.wrapping_add(value.into()))
            }
            (_, Decimal256(..), _) => rows.combine(wide(), i256::wrapping_add),
            (_, _, Decimal128(..)) => rows.combine(decimals(), i128::wrapping_add),
            _ => rows.combine(decimals(), |sum: i256, value| {
                sum.wrapping_add(i256::from_i128(value))
            }),
        }
    }
}

impl Folds {
    pub fn new<'a>(all: impl Iterator<Item = &'a Fold>) -> Self {
        let mut folds = Self::default();
        for fold in all {
            folds.folds.push(PlacedFold {
                fold: fold.clone(),
                offset: folds.blank.len(),
                is_valid: None,
            });
            folds.blank.extend(fold.identity());
        }
        folds
    }

    pub fn bytes(&self) -> usize {
        let flags = self.folds.iter().filter_map(|fold| fold.is_valid.as_ref());
        size_of::<u64>() * self.words.capacity() + flags.map(Vec::capacity).sum::<usize>()
    }

    /// Combines each row of the `operands` with its group's. There are now `total` groups.
    pub fn add(&mut self, operands: &[Operand], groups: &[u32], total: usize) {
        let stride = self.blank.len();
        let Some(known) = self.words.len().checked_div(stride) else {
            return;
        };
        self.words.resize(total * stride, 0);
        for (at, &word) in self
            .blank
            .iter()
            .enumerate()
            .filter(|(_, word)| **word != 0)
        {
            let new = self.words[known * stride..]
                .iter_mut()
                .skip(at)
                .step_by(stride);
            new.for_each(|blank| *blank = word);
        }
        for (fold, operand) in self.folds.iter_mut().zip(operands) {
            fold.note_values(operand.valid.as_ref(), groups, known, total);
        }
        let is_cached = self.words.len() <= CACHED_WORDS;
        let stretch = if is_cached {
            groups.len().max(1)
        } else {
            STRETCH
        };
        for (start, groups) in (0..).step_by(stretch).zip(groups.chunks(stretch)) {
            if !is_cached {
                groups
                    .iter()
                    .for_each(|&group| prefetch(&self.words[group as usize * stride]));
            }
            for (placed, operand) in self.folds.iter().zip(operands) {
                let rows = Rows {
                    words: &mut self.words[placed.offset..],
                    stride,
                    groups,
                    start,
                    valid: operand.valid.as_ref().filter(|it| it.null_count() > 0),
                    is_one_group: total == 1,
                };
                placed.fold.add(rows, operand.values.as_ref());
            }
        }
    }

    /// Each column, with a row for each group.
    pub fn into_states(self) -> Vec<ArrayRef> {
        let states = self.folds.into_iter().map(
            |PlacedFold {
                 fold,
                 offset,
                 is_valid,
             }| {
                let groups = self.words.chunks_exact(self.blank.len());
                let groups = groups.map(|group| &group[offset..]);
                let valid = is_valid.map(NullBuffer::from);
                match fold.state {
                    DataType::Int64 => {
                        fold.array::<Int64Type>(groups.map(i64::load).collect(), valid)
                    }
                    DataType::Float64 => {
                        fold.array::<Float64Type>(groups.map(f64::load).collect(), valid)
                    }
                    DataType::Decimal256(..) => {
                        fold.array::<Decimal256Type>(groups.map(i256::load).collect(), valid)
                    }
                    _ => fold.array::<Decimal128Type>(groups.map(i128::load).collect(), valid),
                }
            },
        );
        states.collect_vec()
    }
}

/// A stretch of a batch's rows, and the words that they go to.
struct Rows<'a> {
    start: usize,
    groups: &'a [u32],
    /// For all of the batch.
    valid: Option<&'a NullBuffer>,
    words: &'a mut [u64],
    stride: usize,
    is_one_group: bool,
}

impl Rows<'_> {
    /// `values` start with the stretch's first.
    #[inline(never)]
    fn combine<T: Number, V: Copy>(self, values: &[V], combine: impl Fn(T, V) -> T) {
        let values = &values[..self.groups.len()];
        let valid_rows = self.valid.map(|valid| {
            BitIndexIterator::new(valid.validity(), valid.offset() + self.start, values.len())
        });
        if self.is_one_group {
            let old = T::load(self.words);
            let new = match valid_rows {
                Some(rows) => rows.map(|row| values[row]).fold(old, combine),
                None => values.iter().copied().fold(old, combine),
            };
            return new.store(self.words);
        }
        let mut add = |group: u32, value: V| {
            let words = &mut self.words[group as usize * self.stride..];
            combine(T::load(words), value).store(words);
        };
        match valid_rows {
            Some(rows) => rows.for_each(|row| add(self.groups[row], values[row])),
            None => self
                .groups
                .iter()
                .zip(values)
                .for_each(|(&group, &value)| add(group, value)),
        }
    }
}

impl PlacedFold {
    fn note_values(
        &mut self,
        valid: Option<&NullBuffer>,
        groups: &[u32],
        known: usize,
        total: usize,
    ) {
        let valid = valid.filter(|valid| valid.null_count() > 0);
        // With no key, the one group is there before its first row.
        let may_lack = valid.is_some() || self.is_valid.is_some() || groups.is_empty();
        if !may_lack || self.fold.operation == Operation::Count {
            return;
        }
        let is_valid = self.is_valid.get_or_insert_with(|| vec![true; known]);
        is_valid.resize(total, false);
        if total <= groups.len() && is_valid.iter().all(|it| *it) {
            self.is_valid = None;
            return;
        }
        match valid {
            Some(valid) => valid
                .valid_indices()
                .for_each(|row| is_valid[groups[row] as usize] = true),
            None => groups
                .iter()
                .for_each(|&group| is_valid[group as usize] = true),
        }
    }
}
