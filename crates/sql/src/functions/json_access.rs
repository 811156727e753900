//! One value of a JSON text, by a key, a position or a plain path. A number keeps its digits.

use anabranch_core::columns::abbreviate;
use anabranch_core::types::TEXT;
use arrow::array::{ArrayRef, BooleanArray, Int64Array, StringViewArray};
use arrow::datatypes::DataType;
use datafusion::common::{Result, exec_datafusion_err};
use indexmap::IndexMap;
use serde_json::value::RawValue;

use super::arguments::list_of_text;
use super::{Arguments, Function, Kind};

const ONE: &[(&str, Kind)] = &[("json", Kind::Text)];
const BOTH: &[(&str, Kind)] = &[("json", Kind::Text), ("path", Kind::Text)];

pub(super) const FUNCTIONS: &[Function] = &[
    Function::new(
        "json_extract",
        BOTH,
        |_| TEXT,
        |arguments| found::<StringViewArray, _>(arguments, |value| Some(value.get())),
    ),
    Function::new(
        "json_extract_string",
        BOTH,
        |_| TEXT,
        |arguments| found::<StringViewArray, _>(arguments, unquoted),
    ),
    Function::new(
        "json_array_length",
        BOTH,
        |_| DataType::Int64,
        |arguments| found::<Int64Array, _>(arguments, |value| Some(items(value).len() as i64)),
    )
    .requiring(1),
    Function::new("json_keys", BOTH, list_of_text, |arguments| {
        listed(arguments, |value| {
            members(value).into_keys().map(Some).collect()
        })
    })
    .requiring(1),
    Function::new("json_items", ONE, list_of_text, |arguments| {
        listed(arguments, |value| {
            items(value)
                .into_iter()
                .map(|it| Some(it.get().to_owned()))
                .collect()
        })
    }),
    Function::new("json_item_texts", ONE, list_of_text, |arguments| {
        listed(arguments, |value| {
            items(value).into_iter().map(unquoted).collect()
        })
    }),
    Function::new(
        "json_typeof",
        ONE,
        |_| TEXT,
        |arguments| found::<StringViewArray, _>(arguments, |value| Some(kind_of(value))),
    ),
    Function::new(
        "json_valid",
        ONE,
        |_| DataType::Boolean,
        |arguments| {
            let texts = arguments.texts(0);
            arguments.each::<BooleanArray, _>(|row| Ok(Some(document(texts.value(row)).is_ok())))
        },
    ),
];

/// Each step reads the rest of the document again.
const MAX_STEPS: usize = 100;

enum Step {
    Key(String),
    /// From 0, or backwards from -1.
    Position(i64),
}

/// A path that starts with `$`, or else one key, such as `$ref`.
fn steps([path]: [&str; 1]) -> Result<Vec<Step>> {
    let is_path = |rest: &&str| rest.is_empty() || rest.starts_with(['.', '[']);
    let Some(mut rest) = path.strip_prefix('$').filter(is_path) else {
        return Ok(vec![Step::Key(path.to_owned())]);
    };
    let mut steps = Vec::new();
    while !rest.is_empty() {
        let step;
        (step, rest) = first_step(rest)
            .filter(|_| steps.len() < MAX_STEPS)
            .ok_or_else(|| {
                exec_datafusion_err!(
                    "`{}` is no path to one value, such as $.a.b[0]; json_values finds several",
                    abbreviate(path)
                )
            })?;
        steps.push(step);
    }
    Ok(steps)
}

fn first_step(path: &str) -> Option<(Step, &str)> {
    let key = |(key, rest): (&str, _)| (Step::Key(key.to_owned()), rest);
    if let Some(rest) = path.strip_prefix(".\"") {
        return rest.split_once('"').map(key);
    }
    if let Some(rest) = path.strip_prefix("['") {
        return rest.split_once("']").map(key);
    }
    if let Some(rest) = path.strip_prefix('[') {
        let (position, rest) = rest.split_once(']')?;
        let position = position.trim_start_matches('#').parse().ok()?;
        return Some((Step::Position(position), rest));
    }
    let rest = path.strip_prefix('.')?;
    let parts = rest.split_at(rest.find(['.', '[']).unwrap_or(rest.len()));
    (!["", "*"].contains(&parts.0)).then(|| key(parts))
}

fn document(text: &str) -> Result<&RawValue> {
    serde_json::from_str(text)
        .map_err(|why| exec_datafusion_err!("`{}` is not JSON: {why}", abbreviate(text)))
}

/// Empty for anything but an array.
fn items(value: &RawValue) -> Vec<&RawValue> {
    serde_json::from_str(value.get()).unwrap_or_default()
}

/// Empty for anything but an object.
fn members(value: &RawValue) -> IndexMap<String, &RawValue> {
    serde_json::from_str(value.get()).unwrap_or_default()
}

fn kind_of(value: &RawValue) -> &'static str {
    match value.get().bytes().next() {
        Some(b'{') => "object",
        Some(b'[') => "array",
        Some(b'"') => "string",
        Some(b't' | b'f') => "boolean",
        Some(b'n') => "null",
        _ => "number",
    }
}

fn unquoted(value: &RawValue) -> Option<String> {
    serde_json::from_str(value.get()).unwrap_or_else(|_| Some(value.get().to_owned()))
}

fn follow<'a>(text: &'a str, steps: &[Step]) -> Result<Option<&'a RawValue>> {
    Ok(steps
        .iter()
        .try_fold(document(text)?, |value, step| match step {
            Step::Key(key) => members(value).get(key).copied(),
            Step::Position(position) => {
                let items = items(value);
                let start = if *position < 0 { items.len() as i64 } else { 0 };
                items.get(usize::try_from(start + position).ok()?).copied()
            }
        }))
}

/// What the path finds in each row. With no path, that is the whole document.
fn each_value(arguments: &Arguments) -> Result<Vec<Option<&RawValue>>> {
    let mut path = arguments.setting([1], steps)?;
    arguments.values(|row| {
        let steps = if arguments.count() > 1 {
            &path.at(row)?[..]
        } else {
            &[]
        };
        follow(arguments.texts(0).value(row), steps)
    })
}

fn found<'a, A, T>(
    arguments: &'a Arguments,
    result: fn(&'a RawValue) -> Option<T>,
) -> Result<ArrayRef>
where
    A: arrow::array::Array + FromIterator<Option<T>> + 'static,
{
    let values = each_value(arguments)?;
    arguments.each::<A, T>(|row| Ok(values[row].and_then(result)))
}

fn listed(arguments: &Arguments, list: fn(&RawValue) -> Vec<Option<String>>) -> Result<ArrayRef> {
    let values = each_value(arguments)?;
    arguments.each_list(|row, texts| {
        texts.extend(values[row].into_iter().flat_map(list));
        Ok(())
    })
}
