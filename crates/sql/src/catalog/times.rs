//! The functions on dates, times and intervals.

use arrow::datatypes::{DataType, IntervalMonthDayNano, TimeUnit};
use datafusion::common::{Result, ScalarValue, plan_err};
use datafusion::logical_expr::Operator::{IntegerDivide, Minus, Multiply, Plus};
use datafusion::logical_expr::{Expr, lit};

use super::{Entry, ScalarForm, constant_text, first};
use crate::typing::{INTERVAL, TIMESTAMP, Typer, timestamptz};

const TIME_OF_DAY: DataType = DataType::Time64(TimeUnit::Microsecond);

pub(super) const ENTRIES: &[Entry<ScalarForm>] = entries! {
    "now()" | "transaction_timestamp" => "`run_start`", |typer, _| now(typer, &timestamptz());
    "localtimestamp()" => "`run_start` as a `timestamp`", |typer, _| now(typer, &TIMESTAMP);
    "current_date()" => "the date of `run_start`", |typer, _| now(typer, &DataType::Date32);
    "current_time()" | "localtime" => "the time of day of `run_start`", |typer, _| now(typer, &TIME_OF_DAY);
    "date(value)" => "the value, cast to a date", |typer, mut it| typer.cast(it.remove(0), &DataType::Date32);
    "make_date(year, month, day)" => "that date";
    "make_time(hour, minute, second)" => "that time of day", make_time;
    "make_timestamp(year, month, day, hour, minute, second)" => "that `timestamp`", make_timestamp;
    "make_interval([years=0, months=0, weeks=0, days=0, hours=0, mins=0, secs=0])" => "the sum of those, as in `make_interval(days => n)`", make_interval;
    "date_part(unit, time)" => "a part of a time or an interval, as `extract(unit from time)` does; also `'dow'`, `'isodow'`, `'doy'`, `'isoyear'`, `'century'` and `'epoch'`", date_part;
    "year(time)" => "the year";
    "quarter(time)" => "the quarter, from 1", |typer, it| part(typer, "quarter", it);
    "month(time)" => "the month, from 1";
    "week(time)" | "weekofyear" => "the ISO week", |typer, it| part(typer, "week", it);
    "day(time)" | "dayofmonth" => "the day of the month";
    "dayofweek(time)" | "weekday" => "the weekday, from 0 for Sunday", |typer, it| part(typer, "dow", it);
    "isodow(time)" => "the weekday, from 1 for Monday", |typer, it| part(typer, "isodow", it);
    "dayofyear(time)" => "the day of the year, from 1", |typer, it| part(typer, "doy", it);
    "hour(time)" => "the hour", |typer, it| part(typer, "hour", it);
    "minute(time)" => "the minute", |typer, it| part(typer, "minute", it);
    "second(time)" => "the whole second", |typer, it| part(typer, "second", it);
    "dayname(time)" => "the weekday's English name", |typer, mut it| to_char(typer, vec![it.remove(0), lit("FMDay")]);
    "monthname(time)" => "the month's English name", |typer, mut it| to_char(typer, vec![it.remove(0), lit("FMMonth")]);
    "last_day(time)" => "the last date of its month", last_day;
    "date_trunc(unit, time)" => "the start of the unit that the time is in", date_trunc;
    "date_bin(stride, time [, origin])" => "the start of the stride that the time is in, counted from `origin` or 1970", date_bin;
    "date_add(unit, n [, time])" | "dateadd" => "the time plus `n` [units](functions.md#times); also `date_add(time, interval)`", date_add;
    "date_sub(time, interval)" => "the time less the interval", |typer, it| { let [time, length] = first(&it); typer.binary(time, Minus, length) };
    "date_diff(unit, from, to)" => "the whole units that have elapsed";
    "datediff(unit, from, to)" => "how often a new unit has begun: from 31 January to 1 February is one month", datediff;
    "age(to [, from])" => "the years, months, days and hours between two times; `age(from)` counts to today", age;
    "timezone(zone, time)" => "`time at time zone zone`", timezone;
    "to_local_time(time)" => "the `timestamp` that a `timestamptz` is in UTC", |typer, mut it| typer.cast(it.remove(0), &TIMESTAMP);
    "to_char(value, mask)" => "a time or a number as text, by a [mask](functions.md#postgresqls-masks)", to_char;
    "to_date(value [, mask, ...])" => "the date that a text is, by the first mask that fits", to_date;
    "to_time(text [, mask, ...])" => "the time of day that a text is, by `%` codes";
    "to_timestamp(value [, mask, ...])" => "the `timestamptz` that a text is, or a number of seconds since 1970", to_timestamp;
    "to_timestamp_seconds(value [, mask, ...])" => "as `to_timestamp`, in whole seconds", |typer, it| in_unit(typer, "second", it);
    "to_timestamp_millis(value [, mask, ...])" => "as `to_timestamp`, where a number counts milliseconds", |typer, it| in_unit(typer, "millisecond", it);
    "to_timestamp_micros(value [, mask, ...])" => "as `to_timestamp`, where a number counts microseconds", |typer, it| in_unit(typer, "microsecond", it);
    "to_timestamp_nanos(value [, mask, ...])" => "as `to_timestamp`, but in nanoseconds, which reach only from 1678 to 2261";
    "strftime(time, mask)" => "the time as text, by `%` codes, with `%f` for microseconds", |typer, it| to_char(typer, with_microseconds(it));
    "strptime(text, mask)" => "the `timestamp` that a text is, by such codes", |typer, it| typer.call("read_time", with_microseconds(it));
    "epoch(time)" => "the seconds since 1970, or in an interval, as a `double`", |typer, mut it| date_part(typer, vec![lit("epoch"), it.remove(0)]);
    "epoch_ms(value)" => "a time's milliseconds since 1970, or the `timestamp` that so many are", epoch_ms;
    "to_unixtime(value [, mask, ...])" => "the whole seconds since 1970", to_unixtime;
    "from_unixtime(seconds)" => "the `timestamp` so many seconds after 1970", |typer, it| typer.cast(to_timestamp(typer, it)?, &TIMESTAMP);
};

