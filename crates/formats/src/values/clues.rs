//! What a cell's text looks like, for the guesses about a file and for hints.

use anabranch_pipeline::ColumnType;

use super::spelling::{DayOrder, Mark, Spelling};
use crate::values::{Notation, Reading};

/// Whether people or spreadsheets write `text` for a missing value.
pub(crate) fn looks_like_null(text: &str) -> bool {
    const WORDS: [&str; 11] = [
        "na", "n/a", "null", "(null)", "none", "nil", "nan", "\\n", "-", "--", "?",
    ];
    const ERRORS: [&str; 7] = [
        "#n/a", "#div/0!", "#value!", "#ref!", "#name?", "#num!", "#null!",
    ];
    WORDS
        .iter()
        .chain(&ERRORS)
        .any(|word| word.eq_ignore_ascii_case(text.trim()))
}

/// Whether `text` is a number in the dress of a report, such as `$12.50`, `(3)`, `3-`, `15%` or
/// `4 kg`.
pub(crate) fn is_amount(text: &str) -> bool {
    let is_unit = |word: &str| word.chars().count() <= 3 && word.chars().all(char::is_alphabetic);
    let unitless = text
        .rsplit_once(' ')
        .filter(|(_, unit)| is_unit(unit))
        .map_or(text, |(number, _)| number);
    let number = unitless.trim_matches(|c: char| c.is_whitespace() || "$€£¥₹%()-−".contains(c));
    number != text.strip_prefix('-').unwrap_or(text)
        && number.starts_with(|c: char| c.is_ascii_digit())
        && number
            .chars()
            .all(|c| c.is_ascii_digit() || c.is_whitespace() || ".,'".contains(c))
}

/// A short text as an entry of a YAML list.
pub(crate) fn as_yaml(text: &str) -> String {
    let is_plain = text.chars().all(char::is_alphabetic) && !text.eq_ignore_ascii_case("null");
    if is_plain {
        text.to_owned()
    } else {
        format!("{text:?}")
    }
}

/// Whether `cell` spells a number or a time, in any country's way.
pub(crate) fn is_typed(cell: &str) -> bool {
    let spellings = [
        (Mark::Point, DayOrder::MonthFirst),
        (Mark::Comma, DayOrder::DayFirst),
    ];
    spellings.into_iter().any(|(mark, order)| {
        let spelling = Spelling {
            mark,
            order: Some(order),
        };
        [ColumnType::Double, ColumnType::Timestamp]
            .into_iter()
            .any(|column_type| {
                Reading {
                    column_type,
                    spelling,
                    is_inferred: false,
                }
                .accepts(cell, &Notation::default())
            })
    })
}
