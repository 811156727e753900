//! Counts, sums, averages and extremes over each row's frame, in one pass.

use std::sync::Arc;

use anabranch_core::Result;
use anabranch_sql::{finished_sums, running_sum_type};
use arrow::array::{Array, ArrayRef, ArrowPrimitiveType, AsArray, Int64Array, NullBufferBuilder};
use arrow::array::{PrimitiveArray, make_comparator};
use arrow::buffer::NullBuffer;
use arrow::compute::{SortOptions, take};
use arrow::datatypes::{DataType, Decimal128Type, Decimal256Type, Float64Type, Int64Type};
use arrow::datatypes::{UInt32Type, i256};

use super::frames::Frames;

/// The values of one call, of which the `valid` count.
pub(super) struct Sliding<'a> {
    pub frames: &'a Frames,
    pub values: &'a ArrayRef,
    pub valid: Option<NullBuffer>,
}

impl Sliding<'_> {
    /// `None` for a function or a type that is left to DataFusion.
    pub fn results(&self, function: &str, result: &DataType) -> Result<Option<ArrayRef>> {
        let whole = || self.values.as_primitive::<Int64Type>().values();
        let doubles = || self.values.as_primitive::<Float64Type>().values();
        let decimals = || self.values.as_primitive::<Decimal128Type>().values();
        let running = running_sum_type(result);
        let sums: ArrayRef = match (function, self.values.data_type(), &running) {
            ("count", ..) => {
                let counts = self.fold::<Int64Type, _>(|_| 1, |a, b| a + b, |count| count);
                return Ok(Some(Arc::new(Int64Array::new(counts.into_parts().1, None))));
            }
            ("min" | "max", plain, _) if !plain.is_nested() => {
                return self.extremes(function == "min").map(Some);
            }
            ("avg", DataType::Float64, _) => {
                let values = doubles();
                let add = |a: (f64, f64), b: (f64, f64)| (a.0 + b.0, a.1 + b.1);
                let mean = |(sum, count)| sum / count;
                Arc::new(self.fold::<Float64Type, _>(|row| (values[row], 1.0), add, mean))
            }
            ("sum", DataType::Float64, _) => {
                self.sums::<Float64Type, _>(doubles(), |it| it, &running)
            }
            ("sum", DataType::Int64, _) => {
                self.sums::<Decimal128Type, _>(whole(), i128::from, &running)
            }
            ("sum", DataType::Decimal128(..), DataType::Decimal128(..)) => {
                self.sums::<Decimal128Type, _>(decimals(), |it| it, &running)
            }
            ("sum", DataType::Decimal128(..), _) => {
                self.sums::<Decimal256Type, _>(decimals(), i256::from_i128, &running)
            }
            _ => return Ok(None),
        };
        Ok(Some(finished_sums(&sums, result)?))
    }

    fn sums<T: ArrowPrimitiveType, V: Copy>(
        &self,
        values: &[V],
        widen: impl Fn(V) -> T::Native,
        data_type: &DataType,
    ) -> ArrayRef {
        use arrow::array::ArrowNativeTypeOp;
        let sums = self.fold::<T, _>(|row| widen(values[row]), T::Native::add_wrapping, |sum| sum);
        Arc::new(sums.with_data_type(data_type.clone()))
    }

    fn extremes(&self, is_least: bool) -> Result<ArrayRef> {
        let compare = make_comparator(self.values, self.values, SortOptions::default())?;
        let better = |one: u32, other: u32| match compare(one as usize, other as usize).is_le()
            == is_least
        {
            true => one,
            false => other,
        };
        let rows = self.fold::<UInt32Type, _>(|row| row as u32, better, |row| row);
        Ok(take(self.values, &rows, None)?)
    }

    /// For each frame, what `finish` makes of its rows' `item`s combined, or null and zero if it has
    /// none.
    ///
    /// A frame is cut at `middle`. The rows after that are combined as they come. For those before,
    /// each suffix is known, so a row that leaves need not be taken back out, which would leave
    /// rounding errors and NaNs behind.
    fn fold<T: ArrowPrimitiveType, S: Copy>(
        &self,
        item: impl Fn(usize) -> S,
        combine: impl Fn(S, S) -> S,
        finish: impl Fn(S) -> T::Native,
    ) -> PrimitiveArray<T> {
        let item = |row| {
            self.valid
                .as_ref()
                .is_none_or(|it| it.is_valid(row))
                .then(|| item(row))
        };
        let both = |one: Option<S>, other: Option<S>| match (one, other) {
            (Some(one), Some(other)) => Some(combine(one, other)),
            _ => one.or(other),
        };
        let mut results = Vec::with_capacity(self.values.len());
        let mut empty_rows = Vec::new();
        let mut suffixes = Vec::new();
        let mut tail = None;
        let mut middle = 0;
        let mut end = 0;
        for frame in self.frames.iter() {
            if frame.start > middle {
                end = end.max(frame.start);
                middle = end;
                tail = None;
                suffixes.clear();
                suffixes.extend((frame.start..middle).rev().scan(None, |suffix, row| {
                    *suffix = both(item(row), *suffix);
                    Some(*suffix)
                }));
            }
            tail = (end..frame.end).fold(tail, |tail, row| both(tail, item(row)));
            end = end.max(frame.end);
            let head = (middle - frame.start)
                .checked_sub(1)
                .and_then(|at| suffixes[at]);
            let result = both(head, tail).map(&finish);
            empty_rows.extend(result.is_none().then_some(results.len()));
            results.push(result.unwrap_or_default());
        }
        let mut nulls = NullBufferBuilder::new_with_len(results.len());
        empty_rows
            .into_iter()
            .for_each(|row| nulls.set_bit(row, false));
        PrimitiveArray::new(results.into(), nulls.finish())
    }
}
