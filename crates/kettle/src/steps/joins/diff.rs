//! MergeRows, which compares old rows with new ones.

use itertools::Itertools;
use serde_json::json;

use crate::step::Step;
use crate::value::{Kind, Value};

pub(super) fn translate(step: &mut Step<'_>) {
    let xml = step.xml;
    let [old, new] = ["reference", "compare"].map(|option| step.take(xml.get(option)));
    xml.skip("align_input_layouts");
    step.begin_with(vec![old]);
    let old = step.rows.clone();
    let new = step.aside(new, |step| {
        match xml.is("align_input_layouts") || old.is_open || step.rows.is_open {
            true => step
                .rows
                .fields
                .clone()
                .into_iter()
                .for_each(|(name, value)| {
                    step.set(
                        &name,
                        value.to(old
                            .field(&name)
                            .map_or(value.kind, |(_, theirs)| theirs.kind)),
                    );
                }),
            false => step.conform(&old),
        }
    });
    for (name, value) in &new.fields {
        let name = step.rows.spelling(name).unwrap_or(name).clone();
        step.rows
            .fields
            .entry(name)
            .or_insert_with(|| value.clone())
            .may_be_empty |= value.may_be_empty;
    }
    step.rows.is_open |= new.is_open;
    let [key, compare] = ["keys/key", "values/value"].map(|path| {
        step.fields(path)
            .iter()
            .map(|(_, it)| it.key())
            .unique()
            .collect_vec()
    });
    if key.is_empty() {
        step.refuse(xml.get("keys"), "has no key", "");
    }
    let flag = step.field_name(xml.get("flag_field"));
    let flag = step.rows.free(&flag);
    step.rows.put(&flag, Value::new("", Kind::Text));
    let mut options = json!({"key": key, "compare": compare, "flag": flag});
    let passed = xml.all("passthrough-fields/passthrough-field");
    for tag in passed
        .into_iter()
        .sorted_by_key(|tag| !tag.is("referenceField"))
    {
        let (source, value) = step.field(tag.get("sourceField"));
        let name = tag
            .text("renameTo")
            .map_or(source, |_| step.field_name(tag.get("renameTo")));
        let name = step.rows.free(&name);
        options[if tag.is("referenceField") {
            "old"
        } else {
            "new"
        }][&name] = value.sql.clone().into();
        step.rows.put(&name, value);
    }
    step.emit_with("diff", options, &[&new]);
    step.rows.forget_order();
}
