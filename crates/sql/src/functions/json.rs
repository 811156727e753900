//! JSONPath queries on JSON text, and values as JSON.

use anabranch_core::columns::abbreviate;
use anabranch_core::types::TEXT;
use anabranch_formats::values::text_rows::flattened;
use arrow::array::ArrayRef;
use datafusion::common::{Result, exec_datafusion_err};
use serde_json::Value;
use serde_json_path::JsonPath;

use super::arguments::list_of_text;
use super::{Arguments, Function, Kind};

pub(super) const FUNCTIONS: &[Function] = &[
    Function::new(
        "json_values",
        &[
            ("json", Kind::Text),
            ("path", Kind::Text),
            ("key", Kind::Text),
        ],
        list_of_text,
        json_values,
    )
    .requiring(2),
    Function::new(
        "to_json",
        &[("value", Kind::Nested)],
        |_| TEXT,
        |values| Ok(flattened(values.array(0))?),
    ),
];

/// The library's parser recurses and backtracks at each bracket.
const MAX_DEPTH: usize = 6;
const MAX_LENGTH: usize = 1000;
/// Each `..`, and each `$` in a filter, can multiply the work by the document's depth or size.
const MAX_SEARCHES: usize = 3;
/// `[0,0][0,0]` finds one value four times.
const MAX_CHOICES: usize = 256;

fn json_values(arguments: &Arguments) -> Result<ArrayRef> {
    let mut path = arguments.setting([1], |[path]| {
        let parsed = standard_form(path)
            .and_then(|path| JsonPath::parse(&path).map_err(|why| why.message().into()));
        parsed.map_err(|why| exec_datafusion_err!("`{}` is no JSONPath: {why}", abbreviate(path)))
    })?;
    let mut key = arguments.setting([2], |[key]| Ok(key))?;
    arguments.each_list(|row, values| {
        let text = arguments.texts(0).value(row);
        let document: Value = serde_json::from_str(text)
            .map_err(|why| exec_datafusion_err!("`{}` is not JSON: {why}", abbreviate(text)))?;
        let key = *key.at(row)?;
        for found in path.at(row)?.query(&document) {
            // An object that lacks the key keeps its place in the list.
            match if key.is_empty() { found } else { &found[key] } {
                Value::Null => values.push(None),
                Value::String(text) => values.push(Some(text)),
                other => values.push(Some(&other.to_string())),
            }
        }
        Ok(())
    })
}

/// Rewrites Jayway's `$.[0]` and `$.first-name` as RFC 9535 has them, and refuses a path that could
/// take too long.
fn standard_form(path: &str) -> Result<String, String> {
    if path.chars().nth(MAX_LENGTH).is_some() {
        return Err(format!("it is longer than {MAX_LENGTH} characters"));
    }
    let mut standard = String::new();
    let mut rest = path.trim();
    // For each open bracket, how many selectors it has so far.
    let mut open = Vec::new();
    let mut choices = 1_usize;
    let mut searches = 0;
    while let Some(next) = rest.chars().next() {
        let mut length = next.len_utf8();
        match next {
            '\'' | '"' => length = quoted_length(rest, next),
            '[' | '(' => open.push(1_usize),
            ']' | ')' => choices = choices.saturating_mul(open.pop().unwrap_or(1)),
            ',' => open
                .last_mut()
                .into_iter()
                .for_each(|selectors| *selectors += 1),
            '$' if !open.is_empty() => searches += 1,
            '.' => {
                let after = rest.strip_prefix("..").unwrap_or(&rest[1..]);
                length = rest.len() - after.len();
                searches += length - 1;
                let name = after.split(['.', '[']).next().unwrap_or(after);
                let is_name = open.is_empty() && !name.is_empty() && !name.contains(['*', '(']);
                if is_name || after.starts_with('[') {
                    standard.push_str(if length == 2 { ".." } else { "" });
                    standard.extend(is_name.then(|| format!("[{}]", Value::from(name))));
                    rest = &after[name.len()..];
                    continue;
                }
            }
            _ => {}
        }
        if open.len() > MAX_DEPTH {
            return Err(format!("its brackets are more than {MAX_DEPTH} deep"));
        }
        standard.push_str(&rest[..length]);
        rest = &rest[length..];
    }
    if searches > MAX_SEARCHES || choices > MAX_CHOICES {
        return Err(format!(
            "it may search {MAX_SEARCHES} times, and choose in {MAX_CHOICES} ways"
        ));
    }
    Ok(standard)
}

/// In bytes, of the string that `text` starts with.
fn quoted_length(text: &str, quote: char) -> usize {
    let mut characters = text.char_indices().skip(1);
    while let Some((at, next)) = characters.next() {
        if next == quote {
            return at + 1;
        } else if next == '\\' {
            characters.next();
        }
    }
    text.len()
}
