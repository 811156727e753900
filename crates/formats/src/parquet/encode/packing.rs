//! Parquet's ways to pack integers into few bits.

use arrow::array::{ArrayRef, NullBufferBuilder};

/// Ids are looked at for repeats so many at a time. It is a multiple of eight, as a packed run must
/// be.
const STRETCH: usize = 16;
const BLOCK: usize = 128;
const MINIBLOCK: usize = 32;

fn varint(mut number: u64, body: &mut Vec<u8>) {
    while number >= 0x80 {
        body.push(number as u8 | 0x80);
        number >>= 7;
    }
    body.push(number as u8);
}

fn zigzag(number: i64, body: &mut Vec<u8>) {
    varint((number << 1 ^ number >> 63) as u64, body);
}

fn width_of(number: u64) -> usize {
    (u64::BITS - number.leading_zeros()) as usize
}

/// Writes `width` bits of each number, the lowest first, and zeros in place of those that `count`
/// has more.
fn pack<T: Copy + Into<u64>>(numbers: &[T], count: usize, width: usize, body: &mut Vec<u8>) {
    let end = body.len() + count * width / 8;
    let mut word = 0_u64;
    let mut filled = 0;
    let mut add = |bits: u64, width: usize| {
        word |= bits << filled;
        filled += width;
        if filled >= 64 {
            body.extend(word.to_le_bytes());
            filled -= 64;
            word = bits.unbounded_shr((width - filled) as u32);
        }
    };
    let (fours, rest) = if width <= 16 {
        numbers.as_chunks::<4>()
    } else {
        (&[][..], numbers)
    };
    fours.iter().for_each(|four| {
        add(
            four.iter()
                .rfold(0, |bits, &number| bits << width | number.into()),
            4 * width,
        )
    });
    rest.iter().for_each(|&number| add(number.into(), width));
    body.extend(word.to_le_bytes());
    body.resize(end, 0);
}

/// Writes the definition levels of a flat column: which of the rows have a value.
pub(super) fn levels(arrays: &[ArrayRef], body: &mut Vec<u8>) {
    let mut validity = NullBufferBuilder::new(0);
    for array in arrays {
        match array.nulls() {
            Some(nulls) => validity.append_buffer(nulls),
            None => validity.append_n_non_nulls(array.len()),
        }
    }
    let mut run = Vec::new();
    if let Some(bits) = validity.as_slice() {
        varint((bits.len() as u64) << 1 | 1, &mut run);
        run.extend_from_slice(bits);
    } else {
        varint((validity.len() as u64) << 1, &mut run);
        run.push(1);
    }
    body.extend((run.len() as u32).to_le_bytes());
    body.extend(run);
}

/// Writes positions in a dictionary of so many `entries`, as runs that are either one id repeated
/// or packed.
pub(super) fn ids(ids: &[u32], entries: usize, body: &mut Vec<u8>) {
    let width = width_of(entries as u64 - 1).max(1);
    body.push(width as u8);
    let stretches = ids.as_chunks::<STRETCH>().0;
    let mut written = 0;
    let write_packed = |ids: &[u32], body: &mut Vec<u8>| {
        if !ids.is_empty() {
            varint((ids.len().div_ceil(8) as u64) << 1 | 1, body);
            pack(ids, ids.len().next_multiple_of(8), width, body);
        }
    };
    let mut at = 0;
    while let Some(&[id, ..]) = stretches.get(at) {
        let is_all_id = |stretch: &&[u32; STRETCH]| {
            stretch
                .iter()
                .fold(0, |others, other| others | (other ^ id))
                == 0
        };
        let repeats = stretches[at..].iter().take_while(is_all_id).count();
        if repeats > 0 {
            write_packed(&ids[written..at * STRETCH], body);
            varint(((repeats * STRETCH) as u64) << 1, body);
            body.extend_from_slice(&id.to_le_bytes()[..width.div_ceil(8)]);
            written = (at + repeats) * STRETCH;
        }
        at += repeats.max(1);
    }
    write_packed(&ids[written..], body);
}

/// Writes DELTA_BINARY_PACKED. `subtract` wraps around, so that no difference is wider than the
/// values.
pub(super) fn differences<T: Copy + Into<i64>>(
    values: &[T],
    subtract: impl Fn(T, T) -> T,
    body: &mut Vec<u8>,
) {
    [BLOCK, BLOCK / MINIBLOCK, values.len()]
        .into_iter()
        .for_each(|number| varint(number as u64, body));
    zigzag(values.first().map_or(0, |&first| first.into()), body);
    for (earlier, later) in values
        .chunks(BLOCK)
        .zip(values.get(1..).unwrap_or_default().chunks(BLOCK))
    {
        let mut steps = [0; BLOCK];
        let mut excess = [0; BLOCK];
        let steps = &mut steps[..later.len()];
        let excess = &mut excess[..later.len()];
        for ((step, &later), &earlier) in steps.iter_mut().zip(later).zip(earlier) {
            *step = subtract(later, earlier).into();
        }
        let least = steps.iter().copied().fold(i64::MAX, i64::min);
        excess
            .iter_mut()
            .zip(steps)
            .for_each(|(excess, step)| *excess = step.wrapping_sub(least) as u64);
        let mut widths = [0; BLOCK / MINIBLOCK];
        for (width, miniblock) in widths.iter_mut().zip(excess.chunks(MINIBLOCK)) {
            *width = width_of(miniblock.iter().fold(0, |any, number| any | number)) as u8;
        }
        zigzag(least, body);
        body.extend(widths);
        excess
            .chunks(MINIBLOCK)
            .zip(widths)
            .for_each(|(miniblock, width)| pack(miniblock, MINIBLOCK, width.into(), body));
    }
}
