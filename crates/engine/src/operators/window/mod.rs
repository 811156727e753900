//! Computes window functions over rows that come sorted by their partition and order.

mod streamed;

use std::sync::Arc;

use anabranch_core::Result;
use anabranch_core::batches::{concat, slices};
use anabranch_core::columns::{batch_of, schema_of};
use anabranch_core::error::out_of_memory;
use anabranch_core::memory::bytes_of;
use anabranch_core::types::field;
use anabranch_core::wording::listed;
use anabranch_sql::with_even_keys;
use arrow::array::{Array, RecordBatch};
use arrow::datatypes::{Field, Schema, SchemaRef};
use async_trait::async_trait;
use datafusion::common::DFSchema;
use datafusion::logical_expr::Expr;
use datafusion::logical_expr::physical_planning_context::PhysicalPlanningContext;
use datafusion::physical_expr::window::WindowExpr;
use datafusion::physical_planner::create_window_expr;
use futures::channel::oneshot;
use futures::{StreamExt, TryStreamExt, stream};
use itertools::Itertools;

use super::keys::{KeyChanges, KeyEncoder};
use super::{StreamOperator, only};
use crate::plan::{Demand, SortKey};
use crate::runtime::{Batches, Input, Output, Task};

/// A group is gathered and worked out whole, which is quickest. A larger one is streamed, where its
/// calls allow that.
const MAX_GATHERED_BYTES: usize = 4 << 20;

pub struct Window {
    /// The keys of `partition by`.
    pub groups: Vec<String>,
    /// Each result's name, and its call without `partition by`.
    pub calls: Vec<(String, Expr)>,
}

impl Window {
    /// The columns that it adds.
    pub fn results(&self, input: &SchemaRef) -> Result<Vec<Field>> {
        self.results_of(&self.bind(input)?)
    }

    fn results_of(&self, bound: &[Arc<dyn WindowExpr>]) -> Result<Vec<Field>> {
        let calls = self.calls.iter().zip(bound);
        calls
            .map(|((name, _), call)| Ok(field(name, call.field()?.data_type())))
            .collect()
    }

    fn bind(&self, input: &SchemaRef) -> Result<Vec<Arc<dyn WindowExpr>>> {
        let schema = DFSchema::try_from(input.clone())?;
        let props = anabranch_sql::props();
        let context = PhysicalPlanningContext::default();
        let calls = self
            .calls
            .iter()
            .map(|(_, call)| with_even_keys(call.clone(), &schema));
        calls
            .map(|call| Ok(create_window_expr(&call, &schema, &props, &context)?))
            .collect()
    }

    fn columns_read(&self) -> impl Iterator<Item = &String> {
        self.calls
            .iter()
            .flat_map(|(_, call)| call.column_refs())
            .map(|column| &column.name)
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
        wanted.and(&self.groups).and(self.columns_read()).ordered()
    }

    fn holds_rows(&self) -> bool {
        true
    }

    async fn run(&self, task: &Task, inputs: Vec<Input>, output: &mut Output) -> Result<()> {
        let input = only(inputs)?;
        let schema = input.schema().clone();
        let calls = self.bind(input.schema())?;
        let widened = schema_of(
            schema
                .fields()
                .iter()
                .map(|field| (**field).clone())
                .chain(self.results_of(&calls)?),
        );
        let mut changes = KeyChanges::new(&schema, &self.groups)?;
        let can_stream = calls.iter().all(|call| call.uses_bounded_memory());
        let most_bytes = if can_stream {
            MAX_GATHERED_BYTES
        } else {
            task.run.settings.memory
        };

        let mut batches = input.batches();
        // The rows of the one group that may go on in the next batch.
        let mut open = Vec::new();
        let mut open_bytes = 0;
        while let Some(batch) = batches.try_next().await? {
            let mut ended = Vec::new();
            let mut start = 0;
            let is_first = open.is_empty();
            for end in changes
                .starts(&batch)?
                .into_iter()
                .filter(|&end| end > 0 || !is_first)
            {
                open.push(batch.slice(start, end - start));
                ended.push(concat(&schema, &std::mem::take(&mut open))?);
                (start, open_bytes) = (end, 0);
            }
            push_groups(task, &calls, &ended, &widened, output).await?;
            let rest = batch.slice(start, batch.num_rows() - start);
            open_bytes += bytes_of(&rest);
            open.push(rest);
            if open_bytes <= most_bytes {
                continue;
            }
            if !can_stream {
                return Err(
                    out_of_memory("the rows of one window partition do not fit in memory").into(),
                );
            }
            let (group, after) = self.rest_of_group(&batch, batches)?;
            let group = stream::iter(std::mem::take(&mut open))
                .map(Ok)
                .chain(group)
                .boxed();
            streamed::push_group(self, task, &schema, group, &widened, output).await?;
            (batches, open_bytes) = (after, 0);
        }
        let last = (!open.is_empty())
            .then(|| concat(&schema, &open))
            .transpose()?;
        push_groups(task, &calls, last.as_slice(), &widened, output).await
    }
}

impl Window {
    /// Cuts `batches` where the group of the last row `before` them ends. The first part must be
    /// read first.
    fn rest_of_group(&self, before: &RecordBatch, batches: Batches) -> Result<(Batches, Batches)> {
        if self.groups.is_empty() {
            return Ok((batches, stream::empty().boxed()));
        }
        let encoder = KeyEncoder::new(
            before.schema_ref(),
            &self.groups.iter().map(SortKey::ascending).collect_vec(),
        )?;
        let key = Arc::new((encoder.key(before, before.num_rows() - 1)?, encoder));
        let (hand_over, after) = oneshot::channel::<Batches>();
        let group = stream::try_unfold(Some((batches, hand_over, key)), |state| async move {
            let Some((mut batches, hand_over, key)) = state else {
                return Ok(None);
            };
            let Some(batch) = batches.try_next().await? else {
                return Ok(None);
            };
            let Some(end) = key
                .1
                .encode(&batch)?
                .iter()
                .position(|other| other != key.0.row())
            else {
                return Ok(Some((batch, Some((batches, hand_over, key)))));
            };
            hand_over
                .send(
                    stream::iter([Ok(batch.slice(end, batch.num_rows() - end))])
                        .chain(batches)
                        .boxed(),
                )
                .ok();
            Ok((end > 0).then(|| (batch.slice(0, end), None)))
        });
        Ok((
            group.boxed(),
            stream::once(after).flat_map(stream::iter).flatten().boxed(),
        ))
    }
}

/// Pushes the rows of whole groups, with each call's results beside them.
async fn push_groups(
    task: &Task,
    calls: &[Arc<dyn WindowExpr>],
    groups: &[RecordBatch],
    widened: &SchemaRef,
    output: &mut Output,
) -> Result<()> {
    let Some(first) = groups.first() else {
        return Ok(());
    };
    let rows = concat(first.schema_ref(), groups)?;
    let mut columns = rows.columns().to_vec();
    for (call, field) in calls.iter().zip(&widened.fields()[rows.num_columns()..]) {
        let results: Vec<_> = groups
            .iter()
            .map(|group| call.evaluate(group))
            .try_collect()?;
        let results = arrow::compute::concat(
            &results
                .iter()
                .map(|result| result as &dyn Array)
                .collect_vec(),
        )?;
        columns.push(anabranch_core::columns::cast(&results, field.data_type())?);
    }
    let batches = slices(
        batch_of(widened, columns, rows.num_rows())?,
        task.run.settings.batch_rows,
    );
    output.push_all(stream::iter(batches).map(Ok)).await
}
