//! The ways in which files are compressed.

use std::path::Path;

use schemars::JsonSchema;
use serde::Deserialize;

/// A way of compressing a text file, or the inside of a Parquet or Arrow file.
#[derive(Clone, Copy, Debug, PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Compression {
    #[serde(alias = "uncompressed")]
    None,
    Gzip,
    Zstd,
    Snappy,
    Lz4,
}

impl Compression {
    /// The compression that a file's extension names.
    pub fn of(path: &Path) -> Option<Self> {
        match path.extension()?.to_str()?.to_ascii_lowercase().as_str() {
            "gz" | "gzip" => Some(Self::Gzip),
            "zst" | "zstd" => Some(Self::Zstd),
            _ => None,
        }
    }

    /// What follows the name of a text file that is so compressed.
    pub fn suffix(self) -> &'static str {
        match self {
            Self::Gzip => ".gz",
            Self::Zstd => ".zst",
            Self::None | Self::Snappy | Self::Lz4 => "",
        }
    }
}
