//! Says why a column is text, where the user may have expected numbers or dates.

use anabranch_pipeline::Diagnostic;
use serde::{Deserialize, Serialize};

use crate::inference::{Guess, Rules};
use crate::values::clues::{as_yaml, is_amount, is_typed, looks_like_null};
use crate::values::is_ambiguous_date;
use crate::values::spelling::{Mark, readings};

/// Something about a column's type that may surprise the user, and explain an error.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Hint {
    pub column: String,
    pub message: String,
    pub help: String,
    pub kind: HintKind,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum HintKind {
    /// Shown only beside an error.
    Remark,
    /// A remark on a column that is text only because no value was seen.
    Blank,
    Warning,
    /// A warning of a value past the sample that has made the run start again.
    Widened,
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
        let (cause, help, kind) = match (&self.odd, self.narrowest(rules.notation)) {
            _ if rules.declared.is_some() => return None,
            (Some(odd), _) if is_ambiguous_date(odd) => {
                let option = if odd.contains(':') {
                    "timestamp_format"
                } else {
                    "date_format"
                };
                let help = format!("set `{option}`, such as \"%d/%m/%Y\" or \"%m/%d/%Y\"");
                (
                    format!("`{odd}` is ambiguous: the day or the month may come first"),
                    help,
                    HintKind::AmbiguousDates,
                )
            }
            (Some(odd), _)
                if odd.contains(',')
                    && readings(odd)[1].is_some()
                    && rules.spelling.mark != Mark::Json =>
            {
                (
                    format!("the comma in `{odd}` is ambiguous"),
                    "set `decimal_mark`, or declare it text".to_owned(),
                    HintKind::Warning,
                )
            }
            (Some(odd), Some(found)) if looks_like_null(odd) => {
                let help = format!(
                    "if that stands for no value, add `null_values: [{}]`, and it is {found}",
                    as_yaml(odd)
                );
                (format!("it holds `{odd}`"), help, HintKind::Warning)
            }
            (Some(odd), _) if is_amount(odd) => {
                let help = "make it a number with `regexp_replace` and `cast`, or declare it text"
                    .to_owned();
                (
                    format!("`{odd}` has a sign or a unit that is no part of a number"),
                    help,
                    HintKind::Warning,
                )
            }
            (Some(odd), Some(_)) if odd == column => {
                let help = "if the header is repeated, give the types under `columns`, with `on_error: reject`";
                (
                    "it holds its own name".to_owned(),
                    help.to_owned(),
                    HintKind::Warning,
                )
            }
            (Some(odd), _) if is_typed(odd) => (
                format!("`{odd}` is stored as text, or looks like a code"),
                declare,
                HintKind::Remark,
            ),
            (Some(odd), Some(found)) => {
                let help = format!(
                    "to set that row aside, give it as {found} under `columns`, with `on_error: reject`"
                );
                (format!("it holds `{odd}`"), help, HintKind::Remark)
            }
            _ if !self.has_values() => (
                "its first rows are empty".to_owned(),
                declare,
                HintKind::Blank,
            ),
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
