//! The slots of a hash table whose keys are kept elsewhere, by number.

use anabranch_core::hashing::{STRETCH, prefetch, zeros};

/// A table up to this size is kept sparser, so that a search seldom needs a second slot.
const SPARSE_SLOTS: usize = 1 << 16;

/// Open addressing, and at most half full. A slot has a tag of its key above its number plus one,
/// or else zero.
pub(super) struct Slots(Vec<u64>);

impl Default for Slots {
    fn default() -> Self {
        Self::with_room_for(1)
    }
}

impl Slots {
    pub fn with_room_for(keys: usize) -> Self {
        let slots = (2 * keys).max((8 * keys).min(SPARSE_SLOTS));
        Self(zeros(slots.next_power_of_two()))
    }

    pub fn has_room_for(&self, keys: usize) -> bool {
        2 * keys <= self.0.len()
    }

    pub fn bytes(&self) -> usize {
        size_of_val(&self.0[..])
    }

    /// The bits of a hash that do not choose its home.
    pub fn tag_of(hash: u64) -> u32 {
        (hash >> 32) as u32
    }

    /// Where the search for `hash` starts.
    #[inline]
    pub fn home(&self, hash: u64) -> &u64 {
        &self.0[hash as usize & (self.0.len() - 1)]
    }

    /// Whether its keys are likely to be out of the cache.
    pub fn is_large(&self) -> bool {
        self.0.len() > SPARSE_SLOTS
    }

    /// The number at the home of `hash`, if it has the tag of that.
    #[inline]
    pub fn likely(&self, hash: u64) -> Option<u32> {
        let slot = *self.home(hash);
        (slot as u32)
            .checked_sub(1)
            .filter(|_| (slot >> 32) as u32 == Self::tag_of(hash))
    }

    /// The number that has this `tag` and `is_key`, or else the vacant slot that should get it.
    #[inline]
    pub fn search(&self, hash: u64, tag: u32, is_key: impl Fn(u32) -> bool) -> Result<u32, usize> {
        let mask = self.0.len() - 1;
        let mut at = hash as usize & mask;
        loop {
            let slot = self.0[at];
            let Some(number) = (slot as u32).checked_sub(1) else {
                return Err(at);
            };
            if (slot >> 32) as u32 == tag && is_key(number) {
                return Ok(number);
            }
            at = (at + 1) & mask;
        }
    }

    #[inline]
    pub fn fill(&mut self, vacant: usize, tag: u32, number: u32) {
        self.0[vacant] = u64::from(tag) << 32 | u64::from(number + 1);
    }

    /// Numbers distinct keys from 0, given the hash and the tag of each.
    pub fn fill_all(&mut self, mut keys: impl Iterator<Item = (u64, u32)>) {
        let mut numbers = 0..;
        let mut stretch = Vec::with_capacity(STRETCH);
        loop {
            let next = keys.by_ref().take(STRETCH);
            stretch.extend(next.inspect(|(hash, _)| prefetch(self.home(*hash))));
            if stretch.is_empty() {
                return;
            }
            for ((hash, tag), number) in stretch.drain(..).zip(&mut numbers) {
                if let Err(vacant) = self.search(hash, tag, |_| false) {
                    self.fill(vacant, tag, number);
                }
            }
        }
    }
}
