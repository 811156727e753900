//! The steps that apply regular expressions.

use anabranch_masks::Pattern;

use crate::sql;
use crate::step::Step;
use crate::steps::parsing::OnError;
use crate::value::{Kind, Value};
use crate::variables::{Part, Template};
use crate::xml::Tag;

fn wrapped(before: &str, pattern: Template, after: &str) -> Template {
    let text = |text: &str| (!text.is_empty()).then(|| Part::Text(text.to_owned()));
    let whole = Template(
        text(before)
            .into_iter()
            .chain(pattern.0)
            .chain(text(after))
            .collect(),
    );
    whole
        .plain()
        .map_or(whole, |text| Template(vec![Part::Text(text)]))
}

/// The pattern that matches `text` itself.
fn quoted(text: Template) -> Template {
    text.plain().map_or_else(
        || wrapped(r"\Q", text, r"\E"),
        |plain| Template(vec![Part::Text(Pattern::quote(&plain))]),
    )
}

fn flags(letters: impl Iterator<Item = char>) -> String {
    Some(letters.collect::<String>())
        .filter(|all| !all.is_empty())
        .map_or_else(String::new, |all| format!("(?{all})"))
}

pub(super) fn replace(step: &mut Step<'_>) {
    step.begin();
    for tag in step.xml.all("fields/field") {
        let (name, old) = step.field(tag.get("in_stream_name"));
        let new = Value {
            kind: Kind::Text,
            ..old.with(replaced(step, tag, &old.sql))
        }
        .perhaps_empty();
        match tag
            .text("out_stream_name")
            .map(|_| step.field_name(tag.get("out_stream_name")))
        {
            Some(name) => step.add(&name, new),
            None => step.set(&name, new),
        };
    }
}

fn replaced(step: &mut Step<'_>, tag: Tag<'_>, text: &str) -> String {
    let place = tag.get("replace_string");
    let by = tag.get("replace_by_string");
    let sought = step.template(place);
    let mut template = step.template(by);
    let [is_regex, is_word, minds_case, is_unicode] =
        ["use_regex", "whole_word", "case_sensitive", "is_unicode"].map(|it| tag.is(it));
    let field = tag
        .text("replace_field_by_string")
        .map(|_| step.field(tag.get("replace_field_by_string")).1.text());
    let field = field.filter(|_| !tag.is("set_empty_string"));
    let is_emptied = tag.is("set_empty_string");
    template.0.retain(|_| !is_emptied);
    let is_plain = field.is_none()
        && template
            .plain()
            .is_some_and(|text| !text.contains(['$', '\\']));
    let replacement = field.clone().unwrap_or_else(|| template.in_sql(step.draft));
    let has_letters = sought
        .plain()
        .is_none_or(|text| text.contains(char::is_alphabetic));
    if is_plain && !is_regex && !is_word && (minds_case || !has_letters) {
        return format!(
            "replace({text}, {}, {replacement})",
            sought.in_sql(step.draft)
        );
    }
    let sought = if is_regex { sought } else { quoted(sought) };
    let edge = if is_word { r"\b" } else { "" };
    let flags = flags(
        (!minds_case)
            .then_some('i')
            .into_iter()
            .chain(is_unicode.then_some('U')),
    );
    let pattern = step.pattern(&wrapped(&format!("{flags}{edge}"), sought, edge), place);
    // To Hop, a backslash is a backslash.
    let replacement = if step.file.is_hop() && !is_plain {
        format!(r"replace({replacement}, '\', '\\')")
    } else {
        replacement
    };
    let result = format!("replace_all({text}, {pattern}, {replacement})");
    match field {
        Some(field) => sql::case(
            [(
                format!("{field} is null and not matches({text}, {pattern})"),
                text.to_owned(),
            )],
            Some(&result),
        ),
        None => result,
    }
}

pub(super) fn evaluate(step: &mut Step<'_>) {
    let xml = step.xml;
    step.begin();
    xml.skip("unicode|unix");
    let options = [
        ("caseinsensitive", 'i'),
        ("comment", 'x'),
        ("dotall", 's'),
        ("multiline", 'm'),
    ];
    let flags = flags(
        options
            .into_iter()
            .filter(|(option, _)| xml.is(option))
            .map(|(_, letter)| letter),
    );
    let script = xml.get("script");
    let text = step.field(xml.get("matcher")).1.text();
    let written = Template(vec![Part::Text(
        script.value().unwrap_or_default().to_owned(),
    )]);
    let pattern = wrapped(
        &flags,
        if xml.is("usevar") {
            step.template(script)
        } else {
            written
        },
        "",
    );
    let count = step.pattern_groups(&pattern, script);
    let pattern = pattern.in_sql(step.draft);
    let replaces = xml.is("replacefields");
    let captures = xml.is("allowcapturegroups");
    let put = |step: &mut Step<'_>, name: &str, value| {
        if replaces {
            step.set(name, value)
        } else {
            step.add(name, value)
        }
    };

    let groups = captures.then(|| {
        step.temporary(
            "groups",
            Value::new(format!("match_groups({text}, {pattern})"), Kind::Unknown),
        )
        .sql
    });
    if xml.text("resultfieldname").is_some() {
        let name = step.field_name(xml.get("resultfieldname"));
        put(
            step,
            &name,
            Value::new(format!("matches({text}, {pattern}) is true"), Kind::Boolean),
        );
    }
    let Some(groups) = groups else {
        return xml.skip("fields");
    };
    let fields = step.parsed_fields();
    if count.is_some_and(|count| count != fields.len()) {
        step.refuse(
            script,
            &format!(
                "has {} fields for the groups of its expression, which has another number",
                fields.len()
            ),
            "",
        );
    }
    for (field, place) in fields.iter().zip(1..) {
        let old = step
            .rows
            .spelling(&field.name)
            .filter(|_| replaces)
            .map(|name| step.rows.fields[name].clone());
        let captured = format!("{groups}[{place}]");
        let captured = old.as_ref().map_or(captured.clone(), |old| {
            format!("coalesce({captured}, {})", old.text())
        });
        let mut value = field.value(
            &field.prepared(&Value::new(captured, Kind::Text).perhaps_empty()),
            OnError::Fail,
        );
        if field.tag.text("ifnull").is_some() && old.is_none() {
            value = value.with(sql::case(
                [(format!("{groups} is not null"), value.sql.clone())],
                None,
            ));
        }
        put(step, &field.name, value);
    }
}
