//! Works out partitions that do not fit in memory: sorts their rows on disk, streams them through
//! DataFusion's operator, and sorts the results back into the rows' order.
//!
//! DataFusion appends each batch to what it still needs of those before, and views would then keep
//! all their text alive. So it gets its text in plain arrays.

use std::sync::Arc;

use anabranch_core::batches::concat;
use anabranch_core::columns::schema_of;
use anabranch_core::memory::compact;
use anabranch_core::types::{TEXT, field};
use anabranch_core::{Error, Result};
use anabranch_sql::Expression;
use arrow::array::RecordBatch;
use arrow::datatypes::{DataType, Field, SchemaRef};
use datafusion::common::DFSchema;
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::logical_expr::{Expr, ExprSchemable, cast};
use datafusion::physical_plan::InputOrderMode;
use datafusion::physical_plan::windows::BoundedWindowAggExec;
use futures::{StreamExt, TryStreamExt};
use itertools::Itertools;

use super::call::Call;
use super::{Bound, PARTITION, Window};
use crate::operators::RowOperator;
use crate::operators::bridge::{self, Feed, label};
use crate::operators::sequence::{Number, NumberRuns};
use crate::plan::SortKey;
use crate::runtime::{Batches, Held, HeldRows, Task};

const PLAIN_TEXT: DataType = DataType::LargeUtf8;
/// Each row's place in the order in which the rows came.
pub(super) const PLACE: &str = "\0place";

/// The results for `rows`, in batches of these `lengths`.
pub(super) async fn results(
    bound: &Bound,
    task: &Task,
    rows: HeldRows,
    lengths: &[usize],
) -> Result<Vec<Held>> {
    let placed = bound.with_field(PLACE, &DataType::Int64);
    let mut number = Number {
        column: PLACE.to_owned(),
    }
    .start(task, &bound.read, &placed)?;
    let rows = rows.into_batches(&bound.read);
    let rows = rows.map(move |batch| number(batch?)).boxed();
    let window = &bound.window;
    let keys = window.groups.iter().map(SortKey::ascending);
    let rows = sorted(
        task,
        rows,
        &placed,
        keys.chain(window.order().cloned()).collect(),
    )
    .await?;

    let results = bound.results.fields().iter().map(|it| (**it).clone());
    let with_place = schema_of([field(PLACE, &DataType::Int64)].into_iter().chain(results));
    let results = evaluated(bound, task, rows, &placed, &with_place)?;
    let mut results = sorted(task, results, &with_place, vec![SortKey::ascending(PLACE)]).await?;

    let mut held = Vec::new();
    let mut rest = RecordBatch::new_empty(with_place.clone());
    for &length in lengths {
        while rest.num_rows() < length {
            let next = results.try_next().await?;
            let next = next.ok_or_else(|| Error::Bug("a window has too few results".to_owned()))?;
            rest = concat(&with_place, &[rest, next])?;
        }
        let own = rest.slice(0, length);
        held.push(
            task.run
                .store
                .hold(label(&own.columns()[1..], &bound.results, length)?)?,
        );
        rest = compact(&rest.slice(length, rest.num_rows() - length), 2)?;
    }
    Ok(held)
}

async fn sorted(
    task: &Task,
    rows: Batches,
    schema: &SchemaRef,
    keys: Vec<SortKey>,
) -> Result<Batches> {
    let rows = HeldRows::of(task, rows).await?;
    Ok(rows.sorted(task, schema, keys).await?.into_batches(schema))
}

/// The place and the results of each of the sorted `rows`, under the schema `results`.
fn evaluated(
    bound: &Bound,
    task: &Task,
    rows: Batches,
    schema: &SchemaRef,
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
    let fed = schema_of(plain.chain([PARTITION, PLACE].map(|name| field(name, &DataType::Int64))));
    let runs = NumberRuns {
        keys: bound.window.groups.clone(),
        column: PARTITION.to_owned(),
    };
    let mut number_runs = runs.start(task, schema, &fed)?;
    let rows = rows.map(move |batch| number_runs(batch?)).boxed();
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
    let place = fed.fields().len() - 1;
    let batches = bridge::execute(task, Arc::new(plan))?;
    Ok(batches
        .map(move |batch| {
            let batch = batch?;
            label(&batch.columns()[place..], &results, batch.num_rows())
        })
        .boxed())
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
