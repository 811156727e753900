//! Intervals from text, from a factor and from two times.

use anabranch_core::columns::abbreviate;
use arrow::array::{ArrayRef, IntervalMonthDayNanoArray};
use arrow::datatypes::{
    DataType, Float64Type, IntervalMonthDayNano, IntervalMonthDayNanoType, IntervalUnit,
};
use chrono::{Datelike, NaiveDateTime};
use datafusion::common::{Result, exec_datafusion_err};

use super::calendar::{DAY, SECOND, microseconds, time_at};
use super::{Arguments, Function, Kind};

const INTERVAL: DataType = DataType::Interval(IntervalUnit::MonthDayNano);
const DAYS_IN_A_MONTH: f64 = 30.0;

pub(super) const FUNCTIONS: &[Function] = &[
    Function::new(
        "text_as_interval",
        &[("text", Kind::Text)],
        |_| INTERVAL,
        from_text,
    ),
    Function::new(
        "scale_interval",
        &[("interval", Kind::Interval), ("factor", Kind::Double)],
        |_| INTERVAL,
        scale,
    ),
    Function::new(
        "age",
        &[("to", Kind::Time), ("from", Kind::Time)],
        |_| INTERVAL,
        age,
    ),
];

const fn of_microseconds(count: i64) -> IntervalMonthDayNano {
    IntervalMonthDayNano::new(0, 0, count * 1000)
}

/// Each unit's spellings, none of which has its plural's `s`.
const UNITS: [(&[&str], IntervalMonthDayNano); 13] = [
    (&["microsecond", "usec", "us"], of_microseconds(1)),
    (&["millisecond", "msec", "ms"], of_microseconds(1000)),
    (&["second", "sec", "s", ""], of_microseconds(SECOND)),
    (&["minute", "min", "m"], of_microseconds(60 * SECOND)),
    (&["hour", "hr", "h"], of_microseconds(3600 * SECOND)),
    (&["day", "d"], IntervalMonthDayNano::new(0, 1, 0)),
    (&["week", "w"], IntervalMonthDayNano::new(0, 7, 0)),
    (&["month", "mon"], IntervalMonthDayNano::new(1, 0, 0)),
    (&["quarter"], IntervalMonthDayNano::new(3, 0, 0)),
    (&["year", "yr", "y"], IntervalMonthDayNano::new(12, 0, 0)),
    (&["decade"], IntervalMonthDayNano::new(120, 0, 0)),
    (
        &["century", "centuries"],
        IntervalMonthDayNano::new(1200, 0, 0),
    ),
    (
        &["millennium", "millennia"],
        IntervalMonthDayNano::new(12_000, 0, 0),
    ),
];

/// A fraction of a month becomes days, and one of a day becomes hours.
fn scaled(interval: IntervalMonthDayNano, factor: f64) -> Option<IntervalMonthDayNano> {
    let steadied = |value: f64| (value * 1e6).round() / 1e6;
    let months = f64::from(interval.months) * factor;
    let days = f64::from(interval.days) * factor;
    let days_of_months = steadied(months.fract() * DAYS_IN_A_MONTH);
    let left_over = ((days.fract() + days_of_months.fract()) * DAY as f64).round();
    let whole_days = days.trunc() + days_of_months.trunc() + (left_over / DAY as f64).trunc();
    let rest = ((interval.nanoseconds / 1000) as f64 * factor + left_over % DAY as f64).round();
    // Nanoseconds reach only 292 years, so a longer time is counted in days.
    let (whole_days, rest) = match (rest as i64).checked_mul(1000) {
        Some(_) => (whole_days, rest),
        None => (whole_days + (rest / DAY as f64).trunc(), rest % DAY as f64),
    };
    let whole = |value: f64| {
        i32::try_from(value as i64)
            .ok()
            .filter(|_| value.is_finite())
    };
    Some(IntervalMonthDayNano::new(
        whole(months)?,
        whole(whole_days)?,
        (rest as i64).checked_mul(1000)?,
    ))
}

fn scale(arguments: &Arguments) -> Result<ArrayRef> {
    let intervals = arguments.primitives::<IntervalMonthDayNanoType>(0);
    let factors = arguments.primitives::<Float64Type>(1);
    arguments.each::<IntervalMonthDayNanoArray, _>(|row| {
        let factor = factors.value(row);
        let product = scaled(intervals.value(row), factor).map(Some);
        product
            .ok_or_else(|| exec_datafusion_err!("overflow: an interval times {factor} is too long"))
    })
}

