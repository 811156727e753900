//! Decides which of the rows in a cursor's window have been read before, have changed, or are new.
//!
//! A row that is known by its hash has been read. Any other is new, unless it has the key of a known row that is gone:
//! then it is that row, changed. Whether a known row is gone shows only at the end of the source.

use std::collections::HashMap;

use super::hashes::Unmet;
use super::values::are_below;
use super::window::Window;
use crate::error::Result;

pub(super) struct Recogniser {
    old: Window,
    unmet: Unmet,
    by_key: HashMap<u64, Rows>,
    /// Whether no two known rows have one key, so that it does identify a row.
    are_keys_unique: bool,
}

/// The rows of one key.
#[derive(Default)]
struct Rows {
    known: usize,
    met: usize,
    /// Those that are there now, and were not.
    unknown: usize,
    /// Whether their value is below the cursor's.
    is_behind: bool,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Verdict {
    Read,
    New,
    /// New or changed.
    Undecided,
}

impl Recogniser {
    pub fn new(old: Window, cursor: Option<&arrow::array::ArrayRef>, has_keys: bool) -> Result<Self> {
        let mut by_key: HashMap<u64, Rows> = HashMap::new();
        for (key, is_behind) in old.keys.iter().zip(are_below(&old.values, cursor)?).filter(|_| has_keys) {
            let rows = by_key.entry(*key).or_default();
            rows.known += 1;
            rows.is_behind = is_behind;
        }
        Ok(Self { unmet: Unmet::new(&old.rows), are_keys_unique: by_key.len() == old.len(), old, by_key })
    }

    pub fn meet(&mut self, key: u64, hash: u64) -> Verdict {
        let is_known = self.unmet.meet(hash);
        match self.by_key.get_mut(&key) {
            Some(rows) if is_known => {
                rows.met += 1;
                Verdict::Read
            }
            Some(rows) if rows.met < rows.known => {
                rows.unknown += 1;
                Verdict::Undecided
            }
            _ if is_known => Verdict::Read,
            _ => Verdict::New,
        }
    }

    /// Ends the source. Files can be replaced by ones with quite other rows, whose keys match only by chance.
    pub fn conclude(mut self, may_be_replaced: bool) -> Result<Conclusion> {
        let present: usize = self.by_key.values().map(|rows| rows.known.min(rows.met + rows.unknown)).sum();
        let is_same_source = !may_be_replaced || self.old.len() > 1 && 2 * present > self.old.len();
        let has_changed = |rows: &Rows| {
            let gone = rows.known.saturating_sub(rows.met);
            match rows.is_behind {
                true => rows.unknown == gone || rows.unknown < gone && rows.met > 0,
                // Rows keep arriving at the cursor's value, so that equal counts prove little.
                false => rows.unknown == gone && self.are_keys_unique,
            }
        };
        self.by_key.retain(|_, rows| is_same_source && rows.unknown > 0 && has_changed(rows));
        let is_absent = self
            .old
            .keys
            .iter()
            .zip(&self.old.rows)
            .map(|(key, hash)| self.unmet.meet(*hash) && !self.by_key.contains_key(key));
        let absent = self.old.only(&is_absent.collect::<Vec<_>>())?;
        Ok(Conclusion { changed: self.by_key, absent })
    }
}

pub(super) struct Conclusion {
    changed: HashMap<u64, Rows>,
    /// The known rows that are gone and have not changed. They may be back another day.
    pub absent: Window,
}

impl Conclusion {
    /// Whether an undecided row with this `key` is a changed one.
    pub fn has_changed(&self, key: u64) -> bool {
        self.changed.contains_key(&key)
    }
}
