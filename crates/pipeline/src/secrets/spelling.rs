//! Finds a known value in a text that may have escaped it: for a URL, for JSON, for Rust's `{:?}`
//! or for SQL.

use std::ops::Range;

/// A value that is cut short by `...` is found if so many of its characters are left.
const MIN_ABBREVIATED: usize = 8;

/// Every place at which `text` spells `value`.
pub(super) fn find(value: &str, text: &str) -> Vec<Range<usize>> {
    places(value, text, |a, b| a == b)
}

/// Every place at which `text` spells `value`, in capitals or in small letters.
pub(super) fn find_in_any_case(value: &str, text: &str) -> Vec<Range<usize>> {
    places(value, text, |a, b| a.eq_ignore_ascii_case(&b))
}

fn places(value: &str, text: &str, is_same: fn(char, char) -> bool) -> Vec<Range<usize>> {
    let may_start = |found: char| {
        matches!(found, '%' | '\\') || value.starts_with(|first| is_same(first, found))
    };
    let starts = text.match_indices(may_start).map(|(start, _)| start);
    starts
        .filter_map(|start| Some(start..end_of(value, text, start, is_same)?))
        .collect()
}

/// Where the spelling of `value` ends that begins at `start`.
fn end_of(value: &str, text: &str, start: usize, is_same: fn(char, char) -> bool) -> Option<usize> {
    // A `%` or a `\` may stand for itself or begin an escape, so there can be several readings at
    // once.
    let mut ends = vec![start];
    for (count, wanted) in value.chars().enumerate() {
        let mut further = Vec::new();
        for &end in &ends {
            let readings =
                first_character(&text[end..]).filter(|(found, _)| is_same(*found, wanted));
            further.extend(readings.map(|(_, length)| end + length));
        }
        if further.is_empty() {
            let cut = ends
                .into_iter()
                .find(|&end| count >= MIN_ABBREVIATED && text[end..].starts_with("..."));
            return cut.map(|end| end + "...".len());
        }
        further.sort_unstable();
        further.dedup();
        ends = further;
    }
    ends.pop()
}

/// Each character that the start of `text` may stand for, with the bytes that spell it.
fn first_character(text: &str) -> impl Iterator<Item = (char, usize)> {
    let literal = text
        .chars()
        .next()
        .map(|character| (character, character.len_utf8()));
    let escaped = match text.as_bytes() {
        [b'%', ..] => percent_encoded(text),
        [b'\\', b'u', ..] => unicode_escape(text),
        [b'\\', b'n', ..] => Some(('\n', 2)),
        [b'\\', b'r', ..] => Some(('\r', 2)),
        [b'\\', b't', ..] => Some(('\t', 2)),
        [b'\\', symbol, ..] if symbol.is_ascii_punctuation() => Some((char::from(*symbol), 2)),
        [quote @ (b'\'' | b'"' | b'`'), again, ..] if quote == again => {
            Some((char::from(*quote), 2))
        }
        [b'+', ..] => Some((' ', 1)),
        _ => None,
    };
    literal.into_iter().chain(escaped)
}

/// The character of `%20` or `%C3%A9`.
fn percent_encoded(text: &str) -> Option<(char, usize)> {
    (1..=4).find_map(|bytes| {
        let spelt = text.get(..3 * bytes)?;
        let decoded = percent_encoding::percent_decode_str(spelt)
            .decode_utf8()
            .ok()?;
        decoded
            .parse()
            .ok()
            .map(|character| (character, spelt.len()))
    })
}

/// The character of Rust's `\u{e9}`, or of JSON's `\u00e9` or pair of surrogates.
fn unicode_escape(text: &str) -> Option<(char, usize)> {
    if let Some(rest) = text.strip_prefix("\\u{") {
        let (digits, _) = rest.split_once('}')?;
        return Some((
            char::from_u32(u32::from_str_radix(digits, 16).ok()?)?,
            digits.len() + "\\u{}".len(),
        ));
    }
    [6, 12].into_iter().find_map(|length| {
        let character = serde_json::from_str(&format!("\"{}\"", text.get(..length)?)).ok()?;
        Some((character, length))
    })
}
