//! The workers. A worker's heartbeat is the lease of all of its attempts.

use std::time::Duration;

use itertools::Itertools;
use serde::Deserialize;

use super::{AttemptId, News, Queue, attempts};
use crate::run::{Holding, WorkerHealth};
use crate::store::{Tx, flag};
use crate::{Ending, Error, Outcome, Result, WorkerView};

pub(crate) const HEARTBEAT: Duration = Duration::from_secs(1);
/// A worker that has been silent for so long gets no run, and another may take its name.
pub(crate) const SILENCE: Duration = Duration::from_secs(3);
/// One that has been for so long loses its runs.
const LEASE: Duration = Duration::from_secs(10);

/// A worker, from when it joins until it leaves or is given up.
pub(crate) struct Member {
    pub id: String,
    pub name: String,
    pub slots: u32,
    pub memory: u64,
}

/// What a worker says of itself.
pub(crate) struct Load {
    pub used: u64,
    pub excess: u64,
    pub is_draining: bool,
}

/// An attempt that a worker holds.
#[derive(Deserialize)]
pub(crate) struct Held {
    #[serde(flatten)]
    pub id: AttemptId,
    #[serde(deserialize_with = "flag")]
    pub cancelling: bool,
}

pub(super) fn workers(tx: &mut Tx<'_>) -> Result<Vec<WorkerView>> {
    #[derive(Deserialize)]
    struct OnWorker {
        worker: String,
        #[serde(deserialize_with = "flag")]
        is_workflow: bool,
        #[serde(flatten)]
        run: Holding,
    }
    let sql = "SELECT worker, is_workflow, run, runs.number, job, parent, attempts.memory
               FROM attempts JOIN runs ON id = run WHERE holder IS NOT NULL";
    let mut running = tx
        .all::<OnWorker>(sql, &[])?
        .into_iter()
        .map(|row| ((row.worker, row.is_workflow), row.run))
        .into_group_map();
    let workers = tx.all::<WorkerView>(
        "SELECT name, pid, slots, memory, used, excess, draining, seen FROM workers",
        &[],
    )?;
    let workers = workers.into_iter().map(|worker| {
        let [running, workflows] = [false, true].map(|is_workflow| {
            running
                .remove(&(worker.name.clone(), is_workflow))
                .unwrap_or_default()
        });
        let health = if worker.seen + SILENCE < tx.now {
            WorkerHealth::Silent
        } else if worker.draining {
            WorkerHealth::Draining
        } else {
            WorkerHealth::Ready
        };
        WorkerView {
            health,
            reserved: running.iter().map(|run| run.memory).sum(),
            running,
            workflows,
            ..worker
        }
    });
    Ok(workers.sorted_by(|a, b| a.name.cmp(&b.name)).collect())
}

fn held_by(tx: &mut Tx<'_>, id: &str) -> Result<Vec<Held>> {
    tx.all("SELECT run, attempts.number, cancelling FROM attempts JOIN runs ON id = run WHERE holder = $1", &[&id])
}

fn lose(tx: &mut Tx<'_>, attempt: &AttemptId, cause: &str) -> Result<()> {
    attempts::end(
        tx,
        attempt,
        &Ending::new(Outcome::Lost, format!("its worker {cause}")),
    )
}

fn dismiss(tx: &mut Tx<'_>, id: &str, cause: &str) -> Result<()> {
    held_by(tx, id)?
        .iter()
        .try_for_each(|attempt| lose(tx, &attempt.id, cause))?;
    tx.execute("DELETE FROM workers WHERE id = $1", &[&id])
}

impl Queue {
    /// The workers that have joined, and have neither left nor been given up.
    pub fn workers(&self) -> Result<Vec<WorkerView>> {
        self.store.read(workers)
    }

    pub(crate) fn join(&self, member: &Member) -> Result<()> {
        self.store.write(|tx| {
            let sql = "SELECT id FROM workers WHERE name = $1 AND (seen < $2 OR id = $3)";
            if let Some(old) = tx.value::<String>(sql, &[&member.name, &(tx.now - SILENCE), &member.id])? {
                dismiss(tx, &old, "was started again")?;
            }
            let joined = tx.value::<String>(
                "INSERT INTO workers (id, name, pid, slots, memory, seen) VALUES ($1, $2, $3, $4, $5, NOW)
                 ON CONFLICT DO NOTHING RETURNING id",
                &[&member.id, &member.name, &std::process::id(), &member.slots, &member.memory],
            )?;
            joined.map(drop).ok_or_else(|| Error::Conflict(format!("another worker is called `{}`", member.name)))
        })
    }

    /// Renews the lease, and records the `news` of each attempt that the worker knows of. Returns
    /// those that it holds, or `None` if it has been given up.
    pub(crate) fn heartbeat(
        &self,
        member: &Member,
        load: &Load,
        news: &[(&AttemptId, &News)],
    ) -> Result<Option<Vec<Held>>> {
        self.store.write(|tx| {
            let sql = "UPDATE workers SET seen = NOW, used = $2, excess = $3, draining = $4 WHERE id = $1 RETURNING id";
            if tx.value::<String>(sql, &[&member.id, &load.used, &load.excess, &load.is_draining])?.is_none() {
                return Ok(None);
            }
            news.iter().try_for_each(|(id, news)| attempts::record(tx, id, news))?;
            let is_known = |attempt: &Held| news.iter().any(|(id, _)| **id == attempt.id);
            let (known, unknown): (Vec<_>, Vec<_>) = held_by(tx, &member.id)?.into_iter().partition(is_known);
            unknown
                .iter()
                .try_for_each(|attempt| lose(tx, &attempt.id, "lost its connection as it claimed the run"))?;
            Ok(Some(known))
        })
    }

    pub(crate) fn leave(&self, member: &Member) -> Result<()> {
        self.store.write(|tx| dismiss(tx, &member.id, "has left"))
    }

    /// Gives up the workers whose lease has ended, if the caller `may_judge`, and returns their
    /// names.
    pub(crate) fn dismiss_dead(&self, may_judge: impl FnOnce() -> bool) -> Result<Vec<String>> {
        #[derive(Deserialize)]
        struct Dead {
            id: String,
            name: String,
        }
        self.store.write(|tx| {
            if !may_judge() {
                return Ok(Vec::new());
            }
            let dead: Vec<Dead> = tx.all(
                "SELECT id, name FROM workers WHERE seen < $1",
                &[&(tx.now - LEASE)],
            )?;
            let cause = format!("was silent for {} seconds", LEASE.as_secs());
            dead.into_iter()
                .map(|worker| dismiss(tx, &worker.id, &cause).map(|()| worker.name))
                .collect()
        })
    }
}
