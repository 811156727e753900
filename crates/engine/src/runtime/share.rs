//! The part of a source that one worker reads.

use std::ops::Range;

use anabranch_core::sieve::Sieve;

/// The copies of a source that one worker runs. Workers take consecutive parts of the rows, in the
/// order of their copies.
#[derive(Clone)]
pub struct Share {
    pub copies: Range<usize>,
    /// The number of copies on all workers.
    pub of: usize,
    /// For each of the copies.
    pub sieves: Vec<Sieve>,
}

impl Share {
    /// This worker's part of `0..total`. If that must stay in one piece, the first worker has it
    /// all.
    pub fn part(&self, total: u64, is_divisible: bool) -> Range<u64> {
        let edge = |copy: usize| match copy {
            1.. if !is_divisible => total,
            _ => (u128::from(total) * copy as u128 / self.of as u128) as u64,
        };
        edge(self.copies.start)..edge(self.copies.end)
    }

    /// The number of its first morsel, which is above that of any earlier worker's. It fills an
    /// ordinal's upper half.
    pub fn first_morsel(&self) -> u64 {
        self.part(1 << 32, true).start
    }

    /// For each lane, the most rows that it may give. When only the first rows are wanted, a second
    /// lane would read past them, and might fail on what it found.
    pub fn limits(&self, rows_wanted: Option<u64>) -> impl Iterator<Item = u64> + use<> {
        self.copies
            .clone()
            .map(move |copy| rows_wanted.map_or(u64::MAX, |rows| if copy == 0 { rows } else { 0 }))
    }
}
