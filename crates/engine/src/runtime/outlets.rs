//! Where a task's rows leave it: for one receiver, or for those that a router picks.

use std::sync::Arc;

use anabranch_core::Result;
use anabranch_core::batches::concat;
use anabranch_core::memory::bytes_kept_by;
use arrow::array::RecordBatch;
use parking_lot::Mutex;

use super::coalescer::PARTS_PER_BATCH;
use super::queues::{Sender, Ticket};
use super::streams::StreamWriter;
use super::{Held, Store};
use crate::exchange::Router;

/// The most that a sender keeps back.
const MAX_WAITING_BYTES: usize = 4 << 20;

/// The way to one receiver.
pub(super) enum Outlet {
    Queue(Sender),
    Stream(StreamWriter),
    Store(Arc<Store>, Arc<Mutex<Vec<Held>>>),
}

impl Outlet {
    pub async fn send(&mut self, batch: RecordBatch, ticket: &Ticket) -> Result<()> {
        match self {
            Self::Queue(sender) => sender.send(batch, ticket).await,
            Self::Stream(writer) => writer.write(&batch),
            Self::Store(store, all) => store.hold(batch).map(|held| all.lock().push(held)),
        }
    }

    pub fn close(self) -> Result<()> {
        match self {
            Self::Queue(sender) => sender.close(),
            Self::Stream(writer) => writer.close()?,
            Self::Store(..) => {}
        }
        Ok(())
    }
}

/// Sends each row to the outlet that a router picks. With many outlets it routes several batches as one,
/// so that no receiver gets slivers, and the queues' lock is taken no more often than with few.
pub(super) struct Dispatcher {
    router: Router,
    outlets: Vec<Outlet>,
    least_rows: usize,
    waiting: Vec<RecordBatch>,
    rows: usize,
    bytes: usize,
}

impl Dispatcher {
    pub fn new(router: Router, outlets: Vec<Outlet>, batch_rows: usize) -> Self {
        let makes_slivers = router.splits_batches() && outlets.len() >= PARTS_PER_BATCH;
        Self {
            least_rows: match makes_slivers {
                true => 2 * outlets.len() * batch_rows / PARTS_PER_BATCH,
                false => 0,
            },
            router,
            outlets,
            waiting: Vec::new(),
            rows: 0,
            bytes: 0,
        }
    }

    pub async fn send(&mut self, batch: RecordBatch, ticket: &Ticket) -> Result<()> {
        self.rows += batch.num_rows();
        self.bytes += bytes_kept_by(&batch);
        self.waiting.push(batch);
        if self.rows >= self.least_rows || self.bytes >= MAX_WAITING_BYTES {
            self.flush(ticket).await?;
        }
        Ok(())
    }

    pub async fn close(mut self, ticket: &Ticket) -> Result<()> {
        self.flush(ticket).await?;
        self.outlets.into_iter().try_for_each(Outlet::close)
    }

    async fn flush(&mut self, ticket: &Ticket) -> Result<()> {
        let Some(first) = self.waiting.first() else {
            return Ok(());
        };
        let all = concat(first.schema_ref(), &self.waiting)?;
        self.waiting.clear();
        self.rows = 0;
        self.bytes = 0;
        for (receiver, part) in self.router.route(all)? {
            self.outlets[receiver].send(part, ticket).await?;
        }
        Ok(())
    }
}
