//! Reads a zone. Each function gives the minutes that it is ahead of UTC, and the rest of the text.

use super::parse::after_name;

const NAMED: [(&str, i64); 25] = [
    ("UTC", 0),
    ("Coordinated Universal Time", 0),
    ("Greenwich Mean Time", 0),
    ("WET", 0),
    ("WEST", 60),
    ("BST", 60),
    ("CET", 60),
    ("CEST", 120),
    ("EET", 120),
    ("EEST", 180),
    ("JST", 540),
    ("AEST", 600),
    ("AEDT", 660),
    ("NZST", 720),
    ("NZDT", 780),
    ("EST", -300),
    ("EDT", -240),
    ("CST", -360),
    ("CDT", -300),
    ("MST", -420),
    ("MDT", -360),
    ("PST", -480),
    ("PDT", -420),
    ("AKST", -540),
    ("HST", -600),
];

/// `+0130`, `GMT+1:30` or a name.
pub(super) fn general(text: &str) -> Option<(i64, &str)> {
    match after_name(text, "GMT") {
        Some(rest) if rest.starts_with(['+', '-']) => {
            offset(rest, 2, Some(":")).or_else(|| offset(rest, 1, Some(":")))
        }
        Some(rest) => Some((0, rest)),
        None => offset(text, 2, Some("")).or_else(|| {
            NAMED
                .iter()
                .find_map(|(name, minutes)| Some((*minutes, after_name(text, name)?)))
        }),
    }
}

/// `Z`, or by the `width` of the field `+01`, `+0130` or `+01:30`.
pub(super) fn iso(text: &str, width: usize) -> Option<(i64, &str)> {
    let before_minutes = (width > 1).then_some(if width == 2 { "" } else { ":" });
    text.strip_prefix('Z')
        .map(|rest| (0, rest))
        .or_else(|| offset(text, 2, before_minutes))
}

fn offset<'a>(
    text: &'a str,
    hour_digits: usize,
    before_minutes: Option<&str>,
) -> Option<(i64, &'a str)> {
    let number = |text: &'a str, width| {
        let (digits, rest) = text.split_at_checked(width)?;
        digits
            .bytes()
            .all(|digit| digit.is_ascii_digit())
            .then_some((digits.parse::<i64>().ok()?, rest))
    };
    let (hours, rest) = number(text.strip_prefix(['+', '-'])?, hour_digits)?;
    let (minutes, rest) = match before_minutes {
        Some(separator) => number(rest.strip_prefix(separator)?, 2)?,
        None => (0, rest),
    };
    let offset = (hours * 60 + minutes) * if text.starts_with('-') { -1 } else { 1 };
    // Java's bounds, which are those of the world's zones.
    (minutes < 60 && (-13 * 60..=14 * 60).contains(&offset)).then_some((offset, rest))
}
