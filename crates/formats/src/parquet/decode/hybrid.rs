//! Reads Parquet's runs of small integers, each of which is one number repeated or many packed.

use arrow::array::BooleanBufferBuilder;
use arrow::buffer::NullBuffer;
use bytes::{Buf, Bytes};
use parquet::errors::Result;

use super::damaged;

/// Numbers are packed so many at a time.
const GROUP: usize = 8;
const MAX_WIDTH: usize = 32;
/// A group's bytes, and room to read a whole word at its last number.
const WINDOW: usize = MAX_WIDTH + 8;

enum Run {
    Repeated { number: u32, count: usize },
    Packed { groups: usize },
}

/// Takes the start of the next run, whose numbers have `width` bits.
fn next_run(bytes: &mut Bytes, width: usize) -> Result<Run> {
    let mut header = 0;
    for shift in (0..35).step_by(7) {
        let byte = bytes.try_get_u8().map_err(|_| damaged())?;
        header |= usize::from(byte & 0x7f) << shift;
        if byte < 0x80 {
            break;
        }
    }
    let count = header >> 1;
    if header & 1 == 1 {
        // Some writers leave out the padding of the last run.
        let present = (bytes.len() + width.saturating_sub(1)).checked_div(width);
        let groups = present.map_or(count, |present| present.min(count));
        return Ok(Run::Packed { groups });
    }
    let number = bytes.try_get_uint_le(width.div_ceil(8));
    let number = number.map_err(|_| damaged())? as u32;
    Ok(Run::Repeated { number, count })
}

/// Which of a page's `rows` have a value, by the definition levels of a flat column.
pub(super) fn validity(mut levels: Bytes, rows: usize) -> Result<Option<NullBuffer>> {
    let mut bits = BooleanBufferBuilder::new(0);
    while bits.len() < rows {
        let missing = rows - bits.len();
        match next_run(&mut levels, 1)? {
            Run::Repeated { number: 1, count } if count >= rows && missing == rows => {
                return Ok(None);
            }
            Run::Repeated { number, count } => bits.append_n(count.min(missing), number == 1),
            Run::Packed { groups } => {
                bits.append_packed_range(0..missing.min(GROUP * groups), &levels[..groups]);
                levels.advance(groups);
            }
        }
    }
    Ok(Some(NullBuffer::new(bits.finish())).filter(|nulls| nulls.null_count() > 0))
}

/// A page's positions in its dictionary.
pub(super) struct Ids {
    bytes: Bytes,
    width: usize,
    /// What is left of the current run.
    run: Run,
    /// The rest of a group that has been unpacked.
    surplus: Vec<u32>,
}

impl Ids {
    pub fn new(mut bytes: Bytes) -> Result<Self> {
        // A page of nulls may have no bytes at all.
        let width = usize::from(bytes.try_get_u8().unwrap_or(0));
        if width > MAX_WIDTH {
            return Err(damaged());
        }
        Ok(Self {
            bytes,
            width,
            run: Run::Packed { groups: 0 },
            surplus: Vec::new(),
        })
    }

    pub fn next(&mut self, wanted: usize) -> Result<Vec<u32>> {
        let mut ids = Vec::with_capacity(wanted + GROUP);
        ids.append(&mut self.surplus);
        while ids.len() < wanted {
            let missing = wanted - ids.len();
            match &mut self.run {
                Run::Repeated { count: 0, .. } | Run::Packed { groups: 0 } => {
                    self.run = next_run(&mut self.bytes, self.width)?;
                }
                Run::Repeated { number, count } => {
                    let taken = missing.min(*count);
                    *count -= taken;
                    ids.resize(ids.len() + taken, *number);
                }
                Run::Packed { groups } => {
                    let taken = missing.div_ceil(GROUP).min(*groups);
                    *groups -= taken;
                    let start = ids.len();
                    ids.resize(start + GROUP * taken, 0);
                    UNPACKERS[self.width](&self.bytes, ids[start..].as_chunks_mut().0);
                    self.bytes.advance(self.bytes.len().min(taken * self.width));
                }
            }
        }
        self.surplus.extend(ids.drain(wanted..));
        Ok(ids)
    }
}

type Unpacker = fn(&[u8], &mut [[u32; GROUP]]);

macro_rules! unpackers {
    ($($width:literal)*) => {
        [$(unpack::<$width>),*]
    };
}

/// For each width. A constant width lets the compiler work out every shift.
const UNPACKERS: [Unpacker; MAX_WIDTH + 1] = unpackers!(
    0 1 2 3 4 5 6 7 8 9 10 11 12 13 14 15 16 17 18 19 20 21 22 23 24 25 26 27 28 29 30 31 32
);

fn unpack<const WIDTH: usize>(bytes: &[u8], groups: &mut [[u32; GROUP]]) {
    let numbers_in = |window: &[u8; WINDOW]| {
        std::array::from_fn(|at| {
            let word = window[at * WIDTH / 8..].first_chunk();
            let word = word.map_or(0, |word| u64::from_le_bytes(*word));
            (word >> (at * WIDTH % 8) & ((1 << WIDTH) - 1)) as u32
        })
    };
    for (index, group) in groups.iter_mut().enumerate() {
        let rest = bytes.get(index * WIDTH..).unwrap_or_default();
        *group = match rest.first_chunk() {
            Some(window) => numbers_in(window),
            None => numbers_in(&padded(rest)),
        };
    }
}

#[cold]
fn padded(bytes: &[u8]) -> [u8; WINDOW] {
    let mut window = [0; WINDOW];
    window[..bytes.len()].copy_from_slice(bytes);
    window
}
