//! Makes arrays of text, quicker than Arrow's builder and its `gc` do.

use arrow::array::{Array, NullBufferBuilder, StringViewArray};
use arrow::buffer::{Buffer, NullBuffer};
use bytes::Bytes;

use crate::hashing::stir;

/// The longest text that a view holds itself.
const INLINE: usize = 12;
/// Bounds the offsets, and what growing a buffer copies.
const BUFFER_BYTES: usize = 1 << 20;
const MEMO_SLOTS: usize = 256;
/// The bytes of a length up to this are ASCII. Texts between such are valid if all is valid as one.
const ASCII_LENGTH: usize = 127;

/// Up to eight bytes as a little-endian number. Two reads that overlap cost less than a copy of any
/// length.
#[inline]
pub fn word(bytes: &[u8]) -> u64 {
    let length = bytes.len();
    if let Some((first, last)) = bytes.first_chunk().zip(bytes.last_chunk()) {
        return u64::from(u32::from_le_bytes(*first))
            | u64::from(u32::from_le_bytes(*last)) << (8 * (length - 4));
    }
    let byte = |at: usize| u64::from(bytes[at]) << (8 * at);
    if length == 0 {
        0
    } else {
        byte(0) | byte(length / 2) | byte(length - 1)
    }
}

/// Remembers what was worked out for recent views of one array. A join or a dictionary repeats
/// views, and not just texts.
pub struct Memo<T>([(u128, T); MEMO_SLOTS]);

impl<T: Copy + Default> Default for Memo<T> {
    fn default() -> Self {
        // No text is that long.
        Self([(u128::MAX, T::default()); MEMO_SLOTS])
    }
}

impl<T: Copy + Default> Memo<T> {
    #[inline]
    pub fn get(&mut self, view: u128, work_out: impl FnOnce() -> T) -> T {
        let slot = &mut self.0[stir(view as u64 ^ (view >> 64) as u64) as usize % MEMO_SLOTS];
        if slot.0 != view {
            *slot = (view, work_out());
        }
        slot.1
    }
}

#[derive(Default)]
struct Buffers {
    full: Vec<Buffer>,
    open: Vec<u8>,
}

impl Buffers {
    /// A view of `text`, which is kept here if it is long.
    #[inline(always)]
    fn view(&mut self, text: &str) -> u128 {
        let bytes = text.as_bytes();
        let length = text.len() as u128;
        match bytes.split_first_chunk::<8>() {
            None => length | u128::from(word(bytes)) << 32,
            Some((head, rest)) if bytes.len() <= INLINE => {
                length | u128::from(u64::from_le_bytes(*head)) << 32 | u128::from(word(rest)) << 96
            }
            Some((head, _)) => {
                assert!(u32::try_from(length).is_ok(), "a record is far smaller");
                if self.open.len() >= BUFFER_BYTES {
                    self.close();
                }
                let place = self.full.len() as u128 | (self.open.len() as u128) << 32;
                self.open.extend_from_slice(bytes);
                length | u128::from(u64::from_le_bytes(*head) as u32) << 32 | place << 64
            }
        }
    }

    fn close(&mut self) {
        self.open.shrink_to_fit();
        self.full.extend(
            (!self.open.is_empty()).then(|| Buffer::from_vec(std::mem::take(&mut self.open))),
        );
    }

    /// Each of `views` must be zero, hold a short `str`, or give the place of a long one here.
    #[expect(
        unsafe_code,
        reason = "checking each view would cost more than making it"
    )]
    fn into_array(mut self, views: Vec<u128>, nulls: Option<NullBuffer>) -> StringViewArray {
        self.close();
        debug_assert!(
            StringViewArray::try_new(views.clone().into(), self.full.clone(), nulls.clone())
                .is_ok()
        );
        // SAFETY: each view holds a whole `str`, or the place of its copy in these buffers. All
        // callers give a view for each bit of `nulls`.
        unsafe { StringViewArray::new_unchecked(views.into(), self.full, nulls) }
    }
}

pub struct TextBuilder {
    views: Vec<u128>,
    nulls: NullBufferBuilder,
    buffers: Buffers,
}

impl TextBuilder {
    pub fn with_capacity(rows: usize) -> Self {
        Self {
            views: Vec::with_capacity(rows),
            nulls: NullBufferBuilder::new(rows),
            buffers: Buffers::default(),
        }
    }

    pub fn count(&self) -> usize {
        self.views.len()
    }

    #[inline]
    pub fn push(&mut self, text: Option<&str>) {
        self.views.push(self.buffers.view(text.unwrap_or_default()));
        self.nulls.append(text.is_some());
    }

    pub fn append(&mut self, texts: &[Option<&str>]) {
        self.views.extend(
            texts
                .iter()
                .map(|text| self.buffers.view(text.unwrap_or_default())),
        );
        if texts.iter().all(Option::is_some) {
            self.nulls.append_n_non_nulls(texts.len());
        } else {
            texts
                .iter()
                .for_each(|text| self.nulls.append(text.is_some()));
        }
    }

    pub fn into_array(mut self) -> StringViewArray {
        self.views.shrink_to_fit();
        self.buffers.into_array(self.views, self.nulls.finish())
    }
}

