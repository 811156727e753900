//! Publishes all of a run's targets, or none.
//!
//! Each target's next content is written to a hidden staging folder beside it, or inside its database (a [`Site`]).
//! When every sink has succeeded:
//!
//! 1. The content is completed, given the `access` of what it replaces, and synced.
//! 2. A journal goes to each staging folder and site, the first target's last. That last write decides the commit, or
//!    for a site its own commit does.
//! 3. Each target is replaced by a rename, or changed by its connector (`sink`), in the file's order.
//!    Then the sources' files are archived (`moves`).
//! 4. What was staged is removed, the first target's last.
//!
//! A run begins with the `recovery` of what dead runs have left.

mod access;
mod bucket;
mod disk;
mod files;
mod folder;
mod journal;
mod lock;
mod manifest;
mod moves;
mod names;
mod recovery;
mod sink;
mod target;
mod transaction;

use std::path::Path;

use twox_hash::XxHash3_64;

pub(crate) use bucket::await_commit;
pub(crate) use folder::Folder;
pub use lock::{FolderLock, LOCK_RETRY};
pub(crate) use manifest::{FolderColumn, FolderSchema, MANIFEST, Manifest};
pub(crate) use moves::Move;
pub use recovery::exclusively;
pub(crate) use recovery::{Recovered, recover};
pub use sink::{
    Content, CursorChanges, Landing, Ledger, NeighbouringCursor, Publisher, Role, Sink, Site, Trace, Write,
};
pub use target::{Destination, Effect, Target};
pub(crate) use target::{Mode, WORK, conflicts};
pub(crate) use transaction::{Stage, Staging, Transaction};

use crate::Monitor;
use crate::error::Result;
use crate::plan::Plan;
use lock::Locks;

/// How the staging folders of `target` are named. A hash keeps that short.
fn prefix(target: &Path) -> String {
    format!(".anabranch-{:016x}-", XxHash3_64::oneshot(target.file_name().unwrap_or_default().as_encoded_bytes()))
}

fn lock(plan: &Plan, monitor: &Monitor) -> Result<Locks> {
    let homes = plan.targets.iter().filter_map(|target| target.destination.home());
    Locks::take(homes, &target::sites(&plan.targets), monitor)
}
