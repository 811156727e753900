//! Runs as they are shown.

use std::collections::HashMap;

use itertools::Itertools;
use serde::Deserialize;

use super::{Queue, roster};
use crate::placement::{Verdict, Waiting, place};
use crate::store::{Bind, Tx};
use crate::{Attempt, AttemptDetail, Error, Result, Run, RunFilter, Status};

pub(super) const RUN: &str = "SELECT id, number, job, status, cause, parent, task, label, params, run_start, run_end, queued, ended, cancelling FROM runs";
const DEFAULT_LIMIT: u32 = 50;
const MAX_LIMIT: u32 = 10_000;
const SHOWN_WAITING: u32 = 200;
/// Only so many of a job's waiting runs are placed at a time. The others need the same, and come
/// after them.
const PLACED_PER_JOB: u32 = 64;

/// The head of the queue, each run with what becomes of it now.
pub(super) fn verdicts(tx: &mut Tx<'_>) -> Result<Vec<(Waiting, Verdict)>> {
    let queue: Vec<Waiting> = tx.all(
        "SELECT id, job, parent, coalesce(queued.memory, jobs.memory) AS memory, exclusive, paused, due, failed_on
         FROM (SELECT id, job, parent, memory, number, due, failed_on,
                   row_number() OVER (PARTITION BY job, parent, due > $1 ORDER BY number) AS place
               FROM runs WHERE status = 'queued') AS queued
         JOIN jobs ON name = job WHERE place <= $2 ORDER BY number",
        &[&{ tx.now }, &PLACED_PER_JOB],
    )?;
    let verdicts = if queue.is_empty() {
        Vec::new()
    } else {
        place(&queue, &roster::workers(tx)?, tx.now)
    };
    Ok(queue.into_iter().zip(verdicts).collect())
}

/// The runs that `clauses` choose, with their attempts.
fn runs(tx: &mut Tx<'_>, clauses: &str, values: &[&dyn Bind]) -> Result<Vec<Run>> {
    #[derive(Deserialize)]
    struct OfRun {
        run: String,
        #[serde(flatten)]
        attempt: Attempt,
    }
    let columns = "run, number, worker, memory, started, ended, outcome, error";
    let attempts: Vec<OfRun> = tx.all(
        &format!("SELECT {columns} FROM attempts WHERE run IN (SELECT id FROM runs {clauses}) ORDER BY number"),
        values,
    )?;
    let mut attempts = attempts
        .into_iter()
        .map(|row| (row.run, row.attempt))
        .into_group_map();
    let runs = tx
        .all::<Run>(&format!("{RUN} {clauses}"), values)?
        .into_iter();
    Ok(runs
        .map(|run| {
            Run {
                attempts: attempts.remove(&run.id).unwrap_or_default(),
                ..run
            }
            .masked()
        })
        .collect())
}

/// With its attempts, and without its reason.
pub(super) fn run_of(tx: &mut Tx<'_>, id: &str) -> Result<Run> {
    runs(tx, "WHERE id = $1", &[&id])?
        .pop()
        .ok_or_else(|| Error::Missing(format!("there is no run `{id}`")))
}

fn give_reasons(tx: &mut Tx<'_>, runs: &mut [Run]) -> Result<()> {
    let mut queued = runs
        .iter_mut()
        .filter(|run| run.status == Status::Queued)
        .peekable();
    let known = if queued.peek().is_some() {
        verdicts(tx)?
    } else {
        Vec::new()
    };
    let mut known: HashMap<_, _> = known
        .into_iter()
        .map(|(run, verdict)| (run.id, verdict))
        .collect();
    for run in queued {
        run.reason = Some(match known.remove(&run.id) {
            Some(Verdict::Starts(worker)) => format!("it is about to start on `{worker}`"),
            Some(Verdict::Waits(reason)) => reason,
            None => "earlier runs of its job go first".to_owned(),
        });
    }
    Ok(())
}

impl Queue {
    /// The run with this id.
    pub fn run(&self, id: &str) -> Result<Run> {
        self.store.read(|tx| {
            let mut run = run_of(tx, id)?;
            give_reasons(tx, std::slice::from_mut(&mut run)).map(|()| run)
        })
    }

    /// The newest runs that `filter` lets through.
    pub fn runs(&self, filter: &RunFilter) -> Result<Vec<Run>> {
        let limit = filter.limit.unwrap_or(DEFAULT_LIMIT);
        let status = filter.status.map(Status::name);
        if !(1..=MAX_LIMIT).contains(&limit) {
            return Err(Error::Invalid(format!(
                "`limit` must be from 1 to {MAX_LIMIT}"
            )));
        }
        if filter
            .before
            .is_some_and(|number| i64::try_from(number).is_err())
        {
            return Err(Error::Invalid(
                "`before` is too large to be a run's number".to_owned(),
            ));
        }
        let tests: [(&str, Option<&dyn Bind>); 5] = [
            ("parent =", filter.parent.as_ref().map(|parent| parent as _)),
            ("task =", filter.task.as_ref().map(|task| task as _)),
            ("job =", filter.job.as_ref().map(|job| job as _)),
            ("status =", status.as_ref().map(|status| status as _)),
            ("number <", filter.before.as_ref().map(|before| before as _)),
        ];
        let (tests, values): (Vec<_>, Vec<_>) = tests
            .into_iter()
            .filter_map(|(test, value)| Some((test, value?)))
            .unzip();
        let tests = tests
            .iter()
            .zip(1..)
            .map(|(test, position)| format!(" AND {test} ${position}"))
            .join("");
        let kind = if filter.parent.is_some() {
            "NOT NULL"
        } else {
            "NULL"
        };
        self.listed(
            &format!("WHERE parent IS {kind}{tests} ORDER BY number DESC LIMIT {limit}"),
            &values,
        )
    }

    /// The first of the queued runs, in their order.
    pub fn waiting(&self) -> Result<Vec<Run>> {
        self.listed(
            "WHERE status = 'queued' ORDER BY number LIMIT $1",
            &[&SHOWN_WAITING],
        )
    }

    fn listed(&self, clauses: &str, values: &[&dyn Bind]) -> Result<Vec<Run>> {
        self.store.read(|tx| {
            let mut runs = runs(tx, clauses, values)?;
            give_reasons(tx, &mut runs).map(|()| runs)
        })
    }

    /// What an attempt has left so far.
    pub fn attempt(&self, run: &str, number: u32) -> Result<AttemptDetail> {
        let sql = "SELECT text, log, graph, report FROM attempts WHERE run = $1 AND number = $2";
        let found = self.store.read(|tx| tx.one(sql, &[&run, &number]))?;
        found
            .map(AttemptDetail::masked)
            .ok_or_else(|| Error::Missing(format!("there is no attempt {number} of a run `{run}`")))
    }

    /// For each job and each of the statuses `queued` and `running`, the count of runs and the age
    /// of the oldest.
    pub(crate) fn open_runs(&self) -> Result<Vec<OpenRuns>> {
        let sql = "SELECT job, status, count(*) AS runs, NOW - min(queued) AS age FROM runs
                   WHERE status IN ('queued', 'running') GROUP BY job, status";
        self.store.read(|tx| tx.all(sql, &[]))
    }
}

#[derive(Deserialize)]
pub(crate) struct OpenRuns {
    pub job: String,
    pub status: Status,
    pub runs: u64,
    /// In milliseconds.
    pub age: i64,
}
