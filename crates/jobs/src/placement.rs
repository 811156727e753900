//! Which worker takes which waiting run, and why the others wait.
//!
//! It follows from the state alone, so every worker comes to the same result, and claims only its
//! own part of it.

use std::collections::HashSet;
use std::time::Duration;

use bytesize::ByteSize;
use itertools::Itertools;
use serde::Deserialize;

use crate::run::WorkerHealth;
use crate::store::flag;
use crate::{Time, WorkerView};

/// For so long, later runs may take the room that a run is waiting for. Then a worker is kept for
/// it.
const PATIENCE: Duration = Duration::from_secs(10);

/// Each has a process, so a backfill must not start all of its runs at once.
const MAX_WORKFLOWS_PER_JOB: usize = 16;

/// A queued run.
#[derive(Deserialize)]
pub(crate) struct Waiting {
    pub id: String,
    pub job: String,
    /// For a task's run, that of its workflow.
    pub parent: Option<String>,
    pub memory: u64,
    #[serde(deserialize_with = "flag")]
    pub exclusive: bool,
    #[serde(deserialize_with = "flag")]
    pub paused: bool,
    pub due: Time,
    /// The worker of its last failure.
    pub failed_on: Option<String>,
}

#[derive(Debug, PartialEq)]
pub(crate) enum Verdict {
    /// On the worker of this name.
    Starts(String),
    Waits(String),
}

/// A worker that takes runs, with those that have been placed on it.
struct Room<'a> {
    worker: &'a WorkerView,
    taken: u64,
    runs: usize,
    /// The job of the run that it is kept for.
    kept_for: Option<&'a str>,
}

impl Room<'_> {
    fn free(&self) -> u64 {
        self.worker.memory.saturating_sub(self.taken)
    }

    fn fits(&self, run: &Waiting) -> bool {
        self.runs < self.worker.slots as usize && self.free() >= run.memory
    }

    /// The part of its memory that is taken, in millionths, and then its runs.
    fn load(&self) -> (u128, usize) {
        (
            u128::from(self.taken) * 1_000_000 / u128::from(self.worker.memory.max(1)),
            self.runs,
        )
    }
}

/// A verdict for each run of `queue`, which is in order.
pub(crate) fn place(queue: &[Waiting], workers: &[WorkerView], now: Time) -> Vec<Verdict> {
    let ready = workers
        .iter()
        .filter(|worker| worker.health == WorkerHealth::Ready);
    let room = |worker| Room {
        worker,
        taken: worker.reserved + worker.excess,
        runs: worker.running.len(),
        kept_for: None,
    };
    let mut rooms: Vec<_> = ready.map(|worker: &WorkerView| room(worker)).collect();
    let workflows = || workers.iter().flat_map(|worker| &worker.workflows);
    let steered: HashSet<_> = workflows().map(|run| &run.job).collect();
    let running = workers
        .iter()
        .flat_map(|worker| &worker.running)
        .filter(|run| run.parent.is_none());
    let mut started = running.chain(workflows()).map(|run| &run.job).counts();
    let mut under_way: HashSet<_> = started.keys().copied().collect();
    let verdicts = queue.iter().map(|run| {
        // A task's run is a part of a run that has started.
        let is_first = run.parent.is_none().then(|| under_way.insert(&run.job));
        let others = started.entry(&run.job).or_default();
        let verdict = match is_first {
            Some(_) if run.paused => Verdict::Waits("its job is paused".to_owned()),
            Some(false) if run.exclusive => {
                Verdict::Waits("its job's runs go one at a time, and another goes first".to_owned())
            }
            Some(_) if steered.contains(&run.job) && *others >= MAX_WORKFLOWS_PER_JOB => {
                Verdict::Waits(format!(
                    "{MAX_WORKFLOWS_PER_JOB} runs of its workflow are under way, which is the limit"
                ))
            }
            _ if run.due > now => {
                Verdict::Waits(format!("it has failed, and is tried again at {}", run.due))
            }
            _ => find_room(run, &mut rooms, now),
        };
        *others += usize::from(is_first.is_some() && matches!(verdict, Verdict::Starts(_)));
        verdict
    });
    verdicts.collect()
}

