//! Tells the formats of numbers that the library takes for those of dates, because a unit such as
//! `EUR` or `kg` has no quotes around it. Excel adds those, and other programs do not.

use std::sync::LazyLock;

use calamine::{DataRef, Style};
use regex::Regex;

/// The parts of a format that show no digit of a number: quoted and escaped text, brackets, and
/// fractions of a second.
static NO_DIGITS: LazyLock<Option<Regex>> =
    LazyLock::new(|| Regex::new(r#""[^"]*"|[\\_*].|\[[^\]]*\][.,]0+|\[[^\]]*\]|(?i)s[.,]0+"#).ok());

/// For each style, whether it shows a number with such a unit.
pub(super) struct NumberFormats(Vec<bool>);

impl NumberFormats {
    /// `None` if no style does.
    pub fn new(styles: &[Style]) -> Option<Self> {
        let has_unit = |style: &Style| {
            let code = NO_DIGITS
                .as_ref()?
                .replace_all(&style.number_format.as_ref()?.format_code, "")
                .to_lowercase();
            let positive = code
                .split(';')
                .next()?
                .replace("general", "0")
                .replace("e+", "")
                .replace("e-", "");
            Some(positive.contains(['0', '#', '?']) && positive.contains(char::is_alphabetic))
        };
        let have_units: Vec<bool> = styles
            .iter()
            .map(|style| has_unit(style).unwrap_or(false))
            .collect();
        have_units.contains(&true).then_some(Self(have_units))
    }

    pub fn correct<'a>(&self, value: DataRef<'a>, style: usize) -> DataRef<'a> {
        match value {
            DataRef::DateTime(time) if self.0.get(style) == Some(&true) => {
                DataRef::Float(time.as_f64())
            }
            other => other,
        }
    }
}
