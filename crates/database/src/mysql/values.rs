//! Converts between columns and the driver's values.

use anabranch_core::Result;
use anabranch_core::columns::cast;
use anabranch_core::types::TEXT;
use arrow::array::{Array, ArrayRef, AsArray};
use arrow::datatypes::{
    DataType, Float64Type, Int64Type, TimeUnit, TimestampMicrosecondType, UInt64Type,
};
use chrono::{DateTime, Datelike, NaiveDate, Timelike};
use mysql_async::Value;

use super::types::is_local_time;
use crate::batches::Cell;
use crate::column::Column;

/// `values` are of the column's type.
pub(super) fn encode(column: &Column, values: &ArrayRef) -> Result<Vec<Value>> {
    let each = |convert: &dyn Fn(usize) -> Option<Value>| {
        let value = |row| {
            if values.is_null(row) {
                Some(Value::NULL)
            } else {
                convert(row)
            }
        };
        (0..values.len())
            .map(|row| value(row).ok_or_else(|| column.cannot_hold(values, row)))
            .collect()
    };
    match values.data_type() {
        DataType::UInt64 => {
            each(&|row| Some(Value::UInt(values.as_primitive::<UInt64Type>().value(row))))
        }
        DataType::Binary => {
            each(&|row| Some(Value::Bytes(values.as_binary::<i32>().value(row).to_vec())))
        }
        kind if kind.is_integer() || *kind == DataType::Boolean => {
            let numbers = cast(values, &DataType::Int64)?;
            each(&|row| Some(Value::Int(numbers.as_primitive::<Int64Type>().value(row))))
        }
        kind if kind.is_floating() => {
            let numbers = cast(values, &DataType::Float64)?;
            each(&|row| {
                Some(numbers.as_primitive::<Float64Type>().value(row))
                    .filter(|it| it.is_finite())
                    .map(Value::Double)
            })
        }
        kind if kind.is_temporal() => {
            let times =
                arrow::compute::cast(values, &DataType::Timestamp(TimeUnit::Microsecond, None))?;
            each(&|row| {
                times
                    .is_valid(row)
                    .then(|| time(times.as_primitive::<TimestampMicrosecondType>().value(row)))?
            })
        }
        _ => {
            let texts = cast(values, &TEXT)?;
            each(&|row| Some(Value::Bytes(texts.as_string_view().value(row).into())))
        }
    }
}

fn time(microseconds: i64) -> Option<Value> {
    let time = DateTime::from_timestamp_micros(microseconds)?;
    let year = u16::try_from(time.year())
        .ok()
        .filter(|year| *year <= 9999)?;
    let [month, day, hour, minute, second] = [
        time.month(),
        time.day(),
        time.hour(),
        time.minute(),
        time.second(),
    ]
    .map(|part| part as u8);
    Some(Value::Date(
        year,
        month,
        day,
        hour,
        minute,
        second,
        time.timestamp_subsec_micros(),
    ))
}

/// The microseconds in what `UNIX_TIMESTAMP` gives.
fn instant(value: &Value) -> Option<i64> {
    match value {
        Value::Int(seconds) => seconds.checked_mul(1_000_000),
        Value::UInt(seconds) => i64::try_from(*seconds).ok()?.checked_mul(1_000_000),
        Value::Bytes(digits) => {
            let digits = str::from_utf8(digits).ok()?;
            let (seconds, fraction) = digits.split_once('.').unwrap_or((digits, ""));
            format!("{seconds}{fraction:0<6}").parse().ok()
        }
        _ => None,
    }
}

pub(super) fn decode<'a>(column: &Column, value: &'a Value) -> Result<Cell<'a>> {
    Ok(match *value {
        Value::NULL => Cell::Null,
        Value::Int(_) | Value::UInt(_) | Value::Bytes(_) if is_local_time(column) => Cell::Whole(
            instant(value)
                .filter(|time| *time != 0)
                .ok_or_else(|| column.unreadable("`0000-00-00`"))?,
        ),
        Value::Int(number) => Cell::Whole(number),
        Value::UInt(number) => number
            .try_into()
            .map_or(Cell::Unsigned(number), Cell::Whole),
        Value::Float(number) => Cell::Float(number.into()),
        Value::Double(number) => Cell::Float(number),
        Value::Bytes(ref bytes) => Cell::Text(bytes),
        Value::Date(year, month, day, hour, minute, second, microsecond) => {
            let time =
                NaiveDate::from_ymd_opt(year.into(), month.into(), day.into()).and_then(|day| {
                    day.and_hms_micro_opt(hour.into(), minute.into(), second.into(), microsecond)
                });
            let time = time
                .ok_or_else(|| column.unreadable(&format!("`{year:04}-{month:02}-{day:02}`")))?
                .and_utc();
            Cell::Whole(if column.data_type == DataType::Date32 {
                time.timestamp() / 86_400
            } else {
                time.timestamp_micros()
            })
        }
        Value::Time(..) => return Err(column.unreadable("a time of day")),
    })
}
