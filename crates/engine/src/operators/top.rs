//! Spares a sort the rows that cannot be among its first few.

use std::sync::Arc;

use anabranch_core::Result;
use anabranch_core::columns::column;
use anabranch_core::types::comparable;
use arrow::array::{Array, ArrayRef, AsArray, BooleanArray, Scalar};
use arrow::buffer::BooleanBuffer;
use arrow::compute::kernels::cmp;
use arrow::compute::{SortOptions, concat, filter_record_batch, sort_limit};
use arrow::datatypes::DataType;
use futures::{StreamExt, TryStreamExt, future};
use itertools::Itertools;
use parking_lot::Mutex;

use super::ValueTest;
use crate::plan::SortKey;
use crate::runtime::Batches;

/// For more rows than this, keeping track of the best keys would save little.
const MAX_ROWS: u64 = 1 << 20;

/// The value of a sort's first key past which no row is wanted.
#[derive(Default)]
pub(super) struct Threshold(Mutex<Option<(ArrayRef, SortOptions)>>);

/// Whether a threshold serves a sort whose first key has this type.
pub(super) fn has_threshold(key: &DataType, rows_wanted: u64) -> bool {
    let is_compared =
        key.is_primitive() && !matches!(key, DataType::Interval(_)) || key.is_string();
    is_compared && (1..=MAX_ROWS).contains(&rows_wanted)
}

impl ValueTest for Threshold {
    fn is_ready(&self) -> bool {
        self.0.lock().is_some()
    }

    fn passes(&self, values: &ArrayRef) -> Result<BooleanBuffer> {
        let Some((last, options)) = self.0.lock().clone() else {
            return Ok(BooleanBuffer::new_set(values.len()));
        };
        let compare = if options.descending {
            cmp::gt_eq
        } else {
            cmp::lt_eq
        };
        let of_values = match (last.is_null(0), options.nulls_first) {
            (true, true) => BooleanBuffer::new_unset(values.len()),
            (true, false) => return Ok(BooleanBuffer::new_set(values.len())),
            (false, _) => {
                compare(&comparable(values)?, &Scalar::new(last))?
                    .into_parts()
                    .0
            }
        };
        Ok(match values.nulls() {
            Some(nulls) if options.nulls_first => &of_values | &!nulls.inner(),
            Some(nulls) => &of_values & nulls.inner(),
            None => of_values,
        })
    }
}

impl Threshold {
    /// `batches` without the rows that `wanted` others have beaten by the `key`.
    pub fn thin(self: Arc<Self>, batches: Batches, key: SortKey, wanted: usize) -> Batches {
        let mut best: Vec<ArrayRef> = Vec::new();
        let thinned = batches.map(move |batch| {
            let batch = batch?;
            let passes = self.passes(column(&batch, &key.column)?)?;
            let batch = filter_record_batch(&batch, &BooleanArray::new(passes, None))?;
            best.push(comparable(column(&batch, &key.column)?)?);
            best.retain(|values| !values.is_empty());
            if best.iter().map(|values| values.len()).sum::<usize>() > wanted + wanted / 2 {
                let all = concat(&best.iter().map(AsRef::as_ref).collect_vec())?;
                let first = sort_limit(&all, Some(key.options), Some(wanted))?;
                *self.0.lock() = Some((first.slice(wanted - 1, 1), key.options));
                best = vec![with_own_text(first)];
            }
            Ok(batch)
        });
        thinned
            .try_filter(|batch| future::ready(batch.num_rows() > 0))
            .boxed()
    }
}

/// Views would keep alive the text of every batch that they came from.
fn with_own_text(values: ArrayRef) -> ArrayRef {
    values
        .as_string_view_opt()
        .map_or(values.clone(), |texts| Arc::new(texts.gc()))
}
