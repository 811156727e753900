//! Turns the ticks of schedules into runs. A job's next tick moves on in the same transaction, so
//! each fires once.

use std::collections::BTreeMap;

use serde::Deserialize;

use super::Queue;
use super::runs::{enqueue, id_for, room_for};
use crate::store::{Tx, embedded};
use crate::{JobSpec, Missed, Result, Time};

/// The most runs that one job gets in one transaction.
const BATCH: usize = 200;
const DUE: &str =
    "SELECT spec, last_tick, next_tick FROM jobs WHERE next_tick <= $1 AND paused = 0";

#[derive(Deserialize)]
struct Due {
    #[serde(deserialize_with = "embedded")]
    spec: JobSpec,
    last_tick: Time,
    next_tick: Time,
}

/// The run of the last tick, while it has had no attempt.
#[derive(Deserialize)]
struct Unstarted {
    id: String,
    run_start: Time,
}

impl Queue {
    pub(crate) fn fire_ticks(&self) -> Result<()> {
        let due = |tx: &mut Tx<'_>| tx.all::<Due>(DUE, &[&{ tx.now }]);
        if self.store.read(due)?.is_empty() {
            return Ok(());
        }
        self.store
            .write(|tx| due(tx)?.into_iter().try_for_each(|job| fire(tx, job)))
    }
}

fn fire(
    tx: &mut Tx<'_>,
    Due {
        spec,
        last_tick,
        next_tick,
    }: Due,
) -> Result<()> {
    let (Some(schedule), now, job) = (spec.schedule()?, tx.now, spec.name.as_str()) else {
        return Ok(());
    };
    let latest = schedule.latest(now).unwrap_or(next_tick).max(next_tick);
    let mut intervals = match spec.missed {
        Missed::Each => {
            let all = std::iter::once((last_tick, next_tick)).chain(schedule.intervals(next_tick));
            all.take_while(|(_, end)| *end <= now).take(BATCH).collect()
        }
        Missed::Skip if latest > next_tick => vec![(
            schedule.latest(Time(latest.0 - 1)).unwrap_or(last_tick),
            latest,
        )],
        Missed::Merge | Missed::Skip => vec![(last_tick, latest)],
    };
    let waiting: Option<Unstarted> = tx.one(
        "SELECT id, run_start FROM runs WHERE job = $1 AND status = 'queued' AND cause = 'schedule' AND attempts = 0 AND run_end = $2",
        &[&job, &last_tick],
    )?;
    match (waiting, &intervals[..]) {
        (Some(waiting), &[(start, end)]) if spec.missed != Missed::Each => {
            let start = if spec.missed == Missed::Skip {
                start
            } else {
                waiting.run_start
            };
            let id = id_for(tx, &spec, (start, end))?;
            tx.execute(
                "UPDATE runs SET id = $2, run_start = $3, run_end = $4 WHERE id = $1",
                &[&waiting.id, &id, &start, &end],
            )?;
        }
        _ => {
            // The rest stay due until there is room.
            intervals.truncate(room_for(tx, job)?);
            for &interval in &intervals {
                let id = id_for(tx, &spec, interval)?;
                enqueue(tx, id, job, "schedule", &BTreeMap::new(), interval)?;
            }
        }
    }
    let Some((_, end)) = intervals.last() else {
        return Ok(());
    };
    tx.execute(
        "UPDATE jobs SET last_tick = $2, next_tick = $3 WHERE name = $1",
        &[&job, end, &schedule.after(*end)],
    )
}
