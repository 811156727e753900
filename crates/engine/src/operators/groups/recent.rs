//! Remembers the numbers of recent views. A dictionary or a join repeats views, and not just texts, so
//! most rows then need no look at their text.

use anabranch_core::hashing::STRETCH;
use arrow::array::{Array, BinaryViewArray, MAX_INLINE_VIEW_LEN};
use arrow::buffer::Buffer;

const SLOTS_PER_TEXT: usize = 8;
const MIN_SLOTS: usize = 1 << 8;
/// More would not stay in the cache.
const MAX_SLOTS: usize = 1 << 15;
/// After a batch in which most views were new, so many batches go without it.
const IDLE_BATCHES: usize = 15;

#[derive(Default)]
pub(in crate::operators) struct RecentViews {
    /// Each view has one place, where it replaces another.
    slots: Vec<([u64; 2], i64)>,
    /// What the long views point into. While they are held here, no other text can take their place.
    buffers: Vec<Buffer>,
    /// Counts the changes of the buffers, and stands in a long view in the place of its first bytes.
    generation: u32,
    idle_batches: usize,
}

impl RecentViews {
    /// The number of each of `texts`, of which about so many are `distinct`. `look_up` sets those of
    /// some ascending rows, a stretch at most.
    pub fn ids(
        &mut self,
        texts: &BinaryViewArray,
        distinct: usize,
        mut look_up: impl FnMut(&[usize], &mut [i64]),
    ) -> Vec<i64> {
        let mut ids = vec![0; texts.len()];
        let stretches = (0..).step_by(STRETCH).zip(texts.views().chunks(STRETCH));
        let mut rows = [0; STRETCH];
        if let Some(left) = self.idle_batches.checked_sub(1) {
            self.idle_batches = left;
            for (start, views) in stretches {
                rows = std::array::from_fn(|at| start + at);
                look_up(&rows[..views.len()], &mut ids);
            }
            return ids;
        }
        self.prepare(texts, distinct);
        let mut all_missed = 0;
        for (start, views) in stretches {
            // With no branch, which would often be mispredicted.
            let mut missed = 0;
            for ((&view, id), row) in views.iter().zip(&mut ids[start..]).zip(start..) {
                let (key, slot) = self.place_of(view);
                let (known, known_id) = self.slots[slot];
                *id = known_id;
                rows[missed % STRETCH] = row;
                missed += usize::from((known[0] ^ key[0]) | (known[1] ^ key[1]) != 0);
            }
            if missed > 0 {
                look_up(&rows[..missed], &mut ids);
            }
            for &row in &rows[..missed] {
                let (key, slot) = self.place_of(views[row - start]);
                self.slots[slot] = (key, ids[row]);
            }
            all_missed += missed;
        }
        if 4 * all_missed > 3 * texts.len().max(STRETCH) {
            self.idle_batches = IDLE_BATCHES;
            self.buffers.clear();
        }
        ids
    }

    pub fn bytes(&self) -> usize {
        size_of_val(&self.slots[..])
    }

    fn prepare(&mut self, texts: &BinaryViewArray, distinct: usize) {
        let buffers = texts.data_buffers();
        let are_same = self.buffers.len() == buffers.len()
            && self.buffers.iter().zip(buffers).all(|(a, b)| a.ptr_eq(b));
        if !are_same {
            self.buffers = buffers.to_vec();
            self.generation = self.generation.wrapping_add(1);
        }
        let slots = (SLOTS_PER_TEXT * distinct).clamp(MIN_SLOTS, MAX_SLOTS);
        if self.slots.len() < slots || !are_same && self.generation == 0 {
            // No text is that long.
            self.slots = vec![([u64::MAX; 2], 0); slots.next_power_of_two()];
        }
    }

    #[inline(always)]
    fn place_of(&self, view: u128) -> ([u64; 2], usize) {
        let length = view as u32;
        let head = match length <= MAX_INLINE_VIEW_LEN {
            true => view as u64,
            false => u64::from(self.generation) << 32 | u64::from(length),
        };
        let tail = (view >> 64) as u64;
        let hash =
            head.wrapping_mul(0x9E37_79B9_7F4A_7C15) ^ tail.wrapping_mul(0xC2B2_AE3D_27D4_EB4F);
        let slot = hash >> (u64::BITS - self.slots.len().trailing_zeros());
        ([head, tail], slot as usize)
    }
}

#[cfg(test)]
mod tests {
    use arrow::array::{AsArray, UInt32Array};
    use arrow::compute::take;

    use super::*;

    #[test]
    fn a_view_into_other_buffers_is_another_text() {
        let mut recent = RecentViews::default();
        let mut looked_up = 0;
        for last in 0..20_u8 {
            let dictionary = BinaryViewArray::from_iter_values([[&[7; 20][..], &[last]].concat()]);
            let texts = take(&dictionary, &UInt32Array::from_value(0, 2000), None).unwrap();
            let texts = texts.as_binary_view();
            let ids = recent.ids(texts, 20, |rows, ids| {
                looked_up += rows.len();
                rows.iter()
                    .for_each(|&row| ids[row] = texts.value(row)[20].into());
            });
            assert_eq!(ids, vec![i64::from(last); 2000]);
        }
        assert_eq!(looked_up, 20 * STRETCH);
    }
}
