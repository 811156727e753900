//! Operators at the end of a branch that write no target.

use anabranch_core::Result;
use std::sync::atomic::{AtomicBool, Ordering};

use anabranch_core::columns::{self, Conformer, column, describe_row};
use anabranch_core::names::is_hidden;
use anabranch_core::wording::counted;
use anabranch_formats::rows_as_text;
use anabranch_pipeline::Diagnostic;
use arrow::array::{AsArray, RecordBatch};
use arrow::datatypes::{Schema, SchemaRef};
use async_trait::async_trait;
use futures::TryStreamExt;
use indexmap::IndexMap;
use itertools::Itertools;
use parking_lot::Mutex;

use super::{StreamOperator, collect, only};
use crate::plan::Demand;
use crate::runtime::{Held, Input, Output, Run, Task};

/// Warns of rows that go to an output which no step reads.
pub(crate) struct CountUnread {
    pub output: String,
}

#[async_trait]
impl StreamOperator for CountUnread {
    fn describe(&self) -> String {
        format!("count the unread rows of {}", self.output)
    }

    fn demand(&self, _: &Demand, _: usize, _: &Schema) -> Demand {
        Demand::default()
    }

    async fn run(&self, task: &Task, inputs: Vec<Input>, _: &mut Output) -> Result<()> {
        let rows = only(inputs)?
            .batches()
            .try_fold(0, async |rows, batch| Ok(rows + batch.num_rows() as u64))
            .await?;
        if rows > 0 {
            let output = format!("{}.{}", task.step.value, self.output);
            let warning = Diagnostic::new(format!(
                "{} went to `{output}`, which no step reads",
                counted(rows, "row")
            ));
            task.warn(warning.help(format!("to keep them, add a `write` with `from: {output}`")));
        }
        Ok(())
    }
}

/// Fails the run, or warns, if any row comes. The rows are those that failed a `check`.
pub struct Audit {
    /// The column that lists the rules which a row failed.
    pub failed: String,
    /// The columns that a message shows.
    pub shown: Vec<String>,
    pub is_fatal: bool,
    /// What a row is called.
    pub subject: &'static str,
}

#[async_trait]
impl StreamOperator for Audit {
    fn describe(&self) -> String {
        format!(
            "{} if a rule has failed",
            if self.is_fatal { "fail" } else { "warn" }
        )
    }

    fn demand(&self, _: &Demand, _: usize, _: &Schema) -> Demand {
        Demand::of(&self.shown).and([&self.failed]).ordered()
    }

    async fn run(&self, task: &Task, inputs: Vec<Input>, _: &mut Output) -> Result<()> {
        // By rule, how many rows failed it, and the first of them.
        let mut failures: IndexMap<String, (u64, String)> = IndexMap::new();
        let mut batches = only(inputs)?.batches();
        while let Some(batch) = batches.try_next().await? {
            for (row, rules) in column(&batch, &self.failed)?
                .as_string_view()
                .iter()
                .enumerate()
            {
                let rules = rules.unwrap_or_default().split(',');
                if self.is_fatal {
                    let rules = rules.format("`, `");
                    let values = describe_row(&batch, &self.shown, row)?;
                    return Err(Diagnostic::new(format!(
                        "{} failed `{rules}`: {values}",
                        self.subject
                    ))
                    .into());
                }
                for rule in rules {
                    match failures.get_mut(rule) {
                        Some((rows, _)) => *rows += 1,
                        None => drop(failures.insert(
                            rule.to_owned(),
                            (1, describe_row(&batch, &self.shown, row)?),
                        )),
                    }
                }
            }
        }
        for (rule, (rows, first)) in failures {
            let step = &task.step.value;
            task.warn(Diagnostic::new(format!(
                "step `{step}`: {} failed `{rule}`; the first: {first}",
                counted(rows, "row")
            )));
        }
        Ok(())
    }
}

/// Takes all rows of a step that acts on the outside world, so that it runs even if nothing reads it.
pub struct Drain;

#[async_trait]
impl StreamOperator for Drain {
    fn describe(&self) -> String {
        "wait for every call".to_owned()
    }

    fn demand(&self, _: &Demand, _: usize, _: &Schema) -> Demand {
        Demand::default()
    }

    async fn run(&self, _: &Task, inputs: Vec<Input>, _: &mut Output) -> Result<()> {
        only(inputs)?.batches().try_for_each(async |_| Ok(())).await
    }
}

/// Prints its rows, which are few.
pub struct Log;

#[async_trait]
impl StreamOperator for Log {
    fn describe(&self) -> String {
        "print the rows".to_owned()
    }

    fn demand(&self, _: &Demand, _: usize, input: &Schema) -> Demand {
        Demand::everything(input)
    }

    async fn run(&self, task: &Task, inputs: Vec<Input>, _: &mut Output) -> Result<()> {
        let rows = collect(only(inputs)?).await?;
        let schema = columns::retain(rows.schema_ref(), |name| !is_hidden(name));
        let table = rows_as_text(&schema, &[Conformer::new(schema.clone()).conform(&rows)?])?;
        task.run
            .metrics
            .logs
            .lock()
            .push((task.step.value.clone(), table.to_string()));
        Ok(())
    }
}

/// Keeps the rows of a preview. They are handed over only once the run has succeeded.
pub struct Deliver {
    limit: Option<u64>,
    rows: Mutex<(SchemaRef, Vec<Held>)>,
    is_ordered: AtomicBool,
}

impl Deliver {
    pub fn new(limit: Option<u64>) -> Self {
        Self {
            limit,
            rows: Mutex::new((Schema::empty().into(), Vec::new())),
            is_ordered: AtomicBool::new(false),
        }
    }

    /// Starts afresh, for rows of `schema`.
    pub fn expect(&self, schema: SchemaRef, is_ordered: bool) {
        *self.rows.lock() = (schema, Vec::new());
        self.is_ordered.store(is_ordered, Ordering::Relaxed);
    }

    /// Whether the rows have the same order in every run.
    pub fn is_ordered(&self) -> bool {
        self.is_ordered.load(Ordering::Relaxed)
    }

    pub fn keep(&self, run: &Run, batch: RecordBatch) -> Result<()> {
        let held = run.store.hold(batch)?;
        self.rows.lock().1.push(held);
        Ok(())
    }

    pub fn take(&self) -> (SchemaRef, Vec<Held>) {
        let (schema, rows) = &mut *self.rows.lock();
        (schema.clone(), std::mem::take(rows))
    }
}

#[async_trait]
impl StreamOperator for Deliver {
    fn describe(&self) -> String {
        "show the rows".to_owned()
    }

    fn demand(&self, _: &Demand, _: usize, input: &Schema) -> Demand {
        Demand {
            rows: self.limit,
            ..Demand::everything(input)
        }
    }

    async fn run(&self, task: &Task, inputs: Vec<Input>, _: &mut Output) -> Result<()> {
        let mut conformer = Conformer::new(self.rows.lock().0.clone());
        let mut batches = only(inputs)?.batches();
        let mut left = self.limit.unwrap_or(u64::MAX);
        while left > 0 {
            let Some(batch) = batches.try_next().await? else {
                return Ok(());
            };
            let batch = batch.slice(0, left.min(batch.num_rows() as u64) as usize);
            left -= batch.num_rows() as u64;
            self.keep(&task.run, conformer.conform(&batch)?)?;
        }
        task.run.satisfied.notify_one();
        Ok(())
    }
}
