//! A moment.

use std::fmt;
use std::ops::{Add, Sub};
use std::time::Duration;

use chrono::{DateTime, NaiveDate, NaiveDateTime, NaiveTime, SecondsFormat, TimeDelta, TimeZone, Utc};
use serde::{Deserialize, Serialize, Serializer};
use utoipa::ToSchema;

use crate::{Error, Result};

/// A moment, in RFC 3339.
// The store holds it as milliseconds since 1970, which is the only form that is read.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Deserialize, ToSchema)]
#[schema(value_type = String, format = DateTime)]
pub struct Time(pub(crate) i64);

impl Time {
    /// The same moment.
    pub fn utc(self) -> DateTime<Utc> {
        DateTime::from_timestamp_millis(self.0).unwrap_or_default()
    }
}

/// A moment as a user gives it: in RFC 3339, or as a date or a time in `zone`.
pub fn moment(text: &str, zone: &impl TimeZone) -> Result<DateTime<Utc>> {
    let time = || text.replace(' ', "T").parse::<NaiveDateTime>().ok();
    let day = || text.parse::<NaiveDate>().ok().map(|day| day.and_time(NaiveTime::MIN));
    // A time that the clocks skip stands for when they have done so.
    let in_zone = |time: NaiveDateTime| {
        (0..=24 * 60).find_map(|minutes| {
            zone.from_local_datetime(&time.checked_add_signed(TimeDelta::minutes(minutes))?).earliest()
        })
    };
    let moment = text.parse().ok().or_else(|| Some(in_zone(time().or_else(day)?)?.to_utc()));
    moment.ok_or_else(|| Error::Invalid(format!("`{text}` is no time, such as 2026-03-01 or 2026-03-01T06:00:00Z")))
}

impl<Zone: TimeZone> From<DateTime<Zone>> for Time {
    fn from(time: DateTime<Zone>) -> Self {
        Self(time.timestamp_millis())
    }
}

impl Add<Duration> for Time {
    type Output = Self;

    fn add(self, length: Duration) -> Self {
        Self(self.0 + length.as_millis() as i64)
    }
}

impl Sub<Duration> for Time {
    type Output = Self;

    fn sub(self, length: Duration) -> Self {
        Self(self.0 - length.as_millis() as i64)
    }
}

/// To the second.
impl fmt::Display for Time {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.utc().to_rfc3339_opts(SecondsFormat::Secs, true))
    }
}

impl Serialize for Time {
    fn serialize<S: Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
        to.serialize_str(&self.utc().to_rfc3339_opts(SecondsFormat::Millis, true))
    }
}
