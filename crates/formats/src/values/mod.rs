//! Turns text into typed columns. A value is read exactly, or it is a misfit.

mod builders;
pub(crate) mod clues;
mod numbers;
mod printing;
pub(crate) mod spelling;
pub mod text_rows;
pub(crate) mod text_table;
pub(crate) mod times;

use std::sync::Arc;

use anabranch_core::columns::abbreviate;
use anabranch_pipeline::{ColumnType, Diagnostic};
use arrow::array::ArrayRef;
use chrono::format::{Item, Numeric};

use clues::{as_yaml, is_amount, looks_like_null};
use spelling::{DayOrder, Mark, Spelling, readings};
use times::Moment;

pub(crate) use self::builders::Builder;

/// `text` as an array of one `timestamptz`, if a file could spell one so.
pub fn parse_time(text: &str) -> Option<ArrayRef> {
    let (time, misfits) =
        Reading::declared(ColumnType::TimestampTz).parse(&[Some(text)], &Notation::default());
    (misfits.is_empty() && time.null_count() == 0).then_some(time)
}

/// What the user has said about the spelling of times.
#[derive(Clone, Default)]
pub struct Notation {
    pub date_format: Option<Arc<[Item<'static>]>>,
    pub timestamp_format: Option<Arc<[Item<'static>]>>,
}

impl Notation {
    /// Whether the user has spelt out the days of this type. `%s` does not, and would take any
    /// integer.
    pub(crate) fn has_calendar_format(&self, column_type: ColumnType) -> bool {
        let format = match column_type {
            ColumnType::Date => &self.date_format,
            ColumnType::Timestamp => &self.timestamp_format,
            _ => &None,
        };
        format.as_ref().is_some_and(|items| {
            !items
                .iter()
                .any(|item| matches!(item, Item::Numeric(Numeric::Timestamp, _)))
        })
    }
}

/// How one column's text is read.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Reading {
    pub column_type: ColumnType,
    pub spelling: Spelling,
    /// A type that the user did not ask for takes only values that are plainly of that type.
    pub is_inferred: bool,
}

/// A value from the pipeline file or the command line, as a column of one row.
pub fn parse_literal(text: Option<&str>, column_type: ColumnType) -> Result<ArrayRef, Diagnostic> {
    let reading = Reading::declared(column_type);
    let (value, misfits) = reading.parse(&[text], &Notation::default());
    if misfits.is_empty() {
        Ok(value)
    } else {
        Err(Diagnostic::new(
            reading.refusal(text.unwrap_or_default()).message,
        ))
    }
}

impl Reading {
    pub fn declared(column_type: ColumnType) -> Self {
        Self {
            column_type,
            spelling: Spelling::PLAIN,
            is_inferred: false,
        }
    }

    /// The column, and the positions of its misfits.
    pub fn parse(self, cells: &[Option<&str>], notation: &Notation) -> (ArrayRef, Vec<usize>) {
        let mut builder = self.builder(notation, cells.len());
        let mut misfits = Vec::new();
        builder.extend(cells, &mut misfits);
        (builder.finish(), misfits)
    }

    /// Whether `text`, which is trimmed and not empty, is no misfit.
    pub fn accepts(self, text: &str, notation: &Notation) -> bool {
        match self.column_type {
            ColumnType::Text => true,
            ColumnType::Binary => hexadecimal(text).is_some(),
            ColumnType::Boolean => self.boolean(text).is_some(),
            ColumnType::Int => self
                .integer(text)
                .is_some_and(|value| i32::try_from(value).is_ok()),
            ColumnType::BigInt => self.integer(text).is_some(),
            ColumnType::Double => self.double(text).is_some(),
            ColumnType::Decimal(precision, scale) => self
                .decimal(text, 10_u128.pow(precision.into()), scale)
                .is_some(),
            ColumnType::Date => self.date(text, notation).is_some(),
            ColumnType::Timestamp | ColumnType::TimestampTz => {
                self.timestamp(text, notation).is_some()
            }
        }
    }

    /// Why `text` is a misfit, and the option that would make it fit.
    pub fn refusal(self, text: &str) -> Diagnostic {
        let shown = abbreviate(text);
        let column_type = self.column_type;
        let refusal = Diagnostic::new(format!("`{shown}` cannot be read as {column_type}"));
        let fits = |mark| {
            Self {
                spelling: Spelling { mark, order: None },
                ..self
            }
            .accepts(text.trim(), &Notation::default())
        };
        let is_ambiguous = self.spelling.order.is_none() && is_ambiguous_date(text.trim());
        let option = if column_type == ColumnType::Date {
            "date_format"
        } else {
            "timestamp_format"
        };
        match column_type {
            _ if looks_like_null(text) => {
                refusal.help(format!("if it stands for no value, add `null_values: [{}]`", as_yaml(text)))
            }
            ColumnType::Date | ColumnType::Timestamp | ColumnType::TimestampTz if is_ambiguous => {
                Diagnostic::new(format!("`{shown}` is ambiguous: the day or the month may come first"))
                    .help(format!("say which with `{option}`, such as \"%d/%m/%Y\" or \"%m/%d/%Y\""))
            }
            ColumnType::Date | ColumnType::Timestamp | ColumnType::TimestampTz => refusal
                .help(format!("give its spelling with `{option}`, or set bad rows aside with `on_error: reject`")),
            _ if fits(Mark::Point) || fits(Mark::Comma) => {
                refusal.help("in CSV or Excel, give the file's `decimal_mark`: \",\" or \".\"")
            }
            _ if is_amount(text) => {
                refusal.help("read it as text, and take its sign or unit off with `regexp_replace`")
            }
            _ => refusal
                .help("give the column another type under `columns`, or set bad rows aside with `on_error: reject`"),
        }
    }

