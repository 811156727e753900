//! A moment, as a user gives it in a parameter or a flag.

use chrono::{DateTime, NaiveDate, NaiveDateTime, NaiveTime, TimeDelta, TimeZone, Utc};

use crate::Diagnostic;

/// Reads RFC 3339, or a date or a time in `zone`.
pub fn moment(text: &str, zone: &impl TimeZone) -> Result<DateTime<Utc>, Diagnostic> {
    let time = || text.replace(' ', "T").parse::<NaiveDateTime>().ok();
    let day = || {
        text.parse::<NaiveDate>()
            .ok()
            .map(|day| day.and_time(NaiveTime::MIN))
    };
    // A time that the clocks skip stands for when they have done so.
    let in_zone = |time: NaiveDateTime| {
        (0..=24 * 60).find_map(|minutes| {
            zone.from_local_datetime(&time.checked_add_signed(TimeDelta::minutes(minutes))?)
                .earliest()
        })
    };
    let moment = text
        .parse()
        .ok()
        .or_else(|| Some(in_zone(time().or_else(day)?)?.to_utc()));
    moment.ok_or_else(|| {
        Diagnostic::new(format!(
            "`{text}` is no time, such as 2026-03-01 or 2026-03-01T06:00:00Z"
        ))
    })
}
