//! The sending side of a task: the tree of row-wise operators below it, which ends in queues and
//! streams.

use std::sync::Arc;
use std::task::Poll;

use anabranch_core::Result;
use anabranch_core::columns::{Conformer, batch_of};
use anabranch_core::memory::{bytes_kept_by, bytes_of};
use anabranch_pipeline::Name;
use anabranch_sql::with_one_nan;
use arrow::array::RecordBatch;
use arrow::datatypes::{DataType, FieldRef, Schema, SchemaRef};
use futures::{Stream, TryStreamExt};

use super::metrics::Counter;
use super::outlets::{Dispatcher, Outlet};
use super::queues::Ticket;
use crate::operators::Transform;

/// A batch of wide rows is cut so that it has about this many bytes, also after its row operators.
const BATCH_BYTES: usize = 4 << 20;
/// Until it is known how wide those make a row, they get this many, and then so many times more.
const FIRST_ROWS: usize = 64;
const GROWTH: usize = 16;
const SAMPLE_ROWS: usize = 256;

pub struct Output {
    ticket: Ticket,
    schema: SchemaRef,
    conformer: Conformer,
    counter: Arc<Counter>,
    /// The tree, depth first.
    branches: Vec<Branch>,
    /// How many rows may go down the tree at once, however narrow they seem.
    most_rows: usize,
    /// The bytes of the widest row that the tree has lately made, on average over a batch.
    made_bytes: usize,
}

pub(super) struct Branch {
    depth: usize,
    step: Name,
    conformer: Conformer,
    action: Action,
    /// Set if the branch needs no more than so many further rows.
    wanted: Option<u64>,
    on_failure: OnFailure,
    /// Whether it makes values of no fixed width.
    may_widen: bool,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum OnFailure {
    FailsRun,
    /// The steps below keep the rows that they have got.
    EndsStream,
    HasEnded,
}

pub(super) enum Action {
    Transform(Transform, Arc<Counter>),
    Send(Outlet),
    Route(Box<Dispatcher>),
}

impl Branch {
    pub fn new(
        depth: usize,
        step: Name,
        input: SchemaRef,
        action: Action,
        wanted: Option<u64>,
        on_failure: OnFailure,
    ) -> Self {
        Self {
            depth,
            step,
            conformer: Conformer::new(input),
            action,
            wanted,
            on_failure,
            may_widen: false,
        }
    }

    /// Notes that it gives the columns of `output`.
    pub fn giving(self, output: &Schema, is_made: impl Fn(&str) -> bool) -> Self {
        let has_no_width = |column: &&FieldRef| {
            let data_type = column.data_type();
            data_type.primitive_width().is_none() && *data_type != DataType::Boolean
        };
        let mut unbounded = output.fields().iter().filter(has_no_width);
        Self {
            may_widen: unbounded.any(|column| is_made(column.name())),
            ..self
        }
    }

    /// Takes a batch, and returns what the branches below get.
    async fn accept(
        &mut self,
        batch: &RecordBatch,
        ticket: &Ticket,
    ) -> Result<Option<RecordBatch>> {
        let batch = self.conformer.conform(batch)?;
        self.wanted = self
            .wanted
            .map(|rows| rows.saturating_sub(batch.num_rows() as u64));
        match &mut self.action {
            Action::Transform(..) if self.on_failure == OnFailure::HasEnded => {}
            Action::Transform(transform, counter) => {
                counter.count_in(batch.num_rows());
                let batch = match transform(batch) {
                    Err(error)
                        if self.on_failure == OnFailure::EndsStream && error.is_of_the_rows() =>
                    {
                        self.on_failure = OnFailure::HasEnded;
                        return Ok(None);
                    }
                    other => other?,
                };
                counter.count_out(batch.num_rows());
                return Ok(Some(batch).filter(|batch| batch.num_rows() > 0));
            }
            Action::Send(outlet) => outlet.send(batch, ticket).await?,
            Action::Route(dispatcher) => dispatcher.send(batch, ticket).await?,
        }
        Ok(None)
    }
}

impl Output {
    pub(super) fn new(
        ticket: Ticket,
        schema: SchemaRef,
        counter: Arc<Counter>,
        branches: Vec<Branch>,
    ) -> Self {
        Self {
            ticket,
            conformer: Conformer::new(schema.clone()),
            schema,
            counter,
            made_bytes: 1,
            most_rows: match branches.iter().any(|branch| branch.may_widen) {
                true => FIRST_ROWS,
                false => usize::MAX,
            },
            branches,
        }
    }

