//! The masks of PostgreSQL's `to_char`, `to_date` and `to_timestamp`.

mod number;
mod reading;
mod time;

pub use number::PostgresNumberMask;
pub use time::PostgresTimeMask;

use crate::MAX_MASK_LENGTH;

/// A part of a mask.
#[derive(Clone, Copy, PartialEq)]
enum Part<'a, T> {
    /// A pattern, and its letters as they are written.
    Pattern(T, &'a str),
    Literal(char),
}

/// Splits `mask` at the first of `patterns` that fits, in any letter case. What stands in double
/// quotes is literal.
fn parts<'a, T: Copy>(mask: &'a str, patterns: &[(&str, T)]) -> Result<Vec<Part<'a, T>>, String> {
    if mask.chars().nth(MAX_MASK_LENGTH).is_some() {
        return Err(format!("it is longer than {MAX_MASK_LENGTH} characters"));
    }
    let mut parts = Vec::new();
    let mut rest = mask;
    let mut in_quotes = false;
    while let Some(next) = rest.chars().next() {
        let pattern = patterns.iter().find_map(|(letters, pattern)| {
            let written = rest.get(..letters.len())?;
            (!in_quotes && written.eq_ignore_ascii_case(letters)).then_some((*pattern, written))
        });
        let mut length = next.len_utf8();
        match (pattern, next) {
            (Some((pattern, written)), _) => {
                length = written.len();
                parts.push(Part::Pattern(pattern, written));
            }
            (None, '"') => in_quotes = !in_quotes,
            (None, '\\') if rest[1..].starts_with('"') => {
                length = 2;
                parts.push(Part::Literal('"'));
            }
            (None, _) => parts.push(Part::Literal(next)),
        }
        rest = &rest[length..];
    }
    Ok(parts)
}

fn unsupported(written: &str) -> String {
    format!("the pattern `{written}` is not supported")
}
