//! Between an instant and the time that a zone's clocks show.

use anabranch_core::columns::abbreviate;
use arrow::array::{ArrayRef, TimestampMicrosecondArray};
use arrow::datatypes::{DataType, TimeUnit};
use chrono::{Datelike, NaiveDate, NaiveDateTime, Offset, TimeDelta, TimeZone};
use chrono_tz::{TZ_VARIANTS, Tz};
use datafusion::common::{Result, exec_datafusion_err};

use super::calendar::{SECOND, microseconds, time_at};
use super::{Arguments, Function, Kind};

const BOTH: &[(&str, Kind)] = &[("zone", Kind::Text), ("time", Kind::Time)];

pub(super) const FUNCTIONS: &[Function] = &[
    Function::new(
        "on_clocks",
        BOTH,
        |_| DataType::Timestamp(TimeUnit::Microsecond, None),
        |arguments| shifted(arguments, offset_at),
    ),
    Function::new(
        "instant_on_clocks",
        BOTH,
        |_| DataType::Timestamp(TimeUnit::Microsecond, Some("UTC".into())),
        |arguments| shifted(arguments, |zone, local| -offset_on_clocks(zone, local)),
    ),
];

/// The library knows each zone's changes up to this year.
const LAST_KNOWN_YEAR: i32 = 2099;

fn zone([name]: [&str; 1]) -> Result<Tz> {
    let mut known = TZ_VARIANTS.into_iter();
    let found = name.parse().ok();
    let found = found.or_else(|| known.find(|zone| zone.name().eq_ignore_ascii_case(name)));
    found.ok_or_else(|| {
        exec_datafusion_err!(
            "`{}` is no time zone; give a name such as 'Europe/Berlin', or for a fixed offset east of Greenwich interval '2 hours'",
            abbreviate(name)
        )
    })
}

fn shifted(arguments: &Arguments, seconds: fn(Tz, NaiveDateTime) -> i32) -> Result<ArrayRef> {
    let mut zone = arguments.setting([0], zone)?;
    arguments.each::<TimestampMicrosecondArray, _>(|row| {
        let time = time_at(arguments, 1, row)?;
        let shift = seconds(*zone.at(row)?, in_known_year(time));
        Ok(Some(microseconds(time) + i64::from(shift) * SECOND))
    })
}

/// The same time in the last known year that has the same calendar, and so the same changes.
fn in_known_year(time: NaiveDateTime) -> NaiveDateTime {
    let calendar =
        |year| NaiveDate::from_ymd_opt(year, 1, 1).map(|it| (it.weekday(), it.leap_year()));
    let alike = (LAST_KNOWN_YEAR - 28..=LAST_KNOWN_YEAR)
        .filter(|_| time.year() > LAST_KNOWN_YEAR)
        .rfind(|year| calendar(*year) == calendar(time.year()));
    alike.and_then(|year| time.with_year(year)).unwrap_or(time)
}

fn offset_at(zone: Tz, instant: NaiveDateTime) -> i32 {
    zone.offset_from_utc_datetime(&instant)
        .fix()
        .local_minus_utc()
}

/// As in PostgreSQL, a time that the clocks show twice is the later, and one that they skip has the
/// offset from before.
fn offset_on_clocks(zone: Tz, local: NaiveDateTime) -> i32 {
    match zone.offset_from_local_datetime(&local).latest() {
        Some(offset) => offset.fix().local_minus_utc(),
        None => offset_at(
            zone,
            local
                .checked_sub_signed(TimeDelta::days(1))
                .unwrap_or(local),
        ),
    }
}
