//! Reads a number by its mask. As in Java, the affixes must match, but the digits may be any in
//! number, groups may be of any size, and an exponent may always follow.

use super::{INFINITY, NOT_A_NUMBER, NumberMask};
use crate::{Digits, split_digits};

/// A number as it is written, so that of `5%` is 5.
enum Written {
    Finite(Digits),
    Other(f64),
}

impl NumberMask {
    /// The number that all of `text` is, written plainly: `-1234.5`, `NaN` or `inf`.
    pub fn parse(&self, text: &str) -> Option<String> {
        Some(match self.read(text)? {
            Written::Finite(number) => number.shifted(-self.pattern.shift)?.to_string(),
            Written::Other(value) => value.to_string(),
        })
    }

    /// The finite number that all of `text` is.
    pub fn parse_exact(&self, text: &str) -> Option<Digits> {
        let Written::Finite(number) = self.read(text)? else {
            return None;
        };
        number.shifted(-self.pattern.shift)
    }

    /// The double that all of `text` is. A percentage is divided as a double, as Java does it.
    pub fn parse_double(&self, text: &str) -> Option<f64> {
        Some(match self.read(text)? {
            Written::Finite(number) => number.to_double() / self.multiplier(),
            Written::Other(value) => value,
        })
    }

    fn read(&self, text: &str) -> Option<Written> {
        if text == NOT_A_NUMBER {
            return Some(Written::Other(f64::NAN));
        }
        // The longer prefix decides the sign, and where the two are alike the suffix does.
        let after_prefix =
            |is_negative| text.strip_prefix(&self.pattern.affixes(is_negative).prefix);
        let rest = [false, true]
            .into_iter()
            .filter_map(after_prefix)
            .min_by_key(|rest| rest.len())?;
        let (number, suffix) = match rest.strip_prefix(INFINITY) {
            Some(suffix) => (None, suffix),
            None => self
                .read_digits(rest)
                .map(|(number, suffix)| (Some(number), suffix))?,
        };
        let is_negative = [false, true].into_iter().find(|sign| {
            after_prefix(*sign) == Some(rest) && self.pattern.affixes(*sign).suffix == suffix
        })?;
        Some(match number {
            Some(number) => Written::Finite(Digits {
                is_negative,
                ..number
            }),
            None => Written::Other(if is_negative {
                f64::NEG_INFINITY
            } else {
                f64::INFINITY
            }),
        })
    }

    /// Whether the `whole` part of a number, which `rest` follows, has its groups in place. India's
    /// have two digits, but for the last.
    fn is_grouped_well(&self, whole: &str, rest: &str) -> bool {
        let size = self.pattern.group.map_or(3, |size| size as usize);
        let groups: Vec<&str> = whole.split(self.grouping_mark).collect();
        let has_sizes = |first: &str, middle: &[&str], own: usize| {
            (1..=own).contains(&first.len())
                && !first.starts_with('0')
                && middle.iter().all(|group| group.len() == own)
        };
        let is_well = match &groups[..] {
            [first, middle @ .., last] => {
                last.len() == size
                    && (has_sizes(first, middle, size) || has_sizes(first, middle, 2))
            }
            _ => true,
        };
        is_well
            && !rest
                .strip_prefix(self.grouping_mark)
                .is_some_and(|after| after.starts_with(self.decimal_mark))
    }

    /// The unsigned number that `text` starts with, and the rest.
    fn read_digits<'a>(&self, text: &'a str) -> Option<(Digits, &'a str)> {
        let has_groups = (self.is_default || self.pattern.group.is_some())
            && self.grouping_mark != self.decimal_mark;
        let mut digits = Vec::new();
        let mut rest = text;
        loop {
            // A grouping mark with no digit after it belongs to the suffix.
            let (group, after) = split_digits(
                rest.trim_start_matches(|mark| has_groups && mark == self.grouping_mark),
            );
            if group.is_empty() {
                break;
            }
            digits.extend(group.bytes());
            rest = after;
        }
        let point = digits.len() as i64;
        if self.is_strict
            && has_groups
            && !self.is_grouped_well(&text[..text.len() - rest.len()], rest)
        {
            return None;
        }
        let after_marks = rest.trim_start_matches(|mark| has_groups && mark == self.grouping_mark);
        if let Some((fraction, after)) = after_marks
            .strip_prefix(self.decimal_mark)
            .map(split_digits)
            && (after_marks == rest || !fraction.is_empty())
        {
            digits.extend(fraction.bytes());
            rest = after;
        }
        let mut exponent = 0;
        if let Some(signed) = rest.strip_prefix('E')
            && let (size, after) = split_digits(signed.strip_prefix('-').unwrap_or(signed))
            && !size.is_empty()
        {
            exponent = signed.strip_suffix(after)?.parse().ok()?;
            rest = after;
        }
        if digits.is_empty() {
            return None;
        }
        Some((Digits::new(false, digits, point).shifted(exponent)?, rest))
    }
}
