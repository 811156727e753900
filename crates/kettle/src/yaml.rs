//! Writes YAML as a person would: on one line where that fits, and with quotes only where they are needed.

use itertools::Itertools;
use serde_json::Value;

const WIDTH: usize = 100;

/// Text that stands for itself where a pipeline substitutes parameters.
pub(crate) fn literal(text: &str) -> String {
    text.replace("${", "$${")
}

/// Appends each line of `text` as a comment.
pub(crate) fn comment(text: &str, indent: usize, out: &mut String) {
    for line in text.trim().lines() {
        let line = line.replace(is_unprintable, " ");
        out.extend([&" ".repeat(indent), format!("# {line}").trim_end(), "\n"]);
    }
}

/// Appends `key: value`. A map stays open, with a line for each entry, if it `is_outline`.
pub(crate) fn entry(key: &str, value: &Value, indent: usize, is_outline: bool, out: &mut String) {
    let start = format!("{}{}:", " ".repeat(indent), scalar(key, false));
    let line = in_flow(value);
    let fits = !is_outline && start.len() + line.len() < WIDTH;
    match value {
        Value::String(text) => out.extend([start, " ".to_owned(), in_block(text, indent + 2), "\n".to_owned()]),
        Value::Object(entries) if !entries.is_empty() && (!fits || line.contains("\\\"") || line.contains(": \"")) => {
            out.extend([&start, "\n"]);
            entries.iter().for_each(|(key, value)| entry(key, value, indent + 2, false, out));
        }
        Value::Array(items) if !items.is_empty() && (!fits || items.iter().any(Value::is_array)) => {
            out.extend([&start, "\n"]);
            for item in items {
                let item = item.as_str().map_or_else(|| in_flow(item), |text| in_block(text, indent + 4));
                out.push_str(&format!("{}- {item}\n", " ".repeat(indent + 2)));
            }
        }
        _ => out.push_str(&format!("{start} {line}\n")),
    }
}

fn in_flow(value: &Value) -> String {
    match value {
        Value::String(text) => scalar(text, true),
        Value::Array(items) => format!("[{}]", items.iter().map(in_flow).join(", ")),
        Value::Object(entries) => {
            let pairs = entries.iter().map(|(key, value)| format!("{}: {}", scalar(key, true), in_flow(value)));
            format!("{{{}}}", pairs.format(", "))
        }
        other => other.to_string(),
    }
}

fn in_block(text: &str, indent: usize) -> String {
    let quoted = scalar(text, false);
    let is_exact = text.trim() == text && !text.contains(|c| is_unprintable(c) && c != '\n' && c != '\t');
    if !is_exact || !quoted.starts_with('"') || !quoted.contains('\\') {
        return quoted;
    }
    format!("|-\n{}", text.split('\n').map(|line| format!("{}{line}", " ".repeat(indent))).join("\n"))
}

fn scalar(text: &str, is_in_flow: bool) -> String {
    let is_misread = text.ends_with([' ', ':'])
        || text.contains(": ")
        || text.contains(" #")
        || text.contains(is_unprintable)
        || is_in_flow && text.contains([',', '[', ']', '{', '}', '(', ')', '\'', '"'])
        || text.eq_ignore_ascii_case("null");
    let is_plain = !is_misread && text.starts_with(|c: char| c.is_alphanumeric() || "_$(./".contains(c));
    let is_negative = text.strip_prefix('-').is_some_and(|digits| digits.parse::<f64>().is_ok());
    if is_plain || is_negative {
        text.to_owned()
    } else if text.contains(['"', '\\']) && !text.contains('\'') && !text.contains(is_unprintable) {
        format!("'{text}'")
    } else {
        quoted(text)
    }
}

/// In double quotes, as JSON has them, but for the characters that only YAML must have escaped.
pub(crate) fn quoted(text: &str) -> String {
    let escape = |c: char| if is_unprintable(c) { format!("\\u{:04x}", u32::from(c)) } else { c.into() };
    Value::from(text).to_string().chars().map(escape).collect()
}

fn is_unprintable(character: char) -> bool {
    character.is_control() || matches!(character, '\u{2028}' | '\u{2029}' | '\u{feff}' | '\u{fffe}' | '\u{ffff}')
}
