//! Works out one large group as its rows come.
//!
//! DataFusion appends each batch to what it still needs of those before, and views would then keep
//! all their text alive. So it gets only the columns that the calls read, with text in plain
//! arrays, and the rows wait here for its results.

use std::collections::VecDeque;
use std::sync::Arc;

use anabranch_core::columns::{self, schema_of};
use anabranch_core::types::TEXT;
use anabranch_core::{Error, Result};
use arrow::array::{ArrayRef, NullArray, RecordBatch};
use arrow::datatypes::{DataType, Field, SchemaRef};
use datafusion::common::DFSchema;
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::logical_expr::{Expr, ExprSchemable, cast};
use datafusion::physical_plan::InputOrderMode;
use datafusion::physical_plan::windows::BoundedWindowAggExec;
use futures::{StreamExt, TryStreamExt};
use itertools::Itertools;
use parking_lot::Mutex;

use super::Window;
use crate::operators::bridge::{self, Feed, label};
use crate::plan::Demand;
use crate::runtime::{Batches, Output, Task};

const PLAIN_TEXT: DataType = DataType::LargeUtf8;
/// A column of nulls, since the calls may read none.
const FILLER: &str = "\0filler";

/// Pushes the rows of `group`, which are of `schema`, with each call's results beside them.
pub(super) async fn push_group(
    window: &Window,
    task: &Task,
    schema: &SchemaRef,
    group: Batches,
    widened: &SchemaRef,
    output: &mut Output,
) -> Result<()> {
    let read = Demand::of(window.columns_read());
    let read = columns::retain(schema, |name| read.columns.contains(name));
    let plain = read.fields().iter().map(|column| match column.data_type() {
        &TEXT => Field::new(column.name(), PLAIN_TEXT, true),
        _ => (**column).clone(),
    });
    let fed = schema_of(plain.chain([Field::new(FILLER, DataType::Null, true)]));
    let calls = on_plain_text(window, schema)?.bind(&fed)?;

    let waiting = Arc::new(Mutex::new(VecDeque::new()));
    let queue = waiting.clone();
    let labels = fed.clone();
    let rows = group.map(move |batch| {
        let batch = batch?;
        let mut values: Vec<_> = columns::names(&read)
            .map(|name| columns::column(&batch, name).cloned())
            .try_collect()?;
        let rows = batch.num_rows();
        values.push(Arc::new(NullArray::new(rows)));
        queue.lock().push_back(batch);
        label(&values, &labels, rows)
    });
    let rows = Feed::once(&fed, rows.boxed()).into_plan()?;
    let plan = BoundedWindowAggExec::try_new(calls, rows, InputOrderMode::Sorted, false)?;

    let mut results = bridge::execute(task, Arc::new(plan), None)?;
    while let Some(batch) = results.try_next().await? {
        let mut done = 0;
        while done < batch.num_rows() {
            let rows = take_first(&mut waiting.lock(), batch.num_rows() - done)?;
            let results = batch.columns()[fed.fields().len()..]
                .iter()
                .map(|result| result.slice(done, rows.num_rows()));
            let values: Vec<ArrayRef> = rows.columns().iter().cloned().chain(results).collect();
            done += rows.num_rows();
            output
                .push(label(&values, widened, rows.num_rows())?)
                .await?;
        }
    }
    Ok(())
}

/// The same calls, for columns whose text is in plain arrays. Those that give text give it so too.
fn on_plain_text(window: &Window, schema: &SchemaRef) -> Result<Window> {
    let logical = DFSchema::try_from(schema.clone())?;
    let is_text = |part: &Expr| part.get_type(&logical).is_ok_and(|found| found == TEXT);
    let adapt = |part: Expr| match (is_text(&part), part) {
        (true, column @ Expr::Column(_)) => Ok(Transformed::yes(cast(column, TEXT))),
        (true, Expr::WindowFunction(mut call)) => {
            let texts = call
                .params
                .args
                .iter_mut()
                .filter(|value| value.any_column_refs() && is_text(value));
            texts.for_each(|value| *value = cast(value.clone(), PLAIN_TEXT));
            Ok(Transformed::yes(Expr::WindowFunction(call)))
        }
        (_, part) => Ok(Transformed::no(part)),
    };
    let calls = window
        .calls
        .iter()
        .map(|(name, call)| Ok((name.clone(), call.clone().transform_up(adapt)?.data)));
    Ok(Window {
        groups: Vec::new(),
        calls: calls.collect::<Result<_>>()?,
    })
}

/// Takes up to `most` rows from the first batch.
fn take_first(waiting: &mut VecDeque<RecordBatch>, most: usize) -> Result<RecordBatch> {
    let first = waiting
        .pop_front()
        .ok_or_else(|| Error::Bug("a window has more results than rows".to_owned()))?;
    if first.num_rows() > most {
        waiting.push_front(first.slice(most, first.num_rows() - most));
    }
    Ok(first.slice(0, most.min(first.num_rows())))
}
