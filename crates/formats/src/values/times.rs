//! Reads dates and times from text. Nothing here looks at the host's time zone.

use chrono::format::{Item, Parsed};
use chrono::{NaiveDate, Timelike};

use crate::values::numbers::eight_digits;
use crate::values::spelling::DayOrder;

pub(crate) const DAY_MICROS: i64 = 86_400_000_000;

const MONTHS: [&str; 12] = [
    "january",
    "february",
    "march",
    "april",
    "may",
    "june",
    "july",
    "august",
    "september",
    "october",
    "november",
    "december",
];

/// A date, with a time and an offset if the text had them.
#[derive(Clone, Copy, PartialEq)]
pub(crate) struct Moment {
    /// Since 1970.
    pub days: i32,
    /// Since midnight.
    pub micros: Option<i64>,
    /// Seconds east of UTC.
    pub offset: Option<i32>,
}

impl Moment {
    /// Microseconds since 1970, in UTC if there is an offset.
    pub fn instant(self) -> i64 {
        i64::from(self.days) * DAY_MICROS + self.micros.unwrap_or(0)
            - i64::from(self.offset.unwrap_or(0)) * 1_000_000
    }
}

/// `2025-06-01`, as days since 1970.
#[inline(always)]
pub(crate) fn iso_date(bytes: &[u8]) -> Option<i32> {
    let &[y1, y2, y3, y4, b'-', m1, m2, b'-', d1, d2] = bytes else {
        return None;
    };
    let number = eight_digits(u64::from_le_bytes([y1, y2, y3, y4, m1, m2, d1, d2]))? as u32;
    days(number / 10_000, number / 100 % 100, number % 100)
}

/// The days since 1970. Chrono's two calls for this would be most of the time that a date takes to
/// read.
#[inline(always)]
fn days(year: u32, month: u32, day: u32) -> Option<i32> {
    const LENGTHS: [u8; 13] = [0, 31, 28, 31, 30, 31, 30, 31, 31, 30, 31, 30, 31];
    if day == 0 || day > u32::from(*LENGTHS.get(month as usize)?) {
        return NaiveDate::from_ymd_opt(year as i32, month, day).map(|date| date.to_epoch_days());
    }
    // Years that start in March have the leap day last. One more cycle of 400 keeps them positive.
    let year = year + 400 - u32::from(month < 3);
    let month = (month + 9) % 12;
    Some(
        (365 * year + year / 4 - year / 100 + year / 400 + (153 * month + 2) / 5 + day) as i32
            - 865_566,
    )
}

/// Any common spelling. `03/04/2025` needs an `order`.
pub(crate) fn moment(text: &str, order: Option<DayOrder>) -> Option<Moment> {
    let mut rest = Scanner(text.as_bytes());
    let days = match rest.0.get(..10).and_then(iso_date) {
        Some(days) => rest.0.split_off(..10).map(|_| days)?,
        None => rest.date(order)?,
    };
    if rest.0.is_empty() {
        return Some(Moment {
            days,
            micros: None,
            offset: None,
        });
    }
    rest.skip(b",");
    rest.skip(b" Tt").then_some(())?;
    let micros = Some(rest.time()?);
    rest.skip(b" ");
    let offset = if rest.0.is_empty() {
        None
    } else {
        Some(rest.offset()?)
    };
    rest.0.is_empty().then_some(Moment {
        days,
        micros,
        offset,
    })
}

/// A spelling given as a `strftime` pattern.
pub(crate) fn formatted(text: &str, format: &[Item<'static>]) -> Option<Moment> {
    let mut parsed = Parsed::new();
    chrono::format::parse(&mut parsed, text, format.iter()).ok()?;
    // chrono lets `%Y` take `25`, as the year 25.
    if parsed
        .year()
        .is_some_and(|year| year < 1000 && !text.contains(&format!("{year:04}")))
    {
        return None;
    }
    let offset = parsed.offset();
    if parsed.hour_mod_12().is_none() && parsed.timestamp().is_none() {
        return Some(Moment {
            days: parsed.to_naive_date().ok()?.to_epoch_days(),
            micros: None,
            offset,
        });
    }
    let local = parsed
        .to_naive_datetime_with_offset(offset.unwrap_or(0))
        .ok()?;
    let micros = i64::from(local.num_seconds_from_midnight()) * 1_000_000
        + i64::from(local.nanosecond() / 1000);
    (local.nanosecond() % 1000 == 0).then_some(Moment {
        days: local.date().to_epoch_days(),
        micros: Some(micros),
        offset,
    })
}

struct Scanner<'a>(&'a [u8]);

impl<'a> Scanner<'a> {
    /// Passes one byte, if it is among `bytes`.
    fn skip(&mut self, bytes: &[u8]) -> bool {
        self.0.first().is_some_and(|byte| bytes.contains(byte))
            && self.0.split_off_first().is_some()
    }