fn from_text(arguments: &Arguments) -> Result<ArrayRef> {
    let mut interval = arguments.setting([0], |[text]| {
        parsed(&text.to_lowercase()).ok_or_else(|| {
            let text = abbreviate(text);
            exec_datafusion_err!("`{text}` is no interval, such as '2 days 3 hours' or '01:30:00'")
        })
    })?;
    arguments.each::<IntervalMonthDayNanoArray, _>(|row| Ok(Some(*interval.at(row)?)))
}

/// Reads amounts with their units, and hours by the clock. A last `ago` turns them all round.
fn parsed(text: &str) -> Option<IntervalMonthDayNano> {
    let (mut rest, sign) = match text.trim().strip_suffix(" ago") {
        Some(amounts) => (amounts, -1.0),
        None => (Some(text.trim()).filter(|text| !text.is_empty())?, 1.0),
    };
    let mut sum = IntervalMonthDayNano::ZERO;
    while !rest.is_empty() {
        let (amount, after) = split_while(rest, |c| c.is_ascii_digit() || "+-.:".contains(c));
        let (unit, after) = split_while(after, |c| c.is_ascii_alphabetic());
        let part = match amount.contains(':') {
            true if unit.is_empty() => scaled(of_microseconds(SECOND), sign * on_clock(amount)?),
            true => None,
            // A bare number before others may mean days, or years and months.
            false if unit.is_empty() && !after.is_empty() => None,
            false => in_unit(sign * amount.parse::<f64>().ok()?, unit),
        };
        sum = sum.checked_add(part?)?;
        rest = after;
    }
    Some(sum)
}

fn split_while(text: &str, belongs: fn(char) -> bool) -> (&str, &str) {
    let (start, rest) = text.split_at(text.find(|c| !belongs(c)).unwrap_or(text.len()));
    (start, rest.trim_start())
}

/// The seconds in `h:m` or `h:m:s`.
fn on_clock(amount: &str) -> Option<f64> {
    let parts = amount.trim_start_matches(['+', '-']).split(':');
    let parts: Vec<f64> = parts.map(|part| part.parse().ok()).collect::<Option<_>>()?;
    let seconds = match parts[..] {
        [hours, minutes] if minutes.fract() == 0.0 => 3600.0 * hours + 60.0 * minutes,
        [hours, minutes, seconds] => 3600.0 * hours + 60.0 * minutes + seconds,
        _ => return None,
    };
    Some(if amount.starts_with('-') {
        -seconds
    } else {
        seconds
    })
}

fn in_unit(amount: f64, unit: &str) -> Option<IntervalMonthDayNano> {
    let find = |name: &str| UNITS.iter().find(|(names, _)| names.contains(&name));
    let (_, unit) = find(unit).or_else(|| find(unit.strip_suffix('s')?))?;
    match unit.months {
        // A fraction of a year is whole months.
        months @ 12.. => in_unit((amount * f64::from(months)).round(), "month"),
        _ => scaled(*unit, amount),
    }
}

fn age(arguments: &Arguments) -> Result<ArrayRef> {
    arguments.each::<IntervalMonthDayNanoArray, _>(|row| {
        let to = time_at(arguments, 0, row)?;
        let from = time_at(arguments, 1, row)?;
        Ok(Some(match from <= to {
            true => by_calendar(from, to),
            false => by_calendar(to, from).wrapping_neg(),
        }))
    })
}

/// Subtracts field by field. A month that is borrowed has the days of the earlier time's.
fn by_calendar(earlier: NaiveDateTime, later: NaiveDateTime) -> IntervalMonthDayNano {
    let time = microseconds(later).rem_euclid(DAY) - microseconds(earlier).rem_euclid(DAY);
    let days = later.day() as i32 - earlier.day() as i32 - i32::from(time < 0);
    let months =
        12 * (later.year() - earlier.year()) + later.month() as i32 - earlier.month() as i32;
    let borrowed = i32::from(days < 0);
    IntervalMonthDayNano::new(
        months - borrowed,
        days + borrowed * i32::from(earlier.num_days_in_month()),
        time.rem_euclid(DAY) * 1000,
    )
}