fn now(typer: &Typer, in_type: &DataType) -> Result<Expr> {
    let now =
        ScalarValue::TimestampMicrosecond(Some(typer.now.timestamp_micros()), Some("UTC".into()));
    typer.cast(lit(now), in_type)
}

fn interval(months: i32, days: i32, microseconds: i64) -> Expr {
    let value = IntervalMonthDayNano::new(months, days, microseconds * 1000);
    lit(ScalarValue::IntervalMonthDayNano(Some(value)))
}

/// A text as the timestamp that it spells, in UTC if it has a zone, and anything else as it is.
fn time(typer: &Typer, value: Expr) -> Result<Expr> {
    match typer.type_of(&value)?.is_string() {
        true => typer.cast(typer.cast(value, &timestamptz())?, &TIMESTAMP),
        false => Ok(value),
    }
}

fn make_time(typer: &Typer, arguments: Vec<Expr>) -> Result<Expr> {
    if typer.type_of(&arguments[2])?.is_integer() {
        return typer.call("make_time", arguments);
    }
    let on_some_day = [vec![lit(1970), lit(1), lit(1)], arguments].concat();
    typer.cast(make_timestamp(typer, on_some_day)?, &TIME_OF_DAY)
}

fn make_timestamp(typer: &Typer, arguments: Vec<Expr>) -> Result<Expr> {
    let [year, month, day, hour, minute, second] = first(&arguments);
    let date = typer.call("make_date", vec![year, month, day])?;
    let clock = typer.call("make_time", vec![hour, minute, lit(0)])?;
    let whole = typer.binary(date, Plus, typer.cast(clock, &TIME_OF_DAY)?)?;
    typer.binary(
        whole,
        Plus,
        typer.binary(second, Multiply, interval(0, 0, 1_000_000))?,
    )
}

fn make_interval(typer: &Typer, amounts: Vec<Expr>) -> Result<Expr> {
    let calendar =
        [(12, 0), (1, 0), (0, 7), (0, 1)].map(|(months, days)| interval(months, days, 0));
    let clock = [3600, 60, 1].map(|seconds| interval(0, 0, seconds * 1_000_000));
    let mut parts = amounts.into_iter().zip(calendar.into_iter().chain(clock));
    parts.try_fold(interval(0, 0, 0), |sum, (amount, unit)| {
        typer.binary(sum, Plus, typer.binary(amount, Multiply, unit)?)
    })
}

