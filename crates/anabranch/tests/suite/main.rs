//! Tests of the built program. They are one binary, because each would take long to link.

#![expect(clippy::unwrap_used, reason = "a helper that panics fails its test")]

mod cluster;
mod commit;
mod graphs;
mod memory;
mod placement;
mod plugins;
mod pruning;
mod sandbox;
mod scans;
mod scripts;
mod servers;
mod tables;
