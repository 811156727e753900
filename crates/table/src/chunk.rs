//! Time chunks. Times here are microseconds since 1970 in UTC, as a `timestamp` without a zone is
//! taken to be.

use std::fmt;
use std::ops::Range;
use std::sync::Arc;

use anabranch_core::columns::{cast, column, with_column};
use anabranch_core::names::shown;
use anabranch_core::{Error, Result};
use anabranch_engine::operators::{RowOperator, Transform};
use anabranch_engine::plan::Demand;
use anabranch_engine::runtime::Task;
use arrow::array::{ArrayRef, AsArray, TimestampMicrosecondArray};
use arrow::datatypes::{DataType, SchemaRef, TimeUnit, TimestampMicrosecondType};
use chrono::{DateTime, Datelike, Months, NaiveTime};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

pub(crate) const SECOND: i64 = 1_000_000;
pub(crate) const DAY: i64 = 86_400 * SECOND;
/// The type whose values are such times.
pub(crate) const TIME: DataType = DataType::Timestamp(TimeUnit::Microsecond, None);

/// A unit of time, in UTC. A week starts on Monday.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema,
)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Granularity {
    Second,
    Minute,
    Hour,
    Day,
    Week,
    Month,
    Year,
}

impl Granularity {
    /// The unit that `time` is in, unless that is beyond the calendar.
    pub fn around(self, time: i64) -> Option<Range<i64>> {
        let date = DateTime::from_timestamp_micros(time)?.date_naive();
        let fixed = |length: i64, origin: i64| {
            let start = time - (time - origin).rem_euclid(length);
            Some(start..start + length)
        };
        let (first, months) = match self {
            Self::Second => return fixed(SECOND, 0),
            Self::Minute => return fixed(60 * SECOND, 0),
            Self::Hour => return fixed(3600 * SECOND, 0),
            Self::Day => return fixed(DAY, 0),
            // 1970 began on a Thursday.
            Self::Week => return fixed(7 * DAY, 4 * DAY),
            Self::Month => (date.with_day(1)?, 1),
            Self::Year => (date.with_ordinal(1)?, 12),
        };
        let [start, end] = [first, first.checked_add_months(Months::new(months))?]
            .map(|date| date.and_time(NaiveTime::MIN).and_utc().timestamp_micros());
        Some(start..end)
    }

    /// Whether each unit of this kind lies within one of `larger`.
    pub fn divides(self, larger: Self) -> bool {
        self == larger || self < larger && self != Self::Week
    }

    /// The name of the unit that `time` is in.
    pub fn label(self, time: i64) -> String {
        let format = match self {
            Self::Second | Self::Minute => "%Y-%m-%dT%H%M%S",
            Self::Hour => "%Y-%m-%dT%H",
            Self::Day => "%Y-%m-%d",
            Self::Week => "%G-W%V",
            Self::Month => "%Y-%m",
            Self::Year => "%Y",
        };
        DateTime::from_timestamp_micros(time)
            .map(|time| time.format(format).to_string())
            .unwrap_or_default()
    }
}

impl fmt::Display for Granularity {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&format!("{self:?}").to_lowercase())
    }
}

pub(crate) fn is_time(data_type: &DataType) -> bool {
    matches!(data_type, DataType::Date32 | DataType::Timestamp(..))
}

/// Dates or timestamps as times.
pub(crate) fn times(values: &ArrayRef) -> Result<TimestampMicrosecondArray> {
    Ok(cast(values, &TIME)?
        .as_primitive::<TimestampMicrosecondType>()
        .clone())
}

/// Adds the start of the unit that each row's time is in.
pub(crate) struct Floor {
    pub time: String,
    pub unit: Granularity,
    pub column: String,
}

impl RowOperator for Floor {
    fn describe(&self) -> String {
        format!("find the {} of {}", self.unit, shown(&self.time))
    }

    fn demand(&self, wanted: &Demand) -> Demand {
        wanted.without(&self.column).and([&self.time])
    }

    fn start(&self, _: &Task, _: &SchemaRef, output: &SchemaRef) -> Result<Transform> {
        let name = self.time.clone();
        let unit = self.unit;
        let added = self.column.clone();
        let output = output.clone();
        Ok(Box::new(move |batch| {
            let last = std::cell::RefCell::new(0..0);
            let starts: TimestampMicrosecondArray =
                times(column(&batch, &name)?)?.try_unary(|time| {
                    let mut last = last.borrow_mut();
                    if !last.contains(&time) {
                        let beyond = || {
                            Error::user(format!(
                                "`{name}` holds a time beyond the year 262142, or as far back"
                            ))
                        };
                        *last = unit.around(time).ok_or_else(beyond)?;
                    }
                    Result::<_>::Ok(last.start)
                })?;
            with_column(&batch, &output, &added, Arc::new(starts))
        }))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_time_lies_in_its_week_and_its_month() {
        let micros = |time: &str| {
            DateTime::parse_from_rfc3339(time)
                .unwrap()
                .timestamp_micros()
        };
        let midnight = |day: &str| micros(&format!("{day}T00:00:00Z"));
        let leap_day = micros("2024-02-29T23:59:59Z");
        assert_eq!(
            Granularity::Week.around(leap_day),
            Some(midnight("2024-02-26")..midnight("2024-03-04"))
        );
        assert_eq!(
            Granularity::Month.around(leap_day),
            Some(midnight("2024-02-01")..midnight("2024-03-01"))
        );
        assert_eq!(Granularity::Day.around(-1), Some(midnight("1969-12-31")..0));
    }
}
