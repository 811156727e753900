//! Plans and runs the graph of a pipeline.
//!
//! Follow one row. In `plan`, each step's verb says how it needs its input placed and sorted, and
//! adds `operators` to one graph. `runtime` starts a task for each copy of each node. A source's
//! task pushes the row through the row-wise operators of every branch, an `exchange` moves it
//! between copies, and a sink's task writes it to a staging folder.
//!
//! The four modules need each other. The engine knows no verb, and leaves the commit to its caller.

#![expect(
    missing_docs,
    reason = "only this workspace uses the crate, which is documented where it needs to be"
)]

pub mod exchange;
pub mod operators;
pub mod plan;
pub mod runtime;
