//! A cell's value, spelt as text.

use std::borrow::Cow;

use anabranch_pipeline::{ColumnType, Diagnostic};
use calamine::{DataRef, ExcelDateTime};

use crate::columns::abbreviate;
use crate::formats::hints::as_yaml;
use crate::formats::values::{Notation, Spelling};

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
            DataRef::Float(number) if number.abs() < 1e16 && number.fract() == 0.0 => (number.to_string(), Kind::Typed),
            DataRef::Float(number) => {
                (ryu::Buffer::new().format(*number).replace('e', "e+").replace("+-", "-"), Kind::Typed)
            }
            DataRef::Bool(truth) => (truth.to_string(), Kind::Typed),
            DataRef::DateTime(time) => (spell_time(time), Kind::Typed),
            DataRef::String(text) | DataRef::DateTimeIso(text) | DataRef::DurationIso(text) => {
                (text.clone(), Kind::Text)
            }
            DataRef::SharedString(text) => ((*text).to_owned(), Kind::Text),
            DataRef::Error(error) => (error.to_string(), Kind::Error),
        };
        (!text.is_empty()).then_some(Self { text, kind })
    }

    /// Why it has no value of any type.
    pub fn flaw(&self) -> Option<Diagnostic> {
        match self.kind {
            Kind::Typed | Kind::Text => None,
            Kind::Error => Some(
                Diagnostic::new(format!("the cell holds the error `{}`", abbreviate(&self.text)))
                    .help(format!("if it stands for no value, add `null_values: [{}]`", as_yaml(&self.text))),
            ),
            Kind::Uncomputed => Some(
                Diagnostic::new("the cell has a formula whose result was not saved")
                    .help("open the workbook in a spreadsheet program, and save it again"),
            ),
        }
    }

    /// With the decimal mark that the user has given for the numbers in text cells, so that all are read alike.
    pub fn spelt_with(mut self, notation: &Notation) -> Self {
        if self.kind == Kind::Typed && notation.numbers == Some(Spelling::European) {
            self.text = self.text.replace('.', ",");
        }
        self
    }

    /// Its text for a column of this type. Excel shows 15 digits of a sum, and those are what a decimal gets.
    pub fn spelt_for(&self, column_type: ColumnType) -> Cow<'_, str> {
        let is_rounded = self.kind == Kind::Typed && matches!(column_type, ColumnType::Decimal(..));
        let mark = [".", ","].into_iter().find(|mark| is_rounded && self.text.contains(mark));
        match mark.map(|mark| (mark, self.text.replace(mark, ".").parse::<f64>())) {
            Some((mark, Ok(number))) => format!("{number:.14e}").replace('.', mark).into(),
            _ => self.text.as_str().into(),
        }
    }
}

fn spell_time(time: &ExcelDateTime) -> String {
    let millis = (time.as_f64().abs() * 86_400_000.0).round() as u64;
    let (hours, fraction) = (millis / 3_600_000, format!(".{:03}", millis % 1000));
    let clock = |hours: u64| {
        format!("{hours:02}:{:02}:{:02}{}", millis / 60_000 % 60, millis / 1000 % 60, fraction.trim_end_matches(".000"))
    };
    match time.as_datetime().filter(|_| time.is_datetime() && time.as_f64() >= 1.0) {
        Some(moment) if millis.is_multiple_of(86_400_000) => moment.date().to_string(),
        Some(moment) => format!("{} {}", moment.date(), clock(hours % 24)),
        None => format!("{}{}", if time.as_f64() < 0.0 { "-" } else { "" }, clock(hours)),
    }
}
