//! Chooses among the delimiters that a text file may have.

use std::cmp::Reverse;

use anabranch_pipeline::Diagnostic;
use itertools::Itertools;

use super::filled;
use crate::values::clues::is_typed;

/// The start of a file from its header on, as one delimiter would split it. A row with a broken
/// quote is `None`.
pub(crate) struct Split<'a> {
    pub delimiter: u8,
    pub rows: Vec<Option<&'a [String]>>,
}

/// The position of the split that explains the file best. The first is that of the file's
/// extension.
pub(crate) fn choose(splits: &[Split<'_>]) -> Result<usize, Diagnostic> {
    let best = (0..splits.len()).max_set_by_key(|&at| splits[at].agreement());
    let first = best.first().copied().unwrap_or(0);
    let is_named = first == 0 && splits[0].delimiter == b'\t';
    if best.len() < 2 || splits[first].agreement().is_none() || is_named {
        return Ok(first);
    }
    // Only the right delimiter cuts the numbers and dates free, and a comma with a space after it
    // is that of a phrase.
    let best = best
        .into_iter()
        .max_set_by_key(|&at| (splits[at].values(), !splits[at].is_spaced()));
    match best[..] {
        [one, other, ..] if splits[one].rows.len() > 1 => {
            let [one, other] =
                [one, other].map(|at| char::from(splits[at].delimiter).escape_debug());
            Err(Diagnostic::new(format!(
                "its fields may be set apart by `{one}` or by `{other}`"
            ))
            .help("say which with `delimiter`"))
        }
        _ => Ok(best[0]),
    }
}

/// Whether a record whose quotes span several lines would be so many whole rows without them. Dumps
/// with tabs or bars often have no quoting, so that one row's `"Hello` would be closed by another's
/// `12"`.
pub(crate) fn may_swallow_rows(record: &str, delimiter: u8, width: usize) -> bool {
    let is_whole = |line: &str| line.split(char::from(delimiter)).count() == width;
    width > 1
        && record.contains('\n')
        && record.lines().filter(|line| !line.is_empty()).all(is_whole)
}

impl Split<'_> {
    /// If it splits the header, how many rows agree with that, and how many do not.
    fn agreement(&self) -> Option<(usize, Reverse<usize>)> {
        let width = self
            .rows
            .first()
            .copied()
            .flatten()
            .filter(|names| names.len() > 1)?
            .len();
        // A delimiter may end the header alone, or each other row alone.
        let ends_header = self.rows[0].is_some_and(|names| names[width - 1].is_empty());
        let fits = |row: &[String]| {
            row.len() == width
                || row.len() == width + 1 && row[width].is_empty()
                || ends_header && row.len() + 1 == width
        };
        let agreeing = self.rows.iter().filter(|row| row.is_some_and(fits)).count();
        let others = self
            .rows
            .iter()
            .filter(|row| row.is_none_or(|row| !fits(row) && filled(row) > 0))
            .count();
        Some((agreeing, Reverse(others)))
    }

    fn values(&self) -> usize {
        self.rows
            .iter()
            .flatten()
            .flat_map(|row| row.iter())
            .filter(|cell| is_typed(cell.trim()))
            .count()
    }

    fn is_spaced(&self) -> bool {
        self.rows
            .first()
            .copied()
            .flatten()
            .is_some_and(|names| names[1..].iter().all(|name| name.starts_with(' ')))
    }
}
