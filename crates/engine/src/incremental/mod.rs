//! Reads only what is new.
//!
//! A cursor is a fact about one target: "this target holds that source up to here". The target stores it, and changes it
//! in the commit that adds the rows. Targets are planned after sources, so a job plans twice. The first plan finds the
//! targets. `lookup` then asks each for its cursor, and `owner` decides whether one that is found belongs to this read.
//! `untracked` stops an append to a target that seems to have the source's rows without a cursor for them.
//! Targets that are at the same position share a [`Start`]. The second plan reads the source once, from the least
//! position, and `column` or `files` gives each start the rows that it lacks. Under the commit's locks, `advance` looks
//! at the cursors again, and the run starts over if another has moved one.

mod advance;
mod arguments;
mod column;
mod commands;
mod cursor;
mod files;
mod last_line;
mod lookup;
mod owner;
mod reading;
mod starts;
mod untracked;

use anabranch_pipeline::{Diagnostic, Name};
use schemars::JsonSchema;
use serde::Deserialize;

pub(crate) use advance::{Advance, changes, has_landed, sources_of};
pub(crate) use column::Rows;
pub use column::{Census, Unsent};
pub(crate) use commands::{Commands, act};
pub use commands::{CursorAction, CursorSelection, CursorView};
pub(crate) use files::{NewFiles, inspect};
pub(crate) use last_line::{LastLines, whole_lines};
pub(crate) use lookup::{Cursors, load};
pub use owner::Origin;
pub(crate) use reading::{Reading, connect};
pub(crate) use starts::Start;

/// Reads only what its targets lack.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Incremental {
    /// A column whose values rise as rows arrive.
    pub column: Option<Name>,
    /// The least value to read.
    start: Option<Name>,
    /// How far behind the cursor a row can arrive: a number, or a time such as `2h`. Default: any distance.
    lookback: Option<Name>,
    /// `once` reads the files that have not been loaded.
    files: Option<Files>,
    /// A name that the cursor keeps when the pipeline or its source is renamed or moved.
    name: Option<Name>,
    #[serde(default)]
    on_emptied: OnEmptied,
}

#[derive(Clone, Copy, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
enum Files {
    Once,
}

/// What a target gets after all of its rows have been deleted.
#[derive(Clone, Copy, Default, PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
enum OnEmptied {
    /// All rows of the source.
    #[default]
    Reload,
    /// Only the rows that it has never had.
    Continue,
}

impl Incremental {
    pub(crate) fn is_by_files(&self) -> bool {
        self.files.is_some()
    }

    /// Refuses keys that do not go together.
    fn check(&self) -> Result<(), Diagnostic> {
        if self.column.is_some() == self.files.is_some() {
            return Err(Diagnostic::new("`incremental` takes either `column` or `files: once`"));
        }
        match self.start.as_ref().or(self.lookback.as_ref()).filter(|_| self.is_by_files()) {
            Some(option) => Err(option.error("`start` and `lookback` need `column`")),
            None => Ok(()),
        }
    }
}