    /// The refusal of a misfit that is a number, but which one the file does not show.
    pub fn ambiguity(self, text: &str) -> Option<Diagnostic> {
        let text = text.trim();
        let is_number = [ColumnType::Int, ColumnType::BigInt, ColumnType::Double]
            .contains(&self.column_type)
            || matches!(self.column_type, ColumnType::Decimal(..));
        (is_number && self.spelling.mark.leaves_open(text)).then(|| {
            Diagnostic::new(format!(
                "`{text}` is ambiguous: its point may be the decimal mark, or set off the thousands"
            ))
            .help("give the file's `decimal_mark`, \".\" or \",\", or the column's own under `decimal_marks`")
        })
    }

    /// Runs `parse` on the number in plain spelling.
    #[inline(always)]
    fn number<T>(self, text: &str, parse: impl Fn(&str) -> Option<T>) -> Option<T> {
        match self.spelling.mark {
            Mark::Plain | Mark::Json => parse(text),
            // Most numbers need no second look.
            Mark::Point | Mark::LikelyPoint => {
                parse(text).or_else(|| parse(&self.spelling.mark.respell(text)?))
            }
            // `192.168.100.200` is no number, unless the user says so.
            _ if self.is_inferred && !text.contains(',') && text.matches('.').count() > 1 => None,
            mark => parse(&mark.respell(text)?),
        }
    }

    #[inline]
    fn integer(self, text: &str) -> Option<i64> {
        self.number(text, numbers::plain_integer)
            .or_else(|| self.declared_integer(text).filter(|_| !self.is_inferred))
    }

    /// An integer such as `0042` or `4.0`. `12.500` can only be thousands, but `1.000` may be one.
    #[cold]
    fn declared_integer(self, text: &str) -> Option<i64> {
        let whole = |text: &str| numbers::scaled(text, 0)?.try_into().ok();
        match (readings(text), self.spelling.mark) {
            ([Some(point), Some(comma)], mark) if mark.leaves_open(text) => {
                whole(&point).xor(whole(&comma))
            }
            ([Some(_), Some(_)], Mark::Plain | Mark::LikelyPoint) if text.contains('.') => None,
            _ => self.number(text, whole),
        }
    }

    #[inline]
    fn double(self, text: &str) -> Option<f64> {
        self.number(text, |text| match (self.is_inferred, self.spelling.mark) {
            (false, _) => numbers::double(text),
            (true, Mark::Json) => numbers::double_with_all_digits(text),
            (true, _) => numbers::exact_double(text),
        })
    }

    /// One is inferred only for integers that are too long for a `bigint`.
    #[inline]
    fn decimal(self, text: &str, limit: u128, scale: u8) -> Option<i128> {
        let value = self.number(text, |text| numbers::scaled(text, scale));
        value.filter(|value| {
            value.unsigned_abs() < limit && !(self.is_inferred && text.contains(['.', 'e', 'E']))
        })
    }

    fn boolean(self, text: &str) -> Option<bool> {
        const WORDS: [&str; 10] = ["true", "false", "t", "f", "yes", "no", "y", "n", "1", "0"];
        let words = if self.is_inferred {
            &WORDS[..2]
        } else {
            &WORDS
        };
        words
            .iter()
            .position(|word| text.eq_ignore_ascii_case(word))
            .map(|index| index % 2 == 0)
    }

    fn moment(self, text: &str, formats: &[&Option<Arc<[Item<'static>]>>]) -> Option<Moment> {
        let given = formats
            .iter()
            .copied()
            .flatten()
            .find_map(|format| times::formatted(text, format));
        given
            .or_else(|| times::moment(text, self.spelling.order))
            .or_else(|| {
                let is_open = self.spelling.order.is_none() && self.spelling.mark != Mark::Plain;
                match is_open.then(|| in_either_order(text))? {
                    [Some(one), Some(other)] => (one == other).then_some(one),
                    [one, other] => one.or(other),
                }
            })
    }

    #[inline]
    fn date(self, text: &str, notation: &Notation) -> Option<i32> {
        times::iso_date(text.as_bytes())
            .filter(|_| notation.date_format.is_none())
            .or_else(|| {
                let moment = self.moment(text, &[&notation.date_format])?;
                let is_midnight = !self.is_inferred
                    && moment.instant() == i64::from(moment.days) * times::DAY_MICROS;
                (moment.micros.is_none() || is_midnight).then_some(moment.days)
            })
    }

    fn timestamp(self, text: &str, notation: &Notation) -> Option<i64> {
        let moment = self.moment(text, &[&notation.timestamp_format, &notation.date_format])?;
        (!self.is_inferred
            || moment.offset.is_some() == (self.column_type == ColumnType::TimestampTz))
            .then(|| moment.instant())
    }
}

fn in_either_order(text: &str) -> [Option<Moment>; 2] {
    [DayOrder::DayFirst, DayOrder::MonthFirst].map(|order| times::moment(text, Some(order)))
}

/// Whether `text` is one day if the day comes first, and another if the month does.
pub(crate) fn is_ambiguous_date(text: &str) -> bool {
    matches!(in_either_order(text), [Some(one), Some(other)] if one != other)
}

fn hexadecimal(text: &str) -> Option<Vec<u8>> {
    let digits = text
        .strip_prefix("\\x")
        .or_else(|| text.strip_prefix("0x"))
        .unwrap_or(text);
    let (pairs, []) = digits.as_bytes().as_chunks::<2>() else {
        return None;
    };
    pairs
        .iter()
        .map(|&[high, low]| {
            Some((char::from(high).to_digit(16)? * 16 + char::from(low).to_digit(16)?) as u8)
        })
        .collect()
}
