//! Rows that wait in the store to be read any number of times, and running an operator on such rows
//! inside another's task.

use std::sync::Arc;

use anabranch_core::Result;
use anabranch_core::columns::Conformer;
use arrow::datatypes::SchemaRef;
use futures::{StreamExt, TryStreamExt, future, stream};
use parking_lot::Mutex;

use super::input::Feed;
use super::outlets::Outlet;
use super::output::{Action, Branch, OnFailure};
use super::queues::Queues;
use super::{Batches, Held, Input, Output, Task};
use crate::operators::StreamOperator;
use crate::operators::sort::Sort;
use crate::plan::SortKey;

#[derive(Clone, Default)]
pub(crate) struct HeldRows(Arc<Vec<Held>>);

/// An output that leads into the store.
pub(crate) struct Collector {
    pub output: Output,
    rows: Arc<Mutex<Vec<Held>>>,
}

impl Collector {
    pub fn new(task: &Task, schema: &SchemaRef) -> Self {
        let store = &task.run.store;
        let rows = Arc::default();
        let keep = Action::Send(Outlet::Store(store.clone(), Arc::clone(&rows)));
        let step = task.step.clone();
        let branch = Branch::new(0, step, schema.clone(), keep, None, OnFailure::FailsRun);
        let ticket = Queues::new(store.clone(), 0).add_task();
        let output = Output::new(ticket, schema.clone(), Arc::default(), vec![branch]);
        Self { output, rows }
    }

    pub fn into_rows(self) -> HeldRows {
        std::mem::take(&mut *self.rows.lock()).into()
    }
}

impl From<Vec<Held>> for HeldRows {
    fn from(batches: Vec<Held>) -> Self {
        Self(Arc::new(batches))
    }
}

impl HeldRows {
    pub async fn of(task: &Task, batches: Batches) -> Result<Self> {
        let batches = batches.try_filter(|batch| future::ready(batch.num_rows() > 0));
        let held: Vec<_> = batches
            .map(|batch| task.run.store.hold(batch?))
            .try_collect()
            .await?;
        Ok(held.into())
    }

    /// All that `operator` gives, in the columns of `schema`.
    pub async fn made_by(
        task: &Task,
        operator: &dyn StreamOperator,
        inputs: Vec<Input>,
        schema: &SchemaRef,
    ) -> Result<Self> {
        let mut made = Collector::new(task, schema);
        operator.run(task, inputs, &mut made.output).await?;
        Ok(made.into_rows())
    }

    /// The same rows by `keys`. Ties keep their order.
    pub async fn sorted(self, task: &Task, schema: &SchemaRef, keys: Vec<SortKey>) -> Result<Self> {
        if keys.is_empty() {
            return Ok(self);
        }
        let task = Task {
            rows_wanted: None,
            ..task.clone()
        };
        let inputs = vec![self.input(schema)];
        drop(self);
        Self::made_by(&task, &Sort::by(keys), inputs, schema).await
    }

    pub fn batches(&self, schema: &SchemaRef) -> Batches {
        self.clone().into_batches(schema)
    }

    pub fn into_batches(self, schema: &SchemaRef) -> Batches {
        let held = self.0;
        let mut conformer = Conformer::new(schema.clone());
        stream::iter(0..held.len())
            .map(move |index| conformer.conform(&held[index].batch()?))
            .boxed()
    }

    pub fn input(&self, schema: &SchemaRef) -> Input {
        Input::new(Feed::Held(self.clone()), schema.clone(), Arc::default())
    }
}
