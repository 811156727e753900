//! Numbers the distinct values of a column chunk, for as long as that promises to pay.

use super::value::Value;

const MIN_SLOTS: usize = 1 << 10;
/// So few slots are taken that a lookup seldom needs a second.
const SLOTS_PER_ENTRY: usize = 8;
const VACANT: u32 = u32::MAX;
/// With more entries than this, and hardly a value that has come twice, the column is taken to be
/// unique.
const TRIAL_ENTRIES: usize = 4096;

pub(super) struct Dictionary<T> {
    entries: Vec<T>,
    /// Positions in `entries`, by open addressing. Their number is a power of two.
    slots: Vec<u32>,
    most_entries: usize,
    seen: usize,
}

impl<T: Value> Dictionary<T> {
    /// For a chunk of so many rows.
    pub fn new(rows: usize) -> Self {
        Self {
            entries: Vec::new(),
            slots: vec![VACANT; MIN_SLOTS],
            most_entries: rows / T::ROWS_PER_ENTRY,
            seen: 0,
        }
    }

    pub fn entries(&self) -> &[T] {
        &self.entries
    }

    /// The position of the entry for `value`.
    #[inline]
    pub fn id(&mut self, value: T) -> u32 {
        match self.slots[self.find(value)] {
            VACANT => self.insert(value),
            id => id,
        }
    }

    /// Notes that so many more values have been looked up. False if the chunk is better off with no
    /// dictionary.
    pub fn pays_after(&mut self, values: usize) -> bool {
        self.seen += values;
        let is_unique =
            self.entries.len() > TRIAL_ENTRIES && 10 * self.entries.len() > 9 * self.seen;
        self.entries.len() <= self.most_entries && !is_unique
    }

    /// The entries that `ids` stand for, each once.
    pub fn used_by(&self, ids: &[u32]) -> impl Iterator<Item = T> {
        let mut is_used = vec![false; self.entries.len()];
        ids.iter().for_each(|&id| is_used[id as usize] = true);
        self.entries
            .iter()
            .zip(is_used)
            .filter_map(|(&entry, is_used)| is_used.then_some(entry))
    }

    /// The slot that holds `value`, or else the vacant one that should.
    #[inline]
    fn find(&self, value: T) -> usize {
        let mask = self.slots.len() - 1;
        let mut at = value.hash() as usize & mask;
        while self
            .entries
            .get(self.slots[at] as usize)
            .is_some_and(|&entry| !entry.is(value))
        {
            at = (at + 1) & mask;
        }
        at
    }

    #[inline(never)]
    fn insert(&mut self, value: T) -> u32 {
        let mut placed = self.entries.len();
        self.entries.push(value);
        if self.entries.len() * SLOTS_PER_ENTRY > self.slots.len() {
            (self.slots, placed) = (vec![VACANT; 4 * self.slots.len()], 0);
        }
        for id in placed..self.entries.len() {
            let at = self.find(self.entries[id]);
            self.slots[at] = id as u32;
        }
        self.entries.len() as u32 - 1
    }
}
