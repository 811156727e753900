//! Adding units to a time, counting them between two, and a date's parts. All reckon in UTC.

use anabranch_core::columns::abbreviate;
use arrow::array::{ArrayRef, Int64Array, TimestampMicrosecondArray};
use arrow::datatypes::{DataType, Int64Type, TimeUnit};
use chrono::{Datelike, Months, NaiveDateTime, TimeDelta};
use datafusion::common::{Result, exec_datafusion_err};
use itertools::Itertools;

use super::value::Value;
use super::{Arguments, Function, Kind};

const UNIT: (&str, Kind) = ("unit", Kind::Text);
const TIME: (&str, Kind) = ("time", Kind::Time);

pub(super) const FUNCTIONS: &[Function] = &[
    Function::new(
        "date_add",
        &[UNIT, ("n", Kind::Integer), TIME],
        type_of_sum,
        date_add,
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
    Milliseconds(i64),
    Months(i64),
}

const UNITS: [(&str, Unit); 9] = [
    ("millisecond", Unit::Milliseconds(1)),
    ("second", Unit::Milliseconds(1000)),
    ("minute", Unit::Milliseconds(60 * 1000)),
    ("hour", Unit::Milliseconds(60 * 60 * 1000)),
    ("day", Unit::Milliseconds(24 * 60 * 60 * 1000)),
    ("week", Unit::Milliseconds(7 * 24 * 60 * 60 * 1000)),
    ("month", Unit::Months(1)),
    ("quarter", Unit::Months(3)),
    ("year", Unit::Months(12)),
];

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
            Self::Milliseconds(size) => {
                time.checked_add_signed(TimeDelta::try_milliseconds(count.checked_mul(size)?)?)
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

    /// The most that can be added to the earlier time without passing the later.
    fn between(self, from: NaiveDateTime, to: NaiveDateTime) -> i64 {
        match self {
            _ if from > to => -self.between(to, from),
            Self::Milliseconds(size) => (to - from).num_milliseconds() / size,
            Self::Months(size) => {
                let months = i64::from(to.year() - from.year()) * 12 + i64::from(to.month())
                    - i64::from(from.month());
                (months - i64::from(Self::Months(1).add(months, from) > Some(to))) / size
            }
        }
    }
}

fn time_at(arguments: &Arguments, index: usize, row: usize) -> Result<NaiveDateTime> {
    let value = Value::at(arguments.array(index), row);
    value
        .time()
        .ok_or_else(|| exec_datafusion_err!("{value} is outside the calendar"))
}

fn type_of_sum(given: &[DataType]) -> DataType {
    let zone = if let DataType::Timestamp(_, zone) = &given[2] {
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
        Ok(Some(sum.and_utc().timestamp_micros()))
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

fn part(arguments: &Arguments, of: fn(NaiveDateTime) -> i64) -> Result<ArrayRef> {
    arguments.each::<Int64Array, _>(|row| Ok(Some(of(time_at(arguments, 0, row)?))))
}
