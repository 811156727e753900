//! Delta Lake tables, cut into time chunks and those into segments.
//!
//! Follow one row. `write` fits it to the table's `schema`, and hands it to `layout`, which finds
//! its `chunk`, sorts and cuts that into segments, and stages them as Parquet files. When the run
//! commits, `log` checks the change against what other writers have done meanwhile, and adds it to
//! the table's log. Later, `compact` reads the chunk and sends it through `layout` again, with more
//! care for size. `read` skips the segments, row groups and pages that `prune` rules out, and
//! `scan` decodes the rest.
//!
//! A chunk is no Delta partition, which would need a column of its own. It is a tag on the
//! `segment`.

mod chunk;
mod compact;
mod layout;
mod log;
mod mapping;
mod options;
mod policy;
mod read;
mod scan;
mod schema;
mod segment;
mod stats;
mod upkeep;
mod write;

use anabranch_engine::plan::Registry;

pub use compact::{ChunkOutcome, Compaction, Outcome, Request, Size, register_compaction};
pub use log::Location;
pub use policy::Scheme;
pub use upkeep::{CommitView, SegmentView, Vacuum, Vacuumed, history, segments, stored_layout};

/// Lets `read` and `write` take a `table`.
pub fn register(registry: Registry) -> Registry {
    let registry = registry
        .verb::<read::ReadTable>(Some("table"))
        .verb::<write::WriteTable>(Some("table"));
    registry.publisher(log::PUBLISHER, log::publish)
}
