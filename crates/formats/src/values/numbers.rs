//! Reads numbers from text, exactly or not at all.

use anabranch_core::texts::word;

/// A double holds every decimal number of this many digits.
const SAFE_DIGITS: usize = 15;

/// A one in each byte.
const ONES: u64 = u64::MAX / 0xFF;
const POWERS: [i64; 11] = [
    1,
    10,
    100,
    1_000,
    10_000,
    100_000,
    1_000_000,
    10_000_000,
    100_000_000,
    1_000_000_000,
    10_000_000_000,
];

/// One to eight bytes as a word of eight, with zeros in front.
#[inline(always)]
fn padded(bytes: &[u8]) -> Option<u64> {
    let bits = 8 * bytes.len() as u32;
    (1..=8)
        .contains(&bytes.len())
        .then(|| word(bytes) << (64 - bits) | (ONES * 0x30).unbounded_shr(bits))
}

/// The value of a word of eight digits. A loop would end at another turn for each number, which no
/// processor predicts.
#[inline(always)]
pub(crate) fn eight_digits(word: u64) -> Option<i64> {
    let digits = word.wrapping_sub(ONES * 0x30);
    let pairs = digits.wrapping_mul(10).wrapping_add(digits >> 8) & 0x00FF_00FF_00FF_00FF;
    let fours = pairs.wrapping_mul(100).wrapping_add(pairs >> 16) & 0x0000_FFFF_0000_FFFF;
    let value = fours.wrapping_mul(10_000).wrapping_add(fours >> 32) as u32;
    ((digits | word.wrapping_add(ONES * 0x46)) & (ONES * 0x80) == 0).then_some(value.into())
}

/// [`plain_integer`], for up to eight digits with no sign.
#[inline(always)]
pub(crate) fn short_integer(bytes: &[u8]) -> Option<i64> {
    eight_digits(padded(bytes)?).filter(|_| (bytes[0] != b'0') | (bytes.len() == 1))
}

/// [`scaled`], for up to eight bytes with no sign.
#[inline(always)]
pub(crate) fn short_decimal(bytes: &[u8], scale: u8) -> Option<i64> {
    let word = padded(bytes).filter(|_| bytes[0] != b'.')?;
    let others = word ^ (ONES * u64::from(b'.'));
    // The lowest of these bits is in the first point.
    let (word, decimals) = match others.wrapping_sub(ONES) & !others & (ONES * 0x80) {
        0 => (word, 0),
        points => {
            let up_to_point = points ^ (points - 1);
            (
                word & !up_to_point | word << 8 & up_to_point | 0x30,
                7 - points.trailing_zeros() as usize / 8,
            )
        }
    };
    Some(eight_digits(word)? * POWERS.get(usize::from(scale).checked_sub(decimals)?)?)
}

/// The value of up to 18 digits.
#[inline]
fn digits(bytes: &[u8]) -> Option<i64> {
    if bytes.len() > 18 {
        return None;
    }
    bytes.iter().try_fold(0, |value, byte| {
        byte.is_ascii_digit()
            .then(|| value * 10 + i64::from(byte & 15))
    })
}

/// An integer as a program would write it. `0042` and `+4930123` are codes, which a number would
/// change.
#[inline]
pub(crate) fn plain_integer(text: &str) -> Option<i64> {
    match text.as_bytes() {
        [b'0'] => Some(0),
        all @ [b'1'..=b'9', ..] => digits(all).or_else(|| text.parse().ok()),
        [b'-', b'1'..=b'9', ..] | [b'-', b'0'] => text.parse().ok(),
        _ => None,
    }
}

/// The number times ten to the `scale`, if that is an integer.
#[inline]
pub(crate) fn scaled(text: &str, scale: u8) -> Option<i128> {
    short_scaled(text.as_bytes(), scale.into())
        .map(i128::from)
        .or_else(|| any_scaled(text, scale.into()))
}

#[inline]
fn short_scaled(bytes: &[u8], scale: usize) -> Option<i64> {
    let (sign, bytes) = bytes
        .strip_prefix(b"-")
        .map_or((1, bytes), |rest| (-1, rest));
    if !bytes.first()?.is_ascii_digit() || bytes.len() + scale > 18 {
        return None;
    }
    let mut value = 0;
    let mut decimals = None;
    for (at, byte) in bytes.iter().enumerate() {
        match byte {
            b'0'..=b'9' => value = value * 10 + i64::from(byte & 15),
            b'.' if decimals.is_none() => decimals = Some(bytes.len() - at - 1),
            _ => return None,
        }
    }
    Some(sign * value * 10_i64.pow(scale.checked_sub(decimals.unwrap_or(0))? as u32))
}

#[cold]
fn any_scaled(text: &str, scale: i64) -> Option<i128> {
    let number = Parts::of(text)?;
    let significant = number.significant();
    if significant.is_empty() {
        return Some(0);
    }
    let zeros = u32::try_from(number.magnitude() + scale - significant.len() as i64).ok()?;
    let value = significant
        .parse::<i128>()
        .ok()?
        .checked_mul(10_i128.checked_pow(zeros)?)?;
    Some(if text.starts_with('-') { -value } else { value })
}

/// The nearest double, unless the number is beyond the range of doubles.
#[inline]
pub(crate) fn double(text: &str) -> Option<f64> {
    let value: f64 = fast_float2::parse(text).ok()?;
    let is_out_of_range = !value.is_normal()
        && !value.is_subnormal()
        && Parts::of(text).is_some_and(|number| !number.is_zero());
    (!is_out_of_range).then_some(value)
}

