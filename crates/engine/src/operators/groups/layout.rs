//! Packs the integers of a key into as few bits as their ranges so far need.

use itertools::{Itertools, izip};

use super::column::Part;

/// Keys in their packed form. For each of a key's words, there is that word of every key.
pub(super) type Packed = Vec<Vec<u64>>;

/// Where one part of a key is, as its distance from `least`.
#[derive(Clone, Copy, Default)]
struct Place {
    least: i64,
    bits: u32,
    word: usize,
    shift: u32,
}

impl Place {
    fn mask(self) -> u64 {
        u64::MAX.unbounded_shr(u64::BITS - self.bits)
    }

    fn code(self, value: i64) -> u64 {
        value.wrapping_sub(self.least) as u64
    }

    fn holds(self, value: i64) -> bool {
        self.code(value) <= self.mask()
    }

    /// One that holds `least..=greatest`, with room to spare, and most of it where values have
    /// outgrown this one.
    fn grown(self, least: i64, greatest: i64, is_first: bool) -> Self {
        let span = greatest.abs_diff(least);
        let bits = u64::BITS - span.saturating_add(span / 8).leading_zeros();
        let spare = Self { bits, ..self }.mask() - span;
        let below = match (self.holds(least), self.holds(greatest)) {
            (true, false) if !is_first => spare / 8,
            (false, true) if !is_first => spare - spare / 8,
            _ => spare / 2,
        };
        Self {
            least: least.wrapping_sub_unsigned(below),
            bits,
            ..self
        }
    }
}

pub(super) struct Layout {
    places: Vec<Place>,
    pub words: usize,
    pub bits: u32,
}

impl Layout {
    /// One that holds only zeros.
    pub fn new(parts: usize) -> Self {
        Self::of(vec![Place::default(); parts])
    }

    fn of(mut places: Vec<Place>) -> Self {
        let mut filled = vec![0];
        for place in places.iter_mut().filter(|place| place.bits > 0) {
            let has_room = |bits: &u32| bits + place.bits <= u64::BITS;
            place.word = filled.iter().position(has_room).unwrap_or(filled.len());
            filled.resize(filled.len().max(place.word + 1), 0);
            place.shift = filled[place.word];
            filled[place.word] += place.bits;
        }
        Self {
            places,
            words: filled.len(),
            bits: filled.iter().sum(),
        }
    }

    /// One that also holds `new` parts, beside those that are `known`, if there are any.
    pub fn grown(&self, known: Option<&[Part]>, new: &[Part]) -> Self {
        let places = self.places.iter().enumerate().map(|(at, place)| {
            let both = known.map(|known| &known[at]).into_iter().chain([&new[at]]);
            let values = both.map(|part| part.as_deref().unwrap_or(&[0]));
            let ends = values.flat_map(|values| {
                let [least, greatest] = [i64::min, i64::max];
                let (first, rest) = (values[0], values.iter().copied());
                [rest.clone().fold(first, least), rest.fold(first, greatest)]
            });
            let (least, greatest) = ends.minmax().into_option().unwrap_or_default();
            let is_held = place.holds(least)
                && place.holds(greatest)
                && place.code(least) <= place.code(greatest);
            if is_held {
                *place
            } else {
                place.grown(least, greatest, known.is_none())
            }
        });
        Self::of(places.collect())
    }

    /// The keys of so many `rows`, and whether the layout holds them all.
    pub fn pack(&self, parts: &[Part], rows: usize) -> (Packed, bool) {
        let mut words = (0..self.words).map(|_| vec![0; rows]).collect_vec();
        let mut holds_all = true;
        for (place, part) in self.places.iter().zip(parts) {
            let mask = place.mask();
            let words = &mut words[place.word];
            let mut all_codes = 0;
            let mut add = |word: &mut u64, value: i64| {
                all_codes |= place.code(value);
                *word |= (place.code(value) & mask) << place.shift;
            };
            match part {
                Some(values) => izip!(words, values).for_each(|(word, &value)| add(word, value)),
                None if place.least == 0 => {}
                None => words.iter_mut().for_each(|word| add(word, 0)),
            }
            holds_all &= all_codes <= mask;
        }
        (words, holds_all)
    }

    /// Gives `mark` to each row whose key the layout does not hold.
    pub fn mark_misfits(&self, parts: &[Part], rows: &mut [u32], mark: u32) {
        for (place, part) in self.places.iter().zip(parts) {
            match part {
                Some(values) => {
                    for (row, &value) in rows.iter_mut().zip(values) {
                        *row = if place.holds(value) { *row } else { mark };
                    }
                }
                None if place.holds(0) => {}
                None => rows.fill(mark),
            }
        }
    }

    pub fn unpack(&self, keys: &Packed, part: usize) -> Part {
        let place = self.places[part];
        let mask = place.mask();
        let value = |word: &u64| {
            place
                .least
                .wrapping_add_unsigned(word >> place.shift & mask)
        };
        let is_zero = place.bits == 0 && place.least == 0;
        (!is_zero).then(|| keys[place.word].iter().map(value).collect_vec().into())
    }
}
