//! Splits a JSON object into its keys, each with its value's text.

use std::borrow::Cow;
use std::fmt;

use serde::de::{MapAccess, Visitor};
use serde::{Deserialize, Deserializer};
use serde_json::value::RawValue;
use wide::u8x16;

pub(crate) struct Members<'a>(pub Vec<(Cow<'a, str>, &'a str)>);

#[derive(Deserialize)]
struct Key<'a>(#[serde(borrow)] Cow<'a, str>);

impl<'de> Deserialize<'de> for Members<'de> {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        from.deserialize_map(Members(Vec::new()))
    }
}

impl<'de> Visitor<'de> for Members<'de> {
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("an object")
    }

    fn visit_map<A: MapAccess<'de>>(mut self, mut map: A) -> Result<Self, A::Error> {
        while let Some((Key(key), value)) = map.next_entry::<Key<'de>, &RawValue>()? {
            self.0.push((key, value.get()));
        }
        Ok(self)
    }
}

impl<'a> Members<'a> {
    /// The members of a valid object that has neither nested values nor escapes, several times as
    /// fast as serde finds them.
    pub fn of_flat(text: &'a str) -> Option<Self> {
        let bytes = text.as_bytes();
        let after = |at: usize, mark: u8| {
            (bytes.get(at) == Some(&mark)).then(|| skip(bytes, at + 1, |byte| byte == b' '))
        };
        let mut members = Vec::with_capacity(16);
        let mut at = after(0, b'{')?;
        loop {
            let key_end = string_end(bytes, at)?;
            let start = after(key_end, b':')?;
            let end = match bytes[start..] {
                [b'"', ..] => string_end(bytes, start)?,
                [b't', b'r', b'u', b'e', ..] | [b'n', b'u', b'l', b'l', ..] => start + 4,
                [b'f', b'a', b'l', b's', b'e', ..] => start + 5,
                _ => number_end(bytes, start)?,
            };
            members.push((text.get(at + 1..key_end - 1)?.into(), text.get(start..end)?));
            match after(end, b',') {
                Some(next) => at = next,
                None => return (bytes[end..] == *b"}").then_some(Self(members)),
            }
        }
    }
}

#[inline]
fn skip(bytes: &[u8], at: usize, is_skipped: impl Fn(u8) -> bool) -> usize {
    at + bytes[at..]
        .iter()
        .take_while(|&&byte| is_skipped(byte))
        .count()
}

#[inline]
fn string_end(bytes: &[u8], start: usize) -> Option<usize> {
    let mut at = (bytes.get(start) == Some(&b'"')).then_some(start + 1)?;
    while let Some(&sixteen) = bytes[at..].first_chunk::<16>() {
        let sixteen = u8x16::from(sixteen);
        let is_control = sixteen.min(u8x16::splat(0x1F)).simd_eq(sixteen);
        let marks =
            sixteen.simd_eq(u8x16::splat(b'"')) | sixteen.simd_eq(u8x16::splat(b'\\')) | is_control;
        if let marks @ 1.. = marks.to_bitmask() {
            at += marks.trailing_zeros() as usize;
            break;
        }
        at += 16;
    }
    at = skip(bytes, at, |byte| !matches!(byte, b'"' | b'\\' | ..=0x1F));
    (bytes.get(at) == Some(&b'"')).then_some(at + 1)
}

#[inline]
fn number_end(bytes: &[u8], start: usize) -> Option<usize> {
    let digits = |from: usize| {
        Some(skip(bytes, from, |byte| byte.is_ascii_digit())).filter(|&end| end > from)
    };
    let mut at = start + usize::from(bytes.get(start) == Some(&b'-'));
    at = if bytes.get(at) == Some(&b'0') {
        at + 1
    } else {
        digits(at)?
    };
    if bytes.get(at) == Some(&b'.') {
        at = digits(at + 1)?;
    }
    match bytes[at..] {
        [b'e' | b'E', b'+' | b'-', ..] => digits(at + 2),
        [b'e' | b'E', ..] => digits(at + 1),
        _ => Some(at),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_flat_object_with_any_one_change_is_read_as_serde_reads_it() {
        let object = r#"{"a":-0.50e+10, "é": "a text of more than sixteen bytes","":true,"n":null,"f":false,"z":120,"s":""}"#;
        let mut accepted = 0;
        for (at, old) in object.char_indices() {
            for new in [
                "", " ", "\t", "\u{1}", "\"", "\\", ",", ":", "{", "}", "0", "7", "-", "+", ".",
                "e", "x",
            ] {
                for rest in [&object[at..], &object[at + old.len_utf8()..], ""] {
                    let changed = [&object[..at], new, rest].concat();
                    let Some(found) = Members::of_flat(&changed) else {
                        continue;
                    };
                    assert_eq!(
                        found.0,
                        serde_json::from_str::<Members<'_>>(&changed)
                            .expect(&changed)
                            .0
                    );
                    accepted += 1;
                }
            }
        }
        assert!(accepted > 1000, "{accepted}");
    }
}
