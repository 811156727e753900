//! Validator, whose rules reject rows.

use std::collections::HashMap;

use anabranch_pipeline::quote;
use itertools::Itertools;
use serde_json::{Map, json};

use crate::sql;
use crate::step::{Fault, Field, Step};
use crate::stream::Stream;
use crate::value::{Format, Kind, Value};
use crate::xml::Tag;

/// One way in which a row can fail.
struct Test {
    /// True where it does.
    fails: String,
    field: String,
    code: String,
    description: String,
}

pub(super) fn translate(step: &mut Step<'_>) {
    let xml = step.xml;
    let mut sources = HashMap::new();
    let rules = xml.all("validator_field");
    for sender in rules
        .iter()
        .filter(|rule| rule.is("is_sourcing_values"))
        .map(|rule| rule.get("sourcing_step|sourcing_transform"))
    {
        sources
            .entry(sender.value())
            .or_insert_with(|| step.take(sender));
    }
    step.begin();
    let tests = rules
        .iter()
        .flat_map(|rule| tests_of(step, *rule, &sources))
        .collect_vec();
    let reports_all = xml.is("validate_all");
    let separator = sql::text(xml.text("concat_separator").unwrap_or_default());
    let is_one_row = xml.is("concat_errors") || !reports_all;
    if !step.has_error_hop() {
        let mut rules = Map::new();
        for test in &tests {
            let name = quote::literal(&test.description).replace(',', ";");
            let mut names = (0..).map(|longer| name.clone() + &"!".repeat(longer));
            rules.insert(
                names
                    .find(|name| !rules.contains_key(name))
                    .unwrap_or_default(),
                sql::not(&test.fails).into(),
            );
        }
        return if rules.is_empty() {
        } else {
            step.emit("check", json!({"rules": rules}))
        };
    }

    let numbers = tests
        .iter()
        .zip(1..)
        .map(|(test, number)| sql::case([(test.fails.clone(), format!("{number}"))], Some("0")));
    let column = step.temporary_name("failed");
    let numbers = numbers.chain(["0".to_owned()]).join(", ");
    let failed = step
        .set(
            &column,
            Value::new(format!("array_remove_all([{numbers}], 0)"), Kind::Integer),
        )
        .sql;
    step.reject_with(format!("cardinality({failed}) > 0"), |step| {
        if !is_one_row {
            step.explode(&[column], None, false);
        }
        let pick = |part: fn(&Test) -> &String| {
            let texts = tests.iter().map(|test| sql::text(part(test)));
            match (is_one_row, reports_all) {
                (true, true) => {
                    let parts = texts.zip(1..).map(|(text, number)| {
                        sql::case([(format!("array_has({failed}, {number})"), text)], None)
                    });
                    format!(
                        "concat_ws({separator}, {})",
                        parts.chain(["null".to_owned()]).join(", ")
                    )
                }
                _ => {
                    let number = if is_one_row {
                        format!("{failed}[1]")
                    } else {
                        failed.clone()
                    };
                    sql::case(
                        texts
                            .zip(1..)
                            .map(|(text, own)| (format!("{number} = {own}"), text)),
                        Some("''"),
                    )
                }
            }
        };
        let count = if is_one_row && reports_all {
            format!("as_bigint(cardinality({failed}))")
        } else {
            "1".to_owned()
        };
        Fault {
            count,
            description: pick(|it| &it.description),
            fields: pick(|it| &it.field),
            code: pick(|it| &it.code),
        }
    });
}

