//! The options under `incremental`.

use anabranch_pipeline::{Diagnostic, Name};
use schemars::JsonSchema;
use serde::Deserialize;

/// Reads only what its targets lack.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Incremental {
    /// A column whose values rise as rows arrive.
    pub column: Option<Name>,
    /// The least value to read.
    pub start: Option<Name>,
    /// How far behind the cursor a row can arrive: a number, or a time such as `2h`. Default: any
    /// distance.
    pub lookback: Option<Name>,
    /// `once` reads the files that have not been loaded.
    files: Option<Files>,
    /// A name that the cursor keeps when the pipeline or its source is renamed or moved.
    pub name: Option<Name>,
    #[serde(default)]
    pub on_emptied: OnEmptied,
}

#[derive(Clone, Copy, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Files {
    Once,
}

/// What a target gets after all of its rows have been deleted.
#[derive(Clone, Copy, Default, PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum OnEmptied {
    /// All rows of the source.
    #[default]
    Reload,
    /// Only the rows that it has never had.
    Continue,
}

impl Incremental {
    pub fn is_by_files(&self) -> bool {
        self.files.is_some()
    }

    /// Refuses keys that do not go together.
    pub fn check(&self) -> Result<(), Diagnostic> {
        if self.column.is_some() == self.files.is_some() {
            return Err(Diagnostic::new(
                "`incremental` takes either `column` or `files: once`",
            ));
        }
        match self
            .start
            .as_ref()
            .or(self.lookback.as_ref())
            .filter(|_| self.is_by_files())
        {
            Some(option) => Err(option.error("`start` and `lookback` need `column`")),
            None => Ok(()),
        }
    }
}
