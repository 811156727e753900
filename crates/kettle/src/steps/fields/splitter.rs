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
    if !enclosure.is_empty()
        && !step.file.is_hop()
        && step.scope.setting("SPLIT_FIELDS_REMOVE_ENCLOSURE") != Some("true")
    {
        step.differs("takes the enclosure off each part, which Kettle would leave on");
    }
    let before = step.rows.fields.clone().into_iter().collect_vec();
    let parts = step
        .temporary(
            "parts",
            Value::new(
                sql::call("split", &text.sql, &[&delimiter, &enclosure, &escape]),
                Kind::Unknown,
            ),
        )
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
