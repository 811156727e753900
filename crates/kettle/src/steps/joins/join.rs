//! The joins. Kettle keeps every field of both sides, and a null key matches a null key.

use itertools::Itertools;
use serde_json::{Map, Value as Json, json};

use crate::sql;
use crate::step::{Field, Step};
use crate::stream::Stream;
use crate::value::Value;

/// Joins the rows with `right`, and returns the names that its fields then have.
pub(crate) fn join(step: &mut Step<'_>, right: &Stream, mut options: Json) -> Vec<String> {
    (options["names"], options["keep_order"]) = ("numbered".into(), true.into());
    let left = step.rows.clone();
    // A name is numbered only if the left side has it, and then with a number that neither side
    // has.
    let mut taken = Stream {
        fields: left
            .fields
            .clone()
            .into_iter()
            .chain(right.fields.clone())
            .collect(),
        ..Stream::default()
    };
    let names = right.fields.iter().map(|(name, value)| {
        let name = if left.spelling(name).is_some() {
            taken.free(name)
        } else {
            name.clone()
        };
        taken.put(&name, Value::default());
        (
            name,
            Value {
                sort_rank: None,
                in_query: None,
                ..value.clone()
            },
        )
    });
    let fields = names.collect_vec();
    step.emit_with("join", options, &[right]);
    fields
        .iter()
        .for_each(|(name, value)| step.rows.put(name, value.clone()));
    step.rows.lists_its_fields &= !right.is_open;
    step.rows.is_cut |= right.is_cut;
    step.rows.is_open |= right.is_open;
    fields.into_iter().map(|(name, _)| name).collect()
}

/// Joins on keys, and returns the keys of the result, from whichever side has the row.
fn join_on(
    step: &mut Step<'_>,
    left_keys: &[Field],
    right: Stream,
    right_keys: &[(String, crate::xml::Tag<'_>)],
    kind: &str,
) -> Vec<Field> {
    if left_keys.len() != right_keys.len() {
        step.refuse(
            step.xml.get("type"),
            "has more keys on one side than on another",
            "",
        );
    }
    let ours = left_keys
        .iter()
        .map(|key| step.column_for(key, key.1.key()))
        .collect_vec();
    let mut theirs = Vec::new();
    let right = step.aside(right, |step| {
        for ((name, place), (_, like)) in right_keys.iter().zip(left_keys) {
            let key = step.field_called(name, *place);
            step.rows.put(&key.0, key.1.clone());
            theirs.push(step.column_for(&key, like.comparable(&key.1)));
        }
    });
    left_keys
        .iter()
        .filter(|(name, _)| step.rows.spelling(name).is_none())
        .collect_vec()
        .into_iter()
        .for_each(|(name, key)| step.rows.put(name, key.clone()));
    let on: Map<_, _> = ours
        .iter()
        .cloned()
        .zip(theirs.iter().map(|name| name.clone().into()))
        .collect();
    let options = if on.is_empty() {
        json!({"where": "true", "type": kind})
    } else {
        json!({"on": on, "type": kind, "nulls_match": true})
    };
    let names = join(step, &right, options);
    if kind == "inner" || kind == "left" {
        return left_keys.to_vec();
    }
    step.rows.forget_order();
    let either = left_keys
        .iter()
        .zip(ours)
        .zip(theirs)
        .map(|(((name, key), ours), theirs)| {
            let theirs = right
                .fields
                .get_index_of(&theirs)
                .map_or(&theirs, |index| &names[index]);
            (
                name.clone(),
                Value::new(
                    format!("coalesce({}, {})", sql::name(&ours), sql::name(theirs)),
                    key.kind,
                ),
            )
        });
    either.collect()
}

fn kind(step: &mut Step<'_>) -> &'static str {
    let code = step.xml.code("join_type");
    let found = ["inner", "left", "right", "full"]
        .into_iter()
        .find(|kind| code.starts_with(kind));
    found.unwrap_or_else(|| {
        step.refuse_code(step.xml.get("join_type"), "");
        "inner"
    })
}

/// The rows that only the right side has go where their keys belong.
fn restore_key_order(step: &mut Step<'_>, keys: &[Field], kind: &str) {
    if matches!(kind, "right" | "full") && !keys.is_empty() {
        step.emit(
            "sort",
            keys.iter()
                .map(|(_, key)| format!("{} nulls first", key.sql))
                .collect(),
        );
    }
}

pub(super) fn merge(step: &mut Step<'_>) {
    let xml = step.xml;
    let kind = kind(step);
    let [left, right] =
        ["step1|transform1", "step2|transform2"].map(|option| step.take(xml.get(option)));
    step.begin_with(vec![left]);
    let left_keys = step.fields("keys_1/key");
    let right_keys = xml
        .all("keys_2/key")
        .into_iter()
        .map(|tag| (step.field_name(tag), tag))
        .collect_vec();
    let keys = join_on(step, &left_keys, right, &right_keys, kind);
    restore_key_order(step, &keys, kind);
}

pub(super) fn multiway(step: &mut Step<'_>) {
    let xml = step.xml;
    let kind = kind(step);
    xml.skip("number_input");
    let sides = xml
        .all("keys/key")
        .into_iter()
        .enumerate()
        .map(|(index, keys)| {
            let names = keys
                .value()
                .unwrap_or_default()
                .split(',')
                .map(|name| (name.trim().to_owned(), keys))
                .collect_vec();
            (
                step.take(xml.get(&format!("step{index}|transform{index}"))),
                names,
            )
        });
    let mut sides = sides.collect_vec().into_iter();
    let (first, names) = sides
        .next()
        .unwrap_or_else(|| (Stream::unknown(), Vec::new()));
    step.begin_with(vec![first]);
    let mut keys = names
        .iter()
        .map(|(name, place)| step.field_called(name, *place))
        .collect_vec();
    for (rows, names) in sides {
        keys = join_on(step, &keys, rows, &names, kind);
    }
    restore_key_order(step, &keys, kind);
}

pub(super) fn cross(step: &mut Step<'_>) {
    let xml = step.xml;
    let mut streams = step.take_all();
    xml.skip("cache_size|directory|prefix");
    let main = xml.text("main").and_then(|main| {
        streams
            .iter()
            .position(|(name, _)| name.eq_ignore_ascii_case(main))
    });
    streams.swap(0, main.unwrap_or(0));
    let mut streams = streams.into_iter().map(|(_, rows)| rows);
    step.begin_with(Vec::from_iter(streams.next()));
    let joins = streams
        .map(|rows| join(step, &rows, json!({"type": "cross"})))
        .count();
    let Some(condition) = step.condition(xml.get("compare/condition")) else {
        return;
    };
    // Tested in the join, the condition keeps the pairs that fail it from being made.
    match step.rows.from.as_ref().filter(|_| joins > 0) {
        Some(last) => step.draft.nodes[last.node].value["where"] = condition.into(),
        None => step.emit("filter", condition.into()),
    }
}
