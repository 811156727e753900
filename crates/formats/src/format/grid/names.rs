//! Names the columns of a grid, and finds those of the source among them.

use std::collections::{HashMap, HashSet};

use anabranch_core::columns::abbreviate;
use anabranch_core::names::resolve;
use anabranch_pipeline::Diagnostic;
use itertools::Itertools;
use schemars::JsonSchema;
use serde::Deserialize;

use crate::format::options::ReadOptions;

/// Which field of a row is which of `columns`.
#[derive(Clone, Copy, PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum MatchBy {
    /// The columns are the row's first fields, whatever the header says.
    Position,
    /// Each column is the field of its name, or by its position if the header has none of the
    /// names.
    NameOrPosition,
    /// Each column is the field of its name. As in Kettle, those that the header lacks take its
    /// other fields in turn.
    Kettle,
}

/// Under `match_by`, the position of each of `columns` in a grid whose `first` row is given. It may
/// be past the end.
pub(crate) fn matched_positions(
    first: &[String],
    options: &ReadOptions,
) -> Result<Vec<Option<usize>>, Diagnostic> {
    let names = first.iter().map(String::as_str);
    let position = |name: &str| match options.match_by {
        Some(MatchBy::Kettle) => names.clone().position(|known| known == name),
        Some(MatchBy::NameOrPosition) => {
            let found = resolve(name, names.clone()).ok()?;
            names.clone().position(|known| known == found)
        }
        _ => None,
    };
    let has_names = options.header != Some(false);
    let named = options
        .columns
        .iter()
        .map(|(name, _)| position(name).filter(|_| has_names))
        .collect_vec();
    let taken: HashSet<usize> = named.iter().flatten().copied().collect();
    let mut others = (0..).filter(|position| !taken.contains(position));
    if options.match_by != Some(MatchBy::NameOrPosition) || taken.is_empty() {
        return Ok(named
            .into_iter()
            .map(|position| position.or_else(|| others.next()))
            .collect());
    }
    let lacking = options
        .columns
        .iter()
        .zip(&named)
        .find(|(_, position)| position.is_none());
    match lacking.zip(others.next().and_then(|other| first.get(other))) {
        Some((((name, _), _), other)) => Err(Diagnostic::new(format!(
            "the header lacks `{}` and has `{}`, which may or may not be the same column",
            name.value,
            abbreviate(other)
        ))
        .help(
            "if it is, use `match_by: position`; if not, use `drift: union` in place of `match_by`",
        )),
        None => Ok(named),
    }
}

/// The columns of a grid whose `first` row is given.
pub(crate) fn of_first_row(first: &[String], options: &ReadOptions) -> Vec<String> {
    match options.header {
        _ if !options.widths.is_empty() => options
            .widths
            .iter()
            .map(|(name, _)| name.clone())
            .collect(),
        _ if options.match_by.is_some() => options
            .columns
            .iter()
            .map(|(name, _)| name.value.clone())
            .collect(),
        Some(false) => names_without_header(first.len(), options),
        _ => unique_names(first),
    }
}

/// The names under `columns` if it lists them all, unless they are `column1` and so on, which keep
/// their positions.
fn names_without_header(width: usize, options: &ReadOptions) -> Vec<String> {
    let numbered = unique_names(&vec![String::new(); width]);
    let declared = options
        .columns
        .iter()
        .map(|(name, _)| name.value.clone())
        .collect_vec();
    if declared.len() == width && declared.iter().any(|name| !numbered.contains(name)) {
        declared
    } else {
        numbered
    }
}

/// Names each empty cell by its position, and numbers the repeats.
fn unique_names(cells: &[String]) -> Vec<String> {
    let given: HashSet<&String> = cells.iter().collect();
    let mut repeats = HashMap::new();
    let named = cells.iter().zip(1..).map(|(cell, position)| {
        let name = if cell.is_empty() {
            format!("column{position}")
        } else {
            cell.clone()
        };
        let mut numbered = repeats
            .entry(name.clone())
            .or_insert(1_usize..)
            .map(|repeat| match repeat {
                1 => (name.clone(), true),
                _ => (format!("{name}_{repeat}"), false),
            });
        numbered
            .find(|(name, is_first)| *is_first || !given.contains(name))
            .unwrap_or_default()
            .0
    });
    named.collect()
}
