//! Times and numbers to and from text: by PostgreSQL's masks, by `%` codes, and as a cast does.

use anabranch_core::columns::abbreviate;
use anabranch_core::types::TEXT;
use anabranch_masks::{PostgresNumberMask, PostgresTimeMask};
use arrow::array::{Array, ArrayRef, AsArray, StringViewArray, TimestampMicrosecondArray};
use arrow::datatypes::{
    DataType, DurationMicrosecondType, IntervalMonthDayNanoType, Time64MicrosecondType, TimeUnit,
};
use chrono::NaiveDateTime;
use chrono::format::{Item, Parsed, StrftimeItems};
use datafusion::common::{Result, exec_datafusion_err};
use itertools::Itertools;

use super::arguments::cast;
use super::calendar::{DAY, SECOND, microseconds, time_at};
use super::value::Value;
use super::{Arguments, Function, Kind};

const MASK: (&str, Kind) = ("mask", Kind::Text);

pub(super) const FUNCTIONS: &[Function] = &[
    Function::new(
        "time_by_mask",
        &[("time", Kind::Time), MASK],
        |_| TEXT,
        time_by_mask,
    ),
    Function::new(
        "number_by_mask",
        &[("number", Kind::Number), MASK],
        |_| TEXT,
        number_by_mask,
    ),
    Function::new(
        "read_time",
        &[
            ("text", Kind::Text),
            MASK,
            MASK,
            MASK,
            MASK,
            MASK,
            MASK,
            MASK,
            MASK,
        ],
        |_| DataType::Timestamp(TimeUnit::Microsecond, None),
        read_time,
    )
    .requiring(2),
    Function::new(
        "time_as_text",
        &[("time", Kind::Anything)],
        |_| TEXT,
        time_as_text,
    ),
    Function::new(
        "with_places",
        &[("number", Kind::Number), ("places", Kind::Integer)],
        |_| TEXT,
        with_places,
    ),
];

/// A mask with a `%` has the codes of C's `strftime`.
enum TimeMask {
    Postgres(PostgresTimeMask),
    Codes(Vec<Item<'static>>),
}

fn refusal(mask: &str, why: impl std::fmt::Display) -> datafusion::error::DataFusionError {
    exec_datafusion_err!("`{}` is no mask: {why}", abbreviate(mask))
}

impl TimeMask {
    fn new([mask]: [&str; 1]) -> Result<Self> {
        if mask.contains('%') {
            let codes = StrftimeItems::new(mask).parse_to_owned();
            return codes.map(Self::Codes).map_err(|why| refusal(mask, why));
        }
        let compiled = PostgresTimeMask::new(mask).map(Self::Postgres);
        compiled.map_err(|why| refusal(mask, why))
    }

    fn write(&self, time: NaiveDateTime) -> Result<String> {
        let mut text = String::new();
        match self {
            Self::Postgres(mask) => text = mask.write(time),
            Self::Codes(codes) => {
                let written = time
                    .and_utc()
                    .format_with_items(codes.iter())
                    .write_to(&mut text);
                written.map_err(|_| exec_datafusion_err!("the mask has a code that only reads"))?
            }
        }
        Ok(text)
    }

