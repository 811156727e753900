//! Runs pipelines on Apache DataFusion Ballista.
//!
//! Follow one run. The `client` asks the `scheduler` who is live, and sends it the engine's order.
//! The scheduler makes that a Ballista job with one `stage` for each of the plan's. Ballista starts
//! each stage when the one before has ended, and each `executor` polls it for tasks as slots come
//! free. The executor hands a task to the engine, keeps the blocks that it writes, and serves them
//! with Ballista's Flight service (`shuffle`). Outcomes go back through the scheduler.
//!
//! ```text
//!  client ── Run ──▶ scheduler ◀── Attend, Follow, Tell ── executor ◀─ blocks ─▶ executor
//!                        ▲─────── Ballista's polls ───────────┘
//! ```
//!
//! The scheduler and each executor have one port, and every connection proves at both ends that it
//! has the cluster's `key`. Ballista's push mode would need a second port on each executor, which
//! cannot be given TLS.
//!
//! Whatever lasts is a call that is held open (`wire`): an executor's membership, a client's run, a
//! worker's part in it. When a process dies, freezes or is cut off, its calls end, and the other
//! side clears up.
//!
//! Ballista's own recovery can repeat a task and double its rows, so it is never let run: the
//! scheduler binds a task once only, and a loss ends the attempt.

mod address;
mod client;
mod executor;
mod key;
mod scheduler;
mod shuffle;
mod stage;
mod status;
mod wire;

pub use address::{DEFAULT_SCHEDULER, Listen};
pub use client::Connection;
pub use executor::{ExecutorSettings, serve_executor};
pub use key::Key;
pub use scheduler::Scheduler;
pub use status::{ClusterStatus, ExecutorStatus, Health, RunningTask, status};
pub use wire::probe;
