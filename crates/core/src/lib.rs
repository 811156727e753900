//! What every layer above shares: errors, and columns and batches as the engine keeps them.
//!
//! A value has one of the engine's `types`, and a column is found by its name (`names`, `columns`).
//! Rows move in `batches`, whose size `memory` measures. A `condition` and a `sieve` let a source skip
//! rows. An
//! [`Error`] either ends a run or is a [`Restart`], and a [`Monitor`] stops a run from outside.

#![expect(
    missing_docs,
    reason = "only this workspace uses the crate, which is documented where it needs to be"
)]

pub mod batches;
pub mod columns;
pub mod condition;
pub mod error;
pub mod exports;
pub mod hashing;
mod library_errors;
mod logging;
pub mod memory;
mod monitor;
pub mod names;
pub mod panics;
mod restart;
pub mod sieve;
pub mod texts;
pub mod threads;
pub mod types;
pub mod wording;

pub use error::{AtPath, BoxError, Error, Result};
pub use logging::OrLog;
pub use monitor::{Monitor, Receipts};
pub use restart::Restart;
