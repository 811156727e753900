//! What only a cluster does. The scripts and the random graphs run on one too.

mod rig;

pub use rig::Rig;
