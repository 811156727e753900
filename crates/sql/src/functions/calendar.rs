//! Adding units to a time, counting them between two, cutting a time to one, and a date's parts. All
//! reckon in UTC.

use std::ops::Range;

use anabranch_core::columns::abbreviate;
use arrow::array::{ArrayRef, Int64Array, TimestampMicrosecondArray};
use arrow::datatypes::{
    DataType, Int64Type, IntervalMonthDayNano, IntervalMonthDayNanoType, TimeUnit,
    TimestampMicrosecondType as Microseconds,
};
use chrono::{DateTime, Datelike, Months, NaiveDate, NaiveDateTime, NaiveTime, TimeDelta};
use datafusion::common::{Result, ScalarValue, exec_datafusion_err, exec_err};
use itertools::Itertools;

use super::value::Value;
use super::{Arguments, Function, Kind};

const UNIT: (&str, Kind) = ("unit", Kind::Text);
const TIME: (&str, Kind) = ("time", Kind::Time);

pub(super) const FUNCTIONS: &[Function] = &[
    Function::new(
        "date_add",
        &[UNIT, ("n", Kind::Integer), TIME],
        |given| zoned_like(&given[2]),
        date_add,
    ),
    Function::new(
        "date_trunc",
        &[UNIT, TIME],
        |given| zoned_like(&given[1]),
        date_trunc,
    ),
    Function::new(
        "date_bin",
        &[("stride", Kind::Interval), TIME, ("origin", Kind::Time)],
        |given| zoned_like(&given[1]),
        date_bin,
    ),
    Function::new(
        "date_diff",
        &[UNIT, ("from", Kind::Time), ("to", Kind::Time)],
        |_| DataType::Int64,
        date_diff,
    ),
    Function::new(
        "year",
        &[TIME],
        |_| DataType::Int64,
        |times| part(times, |time| time.year().into()),
    ),
    Function::new(
        "month",
        &[TIME],
        |_| DataType::Int64,
        |times| part(times, |time| time.month().into()),
    ),
    Function::new(
        "day",
        &[TIME],
        |_| DataType::Int64,
        |times| part(times, |time| time.day().into()),
    ),
];

#[derive(Clone, Copy)]
enum Unit {
    Microseconds(i64),
    Months(i64),
}

pub(super) const SECOND: i64 = 1_000_000;
pub(crate) const DAY: i64 = 24 * 60 * 60 * SECOND;

const UNITS: [(&str, Unit); 11] = [
    ("microsecond", Unit::Microseconds(1)),
    ("millisecond", Unit::Microseconds(1000)),
    ("second", Unit::Microseconds(SECOND)),
    ("minute", Unit::Microseconds(60 * SECOND)),
    ("hour", Unit::Microseconds(60 * 60 * SECOND)),
    ("day", Unit::Microseconds(DAY)),
    ("week", Unit::Microseconds(7 * DAY)),
    ("month", Unit::Months(1)),
    ("quarter", Unit::Months(3)),
    ("year", Unit::Months(12)),
    ("decade", Unit::Months(120)),
];

/// 1970-01-05, in microseconds.
const A_MONDAY: i64 = 4 * DAY;

/// The years 1 to 9999, in which no step on a time overflows.
const EVERYDAY: Range<i64> = -719_162 * DAY..2_932_897 * DAY;

/// If so, their functions can work a column at a time, with no check of each row.
pub(crate) fn are_everyday(times: &[i64]) -> bool {
    // Without an early exit, this is vectorised.
    times
        .iter()
        .fold(true, |all, time| all & EVERYDAY.contains(time))
}

fn everyday_at(arguments: &Arguments, index: usize) -> bool {
    are_everyday(arguments.primitives::<Microseconds>(index).values())
}

/// The date of an everyday time.
fn date_of(time: i64) -> NaiveDate {
    NaiveDate::from_epoch_days(time.div_euclid(DAY) as i32).unwrap_or_default()
}

