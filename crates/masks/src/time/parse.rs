//! Reads the fields of a time from a text.

use super::calendar::Fields;
use super::{Field, Item, abbreviated, zones};
use crate::split_digits;

pub(super) fn fields(items: &[Item], mut text: &str, is_strict: bool) -> Option<Fields> {
    let mut fields = Fields::default();
    for (index, item) in items.iter().enumerate() {
        text = match *item {
            Item::Literal(literal) => text.strip_prefix(literal)?,
            Item::Field(field) => {
                let abuts =
                    matches!(items.get(index + 1), Some(Item::Field(next)) if next.is_numeric());
                read(field, abuts, text, &mut fields)?
            }
        };
    }
    Some(fields).filter(|_| !is_strict || text.trim().is_empty())
}

/// Reads one field, and gives the rest. A number takes all the digits that there are, unless
/// another `abuts` it.
fn read<'a>(field: Field, abuts: bool, text: &'a str, fields: &mut Fields) -> Option<&'a str> {
    if let Some((names, first)) = field.names() {
        let numbered = || names.iter().copied().zip(first..);
        let mut forms =
            numbered().chain(numbered().map(|(name, value)| (abbreviated(name), value)));
        let (rest, value) =
            forms.find_map(|(name, value)| Some((after_name(text, name)?, value)))?;
        fields.set(field.letter, value)?;
        return Some(rest);
    }
    let start = text.trim_start_matches([' ', '\t']);
    if !field.is_numeric() {
        let (minutes, rest) = if field.letter == 'X' {
            zones::iso(start, field.width)
        } else {
            zones::general(start)
        }?;
        fields.offset_minutes = minutes;
        return Some(rest);
    }
    // The blanks before a number count towards its width.
    let room = if abuts {
        text.get(..field.width)?.trim_start_matches([' ', '\t'])
    } else {
        start
    };
    let (digits, _) = split_digits(room);
    if field.is_fraction() {
        let places = digits.get(..9).unwrap_or(digits);
        fields.nanoseconds = places.parse::<u32>().ok()? * 10_u32.pow(9 - places.len() as u32);
    } else {
        fields.set(field.letter, digits.parse::<i32>().ok()?.into())?;
    }
    if matches!(field.letter, 'y' | 'Y') {
        fields.lacks_century = field.width <= 2 && digits.len() == 2;
    }
    start.strip_prefix(digits)
}

/// What follows `name`, if `text` starts with that in any letter case.
pub(super) fn after_name<'a>(text: &'a str, name: &str) -> Option<&'a str> {
    text.split_at_checked(name.len())
        .filter(|(start, _)| start.eq_ignore_ascii_case(name))
        .map(|(_, rest)| rest)
}
