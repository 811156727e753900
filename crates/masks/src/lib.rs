//! Numbers and times to and from text, by the masks of Java's `DecimalFormat` and
//! `SimpleDateFormat`, and by PostgreSQL's. Also Java's regular expressions.
//!
//! The locale is American English and the zone is UTC. `checks/test_functions.py` holds Java's
//! masks to a real JVM, and `checks/differential` PostgreSQL's to a real server.

mod digits;
mod number;
mod postgres;
mod regex;
mod time;

pub use digits::{Digits, Rounding};
pub use number::NumberMask;
pub use postgres::{PostgresNumberMask, PostgresTimeMask};
pub use regex::Pattern;
pub use time::TimeMask;

/// In characters. It bounds the work for each value, and the text that one becomes.
const MAX_MASK_LENGTH: usize = 1000;

/// Whether `text` is `Y`, `yes`, `true` or `1`, in any letter case. All else is false.
pub fn parse_boolean(text: &str) -> bool {
    ["y", "yes", "true", "1"]
        .iter()
        .any(|yes| text.eq_ignore_ascii_case(yes))
}

/// Whether `text` is a word for true or for false. Kettle takes every other for false too.
pub fn is_boolean(text: &str) -> bool {
    parse_boolean(text)
        || ["n", "no", "false", "0"]
            .iter()
            .any(|no| text.eq_ignore_ascii_case(no))
}

/// A character of a mask.
#[derive(Clone, Copy, PartialEq)]
enum Mark {
    /// The character may have a meaning.
    Bare(char),
    /// The character stands for itself.
    Quoted(char),
}

/// Takes the quotes out of a mask. Two quotes in a row are one, inside quotes or not.
fn marks(pattern: &str) -> Result<Vec<Mark>, String> {
    if pattern.chars().nth(MAX_MASK_LENGTH).is_some() {
        return Err(format!("it is longer than {MAX_MASK_LENGTH} characters"));
    }
    let mut marks = Vec::new();
    let mut in_quotes = false;
    let mut rest = pattern.chars().peekable();
    while let Some(next) = rest.next() {
        match next {
            '\'' if rest.next_if_eq(&'\'').is_some() => marks.push(Mark::Quoted(next)),
            '\'' => in_quotes = !in_quotes,
            _ if in_quotes => marks.push(Mark::Quoted(next)),
            _ => marks.push(Mark::Bare(next)),
        }
    }
    if in_quotes {
        Err("a quote is not closed".to_owned())
    } else {
        Ok(marks)
    }
}

/// The digits that `text` starts with, and the rest.
fn split_digits(text: &str) -> (&str, &str) {
    text.split_at(text.bytes().take_while(u8::is_ascii_digit).count())
}
