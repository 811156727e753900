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

    /// One that holds these `ends`, with some room to spare on both sides.
    fn around((least, greatest): Ends) -> Self {
        let span = greatest.abs_diff(least);
        let place = Self::with_room_for(span);
        Self {
            least: least.wrapping_sub_unsigned((place.mask() - span).min(span / 8) / 2),
            ..place
        }
    }

    /// One that also holds these `ends`. Where only greater values have come, the codes stay.
    fn grown(self, (least, greatest): Ends) -> Self {
        if self.holds(least) && self.holds(greatest) && self.code(least) <= self.code(greatest) {
            return self;
        }
        let Some(own_greatest) = self.least.checked_add_unsigned(self.mask()) else {
            return Self::with_room_for(u64::MAX);
        };
        let greatest = greatest.max(own_greatest);
        let place = Self::with_room_for(greatest.abs_diff(least.min(self.least)));
        match least < self.least {
            true => Self {
                least: greatest.wrapping_sub_unsigned(place.mask()),
                ..place
            },
            false => Self {
                least: self.least,
                ..place
            },
        }
    }

    fn with_room_for(span: u64) -> Self {
        Self {
            bits: u64::BITS - span.leading_zeros(),
            ..Self::default()
        }
    }
}

/// The least and the greatest of some values.
type Ends = (i64, i64);

fn ends_of(part: &Part) -> Ends {
    let values = part.as_deref().unwrap_or(&[0]).iter().copied();
    (
        values.clone().fold(i64::MAX, i64::min),
        values.fold(i64::MIN, i64::max),
    )
}

pub(super) struct Layout {
    places: Vec<Place>,
    pub words: usize,
    pub bits: u32,
}

impl Layout {
    /// One for so many `parts`, which holds those of the `batches`. None of them may be empty.
    pub fn holding<'a>(parts: usize, batches: impl Iterator<Item = &'a [Part]> + Clone) -> Self {
        let places = (0..parts).map(|part| {
            let ends = batches.clone().map(|parts| ends_of(&parts[part]));
            let ends = ends.reduce(|one, other| (one.0.min(other.0), one.1.max(other.1)));
            Place::around(ends.unwrap_or_default())
        });
        Self::of(places.collect())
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

    /// One that also holds the `new` parts.
    pub fn grown(&self, new: &[Part]) -> Self {
        let places = self.places.iter().zip(new);
        Self::of(
            places
                .map(|(place, part)| place.grown(ends_of(part)))
                .collect(),
        )
    }

    /// Whether each key that `other` has packed is packed alike here.
    pub fn keeps_keys_of(&self, other: &Self) -> bool {
        let is_kept = |(new, old): (&Place, &Place)| {
            new.least == old.least
                && (old.bits == 0 || (new.word, new.shift) == (old.word, old.shift))
        };
        self.words == other.words && self.places.iter().zip(&other.places).all(is_kept)
    }

    /// The `keys` that `other` has packed, all of which this one holds.
    pub fn repacked(&self, keys: &Packed, other: &Self) -> Packed {
        let mut words = (0..self.words)
            .map(|_| vec![0; keys[0].len()])
            .collect_vec();
        for (new, old) in self
            .places
            .iter()
            .zip(&other.places)
            .filter(|(new, _)| new.bits > 0)
        {
            let mask = old.mask();
            let raised = new.code(old.least);
            for (word, key) in words[new.word].iter_mut().zip(&keys[old.word]) {
                *word |= (key >> old.shift & mask).wrapping_add(raised) << new.shift;
            }
        }
        words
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
