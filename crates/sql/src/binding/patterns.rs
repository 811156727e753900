//! The patterns of `like` and `similar to`, as the libraries write them.

use anabranch_core::{Error, Result};
use datafusion::logical_expr::{Expr, lit};
use datafusion::sql::sqlparser::ast::ValueWithSpan;
use itertools::Itertools;

/// The same pattern with a backslash as its escape, which is the only one that Arrow knows.
pub(super) fn with_backslashes(pattern: &Expr, escape: &ValueWithSpan) -> Result<Expr> {
    let escape = escape.value.clone().into_string().unwrap_or_default();
    let text = pattern
        .as_literal()
        .and_then(|pattern| pattern.try_as_str()?);
    let (Some(text), Ok(escape)) = (text, escape.chars().at_most_one()) else {
        return match escape.as_str() {
            "\\" => Ok(pattern.clone()),
            _ => Err(Error::user(
                "`escape` needs one character, and a constant pattern",
            )),
        };
    };
    let mut converted = String::new();
    let mut letters = text.chars();
    while let Some(letter) = letters.next() {
        match letter {
            _ if Some(letter) == escape => {
                converted.extend(['\\'].into_iter().chain(letters.next()))
            }
            '\\' => converted += "\\\\",
            _ => converted.push(letter),
        }
    }
    Ok(lit(converted))
}

/// The regular expression that matches all of a text where the pattern does. Outside brackets, `%`
/// and `_` are wildcards, and `.`, `^` and `$` stand for themselves.
pub(super) fn similar_to(pattern: &Expr) -> Result<Expr> {
    let text = match pattern.as_literal() {
        Some(null) if null.is_null() => return Ok(pattern.clone()),
        constant => constant.and_then(|pattern| pattern.try_as_str()?),
    };
    let text = text.ok_or_else(|| Error::user("`similar to` needs a constant pattern; use `~`"))?;
    let mut converted = String::new();
    let mut is_in_brackets = false;
    let mut letters = text.chars();
    while let Some(letter) = letters.next() {
        is_in_brackets = letter == '[' || is_in_brackets && letter != ']';
        match letter {
            '\\' => converted.extend([letter].into_iter().chain(letters.next())),
            _ if is_in_brackets => converted.push(letter),
            '%' => converted += ".*",
            '_' => converted += ".",
            '.' | '^' | '$' => converted.extend(['\\', letter]),
            _ => converted.push(letter),
        }
    }
    Ok(lit(format!("(?s)^(?:{converted})$")))
}
