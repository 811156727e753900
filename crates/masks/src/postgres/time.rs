//! Masks such as `YYYY-MM-DD HH24:MI`, and writing a time by one.

use chrono::{Datelike, NaiveDateTime, Timelike};

use super::{Part, parts, unsupported};
use crate::time::{MONTHS, WEEKDAYS};

/// The length of the longest name, to which the others are padded.
const NAME_WIDTH: usize = 9;
/// The Julian day before 0001-01-01.
pub(super) const JULIAN_EPOCH: i64 = 1_721_425;

/// A part of a time that is written in digits.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Number {
    Year,
    IsoYear,
    Century,
    Quarter,
    Month,
    WeekOfYear,
    IsoWeek,
    WeekOfMonth,
    DayOfYear,
    Day,
    Weekday,
    IsoWeekday,
    JulianDay,
    Hour,
    ClockHour,
    Minute,
    Second,
    SecondOfDay,
    Fraction,
    ZoneHours,
    ZoneMinutes,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Field {
    /// With its usual count of digits.
    Digits(Number, usize),
    MonthName,
    ShortMonthName,
    DayName,
    ShortDayName,
    Meridiem,
    Era,
    Zone,
}

#[derive(Clone, Copy, PartialEq)]
enum Pattern {
    Field(Field),
    Unpadded,
    Unsupported,
}

const fn digits(number: Number, count: usize) -> Pattern {
    Pattern::Field(Field::Digits(number, count))
}

/// A pattern stands before those that it starts with.
const PATTERNS: [(&str, Pattern); 53] = [
    ("A.D.", Pattern::Unsupported),
    ("B.C.", Pattern::Unsupported),
    ("A.M.", Pattern::Unsupported),
    ("P.M.", Pattern::Unsupported),
    ("AD", Pattern::Field(Field::Era)),
    ("BC", Pattern::Field(Field::Era)),
    ("AM", Pattern::Field(Field::Meridiem)),
    ("PM", Pattern::Field(Field::Meridiem)),
    ("CC", digits(Number::Century, 2)),
    ("DAY", Pattern::Field(Field::DayName)),
    ("DDD", digits(Number::DayOfYear, 3)),
    ("DD", digits(Number::Day, 2)),
    ("DY", Pattern::Field(Field::ShortDayName)),
    ("D", digits(Number::Weekday, 1)),
    ("FF1", digits(Number::Fraction, 1)),
    ("FF2", digits(Number::Fraction, 2)),
    ("FF3", digits(Number::Fraction, 3)),
    ("FF4", digits(Number::Fraction, 4)),
    ("FF5", digits(Number::Fraction, 5)),
    ("FF6", digits(Number::Fraction, 6)),
    ("FM", Pattern::Unpadded),
    ("FX", Pattern::Unsupported),
    ("HH24", digits(Number::Hour, 2)),
    ("HH12", digits(Number::ClockHour, 2)),
    ("HH", digits(Number::ClockHour, 2)),
    ("IDDD", Pattern::Unsupported),
    ("ID", digits(Number::IsoWeekday, 1)),
    ("IW", digits(Number::IsoWeek, 2)),
    ("IYYY", digits(Number::IsoYear, 4)),
    ("I", Pattern::Unsupported),
    ("J", digits(Number::JulianDay, 1)),
    ("MI", digits(Number::Minute, 2)),
    ("MM", digits(Number::Month, 2)),
    ("MONTH", Pattern::Field(Field::MonthName)),
    ("MON", Pattern::Field(Field::ShortMonthName)),
    ("MS", digits(Number::Fraction, 3)),
    ("OF", digits(Number::ZoneHours, 2)),
    ("Q", digits(Number::Quarter, 1)),
    ("RM", Pattern::Unsupported),
    ("SSSSS", digits(Number::SecondOfDay, 1)),
    ("SSSS", digits(Number::SecondOfDay, 1)),
    ("SS", digits(Number::Second, 2)),
    ("TZH", digits(Number::ZoneHours, 2)),
    ("TZM", digits(Number::ZoneMinutes, 2)),
    ("TZ", Pattern::Field(Field::Zone)),
    ("TM", Pattern::Unsupported),
    ("US", digits(Number::Fraction, 6)),
    ("WW", digits(Number::WeekOfYear, 2)),
    ("W", digits(Number::WeekOfMonth, 1)),
    ("YYYY", digits(Number::Year, 4)),
    ("YYY", Pattern::Unsupported),
    ("YY", digits(Number::Year, 2)),
    ("Y", Pattern::Unsupported),
];

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Case {
    Upper,
    Capital,
    Lower,
}

impl Case {
    fn of(written: &str) -> Self {
        match written.chars().take(2).filter(|c| c.is_uppercase()).count() {
            0 => Self::Lower,
            1 => Self::Capital,
            _ => Self::Upper,
        }
    }

