//! Tests of the built program. They are one binary, because each would take long to link.

mod commit;
mod graphs;
mod memory;
mod placement;
mod plugins;
mod sandbox;
mod scans;
mod scripts;