fn date_part(typer: &Typer, arguments: Vec<Expr>) -> Result<Expr> {
    let [unit, value] = first(&arguments);
    let value = time(typer, value)?;
    let name = constant_text(&unit).unwrap_or_default().to_lowercase();
    // DataFusion would give all of a difference in the unit, and not what is left after the days.
    let value = match typer.type_of(&value)? {
        DataType::Duration(_) => typer.cast(value, &INTERVAL)?,
        // It would look each time up in the rules of UTC.
        DataType::Timestamp(unit, Some(_)) => {
            typer.cast(value, &DataType::Timestamp(unit, None))?
        }
        _ => value,
    };
    let of = |unit: Expr| typer.call("date_part", vec![unit, value.clone()]);
    let years = |length: i64, first: i64| {
        let year = typer.binary(of(lit("year"))?, Plus, lit((length - 1) * first))?;
        typer.binary(year, IntegerDivide, lit(length))
    };
    let is_length = matches!(typer.type_of(&value)?, DataType::Interval(_));
    match name.as_str() {
        "decade" => years(10, 0),
        "century" => years(100, (!is_length).into()),
        "millennium" => years(1000, (!is_length).into()),
        // DataFusion counts a year as twelve months of 30 days.
        "epoch" if is_length => {
            let years = typer.cast(of(lit("year"))?, &DataType::Float64)?;
            let rest_of_years = typer.binary(years, Multiply, lit(5.25 * 86_400.0))?;
            typer.binary(of(unit)?, Plus, rest_of_years)
        }
        "dayofweek" => of(lit("dow")),
        "dayofyear" => of(lit("doy")),
        _ => of(unit),
    }
}

fn part(typer: &Typer, unit: &str, mut arguments: Vec<Expr>) -> Result<Expr> {
    arguments.insert(0, lit(unit));
    typer.cast(date_part(typer, arguments)?, &DataType::Int64)
}

fn date_trunc(typer: &Typer, arguments: Vec<Expr>) -> Result<Expr> {
    let [unit, value] = first(&arguments);
    match typer.type_of(&value)? {
        DataType::Time64(_) => typer.call_library("date_trunc", arguments),
        _ => typer.call("date_trunc", vec![unit, time(typer, value)?]),
    }
}

fn date_bin(typer: &Typer, mut arguments: Vec<Expr>) -> Result<Expr> {
    arguments.resize(3, lit("1970-01-01"));
    let [stride, value, origin] = first(&arguments);
    let stride = typer.cast(stride, &INTERVAL)?;
    typer.call(
        "date_bin",
        vec![stride, time(typer, value)?, time(typer, origin)?],
    )
}

fn last_day(typer: &Typer, mut arguments: Vec<Expr>) -> Result<Expr> {
    let start = date_trunc(typer, vec![lit("month"), arguments.remove(0)])?;
    typer.cast(
        typer.binary(start, Plus, interval(1, -1, 0))?,
        &DataType::Date32,
    )
}

fn date_add(typer: &Typer, arguments: Vec<Expr>) -> Result<Expr> {
    match <[Expr; 2]>::try_from(arguments) {
        Ok([time, length]) => typer.binary(time, Plus, length),
        Err(arguments) => typer.call("date_add", arguments),
    }
}

fn datediff(typer: &Typer, arguments: Vec<Expr>) -> Result<Expr> {
    let [unit, from, to] = first(&arguments);
    // A week is any seven days.
    let cut_to = match constant_text(&unit) {
        Some(name) if name.to_lowercase().starts_with("week") => lit("day"),
        _ => unit.clone(),
    };
    let [from, to] = [from, to].map(|time| date_trunc(typer, vec![cut_to.clone(), time]));
    typer.call("date_diff", vec![unit, from?, to?])
}

fn age(typer: &Typer, mut arguments: Vec<Expr>) -> Result<Expr> {
    if arguments.len() == 1 {
        arguments.insert(0, now(typer, &DataType::Date32)?);
    }
    let [to, from] = first(&arguments).map(|value| time(typer, value));
    typer.call("age", vec![to?, from?])
}

