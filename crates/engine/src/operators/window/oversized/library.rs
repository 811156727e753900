//! Streams sorted rows through DataFusion's operator.
//!
//! DataFusion appends each batch to what it still needs of those before, and views would then keep
//! all their text alive. So it gets its text in plain arrays.

use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use anabranch_core::Result;
use anabranch_core::batches::concat;
use anabranch_core::columns::{Conformer, schema_of};
use anabranch_core::types::{TEXT, field};
use anabranch_sql::Expression;
use arrow::datatypes::{DataType, Field, SchemaRef};
use datafusion::common::DFSchema;
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::logical_expr::{Expr, ExprSchemable, cast};
use datafusion::physical_plan::InputOrderMode;
use datafusion::physical_plan::windows::BoundedWindowAggExec;
use futures::{StreamExt, TryStreamExt, stream};
use itertools::Itertools;

use super::{Bound, Call, PARTITION, PEERS, PLACE, Window};
use crate::operators::bridge::{self, Feed, label};
use crate::runtime::{Batches, Task};

const PLAIN_TEXT: DataType = DataType::LargeUtf8;

/// The peers, the place and the results of each of the sorted `rows`, under the schema `results`.
pub(super) fn evaluated(
    bound: &Bound,
    task: &Task,
    rows: Batches,
    results: &SchemaRef,
) -> Result<Batches> {
    let plain = bound
        .used
        .fields()
        .iter()
        .map(|column| match column.data_type() {
            &TEXT => Field::new(column.name(), PLAIN_TEXT, true),
            _ => (**column).clone(),
        });
    let numbers = [PARTITION, PEERS, PLACE].map(|name| field(name, &DataType::Int64));
    let fed = schema_of(plain.chain(numbers));
    let mut conformer = Conformer::new(fed.clone());
    let rows = rows.map(move |batch| conformer.conform(&batch?)).boxed();
    let backlog = Arc::<AtomicUsize>::default();
    let rows = gathered(rows, fed.clone(), backlog.clone());
    let calls = on_plain_text(&bound.window, &bound.used)?
        .into_iter()
        .map(|mut call| {
            if let Expr::WindowFunction(call) = &mut call {
                call.params.partition_by = vec![Expression::reference(PARTITION)];
            }
            Result::<_>::Ok(Call::new(&call, &fed)?.library)
        });
    let rows = Feed::once(&fed, rows).into_plan(PARTITION)?;
    let plan =
        BoundedWindowAggExec::try_new(calls.try_collect()?, rows, InputOrderMode::Sorted, false)?;

    let results = results.clone();
    let peers = fed.fields().len() - 2;
    let batches = bridge::execute(task, Arc::new(plan))?;
    Ok(batches
        .map(move |batch| {
            let batch = batch?;
            backlog.fetch_sub(batch.num_rows(), Relaxed);
            label(&batch.columns()[peers..], &results, batch.num_rows())
        })
        .boxed())
}

/// With each batch, DataFusion goes through its `backlog`: the rows whose frames have yet to end. So
/// the batches grow with that, which keeps the time linear where a frame has many peers.
fn gathered(rows: Batches, schema: SchemaRef, backlog: Arc<AtomicUsize>) -> Batches {
    let batches = stream::try_unfold(rows.fuse(), move |mut rows| {
        let schema = schema.clone();
        let backlog = backlog.clone();
        async move {
            let mut parts = Vec::new();
            let mut count = 0;
            while count <= backlog.load(Relaxed) / 2
                && let Some(batch) = rows.try_next().await?
            {
                count += batch.num_rows();
                parts.push(batch);
            }
            if parts.is_empty() {
                return Ok(None);
            }
            backlog.fetch_add(count, Relaxed);
            Ok(Some((concat(&schema, &parts)?, rows)))
        }
    });
    batches.boxed()
}

/// The same calls, for columns whose text is in plain arrays. Those that give text give it so too.
fn on_plain_text(window: &Window, schema: &SchemaRef) -> Result<Vec<Expr>> {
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
    let calls = window.calls.iter();
    calls
        .map(|(_, call)| Ok(call.clone().transform_up(adapt)?.data))
        .collect()
}