pub(super) fn microseconds(time: NaiveDateTime) -> i64 {
    time.and_utc().timestamp_micros()
}

/// `time` plus an interval's months, then its days, then the rest.
pub(super) fn plus(time: NaiveDateTime, interval: IntervalMonthDayNano) -> Option<NaiveDateTime> {
    let time = Unit::Months(1).add(interval.months.into(), time)?;
    let time = Unit::Microseconds(DAY).add(interval.days.into(), time)?;
    Unit::Microseconds(1).add(interval.nanoseconds / 1000, time)
}

impl Unit {
    fn named([name]: [&str; 1]) -> Result<Self> {
        let singular = name.strip_suffix(['s', 'S']).unwrap_or(name);
        UNITS
            .iter()
            .find(|(known, _)| known.eq_ignore_ascii_case(singular))
            .map(|(_, unit)| *unit)
            .ok_or_else(|| {
                let known = UNITS.iter().map(|(name, _)| name).join(", ");
                exec_datafusion_err!(
                    "`{}` is no unit of time; use one of {known}",
                    abbreviate(name)
                )
            })
    }

    /// A day that the new month lacks becomes its last.
    fn add(self, count: i64, time: NaiveDateTime) -> Option<NaiveDateTime> {
        match self {
            Self::Microseconds(size) => {
                time.checked_add_signed(TimeDelta::microseconds(count.checked_mul(size)?))
            }
            Self::Months(size) => {
                let months = Months::new(count.checked_mul(size)?.unsigned_abs().try_into().ok()?);
                if count < 0 {
                    time.checked_sub_months(months)
                } else {
                    time.checked_add_months(months)
                }
            }
        }
    }

    /// The start of the unit that `time` is in. A week starts on Monday.
    fn start(self, time: NaiveDateTime) -> Option<i64> {
        match self {
            Self::Microseconds(size) => {
                let time = microseconds(time);
                Some(time - (time - A_MONDAY).rem_euclid(size))
            }
            Self::Months(size) => {
                let month = i64::from(time.year()) * 12 + i64::from(time.month0());
                let first = month - month.rem_euclid(size);
                let year = first.div_euclid(12).try_into().ok()?;
                let date = NaiveDate::from_ymd_opt(year, first.rem_euclid(12) as u32 + 1, 1)?;
                Some(microseconds(date.and_time(NaiveTime::MIN)))
            }
        }
    }

    /// The most that can be added to the earlier time without passing the later.
    fn between(self, from: NaiveDateTime, to: NaiveDateTime) -> i64 {
        match self {
            _ if from > to => -self.between(to, from),
            Self::Microseconds(size) => (microseconds(to) - microseconds(from)) / size,
            Self::Months(size) => {
                let months = i64::from(to.year() - from.year()) * 12 + i64::from(to.month())
                    - i64::from(from.month());
                (months - i64::from(Self::Months(1).add(months, from) > Some(to))) / size
            }
        }
    }
}

pub(super) fn time_at(arguments: &Arguments, index: usize, row: usize) -> Result<NaiveDateTime> {
    let time =
        DateTime::from_timestamp_micros(arguments.primitives::<Microseconds>(index).value(row));
    time.map(|time| time.naive_utc()).ok_or_else(|| {
        let value = Value::at(arguments.array(index), row);
        exec_datafusion_err!("{value} is outside the calendar")
    })
}

/// A `timestamptz` for one, and otherwise a `timestamp`.
pub(super) fn zoned_like(given: &DataType) -> DataType {
    let zone = if let DataType::Timestamp(_, zone) = given {
        zone.clone()
    } else {
        None
    };
    DataType::Timestamp(TimeUnit::Microsecond, zone)
}

