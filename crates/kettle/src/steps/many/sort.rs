//! SortRows, and the steps that merge sorted streams.

use serde_json::json;

use crate::step::{Field, Step};
use crate::xml::Tag;

/// Null is the least value.
fn sort(step: &mut Step<'_>, keys: &[(Field, Tag<'_>)], within: Vec<String>) {
    let direction = |tag: Tag<'_>| {
        if tag.is("ascending") {
            "nulls first"
        } else {
            "desc"
        }
    };
    let terms = keys
        .iter()
        .map(|((_, key), tag)| format!("{} {}", key.key(), direction(*tag)));
    let is_whole = within.is_empty();
    let terms = within.into_iter().chain(terms).collect::<Vec<_>>();
    if !terms.is_empty() {
        step.emit("sort", json!(terms));
    }
    step.rows.forget_order();
    for (((name, key), _), rank) in keys.iter().zip(0..) {
        step.rows.put(
            name,
            crate::value::Value {
                sort_rank: is_whole.then_some(rank),
                ..key.clone()
            },
        );
    }
}

fn keys<'a>(step: &mut Step<'a>, path: &str) -> Vec<(Field, Tag<'a>)> {
    step.xml
        .all(path)
        .into_iter()
        .map(|tag| (step.field(tag.get("name")), tag))
        .collect()
}

pub(super) fn rows(step: &mut Step<'_>) {
    let xml = step.xml;
    step.begin();
    xml.skip("directory|prefix|sort_size|sort_prefix|free_memory|compress|compress_variable|compress_variables");
    xml.skip("fields/field/collator_strength");
    let mut keys = keys(step, "fields/field");
    for ((_, key), tag) in &mut keys {
        step.refuse_option(
            tag.get("collator_enabled"),
            "sort by a key that a `derive` works out",
        );
        key.ignores_case =
            !tag.flag("case_sensitive").unwrap_or(!step.file.is_hop()) && key.kind.may_be_text();
    }
    let presorted: Vec<_> = keys
        .iter()
        .filter(|(_, tag)| tag.is("presorted"))
        .map(|(field, _)| field.clone())
        .collect();
    let runs = if step.rows.is_clustered_by(&presorted) {
        Vec::new()
    } else {
        step.runs(&presorted)
    };
    sort(
        step,
        &keys,
        runs.iter().map(|column| crate::sql::name(column)).collect(),
    );
    if xml.is("unique_rows") && !keys.is_empty() {
        let columns = step.groups(&keys.into_iter().map(|(field, _)| field).collect::<Vec<_>>());
        step.keep_firsts(&columns);
    }
}

pub(super) fn merge(step: &mut Step<'_>) {
    step.begin();
    let keys = keys(step, "fields/field");
    sort(step, &keys, Vec::new());
}

pub(super) fn schema_merge(step: &mut Step<'_>) {
    step.merge_all_by_name("inputs/input/name");
    let keys = keys(step, "sort_keys/sort_key");
    sort(step, &keys, Vec::new());
}
