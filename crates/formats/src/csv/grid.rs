//! Splits CSV that is regular, 64 bytes at a time and with no branch for each field.
//!
//! Text is regular if each quote opens or closes a whole field, and each line ends in LF or CRLF.
//! Then a byte is inside quotes exactly if an odd number of them precede it. At anything else this
//! gives up, and leaves the text to `records`.

use std::ops::Range;

use wide::u8x32;

use super::records::Syntax;

pub(super) const WINDOW: usize = 64;
/// Fields are noted so many at a time, whether or not a window has that many.
const AT_ONCE: usize = 16;

/// The bytes from `at` on, with zeros past their end.
#[inline]
pub(super) fn window(bytes: &[u8], at: usize) -> [u8x32; 2] {
    let rest = &bytes[at..];
    let padded = || std::array::from_fn(|at| rest.get(at).copied().unwrap_or(0));
    let window = rest.first_chunk::<WINDOW>().copied().unwrap_or_else(padded);
    let halves = window.as_chunks::<32>().0;
    [halves[0].into(), halves[1].into()]
}

/// A bit for each byte of `window` that is `byte`.
#[inline]
pub(super) fn bits_of(window: [u8x32; 2], byte: u8) -> u64 {
    let [low, high] = window.map(|half| u64::from(half.simd_eq(u8x32::splat(byte)).to_bitmask()));
    low | high << 32
}

/// Goes through the windows of a text that starts with a record.
struct Scanner {
    syntax: Syntax,
    /// All ones if the last window ended inside quotes.
    inside: u64,
    /// The last window's separators, closing quotes and returns.
    before: [u64; 3],
}

impl Scanner {
    fn new(syntax: Syntax) -> Self {
        Self {
            syntax,
            inside: 0,
            before: [u64::MAX, 0, 0],
        }
    }

    /// The bytes that end a field, and those that end a line. `None` if the window is not regular.
    #[inline(always)]
    fn scan(&mut self, window: [u8x32; 2]) -> Option<(u64, u64)> {
        let quotes = self.syntax.quote.map_or(0, |quote| bits_of(window, quote));
        // An opening quote counts as inside, and a closing one does not.
        let inside = [1, 2, 4, 8, 16, 32]
            .iter()
            .fold(quotes, |parity, shift| parity ^ parity << shift)
            ^ self.inside;
        let outside = |byte| bits_of(window, byte) & !inside;
        let feeds = outside(b'\n');
        let returns = outside(b'\r');
        let separators = outside(self.syntax.delimiter) | feeds;
        let closing = quotes & !inside;
        let after = |bits: u64, before: u64| bits << 1 | before >> 63;
        let strays = quotes & inside & !after(separators, self.before[0])
            | after(closing, self.before[1]) & !(separators | returns)
            | after(returns, self.before[2]) & !feeds;
        (self.inside, self.before) = ((inside as i64 >> 63) as u64, [separators, closing, returns]);
        (strays == 0).then_some((separators, feeds))
    }
}

/// The end of the last line of `bytes`, if they are regular and have one.
pub(super) fn last_boundary(bytes: &[u8], syntax: Syntax) -> Option<usize> {
    let mut scanner = Scanner::new(syntax);
    let mut last = 0;
    for at in (0..bytes.len()).step_by(WINDOW) {
        let (_, feeds) = scanner.scan(window(bytes, at))?;
        last = std::hint::select_unpredictable(
            feeds == 0,
            last,
            at + WINDOW - feeds.leading_zeros() as usize,
        );
    }
    (last > 0).then_some(last)
}

/// Consecutive rows that all have the same number of fields.
#[derive(Default)]
pub(super) struct Grid {
    /// Where each field starts, and then where the next row does.
    starts: Vec<u32>,
    rows: usize,
    width: usize,
    quote: Option<u8>,
}

