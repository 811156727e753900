//! The memory pool of DataFusion's operators within one task.
//!
//! A refusal means two things there: "spill now" to an operator that is filling its table, and
//! failure to one that is sorting, merging or giving out its rows. DataFusion's own pools refuse
//! both, and so fail under small limits. This one holds only the first kind to the task's share.

use std::collections::HashMap;
use std::fmt;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use datafusion::common::{Result, resources_err};
use datafusion::execution::memory_pool::{MemoryPool, MemoryReservation};
use parking_lot::Mutex;

#[derive(Debug)]
pub(super) struct Pool {
    share: usize,
    /// What nothing may go beyond.
    ceiling: usize,
    /// The bytes that each operator holds, by its id.
    held: Mutex<HashMap<usize, usize>>,
    is_fed: AtomicBool,
}

impl Pool {
    pub fn new(share: usize, ceiling: usize) -> Self {
        Self {
            share,
            ceiling,
            held: Mutex::default(),
            is_fed: AtomicBool::new(false),
        }
    }

    /// Notes that an input has given a batch, or else has ended.
    pub fn set_fed(&self, is_fed: bool) {
        self.is_fed.store(is_fed, Relaxed);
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

    fn grow(&self, reservation: &MemoryReservation, bytes: usize) {
        *self
            .held
            .lock()
            .entry(reservation.consumer().id())
            .or_default() += bytes;
    }

    fn shrink(&self, reservation: &MemoryReservation, bytes: usize) {
        *self
            .held
            .lock()
            .entry(reservation.consumer().id())
            .or_default() -= bytes;
    }

    fn try_grow(&self, reservation: &MemoryReservation, bytes: usize) -> Result<()> {
        let operator = reservation.consumer();
        let mut held = self.held.lock();
        let wanted = held.values().sum::<usize>() + bytes;
        let its_own = held.entry(operator.id()).or_default();
        // An operator that sorts or merges has several reservations, and one that fills its table
        // has only this.
        let is_filling =
            self.is_fed.load(Relaxed) && operator.can_spill() && *its_own == reservation.size();
        let is_worth_spilling = is_filling && *its_own >= self.share / 4;
        if wanted
            > if is_worth_spilling {
                self.share
            } else {
                self.ceiling
            }
        {
            return resources_err!("{} cannot have {bytes} more bytes", operator.name());
        }
        *its_own += bytes;
        Ok(())
    }

    fn reserved(&self) -> usize {
        self.held.lock().values().sum()
    }
}
