//! Folders named `key=value`, each of which stands for a column.

use std::sync::Arc;

use anabranch_pipeline::ColumnType;
use arrow::array::ArrayRef;
use itertools::Itertools;
use percent_encoding::{AsciiSet, CONTROLS, percent_decode_str, utf8_percent_encode};

use super::ReadOptions;
use super::files::InputFile;
use super::guesses::spelling::{Evidence, Mark, Spelling};
use super::shape::{Guess, Rules};
use crate::error::{Error, Result};

/// The name of a Hive folder whose value is null.
const HIVE_NULL: &str = "__HIVE_DEFAULT_PARTITION__";
/// What Hive escapes in a folder's name.
const HIVE_ESCAPED: &AsciiSet = &CONTROLS
    .add(b'"')
    .add(b'#')
    .add(b'%')
    .add(b'\'')
    .add(b'*')
    .add(b'/')
    .add(b':')
    .add(b'=')
    .add(b'?')
    .add(b'\\')
    .add(b'[')
    .add(b']')
    .add(b'^')
    .add(b'{');

pub(super) fn parse_hive_folder(name: &str) -> Option<(String, Option<String>)> {
    let (key, value) = name.split_once('=')?;
    let decode =
        |text| percent_decode_str(text).decode_utf8().map_or_else(|_| text.to_owned(), |text| text.into_owned());
    Some((decode(key), (value != HIVE_NULL).then(|| decode(value))))
        .filter(|(key, _)| !key.is_empty() && !crate::columns::is_hidden(key))
}

/// The name of the folder for one value of a key. Whatever they hold, it is one visible path component.
pub fn hive_folder(key: &str, value: Option<&str>) -> String {
    let encode = |text| utf8_percent_encode(text, HIVE_ESCAPED).to_string();
    let value = match value {
        None => HIVE_NULL.to_owned(),
        Some(HIVE_NULL) => HIVE_NULL.replacen('_', "%5F", 1),
        Some(value) => encode(value),
    };
    let key = encode(key);
    format!("{}={value}", key.strip_prefix('.').map_or(key.clone(), |rest| format!("%2E{rest}")))
}

/// Each file's value of a Hive key.
pub(crate) fn partition_values(
    files: &[Arc<InputFile>],
    key: &str,
    options: &ReadOptions,
    declared: Option<ColumnType>,
) -> Result<ArrayRef> {
    let cells = files
        .iter()
        .map(|file| file.partition_values.iter().rfind(|(known, _)| known == key)?.1.as_deref())
        .collect_vec();
    let spelling = Spelling { mark: Mark::LikelyPoint, order: Evidence::of(cells.iter().flatten().copied()).order() };
    let rules = Rules { declared, notation: &options.notation, spelling, keeps_type: false };
    let mut guess = if cells.contains(&Some("")) && declared.is_none() { Guess::text() } else { Guess::default() };
    cells.iter().flatten().for_each(|cell| guess.observe(cell, &rules, |_| true));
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
