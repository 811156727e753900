//! The masks of `DecimalFormat`. `pattern` compiles one, `format` writes by it and `parse` reads by
//! it.

mod format;
mod parse;
mod pattern;

use pattern::Pattern;

const NOT_A_NUMBER: &str = "NaN";
const INFINITY: &str = "∞";
const MAX_SYMBOLS: usize = 32;

/// A way to write and read numbers, such as `#,##0.00;(#)`.
#[derive(Clone, Debug)]
pub struct NumberMask {
    pattern: Pattern,
    /// With no pattern given, each type of number has its own places, and groups are read but not
    /// written.
    is_default: bool,
    decimal_mark: char,
    grouping_mark: char,
    is_strict: bool,
}

impl NumberMask {
    /// `symbols` are the decimal mark, the grouping mark and the currency's symbol, as far as they
    /// differ from `.,$`. The pattern itself always has `.` and `,`. An empty one is the default.
    /// The error says what is wrong with it.
    pub fn new(pattern: &str, symbols: &str) -> Result<Self, String> {
        if symbols.chars().nth(MAX_SYMBOLS).is_some() {
            return Err(format!(
                "its symbols are longer than {MAX_SYMBOLS} characters"
            ));
        }
        let mut symbols = symbols.chars();
        let decimal_mark = symbols.next().unwrap_or('.');
        let grouping_mark = symbols
            .next()
            .unwrap_or(if decimal_mark == ',' { '.' } else { ',' });
        let currency = if symbols.as_str().is_empty() {
            "$"
        } else {
            symbols.as_str()
        };
        let is_default = pattern.is_empty();
        let pattern = Pattern::new(if is_default { "0" } else { pattern }, currency)?;
        Ok(Self {
            pattern,
            is_default,
            decimal_mark,
            grouping_mark,
            is_strict: false,
        })
    }

    /// A strict mask reads a grouping mark only between groups of its size. Java passes over one
    /// anywhere.
    #[must_use]
    pub fn strict(self, is_strict: bool) -> Self {
        Self { is_strict, ..self }
    }
}
