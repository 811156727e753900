//! Reads a time by a mask.

use chrono::{NaiveDate, NaiveDateTime, TimeDelta, Weekday};

use super::time::{Field, Item, JULIAN_EPOCH, Number, PostgresTimeMask};
use crate::split_digits;
use crate::time::{MONTHS, WEEKDAYS};

/// A year of two digits is this one or a later one.
const FIRST_SHORT_YEAR: i64 = 1970;

/// What a text has said so far.
#[derive(Default)]
struct Found {
    numbers: Vec<(Number, i64)>,
    is_afternoon: bool,
    is_west: bool,
}

impl PostgresTimeMask {
    /// The time in UTC. As in PostgreSQL, any separator matches any other, the text may end before
    /// the mask does, and what follows the mask is passed over.
    pub fn read(&self, text: &str) -> Option<NaiveDateTime> {
        let mut found = Found::default();
        let mut rest = text.trim();
        for (at, item) in self.0.iter().enumerate() {
            if rest.is_empty() {
                break;
            }
            let next = self.0.get(at + 1).and_then(|next| match next {
                Item::Field { field, .. } => Some(*field),
                _ => None,
            });
            rest = match *item {
                Item::Literal(letter) => after_literal(rest, letter, next),
                Item::Ordinal(_) => rest.get(2..)?,
                Item::Field {
                    field, is_padded, ..
                } => {
                    let is_cut = is_padded
                        && matches!(next, Some(Field::Digits(number, _)) if number != Number::ZoneHours);
                    found.take(field, rest.trim_start(), is_cut)?
                }
            };
        }
        found.time().filter(|_| !found.numbers.is_empty())
    }
}

fn after_literal(text: &str, letter: char, next: Option<Field>) -> &str {
    let is_sign_next = matches!(next, Some(Field::Digits(Number::ZoneHours, _)));
    let is_passed = |c: char| {
        let is_separator = !(c.is_alphanumeric() || is_sign_next && "+-".contains(c));
        is_separator || letter.is_alphanumeric()
    };
    let text = if letter.is_alphanumeric() || letter == ' ' {
        text
    } else {
        text.trim_start()
    };
    text.strip_prefix(is_passed).unwrap_or(text)
}

/// The position of the one of `names` that `text` starts with, and the rest.
fn named<'a>(text: &'a str, names: &[&str], is_short: bool) -> Option<(usize, &'a str)> {
    names.iter().enumerate().find_map(|(index, name)| {
        let name = if is_short { &name[..3] } else { name };
        let (start, rest) = text.split_at_checked(name.len())?;
        start.eq_ignore_ascii_case(name).then_some((index, rest))
    })
}

impl Found {
    /// Reads one field, and gives the rest of `text`. A number that `is_cut` has another behind it,
    /// and so ends after its usual count of digits.
    fn take<'a>(&mut self, field: Field, text: &'a str, is_cut: bool) -> Option<&'a str> {
        match field {
            Field::Digits(Number::ZoneHours, _) if text.starts_with(['+', '-']) => {
                self.is_west = text.starts_with('-');
                self.take(field, &text[1..], is_cut)
            }
            Field::Digits(number, count) => {
                let (digits, _) = split_digits(text);
                let digits = if is_cut { digits.get(..count)? } else { digits };
                let value: i64 = digits.parse().ok()?;
                let value = match number {
                    Number::Fraction if digits.len() > count => return None,
                    Number::Fraction => value * 10_i64.pow(6 - digits.len() as u32),
                    Number::Year if count == 2 && digits.len() <= 2 => {
                        FIRST_SHORT_YEAR + (value - FIRST_SHORT_YEAR).rem_euclid(100)
                    }
                    _ => value,
                };
                self.set(number, value).map(|()| &text[digits.len()..])
            }
            Field::MonthName | Field::ShortMonthName => {
                let (month, rest) = named(text, &MONTHS, field == Field::ShortMonthName)?;
                self.set(Number::Month, month as i64 + 1).map(|()| rest)
            }
            Field::DayName | Field::ShortDayName => {
                named(text, &WEEKDAYS, field == Field::ShortDayName).map(|(_, rest)| rest)
            }
            Field::Meridiem => {
                let (half, rest) = named(text, &["AM", "PM"], false)?;
                self.is_afternoon = half == 1;
                Some(rest)
            }
            Field::Era => named(text, &["AD"], false).map(|(_, rest)| rest),
            Field::Zone => named(text, &["UTC", "GMT", "Z"], false).map(|(_, rest)| rest),
        }
    }

    /// `None` if the text has given another value before.
    fn set(&mut self, number: Number, value: i64) -> Option<()> {
        let agrees = self.get(number).is_none_or(|known| known == value);
        agrees.then(|| self.numbers.push((number, value)))
    }

    fn get(&self, number: Number) -> Option<i64> {
        let found = self.numbers.iter().find(|(known, _)| *known == number);
        found.map(|(_, value)| *value)
    }

    fn or<T: TryFrom<i64>>(&self, number: Number, default: i64) -> Option<T> {
        self.get(number).unwrap_or(default).try_into().ok()
    }

    fn date(&self) -> Option<NaiveDate> {
        let has = |number| self.get(number).is_some();
        if [Number::Century, Number::WeekOfYear, Number::WeekOfMonth]
            .into_iter()
            .any(has)
        {
            return None;
        }
        if let Some(day) = self.get(Number::JulianDay) {
            return NaiveDate::from_num_days_from_ce_opt((day - JULIAN_EPOCH).try_into().ok()?);
        }
        if has(Number::IsoWeek) || has(Number::IsoYear) {
            let weekday = self.or::<u8>(Number::IsoWeekday, 1)?.checked_sub(1)?;
            return NaiveDate::from_isoywd_opt(
                self.get(Number::IsoYear)?.try_into().ok()?,
                self.get(Number::IsoWeek)?.try_into().ok()?,
                Weekday::try_from(weekday).ok()?,
            );
        }
        let year = self.or(Number::Year, 0).filter(|year| *year <= 9999)?;
        if has(Number::DayOfYear) {
            return NaiveDate::from_yo_opt(year, self.or(Number::DayOfYear, 1)?);
        }
        NaiveDate::from_ymd_opt(year, self.or(Number::Month, 1)?, self.or(Number::Day, 1)?)
    }

    fn time(&self) -> Option<NaiveDateTime> {
        let hour: u32 = match self.get(Number::ClockHour) {
            Some(hour @ 1..=12) => hour as u32 % 12,
            Some(_) => return None,
            None => self.or(Number::Hour, 0)?,
        };
        let time = self.date()?.and_hms_micro_opt(
            hour + if self.is_afternoon && hour < 12 {
                12
            } else {
                0
            },
            self.or(Number::Minute, 0)?,
            self.or(Number::Second, 0)?,
            self.or(Number::Fraction, 0)?,
        )?;
        let minutes = 60 * i64::from(self.or::<u8>(Number::ZoneHours, 0)?)
            + i64::from(self.or::<u8>(Number::ZoneMinutes, 0)?);
        let offset = TimeDelta::minutes(if self.is_west { -minutes } else { minutes });
        let seconds = self.or(Number::SecondOfDay, 0).filter(|it| *it < 86_400)?;
        time.checked_add_signed(TimeDelta::seconds(seconds) - offset)
    }
}
