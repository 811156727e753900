//! What only a cluster does. The scripts and the random graphs run on one too.

mod faults;
mod placement;
mod processes;
mod rig;
mod sources;

pub use rig::{Process, Rig, eventually, files_below};
