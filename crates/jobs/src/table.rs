//! The tables that jobs write.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::store::flag;

/// A table that an attempt has written.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct WrittenTable {
    /// Absolute, or an `s3://` URL.
    pub path: String,
    /// Whether a compaction policy is stored with it.
    pub has_policy: bool,
}

/// A table that a job has written or compacted.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub(crate) struct KnownTable {
    /// Stands for it in the API.
    pub id: String,
    /// Absolute, or an `s3://` URL.
    pub path: String,
    /// Whether a compaction policy is stored with it.
    #[serde(deserialize_with = "flag")]
    pub has_policy: bool,
    /// The job that compacts it.
    pub compacted_by: Option<String>,
}

/// The latest version of a table.
#[derive(Clone, Debug, Serialize, ToSchema)]
pub struct TableDetail {
    /// Absolute, or an `s3://` URL.
    pub path: String,
    /// The table's stored compaction policy, in words.
    pub policy: Option<String>,
    /// In the order of time.
    pub chunks: Vec<Chunk>,
    /// What the compactions among its last 1,000 commits did.
    pub savings: Savings,
}

/// One stretch of a table's time.
#[derive(Clone, Debug, Serialize, ToSchema)]
pub struct Chunk {
    /// The chunk's name.
    pub chunk: String,
    /// The chunk's files.
    pub segments: Vec<Segment>,
}

/// One file of a table.
#[derive(Clone, Debug, Serialize, ToSchema)]
pub struct Segment {
    /// From the table's folder.
    pub path: String,
    /// `dynamic`, `hash` or `range`, or `none` if another program wrote it.
    pub scheme: String,
    /// The segment's rows.
    pub rows: u64,
    /// The segment's size.
    pub bytes: u64,
    /// Whether a compaction wrote it.
    pub compacted: bool,
}

/// What some compactions replaced, and with what.
#[derive(Clone, Debug, Default, Serialize, ToSchema)]
pub struct Savings {
    /// Their commits.
    pub compactions: u64,
    /// The segments that they replaced.
    pub segments_before: u64,
    /// The segments that they wrote.
    pub segments_after: u64,
    /// The size of the first.
    pub bytes_before: u64,
    /// The size of the second.
    pub bytes_after: u64,
}
