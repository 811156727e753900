//! Looks at each target for what dead runs have staged, finishes the commits that were decided, and
//! removes the rest.

use std::collections::BTreeSet;
use std::io::ErrorKind;
use std::path::Path;
use std::sync::Arc;

use anabranch_core::{Error, Monitor, Result};
use anabranch_pipeline::Diagnostic;
use anabranch_storage::Lease;

use crate::journal::{Claim, Journal};
use crate::lock::Locks;
use crate::request::CommitRequest;
use crate::sink::{Publishers, TransactionalTarget};
use crate::staging::{home_beside, prefix};
use crate::target::databases;

/// What was found at the targets.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Recovered {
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
        let Some(cause) = &self.stale else {
            return Ok(());
        };
        let Journal {
            pipeline, run_id, ..
        } = &self.journal;
        let lost = Diagnostic::new(format!(
            "an unfinished commit of `{pipeline}` was given up, because {cause}"
        ));
        Err(lost
            .help(format!(
                "run `{pipeline}` again with --run-id {run_id}, and then try this again"
            ))
            .into())
    }
}

/// Does `work` while no commit to the request's targets is under way or unfinished.
pub fn recover<T>(
    request: CommitRequest<'_>,
    work: impl FnOnce(Recovered) -> Result<T>,
) -> Result<T> {
    let _locks = request.lock()?;
    work(recover_locked(request)?)
}

pub(crate) fn recover_locked(request: CommitRequest<'_>) -> Result<Recovered> {
    let CommitRequest {
        pipeline,
        run_id,
        targets,
        publishers,
        ..
    } = request;
    let databases = databases(targets);
    let mut finished = Vec::new();
    let is_retry = |journal: &Journal| journal.run_id == run_id && journal.pipeline == pipeline;
    let destinations = || targets.iter().map(|target| &target.destination);
    let ours: BTreeSet<_> = destinations()
        .filter_map(|destination| destination.key())
        .collect();
    let is_this_run = |Finished { journal, stale }: &Finished| {
        is_retry(journal) && stale.is_none() && journal.targets().collect::<BTreeSet<_>>() == ours
    };
    let on_landing = |commit: &Finished| {
        let is_others = !is_retry(&commit.journal) && commit.stale.is_none();
        match is_others || is_this_run(commit) {
            true => request.monitor.give_receipt(&commit.journal.run_id),
            false => Ok(()),
        }
    };
    for (path, home) in
        destinations().filter_map(|destination| destination.path().zip(destination.home()))
    {
        finished.extend(settle(
            path, &home, &databases, publishers, is_retry, on_landing,
        )?);
    }
    for database in &databases {
        for (attempt, text) in database.journals()? {
            let journal = Journal::decode(&text)?;
            if journal.is_decided(&databases, is_retry(&journal))? {
                finished.push(finish(journal, &databases, publishers, on_landing)?);
            } else {
                database.remove(&attempt)?;
            }
        }
    }
    finished
        .iter()
        .try_fold(Recovered::Nothing, |recovered, commit| {
            if !is_retry(&commit.journal) {
                commit.check_is_whole()?;
            }
            Ok(recovered.max(if is_this_run(commit) {
                Recovered::ThisRun
            } else {
                Recovered::Other
            }))
        })
}

/// Does `work` while no commit to a sink's `target` is under way or unfinished.
pub fn exclusively<T>(
    target: &Path,
    publishers: &Publishers,
    work: impl FnOnce() -> Result<T>,
) -> Result<T> {
    let home = home_beside(target);
    let _lock = Locks::take([home.clone()].into_iter(), &[], &Monitor::default())?;
    settle(target, &home, &[], publishers, |_| false, |_| Ok(()))?
        .iter()
        .try_for_each(Finished::check_is_whole)?;
    work()
}

fn settle(
    target: &Path,
    home: &Path,
    databases: &[Arc<dyn TransactionalTarget>],
    publishers: &Publishers,
    is_retry: impl Fn(&Journal) -> bool,
    on_landing: impl Fn(&Finished) -> Result<()> + Copy,
) -> Result<Vec<Finished>> {
    let mut finished = Vec::new();
    for staging in Lease::existing(home, &prefix(target))? {
        match Journal::read(&staging)? {
            Some(journal) if journal.is_decided(databases, is_retry(&journal))? => {
                finished.push(finish(journal, databases, publishers, on_landing)?)
            }
            // With the target locked, only a dead run's folder can have a journal.
            Some(_) => Lease::wait_for(&staging)?
                .map(Claim::Folder)
                .iter()
                .try_for_each(Claim::remove)?,
            None => match Lease::take(&staging)?.iter().try_for_each(Lease::remove) {
                // Only its owner can clear away the rows that another user's run has staged.
                Err(Error::File { source, .. }) if source.kind() == ErrorKind::PermissionDenied => {
                }
                other => other?,
            },
        }
    }
    Ok(finished)
}

fn finish(
    journal: Journal,
    databases: &[Arc<dyn TransactionalTarget>],
    publishers: &Publishers,
    on_landing: impl Fn(&Finished) -> Result<()>,
) -> Result<Finished> {
    let claims = journal.claim(databases)?;
    let stale = journal.publish(databases, publishers, || Ok(()))?;
    let finished = Finished { journal, stale };
    on_landing(&finished)?;
    claims.iter().rev().try_for_each(Claim::remove)?;
    Ok(finished)
}
