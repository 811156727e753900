//! Gives a type to the values of the `key=value` folders above a source's files.

use std::sync::Arc;

use anabranch_core::{Error, Result};
use anabranch_pipeline::ColumnType;
use arrow::array::ArrayRef;
use itertools::Itertools;

use crate::files::InputFile;
use crate::format::options::ReadOptions;
use crate::inference::{Guess, Rules};
use crate::values::spelling::{Evidence, Mark, Spelling};

/// Each file's value of a Hive key.
pub fn partition_values(
    files: &[Arc<InputFile>],
    key: &str,
    options: &ReadOptions,
    declared: Option<ColumnType>,
) -> Result<ArrayRef> {
    let cells = files
        .iter()
        .map(|file| {
            file.partition_values
                .iter()
                .rfind(|(known, _)| known == key)?
                .1
                .as_deref()
        })
        .collect_vec();
    let spelling = Spelling {
        mark: Mark::LikelyPoint,
        order: Evidence::of(cells.iter().flatten().copied()).order(),
    };
    let rules = Rules {
        declared,
        notation: &options.notation,
        spelling,
        keeps_type: false,
    };
    let mut guess = if cells.contains(&Some("")) && declared.is_none() {
        Guess::text()
    } else {
        Guess::default()
    };
    cells
        .iter()
        .flatten()
        .for_each(|cell| guess.observe(cell, &rules, |_| true));
    let reading = guess.reading(&rules);
    let (values, misfits) = reading.parse(&cells, &options.notation);
    match misfits.first() {
        None => Ok(values),
        Some(&file) => Err(Error::user(format!(
            "{}, folder `{key}`: {}",
            files[file].name,
            reading.refusal(cells[file].unwrap_or_default()).message
        ))),
    }
}

/// The keys of the `key=value` folders that `files` are in.
pub fn partition_keys(files: &[Arc<InputFile>]) -> Vec<&str> {
    let values = files.iter().flat_map(|file| &file.partition_values);
    values.map(|(key, _)| key.as_str()).unique().collect()
}