    /// The columns that something downstream reads. A batch may hold others too.
    pub fn schema(&self) -> &SchemaRef {
        &self.schema
    }

    /// Whether every receiver has all the rows that it wants.
    pub(super) fn is_sated(&self) -> bool {
        self.branches.iter().all(|branch| {
            matches!(branch.action, Action::Transform(..)) || branch.wanted == Some(0)
        })
    }

    /// Counts rows that a sink has written.
    pub fn count_written(&mut self, rows: usize) {
        self.counter.count_out(rows);
    }

    /// Sends a batch down every branch, and waits while a queue is full.
    pub async fn push(&mut self, batch: RecordBatch) -> Result<()> {
        self.counter.count_out(batch.num_rows());
        let batch = self.conformer.conform(&batch)?;
        let row_bytes = row_bytes(&batch);
        let mut start = 0;
        while start < batch.num_rows() {
            let most_rows = (BATCH_BYTES / row_bytes.max(self.made_bytes)).clamp(1, self.most_rows);
            let rows = most_rows.min(batch.num_rows() - start);
            self.push_slice(&batch.slice(start, rows)).await?;
            start += rows;
        }
        // The readers run while the batch is still in the cache, and a cancelled run stops here.
        give_way().await;
        Ok(())
    }

    async fn push_slice(&mut self, batch: &RecordBatch) -> Result<()> {
        let columns = batch.columns().iter().map(with_one_nan).collect();
        let mut made_bytes = None;
        // The batch at each depth on the way to the current branch. It ends where an operator left
        // no rows.
        let mut path = vec![batch_of(&self.schema, columns, batch.num_rows())?];
        for branch in &mut self.branches {
            path.truncate(branch.depth + 1);
            if let Some(batch) = path.get(branch.depth) {
                let below = branch.accept(batch, &self.ticket).await;
                let below = below.map_err(|error| error.in_step(&branch.step))?;
                if let Some(below) = below.as_ref().filter(|_| branch.may_widen) {
                    made_bytes = made_bytes.max(Some(row_bytes(below)));
                }
                path.extend(below);
            }
        }
        self.made_bytes = made_bytes.unwrap_or(self.made_bytes);
        self.most_rows = self.most_rows.saturating_mul(GROWTH);
        Ok(())
    }

    pub async fn push_all(
        &mut self,
        batches: impl Stream<Item = Result<RecordBatch>>,
    ) -> Result<()> {
        let mut batches = std::pin::pin!(batches);
        while let Some(batch) = batches.try_next().await? {
            self.push(batch).await?;
        }
        Ok(())
    }

    /// Tells the readers that they have all rows. A task that fails never does, so nothing mistakes
    /// a part for the whole.
    pub(super) async fn finish(self) -> Result<()> {
        for branch in self.branches {
            let closed = match branch.action {
                Action::Transform(..) => Ok(()),
                Action::Send(outlet) => outlet.close(),
                Action::Route(dispatcher) => dispatcher.close(&self.ticket).await,
            };
            closed.map_err(|error| error.in_step(&branch.step))?;
        }
        self.ticket.finish();
        Ok(())
    }
}

/// About what each row takes. Unless the batch keeps much alive, its first rows stand for all.
fn row_bytes(batch: &RecordBatch) -> usize {
    let is_small = bytes_kept_by(batch) <= BATCH_BYTES;
    let rows = if is_small {
        batch.num_rows().min(SAMPLE_ROWS)
    } else {
        batch.num_rows()
    };
    (bytes_of(&batch.slice(0, rows)) / rows.max(1)).max(1)
}

/// Lets other tasks run. Tokio's `yield_now` would keep this one where no idle thread can take it,
/// for as long as its own thread is busy with, say, a row group.
async fn give_way() {
    let mut has_waited = false;
    std::future::poll_fn(|context| {
        if std::mem::replace(&mut has_waited, true) {
            return Poll::Ready(());
        }
        context.waker().wake_by_ref();
        Poll::Pending
    })
    .await;
}
