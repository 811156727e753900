//! Chooses among listed files by their names.

use std::path::Path;

use anabranch_masks::Pattern;
use anabranch_pipeline::{Diagnostic, Name};

use crate::files::Listing;

/// The options of a verb that lists files.
pub struct NameFilter<'a> {
    pub path: &'a Name,
    pub matching: Option<&'a Name>,
    pub excluding: Option<&'a Name>,
    pub subfolders: Option<bool>,
}

impl NameFilter<'_> {
    pub fn apply(&self, mut listing: Listing) -> Result<Listing, Diagnostic> {
        let compile = |pattern: &Name| {
            Pattern::new(pattern)
                .map_err(|why| pattern.error(format!("this is no regular expression: {why}")))
        };
        let matching = self.matching.map(compile).transpose()?;
        let excluding = self.excluding.map(compile).transpose()?;
        if self.subfolders == Some(false) && self.path.contains("**") {
            return Err(self
                .path
                .error("`**` looks in every subfolder, and `subfolders` is false"));
        }
        let depth = |path: &str| Path::new(path).components().count();
        listing.files.retain(|file| {
            let matches = |pattern: &Pattern| {
                pattern.matches(file.name.rsplit('/').next().unwrap_or_default())
            };
            (self.subfolders != Some(false) || depth(&file.name) <= depth(self.path) + 1)
                && matching.as_ref().is_none_or(matches)
                && !excluding.as_ref().is_some_and(matches)
        });
        Ok(listing)
    }
}