/// In the order in which Kettle makes them. A null fails none but the first three.
fn tests_of(
    step: &mut Step<'_>,
    rule: Tag<'_>,
    sources: &HashMap<Option<&str>, Stream>,
) -> Vec<Test> {
    rule.skip("validation_name|sourcing_step|sourcing_transform|sourcing_field");
    let (name, value) = step.field(rule.get("name"));
    let declared = step.kind(rule.get("data_type"));
    let like = Value::new("", declared.unwrap_or(value.kind)).formatted(Format::of(rule));
    let key = sql::operand(&value.key());
    let text = value.or_null().text();
    let mut found: Vec<(u8, String, String)> = Vec::new();
    if !rule.is("null_allowed") {
        found.push((1, format!("{key} is null"), "is null".to_owned()));
    }
    if rule.is("only_null_allowed") {
        found.push((15, format!("{key} is not null"), "is not null".to_owned()));
    }
    if rule.is("data_type_verified") && value.kind != Kind::Unknown && declared != Some(value.kind)
    {
        found.push((4, "true".to_owned(), "is of another type".to_owned()));
    }
    for (option, code, sign, word) in [
        ("min_length", 3, '<', "shorter"),
        ("max_length", 2, '>', "longer"),
    ] {
        if let Ok(length) = step.fixed(rule.get(option)).trim().parse::<u32>() {
            found.push((
                code,
                format!("length({text}) {sign} {length}"),
                format!("is {word} than {length}"),
            ));
        }
    }
    for (option, code, sign, word) in [("min_value", 5, '<', "less"), ("max_value", 6, '>', "more")]
    {
        let Some(limit) = rule.text(option) else {
            continue;
        };
        let bound = value.comparable(&step.variable_constant(rule.get(option), &like));
        found.push((
            code,
            format!("{key} {sign} {}", sql::operand(&bound)),
            format!("is {word} than {limit}"),
        ));
    }
    let is_unlisted = match sources
        .get(&rule.text("sourcing_step|sourcing_transform"))
        .filter(|_| rule.is("is_sourcing_values"))
    {
        Some(rows) => Some(format!(
            "{key} is not null and {} is null",
            look_up(step, &(name.clone(), value.clone()), rows, rule)
        )),
        None => {
            let allowed = rule
                .all("allowed_value/value")
                .into_iter()
                .map(|tag| step.variable_constant(tag, &like));
            let allowed = allowed
                .filter(|it| !it.is_null())
                .map(|it| value.comparable(&it))
                .join(", ");
            (!allowed.is_empty()).then(|| format!("{key} not in ({allowed})"))
        }
    };
    rule.skip("allowed_value");
    found.extend(is_unlisted.map(|fails| (7, fails, "is none of the allowed values".to_owned())));
    if rule.is("only_numeric_allowed") && !value.kind.is_numeric() {
        found.push((
            8,
            format!("not matches({text}, '[0-9]*')"),
            "is not all digits".to_owned(),
        ));
    }
    let on_text = [
        ("start_string", 9, "not starts_with", "does not start with"),
        ("end_string", 10, "not ends_with", "does not end with"),
        ("start_string_not_allowed", 11, "starts_with", "starts with"),
        ("end_string_not_allowed", 12, "ends_with", "ends with"),
        ("regular_expression", 13, "not matches", "does not match"),
        ("regular_expression_not_allowed", 14, "matches", "matches"),
    ];
    for (option, code, function, words) in on_text {
        let (Some(written), template) = (rule.text(option), step.template(rule.get(option))) else {
            continue;
        };
        let sought = if code >= 13 {
            step.pattern(&template, rule.get(option))
        } else {
            template.in_sql(step.draft)
        };
        found.push((
            code,
            format!("{function}({text}, {sought})"),
            format!("{words} {written}"),
        ));
    }
    let [own_code, own_description] = ["error_code", "error_description"]
        .map(|it| rule.text(it).map(|_| step.fixed(rule.get(it))));
    let test = |(code, fails, words)| Test {
        fails,
        field: name.clone(),
        code: own_code.clone().unwrap_or_else(|| format!("KVD{code:03}")),
        description: own_description
            .clone()
            .unwrap_or_else(|| format!("{name} {words}")),
    };
    found.into_iter().map(test).collect()
}

/// Adds a column that is null where the field's value is not among those of another stream.
fn look_up(step: &mut Step<'_>, field: &Field, source: &Stream, rule: Tag<'_>) -> String {
    let mut theirs = String::new();
    let source = step.aside(source.clone(), |step| {
        let allowed = step.field(rule.get("sourcing_field"));
        theirs = step.column_for(&allowed, field.1.comparable(&allowed.1));
    });
    let ours = step.column_for(field, field.1.key());
    let found = step.temporary_name("is allowed");
    step.emit_with(
        "lookup",
        json!({"on": {ours: theirs}, "values": {&found: "true"}, "pick": "first"}),
        &[&source],
    );
    step.rows.put(&found, Value::new("", Kind::Boolean));
    found
}
