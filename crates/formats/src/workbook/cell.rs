//! A cell's value, spelt as text.

use std::borrow::Cow;

use anabranch_core::columns::abbreviate;
use anabranch_pipeline::{ColumnType, Diagnostic};
use calamine::{Data, DataRef, ExcelDateTime, ExcelDateTimeType};
use chrono::{NaiveDate, NaiveTime, TimeDelta};

use crate::values::clues::as_yaml;
use crate::values::spelling::Mark;

pub(super) struct Cell {
    pub text: String,
    pub kind: Kind,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Kind {
    /// A number, a time or a boolean.
    Typed,
    Text,
    /// Such as `#DIV/0!`.
    Error,
    /// A formula that was saved without its result, as libraries save them.
    Uncomputed,
}

impl Cell {
    /// `None` for a blank one.
    pub fn of(value: &DataRef<'_>, has_formula: bool) -> Option<Self> {
        let (text, kind) = match value {
            DataRef::Empty if has_formula => ("=".to_owned(), Kind::Uncomputed),
            DataRef::Empty => return None,
            DataRef::Int(number) => (number.to_string(), Kind::Typed),
            DataRef::Float(number) if number.abs() < 1e16 && number.fract() == 0.0 => {
                (number.to_string(), Kind::Typed)
            }
            DataRef::Float(number) => (
                ryu::Buffer::new()
                    .format(*number)
                    .replace('e', "e+")
                    .replace("+-", "-"),
                Kind::Typed,
            ),
            DataRef::Bool(truth) => (truth.to_string(), Kind::Typed),
            DataRef::DateTime(time) => (spell_time(time), Kind::Typed),
            DataRef::DurationIso(text) => (
                spell_duration(text).unwrap_or_else(|| text.clone()),
                Kind::Typed,
            ),
            DataRef::String(text) | DataRef::DateTimeIso(text) => (text.clone(), Kind::Text),
            DataRef::SharedString(text) => ((*text).to_owned(), Kind::Text),
            DataRef::Error(error) => (error.to_string(), Kind::Error),
        };
        (!text.is_empty()).then_some(Self { text, kind })
    }

    /// A cell, for a sheet that the library holds whole.
    pub fn of_held(value: &Data, has_formula: bool) -> Option<Self> {
        let value = match value {
            Data::Empty => DataRef::Empty,
            Data::Int(number) => DataRef::Int(*number),
            Data::Float(number) => DataRef::Float(*number),
            Data::Bool(truth) => DataRef::Bool(*truth),
            Data::DateTime(time) => DataRef::DateTime(*time),
            Data::DurationIso(text) => DataRef::DurationIso(text.clone()),
            Data::String(text) | Data::DateTimeIso(text) => DataRef::SharedString(text),
            Data::Error(error) => DataRef::Error(error.clone()),
        };
        Self::of(&value, has_formula)
    }

    /// Why it has no value of any type.
    pub fn flaw(&self) -> Option<Diagnostic> {
        match self.kind {
            Kind::Typed | Kind::Text => None,
            Kind::Error => Some(
                Diagnostic::new(format!(
                    "the cell holds the error `{}`",
                    abbreviate(&self.text)
                ))
                .help(format!(
                    "if it stands for no value, add `null_values: [{}]`",
                    as_yaml(&self.text)
                )),
            ),
            Kind::Uncomputed => Some(
                Diagnostic::new("the cell has a formula whose result was not saved")
                    .help("open the workbook in a spreadsheet program, and save it again"),
            ),
        }
    }

    /// The cell's text for a column of this type, whose text cells have this decimal mark. Excel
    /// shows 15 digits of a sum, and those are what a decimal gets.
    pub fn spelt_for(&self, column_type: ColumnType, mark: Mark) -> Cow<'_, str> {
        if self.kind != Kind::Typed || column_type == ColumnType::Text || !self.text.contains('.') {
            return self.text.as_str().into();
        }
        let is_rounded = matches!(column_type, ColumnType::Decimal(..));
        let text = match self.text.parse::<f64>() {
            Ok(number) if is_rounded => format!("{number:.14e}").into(),
            _ => Cow::from(&self.text),
        };
        if mark == Mark::Comma {
            text.replace('.', ",").into()
        } else {
            text
        }
    }
}

/// `PT36H00M05.5S` as `36:00:05.500`, which is how a time of Excel's is spelt.
fn spell_duration(iso: &str) -> Option<String> {
    let (sign, length) = iso
        .strip_prefix('-')
        .map_or((1.0, iso), |length| (-1.0, length));
    let (hours, rest) = length.strip_prefix("PT")?.split_once('H')?;
    let (minutes, seconds) = rest.strip_suffix('S')?.split_once('M')?;
    let seconds = hours.parse::<f64>().ok()? * 3600.0
        + minutes.parse::<f64>().ok()? * 60.0
        + seconds.parse::<f64>().ok()?;
    Some(spell_time(&ExcelDateTime::new(
        sign * seconds / 86_400.0,
        ExcelDateTimeType::TimeDelta,
        false,
    )))
}

fn spell_time(time: &ExcelDateTime) -> String {
    // Excel has no day before 1900, and other programs count those back from the end of 1899. The
    // library adds a day to all before March 1900, for the leap day that Excel gives that year.
    if time.is_datetime()
        && time.as_f64() < -1.0
        && let Some(moment) = time.as_datetime()
    {
        let is_early =
            NaiveDate::from_ymd_opt(1900, 3, 1).is_some_and(|march| moment.date() < march);
        let moment = moment - TimeDelta::days(is_early.into());
        return if moment.time() == NaiveTime::MIN {
            moment.date().to_string()
        } else {
            moment.to_string()
        };
    }
    let millis = (time.as_f64().abs() * 86_400_000.0).round() as u64;
    let hours = millis / 3_600_000;
    let fraction = format!(".{:03}", millis % 1000);
    let clock = |hours: u64| {
        format!(
            "{hours:02}:{:02}:{:02}{}",
            millis / 60_000 % 60,
            millis / 1000 % 60,
            fraction.trim_end_matches(".000")
        )
    };
    match time
        .as_datetime()
        .filter(|_| time.is_datetime() && time.as_f64() >= 1.0)
    {
        Some(moment) if millis.is_multiple_of(86_400_000) => moment.date().to_string(),
        Some(moment) => format!("{} {}", moment.date(), clock(hours % 24)),
        None => format!(
            "{}{}",
            if time.as_f64() < 0.0 { "-" } else { "" },
            clock(hours)
        ),
    }
}
