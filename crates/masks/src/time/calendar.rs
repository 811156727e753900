//! What each letter is for a time, and the time that some letters' values mean.
//!
//! The calendar is Gregorian for all time. Weeks are American: they start on Sunday, and the first
//! holds the first day.

use chrono::{Datelike, NaiveDate, NaiveDateTime, TimeDelta, Timelike};

/// The number that `letter` stands for.
pub(super) fn value(letter: char, time: NaiveDateTime) -> i64 {
    let since_sunday = i64::from(time.weekday().num_days_from_sunday());
    let saturday = || add_days(time.date(), 6 - since_sunday).unwrap_or(time.date());
    match letter {
        'G' => time.year_ce().0.into(),
        'y' => time.year_ce().1.into(),
        'Y' => saturday().year().into(),
        'M' | 'L' => time.month().into(),
        'w' => (saturday().ordinal0() / 7 + 1).into(),
        'W' => (i64::from(time.day0()) + 6 - since_sunday) / 7 + 1,
        'D' => time.ordinal().into(),
        'd' => time.day().into(),
        'F' => (time.day0() / 7 + 1).into(),
        'E' | 'u' => time.weekday().number_from_monday().into(),
        'a' => time.hour12().0.into(),
        'H' => time.hour().into(),
        'k' => ((time.hour() + 23) % 24 + 1).into(),
        'K' => (time.hour() % 12).into(),
        'h' => time.hour12().1.into(),
        'm' => time.minute().into(),
        's' => time.second().into(),
        'S' => (time.nanosecond() / 1_000_000).into(),
        // A zone's offset, which is UTC's.
        _ => 0,
    }
}

fn add_days(date: NaiveDate, days: i64) -> Option<NaiveDate> {
    date.checked_add_signed(TimeDelta::try_days(days)?)
}

/// What was read from a text.
#[derive(Default)]
pub(super) struct Fields {
    /// Each letter once, in the order of reading.
    values: Vec<(char, i64)>,
    pub nanoseconds: u32,
    pub offset_minutes: i64,
    pub lacks_century: bool,
}

impl Fields {
    /// Of letters that say the same thing, one is kept. `None` if the value is out of range for
    /// that.
    pub fn set(&mut self, letter: char, value: i64) -> Option<()> {
        let (letter, value) = match letter {
            'L' => ('M', value),
            'u' => ('E', value),
            'k' => ('H', (1..=24).contains(&value).then_some(value % 24)?),
            'h' => ('K', (1..=12).contains(&value).then_some(value % 12)?),
            _ => (letter, value),
        };
        self.values.retain(|(known, _)| *known != letter);
        self.values.push((letter, value));
        Some(())
    }

    fn get(&self, letter: char) -> Option<i64> {
        self.values
            .iter()
            .find(|(known, _)| *known == letter)
            .map(|(_, value)| *value)
    }

    /// The one of `letters` that was read last.
    fn last_of(&self, letters: &str) -> Option<(char, i64)> {
        self.values
            .iter()
            .rfind(|(letter, _)| letters.contains(*letter))
            .copied()
    }

    /// The time in UTC. Fields that are missing are those of 1970-01-01.
    pub fn resolve(mut self, century_start: NaiveDateTime) -> Option<NaiveDateTime> {
        let Some((letter, short)) = self.last_of("yY").filter(|_| self.lacks_century) else {
            return self.time();
        };
        let first = i64::from(century_start.year());
        let year = first + (short - first).rem_euclid(100);
        self.set(letter, year)?;
        if year == first && self.time().is_none_or(|time| time < century_start) {
            self.set(letter, year + 100)?;
        }
        self.time()
    }

    /// Builds a time from some of the fields, and then holds all of them to it. That refuses both
    /// the 30th of February and a Monday that is a Tuesday.
    fn time(&self) -> Option<NaiveDateTime> {
        let or_zero = |letter| self.get(letter).unwrap_or(0);
        let hour = self
            .get('H')
            .unwrap_or_else(|| or_zero('K') + 12 * or_zero('a'));
        let [hour, minute, second, millisecond] =
            [hour, or_zero('m'), or_zero('s'), or_zero('S')].map(u32::try_from);
        let nanosecond = millisecond.ok().filter(|count| *count < 1000)? * 1_000_000;
        let (date, overruled) = self.date()?;
        let time = date.and_hms_nano_opt(
            hour.ok()?,
            minute.ok()?,
            second.ok()?,
            nanosecond.max(self.nanoseconds),
        )?;
        let agrees = |(letter, read): &(char, i64)| {
            overruled.contains(*letter) || value(*letter, time) == *read
        };
        self.values
            .iter()
            .all(agrees)
            .then(|| time.checked_sub_signed(TimeDelta::minutes(self.offset_minutes)))?
    }

    /// The date, and the letters that need not agree with it.
    fn date(&self) -> Option<(NaiveDate, &'static str)> {
        let (year_letter, year) = self.last_of("yY").unwrap_or(('y', 1970));
        let year = i32::try_from(if self.get('G') == Some(0) {
            1 - year
        } else {
            year
        })
        .ok()?;
        let new_year = NaiveDate::from_yo_opt(year, 1)?;
        let weekday = self.get('E').unwrap_or(7) % 7;
        let to_weekday =
            |from: NaiveDate| weekday - i64::from(from.weekday().num_days_from_sunday());
        let in_week =
            |first: NaiveDate, week: i64| add_days(first, (week - 1) * 7 + to_weekday(first));
        if year_letter == 'Y' {
            // As in Java, a week's year goes with the week alone, so that `YYYY-MM-dd` gives the
            // start of week 1.
            return Some((in_week(new_year, self.get('w').unwrap_or(1))?, "yMd"));
        }
        let first = new_year.with_month(u32::try_from(self.get('M').unwrap_or(1)).ok()?)?;
        let nth_weekday =
            |nth: i64| add_days(first, (nth - 1) * 7 + to_weekday(first).rem_euclid(7));
        let date = match self.last_of("dD").or_else(|| self.last_of("wWF")) {
            Some(('d', day)) => add_days(first, day - 1),
            Some(('D', day)) => add_days(new_year, day - 1),
            Some(('w', week)) => in_week(new_year, week),
            Some(('W', week)) => in_week(first, week),
            Some((_, nth)) => nth_weekday(nth),
            None if self.get('E').is_some() => nth_weekday(1),
            None => Some(first),
        };
        Some((date?, "Y"))
    }
}
