//! The steps that pick a value from a list of their own.

use indexmap::IndexMap;
use itertools::Itertools;

use crate::sql;
use crate::step::Step;
use crate::value::{Kind, Value};

pub(super) fn values(step: &mut Step<'_>) {
    let xml = step.xml;
    step.begin();
    let (name, old) = step.field(xml.get("field_to_use"));
    let target = xml
        .text("target_field")
        .map(|_| step.field_name(xml.get("target_field")));
    let like = match (step.kind(xml.get("target_type")), &target) {
        (Some(kind), _) => Value::new("", kind),
        (None, Some(_)) => Value::new("", Kind::Text),
        (None, None) => old.clone(),
    };
    // Of two entries for one value, the later counts.
    let mut entries = IndexMap::new();
    for tag in xml.all("fields/field") {
        let source = tag
            .text("source_value")
            .map(|_| step.in_sql(tag.get("source_value")));
        entries.insert(
            source,
            step.variable_constant(tag.get("target_value"), &like).sql,
        );
    }
    let has_default = xml.text("non_match_default").is_some();
    let text = old.or_null().with(old.or_null().plain_text()).operand();
    let for_null = entries.shift_remove(&None);
    let for_null = for_null
        .or_else(|| has_default.then(|| "null".to_owned()))
        .map(|value| (format!("{text} is null"), value));
    let branches = entries
        .into_iter()
        .filter_map(|(source, value)| Some((format!("{text} = {}", source?), value)));
    let otherwise = match target {
        _ if has_default => step.variable_constant(xml.get("non_match_default"), &like),
        Some(_) => Value::null(like.kind),
        None => old.to(like.kind),
    };
    let new = like.with(sql::case(
        for_null.into_iter().chain(branches),
        Some(&otherwise.sql),
    ));
    match target {
        Some(target) => step.add(&target, new),
        None => step.set(&name, new),
    };
}

pub(super) fn ranges(step: &mut Step<'_>) {
    let xml = step.xml;
    step.begin();
    let number = step
        .field(xml.get("inputField"))
        .1
        .to(Kind::Number)
        .operand();
    let mut rules = Vec::new();
    for rule in xml.all("rules/rule") {
        let [least, limit] =
            [("lower_bound", f64::MIN), ("upper_bound", f64::MAX)].map(|(option, open)| {
                let bound = step.fixed(rule.get(option));
                let parsed = if bound.trim().is_empty() {
                    Ok(open)
                } else {
                    bound.trim().parse()
                };
                parsed
                    .map_err(|_| step.refuse_code(rule.get(option), ""))
                    .unwrap_or(open)
                    .clamp(f64::MIN, f64::MAX)
            });
        let tests = [(least, ">="), (limit, "<")]
            .into_iter()
            .filter(|(bound, _)| bound.abs() < f64::MAX);
        let test = tests
            .map(|(bound, sign)| {
                format!(
                    "{number} {sign} {}",
                    Value::literal(&format!("{bound:?}"), Kind::Number).sql
                )
            })
            .join(" and ");
        let test = if test.is_empty() {
            format!("{number} is not null")
        } else {
            test
        };
        rules.push((
            least,
            limit,
            (test, sql::text(rule.text("value").unwrap_or_default())),
        ));
    }
    let fallback = xml
        .text("fallBackValue")
        .map_or(Value::null(Kind::Text).sql, sql::text);
    let overlap = rules
        .iter()
        .sorted_by(|a, b| a.0.total_cmp(&b.0))
        .tuple_windows()
        .any(|(lower, upper)| upper.0 < lower.1);
    let branches = rules.into_iter().map(|(.., branch)| branch);
    let label = match overlap {
        true => format!(
            "coalesce(nullif(concat_ws(',', {}), ''), {fallback})",
            branches.map(|it| sql::case([it], None)).join(", ")
        ),
        false => sql::case(branches, Some(&fallback)),
    };
    let name = step.field_name(xml.get("outputField"));
    step.add(&name, Value::new(label, Kind::Text));
}