/// The double that has all the digits of `text`, which must not look like a code.
pub(crate) fn exact_double(text: &str) -> Option<f64> {
    let Some(number) = Parts::of(text) else {
        return matches!(
            text,
            "NaN" | "nan" | "inf" | "-inf" | "Inf" | "-Inf" | "Infinity" | "-Infinity"
        )
        .then(|| double(text))?;
    };
    let has_leading_zero = number.whole.len() > 1 && number.whole.starts_with('0');
    let is_like_hex = number.exponent.is_some()
        && !text[1..].contains(['.', '+', '-'])
        && (number.whole.len() > 1 || text.contains('E'));
    let is_long_integer = number.whole.len() > 19 && number.fraction.is_empty();
    if text.starts_with('+')
        || text.ends_with('.')
        || has_leading_zero
        || is_like_hex
        || is_long_integer
    {
        return None;
    }
    double_with_all_digits(text)
}

/// The double that has all the digits of `text`.
pub(crate) fn double_with_all_digits(text: &str) -> Option<f64> {
    let number = Parts::of(text)?;
    let value = double(text)?;
    if number.whole.len() + number.fraction.len() <= SAFE_DIGITS {
        return Some(value);
    }
    let significant = number.significant();
    let has_same_digits = |printed: &str| {
        Parts::of(printed).is_some_and(|printed| printed.significant() == significant)
    };
    let rounded = || format!("{value:.*e}", significant.len().saturating_sub(1));
    (has_same_digits(ryu::Buffer::new().format(value)) || has_same_digits(&rounded()))
        .then_some(value)
}

/// The plain spelling of a number that has this decimal `mark`, and one of the `separators` between
/// its thousands.
pub(crate) fn respell(text: &str, mark: char, separators: &[char]) -> Option<String> {
    let (whole, fraction) = text
        .split_once(mark)
        .map_or((text, None), |(whole, fraction)| (whole, Some(fraction)));
    let mut groups = whole.split(separators);
    let first = groups.next()?;
    let lead = first.trim_start_matches(['-', '+']);
    let is_grouped_well = (1..=3).contains(&lead.len())
        && !lead.starts_with('0')
        && groups.clone().all(|group| group.len() == 3);
    if first.len() < whole.len() && !is_grouped_well {
        return None;
    }
    let fraction = fraction.into_iter().flat_map(|fraction| [".", fraction]);
    Some(
        [first]
            .into_iter()
            .chain(groups)
            .chain(fraction)
            .collect::<String>(),
    )
    .filter(|plain| Parts::of(plain).is_some())
}

/// A number in decimal notation, taken apart.
struct Parts<'a> {
    whole: &'a str,
    fraction: &'a str,
    exponent: Option<i32>,
}

impl<'a> Parts<'a> {
    fn of(text: &'a str) -> Option<Self> {
        let leading_digits =
            |text: &'a str| text.split_at(text.bytes().take_while(u8::is_ascii_digit).count());
        let (whole, rest) = leading_digits(text.strip_prefix(['-', '+']).unwrap_or(text));
        let (fraction, rest) = rest.strip_prefix('.').map_or(("", rest), leading_digits);
        let exponent = if rest.is_empty() {
            None
        } else {
            Some(rest.strip_prefix(['e', 'E'])?.parse().ok()?)
        };
        (whole.len() + fraction.len() > 0).then_some(Self {
            whole,
            fraction,
            exponent,
        })
    }

    fn digits(&self) -> impl Iterator<Item = char> {
        self.whole.chars().chain(self.fraction.chars())
    }

    fn is_zero(&self) -> bool {
        self.digits().all(|digit| digit == '0')
    }

    /// The digits from the first that is not zero to the last.
    fn significant(&self) -> String {
        self.digits()
            .collect::<String>()
            .trim_matches('0')
            .to_owned()
    }

    /// How many places before the point the first significant digit stands.
    fn magnitude(&self) -> i64 {
        let leading_zeros = self.digits().take_while(|digit| *digit == '0').count();
        self.whole.len() as i64 - leading_zeros as i64 + i64::from(self.exponent.unwrap_or(0))
    }
}

#[cfg(test)]
mod tests {
    use itertools::Itertools;

    use super::*;

    #[test]
    fn short_numbers_are_read_as_any_are() {
        let mut decimals = 0;
        for length in 1..=9 {
            let bytes = if length <= 4 {
                &b"019./:-e"[..]
            } else {
                b"09."
            };
            for bytes in
                std::iter::repeat_n(bytes.iter().copied(), length).multi_cartesian_product()
            {
                let text = std::str::from_utf8(&bytes).unwrap();
                let expected = text
                    .parse::<u32>()
                    .ok()
                    .filter(|value| value.to_string() == text && length <= 8);
                assert_eq!(short_integer(&bytes), expected.map(i64::from), "{text}");
                for (scale, found) in [0, 2, 10]
                    .into_iter()
                    .filter_map(|scale| Some((scale, short_decimal(&bytes, scale)?)))
                {
                    assert_eq!(
                        Some(found.into()),
                        any_scaled(text, scale.into()),
                        "{text} at {scale}"
                    );
                    decimals += 1;
                }
            }
        }
        assert!(decimals > 3000, "{decimals}");
    }
}
