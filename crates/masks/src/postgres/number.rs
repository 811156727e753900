//! Masks such as `FM999,990.00`, and writing a number by one.

use super::{Part, parts, unsupported};
use crate::{Digits, Rounding};

#[derive(Clone, Copy, PartialEq)]
enum Pattern {
    /// A digit that may be left out.
    Nine,
    Zero,
    Point,
    Comma,
    /// A plus or a minus, beside the digits.
    Sign,
    /// A minus, where it stands.
    Minus,
    Unpadded,
    Unsupported,
}

const PATTERNS: [(&str, Pattern); 18] = [
    ("9", Pattern::Nine),
    ("0", Pattern::Zero),
    (".", Pattern::Point),
    ("D", Pattern::Point),
    (",", Pattern::Comma),
    ("G", Pattern::Comma),
    ("FM", Pattern::Unpadded),
    ("MI", Pattern::Minus),
    ("SG", Pattern::Unsupported),
    ("S", Pattern::Sign),
    ("PL", Pattern::Unsupported),
    ("PR", Pattern::Unsupported),
    ("RN", Pattern::Unsupported),
    ("TH", Pattern::Unsupported),
    ("EEEE", Pattern::Unsupported),
    ("B", Pattern::Unsupported),
    ("L", Pattern::Unsupported),
    ("V", Pattern::Unsupported),
];

/// A mask for numbers, with a decimal point and commas between groups.
pub struct PostgresNumberMask {
    parts: Vec<Part<'static, Pattern>>,
    /// The patterns of the digits before the point, and after it.
    whole: Vec<Pattern>,
    fraction: Vec<Pattern>,
}

impl PostgresNumberMask {
    /// The error says what is wrong with the mask.
    pub fn new(mask: &str) -> Result<Self, String> {
        let mut compiled = Self {
            parts: Vec::new(),
            whole: Vec::new(),
            fraction: Vec::new(),
        };
        for part in parts(mask, &PATTERNS)? {
            let has_point = compiled.has(Pattern::Point);
            let digits = match has_point {
                true => &mut compiled.fraction,
                false => &mut compiled.whole,
            };
            compiled.parts.push(match part {
                Part::Pattern(Pattern::Unsupported, written) => return Err(unsupported(written)),
                Part::Pattern(Pattern::Point, _) if has_point => {
                    return Err("it has two decimal points".to_owned());
                }
                Part::Pattern(pattern, _) => {
                    digits.extend(
                        matches!(pattern, Pattern::Nine | Pattern::Zero).then_some(pattern),
                    );
                    Part::Pattern(pattern, "")
                }
                Part::Literal(letter) => Part::Literal(letter),
            });
        }
        if compiled.whole.is_empty() {
            return Err("it needs a `9` or a `0` before any decimal point".to_owned());
        }
        Ok(compiled)
    }

    fn has(&self, pattern: Pattern) -> bool {
        self.parts.contains(&Part::Pattern(pattern, ""))
    }

    /// `number` as text. One that is too large gets a `#` for each digit.
    pub fn write(&self, number: Digits) -> Option<String> {
        let number = number.round(self.fraction.len() as i64, Rounding::HalfUp)?;
        let is_negative = number.is_negative && !number.digits.is_empty();
        let is_padded = !self.has(Pattern::Unpadded);
        let padding = if is_padded { " " } else { "" };
        let is_digit =
            |part: &Part<'_, _>| matches!(part, Part::Pattern(Pattern::Nine | Pattern::Zero, _));
        let mut after_digits = self.parts.iter().skip_while(|part| !is_digit(part));
        let sign_follows = after_digits.any(|part| *part == Part::Pattern(Pattern::Sign, ""));
        let sign = match (is_negative, self.has(Pattern::Sign)) {
            _ if self.has(Pattern::Minus) => "",
            (true, _) => "-",
            (false, true) => "+",
            (false, false) => padding,
        };

        let mut digits = self.shown_digits(&number, is_padded).into_iter();
        let mut text = String::new();
        let mut has_begun = false;
        for part in &self.parts {
            let shown = match part {
                Part::Pattern(Pattern::Point, _) => Some('.'),
                _ if is_digit(part) => digits.next()?,
                _ => None,
            };
            match (shown, part) {
                (Some(shown), _) => {
                    let is_first = !std::mem::replace(&mut has_begun, true);
                    text += if is_first && !sign_follows { sign } else { "" };
                    text.push(shown);
                }
                (_, Part::Literal(letter)) => text.push(*letter),
                (_, Part::Pattern(Pattern::Comma, _)) if has_begun => text.push(','),
                (_, Part::Pattern(Pattern::Minus, _)) if is_negative => text.push('-'),
                (_, Part::Pattern(Pattern::Sign, _)) if sign_follows => text += sign,
                (_, Part::Pattern(Pattern::Sign | Pattern::Unpadded, _)) => {}
                (_, Part::Pattern(..)) => text += padding,
            }
        }
        Some(text)
    }

    /// What stands for each digit of the mask, where it is not left out.
    fn shown_digits(&self, number: &Digits, is_padded: bool) -> Vec<Option<char>> {
        let width = self.whole.len();
        let length = if number.digits.is_empty() {
            0
        } else {
            number.point.max(0) as usize
        };
        let all = 0..width + self.fraction.len();
        if length > width {
            return all.map(|_| Some('#')).collect();
        }
        let last_zero = self.fraction.iter().rposition(|it| *it == Pattern::Zero);
        let places = match is_padded {
            true => self.fraction.len(),
            false => (number.places().max(0) as usize).max(last_zero.map_or(0, |at| at + 1)),
        };
        let first_zero = self.whole.iter().position(|it| *it == Pattern::Zero);
        let start = (width - length.max(usize::from(places == 0))).min(first_zero.unwrap_or(width));
        let digit = |at: usize| number.at(number.point + at as i64 - width as i64);
        all.map(|at| (start..width + places).contains(&at).then(|| digit(at)))
            .collect()
    }
}
