//! Gives up the workers that have fallen silent, so that their runs move.

use std::time::Instant;

use crate::queue::SILENCE;
use crate::{Queue, Result};

/// After an outage of the database every lease looks over. So it judges others only when it has
/// itself been able to write for long enough that they could have too.
#[derive(Default)]
pub(super) struct Reaper {
    /// The reaper's first and last turn since a break.
    turns: Option<(Instant, Instant)>,
}

impl Reaper {
    pub fn turn(&mut self, queue: &Queue) -> Result<()> {
        let turns = self.turns.take();
        // Asked once it has its turn at writing, which may have been long in coming.
        let unbroken = || {
            turns
                .filter(|(_, last)| last.elapsed() < SILENCE)
                .map(|(first, _)| first)
        };
        let dead =
            queue.dismiss_dead(|| unbroken().is_some_and(|first| first.elapsed() >= SILENCE))?;
        dead.iter()
            .for_each(|name| tracing::warn!("worker `{name}` is silent, and has been given up"));
        self.turns = Some((unbroken().unwrap_or_else(Instant::now), Instant::now()));
        Ok(())
    }
}
