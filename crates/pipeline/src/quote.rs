//! Puts text in a pipeline file so that it is read back as it is.

use serde_json::Value;

/// Text that stands for itself where a pipeline substitutes parameters.
pub fn literal(text: &str) -> String {
    text.replace("${", "$${")
}

/// `text` as a key or a value, with quotes only where they are needed. More are inside `[...]` or
/// `{...}`.
pub fn scalar(text: &str, is_in_flow: bool) -> String {
    let is_misread = text.ends_with([' ', ':'])
        || text.contains(": ")
        || text.contains(" #")
        || text.contains(is_unprintable)
        || is_in_flow && text.contains([',', '[', ']', '{', '}', '(', ')', '\'', '"'])
        || text.eq_ignore_ascii_case("null");
    let is_plain =
        !is_misread && text.starts_with(|c: char| c.is_alphanumeric() || "_$(./".contains(c));
    let is_negative = text
        .strip_prefix('-')
        .is_some_and(|digits| digits.parse::<f64>().is_ok());
    if is_plain || is_negative {
        text.to_owned()
    } else if text.contains(['"', '\\']) && !text.contains('\'') && !text.contains(is_unprintable) {
        format!("'{text}'")
    } else {
        json(&text.into())
    }
}

/// JSON is YAML, once the characters that only YAML refuses are escaped.
pub fn json(value: &Value) -> String {
    let escape = |c: char| {
        if is_unprintable(c) {
            format!("\\u{:04x}", u32::from(c))
        } else {
            c.into()
        }
    };
    value.to_string().chars().map(escape).collect()
}

/// Whether YAML takes it only as an escape, or for the end of a line.
pub fn is_unprintable(character: char) -> bool {
    character.is_control()
        || matches!(
            character,
            '\u{2028}' | '\u{2029}' | '\u{feff}' | '\u{fffe}' | '\u{ffff}'
        )
}
