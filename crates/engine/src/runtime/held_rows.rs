//! Rows that wait in the store to be read any number of times, and running an operator on such rows
//! inside another's task.

use std::sync::Arc;

use anabranch_core::Result;
use anabranch_core::columns::Conformer;
use arrow::datatypes::SchemaRef;
use futures::{StreamExt, TryStreamExt, future, stream};

use super::input::Feed;
use super::output::{Action, Branch, OnFailure, Outlet};
use super::queues::Queues;
use super::{Batches, Held, Input, Output, Task};
use crate::operators::StreamOperator;

#[derive(Clone, Default)]
pub(crate) struct HeldRows(Arc<Vec<Held>>);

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
        let store = &task.run.store;
        let made = Arc::default();
        let keep = Action::Send(None, vec![Outlet::Store(store.clone(), Arc::clone(&made))]);
        let branch = Branch::new(
            0,
            task.step.clone(),
            schema.clone(),
            keep,
            None,
            OnFailure::FailsRun,
        );
        let ticket = Queues::new(store.clone(), 0).add_task();
        let mut output = Output::new(ticket, schema.clone(), Arc::default(), vec![branch]);
        operator.run(task, inputs, &mut output).await?;
        Ok(std::mem::take(&mut *made.lock()).into())
    }

    pub fn batches(&self, schema: &SchemaRef) -> Batches {
        let held = self.0.clone();
        let mut conformer = Conformer::new(schema.clone());
        stream::iter(0..held.len())
            .map(move |index| conformer.conform(&held[index].batch()?))
            .boxed()
    }

    pub fn input(&self, schema: &SchemaRef) -> Input {
        Input::new(Feed::Held(self.clone()), schema.clone(), Arc::default())
    }
}
