//! Sends one copy's rows to the database. A thread converts and encodes them, while the pipeline
//! makes the next.

use std::sync::Arc;

use anabranch_core::columns::{batch_of, column, schema_of};
use anabranch_core::threads::thread_refused;
use anabranch_core::{Error, Result};
use anabranch_engine::operators::{StreamOperator, only};
use anabranch_engine::plan::Demand;
use anabranch_engine::runtime::{Input, Output, Task};
use arrow::array::{AsArray, RecordBatch};
use arrow::datatypes::Schema;
use async_trait::async_trait;
use futures::TryStreamExt;
use tokio::sync::{mpsc, oneshot};

use crate::column::Column;
use crate::target::{DELETES, Database, Load};

const BATCHES_AHEAD: usize = 4;

#[derive(Clone)]
pub(super) struct SendRows {
    pub name: String,
    pub database: Arc<Database>,
    pub load: Arc<Load>,
    /// The input's name for each of the staged columns.
    pub sources: Arc<[String]>,
}

#[async_trait]
impl StreamOperator for SendRows {
    fn describe(&self) -> String {
        format!(
            "write {} ({})",
            self.name,
            format!("{:?}", self.load.mode).to_lowercase()
        )
    }

    fn demand(&self, _: &Demand, _: usize, input: &Schema) -> Demand {
        Demand::everything(input).and(&*self.sources)
    }

    async fn run(&self, task: &Task, inputs: Vec<Input>, output: &mut Output) -> Result<()> {
        if task.has_landed(self.load.number, &self.name) {
            return Ok(());
        }
        let (sender, receiver) = mpsc::channel(BATCHES_AHEAD);
        let (report, outcome) = oneshot::channel();
        let own = self.clone();
        let task = task.clone();
        std::thread::Builder::new()
            .spawn(move || report.send(own.send(&task, receiver)))
            .map_err(thread_refused)?;
        let mut batches = only(inputs)?.batches();
        loop {
            let next = tokio::select! {
                next = batches.try_next() => next?,
                () = sender.closed() => break,
            };
            let is_last = next.is_none();
            next.iter()
                .for_each(|batch| output.count_written(batch.num_rows()));
            if sender.send(next).await.is_err() || is_last {
                break;
            }
        }
        outcome
            .await
            .map_err(|_| Error::Bug("a writer has vanished".to_owned()))?
    }
}

impl SendRows {
    /// `None` follows the last batch. Without it, the rows are not all there.
    fn send(&self, task: &Task, mut receiver: mpsc::Receiver<Option<RecordBatch>>) -> Result<()> {
        let columns = self.load.sent_columns();
        let schema = schema_of(columns.iter().map(Column::field));
        let fit = |batch: RecordBatch| {
            let values = columns
                .iter()
                .zip(&*self.sources)
                .map(|(target, source)| target.fit(column(&batch, source)?));
            let batch = batch_of(&schema, values.collect::<Result<_>>()?, batch.num_rows())?;
            check_nulls(&columns, &batch).map(|()| batch)
        };
        let batches =
            std::iter::from_fn(|| receiver.blocking_recv().ok_or(Error::Cancelled).transpose());
        self.database.send(
            &self.load,
            task.attempt(),
            &task.run.stop,
            &mut batches.map(|batch| fit(batch?)),
        )
    }
}

/// Refuses a null that the database would replace. The values of a row that only deletes are not
/// written.
fn check_nulls(columns: &[Column], batch: &RecordBatch) -> Result<()> {
    let deletes = batch
        .column_by_name(DELETES)
        .and_then(|flags| flags.as_boolean_opt());
    let is_written = |row| deletes.is_none_or(|deletes| !deletes.value(row));
    for (column, values) in columns
        .iter()
        .zip(batch.columns())
        .filter(|(column, _)| column.replaces_null)
    {
        if values.null_count() > 0
            && (0..values.len()).any(|row| values.is_null(row) && is_written(row))
        {
            return Err(column.refusal("null"));
        }
    }
    Ok(())
}
