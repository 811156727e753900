//! The memory pool of DataFusion's operators within one task.
//!
//! A refusal means two things there: "spill now" to an operator that is filling its table, and failure to one that is
//! in the middle of spilling and needs room to sort. DataFusion's own pools refuse both, and so fail under small limits.
//! This one refuses at the task's share only an operator that has something worth spilling.

use std::fmt;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use datafusion::common::{Result, resources_err};
use datafusion::execution::memory_pool::{MemoryPool, MemoryReservation};

#[derive(Debug)]
pub(super) struct Pool {
    share: usize,
    /// What nothing may go beyond.
    ceiling: usize,
    used: AtomicUsize,
}

impl Pool {
    pub fn new(share: usize, ceiling: usize) -> Self {
        Self { share, ceiling, used: AtomicUsize::new(0) }
    }
}

impl fmt::Display for Pool {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())
    }
}

impl MemoryPool for Pool {
    fn name(&self) -> &str {
        "task"
    }

    fn grow(&self, _: &MemoryReservation, bytes: usize) {
        self.used.fetch_add(bytes, Relaxed);
    }

    fn shrink(&self, _: &MemoryReservation, bytes: usize) {
        self.used.fetch_sub(bytes, Relaxed);
    }

    fn try_grow(&self, reservation: &MemoryReservation, bytes: usize) -> Result<()> {
        let should_spill = reservation.consumer().can_spill() && reservation.size() >= self.share / 4;
        let limit = if should_spill { self.share } else { self.ceiling };
        match self.used.fetch_update(Relaxed, Relaxed, |used| Some(used + bytes).filter(|used| *used <= limit)) {
            Ok(_) => Ok(()),
            Err(_) => resources_err!("{} cannot have {bytes} more bytes", reservation.consumer().name()),
        }
    }

    fn reserved(&self) -> usize {
        self.used.load(Relaxed)
    }
}
