//! A caller's hold on a running job.

use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use tokio_util::sync::CancellationToken;

use crate::error::{BoxError, Error, Result};
use crate::exports::Export;

type Fence = dyn Fn() -> Result<(), BoxError> + Send + Sync;

/// Keeps the record of which runs have landed, outside their targets. The calls are made under the
/// targets' locks.
pub trait Receipts: Send + Sync {
    /// All of a run's commit has landed: this job's, or one of a dead run's that this job has finished.
    /// Until this call succeeds the commit stays unfinished, so that a retry calls it again and does
    /// not run anew.
    fn note(&self, run_id: &str) -> Result<()>;

    /// Whether this job's run has landed.
    fn has_landed(&self) -> Result<bool>;

    /// What this job hands to its workflow. The call comes before the commit, so that a run which has
    /// landed always has its values.
    fn keep(&self, _exports: Vec<Export>) -> Result<()> {
        Ok(())
    }
}

/// Lets other threads watch a job and stop it.
#[derive(Default)]
pub struct Monitor {
    cancellation: CancellationToken,
    rows_read: AtomicU64,
    fence: Option<Box<Fence>>,
    receipts: Option<Arc<dyn Receipts>>,
}

impl Monitor {
    /// A monitor that calls `fence` before each lasting step of a commit. An error stops the commit
    /// there.
    pub fn with_fence(fence: impl Fn() -> Result<(), BoxError> + Send + Sync + 'static) -> Self {
        Self {
            fence: Some(Box::new(fence)),
            ..Self::default()
        }
    }

    /// Has `token` cancel the job too.
    #[must_use]
    pub fn under(self, token: &CancellationToken) -> Self {
        Self {
            cancellation: token.child_token(),
            ..self
        }
    }

    #[must_use]
    pub fn with_receipts(self, receipts: Option<Arc<dyn Receipts>>) -> Self {
        Self { receipts, ..self }
    }

    pub fn give_receipt(&self, run_id: &str) -> Result<()> {
        self.receipts
            .as_ref()
            .map_or(Ok(()), |receipts| receipts.note(run_id))
    }

    pub fn hand_over(&self, exports: Vec<Export>) -> Result<()> {
        self.receipts
            .as_ref()
            .map_or(Ok(()), |receipts| receipts.keep(exports))
    }

    /// Whether a receipt says that this job's run has landed.
    pub fn has_landed(&self) -> Result<bool> {
        self.receipts
            .as_ref()
            .map_or(Ok(false), |receipts| receipts.has_landed())
    }

    /// Makes the job fail soon and change nothing, unless its commit is decided: then that is
    /// finished.
    pub fn cancel(&self) {
        self.cancellation.cancel();
    }

    /// The rows that the sources have given so far.
    pub fn rows_read(&self) -> u64 {
        self.rows_read.load(Relaxed)
    }

    pub fn count_rows(&self, rows: usize) {
        self.rows_read.fetch_add(rows as u64, Relaxed);
    }

    pub fn is_cancelled(&self) -> bool {
        self.cancellation.is_cancelled()
    }

    pub async fn cancelled(&self) {
        self.cancellation.cancelled().await;
    }

    /// A token that is cancelled with the job, and can be on its own.
    pub fn token(&self) -> CancellationToken {
        self.cancellation.child_token()
    }

    fn check_is_wanted(&self) -> Result<()> {
        if self.is_cancelled() {
            Err(Error::Cancelled)
        } else {
            Ok(())
        }
    }

    /// Calls `attempt` after each `pause` until it gives something, unless the job is cancelled
    /// first.
    pub fn wait_for<T>(
        &self,
        pause: Duration,
        mut attempt: impl FnMut() -> Result<Option<T>>,
    ) -> Result<T> {
        loop {
            if let Some(got) = attempt()? {
                return Ok(got);
            }
            self.check_is_wanted()?;
            std::thread::sleep(pause);
        }
    }

    pub fn check_fence(&self) -> Result<()> {
        self.fence.as_ref().map_or(Ok(()), |fence| {
            fence().map_err(|error| Error::user(error.to_string()))
        })
    }

    /// Whether a commit that is not yet decided may go on.
    pub fn proceed(&self) -> Result<()> {
        self.check_is_wanted().and_then(|()| self.check_fence())
    }
}