impl Grid {
    /// Takes up to `count` rows of `width` fields that start at `from`, and returns where the next
    /// one starts. If the text there is not such a grid, it has no rows.
    pub fn read(
        &mut self,
        bytes: &[u8],
        from: usize,
        count: usize,
        width: usize,
        syntax: Syntax,
    ) -> Option<usize> {
        (self.rows, self.width, self.quote) = (0, width, syntax.quote);
        self.starts.resize(count * width + 2 * WINDOW, 0);
        let starts = &mut self.starts[..];
        let mut scanner = Scanner::new(syntax);
        let mut at = from;
        let mut filled = 1;
        let mut lines = 0;
        starts[0] = from as u32;
        while lines < count && at < bytes.len() {
            let (mut separators, feeds) = scanner.scan(window(bytes, at))?;
            let found = separators.count_ones() as usize;
            for slots in starts
                .get_mut(filled..filled + found.next_multiple_of(AT_ONCE))?
                .as_chunks_mut::<AT_ONCE>()
                .0
            {
                for slot in slots {
                    *slot = at as u32 + separators.trailing_zeros() + 1;
                    separators &= separators.wrapping_sub(1);
                }
            }
            (at, filled, lines) = (
                at + WINDOW,
                filled + found,
                lines + feeds.count_ones() as usize,
            );
        }
        // If these are the line breaks, no other is.
        let ends_line = |line| {
            line * width < filled && bytes.get(starts[line * width] as usize - 1) == Some(&b'\n')
        };
        if lines == 0 || !(1..=lines).all(ends_line) {
            return None;
        }
        self.rows = lines.min(count);
        Some(starts[self.rows * width] as usize)
    }

    pub fn clear(&mut self) {
        self.rows = 0;
    }

    pub fn has_column(&self, position: usize) -> bool {
        self.rows > 0 && position < self.width
    }

    /// The bytes of each row, without its line break.
    pub fn rows(&self, bytes: &[u8]) -> impl Iterator<Item = Range<usize>> {
        let start = |row: usize| self.starts[row * self.width] as usize;
        (0..self.rows).map(move |row| before_return(bytes, start(row)..start(row + 1) - 1))
    }

    /// Appends the text of one field of each row, or `None` where it is empty and has no quotes.
    pub fn column<'a>(&self, text: &'a str, position: usize, cells: &mut Vec<Option<&'a str>>) {
        let bytes = text.as_bytes();
        let starts = &self.starts[position..];
        let is_last = position + 1 == self.width;
        cells.extend((0..self.rows).map(|row| {
            let field =
                starts[row * self.width] as usize..starts[row * self.width + 1] as usize - 1;
            let Range { start, end } = if is_last {
                before_return(bytes, field)
            } else {
                field
            };
            if Some(bytes[start]) == self.quote {
                text.get(start + 1..end - 1)
            } else {
                text.get(start..end).filter(|_| start < end)
            }
        }));
    }
}

#[inline]
fn before_return(bytes: &[u8], line: Range<usize>) -> Range<usize> {
    line.start..line.end - usize::from(bytes[line.clone()].last() == Some(&b'\r'))
}

#[cfg(test)]
mod tests {
    use itertools::Itertools;
    use rand::rngs::StdRng;
    use rand::seq::IndexedRandom;
    use rand::{Rng, SeedableRng};

    use super::super::records::Records;
    use super::*;

    #[test]
    fn a_grid_has_the_records_of_the_general_reader() {
        let fields = [
            "",
            "a",
            "é",
            "padding-padding-padding",
            "\"\"",
            "\"x,\ny\r\"",
            "\"quoted\"",
        ];
        let flaws = [",", "\n", "\r", "\"", "5\" nail", "\"a\"\"b\"", "\"a\" "];
        let random = &mut StdRng::seed_from_u64(1);
        let mut grid = Grid::default();
        let mut grids = 0;
        for _ in 0..3000 {
            let width = random.random_range(2..6);
            let count = random.random_range(1..12);
            let syntax = Syntax {
                delimiter: b',',
                quote: Some(b'"').filter(|_| random.random_bool(0.9)),
            };
            let mut text = "skipped\n".to_owned();
            for field in 1..=width * random.random_range(1..12) {
                let pieces = if random.random_bool(0.02) {
                    &flaws
                } else {
                    &fields
                };
                text += pieces.choose(random).unwrap();
                text += if field % width > 0 {
                    ","
                } else {
                    ["\n", "\r\n"].choose(random).unwrap()
                };
            }
            let Some(next) = grid.read(text.as_bytes(), 8, count, width, syntax) else {
                continue;
            };
            let mut general = Records::default();
            assert_eq!(next, general.read(&text, 8, grid.rows, syntax), "{text:?}");
            assert!(
                general
                    .records
                    .iter()
                    .all(|record| record.fields.len() == width && record.flaw.is_none())
            );
            assert!(
                grid.rows(text.as_bytes())
                    .eq(general.records.iter().map(|record| record.bytes.clone()))
            );
            for position in 0..width {
                let mut cells = Vec::new();
                grid.column(&text, position, &mut cells);
                let expected = general
                    .records
                    .iter()
                    .map(|record| general.cell(&text, record.fields.start + position));
                assert_eq!(cells, expected.collect_vec(), "{text:?}");
            }
            grids += 1;
        }
        assert!((1500..2900).contains(&grids), "{grids}");
    }
}
