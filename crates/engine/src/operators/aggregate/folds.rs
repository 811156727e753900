//! Combines the states of the commonest calls, and keeps those of one group side by side.
//!
//! Each of DataFusion's accumulators has an array of its own, so with many groups a row waits for
//! memory once for each call. Here it waits once. A call's accumulator still makes the states from
//! rows, and the results from states.

use std::sync::Arc;

use anabranch_core::Result;
use anabranch_core::columns::cast;
use anabranch_core::hashing::{STRETCH, prefetch};
use arrow::array::{ArrayRef, AsArray, Decimal128Array, Float64Array, Int64Array};
use arrow::buffer::NullBuffer;
use arrow::datatypes::{DataType, Decimal128Type, Float64Type, Int64Type};
use datafusion::physical_expr::aggregate::AggregateFunctionExpr;
use itertools::Itertools;

#[derive(Clone, Copy)]
enum Operation {
    Add,
    Min,
    Max,
}

/// One column of a call's state.
struct Fold {
    operation: Operation,
    data_type: DataType,
    /// The type in which the result is worked out: a 64-bit integer, a double or a decimal.
    working_type: DataType,
    /// The fold's first word among the words of a group.
    offset: usize,
    /// Which groups have had a value. `None` while all have.
    is_valid: Option<Vec<bool>>,
}

#[derive(Default)]
pub(super) struct Folds {
    folds: Vec<Fold>,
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

impl Operation {
    fn of(call: &AggregateFunctionExpr) -> Option<Self> {
        match call.fun().name() {
            _ if call.is_distinct() || !call.groups_accumulator_supported() => None,
            "count" | "sum" | "avg" => Some(Self::Add),
            "min" => Some(Self::Min),
            "max" => Some(Self::Max),
            _ => None,
        }
    }

    fn working_type(self, state: &DataType) -> Option<DataType> {
        match (self, state) {
            (_, DataType::Decimal128(..)) | (Self::Add, DataType::Float64) => Some(state.clone()),
            // The count of an average.
            (Self::Add, DataType::UInt64) => Some(DataType::Int64),
            (_, DataType::Int32 | DataType::Int64 | DataType::Date32 | DataType::Timestamp(..)) => {
                Some(DataType::Int64)
            }
            _ => None,
        }
    }

    /// The words of the value that changes no other.
    fn identity(self, working_type: &DataType) -> &'static [u64] {
        const SIGN: u64 = 1 << 63;
        match (self, matches!(working_type, DataType::Decimal128(..))) {
            (Self::Add, false) => &[0],
            (Self::Add, true) => &[0, 0],
            (Self::Min, false) => &[!SIGN],
            (Self::Min, true) => &[u64::MAX, !SIGN],
            (Self::Max, false) => &[SIGN],
            (Self::Max, true) => &[0, SIGN],
        }
    }
}

impl Folds {
    /// Takes on each column of the call's state, or else none. It must not have had rows.
    pub fn adopt(&mut self, call: &AggregateFunctionExpr) -> Result<bool> {
        let (Some(operation), states) = (Operation::of(call), call.state_fields()?) else {
            return Ok(false);
        };
        let working = states
            .iter()
            .map(|state| operation.working_type(state.data_type()));
        let Some(working) = working.collect::<Option<Vec<_>>>() else {
            return Ok(false);
        };
        for (state, working_type) in states.iter().zip(working) {
            let data_type = state.data_type().clone();
            let offset = self.blank.len();
            self.blank.extend(operation.identity(&working_type));
            self.folds.push(Fold {
                operation,
                data_type,
                working_type,
                offset,
                is_valid: None,
            });
        }
        Ok(true)
    }

    pub fn bytes(&self) -> usize {
        let flags = self
            .folds
            .iter()
            .filter_map(|fold| fold.is_valid.as_ref())
            .map(Vec::capacity);
        size_of::<u64>() * self.words.capacity() + flags.sum::<usize>()
    }

