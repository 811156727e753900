//! A number as its decimal digits, which is the form in which it is rounded, written and read.

use std::cmp::Ordering;
use std::fmt::{self, Write};
use std::str::FromStr;

/// How far from the point a number that is read may start. It is well beyond any double.
const MAX_POINT: i64 = 1000;

/// Where a number goes that lies between two others. The modes that start with `Half` take the
/// nearer, and say where a tie goes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Rounding {
    /// Away from zero.
    Up,
    /// Towards zero.
    Down,
    /// To the greater.
    Ceiling,
    /// To the lesser.
    Floor,
    /// A tie goes away from zero.
    HalfUp,
    /// A tie goes towards zero.
    HalfDown,
    /// A tie goes to the even digit.
    #[default]
    HalfEven,
    /// A tie goes to the greater.
    HalfCeiling,
    /// Nowhere: the number must already fit.
    Unnecessary,
}

impl FromStr for Rounding {
    type Err = String;

    fn from_str(name: &str) -> Result<Self, String> {
        const NAMES: [(&str, Rounding); 9] = [
            ("up", Rounding::Up),
            ("down", Rounding::Down),
            ("ceiling", Rounding::Ceiling),
            ("floor", Rounding::Floor),
            ("half_up", Rounding::HalfUp),
            ("half_down", Rounding::HalfDown),
            ("half_even", Rounding::HalfEven),
            ("half_ceiling", Rounding::HalfCeiling),
            ("unnecessary", Rounding::Unnecessary),
        ];
        let found = NAMES
            .iter()
            .find(|(known, _)| known.eq_ignore_ascii_case(name));
        found
            .map(|(_, mode)| *mode)
            .ok_or_else(|| format!("use one of {}", NAMES.map(|(name, _)| name).join(", ")))
    }
}

/// A finite number: `0.digits` times ten to the power of `point`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Digits {
    pub(crate) is_negative: bool,
    /// In ASCII, with no zero at either end. Zero has none, and its `point` is 0.
    pub(crate) digits: Vec<u8>,
    pub(crate) point: i64,
}

impl Digits {
    pub(crate) fn new(is_negative: bool, mut digits: Vec<u8>, point: i64) -> Self {
        let leading = digits.iter().take_while(|digit| **digit == b'0').count();
        digits.drain(..leading);
        while digits.pop_if(|digit| *digit == b'0').is_some() {}
        let point = if digits.is_empty() {
            0
        } else {
            point.saturating_sub(leading as i64)
        };
        Self {
            is_negative,
            digits,
            point,
        }
    }

    /// `unscaled`, divided by ten to the power of `scale`.
    pub fn of_decimal(unscaled: i128, scale: i8) -> Self {
        let digits = unscaled.unsigned_abs().to_string().into_bytes();
        let point = digits.len() as i64 - i64::from(scale);
        Self::new(unscaled < 0, digits, point)
    }

    /// The fewest digits that read back as `value`, if it is finite.
    pub fn of_double(value: f64) -> Option<Self> {
        Self::parse(&format!("{value:e}"))
    }

    /// Reads a number as programs write it, such as `+1.5e-3`.
    pub fn parse(text: &str) -> Option<Self> {
        let unsigned = text.strip_prefix(['-', '+']).unwrap_or(text);
        let (mantissa, exponent) = unsigned.split_once(['e', 'E']).unwrap_or((unsigned, "0"));
        let (whole, fraction) = mantissa.split_once('.').unwrap_or((mantissa, ""));
        let digits = [whole.as_bytes(), fraction.as_bytes()].concat();
        if digits.is_empty() || !digits.iter().all(u8::is_ascii_digit) {
            return None;
        }
        Self::new(text.starts_with('-'), digits, whole.len() as i64).shifted(exponent.parse().ok()?)
    }

    /// Times ten to the power of `exponent`, unless that is too long to write out.
    pub(crate) fn shifted(self, exponent: i64) -> Option<Self> {
        let point = if self.digits.is_empty() {
            0
        } else {
            self.point.saturating_add(exponent)
        };
        (-MAX_POINT..=MAX_POINT)
            .contains(&point)
            .then_some(Self { point, ..self })
    }

    /// The digit at `index`, where the first that is not zero is at 0.
    pub(crate) fn at(&self, index: i64) -> char {
        usize::try_from(index)
            .ok()
            .and_then(|index| self.digits.get(index))
            .map_or('0', |digit| char::from(*digit))
    }

    /// How many digits it needs after the point.
    pub fn places(&self) -> i64 {
        (self.digits.len() as i64 - self.point).max(0)
    }

    /// With at most `places` digits after the point. Only [`Rounding::Unnecessary`] gives `None`.
    pub fn round(self, places: i64, mode: Rounding) -> Option<Self> {
        self.round_near(places, mode, || Ordering::Equal)
    }

    /// Rounds digits that stand for a value near them. At a tie, `true_size` compares that value's
    /// size with theirs.
    pub(crate) fn round_near(
        mut self,
        places: i64,
        mode: Rounding,
        true_size: impl FnOnce() -> Ordering,
    ) -> Option<Self> {
        // Beyond these, more places change nothing, and fewer give zero or a number that no type
        // holds.
        let places = places.clamp(-2 * MAX_POINT, i64::from(i32::MAX));
        let kept = self.point + places;
        if self.digits.is_empty() || kept >= self.digits.len() as i64 {
            return Some(self);
        }
        let is_last = kept + 1 == self.digits.len() as i64;
        let to_half = self.at(kept).cmp(&'5').then_with(|| {
            if is_last {
                true_size()
            } else {
                Ordering::Greater
            }
        });
        let nearer = |tie_grows: bool| to_half.is_gt() || (to_half.is_eq() && tie_grows);
        let grows = match mode {
            Rounding::Up => true,
            Rounding::Down => false,
            Rounding::Ceiling => !self.is_negative,
            Rounding::Floor => self.is_negative,
            Rounding::HalfUp => nearer(true),
            Rounding::HalfDown => nearer(false),
            Rounding::HalfEven => nearer(matches!(self.at(kept - 1), '1' | '3' | '5' | '7' | '9')),
            Rounding::HalfCeiling => nearer(!self.is_negative),
            Rounding::Unnecessary => return None,
        };
        self.digits.truncate(usize::try_from(kept).unwrap_or(0));
        if grows {
            while self.digits.pop_if(|digit| *digit == b'9').is_some() {}
            match self.digits.last_mut() {
                Some(last) => *last += 1,
                None => (self.digits, self.point) = (vec![b'1'], self.point.max(-places) + 1),
            }
        }
        Some(Self::new(self.is_negative, self.digits, self.point))
    }

    /// Times ten to the power of `scale` and cut towards zero, if that fits.
    pub fn to_decimal(&self, scale: i8) -> Option<i128> {
        let size = (0..self.point + i64::from(scale)).try_fold(0_i128, |size, index| {
            size.checked_mul(10)?
                .checked_add(self.at(index) as i128 - '0' as i128)
        })?;
        Some(if self.is_negative { -size } else { size })
    }

    /// The nearest double, which may be infinite.
    pub fn to_double(&self) -> f64 {
        self.to_string().parse().unwrap_or(f64::NAN)
    }
}

impl fmt::Display for Digits {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.is_negative {
            f.write_char('-')?;
        }
        for index in (self.point - 1).min(0)..self.point + self.places() {
            if index == self.point {
                f.write_char('.')?;
            }
            f.write_char(self.at(index))?;
        }
        Ok(())
    }
}
