//! Writes YAML as a person would: on one line where that fits, and with quotes only where they are
//! needed.

use anabranch_pipeline::quote::{is_unprintable, json, scalar};
use itertools::Itertools;
use serde_json::Value;

const WIDTH: usize = 100;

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
    // A plain number or `true` would give a parameter another type than text.
    if let (Some(values), "set") = (value["values"].as_object(), key)
        && values.values().filter_map(Value::as_str).any(looks_typed)
    {
        out.extend([&start, "\n", &" ".repeat(indent), "  values:\n"]);
        for (name, value) in values {
            out.push_str(&format!(
                "{}    {}: {}\n",
                " ".repeat(indent),
                scalar(name, false),
                json(value)
            ));
        }
        return;
    }
    let line = in_flow(value);
    let fits = !is_outline && start.len() + line.len() < WIDTH;
    match value {
        Value::String(text) => out.extend([
            start,
            " ".to_owned(),
            in_block(text, indent + 2),
            "\n".to_owned(),
        ]),
        Value::Object(entries)
            if !entries.is_empty() && (!fits || line.contains("\\\"") || line.contains(": \"")) =>
        {
            out.extend([&start, "\n"]);
            entries
                .iter()
                .for_each(|(key, value)| entry(key, value, indent + 2, false, out));
        }
        Value::Array(items)
            if !items.is_empty() && (!fits || items.iter().any(Value::is_array)) =>
        {
            out.extend([&start, "\n"]);
            for item in items {
                let item = item
                    .as_str()
                    .map_or_else(|| in_flow(item), |text| in_block(text, indent + 4));
                out.push_str(&format!("{}- {item}\n", " ".repeat(indent + 2)));
            }
        }
        _ => out.push_str(&format!("{start} {line}\n")),
    }
}

fn looks_typed(text: &str) -> bool {
    text.parse::<f64>().is_ok() || text.parse::<bool>().is_ok()
}

fn in_flow(value: &Value) -> String {
    match value {
        Value::String(text) => scalar(text, true),
        Value::Array(items) => format!("[{}]", items.iter().map(in_flow).join(", ")),
        Value::Object(entries) => {
            let pairs = entries
                .iter()
                .map(|(key, value)| format!("{}: {}", scalar(key, true), in_flow(value)));
            format!("{{{}}}", pairs.format(", "))
        }
        other => other.to_string(),
    }
}

fn in_block(text: &str, indent: usize) -> String {
    let quoted = scalar(text, false);
    let is_exact =
        text.trim() == text && !text.contains(|c| is_unprintable(c) && c != '\n' && c != '\t');
    if !is_exact || !quoted.starts_with('"') || !quoted.contains('\\') {
        return quoted;
    }
    format!(
        "|-\n{}",
        text.split('\n')
            .map(|line| format!("{}{line}", " ".repeat(indent)))
            .join("\n")
    )
}
