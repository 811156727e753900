//! Logs the errors that a run can go on after.

use std::fmt::Display;

/// A result whose failure ends nothing.
pub trait OrLog {
    /// Logs that the process cannot do `what`, if this is an error.
    fn or_log(self, what: &str);
}

impl<T, E: Display> OrLog for Result<T, E> {
    fn or_log(self, what: &str) {
        if let Err(error) = self {
            tracing::debug!("cannot {what}: {error}");
        }
    }
}
