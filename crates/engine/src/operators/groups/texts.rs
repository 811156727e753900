//! Gives each distinct text, or other string of bytes, a number.

use anabranch_core::Result;
use anabranch_core::hashing::{STRETCH, prefetch, stir};
use arrow::array::{BinaryViewArray, ByteView, MAX_INLINE_VIEW_LEN};
use arrow::buffer::Buffer;
use twox_hash::XxHash3_64;

use super::recent::RecentViews;
use super::slots::Slots;

/// What [`TextIds::find`] gives for a text that has no number.
const UNKNOWN: i64 = -1;
const BUFFER_BYTES: usize = 1 << 20;
/// The longest text that [`ends_of`] covers.
const ENDS_BYTES: usize = 32;

#[derive(Default)]
pub(super) struct TextIds {
    /// Of each text, into `buffers`.
    views: Vec<u128>,
    buffers: Vec<Vec<u8>>,
    buffer_bytes: usize,
    slots: Slots,
    recent: RecentViews,
}

fn is_short(view: u128) -> bool {
    view as u32 <= MAX_INLINE_VIEW_LEN
}

/// Four words of a long text, two from each end. They may overlap.
#[inline(always)]
fn ends_of(text: &[u8]) -> [u64; 4] {
    let word = |at: usize| {
        text[at..]
            .first_chunk()
            .map_or(0, |it| u64::from_le_bytes(*it))
    };
    let last = text.len() - 8;
    [
        word(0),
        word(last),
        word(last.min(8)),
        word(last.saturating_sub(8)),
    ]
}

#[inline(always)]
fn hash_of<'a>(view: u128, bytes: impl FnOnce() -> &'a [u8]) -> u64 {
    if is_short(view) {
        return stir(stir(view as u64) ^ (view >> 64) as u64);
    }
    let text = bytes();
    if text.len() > ENDS_BYTES {
        return XxHash3_64::oneshot(text);
    }
    let [a, b, c, d] = ends_of(text);
    stir(stir(stir(a) ^ b).wrapping_add(stir(stir(c ^ text.len() as u64) ^ d).rotate_left(17)))
}

/// For two long texts of one length.
#[inline(always)]
fn are_equal(one: &[u8], other: &[u8]) -> bool {
    match one.len() <= ENDS_BYTES {
        true => {
            ends_of(one)
                .into_iter()
                .zip(ends_of(other))
                .fold(0, |any, (a, b)| any | (a ^ b))
                == 0
        }
        false => one == other,
    }
}

impl TextIds {
    pub fn number(&mut self, texts: &BinaryViewArray) -> Vec<i64> {
        let mut recent = std::mem::take(&mut self.recent);
        let mut hashes = [0; STRETCH];
        let ids = recent.ids(texts, self.views.len(), |rows, ids| {
            self.reserve(self.views.len() + rows.len());
            self.hash(texts, rows, &mut hashes);
            for (&row, &hash) in rows.iter().zip(&hashes) {
                ids[row] = self.id(texts, row, hash);
            }
        });
        self.recent = recent;
        ids
    }

    /// `recent` must serve no other texts.
    pub fn find(&self, texts: &BinaryViewArray, recent: &mut RecentViews) -> Vec<i64> {
        let mut hashes = [0; STRETCH];
        recent.ids(texts, self.views.len(), |rows, ids| {
            self.hash(texts, rows, &mut hashes);
            for (&row, &hash) in rows.iter().zip(&hashes) {
                ids[row] = self.search(texts, row, hash).map_or(UNKNOWN, i64::from);
            }
        })
    }

    pub fn bytes(&self) -> usize {
        size_of::<u128>() * self.views.capacity()
            + self.buffer_bytes
            + self.slots.bytes()
            + self.recent.bytes()
    }

    /// The texts, by their numbers.
    pub fn into_array(self) -> Result<BinaryViewArray> {
        let buffers: Vec<_> = self.buffers.into_iter().map(Buffer::from_vec).collect();
        Ok(BinaryViewArray::try_new(self.views.into(), buffers, None)?)
    }

    /// Sets the `hashes` of a stretch of `rows`. It starts to fetch their slots, and the views there.
    fn hash(&self, texts: &BinaryViewArray, rows: &[usize], hashes: &mut [u64]) {
        for (hash, &row) in hashes.iter_mut().zip(rows) {
            *hash = hash_of(texts.views()[row], || texts.value(row));
            prefetch(self.slots.home(*hash));
        }
        if self.slots.is_large() {
            let hashes = hashes[..rows.len()].iter();
            let likely = hashes.filter_map(|&hash| self.slots.likely(hash));
            likely.for_each(|id| prefetch(&self.views[id as usize]));
        }
    }

    #[inline]
    fn long_text(&self, view: u128) -> &[u8] {
        let view = ByteView::from(view);
        &self.buffers[view.buffer_index as usize][view.offset as usize..][..view.length as usize]
    }

    #[inline(always)]
    fn search(&self, texts: &BinaryViewArray, row: usize, hash: u64) -> Result<u32, usize> {
        let view = texts.views()[row];
        self.slots.search(hash, Slots::tag_of(hash), |id| {
            let known = self.views[id as usize];
            match is_short(view) {
                true => known == view,
                false => {
                    known as u64 == view as u64
                        && are_equal(self.long_text(known), texts.value(row))
                }
            }
        })
    }

    #[inline(always)]
    fn id(&mut self, texts: &BinaryViewArray, row: usize, hash: u64) -> i64 {
        let id = self.search(texts, row, hash).unwrap_or_else(|vacant| {
            let id = self.views.len() as u32;
            self.slots.fill(vacant, Slots::tag_of(hash), id);
            self.keep(texts.views()[row], texts.value(row));
            id
        });
        id.into()
    }

    #[inline(never)]
    fn keep(&mut self, view: u128, text: &[u8]) {
        if is_short(view) {
            return self.views.push(view);
        }
        if self
            .buffers
            .last()
            .is_none_or(|last| last.len() >= BUFFER_BYTES)
        {
            self.buffers
                .last_mut()
                .into_iter()
                .for_each(Vec::shrink_to_fit);
            self.buffers.push(Vec::new());
        }
        let index = self.buffers.len() - 1;
        let placed = ByteView::from(view)
            .with_buffer_index(index as u32)
            .with_offset(self.buffers[index].len() as u32);
        self.buffers[index].extend_from_slice(text);
        self.buffer_bytes += text.len();
        self.views.push(placed.as_u128());
    }

    fn reserve(&mut self, texts: usize) {
        if self.slots.has_room_for(texts) {
            return;
        }
        let mut slots = Slots::with_room_for(texts);
        let hashes = self
            .views
            .iter()
            .map(|&view| hash_of(view, || self.long_text(view)));
        slots.fill_all(hashes.map(|hash| (hash, Slots::tag_of(hash))));
        self.slots = slots;
    }
}