fn date_add(arguments: &Arguments) -> Result<ArrayRef> {
    let mut unit = arguments.setting([0], Unit::named)?;
    let counts = arguments.primitives::<Int64Type>(1);
    arguments.each::<TimestampMicrosecondArray, _>(|row| {
        let count = counts.value(row);
        let time = time_at(arguments, 2, row)?;
        let [name] = unit.texts(row);
        let sum = unit.at(row)?.add(count, time);
        let sum = sum.ok_or_else(|| {
            exec_datafusion_err!("overflow: {time} plus {count} of `{name}` is no time")
        })?;
        Ok(Some(microseconds(sum)))
    })
}

fn date_diff(arguments: &Arguments) -> Result<ArrayRef> {
    let mut unit = arguments.setting([0], Unit::named)?;
    arguments.each::<Int64Array, _>(|row| {
        Ok(Some(unit.at(row)?.between(
            time_at(arguments, 1, row)?,
            time_at(arguments, 2, row)?,
        )))
    })
}

fn date_trunc(arguments: &Arguments) -> Result<ArrayRef> {
    let mut unit = arguments.setting([0], Unit::named)?;
    match unit.fixed().filter(|_| everyday_at(arguments, 1)) {
        Some(&Unit::Microseconds(size)) => return Ok(floored(arguments, size, A_MONDAY)),
        Some(&months) => {
            let start = |time| months.start(date_of(time).into()).unwrap_or_default();
            return Ok(arguments.map::<Microseconds, Microseconds>(1, start));
        }
        None => {}
    }
    arguments.each::<TimestampMicrosecondArray, _>(|row| {
        let time = time_at(arguments, 1, row)?;
        let start = unit.at(row)?.start(time);
        start
            .map(Some)
            .ok_or_else(|| exec_datafusion_err!("overflow: {time} is too early"))
    })
}

/// The start of the stretch of this `size`, counted from `origin`, that the second argument is in.
fn floored(arguments: &Arguments, size: i64, origin: i64) -> ArrayRef {
    arguments.map::<Microseconds, Microseconds>(1, |time| time - (time - origin).rem_euclid(size))
}

fn date_bin(arguments: &Arguments) -> Result<ArrayRef> {
    if let Some(ScalarValue::IntervalMonthDayNano(Some(stride))) = arguments.constant(0)
        && let Some(&ScalarValue::TimestampMicrosecond(Some(origin), _)) = arguments.constant(2)
        && let (0, Ok(days)) = (stride.months, i16::try_from(stride.days))
        && let size @ 1.. = i64::from(days) * DAY + stride.nanoseconds / 1000
        && EVERYDAY.contains(&origin)
        && everyday_at(arguments, 1)
    {
        return Ok(floored(arguments, size, origin));
    }
    let strides = arguments.primitives::<IntervalMonthDayNanoType>(0);
    arguments.each::<TimestampMicrosecondArray, _>(|row| {
        let stride = strides.value(row);
        let length = i64::from(stride.days)
            .saturating_mul(DAY)
            .saturating_add(stride.nanoseconds / 1000);
        let unit = match (stride.months, length) {
            (0, 1..) => Unit::Microseconds(length),
            (1.., 0) => Unit::Months(stride.months.into()),
            _ => return exec_err!("a stride must be positive, and must not mix months with days"),
        };
        let time = time_at(arguments, 1, row)?;
        let origin = time_at(arguments, 2, row)?;
        let count = unit.between(origin, time);
        let mut starts = [count, count - 1]
            .into_iter()
            .filter_map(|it| unit.add(it, origin));
        let start = starts.find(|start| *start <= time).map(microseconds);
        start
            .map(Some)
            .ok_or_else(|| exec_datafusion_err!("overflow: {time} is too early"))
    })
}

fn part(arguments: &Arguments, of: impl Fn(NaiveDate) -> i64) -> Result<ArrayRef> {
    if everyday_at(arguments, 0) {
        return Ok(arguments.map::<Microseconds, Int64Type>(0, |time| of(date_of(time))));
    }
    arguments.each::<Int64Array, _>(|row| Ok(Some(of(time_at(arguments, 0, row)?.date()))))
}