fn find_room<'a>(run: &'a Waiting, rooms: &mut [Room<'a>], now: Time) -> Verdict {
    let size = |bytes| ByteSize(bytes).display().si();
    let Some(largest) = rooms.iter().map(|room| room.worker.memory).max() else {
        return Verdict::Waits(
            "no worker is ready; `anabranch serve` or `anabranch worker` starts one".to_owned(),
        );
    };
    let mut able: Vec<_> = rooms
        .iter_mut()
        .filter(|room| room.worker.memory >= run.memory)
        .collect();
    if able.len() > 1 {
        able.retain(|room| Some(&room.worker.name) != run.failed_on.as_ref());
    }
    let kept = able
        .iter()
        .find_map(|room| Some((&room.worker.name, room.kept_for.filter(|_| room.fits(run))?)));
    let kept = kept.map(|(worker, job)| {
        format!("`{worker}` is kept for a run of `{job}`, which has waited longer")
    });
    let needs_slot = able.iter().any(|room| room.free() >= run.memory);
    let Some(most_free) = able.iter().map(|room| room.free()).max() else {
        return Verdict::Waits(format!(
            "it needs {} of memory, and the largest worker has {}",
            size(run.memory),
            size(largest)
        ));
    };

    able.retain(|room| room.kept_for.is_none());
    if let Some(room) = able
        .iter_mut()
        .filter(|room| room.fits(run))
        .min_by_key(|room| room.load())
    {
        (room.taken, room.runs) = (room.taken + run.memory, room.runs + 1);
        return Verdict::Starts(room.worker.name.clone());
    }
    // The one with the most room gets no more runs, so its room only grows.
    if let Some(room) = able
        .into_iter()
        .max_by_key(|room| room.free())
        .filter(|_| run.due + PATIENCE <= now)
    {
        room.kept_for = Some(&run.job);
    }
    Verdict::Waits(kept.unwrap_or_else(|| match needs_slot {
        true => "no worker with room for it has a free slot".to_owned(),
        false => format!(
            "it needs {} of memory, and the most that a worker has free is {}",
            size(run.memory),
            size(most_free)
        ),
    }))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::run::Holding;

    const GB: u64 = 1_000_000_000;
    const NOW: Time = Time(100_000);

    /// A worker of 4 GB and three slots, with runs of so many GB.
    fn worker(name: &str, runs: &[u64]) -> WorkerView {
        let running = runs.iter().map(|size| Holding {
            run: String::new(),
            number: 0,
            job: "old".to_owned(),
            parent: None,
            memory: size * GB,
        });
        let name = name.to_owned();
        let reserved = runs.iter().sum::<u64>() * GB;
        let running = running.collect();
        WorkerView {
            name,
            pid: 0,
            health: WorkerHealth::Ready,
            slots: 3,
            memory: 4 * GB,
            reserved,
            used: 0,
            excess: 0,
            seen: NOW,
            running,
            workflows: Vec::new(),
            draining: false,
        }
    }

    fn run(size: u64, waited: u64) -> Waiting {
        let due = NOW - Duration::from_secs(waited);
        Waiting {
            id: String::new(),
            job: "new".to_owned(),
            parent: None,
            memory: size * GB,
            exclusive: false,
            paused: false,
            due,
            failed_on: None,
        }
    }

    /// Each run's worker, or `-`.
    fn check(queue: &[Waiting], workers: &[WorkerView], expected: &str) {
        let name = |verdict| {
            if let Verdict::Starts(worker) = verdict {
                worker
            } else {
                "-".to_owned()
            }
        };
        assert_eq!(
            place(queue, workers, NOW)
                .into_iter()
                .map(name)
                .collect::<String>(),
            expected
        );
    }

    #[test]
    fn a_run_needs_a_slot_and_room() {
        check(
            &[run(2, 0), run(1, 0), run(1, 0)],
            &[worker("a", &[3])],
            "-a-",
        );
        check(&[run(1, 0)], &[worker("a", &[1, 1, 1])], "-");
        check(
            &[run(1, 0)],
            &[WorkerView {
                excess: 1,
                ..worker("a", &[3])
            }],
            "-",
        );
        check(
            &[run(1, 0)],
            &[WorkerView {
                health: WorkerHealth::Draining,
                ..worker("a", &[])
            }],
            "-",
        );
    }

    #[test]
    fn load_spreads() {
        check(
            &[run(1, 0), run(1, 0), run(1, 0), run(1, 0)],
            &[worker("a", &[2]), worker("b", &[])],
            "bbab",
        );
    }

    #[test]
    fn one_worker_is_kept_for_a_large_run_unless_none_could_ever_take_it() {
        check(
            &[run(4, 10), run(1, 0), run(1, 0)],
            &[worker("a", &[1]), worker("b", &[3])],
            "-b-",
        );
        check(&[run(5, 10), run(1, 0)], &[worker("a", &[1])], "-a");
    }

    #[test]
    fn a_failed_run_goes_elsewhere_if_it_can() {
        let failed = || Waiting {
            failed_on: Some("a".to_owned()),
            ..run(1, 0)
        };
        check(&[failed()], &[worker("a", &[]), worker("b", &[3])], "b");
        check(&[failed()], &[worker("a", &[])], "a");
    }

    #[test]
    fn exclusive_runs_keep_their_order_through_a_retry() {
        let alone = |due| Waiting {
            exclusive: true,
            due,
            ..run(1, 0)
        };
        check(&[alone(NOW), alone(NOW)], &[worker("a", &[])], "a-");
        check(
            &[alone(NOW + PATIENCE), alone(NOW)],
            &[worker("a", &[])],
            "--",
        );
    }
}
