//! A Java properties file as one row of parameters.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::BufReader;
use std::path::Path;

use anabranch_core::{AtPath, Error, Result};
use anabranch_pipeline::{ColumnType, Parameters, parameter_name};

use crate::row::Row;

/// How deep the values may name each other, and how long one may become.
const MAX_DEPTH: usize = 20;
const MAX_BYTES: usize = 1 << 20;

/// A `${name}` in a value stands for another entry, or else for a parameter, or else for itself.
pub(crate) fn read(path: &Path, params: &Parameters) -> Result<Row> {
    let file = BufReader::new(File::open(path).at_path(path)?);
    // The parser's message could quote a password.
    let entries = java_properties::read(file).map_err(|error| {
        let line = error.line_number().unwrap_or_default();
        Error::user(format!("{}: line {line} is broken", path.display()))
    })?;
    let entries = entries.into_iter();
    let entries: BTreeMap<_, _> = entries
        .map(|(name, text)| (parameter_name(&name), text))
        .collect();
    let mut row = Row::default();
    for (own_name, text) in &entries {
        let mut value = text.clone();
        for _ in 0..MAX_DEPTH {
            let mut room = MAX_BYTES;
            value = replace_references(&value, |name| {
                let entry = entries.get(name).filter(|_| name != own_name).cloned();
                let found = entry.or_else(|| params.text_of(name).ok())?;
                room = room.checked_sub(found.len())?;
                Some(found)
            });
        }
        row.push(own_name, ColumnType::Text, Some(&value), params);
    }
    Ok(row)
}

/// `text` with what `value_of` gives for each `${name}`, which it gets as a parameter's name.
pub(crate) fn replace_references(
    text: &str,
    mut value_of: impl FnMut(&str) -> Option<String>,
) -> String {
    let mut pieces = text.split("${");
    let mut result = pieces.next().unwrap_or_default().to_owned();
    for piece in pieces {
        let reference = piece.split_once('}');
        match reference.and_then(|(name, rest)| Some((value_of(&parameter_name(name))?, rest))) {
            Some((value, rest)) => result.extend([&value, rest]),
            None => result.extend(["${", piece]),
        }
    }
    result
}
