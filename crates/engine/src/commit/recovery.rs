//! Looks beside a target for staging folders whose owner has died, finishes the commits that were decided, and
//! removes the rest.

use std::path::Path;

use anabranch_pipeline::Diagnostic;

use super::journal::Journal;
use super::lock::Lock;
use super::{disk, lock, prefix};
use crate::Registry;
use crate::error::Result;
use crate::lease::Lease;
use crate::plan::Plan;

/// What was found beside the targets.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Recovered {
    Nothing,
    /// Another run's commit, which is now finished.
    OtherRun,
    /// An earlier attempt's commit, which is now finished, so that nothing is left to do.
    ThisRun,
}

pub(crate) fn recover(plan: &Plan, run_id: &str, registry: &Registry) -> Result<Recovered> {
    let _locks = lock(plan)?;
    recover_locked(plan, run_id, registry)
}

pub(super) fn recover_locked(plan: &Plan, run_id: &str, registry: &Registry) -> Result<Recovered> {
    let mut recovered = Recovered::Nothing;
    let targets = || plan.targets.iter().filter_map(|target| target.destination.path());
    for target in targets().filter(|target| disk::parent(target).is_dir()) {
        for journal in settle(target, registry)? {
            let is_ours = journal.run_id == run_id && journal.pipeline == plan.name;
            let has_same_targets = journal.entries.iter().map(|entry| entry.target.as_path()).eq(targets());
            recovered =
                recovered.max(if is_ours && has_same_targets { Recovered::ThisRun } else { Recovered::OtherRun });
        }
    }
    Ok(recovered)
}

/// Does `work` while no commit to `target` is under way or unfinished.
pub fn exclusively<T>(target: &Path, registry: &Registry, work: impl FnOnce() -> Result<T>) -> Result<T> {
    let _lock = Lock::all([disk::parent(target)].into_iter())?;
    settle(target, registry)?;
    work()
}

/// Returns the commits that it has finished.
fn settle(target: &Path, registry: &Registry) -> Result<Vec<Journal>> {
    let mut finished = Vec::new();
    for staging in Lease::existing(disk::parent(target), &prefix(target))? {
        let lease = Lease::take(&staging)?;
        let Some(journal) = Journal::read(&staging)?.filter(Journal::is_decided) else {
            lease.iter().try_for_each(Lease::remove)?;
            continue;
        };
        drop(lease);
        finish(&journal, registry)?;
        finished.push(journal);
    }
    Ok(finished)
}

fn finish(journal: &Journal, registry: &Registry) -> Result<()> {
    let mut leases = Vec::new();
    // The owner may still be dying, or another run finishing the commit. Neither waits for anything.
    for entry in &journal.entries {
        leases.extend(Lease::wait_for(&entry.staging)?);
    }
    let stale = journal.publish(registry, || Ok(()))?;
    leases.iter().rev().try_for_each(Lease::remove)?;
    let Some(cause) = stale else { return Ok(()) };
    let Journal { pipeline, run_id, .. } = journal;
    let lost = Diagnostic::new(format!("an unfinished commit of `{pipeline}` was given up, because {cause}"));
    Err(lost.help(format!("run `{pipeline}` again with --run-id {run_id}, and then try this again")).into())
}
