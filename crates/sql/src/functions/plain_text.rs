//! Times, intervals and floats as text, as a cast writes them.

use std::sync::Arc;

use anabranch_core::types::{TEXT, field};
use arrow::array::{Array, ArrayRef, AsArray, ListArray, StringViewArray};
use arrow::datatypes::{
    DataType, DurationMicrosecondType, IntervalMonthDayNanoType, Time64MicrosecondType, TimeUnit,
};
use chrono::NaiveDateTime;
use datafusion::common::Result;
use itertools::Itertools;

use super::arguments::{cast, list_of_text};
use super::calendar::{DAY, SECOND, microseconds};
use super::value::Value;
use super::{Arguments, Function, Kind};

pub(super) const FUNCTIONS: &[Function] = &[
    Function::new(
        "as_plain_text",
        &[("value", Kind::Anything)],
        |_| TEXT,
        |arguments| written(arguments.array(0)),
    ),
    Function::new(
        "as_plain_texts",
        &[("list", Kind::Nested)],
        list_of_text,
        each_item_written,
    ),
];

/// Whether Arrow's cast writes this type in another way than SQL's.
pub(crate) fn has_own_text(data_type: &DataType) -> bool {
    use DataType::{Duration, Float32, Float64, Interval, Time64, Timestamp};
    matches!(
        data_type,
        Timestamp(..) | Time64(_) | Interval(_) | Duration(_) | Float32 | Float64
    )
}

fn each_item_written(arguments: &Arguments) -> Result<ArrayRef> {
    let (item, offsets, items, nulls) = arguments.array(0).as_list::<i32>().clone().into_parts();
    let item = Arc::new(field(item.name(), &TEXT));
    let lists = ListArray::try_new(item, offsets, written(&items)?, nulls)?;
    Ok(Arc::new(lists))
}

fn written(values: &ArrayRef) -> Result<ArrayRef> {
    let each = |text: &dyn Fn(usize) -> Option<String>| -> Result<ArrayRef> {
        let texts = (0..values.len()).map(|row| values.is_valid(row).then(|| text(row))?);
        Ok(Arc::new(texts.collect::<StringViewArray>()))
    };
    match values.data_type() {
        DataType::Float32 | DataType::Float64 => {
            let texts = cast(values, &TEXT)?;
            each(&|row| Some(with_usual_exponent(texts.as_string_view().value(row))))
        }
        DataType::Interval(_) => each(&|row| {
            let it = values.as_primitive::<IntervalMonthDayNanoType>().value(row);
            Some(length(it.months, it.days.into(), it.nanoseconds / 1000))
        }),
        DataType::Duration(_) => {
            let values = cast(values, &DataType::Duration(TimeUnit::Microsecond))?;
            let durations = values.as_primitive::<DurationMicrosecondType>().values();
            each(&|row| Some(length(0, durations[row] / DAY, durations[row] % DAY)))
        }
        DataType::Time64(_) => {
            let values = cast(values, &DataType::Time64(TimeUnit::Microsecond))?;
            let times = values.as_primitive::<Time64MicrosecondType>();
            each(&|row| Some(on_clock(times.value(row))))
        }
        other => {
            let is_zoned = matches!(other, DataType::Timestamp(_, Some(_)));
            let zone = if is_zoned { "+00" } else { "" };
            let plain = cast(values, &DataType::Timestamp(TimeUnit::Microsecond, None))?;
            let in_full = |time: NaiveDateTime| {
                let clock = on_clock(microseconds(time).rem_euclid(DAY));
                format!("{} {clock}{zone}", time.date())
            };
            each(&|row| Value::at(&plain, row).time().map(in_full))
        }
    }
}

/// A number below 0.0001 has an exponent, and an exponent has a sign and two digits at least.
fn with_usual_exponent(number: &str) -> String {
    let is_tiny = number.trim_start_matches('-').starts_with("0.0000");
    let number = match is_tiny.then(|| number.parse::<f64>()) {
        Some(Ok(tiny)) => format!("{tiny:e}"),
        _ => number.to_owned(),
    };
    let parts = number.split_once('e');
    let parts = parts.and_then(|(digits, power)| Some((digits, power.parse::<i32>().ok()?)));
    match parts {
        Some((digits, power)) => format!("{digits}e{power:+03}"),
        None => number,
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
