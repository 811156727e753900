//! Looks at each target for what dead runs have staged, finishes the commits that were decided, and removes the rest.

use std::collections::BTreeSet;
use std::io::ErrorKind;
use std::path::Path;
use std::sync::Arc;

use anabranch_pipeline::Diagnostic;

use super::journal::{Claim, Journal};
use super::lock::Locks;
use super::target::{home_beside, sites};
use super::{Site, lock, prefix};
use crate::error::{Error, Result};
use crate::lease::Lease;
use crate::plan::Plan;
use crate::{Monitor, Registry};

/// What was found at the targets.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Recovered {
    Nothing,
    /// Another run's commit, or a part of this one's, which is now finished.
    Other,
    /// An earlier attempt's commit, which is now finished, so that nothing is left to do.
    ThisRun,
}

/// A dead run's commit, taken as far as it can go.
struct Finished {
    journal: Journal,
    /// Why one of its targets was left as it is.
    stale: Option<String>,
}

impl Finished {
    fn check_is_whole(&self) -> Result<()> {
        let Some(cause) = &self.stale else { return Ok(()) };
        let Journal { pipeline, run_id, .. } = &self.journal;
        let lost = Diagnostic::new(format!("an unfinished commit of `{pipeline}` was given up, because {cause}"));
        Err(lost.help(format!("run `{pipeline}` again with --run-id {run_id}, and then try this again")).into())
    }
}

/// Does `work` while no commit to the plan's targets is under way or unfinished.
pub(crate) fn recover<T>(
    plan: &Plan,
    run_id: &str,
    registry: &Registry,
    monitor: &Monitor,
    work: impl FnOnce(Recovered) -> Result<T>,
) -> Result<T> {
    let _locks = lock(plan, monitor)?;
    work(recover_locked(plan, run_id, registry)?)
}

pub(super) fn recover_locked(plan: &Plan, run_id: &str, registry: &Registry) -> Result<Recovered> {
    let (sites, mut finished) = (sites(&plan.targets), Vec::new());
    let is_retry = |journal: &Journal| journal.run_id == run_id && journal.pipeline == plan.name;
    let destinations = || plan.targets.iter().map(|target| &target.destination);
    for (path, home) in destinations().filter_map(|destination| destination.path().zip(destination.home())) {
        finished.extend(settle(path, &home, &sites, registry, is_retry)?);
    }
    for site in &sites {
        for (attempt, text) in site.journals()? {
            let journal = Journal::decode(&text)?;
            if journal.is_decided(&sites, is_retry(&journal))? {
                finished.push(finish(journal, &sites, registry)?);
            } else {
                site.remove(&attempt)?;
            }
        }
    }
    let ours: BTreeSet<_> = destinations().filter_map(|destination| destination.key()).collect();
    finished.iter().try_fold(Recovered::Nothing, |recovered, commit| {
        let Finished { journal, stale } = commit;
        let is_ours = is_retry(journal);
        if !is_ours {
            commit.check_is_whole()?;
        }
        let is_all = is_ours && stale.is_none() && journal.targets().collect::<BTreeSet<_>>() == ours;
        Ok(recovered.max(if is_all { Recovered::ThisRun } else { Recovered::Other }))
    })
}

/// Does `work` while no commit to a sink's `target` is under way or unfinished.
pub fn exclusively<T>(target: &Path, registry: &Registry, work: impl FnOnce() -> Result<T>) -> Result<T> {
    let home = home_beside(target);
    let _lock = Locks::take([home.clone()].into_iter(), &[], &Monitor::default())?;
    settle(target, &home, &[], registry, |_| false)?.iter().try_for_each(Finished::check_is_whole)?;
    work()
}

fn settle(
    target: &Path,
    home: &Path,
    sites: &[Arc<dyn Site>],
    registry: &Registry,
    is_retry: impl Fn(&Journal) -> bool,
) -> Result<Vec<Finished>> {
    let mut finished = Vec::new();
    for staging in Lease::existing(home, &prefix(target))? {
        match Journal::read(&staging)? {
            Some(journal) if journal.is_decided(sites, is_retry(&journal))? => {
                finished.push(finish(journal, sites, registry)?)
            }
            // With the target locked, only a dead run's folder can have a journal.
            Some(_) => Lease::wait_for(&staging)?.map(Claim::Folder).iter().try_for_each(Claim::remove)?,
            None => match Lease::take(&staging)?.iter().try_for_each(Lease::remove) {
                // Only its owner can clear away the rows that another user's run has staged.
                Err(Error::File { source, .. }) if source.kind() == ErrorKind::PermissionDenied => {}
                other => other?,
            },
        }
    }
    Ok(finished)
}

fn finish(journal: Journal, sites: &[Arc<dyn Site>], registry: &Registry) -> Result<Finished> {
    let claims = journal.claim(sites)?;
    let stale = journal.publish(sites, registry, || Ok(()))?;
    claims.iter().rev().try_for_each(Claim::remove)?;
    Ok(Finished { journal, stale })
}
