//! The masks of `SimpleDateFormat`: compiling one, and writing by it. `parse` reads the fields of a
//! text, and `calendar` finds the time that they mean.

mod calendar;
mod parse;
mod zones;

use chrono::{NaiveDateTime, Timelike};

use crate::Mark::{Bare, Quoted};

const DEFAULT: &str = "yyyy/MM/dd HH:mm:ss.SSS";
/// What the default also reads: more places, and SQL's form.
const ALSO_READ: [&str; 3] = [
    "yyyy/MM/dd HH:mm:ss.SSSSSSSSS",
    "yyyy-MM-dd HH:mm:ss.SSSSSSSSS",
    "yyyy-MM-dd HH:mm:ss",
];

const LETTERS: &str = "GyYMLwWDdFEuaHkKhmsSzZX";
pub(crate) const MONTHS: [&str; 12] = [
    "January",
    "February",
    "March",
    "April",
    "May",
    "June",
    "July",
    "August",
    "September",
    "October",
    "November",
    "December",
];
pub(crate) const WEEKDAYS: [&str; 7] = [
    "Monday",
    "Tuesday",
    "Wednesday",
    "Thursday",
    "Friday",
    "Saturday",
    "Sunday",
];

/// A way to write and read times, such as `dd MMM yyyy`. Its times are in UTC.
#[derive(Clone, Debug)]
pub struct TimeMask {
    items: Vec<Item>,
    /// Tried in turn on a text that `items` do not match.
    alternatives: Vec<Vec<Item>>,
    /// A year of two digits is in the hundred years from here.
    century_start: NaiveDateTime,
    is_strict: bool,
}

#[derive(Clone, Copy, Debug)]
enum Item {
    Literal(char),
    Field(Field),
}

/// A run of one letter.
#[derive(Clone, Copy, Debug)]
struct Field {
    letter: char,
    width: usize,
}

impl Field {
    /// The names of its values from the first, and the first's number, unless it is written in
    /// digits.
    fn names(self) -> Option<(&'static [&'static str], i64)> {
        match self.letter {
            'G' => Some((&["BC", "AD"], 0)),
            'a' => Some((&["AM", "PM"], 0)),
            'E' => Some((&WEEKDAYS, 1)),
            'M' | 'L' if self.width >= 3 => Some((&MONTHS, 1)),
            _ => None,
        }
    }

    fn is_numeric(self) -> bool {
        self.names().is_none() && !matches!(self.letter, 'z' | 'Z' | 'X')
    }

    /// Up to `SSS` is a count of milliseconds, so that `.5` is 5 of them. A longer run is the
    /// places of a second.
    fn is_fraction(self) -> bool {
        self.letter == 'S' && self.width > 3
    }

    fn format(self, time: NaiveDateTime) -> String {
        let width = self.width;
        let value = calendar::value(self.letter, time);
        if let Some((names, first)) = self.names() {
            let name = names[(value - first) as usize];
            return if width < 4 { abbreviated(name) } else { name }.to_owned();
        }
        match self.letter {
            'z' if width < 4 => "UTC".to_owned(),
            'z' => "Coordinated Universal Time".to_owned(),
            'Z' => "+0000".to_owned(),
            'X' => "Z".to_owned(),
            'y' | 'Y' if width == 2 => format!("{:02}", value % 100),
            _ if self.is_fraction() => {
                format!("{:0<width$.width$}", format!("{:09}", time.nanosecond()))
            }
            _ => format!("{value:0width$}"),
        }
    }
}

fn abbreviated(name: &str) -> &str {
    name.get(..3).unwrap_or(name)
}

fn compile(pattern: &str) -> Result<Vec<Item>, String> {
    let marks = crate::marks(pattern)?;
    let runs = marks.chunk_by(|mark, next| {
        mark == next && matches!(mark, Bare(letter) if LETTERS.contains(*letter))
    });
    runs.map(|run| match run[0] {
        Bare('X') if run.len() > 3 => Err("it has more than three `X` in a row".to_owned()),
        Bare(letter) if LETTERS.contains(letter) => Ok(Item::Field(Field {
            letter,
            width: run.len(),
        })),
        Bare(letter) if letter.is_ascii_alphabetic() => Err(format!(
            "the letter `{letter}` has no meaning; for the letter itself, put it in single quotes"
        )),
        Bare(other) | Quoted(other) => Ok(Item::Literal(other)),
    })
    .collect()
}

impl TimeMask {
    /// An empty pattern is the default, `yyyy/MM/dd HH:mm:ss.SSS`. The error says what is wrong
    /// with it.
    pub fn new(pattern: &str) -> Result<Self, String> {
        let (pattern, others) = if pattern.is_empty() {
            (DEFAULT, &ALSO_READ[..])
        } else {
            (pattern, &[][..])
        };
        Ok(Self {
            items: compile(pattern)?,
            alternatives: others
                .iter()
                .copied()
                .map(compile)
                .collect::<Result<_, _>>()?,
            century_start: chrono::Utc::now().naive_utc() - chrono::Months::new(80 * 12),
            is_strict: false,
        })
    }

    /// A strict mask reads only a text that ends where the time does. Java passes over what
    /// follows.
    #[must_use]
    pub fn strict(self, is_strict: bool) -> Self {
        Self { is_strict, ..self }
    }

    /// The time that `text` starts with.
    pub fn parse(&self, text: &str) -> Option<NaiveDateTime> {
        // The default would take a fraction with more places for a count of milliseconds.
        let places = text
            .split_once('.')
            .map_or(0, |(_, fraction)| crate::split_digits(fraction).0.len());
        let own = Some(&self.items).filter(|_| places <= 3 || self.alternatives.is_empty());
        let mut forms = own.into_iter().chain(&self.alternatives);
        forms.find_map(|items| {
            parse::fields(items, text, self.is_strict)?.resolve(self.century_start)
        })
    }

    /// `time` as text.
    pub fn format(&self, time: NaiveDateTime) -> String {
        let mut text = String::new();
        for item in &self.items {
            match item {
                Item::Literal(literal) => text.push(*literal),
                Item::Field(field) => text.push_str(&field.format(time)),
            }
        }
        text
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_lenient_mask_passes_over_text_after_the_time() {
        let mask = |is_strict| TimeMask::new("d MMM yyyy").unwrap().strict(is_strict);
        assert_eq!(
            mask(true).parse("3 Mar 2026"),
            "2026-03-03T00:00:00".parse().ok()
        );
        assert_eq!(mask(true).parse("3 Mar 2026 or so"), None);
        assert_eq!(
            mask(false).parse("3 Mar 2026 or so"),
            "2026-03-03T00:00:00".parse().ok()
        );
    }
}
