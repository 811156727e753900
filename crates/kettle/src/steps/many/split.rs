//! SplitFieldToRows: a row for each part of a text.

use crate::step::Step;
use crate::value::{Kind, Value};

pub(super) fn translate(step: &mut Step<'_>) {
    let xml = step.xml;
    step.begin();
    let text = step.field(xml.get("splitfield")).1.text();
    let delimiter = step.template(xml.get("delimiter"));
    let parts = match xml.is("delimiter_is_regex") {
        true => format!(
            "regexp_split({text}, {})",
            step.pattern(&delimiter, xml.get("delimiter"))
        ),
        false if delimiter.0.is_empty() => format!("regexp_split({text}, '')"),
        false => format!("split({text}, {})", delimiter.in_sql(step.draft)),
    };
    let name = step.field_name(xml.get("newfield"));
    let name = step.rows.free(&name);
    step.set(&name, Value::new(parts, Kind::Text).perhaps_empty());
    let number = xml
        .text_if("rownum", "rownum_field")
        .map(|_| step.fixed(xml.get("rownum_field")))
        .map(|it| step.rows.free(&it));
    let restarts = xml.is("resetrownumber");
    step.explode(&[name], number.as_deref().filter(|_| restarts), true);
    if let Some(number) = number.filter(|_| !restarts) {
        step.set(&number, Value::new("row_number() over ()", Kind::Integer));
    }
}
