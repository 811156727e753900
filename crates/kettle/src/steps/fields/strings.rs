//! The steps that reshape a text.

use crate::sql;
use crate::step::{Field, Step};
use crate::value::{Kind, Value};
use crate::xml::Tag;

/// An operation by its code in StringOperations or in the Calculator.
pub(super) fn operation(code: &str, text: &str, is_hop: bool) -> Option<String> {
    let operand = sql::operand(text);
    Some(match code.to_lowercase().as_str() {
        "lower" => format!("fold_case({text})"),
        "upper" => format!("full_upper({text})"),
        // Kettle takes `_` for part of a word, as it does a digit.
        "init_cap" => {
            format!("replace(initcap(replace({text}, '_', '0\u{661}0')), '0\u{661}0', '_')")
        }
        "escapexml" | "mask_xml" => format!("escape_xml({text})"),
        // Hop leaves a character that has no name as it is.
        "escapehtml" | "escape_html" if !is_hop => format!("escape_html({text})"),
        "unescapexml" | "unescape_xml" => format!("unescape_xml({text})"),
        "cdata" | "use_cdata" => format!("'<![CDATA[' || {operand} || ']]>'"),
        "escapesql" | "escape_sql" => format!("replace({text}, '''', '''''')"),
        "digits_only" | "get_only_digits" => {
            format!(r"regexp_replace({text}, '\P{{Nd}}', '', 'g')")
        }
        "remove_digits" => format!(r"regexp_replace({text}, '\p{{Nd}}', '', 'g')"),
        "cr" | "remove_cr" => format!("replace({text}, chr(13), '')"),
        "lf" | "remove_lf" => format!("replace({text}, chr(10), '')"),
        "crlf" | "remove_crlf" => format!("replace(replace({text}, chr(13), ''), chr(10), '')"),
        "tab" | "remove_tab" => format!("replace({text}, chr(9), '')"),
        "espace" => format!("replace({text}, ' ', '')"),
        _ => return None,
    })
}

/// Applies `change` to the field of each entry, as the row had it, and puts the result in its place
/// or in a new field.
fn change_each(step: &mut Step<'_>, change: fn(&mut Step<'_>, Tag<'_>, &Value) -> String) {
    step.begin();
    let (mut results, mut names): (Vec<Field>, _) = (Vec::new(), step.rows.clone());
    for tag in step.xml.all("fields/field") {
        let (name, old) = step.field(tag.get("in_stream_name"));
        let new = Value {
            kind: Kind::Text,
            ..old.with(change(step, tag, &old))
        }
        .perhaps_empty();
        let name = tag.text("out_stream_name").map_or(name, |_| {
            names.free(&step.field_name(tag.get("out_stream_name")))
        });
        names.put(&name, Value::default());
        results.retain(|(earlier, _)| *earlier != name);
        results.push((name, new));
    }
    // What is added comes first, and so still sees the old values.
    results.sort_by_key(|(name, _)| step.rows.spelling(name).is_some());
    step.set_together(results);
}

pub(super) fn operations(step: &mut Step<'_>) {
    change_each(step, |step, tag, old| {
        let mut text = sql::trimmed(&old.sql, &tag.code("trim_type"));
        let [filler, length] = ["pad_char", "pad_len"].map(|option| step.fixed(tag.get(option)));
        let stages = [
            "lower_upper",
            "padding_type",
            "init_cap",
            "mask_xml",
            "digits",
            "remove_special_characters",
        ];
        for option in stages.into_iter().filter(|option| tag.get(option).is_set()) {
            text = match (
                option,
                tag.code(option).as_str(),
                length.trim().parse::<u32>(),
            ) {
                ("padding_type", side @ ("left" | "right"), Ok(length @ 1..))
                    if !filler.is_empty() =>
                {
                    let function = if side == "left" { "lpad" } else { "rpad" };
                    let filled = format!("nullif({text}, '')");
                    format!(
                        "{function}({filled}, greatest({length}, length({filled})), {})",
                        sql::text(&filler)
                    )
                }
                ("padding_type", "left" | "right", _) => text,
                (_, code, _) => operation(
                    if option == "init_cap" { option } else { code },
                    &text,
                    step.file.is_hop(),
                )
                .unwrap_or_else(|| {
                    step.refuse_code(tag.get(option), "use `replace` in a `derive`");
                    String::new()
                }),
            };
        }
        text
    });
}

pub(super) fn cut(step: &mut Step<'_>) {
    change_each(step, |step, tag, old| {
        let [from, to] = ["cut_from", "cut_to"].map(|option| {
            i64::from(
                step.fixed(tag.get(option))
                    .trim()
                    .parse::<i32>()
                    .unwrap_or(0),
            )
        });
        let text = &old.sql;
        match (from, to) {
            (0, 1..) => format!("left({text}, {to})"),
            (0, ..=-1) => format!("right({text}, {})", -to),
            (1.., 0..) => format!(
                "nullif(substr({text}, {}, {}), '')",
                from + 1,
                (to - from).max(0)
            ),
            (..=-1, ..=-1) => format!("nullif(left(right({text}, {}), {from}), '')", -to),
            _ => text.clone(),
        }
    });
}
