//! Checks, plans and runs pipelines.
//!
//! Follow one row. A [`Job`] hands the file's text to `plan`, where each step's verb (`verbs`) compiles its SQL
//! (`sql`), says how it needs its input placed and sorted, and adds `operators` to one graph. `runtime` starts a task
//! for each copy of each node. The row is decoded by one of the `formats`, pushed through the row-wise operators of
//! every branch, moved between copies by an `exchange`, and encoded into a staging folder. When every sink has
//! finished, `commit` publishes them all, and the counters become a [`Report`]. On a cluster, the tasks run elsewhere
//! (`distributed`), and the rest stays as it is.
//!
//! The way doubles back in two places, both in `job`. An incremental pipeline is planned once to find its targets, and
//! again with their cursors. And a pass that meets a wider type, another writer or a lost worker starts over.

#![expect(
    missing_docs,
    reason = "what `connector`, `distributed` and `storage` export is for this workspace, and is documented where it needs to be"
)]

mod choice;
pub mod columns;
mod commit;
pub mod connector;
mod display;
pub mod distributed;
mod error;
mod exchange;
mod footprint;
mod formats;
mod guarded;
mod hashing;
mod incremental;
mod job;
mod lease;
mod monitor;
mod operators;
mod plan;
#[warn(missing_docs)]
mod plugin;
mod progress;
mod registry;
#[warn(missing_docs)]
mod report;
mod runtime;
mod settings;
mod sql;
pub mod storage;
mod survey;
mod texts;
mod threads;
pub mod types;
mod verbs;
mod words;

pub use arrow;

pub use display::rows_as_text;
pub use error::{BoxError, Failure, FailureKind};
pub use exchange::Partitioner;
pub use formats::text_rows::{CsvRows, JsonRows};
pub use incremental::{CursorAction, CursorSelection, CursorView};
pub use job::{Job, Preview, Previewed};
pub use monitor::Monitor;
pub use plan::explain::Explanation;
pub use plugin::{Needs, Operator, OperatorCopy};
pub use progress::Progress;
pub use registry::Registry;
pub use report::{ExchangeReport, PartitionReport, Report, SourceReport, Status, StepReport, TargetReport};
pub use settings::{Blueprint, Settings};
pub use survey::Survey;
