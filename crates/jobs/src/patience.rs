//! Waiting for the state's database.

use std::time::{Duration, Instant};

use crate::{Error, Result};

const PATIENCE: Duration = Duration::from_secs(60);
const PAUSE: Duration = Duration::from_millis(250);

/// Asks again while the state's database is down, so that a short outage fails no attempt.
pub fn patiently<T>(ask: impl Fn() -> Result<T>) -> Result<T> {
    let started = Instant::now();
    loop {
        match ask() {
            Err(Error::Unavailable(_)) if started.elapsed() < PATIENCE => std::thread::sleep(PAUSE),
            answer => return answer,
        }
    }
}
