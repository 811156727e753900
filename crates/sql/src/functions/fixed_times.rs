//! Reads a time whose `%` codes each take a fixed number of characters, as those of logs and exports
//! do. A text that is spelt in any other way is left to the general reader.

use chrono::format::{Fixed, Item, Numeric};
use chrono::{NaiveDate, NaiveDateTime};

const MONTHS: [&[u8; 3]; 12] = [
    b"Jan", b"Feb", b"Mar", b"Apr", b"May", b"Jun", b"Jul", b"Aug", b"Sep", b"Oct", b"Nov", b"Dec",
];

/// Where each part of the text is.
#[derive(Default)]
pub(super) struct FixedTime {
    length: usize,
    literals: Vec<(usize, u8)>,
    /// The year, the month, the day, the hour, the minute and the second.
    fields: [Option<usize>; 6],
    names_month: bool,
}

impl FixedTime {
    /// `None` unless the codes are such, and give a whole date.
    pub fn new(codes: &[Item<'_>]) -> Option<Self> {
        use Numeric::{Day, Hour, Minute, Month, Second, Year};
        let mut mask = Self::default();
        for code in codes {
            match code {
                Item::Numeric(Year, _) => mask.add_field(0, 4)?,
                Item::Numeric(part, _) => {
                    let later = [Month, Day, Hour, Minute, Second];
                    mask.add_field(1 + later.iter().position(|it| it == part)?, 2)?;
                }
                Item::Fixed(Fixed::ShortMonthName) => {
                    mask.names_month = true;
                    mask.add_field(1, 3)?;
                }
                Item::Literal(text) | Item::Space(text) => mask.add_literal(text),
                Item::OwnedLiteral(text) | Item::OwnedSpace(text) => mask.add_literal(text),
                _ => return None,
            }
        }
        mask.fields[..3].iter().all(Option::is_some).then_some(mask)
    }

    fn add_field(&mut self, field: usize, width: usize) -> Option<()> {
        let is_new = self.fields[field].replace(self.length).is_none();
        self.length += width;
        is_new.then_some(())
    }

    fn add_literal(&mut self, text: &str) {
        self.literals.extend((self.length..).zip(text.bytes()));
        self.length += text.len();
    }

    pub fn read(&self, text: &str) -> Option<NaiveDateTime> {
        let text = text.as_bytes();
        if text.len() != self.length || self.literals.iter().any(|&(at, byte)| text[at] != byte) {
            return None;
        }
        let pair = |at: usize| {
            let digit = |at: usize| char::from(text[at]).to_digit(10);
            Some(10 * digit(at)? + digit(at + 1)?)
        };
        let field = |field: usize| self.fields[field].map_or(Some(0), pair);
        let year = 100 * field(0)? + pair(self.fields[0]? + 2)?;
        let month = match self.names_month {
            true => {
                let name = text[self.fields[1]?..].first_chunk()?;
                MONTHS.iter().position(|known| *known == name)? as u32 + 1
            }
            false => field(1)?,
        };
        NaiveDate::from_ymd_opt(year as i32, month, field(2)?)?.and_hms_opt(
            field(3)?,
            field(4)?,
            field(5)?,
        )
    }
}