/// A `timestamp` becomes the instant at which the zone's clocks show it. Any other time becomes the
/// `timestamp` on those clocks.
fn timezone(typer: &Typer, arguments: Vec<Expr>) -> Result<Expr> {
    let [zone, value] = first(&arguments);
    let (is_on_clocks, value) = match typer.type_of(&value)? {
        DataType::Timestamp(_, zone) => (zone.is_none(), value),
        DataType::Date32 | DataType::Null => (false, value),
        text if text.is_string() => (false, typer.cast(value, &timestamptz())?),
        _ => return Err(typer.cannot_take("`at time zone`", &[value])),
    };
    match (typer.type_of(&zone)?, is_on_clocks) {
        (DataType::Interval(_), true) => {
            typer.cast(typer.binary(value, Minus, zone)?, &timestamptz())
        }
        (DataType::Interval(_), false) => typer.binary(typer.cast(value, &TIMESTAMP)?, Plus, zone),
        (_, true) => typer.call("instant_on_clocks", vec![zone, value]),
        (_, false) => typer.call("on_clocks", vec![zone, value]),
    }
}

fn to_char(typer: &Typer, arguments: Vec<Expr>) -> Result<Expr> {
    let [value, mask] = first(&arguments);
    match typer.type_of(&value)? {
        number if number.is_numeric() => typer.call("number_by_mask", arguments),
        DataType::Date32 | DataType::Timestamp(..) | DataType::Null => {
            typer.call("time_by_mask", arguments)
        }
        DataType::Time64(_) => {
            let time = typer.binary(lit(ScalarValue::Date32(Some(0))), Plus, value)?;
            typer.call("time_by_mask", vec![time, mask])
        }
        _ => Err(typer.cannot_take("to_char", &arguments)),
    }
}

/// In the library's codes, `%f` is nanoseconds.
fn with_microseconds(mut arguments: Vec<Expr>) -> Vec<Expr> {
    if let Some(mask) = constant_text(&arguments[1]) {
        let parts = mask
            .split("%%")
            .map(|part| part.replace("%f", "%6f").replace("%g", "%3f"));
        arguments[1] = lit(parts.collect::<Vec<_>>().join("%%"));
    }
    arguments
}

fn to_date(typer: &Typer, mut arguments: Vec<Expr>) -> Result<Expr> {
    match arguments.len() {
        1 => typer.cast(arguments.remove(0), &DataType::Date32),
        _ => typer.cast(typer.call("read_time", arguments)?, &DataType::Date32),
    }
}

fn to_timestamp(typer: &Typer, arguments: Vec<Expr>) -> Result<Expr> {
    counted_in(typer, 1_000_000, arguments)
}

/// A number counts so many microseconds since 1970.
fn counted_in(typer: &Typer, microseconds: i64, mut arguments: Vec<Expr>) -> Result<Expr> {
    let found = typer.type_of(&arguments[0])?;
    let time = match arguments.len() {
        1 if found.is_numeric() => {
            let count = typer.binary(arguments.remove(0), Multiply, lit(microseconds))?;
            typer.cast(super::call(typer, "round", vec![count])?, &DataType::Int64)?
        }
        1 => arguments.remove(0),
        _ => typer.call("read_time", arguments)?,
    };
    typer.cast(time, &timestamptz())
}

fn in_unit(typer: &Typer, unit: &str, arguments: Vec<Expr>) -> Result<Expr> {
    let microseconds = match unit {
        "second" => 1_000_000,
        "millisecond" => 1000,
        _ => 1,
    };
    typer.call(
        "date_trunc",
        vec![lit(unit), counted_in(typer, microseconds, arguments)?],
    )
}

/// The whole units, of so many microseconds, from 1970 to the start of the one that `time` is in.
fn since_1970(typer: &Typer, unit: &str, microseconds: i64, time: Expr) -> Result<Expr> {
    let start = typer.cast(date_trunc(typer, vec![lit(unit), time])?, &DataType::Int64)?;
    typer.binary(start, IntegerDivide, lit(microseconds))
}

fn to_unixtime(typer: &Typer, arguments: Vec<Expr>) -> Result<Expr> {
    since_1970(typer, "second", 1_000_000, to_timestamp(typer, arguments)?)
}

fn epoch_ms(typer: &Typer, mut arguments: Vec<Expr>) -> Result<Expr> {
    match typer.type_of(&arguments[0])? {
        whole if whole.is_integer() => typer.cast(counted_in(typer, 1000, arguments)?, &TIMESTAMP),
        DataType::Date32 | DataType::Timestamp(..) => {
            since_1970(typer, "millisecond", 1000, arguments.remove(0))
        }
        _ => plan_err!("epoch_ms takes a time or an integer"),
    }
}