    fn run_of(&mut self, class: fn(&u8) -> bool, most: usize) -> &'a [u8] {
        let length = self
            .0
            .iter()
            .take(most)
            .take_while(|byte| class(byte))
            .count();
        self.0.split_off(..length).unwrap_or_default()
    }

    fn number(&mut self, least: usize, most: usize) -> Option<u32> {
        let digits = self.run_of(u8::is_ascii_digit, most);
        (digits.len() >= least).then(|| {
            digits
                .iter()
                .fold(0, |value, digit| value * 10 + u32::from(digit - b'0'))
        })
    }

    fn month_name(&mut self) -> Option<u32> {
        let word = self.run_of(u8::is_ascii_alphabetic, usize::MAX);
        let is_named = |month: &&str| {
            word.eq_ignore_ascii_case(month.as_bytes())
                || word.eq_ignore_ascii_case(&month.as_bytes()[..3])
        };
        MONTHS
            .iter()
            .position(is_named)
            .map(|index| index as u32 + 1)
    }

    fn date(&mut self, order: Option<DayOrder>) -> Option<i32> {
        if self.0.first()?.is_ascii_alphabetic() {
            let month = self.month_name()?;
            let day = self.skip(b" ").then(|| self.number(1, 2))??;
            self.skip(b",");
            return days(self.skip(b" ").then(|| self.number(4, 4))??, month, day);
        }
        let starts_with_year = self.0.get(..4)?.iter().all(u8::is_ascii_digit);
        let first = self.number(1, if starts_with_year { 4 } else { 2 })?;
        let separator = *self
            .0
            .split_off_first()
            .filter(|byte| b"-/. ".contains(byte))?;
        let is_named = self.0.first()?.is_ascii_alphabetic();
        let second = if is_named {
            self.month_name()
        } else {
            self.number(1, 2).filter(|_| separator != b' ')
        }?;
        self.skip(&[separator]).then_some(())?;
        if starts_with_year {
            // `2025.1.2` is as likely to be a version.
            let day = self.number(if separator == b'.' { 2 } else { 1 }, 2)?;
            return days(first, second, day);
        }
        let year = self.number(4, 4)?;
        match order {
            _ if is_named || separator == b'.' => days(year, second, first),
            Some(DayOrder::DayFirst) => days(year, second, first),
            Some(DayOrder::MonthFirst) => days(year, first, second),
            None => None,
        }
    }

    fn time(&mut self) -> Option<i64> {
        let mut hour = self.number(1, 2)?;
        let minute = self.skip(b":").then(|| self.number(2, 2))??;
        let second = if self.skip(b":") {
            self.number(2, 2)?
        } else {
            0
        };
        let mut micros = 0;
        if self.skip(b".,") {
            let before = self.0.len();
            micros = self.number(1, 6)?;
            micros *= 10_u32.pow((6 - (before - self.0.len())) as u32);
            // A digit beyond the microseconds is left over, unless it is zero.
            while self.skip(b"0") {}
        }
        let half = self.0.trim_ascii_start();
        if let Some(is_pm) = [b"am", b"pm"].iter().position(|word| {
            half.get(..2)
                .is_some_and(|start| start.eq_ignore_ascii_case(*word))
        }) {
            hour = (1..=12)
                .contains(&hour)
                .then_some(hour % 12 + 12 * is_pm as u32)?;
            self.0 = &half[2..];
        }
        (hour < 24 && minute < 60 && second < 60)
            .then(|| i64::from(hour * 3600 + minute * 60 + second) * 1_000_000 + i64::from(micros))
    }

    fn offset(&mut self) -> Option<i32> {
        if [&b"Z"[..], b"UTC", b"GMT"]
            .iter()
            .any(|name| self.0.eq_ignore_ascii_case(name))
        {
            self.0 = &[];
            return Some(0);
        }
        let sign = if self.skip(b"-") {
            -1
        } else {
            self.skip(b"+").then_some(1)?
        };
        let hours = self.number(2, 2)?;
        let minutes = if self.skip(b":") || !self.0.is_empty() {
            self.number(2, 2)?
        } else {
            0
        };
        (hours < 24 && minutes < 60).then_some(sign * (hours * 3600 + minutes * 60) as i32)
    }
}

#[cfg(test)]
mod tests {
    use itertools::iproduct;

    use super::*;

    #[test]
    fn days_are_those_of_chrono() {
        for (year, month, day) in iproduct!(
            [0, 1, 1899, 1900, 1970, 2000, 2023, 2024, 2100, 9999],
            0..=13,
            0..=32
        ) {
            let expected =
                NaiveDate::from_ymd_opt(year, month, day).map(|date| date.to_epoch_days());
            assert_eq!(
                iso_date(format!("{year:04}-{month:02}-{day:02}").as_bytes()),
                expected
            );
        }
    }
}
