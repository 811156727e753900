//! Says why a column is text, where the user may have expected numbers or dates.

use anabranch_pipeline::{ColumnType, Diagnostic};
use serde::{Deserialize, Serialize};

use super::header::is_typed;
use super::shape::{Guess, Rules, is_number};

/// Something about a column's type that may surprise the user, and explain an error.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Hint {
    pub column: String,
    pub message: String,
    pub help: String,
    pub kind: HintKind,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) enum HintKind {
    /// Shown only beside an error.
    Remark,
    /// A remark on a column that is text only because no value was seen.
    Blank,
    Warning,
    /// A warning, and an error wherever the column is used as a date.
    AmbiguousDates,
}

impl Hint {
    pub fn diagnostic(&self) -> Diagnostic {
        Diagnostic::new(&self.message).help(&self.help)
    }
}

impl Guess {
    /// Why the column is text, if the user may have expected another type.
    pub fn hint(&self, column: &str, rules: &Rules<'_>) -> Option<Hint> {
        let declare = "give its type under `columns`".to_owned();
        let (cause, help, kind) = match (&self.example, &self.odd, self.narrowest(rules)) {
            _ if rules.declared.is_some() => return None,
            (Some(example), _, Err(Some(found))) if is_number(found) => (
                format!("the comma in `{example}` is ambiguous"),
                "set `decimal_mark`, or declare it text".to_owned(),
                HintKind::Warning,
            ),
            (Some(example), _, Err(Some(found))) => {
                let option = if found == ColumnType::Date { "date_format" } else { "timestamp_format" };
                let help = format!("set `{option}`, such as \"%d/%m/%Y\" or \"%m/%d/%Y\"");
                (
                    format!("`{example}` is ambiguous: the day or the month may come first"),
                    help,
                    HintKind::AmbiguousDates,
                )
            }
            (Some(_), Some(odd), Ok(found)) if looks_like_null(odd) => {
                let help = format!(
                    "if that stands for no value, add `null_values: [{}]`, and it is {}",
                    as_yaml(odd),
                    found.column_type
                );
                (format!("it holds `{odd}`"), help, HintKind::Warning)
            }
            (_, Some(odd), _) if is_amount(odd) => {
                let help = "make it a number with `regexp_replace` and `cast`, or declare it text".to_owned();
                (format!("`{odd}` has a sign or a unit that is no part of a number"), help, HintKind::Warning)
            }
            (Some(_), Some(odd), Ok(_)) if odd == column => {
                let help = "if the header is repeated, give the types under `columns`, with `on_error: reject`";
                ("it holds its own name".to_owned(), help.to_owned(), HintKind::Warning)
            }
            (Some(_), Some(odd), Ok(_)) if is_totals_label(odd) => {
                (format!("it holds `{odd}`"), "drop a row of totals with `skip_footer`".to_owned(), HintKind::Remark)
            }
            (None, Some(odd), _) | (_, Some(odd), Ok(_)) if is_typed(odd) => {
                (format!("`{odd}` is stored as text, or looks like a code"), declare, HintKind::Remark)
            }
            (Some(_), Some(odd), Ok(found)) => {
                let help = format!(
                    "to set that row aside, give it as {} under `columns`, with `on_error: reject`",
                    found.column_type
                );
                (format!("it holds `{odd}`"), help, HintKind::Remark)
            }
            _ if !self.has_values() => ("its first rows are empty".to_owned(), declare, HintKind::Blank),
            _ => return None,
        };
        Some(Hint {
            column: column.to_owned(),
            message: format!("the column `{column}` is read as text, because {cause}"),
            help,
            kind,
        })
    }
}

/// Whether people or spreadsheets write `text` for a missing value.
pub(super) fn looks_like_null(text: &str) -> bool {
    const WORDS: [&str; 11] = ["na", "n/a", "null", "(null)", "none", "nil", "nan", "\\n", "-", "--", "?"];
    const ERRORS: [&str; 7] = ["#n/a", "#div/0!", "#value!", "#ref!", "#name?", "#num!", "#null!"];
    WORDS.iter().chain(&ERRORS).any(|word| word.eq_ignore_ascii_case(text.trim()))
}

pub(super) fn is_totals_label(text: &str) -> bool {
    const LABELS: [&str; 7] = ["total", "totals", "grand total", "subtotal", "sum", "summe", "gesamt"];
    LABELS.iter().any(|label| text.trim().trim_end_matches(':').eq_ignore_ascii_case(label))
}

/// Whether `text` is a number in the dress of a report, such as `$12.50`, `(3)`, `3-`, `15%` or `4 kg`.
pub(super) fn is_amount(text: &str) -> bool {
    let is_unit = |word: &str| word.chars().count() <= 3 && word.chars().all(char::is_alphabetic);
    let unitless = text.rsplit_once(' ').filter(|(_, unit)| is_unit(unit)).map_or(text, |(number, _)| number);
    let number = unitless.trim_matches(|c: char| c.is_whitespace() || "$€£¥₹%()-−".contains(c));
    number != text.strip_prefix('-').unwrap_or(text)
        && number.starts_with(|c: char| c.is_ascii_digit())
        && number.chars().all(|c| c.is_ascii_digit() || c.is_whitespace() || ".,'".contains(c))
}

/// A short text as an entry of a YAML list.
pub(super) fn as_yaml(text: &str) -> String {
    let is_plain = text.chars().all(char::is_alphabetic) && !text.eq_ignore_ascii_case("null");
    if is_plain { text.to_owned() } else { format!("{text:?}") }
}