impl<T: AsRef<str>> Extend<Option<T>> for TextBuilder {
    fn extend<I: IntoIterator<Item = Option<T>>>(&mut self, texts: I) {
        texts
            .into_iter()
            .for_each(|text| self.push(text.as_ref().map(T::as_ref)));
    }
}

/// The first `count` texts in `bytes`, each of which follows its length in four bytes, and where they
/// end. They are not copied. `None` if one is cut short or is no UTF-8.
pub fn length_prefixed(bytes: &Bytes, count: usize) -> Option<(StringViewArray, usize)> {
    let all = &bytes[..bytes.len().min(u32::MAX as usize)];
    let mut views = Vec::with_capacity(count.min(all.len() / 4));
    let mut longest = 0;
    let mut end = 0;
    for _ in 0..count {
        let rest = all.get(end..)?;
        // The length and the bytes after it are laid out as a view is.
        let head = u128::from_le_bytes(rest.first_chunk().copied().unwrap_or_else(|| padded(rest)));
        let length = head as u32 as usize;
        let start = end + 4;
        end = start + length;
        longest = longest.max(length);
        views.push(match length {
            ..=INLINE => head & u128::MAX >> (8 * (INLINE - length)),
            _ => u128::from(head as u64) | (start as u128) << 96,
        });
    }
    let used = all.get(..end)?;
    if longest <= ASCII_LENGTH {
        std::str::from_utf8(used).ok()?;
    } else {
        let mut start = 0;
        for length in views.iter().map(|&view| view as u32 as usize) {
            start += 4 + length;
            std::str::from_utf8(&used[start - length..start]).ok()?;
        }
    }
    let buffers = Buffers {
        full: Vec::from_iter((longest > INLINE).then(|| bytes.slice(..end).into())),
        open: Vec::new(),
    };
    Some((buffers.into_array(views, None), end))
}

#[cold]
fn padded(bytes: &[u8]) -> [u8; 16] {
    let mut head = [0; 16];
    head[..bytes.len()].copy_from_slice(bytes);
    head
}

/// A copy that keeps none of the old buffers alive. Rows that shared a text mostly still do.
pub(crate) fn copied(array: &StringViewArray) -> StringViewArray {
    let mut buffers = Buffers::default();
    let mut memo = Memo::default();
    buffers
        .open
        .reserve(array.total_buffer_bytes_used().min(BUFFER_BYTES));
    let views = array
        .views()
        .iter()
        .enumerate()
        .map(|(row, &view)| match view as u32 as usize {
            ..=INLINE => view,
            _ => memo.get(view, || buffers.view(array.value(row))),
        });
    let views = views.collect();
    buffers.into_array(views, array.nulls().cloned())
}

#[cfg(test)]
mod tests {
    use arrow::array::AsArray;
    use arrow::array::UInt32Array;
    use arrow::compute::take;
    use itertools::Itertools;

    use super::*;

    #[test]
    fn texts_after_their_lengths_must_be_whole_and_valid() {
        let framed = |texts: &[&[u8]]| {
            let each = texts
                .iter()
                .map(|text| [&(text.len() as u32).to_le_bytes(), *text].concat());
            Bytes::from(each.concat())
        };
        let long = "é".repeat(100);
        for texts in [
            vec!["", "twelve bytes", "thirteen byte", "é"],
            vec![&long, "a"],
        ] {
            let bytes = framed(&texts.iter().map(|text| text.as_bytes()).collect_vec());
            let expected = (StringViewArray::from(texts.clone()), bytes.len());
            assert_eq!(length_prefixed(&bytes, texts.len()), Some(expected));
            assert_eq!(length_prefixed(&bytes, texts.len() + 1), None);
            assert_eq!(
                length_prefixed(&bytes.slice(..bytes.len() - 1), texts.len()),
                None
            );
        }
        // The second text's length would complete the first one's character.
        assert_eq!(length_prefixed(&framed(&[b"\xc3", &[b'a'; 0xa9]]), 2), None);
        assert_eq!(length_prefixed(&framed(&[b"\xc3", b"a"]), 2), None);
    }

    #[test]
    fn arrays_are_those_of_arrow() {
        let letters = "abcdefghijklmnopqrstuvwxyzé".repeat(BUFFER_BYTES / 40);
        let short = (0..=26).map(|length| Some(&letters[26 - length..26]));
        let texts = short
            .chain([None, Some("é"), Some(&letters[..])])
            .cycle()
            .take(100)
            .collect_vec();
        let mut builder = TextBuilder::with_capacity(0);
        texts.chunks(7).for_each(|texts| builder.append(texts));
        let built = builder.into_array();
        let expected = StringViewArray::from(texts);
        assert!(built == expected && built.data_buffers().len() == 2);

        let rows = UInt32Array::from(vec![20, 20, 27, 3, 14, 20]);
        let copy = copied(take(&built, &rows, None).unwrap().as_string_view());
        assert_eq!(
            &copy,
            take(&expected, &rows, None).unwrap().as_string_view()
        );
        assert_eq!(
            copy.data_buffers().iter().map(Buffer::len).sum::<usize>(),
            20 + 14
        );
    }
}
