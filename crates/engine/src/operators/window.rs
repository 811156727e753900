//! Computes window functions over rows that come sorted by their partition and order.

use std::sync::Arc;

use arrow::array::{Array, RecordBatch};
use arrow::datatypes::{Schema, SchemaRef};
use async_trait::async_trait;
use datafusion::common::DFSchema;
use datafusion::logical_expr::Expr;
use datafusion::logical_expr::physical_planning_context::PhysicalPlanningContext;
use datafusion::physical_expr::window::WindowExpr;
use datafusion::physical_plan::InputOrderMode;
use datafusion::physical_plan::windows::BoundedWindowAggExec;
use datafusion::physical_planner::create_window_expr;
use futures::{StreamExt, TryStreamExt};
use itertools::Itertools;

use super::bridge::{self, Feed, relabel};
use super::keys::KeyEncoder;
use super::{StreamOperator, concat, only, slices};
use crate::columns::{batch_of, field, schema_of};
use crate::error::{Result, out_of_memory};
use crate::plan::{Demand, SortKey, listed};
use crate::runtime::{Input, Output, Task, bytes_of};
use crate::sql;

pub(crate) struct Window {
    /// The keys of `partition by`.
    pub groups: Vec<String>,
    /// Each result's name, and its call without `partition by`.
    pub calls: Vec<(String, Expr)>,
}

impl Window {
    pub fn bind(&self, input: &SchemaRef) -> Result<Vec<Arc<dyn WindowExpr>>> {
        let (schema, props, context) =
            (DFSchema::try_from(input.clone())?, sql::props(), PhysicalPlanningContext::default());
        self.calls.iter().map(|(_, call)| Ok(create_window_expr(call, &schema, &props, &context)?)).collect()
    }
}

#[async_trait]
impl StreamOperator for Window {
    fn describe(&self) -> String {
        if self.groups.is_empty() {
            "window over all rows".to_owned()
        } else {
            format!("window over each {}", listed(&self.groups))
        }
    }

    fn demand(&self, wanted: &Demand, _: usize, _: &Schema) -> Demand {
        let read = self.calls.iter().flat_map(|(_, call)| call.column_refs()).map(|column| &column.name);
        wanted.and(&self.groups).and(read).ordered()
    }

    fn holds_rows(&self) -> bool {
        true
    }

    async fn run(&self, task: &Task, inputs: Vec<Input>, output: &mut Output) -> Result<()> {
        let input = only(inputs)?;
        let (schema, calls) = (input.schema().clone(), self.bind(input.schema())?);
        let added = self.calls.iter().zip(&calls).map(|((name, _), call)| Ok(field(name, call.field()?.data_type())));
        let fields = schema.fields().iter().map(|field| Ok((**field).clone())).chain(added);
        let widened = schema_of(fields.collect::<Result<Vec<_>>>()?);
        if self.groups.is_empty() && calls.iter().all(|call| call.uses_bounded_memory()) {
            let rows = Feed::once(&schema, input.batches()).into_plan()?;
            let plan = BoundedWindowAggExec::try_new(calls, rows, InputOrderMode::Sorted, false)?;
            let results = bridge::execute(task, Arc::new(plan), None)?;
            return output.push_all(results.map(|batch| relabel(&batch?, &widened))).await;
        }

        let encoder = KeyEncoder::new(&schema, &self.groups.iter().map(SortKey::ascending).collect_vec())?;
        let mut batches = input.batches();
        // The rows of the one group that may go on in the next batch.
        let (mut open, mut open_bytes) = (Vec::new(), 0);
        loop {
            let next = batches.try_next().await?;
            let mut ended = Vec::new();
            match &next {
                Some(batch) => {
                    let mut start = 0;
                    for end in self.group_starts(&encoder, open.last(), batch)? {
                        open.push(batch.slice(start, end - start));
                        ended.push(concat(&schema, &std::mem::take(&mut open))?);
                        (start, open_bytes) = (end, 0);
                    }
                    let rest = batch.slice(start, batch.num_rows() - start);
                    open_bytes += bytes_of(&rest);
                    open.push(rest);
                }
                None if open.is_empty() => {}
                None => ended.push(concat(&schema, &std::mem::take(&mut open))?),
            }
            if open_bytes > task.run.working_memory {
                return Err(out_of_memory("the rows of one window partition do not fit in memory").into());
            }
            if !ended.is_empty() {
                for batch in slices(evaluate(&calls, &ended, &widened)?, task.run.settings.batch_rows) {
                    output.push(batch).await?;
                }
            }
            if next.is_none() {
                return Ok(());
            }
        }
    }
}

impl Window {
    /// The rows of `batch` that end one group by starting another.
    fn group_starts(
        &self,
        encoder: &KeyEncoder,
        before: Option<&RecordBatch>,
        batch: &RecordBatch,
    ) -> Result<Vec<usize>> {
        if self.groups.is_empty() {
            return Ok(Vec::new());
        }
        let keys = encoder.encode(batch)?;
        let before = before.map(|before| encoder.key(before, before.num_rows() - 1)).transpose()?;
        let first = before.filter(|before| before.row() != keys.row(0)).map(|_| 0);
        Ok(first.into_iter().chain((1..keys.num_rows()).filter(|&row| keys.row(row - 1) != keys.row(row))).collect())
    }
}

/// The rows of whole groups, with each call's results beside them.
fn evaluate(calls: &[Arc<dyn WindowExpr>], groups: &[RecordBatch], widened: &SchemaRef) -> Result<RecordBatch> {
    let rows = concat(groups[0].schema_ref(), groups)?;
    let mut columns = rows.columns().to_vec();
    for (call, field) in calls.iter().zip(&widened.fields()[rows.num_columns()..]) {
        let results: Vec<_> = groups.iter().map(|group| call.evaluate(group)).try_collect()?;
        let results = arrow::compute::concat(&results.iter().map(|result| result as &dyn Array).collect_vec())?;
        columns.push(crate::columns::cast(&results, field.data_type())?);
    }
    batch_of(widened, columns, rows.num_rows())
}
