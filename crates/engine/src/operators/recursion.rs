//! Runs a recursive query: a small plan of its own, over and over, on the rows that it last gave.

use std::sync::Arc;

use anabranch_core::columns::{self, ORDINAL, with_column};
use anabranch_core::condition::Condition;
use anabranch_core::error::out_of_memory;
use anabranch_core::{Error, Result};
use anabranch_pipeline::Diagnostic;
use arrow::array::UInt64Array;
use arrow::datatypes::Schema;
use async_trait::async_trait;
use futures::{StreamExt, TryStreamExt};
use itertools::Itertools;

use super::StreamOperator;
use super::groups::Groups;
use super::repeats::first_rows;
use crate::plan::{Demand, Instance, Node, Work};
use crate::runtime::{HeldRows, Input, Output, Siblings, Task};

const MAX_ROUNDS: u64 = 100_000;

/// The first input has the rows of the first round. Each row's ordinal is its round.
pub(crate) struct Recursion {
    /// The plan of one round, all in one copy. Its first nodes stand for the latest rows and for the
    /// other inputs, and its last takes the new rows.
    pub nodes: Vec<Node>,
    pub instances: Vec<Instance>,
    /// Whether a row that has come before is dropped.
    pub is_distinct: bool,
}

/// Stands at an end of a round's plan, where the recursion hands rows in or takes them out.
pub(crate) struct Handover;

#[async_trait]
impl StreamOperator for Handover {
    fn describe(&self) -> String {
        "hand over the rows".to_owned()
    }

    fn demand(&self, _: &Demand, _: usize, input: &Schema) -> Demand {
        Demand::everything(input).without(ORDINAL)
    }

    async fn run(&self, _: &Task, inputs: Vec<Input>, output: &mut Output) -> Result<()> {
        output.push_all(super::only(inputs)?.batches()).await
    }
}

#[async_trait]
impl StreamOperator for Recursion {
    fn describe(&self) -> String {
        let work = self.instances.iter().map(|it| &self.nodes[it.node]);
        let work = work.filter(|node| !node.inputs.is_empty() && node.terminal.is_none());
        format!(
            "repeat until no row is new: {}",
            work.map(|node| node.work.describe()).join("; ")
        )
    }

    fn origin(&self, _: &str) -> super::ColumnOrigin {
        super::ColumnOrigin::Unknown
    }

    fn demand(&self, wanted: &Demand, position: usize, input: &Schema) -> Demand {
        match self.instances.iter().find(|it| it.node == position) {
            _ if position == 0 => Handover.demand(wanted, position, input),
            read => Demand::of(read.into_iter().flat_map(|it| columns::names(&it.output))),
        }
    }

    fn holds_rows(&self) -> bool {
        true
    }

    async fn run(&self, task: &Task, inputs: Vec<Input>, output: &mut Output) -> Result<()> {
        let schema = inputs[0].schema().clone();
        let mut fed = futures::future::try_join_all(
            inputs
                .into_iter()
                .map(|it| HeldRows::of(task, it.batches())),
        )
        .await?;
        let keys = columns::names(&schema).map(str::to_owned).collect_vec();
        let mut seen = self
            .is_distinct
            .then(|| Groups::new(&schema, &keys))
            .transpose()?;
        let mut rows_left = task.rows_wanted.unwrap_or(u64::MAX);
        for round in 0..=MAX_ROUNDS {
            let mut batches = fed[0].batches(&schema);
            let mut latest = Vec::new();
            while let Some(mut batch) = batches.try_next().await? {
                if let Some(seen) = &mut seen {
                    batch = first_rows(seen, &batch)?;
                }
                let rounds = Arc::new(UInt64Array::from_value(round, batch.num_rows()));
                rows_left = rows_left.saturating_sub(batch.num_rows() as u64);
                output
                    .push(with_column(&batch, output.schema(), ORDINAL, rounds)?)
                    .await?;
                latest.extend(
                    (batch.num_rows() > 0)
                        .then(|| task.run.store.hold(batch))
                        .transpose()?,
                );
            }
            if latest.is_empty() || rows_left == 0 {
                return Ok(());
            }
            if seen
                .as_ref()
                .is_some_and(|seen| seen.bytes() > task.run.ceiling())
            {
                return Err(
                    out_of_memory("the rows of a recursive `union` do not fit in memory").into(),
                );
            }
            fed[0] = latest.into();
            fed[0] = self.round(task, &fed).await?;
        }
        let endless = Diagnostic::new("a recursive query has not ended after 100,000 rounds");
        Err(endless
            .help("check its `where`; for a cycle in the data, write `union` without `all`")
            .into())
    }
}

impl Recursion {
    async fn round(&self, task: &Task, fed: &[HeldRows]) -> Result<HeldRows> {
        let mut results: Vec<HeldRows> = Vec::new();
        for instance in &self.instances {
            let task = Task {
                rows_wanted: instance.rows,
                condition: Arc::new(Condition::ALWAYS),
                siblings: Siblings::new(task.copy..task.copy + 1, 1),
                ..task.clone()
            };
            let node = &self.nodes[instance.node];
            results.push(match (&node.work, &instance.inputs[..]) {
                (_, []) => fed
                    .get(instance.node)
                    .cloned()
                    .ok_or_else(|| Error::Bug("a round has a source".to_owned()))?,
                (Work::Rows(operator), [(input, schema)]) => {
                    let mut transform = operator.start(&task, schema, &instance.output)?;
                    HeldRows::of(
                        &task,
                        results[*input]
                            .batches(schema)
                            .map(move |batch| transform(batch?))
                            .boxed(),
                    )
                    .await?
                }
                (Work::Stream(operator), inputs) if node.terminal.is_none() => {
                    let inputs = inputs
                        .iter()
                        .map(|(input, schema)| results[*input].input(schema));
                    HeldRows::made_by(&task, &**operator, inputs.collect(), &instance.output)
                        .await?
                }
                (_, [(input, _), ..]) => results[*input].clone(),
            });
        }
        Ok(results.pop().unwrap_or_default())
    }
}
