//! Decides which of the rows in a cursor's window have been read before, have changed, or are new.
//!
//! A row that is known by its hash has been read. Any other is new, unless it has the key of a
//! known row that is gone: then it is that row, changed. Whether a known row is gone shows only at
//! the end of the source.
//!
//! That is a guess where no known row is left, or where the keys do not identify rows.
//! [`Ambiguity`] says so.

use std::collections::HashMap;

use anabranch_core::Result;

use super::hashes::Unmet;
use super::values::are_below;
use super::window::Window;

pub(super) struct Recogniser {
    old: Window,
    unmet: Unmet,
    by_key: HashMap<u64, Rows>,
    /// Whether no two known rows have one key, so that it does identify a row.
    are_keys_unique: bool,
    /// Whether any known row has been met as it was.
    has_met_any: bool,
}

/// Why the rows that seem to have changed may be new ones.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Ambiguity {
    /// No known row is left, as after the source has been emptied and filled again.
    NoneUnchanged,
    /// Several known rows share a key, so a row with that key need not be one of them.
    NoKey,
}

/// The rows of one key.
#[derive(Default)]
struct Rows {
    known: usize,
    met: usize,
    /// The rows that are there now, and were not.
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
    pub fn new(
        old: Window,
        cursor: Option<&arrow::array::ArrayRef>,
        has_keys: bool,
    ) -> Result<Self> {
        let mut by_key: HashMap<u64, Rows> = HashMap::new();
        for (key, is_behind) in old
            .keys
            .iter()
            .zip(are_below(&old.values, cursor)?)
            .filter(|_| has_keys)
        {
            let rows = by_key.entry(*key).or_default();
            rows.known += 1;
            rows.is_behind = is_behind;
        }
        Ok(Self {
            unmet: Unmet::new(&old.rows),
            are_keys_unique: by_key.len() == old.len(),
            has_met_any: false,
            old,
            by_key,
        })
    }

    /// Whether the window had rows with a value, and none of its rows has been met as it was.
    pub fn has_lost_all(&self) -> bool {
        !self.has_met_any && self.old.valued() > 0
    }

    /// Whether an unknown row has had the key of a known one.
    pub fn has_met_reused_key(&self) -> bool {
        self.by_key.values().any(|rows| rows.unknown > 0)
    }

    pub fn meet(&mut self, key: u64, hash: u64) -> Verdict {
        let is_known = self.unmet.meet(hash);
        self.has_met_any |= is_known;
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

    /// Ends the source. Files can be replaced by ones with quite other rows, whose keys match only
    /// by chance.
    pub fn conclude(mut self, may_be_replaced: bool) -> Result<Conclusion> {
        let present: usize = self
            .by_key
            .values()
            .map(|rows| rows.known.min(rows.met + rows.unknown))
            .sum();
        let is_same_source = !may_be_replaced || self.old.len() > 1 && 2 * present > self.old.len();
        let has_changed = |rows: &Rows| {
            let gone = rows.known.saturating_sub(rows.met);
            match rows.is_behind {
                true => rows.unknown == gone || rows.unknown < gone && rows.met > 0,
                // Rows keep arriving at the cursor's value, so that equal counts prove little.
                false => rows.unknown == gone && self.are_keys_unique,
            }
        };
        // A few rows may share a key by chance, as two with one timestamp do.
        let do_keys_identify =
            10 * self.by_key.values().filter(|rows| rows.known == 1).count() >= 9 * self.old.len();
        self.by_key
            .retain(|_, rows| is_same_source && rows.unknown > 0 && has_changed(rows));
        let ambiguity = if !self.has_met_any {
            Some(Ambiguity::NoneUnchanged)
        } else if !do_keys_identify || self.by_key.values().any(|rows| rows.known > 1) {
            Some(Ambiguity::NoKey)
        } else {
            None
        };
        let is_absent = self
            .old
            .keys
            .iter()
            .zip(&self.old.rows)
            .map(|(key, hash)| self.unmet.meet(*hash) && !self.by_key.contains_key(key));
        let absent = self.old.only(&is_absent.collect::<Vec<_>>())?;
        Ok(Conclusion {
            changed: self.by_key,
            absent,
            ambiguity,
        })
    }
}

pub(super) struct Conclusion {
    changed: HashMap<u64, Rows>,
    /// The known rows that are gone and have not changed. They may be back another day.
    pub absent: Window,
    /// Set if the rows that are taken for changed ones may be new.
    pub ambiguity: Option<Ambiguity>,
}

impl Conclusion {
    /// Whether an undecided row with this `key` is a changed one.
    pub fn has_changed(&self, key: u64) -> bool {
        self.changed.contains_key(&key)
    }
}