    /// Combines each row of `states` with its group's. There are now `total` groups, and each new
    /// one has a row.
    pub fn add(&mut self, states: &[ArrayRef], groups: &[usize], total: usize) -> Result<()> {
        let stride = self.blank.len();
        let Some(known) = self.words.len().checked_div(stride) else {
            return Ok(());
        };
        (known..total).for_each(|_| self.words.extend_from_slice(&self.blank));
        let states = self
            .folds
            .iter()
            .zip(states)
            .map(|(fold, state)| cast(state, &fold.working_type));
        let states: Vec<_> = states.try_collect()?;
        for (fold, state) in self.folds.iter_mut().zip(&states) {
            fold.note_values(
                state.nulls().filter(|nulls| nulls.null_count() > 0),
                groups,
                known,
                total,
            );
        }
        for (start, groups) in (0..).step_by(STRETCH).zip(groups.chunks(STRETCH)) {
            groups
                .iter()
                .for_each(|group| prefetch(&self.words[group * stride]));
            for (fold, state) in self.folds.iter().zip(&states) {
                fold.add(Rows {
                    words: &mut self.words[fold.offset..],
                    stride,
                    groups,
                    start,
                    state,
                });
            }
        }
        Ok(())
    }

    /// Each column, with a row for each group.
    pub fn into_states(self) -> Result<Vec<ArrayRef>> {
        let states = self.folds.into_iter().map(|fold| {
            let groups = self
                .words
                .chunks_exact(self.blank.len())
                .map(|group| &group[fold.offset..]);
            let nulls = fold.is_valid.map(NullBuffer::from);
            let values: ArrayRef = match fold.working_type {
                DataType::Int64 => {
                    Arc::new(Int64Array::new(groups.map(i64::load).collect(), nulls))
                }
                DataType::Float64 => {
                    Arc::new(Float64Array::new(groups.map(f64::load).collect(), nulls))
                }
                decimal => Arc::new(
                    Decimal128Array::new(groups.map(i128::load).collect(), nulls)
                        .with_data_type(decimal),
                ),
            };
            cast(&values, &fold.data_type)
        });
        states.collect()
    }
}

/// A stretch of one column of states, and where it goes.
struct Rows<'a> {
    state: &'a ArrayRef,
    start: usize,
    groups: &'a [usize],
    words: &'a mut [u64],
    stride: usize,
}

impl Rows<'_> {
    fn combine<T: Number>(self, values: &[T], combine: impl Fn(T, T) -> T) {
        let rows = self.groups.iter().zip(&values[self.start..]);
        let add = |(group, &value): (&usize, &T)| {
            let words = &mut self.words[group * self.stride..];
            combine(T::load(words), value).store(words);
        };
        match self.state.nulls() {
            Some(nulls) => (self.start..)
                .zip(rows)
                .filter(|(row, _)| nulls.is_valid(*row))
                .map(|(_, row)| row)
                .for_each(add),
            None => rows.for_each(add),
        }
    }
}

impl Fold {
    fn note_values(
        &mut self,
        nulls: Option<&NullBuffer>,
        groups: &[usize],
        known: usize,
        total: usize,
    ) {
        if nulls.is_some() || self.is_valid.is_some() {
            let is_valid = self.is_valid.get_or_insert_with(|| vec![true; known]);
            is_valid.resize(total, false);
            match nulls {
                Some(nulls) => nulls
                    .valid_indices()
                    .for_each(|row| is_valid[groups[row]] = true),
                None => groups.iter().for_each(|&group| is_valid[group] = true),
            }
        }
    }

    fn add(&self, rows: Rows<'_>) {
        let state = rows.state;
        let whole = || state.as_primitive::<Int64Type>().values();
        let decimals = || state.as_primitive::<Decimal128Type>().values();
        match (self.operation, &self.working_type) {
            (_, DataType::Float64) => rows.combine(
                state.as_primitive::<Float64Type>().values(),
                |sum, value| sum + value,
            ),
            (Operation::Add, DataType::Int64) => rows.combine(whole(), i64::wrapping_add),
            (Operation::Min, DataType::Int64) => rows.combine(whole(), i64::min),
            (Operation::Max, DataType::Int64) => rows.combine(whole(), i64::max),
            (Operation::Add, _) => rows.combine(decimals(), i128::wrapping_add),
            (Operation::Min, _) => rows.combine(decimals(), i128::min),
            (Operation::Max, _) => rows.combine(decimals(), i128::max),
        }
    }
}
