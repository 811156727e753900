//! Numbers packed keys: in an array where they have few bits, and otherwise in a hash table.

use std::ops::Range;

use anabranch_core::hashing::{STRETCH, prefetch, stir, zeros};

use super::NO_GROUP;
use super::layout::Packed;
use super::slots::Slots;

/// An array may have so many entries for each key. It then takes no more than twice what slots do.
const ENTRIES_PER_KEY: usize = 16;
/// An array of this size stays in the cache, however few the keys.
const SMALL_ARRAY: usize = 1 << 17;

pub(super) struct KeyTable {
    /// By group.
    pub keys: Packed,
    bits: u32,
    index: Index,
}

enum Index {
    /// For each key, its group plus one, or else zero.
    Array(Vec<u32>),
    Hashed(Slots),
}

/// The hash and the tag of each key in a stretch.
type Hashes = [(u64, u32); STRETCH];

impl KeyTable {
    /// For distinct `keys` of so many `bits`, with room for `more`.
    pub fn new(keys: Packed, bits: u32, more: usize) -> Self {
        let count = keys[0].len();
        let most_entries = (ENTRIES_PER_KEY * (count + more)).max(SMALL_ARRAY);
        let index = if bits <= most_entries.ilog2() {
            let mut groups = zeros(1 << bits);
            for (&key, group) in keys[0].iter().zip(1..) {
                groups[key as usize] = group;
            }
            Index::Array(groups)
        } else {
            let mut slots = Slots::with_room_for(count + more);
            let hashes = stretches(count).flat_map(|rows| {
                let length = rows.len();
                hashes_of(&keys, rows, bits).into_iter().take(length)
            });
            slots.fill_all(hashes);
            Index::Hashed(slots)
        };
        Self { keys, bits, index }
    }

    /// Leaves the table unfit for use, with its memory free for the next.
    pub fn take_keys(&mut self) -> Packed {
        self.index = Index::Array(Vec::new());
        std::mem::take(&mut self.keys)
    }

    pub fn count(&self) -> usize {
        self.keys[0].len()
    }

    pub fn bytes(&self) -> usize {
        let index = match &self.index {
            Index::Array(groups) => size_of_val(&groups[..]),
            Index::Hashed(slots) => slots.bytes(),
        };
        index + self.keys.len() * size_of::<u64>() * self.keys[0].capacity()
    }

    pub fn number(&mut self, new: &Packed) -> Vec<u32> {
        let rows = new[0].len();
        if matches!(&self.index, Index::Hashed(slots) if !slots.has_room_for(self.count() + rows)) {
            *self = Self::new(self.take_keys(), self.bits, rows);
        }
        let Self { keys, bits, index } = self;
        let mut groups = Vec::with_capacity(rows);
        match index {
            Index::Array(array) => groups.extend(new[0].iter().map(|&key| {
                let entry = &mut array[key as usize];
                if *entry == 0 {
                    keys[0].push(key);
                    *entry = keys[0].len() as u32;
                }
                *entry - 1
            })),
            Index::Hashed(slots) => {
                for rows in stretches(rows) {
                    let hashes = fetched(slots, keys, new, rows.clone(), *bits);
                    groups.extend(rows.zip(hashes).map(|(row, (hash, tag))| {
                        let is_key = |group| is_tag(*bits) || are_equal(keys, group, new, row);
                        slots.search(hash, tag, is_key).unwrap_or_else(|vacant| {
                            let group = keys[0].len() as u32;
                            slots.fill(vacant, tag, group);
                            keys.iter_mut()
                                .zip(new)
                                .for_each(|(all, new)| all.push(new[row]));
                            group
                        })
                    }));
                }
            }
        }
        groups
    }

    pub fn find(&self, wanted: &Packed) -> Vec<u32> {
        let slots = match &self.index {
            Index::Hashed(slots) => slots,
            Index::Array(array) => {
                let group = |&key: &u64| array[key as usize].wrapping_add(NO_GROUP);
                return wanted[0].iter().map(group).collect();
            }
        };
        let mut groups = Vec::with_capacity(wanted[0].len());
        for rows in stretches(wanted[0].len()) {
            let hashes = fetched(slots, &self.keys, wanted, rows.clone(), self.bits);
            groups.extend(rows.zip(hashes).map(|(row, (hash, tag))| {
                let is_key = |group| is_tag(self.bits) || are_equal(&self.keys, group, wanted, row);
                slots.search(hash, tag, is_key).unwrap_or(NO_GROUP)
            }));
        }
        groups
    }
}

/// Whether a key of so many `bits` is its own tag, so that a search waits for memory only once.
fn is_tag(bits: u32) -> bool {
    bits <= u32::BITS
}

fn stretches(rows: usize) -> impl Iterator<Item = Range<usize>> {
    (0..rows)
        .step_by(STRETCH)
        .map(move |start| start..rows.min(start + STRETCH))
}

fn hashes_of(keys: &Packed, rows: Range<usize>, bits: u32) -> Hashes {
    let mut hashes = [(0, 0); STRETCH];
    for words in keys {
        for ((hash, tag), &word) in hashes.iter_mut().zip(&words[rows.clone()]) {
            *hash = stir(*hash ^ word);
            *tag = if is_tag(bits) {
                word as u32
            } else {
                Slots::tag_of(*hash)
            };
        }
    }
    hashes
}

/// As [`hashes_of`], and starts to fetch their slots and the `known` keys there, so that those waits overlap.
fn fetched(slots: &Slots, known: &Packed, keys: &Packed, rows: Range<usize>, bits: u32) -> Hashes {
    let length = rows.len();
    let hashes = hashes_of(keys, rows, bits);
    hashes[..length]
        .iter()
        .for_each(|(hash, _)| prefetch(slots.home(*hash)));
    if !is_tag(bits) && slots.is_large() {
        for group in hashes[..length]
            .iter()
            .filter_map(|&(hash, _)| slots.likely(hash))
        {
            known
                .iter()
                .for_each(|words| prefetch(&words[group as usize]));
        }
    }
    hashes
}

#[inline]
fn are_equal(known: &Packed, group: u32, others: &Packed, row: usize) -> bool {
    let mut words = known.iter().zip(others);
    words.all(|(known, others)| known[group as usize] == others[row])
}
