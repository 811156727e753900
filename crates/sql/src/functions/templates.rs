//! Times and numbers to and from text: by PostgreSQL's masks and by `%` codes.

use anabranch_core::columns::abbreviate;
use anabranch_core::types::TEXT;
use anabranch_masks::{PostgresNumberMask, PostgresTimeMask};
use arrow::array::{ArrayRef, StringViewArray, TimestampMicrosecondArray};
use arrow::datatypes::{DataType, TimeUnit};
use chrono::NaiveDateTime;
use chrono::format::{Item, Parsed, StrftimeItems};
use datafusion::common::{Result, exec_datafusion_err};
use itertools::Itertools;

use super::calendar::{microseconds, time_at};
use super::fixed_times::FixedTime;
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
        "with_places",
        &[("number", Kind::Number), ("places", Kind::Integer)],
        |_| TEXT,
        with_places,
    ),
];

/// A mask with a `%` has the codes of C's `strftime`.
enum TimeMask {
    Postgres(PostgresTimeMask),
    Codes(Vec<Item<'static>>, Option<FixedTime>),
}

fn refusal(mask: &str, why: impl std::fmt::Display) -> datafusion::error::DataFusionError {
    exec_datafusion_err!("`{}` is no mask: {why}", abbreviate(mask))
}

impl TimeMask {
    fn new([mask]: [&str; 1]) -> Result<Self> {
        if mask.contains('%') {
            let codes = StrftimeItems::new(mask).parse_to_owned();
            let codes = codes.map_err(|why| refusal(mask, why))?;
            let fixed = FixedTime::new(&codes);
            return Ok(Self::Codes(codes, fixed));
        }
        let compiled = PostgresTimeMask::new(mask).map(Self::Postgres);
        compiled.map_err(|why| refusal(mask, why))
    }

    fn write(&self, time: NaiveDateTime) -> Result<String> {
        let mut text = String::new();
        match self {
            Self::Postgres(mask) => text = mask.write(time),
            Self::Codes(codes, _) => {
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
            Self::Codes(_, Some(fixed)) if let Some(time) = fixed.read(text) => return Some(time),
            Self::Codes(codes, _) => codes,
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
