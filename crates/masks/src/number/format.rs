//! Writes a number by its mask.

use std::cmp::Ordering;
use std::ops::RangeInclusive;

use super::pattern::{Affixes, Exponent};
use super::{INFINITY, NOT_A_NUMBER, NumberMask};
use crate::{Digits, Rounding};

/// No double has more digits.
const EXACT_DIGITS: usize = 767;

/// Each method gives `None` only where [`Rounding::Unnecessary`] meets a number that needs
/// rounding.
impl NumberMask {
    /// By default, with no places.
    pub fn format_integer(&self, value: i128, rounding: Rounding) -> Option<String> {
        let number = Digits::of_decimal(value, 0).shifted(self.pattern.shift)?;
        self.format(number, 0..=0, rounding, || Ordering::Equal)
    }

    /// By default, with 1 to 20 places.
    pub fn format_decimal(&self, unscaled: i128, scale: i8, rounding: Rounding) -> Option<String> {
        let number = Digits::of_decimal(unscaled, scale).shifted(self.pattern.shift)?;
        self.format(number, 1..=20, rounding, || Ordering::Equal)
    }

    /// By default, with 1 to 10 places. Its shortest digits are written, but its binary value
    /// decides a tie.
    pub fn format_double(&self, value: f64, rounding: Rounding) -> Option<String> {
        let value = value * self.multiplier();
        let Some(shortest) = Digits::of_double(value) else {
            let Affixes { prefix, suffix } = self.pattern.affixes(value < 0.0);
            return Some(if value.is_nan() {
                NOT_A_NUMBER.to_owned()
            } else {
                format!("{prefix}{INFINITY}{suffix}")
            });
        };
        let true_size = || {
            let size = |number: Digits| (number.point, number.digits);
            Digits::parse(&format!("{value:.EXACT_DIGITS$e}"))
                .map(size)
                .cmp(&Digits::of_double(value).map(size))
        };
        self.format(shortest, 1..=10, rounding, true_size)
    }

    pub(super) fn multiplier(&self) -> f64 {
        f64::from(10_u32.pow(self.pattern.shift as u32))
    }

    fn format(
        &self,
        number: Digits,
        default_places: RangeInclusive<i64>,
        rounding: Rounding,
        true_size: impl FnOnce() -> Ordering,
    ) -> Option<String> {
        let pattern = &self.pattern;
        let (least_places, most_places) = if self.is_default {
            default_places.into_inner()
        } else {
            (pattern.least_places, pattern.most_places)
        };
        let Affixes { prefix, suffix } = pattern.affixes(number.is_negative);
        let mut text = prefix.clone();
        match pattern.exponent {
            Some(exponent) => {
                let places = exponent.most_whole + most_places - number.point;
                self.write_scientific(
                    &number.round_near(places, rounding, true_size)?,
                    exponent,
                    &mut text,
                );
            }
            None => self.write_plain(
                &number.round_near(most_places, rounding, true_size)?,
                least_places,
                &mut text,
            ),
        }
        Some(text + suffix)
    }

    fn write_plain(&self, number: &Digits, least_places: i64, text: &mut String) {
        let places = number.places().max(least_places);
        let whole = number
            .point
            .max(self.pattern.least_whole)
            .max(i64::from(places == 0));
        for to_point in (0..whole).rev() {
            text.push(number.at(number.point - 1 - to_point));
            if to_point > 0
                && self
                    .pattern
                    .group
                    .is_some_and(|group| to_point % group == 0)
            {
                text.push(self.grouping_mark);
            }
        }
        if places > 0 || self.pattern.always_has_point {
            text.push(self.decimal_mark);
        }
        text.extend((0..places).map(|place| number.at(number.point + place)));
    }

    fn write_scientific(
        &self,
        number: &Digits,
        Exponent {
            least_digits,
            most_whole,
        }: Exponent,
        text: &mut String,
    ) {
        let pattern = &self.pattern;
        let is_zero = number.digits.is_empty();
        // `##0.0E0` keeps the exponent to multiples of three.
        let whole = match most_whole > pattern.least_whole.max(1) {
            true if is_zero => 1,
            true => (number.point - 1).rem_euclid(most_whole) + 1,
            false => pattern.least_whole,
        };
        let length = (number.digits.len() as i64)
            .max(pattern.least_whole + pattern.least_places)
            .max(whole);
        text.extend((0..whole).map(|index| number.at(index)));
        if length > whole || pattern.always_has_point {
            text.push(self.decimal_mark);
        }
        text.extend((whole..length).map(|index| number.at(index)));
        let exponent = if is_zero { 0 } else { number.point - whole };
        text.push_str(&format!(
            "E{}{:0least_digits$}",
            if exponent < 0 { "-" } else { "" },
            exponent.abs()
        ));
    }
}
