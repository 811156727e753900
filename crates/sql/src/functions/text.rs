//! The likeness of two texts, and XML's escapes.

use anabranch_core::columns::abbreviate;
use anabranch_core::types::TEXT;
use arrow::array::{Array, ArrayRef, Float64Array, Int64Array, StringViewArray};
use arrow::datatypes::DataType;
use datafusion::common::{Result, exec_err};

use super::{Arguments, Function, Kind};

const ONE: &[(&str, Kind)] = &[("text", Kind::Text)];
const TWO: &[(&str, Kind)] = &[("a", Kind::Text), ("b", Kind::Text)];

pub(super) const FUNCTIONS: &[Function] = &[
    Function::new("soundex", ONE, |_| TEXT, |texts| rewrite(texts, soundex)),
    Function::new(
        "escape_html",
        ONE,
        |_| TEXT,
        |texts| rewrite(texts, super::html::escape),
    ),
    Function::new(
        "escape_xml",
        ONE,
        |_| TEXT,
        |texts| rewrite(texts, escape_xml),
    ),
    Function::new(
        "unescape_xml",
        ONE,
        |_| TEXT,
        |texts| rewrite(texts, unescape_xml),
    ),
    Function::new(
        "jaro",
        TWO,
        |_| DataType::Float64,
        |texts| compare::<Float64Array, _>(texts, strsim::jaro),
    ),
    Function::new(
        "jaro_winkler",
        TWO,
        |_| DataType::Float64,
        |texts| compare::<Float64Array, _>(texts, strsim::jaro_winkler),
    ),
    Function::new(
        "damerau_levenshtein",
        TWO,
        |_| DataType::Int64,
        |texts| compare::<Int64Array, _>(texts, |a, b| strsim::damerau_levenshtein(a, b) as i64),
    ),
];

/// In characters. A comparison takes time, and for edits memory, by the product of the two lengths.
const MAX_COMPARED: usize = 2000;

const ENTITIES: [(char, &str); 5] = [
    ('&', "&amp;"),
    ('<', "&lt;"),
    ('>', "&gt;"),
    ('"', "&quot;"),
    ('\'', "&apos;"),
];

fn rewrite(arguments: &Arguments, change: fn(&str) -> String) -> Result<ArrayRef> {
    let texts = arguments.texts(0);
    arguments.each::<StringViewArray, _>(|row| Ok(Some(change(texts.value(row)))))
}

fn compare<A, T>(arguments: &Arguments, measure: fn(&str, &str) -> T) -> Result<ArrayRef>
where
    A: Array + FromIterator<Option<T>> + 'static,
{
    arguments.each::<A, T>(|row| {
        let texts = [0, 1].map(|index| arguments.texts(index).value(row));
        match texts
            .iter()
            .find(|text| text.chars().nth(MAX_COMPARED).is_some())
        {
            Some(long) => exec_err!(
                "`{}` is too long to compare: over {MAX_COMPARED} characters",
                abbreviate(long)
            ),
            None => Ok(Some(measure(texts[0], texts[1]))),
        }
    })
}

/// American Soundex, of the letters from A to Z.
fn soundex(text: &str) -> String {
    const GROUPS: [&str; 6] = ["BFPV", "CGJKQSXZ", "DT", "L", "MN", "R"];
    let digit = |letter: char| {
        GROUPS
            .iter()
            .zip('1'..)
            .find(|(group, _)| group.contains(letter))
            .map(|(_, to)| to)
    };
    let mut letters = text
        .chars()
        .filter(char::is_ascii_alphabetic)
        .map(|letter| letter.to_ascii_uppercase());
    let Some(first) = letters.next() else {
        return String::new();
    };
    let mut before = digit(first);
    // A vowel parts two like sounds, and H and W do not.
    let sounds = letters
        .filter(|letter| !matches!(letter, 'H' | 'W'))
        .map(digit);
    let changes = sounds
        .filter(|sound| std::mem::replace(&mut before, *sound) != *sound)
        .flatten();
    std::iter::once(first)
        .chain(changes)
        .chain(std::iter::repeat('0'))
        .take(4)
        .collect()
}

fn escape_xml(text: &str) -> String {
    let mut escaped = String::with_capacity(text.len());
    for next in text.chars() {
        match ENTITIES.iter().find(|(meant, _)| *meant == next) {
            Some((_, entity)) => escaped.push_str(entity),
            None if next.is_ascii() => escaped.push(next),
            None => escaped.push_str(&format!("&#{};", u32::from(next))),
        }
    }
    escaped
}

fn unescape_xml(text: &str) -> String {
    let mut pieces = text.split('&');
    let mut plain = pieces.next().unwrap_or_default().to_owned();
    for piece in pieces {
        let known = piece
            .split_once(';')
            .and_then(|(name, rest)| Some((referenced(name)?, rest)));
        let (meant, rest) = known.unwrap_or(('&', piece));
        plain.push(meant);
        plain.push_str(rest);
    }
    plain
}

/// The character that `&name;` stands for.
fn referenced(name: &str) -> Option<char> {
    let Some(number) = name.strip_prefix('#') else {
        return ENTITIES
            .iter()
            .find(|(_, entity)| entity.trim_matches(['&', ';']) == name)
            .map(|(meant, _)| *meant);
    };
    let (digits, radix) = number
        .strip_prefix(['x', 'X'])
        .map_or((number, 10), |digits| (digits, 16));
    char::from_u32(u32::from_str_radix(digits, radix).ok()?)
}
