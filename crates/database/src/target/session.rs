//! The connection that holds a database's locks and its transaction.

use std::collections::BTreeSet;

use anabranch_commit::LOCK_RETRY;
use anabranch_core::Result;
use tokio_util::sync::CancellationToken;
use twox_hash::XxHash3_64;

use super::attempt::StagedAttempt;
use crate::connection::Connection;
use crate::table_name::TableName;

/// A connection, and all that ends with it.
pub(super) struct Session {
    pub connection: Box<dyn Connection>,
    pub locks: BTreeSet<u64>,
    pub own: Option<Own>,
}

/// The attempt of this process.
pub(super) struct Own {
    pub attempt: StagedAttempt,
    pub is_in_place: bool,
    /// Whether its staged rows must outlast a crash of the server.
    pub is_durable: bool,
    /// Whether its transaction has begun.
    pub is_open: bool,
    pub stop: CancellationToken,
}

pub(super) fn table_lock(table: &TableName) -> u64 {
    attempt_lock("", table)
}

/// The databases of a MySQL server share their locks, and one attempt may write to several of them.
pub(super) fn attempt_lock(id: &str, first: &TableName) -> u64 {
    XxHash3_64::oneshot(format!("{id}/{first}").as_bytes())
}

impl Session {
    pub fn try_lock(&mut self, name: u64) -> Result<bool> {
        if !self.locks.contains(&name) && self.connection.try_lock(name)? {
            self.locks.insert(name);
        }
        Ok(self.locks.contains(&name))
    }

    /// Says whether it got the lock in so many tries.
    pub fn lock(&mut self, name: u64, tries: usize) -> Result<bool> {
        for _ in 0..tries {
            if self.try_lock(name)? {
                return Ok(true);
            }
            std::thread::sleep(LOCK_RETRY);
        }
        Ok(false)
    }

    pub fn is_in_place(&self) -> bool {
        self.own.as_ref().is_some_and(|own| own.is_in_place)
    }
}