    fn applied(self, word: &str) -> String {
        match self {
            Self::Upper => word.to_uppercase(),
            Self::Capital => word.to_owned(),
            Self::Lower => word.to_lowercase(),
        }
    }
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Item {
    Field {
        field: Field,
        case: Case,
        is_padded: bool,
    },
    /// The `st` of `1st`, after a number.
    Ordinal(Case),
    Literal(char),
}

/// A mask for dates and times, in English and in UTC.
pub struct PostgresTimeMask(pub(super) Vec<Item>);

impl PostgresTimeMask {
    /// The error says what is wrong with the mask.
    pub fn new(mask: &str) -> Result<Self, String> {
        let mut items = Vec::new();
        let mut is_padded = true;
        for part in parts(mask, &PATTERNS)? {
            match part {
                Part::Pattern(Pattern::Unsupported, written) => return Err(unsupported(written)),
                Part::Pattern(Pattern::Unpadded, _) => is_padded = false,
                Part::Pattern(Pattern::Field(field), written) => items.push(Item::Field {
                    field,
                    case: Case::of(written),
                    is_padded: std::mem::replace(&mut is_padded, true),
                }),
                Part::Literal(letter) => items.push(Item::Literal(letter)),
            }
            if let [
                ..,
                Item::Field { field, .. },
                Item::Literal(t),
                Item::Literal(h),
            ] = items[..]
                && matches!(field, Field::Digits(..))
                && matches!([t, h], ['T', 'H'] | ['t', 'h'])
            {
                items.truncate(items.len() - 2);
                items.push(Item::Ordinal(Case::of(&format!("{t}{h}"))));
            }
        }
        Ok(Self(items))
    }

    /// `time` as text.
    pub fn write(&self, time: NaiveDateTime) -> String {
        let mut text = String::new();
        for item in &self.0 {
            match *item {
                Item::Literal(letter) => text.push(letter),
                Item::Ordinal(case) => text += &case.applied(ordinal_ending(&text)),
                Item::Field {
                    field,
                    case,
                    is_padded,
                } => text += &case.applied(&field.written(time, is_padded)),
            }
        }
        text
    }
}

fn ordinal_ending(number: &str) -> &'static str {
    match number.as_bytes() {
        [.., b'1', b'0'..=b'9'] => "th",
        [.., b'1'] => "st",
        [.., b'2'] => "nd",
        [.., b'3'] => "rd",
        _ => "th",
    }
}

impl Field {
    fn written(self, time: NaiveDateTime, is_padded: bool) -> String {
        let padded = |name: &str| format!("{name:0$}", if is_padded { NAME_WIDTH } else { 0 });
        let month = MONTHS[time.month0() as usize];
        let day = WEEKDAYS[time.weekday().num_days_from_monday() as usize];
        match self {
            Self::Digits(Number::ZoneHours, _) => "+00".to_owned(),
            Self::Digits(number, count) => {
                let is_padded = is_padded || number == Number::Fraction;
                let width = if is_padded { count } else { 0 };
                format!("{:01$}", number.of(time, count), width)
            }
            Self::MonthName => padded(month),
            Self::ShortMonthName => month[..3].to_owned(),
            Self::DayName => padded(day),
            Self::ShortDayName => day[..3].to_owned(),
            Self::Meridiem => if time.hour() < 12 { "AM" } else { "PM" }.to_owned(),
            Self::Era => if time.year() > 0 { "AD" } else { "BC" }.to_owned(),
            Self::Zone => "UTC".to_owned(),
        }
    }
}

impl Number {
    fn of(self, time: NaiveDateTime, digits: usize) -> i64 {
        let (_, year) = time.year_ce();
        i64::from(match self {
            Self::Year if digits == 2 => year % 100,
            Self::Year => year,
            Self::IsoYear => return time.iso_week().year().into(),
            Self::Century => year.div_ceil(100),
            Self::Quarter => time.quarter(),
            Self::Month => time.month(),
            Self::WeekOfYear => time.ordinal().div_ceil(7),
            Self::IsoWeek => time.iso_week().week(),
            Self::WeekOfMonth => time.day().div_ceil(7),
            Self::DayOfYear => time.ordinal(),
            Self::Day => time.day(),
            Self::Weekday => time.weekday().number_from_sunday(),
            Self::IsoWeekday => time.weekday().number_from_monday(),
            Self::JulianDay => return i64::from(time.num_days_from_ce()) + JULIAN_EPOCH,
            Self::Hour => time.hour(),
            Self::ClockHour => time.hour12().1,
            Self::Minute => time.minute(),
            Self::Second => time.second(),
            Self::SecondOfDay => time.num_seconds_from_midnight(),
            Self::Fraction => time.nanosecond() / 10_u32.pow(9 - digits as u32),
            Self::ZoneHours | Self::ZoneMinutes => 0,
        })
    }
}
