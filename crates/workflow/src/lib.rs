//! Workflows: files of `tasks`.
//!
//! Follow one task. The `definition` says which tasks it comes after. Once those have ended, `run`
//! gives it a thread, with the parameters that earlier tasks have set and those of its loop's `row`.
//! Only now is its action decoded, so a value stays text in it. The `journal` is asked whether an
//! earlier attempt has finished the task. If none has, one of the `actions` does the work, and the
//! journal notes that. `check` takes the same way with stand-ins for the values, and runs nothing.
//!
//! In a *flow*, tasks name those that follow them with `then` and `else`, and `run` walks those hops.
//!
//! Nothing here plans or runs a pipeline. The program passes in a [`Host`], which runs one in this
//! process or puts it in the queue.

#![expect(
    missing_docs,
    reason = "only this workspace uses the crate, which is documented where it needs to be"
)]

mod actions;
mod check;
mod definition;
mod explain;
mod fault;
mod host;
mod journal;
mod landing;
mod paths;
mod properties;
mod report;
mod row;
mod row_source;
mod run;
mod schema;
mod scope;
mod time;

pub use check::{Findings, check};
pub use definition::Workflow;
pub use explain::Explanation;
pub use fault::{Fault, FaultKind};
pub use host::{Call, Event, Host, Inspection, Launch, Source};
pub use journal::{Entry, FileJournal, Journal};
pub use landing::Landing;
pub use report::{Progress, Report, RunStatus, TaskReport, TaskStatus};
pub use run::Execution;
pub use schema::task_schema;
