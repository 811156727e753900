//! Where a target's staging folders are, and what the things in them are called.

use std::path::{Path, PathBuf};

use anabranch_core::Result;
use anabranch_storage::{is_object, parent};
use twox_hash::XxHash3_64;

/// What a staging folder calls the target's next content.
pub(crate) const DATA: &str = "data";

pub(crate) const FILE: &str = "journal";

pub(crate) fn has_journal(staging: &Path) -> Result<bool> {
    Ok(anabranch_storage::stamp(&staging.join(FILE))?.is_some())
}

/// In a bucket, the folder that holds the staging folders and the lock, so that finding them takes
/// no long listing.
pub const WORK: &str = ".anabranch-work";

pub(crate) fn home_beside(target: &Path) -> PathBuf {
    if is_object(target) {
        parent(target).join(WORK)
    } else {
        parent(target).to_owned()
    }
}

/// How the staging folders of `target` are named. A hash keeps that short.
pub(crate) fn prefix(target: &Path) -> String {
    format!(
        ".anabranch-{:016x}-",
        XxHash3_64::oneshot(target.file_name().unwrap_or_default().as_encoded_bytes())
    )
}