    fn read(&self, text: &str) -> Option<NaiveDateTime> {
        let codes = match self {
            Self::Postgres(mask) => return mask.read(text),
            Self::Codes(codes) => codes,
        };
        let mut found = Parsed::new();
        chrono::format::parse(&mut found, text, codes.iter()).ok()?;
        // The fields that the mask lacks are those of a period's start.
        if found.timestamp().is_none() {
            if found.to_naive_date().is_err() {
                found
                    .month()
                    .map_or_else(|| found.set_month(1), |_| Ok(()))
                    .ok()?;
                found
                    .day()
                    .map_or_else(|| found.set_day(1), |_| Ok(()))
                    .ok()?;
            }
            found
                .hour_mod_12()
                .map_or_else(|| found.set_hour(0), |_| Ok(()))
                .ok()?;
            found
                .minute()
                .map_or_else(|| found.set_minute(0), |_| Ok(()))
                .ok()?;
        }
        found
            .offset()
            .map_or_else(|| found.set_offset(0), |_| Ok(()))
            .ok()?;
        Some(found.to_datetime().ok()?.naive_utc())
    }
}

fn time_by_mask(arguments: &Arguments) -> Result<ArrayRef> {
    let mut mask = arguments.setting([1], TimeMask::new)?;
    arguments.each::<StringViewArray, _>(|row| {
        mask.at(row)?.write(time_at(arguments, 0, row)?).map(Some)
    })
}

/// The first of the masks that fits counts.
fn read_time(arguments: &Arguments) -> Result<ArrayRef> {
    let masks = (1..arguments.count()).map(|index| arguments.setting([index], TimeMask::new));
    let mut masks: Vec<_> = masks.try_collect()?;
    arguments.each::<TimestampMicrosecondArray, _>(|row| {
        let text = arguments.texts(0).value(row);
        for mask in &mut masks {
            if let Some(time) = mask.at(row)?.read(text) {
                return Ok(Some(microseconds(time)));
            }
        }
        let mask = abbreviate(arguments.texts(1).value(row));
        Err(exec_datafusion_err!(
            "cannot read `{}` as a time by the mask `{mask}`",
            abbreviate(text)
        ))
    })
}

fn number_by_mask(arguments: &Arguments) -> Result<ArrayRef> {
    let mut mask = arguments.setting([1], |[mask]| {
        PostgresNumberMask::new(mask).map_err(|why| refusal(mask, why))
    })?;
    arguments.each::<StringViewArray, _>(|row| {
        let number = Value::at(arguments.array(0), row);
        let mask = mask.at(row)?;
        let text = number
            .digits()
            .and_then(|digits| mask.write(digits))
            .map(Some);
        text.ok_or_else(|| exec_datafusion_err!("{number} cannot be written by a mask"))
    })
}

/// As `%.2f` writes it.
fn with_places(arguments: &Arguments) -> Result<ArrayRef> {
    arguments.each::<StringViewArray, _>(|row| {
        let places = Value::at(arguments.array(1), row)
            .bigint()
            .unwrap_or(0)
            .clamp(0, 100);
        let number = Value::at(arguments.array(0), row).double();
        Ok(number.map(|number| format!("{number:.0$}", places as usize)))
    })
}

fn time_as_text(arguments: &Arguments) -> Result<ArrayRef> {
    let values = arguments.array(0);
    match values.data_type() {
        DataType::Interval(_) => {
            let intervals = values.as_primitive::<IntervalMonthDayNanoType>();
            arguments.each::<StringViewArray, _>(|row| {
                let it = intervals.value(row);
                Ok(Some(length(
                    it.months,
                    it.days.into(),
                    it.nanoseconds / 1000,
                )))
            })
        }
        DataType::Duration(_) => {
            let values = cast(values, &DataType::Duration(TimeUnit::Microsecond))?;
            let durations = values.as_primitive::<DurationMicrosecondType>();
            arguments.each::<StringViewArray, _>(|row| {
                Ok(Some(length(
                    0,
                    durations.value(row) / DAY,
                    durations.value(row) % DAY,
                )))
            })
        }
        DataType::Time64(_) => {
            let values = cast(values, &DataType::Time64(TimeUnit::Microsecond))?;
            let times = values.as_primitive::<Time64MicrosecondType>();
            arguments.each::<StringViewArray, _>(|row| Ok(Some(on_clock(times.value(row)))))
        }
        other => {
            let zone = if matches!(other, DataType::Timestamp(_, Some(_))) {
                "+00"
            } else {
                ""
            };
            let plain = cast(values, &DataType::Timestamp(TimeUnit::Microsecond, None))?;
            arguments.each::<StringViewArray, _>(|row| {
                let written = |time: NaiveDateTime| {
                    format!(
                        "{} {}{zone}",
                        time.date(),
                        on_clock(microseconds(time).rem_euclid(DAY))
                    )
                };
                Ok(Value::at(&plain, row).time().map(written))
            })
        }
    }
}

/// `hh:mm:ss`, and as many places as it needs.
fn on_clock(microseconds: i64) -> String {
    let sign = if microseconds < 0 { "-" } else { "" };
    let seconds = (microseconds / SECOND).abs();
    let fraction = format!(".{:06}", (microseconds % SECOND).abs());
    let fraction = fraction.trim_end_matches(['0', '.']);
    let [hours, minutes, seconds] = [seconds / 3600, seconds / 60 % 60, seconds % 60];
    format!("{sign}{hours:02}:{minutes:02}:{seconds:02}{fraction}")
}

/// An interval as PostgreSQL writes it.
fn length(months: i32, days: i64, microseconds: i64) -> String {
    let months = i64::from(months);
    let units = [(months / 12, "year"), (months % 12, "mon"), (days, "day")];
    let units = units.into_iter().filter(|(count, _)| *count != 0);
    let plural = |count| if count == 1 { "" } else { "s" };
    let mut parts = units
        .map(|(n, unit)| format!("{n} {unit}{}", plural(n)))
        .collect_vec();
    if microseconds != 0 || parts.is_empty() {
        parts.push(on_clock(microseconds));
    }
    for at in 1..parts.len() {
        if parts[at - 1].starts_with('-') && !parts[at].starts_with('-') {
            parts[at].insert(0, '+');
        }
    }
    parts.join(" ")
}
