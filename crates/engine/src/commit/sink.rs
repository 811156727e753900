//! A target that is not replaced by a rename, and so has a commit of its own.

use std::path::Path;

use serde::{Deserialize, Serialize};

use crate::error::Result;

/// One sink in one run.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Write {
    pub run_id: String,
    pub pipeline: String,
    pub step: String,
}

/// A connector's part in a commit. The step's operators fill a staging folder, which the engine makes and removes.
pub trait Sink: Send + Sync {
    /// The name under which its [`Publisher`] is registered.
    fn publisher(&self) -> &'static str;

    /// Whether an earlier attempt has published `write`.
    fn has_landed(&self, write: &Write) -> Result<bool>;

    /// Leaves in `staged`, durably, all that the publisher needs. Fails with [`crate::error::Error::Stale`] if the
    /// target has changed so that it could not publish. No other run commits to the target meanwhile.
    fn prepare(&self, staged: &Path, write: &Write) -> Result<()>;
}

/// Publishes what was prepared, unless that has been done. The run that calls it may be a later one, of any pipeline.
pub type Publisher = fn(staged: &Path, target: &Path) -> Result<()>;
