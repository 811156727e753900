//! FieldSplitter: one text as several fields.

use anabranch_masks::Pattern;
use itertools::Itertools;

use crate::sql;
use crate::step::Step;
use crate::steps::parsing::OnError;
use crate::value::{Kind, Value};

pub(super) fn translate(step: &mut Step<'_>) {
    let xml = step.xml;
    step.begin();
    let (source, text) = step.field(xml.get("splitfield"));
    let fields = step.parsed_fields();
    let [delimiter, enclosure, escape] =
        ["delimiter", "enclosure", "escape_string"].map(|option| step.fixed(xml.get(option)));
    if delimiter.is_empty() {
        step.refuse(xml.get("delimiter"), "has no delimiter", "");
    }
    let setting = step.scope.setting("SPLIT_FIELDS_REMOVE_ENCLOSURE");
    let keeps_enclosure = !enclosure.is_empty() && !matches!(setting, Some("true" | "Y"));
    if keeps_enclosure && !escape.is_empty() {
        step.refuse(
            xml.get("enclosure"),
            "has both an enclosure that stays and an escape",
            "use one of them",
        );
    }
    let before = step.rows.fields.clone().into_iter().collect_vec();
    let parts = match keeps_enclosure {
        true => parts_with_enclosures(&text, &delimiter, &enclosure),
        false => sql::call("split", &text.sql, &[&delimiter, &enclosure, &escape]),
    };
    let parts = step
        .temporary("parts", Value::new(parts, Kind::Unknown))
        .sql;
    let has_ids = fields
        .first()
        .is_some_and(|field| field.tag.text("id").is_some());
    let values = fields.iter().zip(1..).map(|(field, place)| {
        let id = field.tag.text("id").unwrap_or_default();
        let removes_id = field.tag.is("idrem");
        let part = match has_ids {
            false => format!("{parts}[{place}]"),
            true => {
                let id = Pattern::quote(id);
                let part = if removes_id {
                    format!(r"{id}([^\x1f]*)")
                } else {
                    format!(r"({id}[^\x1f]*)")
                };
                let pattern = sql::text(&format!(r"(?s)(?:.*?\x1f)??{part}.*"));
                format!("match_groups(array_to_string({parts}, chr(31)), {pattern})[1]")
            }
        };
        (
            field.name.clone(),
            field.value(
                &field.prepared(&Value::new(part, Kind::Text).perhaps_empty()),
                OnError::Fail,
            ),
        )
    });
    let values = values.collect_vec();

    let keeps_source = xml.is("keep_split_field");
    if keeps_source || step.rows.is_open {
        let is_replaced = !keeps_source
            && values
                .iter()
                .any(|(name, _)| name.eq_ignore_ascii_case(&source));
        for (name, value) in values {
            if is_replaced && name.eq_ignore_ascii_case(&source) {
                step.set(&name, value)
            } else {
                step.add(&name, value)
            };
        }
        if !keeps_source && !is_replaced {
            step.discard(&source);
        }
        return;
    }
    // The parts take the place of their source.
    let in_place = |field: crate::step::Field| {
        if field.0 == source {
            values.clone()
        } else {
            vec![field]
        }
    };
    step.select(before.into_iter().flat_map(in_place).collect());
}

/// The SQL that cuts `text` at each `delimiter` outside a pair of enclosures.
fn parts_with_enclosures(text: &Value, delimiter: &str, enclosure: &str) -> String {
    let spelt = |text: &str| {
        text.chars()
            .map(|c| format!(r"\x{{{:x}}}", u32::from(c)))
            .join("")
    };
    let part = format!(
        "(?s)((?:{0}.*?{0}|.)*?){1}",
        spelt(enclosure),
        spelt(delimiter)
    );
    let ended = format!("{} || {}", text.operand(), sql::text(delimiter));
    format!(
        r"split(regexp_replace({ended}, {}, '\1' || chr(31), 'g'), chr(31))",
        sql::text(&part)
    )
}
