//! Matches the columns of a source's files, which may differ from file to file.

use std::collections::{HashMap, HashSet};

use anabranch_core::columns::abbreviate;
use anabranch_core::names::resolve;
use anabranch_pipeline::Diagnostic;
use itertools::Itertools;
use schemars::JsonSchema;
use serde::Deserialize;

use crate::files::InputFile;
use crate::format::options::ReadOptions;
use crate::format::partition_values::partition_keys;

/// How many columns a message names.
const SHOWN: usize = 10;

/// What files with different columns do.
#[derive(Clone, Copy, Default, PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Drift {
    /// Such files fail the run.
    #[default]
    Fail,
    /// The source has the columns of all. One that a file lacks is null.
    Union,
}

/// Where one file has the source's columns.
pub(crate) struct Matched {
    /// For each of the source's.
    pub positions: Vec<Option<usize>>,
    /// The positions of the file's other columns.
    pub added: Vec<usize>,
}

impl Matched {
    /// Names match exactly, or else in any letter case.
    pub fn new<'a>(ours: impl Iterator<Item = &'a str> + Clone, theirs: &[&str]) -> Self {
        let exact: HashMap<&str, usize> = theirs.iter().copied().zip(0..).collect();
        let mut taken: HashSet<usize> = ours
            .clone()
            .filter_map(|name| exact.get(name).copied())
            .collect();
        let mut position = |name: &str| {
            exact.get(name).copied().or_else(|| {
                let alike = *exact.get(resolve(name, theirs.iter().copied()).ok()?)?;
                taken.insert(alike).then_some(alike)
            })
        };
        let positions = ours.map(&mut position).collect();
        Self {
            positions,
            added: (0..theirs.len()).filter(|at| !taken.contains(at)).collect(),
        }
    }

    /// Refuses the `file` with the columns `theirs`, unless those are `ours`, which the
    /// `first_file` has.
    pub fn require_same<'a>(
        &self,
        ours: impl Iterator<Item = &'a str>,
        first_file: &str,
        theirs: &[&str],
        file: &str,
    ) -> Result<(), Diagnostic> {
        let differences = [
            ("lacks", self.lacking(ours)),
            ("adds", listed(self.added.iter().map(|&at| theirs[at]))),
        ];
        let differences = differences
            .iter()
            .filter_map(|(how, names)| Some(format!("{how} {}", names.as_ref()?)));
        match differences.format(" and ").to_string() {
            none if none.is_empty() => Ok(()),
            how => Err(Diagnostic::new(format!(
                "{file} does not have the columns of {first_file}: it {how}"
            ))
            .help("to match them by name, with nulls where a file lacks one, add `drift: union`")),
        }
    }

    /// The warning for a `file` that lacks some of `ours`.
    pub fn warning<'a>(
        &self,
        ours: impl Iterator<Item = &'a str>,
        file: &str,
    ) -> Option<Diagnostic> {
        self.lacking(ours).map(|names| {
            Diagnostic::new(format!(
                "{file} lacks {names}, so its rows have nulls there"
            ))
        })
    }

    fn lacking<'a>(&self, ours: impl Iterator<Item = &'a str>) -> Option<String> {
        listed(
            ours.zip(&self.positions)
                .filter(|(_, position)| position.is_none())
                .map(|(name, _)| name),
        )
    }
}

fn listed<'a>(names: impl Iterator<Item = &'a str>) -> Option<String> {
    Some(
        names
            .take(SHOWN)
            .map(|name| format!("`{}`", abbreviate(name)))
            .join(", "),
    )
    .filter(|names| !names.is_empty())
}

/// The columns that the user has declared, and that neither the `known` ones nor the folders above
/// `files` supply.
pub(crate) fn undiscovered<'a>(
    options: &ReadOptions,
    files: &[std::sync::Arc<InputFile>],
    known: impl Iterator<Item = &'a str> + Clone,
) -> Vec<String> {
    let keys = partition_keys(files);
    let is_known = |name: &str| {
        resolve(name, known.clone()).is_ok() || resolve(name, keys.iter().copied()).is_ok()
    };
    options
        .columns
        .iter()
        .map(|(name, _)| name.value.clone())
        .filter(|name| !is_known(name))
        .collect()
}
