//! The sending side of a task: the tree of row-wise operators below it, which ends in queues and
//! streams.

use std::sync::Arc;
use std::task::Poll;

use anabranch_core::Result;
use anabranch_core::columns::{Conformer, batch_of};
use anabranch_pipeline::Name;
use anabranch_sql::with_one_nan;
use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;
use futures::{Stream, TryStreamExt};
use parking_lot::Mutex;

use super::metrics::Counter;
use super::queues::{Sender, Ticket};
use super::streams::StreamWriter;
use super::{Held, Store};
use crate::exchange::Router;
use crate::operators::Transform;

pub struct Output {
    ticket: Ticket,
    schema: SchemaRef,
    conformer: Conformer,
    counter: Arc<Counter>,
    /// The tree, depth first.
    branches: Vec<Branch>,
}

pub(super) struct Branch {
    depth: usize,
    step: Name,
    conformer: Conformer,
    action: Action,
    /// Set if the branch needs no more than so many further rows.
    wanted: Option<u64>,
    on_failure: OnFailure,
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
    /// To the outlet that the router picks, or to the only one.
    Send(Option<Box<Router>>, Vec<Outlet>),
}

/// The way to one receiver.
pub(super) enum Outlet {
    Queue(Sender),
    Stream(StreamWriter),
    Store(Arc<Store>, Arc<Mutex<Vec<Held>>>),
}

impl Outlet {
    async fn send(&mut self, batch: RecordBatch, ticket: &Ticket) -> Result<()> {
        match self {
            Self::Queue(sender) => sender.send(batch, ticket).await,
            Self::Stream(writer) => writer.write(&batch),
            Self::Store(store, all) => store.hold(batch).map(|held| all.lock().push(held)),
        }
    }

    fn close(self) -> Result<()> {
        match self {
            Self::Queue(sender) => sender.close(),
            Self::Stream(writer) => writer.close()?,
            Self::Store(..) => {}
        }
        Ok(())
    }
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
            Action::Send(Some(router), outlets) => {
                for (receiver, batch) in router.route(batch)? {
                    outlets[receiver].send(batch, ticket).await?;
                }
            }
            Action::Send(None, outlets) => outlets[0].send(batch, ticket).await?,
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
        if batch.num_rows() == 0 {
            return Ok(());
        }
        self.counter.count_out(batch.num_rows());
        let columns = self
            .conformer
            .conform(&batch)?
            .columns()
            .iter()
            .map(with_one_nan)
            .collect();
        // The batch at each depth on the way to the current branch. It ends where an operator left
        // no rows.
        let mut path = vec![batch_of(&self.schema, columns, batch.num_rows())?];
        for branch in &mut self.branches {
            path.truncate(branch.depth + 1);
            if let Some(batch) = path.get(branch.depth) {
                let below = branch.accept(batch, &self.ticket).await;
                path.extend(below.map_err(|error| error.in_step(&branch.step))?);
            }
        }
        // The readers run while the batch is still in the cache, and a cancelled run stops here.
        give_way().await;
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
    pub(super) fn finish(self) -> Result<()> {
        for branch in self.branches {
            if let Action::Send(_, outlets) = branch.action {
                outlets.into_iter().try_for_each(Outlet::close)?;
            }
        }
        self.ticket.finish();
        Ok(())
    }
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
