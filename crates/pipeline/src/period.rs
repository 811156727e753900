//! A length of time, such as `90s` or `7d`.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

const UNITS: [(&str, u32); 5] = [
    ("w", 604_800),
    ("d", 86_400),
    ("h", 3600),
    ("m", 60),
    ("s", 1),
];

/// A length of time, written as `90s`, `15m`, `12h`, `7d` or `2w`.
#[derive(Clone, Copy, Debug, Default, PartialEq, PartialOrd, Serialize, Deserialize)]
pub struct Period {
    /// The period's length.
    pub seconds: u32,
}

impl FromStr for Period {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let in_unit = |(unit, seconds): (&str, u32)| {
            text.strip_suffix(unit)?
                .trim()
                .parse::<u32>()
                .ok()?
                .checked_mul(seconds)
        };
        let seconds = UNITS
            .into_iter()
            .find_map(in_unit)
            .or((text == "0").then_some(0));
        let invalid = || {
            format!(
                "`{text}` is no length of time, such as 90s, 15m, 12h, 7d or 2w (100 years at most)"
            )
        };
        seconds
            .filter(|seconds| *seconds <= 36_525 * 86_400)
            .map(|seconds| Self { seconds })
            .ok_or_else(invalid)
    }
}

impl fmt::Display for Period {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let whole = UNITS[1..].iter().find(|(_, seconds)| {
            self.seconds.is_multiple_of(*seconds) && self.seconds.max(1) >= *seconds
        });
        whole.map_or(Ok(()), |(unit, seconds)| {
            write!(f, "{}{unit}", self.seconds / seconds)
        })
    }
}
