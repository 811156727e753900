//! Streams the calls that pick the value of an earlier row, a batch at a time. The few earlier rows
//! that a later one could pick are carried from each batch to the next.

use std::sync::Arc;

use anabranch_core::Result;
use anabranch_core::batches::{concat, take};
use anabranch_core::columns::{Conformer, batch_of, column};
use anabranch_core::memory::compact;
use arrow::array::{AsArray, RecordBatch, UInt32Array};
use arrow::datatypes::{Int64Type, SchemaRef};
use datafusion::common::ScalarValue;
use datafusion::logical_expr::expr::WindowFunction;
use datafusion::logical_expr::{WindowFrameBound, WindowFrameUnits};
use futures::StreamExt;
use itertools::Itertools;

use super::super::call::count_of;
use super::super::frames::Partitions;
use super::{Bound, PARTITION, PEERS, PLACE};
use crate::runtime::Batches;

/// Carrying more rows than this would cost more than the library does.
const MAX_REACH: u64 = 1 << 14;

/// How many of the earlier rows that count, from either end, `call` may pick from. `None` if it is no
/// such call.
pub(super) fn reach(call: &WindowFunction) -> Option<usize> {
    let frame = &call.params.window_frame;
    let gap = || match &frame.end_bound {
        _ if frame.units != WindowFrameUnits::Rows || !frame.start_bound.is_unbounded() => None,
        WindowFrameBound::CurrentRow => Some(0),
        WindowFrameBound::Preceding(ScalarValue::UInt64(rows)) => *rows,
        _ => None,
    };
    let count = || u64::try_from(count_of(call)?).ok();
    let reach = match call.fun.name() {
        "lag" => count()?,
        "first_value" | "last_value" => gap()?.saturating_add(1),
        "nth_value" => gap()?.saturating_add(count()?),
        _ => return None,
    };
    (reach <= MAX_REACH).then_some(reach as usize)
}

/// The peers, the place and the results of each of the sorted `rows`, under the schema `results`.
pub(super) fn evaluated(
    bound: &Arc<Bound>,
    rows: Batches,
    schema: &SchemaRef,
    results: &SchemaRef,
) -> Batches {
    let bound = bound.clone();
    let results = results.clone();
    let mut to_used = Conformer::new(bound.used.clone());
    let mut carried = RecordBatch::new_empty(schema.clone());
    let evaluate = move |batch: Result<RecordBatch>| {
        let batch = batch?;
        let all = concat(batch.schema_ref(), &[carried.clone(), batch.clone()])?;
        let numbers = column(&all, PARTITION)?
            .as_primitive::<Int64Type>()
            .values();
        let later = (1..numbers.len()).filter(|&row| numbers[row - 1] != numbers[row]);
        let starts = [0]
            .into_iter()
            .chain(later)
            .chain([numbers.len()])
            .collect_vec();
        let open = starts[starts.len() - 2]..numbers.len();
        let starts = starts.into_iter().map(|row| row as u32).collect();
        let partitions = Partitions::new(to_used.conform(&all)?, starts, &bound.window.within);

        let mut columns = vec![
            column(&batch, PEERS)?.clone(),
            column(&batch, PLACE)?.clone(),
        ];
        let mut kept = Vec::new();
        for call in &bound.calls {
            columns.push(
                call.results(&partitions)?
                    .slice(carried.num_rows(), batch.num_rows()),
            );
            let reach = reach(&call.written).unwrap_or_default();
            let skipped = call.skipped_rows(&partitions.rows)?;
            let counted = open
                .clone()
                .filter(|&row| skipped.as_ref().is_none_or(|it| it.is_valid(row)));
            kept.extend(counted.clone().take(reach).chain(counted.rev().take(reach)));
            kept.extend(open.clone().rev().take(reach));
        }
        let kept = kept
            .into_iter()
            .sorted_unstable()
            .dedup()
            .map(|row| row as u32);
        carried = compact(&take(&all, &UInt32Array::from_iter_values(kept))?, 1)?;
        batch_of(&results, columns, batch.num_rows())
    };
    rows.map(evaluate).boxed()
}
