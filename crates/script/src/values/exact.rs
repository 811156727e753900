//! Decimals as Numbers and as text. A decimal is a count of *units*, each 10 to the power of minus
//! its scale.
//!
//! A Number tells apart all decimals of 15 digits, and stands for no other.

use arrow::datatypes::i256;

const DIGITS: usize = 15;
/// The powers of ten that a Number holds exactly.
const POWERS: [f64; 23] = [
    1e0, 1e1, 1e2, 1e3, 1e4, 1e5, 1e6, 1e7, 1e8, 1e9, 1e10, 1e11, 1e12, 1e13, 1e14, 1e15, 1e16,
    1e17, 1e18, 1e19, 1e20, 1e21, 1e22,
];
const MAX_UNITS: f64 = POWERS[DIGITS];

/// The Number that stands for a decimal, if its units have few enough digits.
pub(super) fn number_of(units: i128, scale: u8) -> Option<f64> {
    let units = i64::try_from(units).ok()? as f64;
    let power = POWERS.get(usize::from(scale))?;
    (units.abs() < MAX_UNITS).then(|| units / power)
}

/// The units of the decimal that `number` stands for, unless that has digits past `scale`.
pub(super) fn units_of_number(number: f64, scale: u8) -> Option<i256> {
    if let Some(power) = POWERS.get(usize::from(scale)) {
        let units = (number * power).round();
        if units.abs() < MAX_UNITS && units / power == number {
            return Some((units as i64).into());
        }
    }
    let text = number.to_string();
    let digits = text.trim_start_matches(['-', '0', '.']).replace('.', "");
    let is_exact = number.fract() == 0.0 || digits.len() <= DIGITS;
    units_of_text(&text, scale).filter(|_| is_exact)
}

/// The units of a number such as `-12.50`, unless it has digits past `scale`.
pub(super) fn units_of_text(text: &str, scale: u8) -> Option<i256> {
    let unsigned = text.strip_prefix(['-', '+']).unwrap_or(text);
    let (whole, places) = unsigned.split_once('.').unwrap_or((unsigned, ""));
    let has_digits = !whole.is_empty() || !places.is_empty();
    let places = places.trim_end_matches('0');
    let zeros = usize::from(scale)
        .checked_sub(places.len())
        .filter(|_| has_digits)?;
    let mut digits = whole
        .chars()
        .chain(places.chars())
        .chain(std::iter::repeat_n('0', zeros));
    let units = digits.try_fold(i256::ZERO, |units, digit| {
        let digit = i64::from(digit.to_digit(10)?);
        units.checked_mul(10.into())?.checked_add(digit.into())
    })?;
    Some(if text.starts_with('-') { -units } else { units })
}
