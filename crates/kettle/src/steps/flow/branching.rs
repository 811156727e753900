//! The steps that choose where a row goes.

use indexmap::IndexMap;
use itertools::Itertools;
use serde_json::json;

use crate::sql;
use crate::step::Step;
use crate::value::{Format, Kind, Value};

pub(super) fn filter(step: &mut Step<'_>) {
    let xml = step.xml;
    step.begin();
    let condition = step
        .condition(xml.get("compare/condition"))
        .unwrap_or_else(|| "false".to_owned());
    match ["send_true_to", "send_false_to"].map(|option| step.target(xml.get(option))) {
        [Some(yes), Some(no)] if yes == no => {}
        [Some(yes), Some(no)] => {
            let (mut matching, rest) = step.route(vec![("yes".to_owned(), condition)]);
            step.send(yes, matching.remove(0));
            step.send(no, rest);
        }
        [yes, no] => {
            step.emit(
                "filter",
                if no.is_some() {
                    sql::not(&condition)
                } else {
                    condition
                }
                .into(),
            );
            yes.or(no)
                .into_iter()
                .for_each(|target| step.send(target, step.rows.clone()));
        }
    }
}

pub(super) fn switch(step: &mut Step<'_>) {
    let xml = step.xml;
    step.begin();
    let like = Value::new(
        "",
        step.kind(xml.get("case_value_type")).unwrap_or(Kind::Text),
    )
    .formatted(Format::of(xml));
    let value = step.field(xml.get("fieldname")).1.to(like.kind).or_null();
    let is_contained = xml.is("use_contains");
    // For each test, the steps that get its rows. Those of a case whose hop is disabled go nowhere.
    let mut cases = IndexMap::<String, Vec<&str>>::new();
    for case in xml.all("cases/case") {
        let test = match step.constant(case.get("value"), &like) {
            sought if sought.is_null() => format!("{} is null", value.operand()),
            sought if is_contained => format!("contains({}, {})", value.text(), sought.text()),
            sought => format!("{} = {}", value.operand(), sought.sql),
        };
        cases
            .entry(test)
            .or_default()
            .extend(step.target(case.get("target_step|target_transform")));
    }
    let default =
        Vec::from_iter(step.target(xml.get("default_target_step|default_target_transform")));
    // Neighbours with the same targets share an output, and so do any cases that no row can meet
    // together.
    let mut outputs: Vec<(Vec<&str>, Vec<String>)> = Vec::new();
    for (test, targets) in cases {
        let from = if is_contained {
            outputs.len().saturating_sub(1)
        } else {
            0
        };
        match outputs[from..]
            .iter_mut()
            .find(|(known, _)| *known == targets)
        {
            Some((_, tests)) => tests.push(test),
            None => outputs.push((targets, vec![test])),
        }
    }
    if outputs.is_empty() {
        return default
            .into_iter()
            .for_each(|target| step.send(target, step.rows.clone()));
    }
    let name = |targets: &[&str]| {
        Some(targets.join(" and "))
            .filter(|name| !name.is_empty())
            .unwrap_or_else(|| "nowhere".to_owned())
    };
    let (streams, rest) = step.route(
        outputs
            .iter()
            .map(|(targets, tests)| (name(targets), tests.join(" or ")))
            .collect(),
    );
    let all = outputs
        .iter()
        .map(|(targets, _)| targets)
        .zip(streams)
        .chain([(&default, rest.clone())])
        .collect_vec();
    step.rows = rest;
    for target in step.targets() {
        let own = all
            .iter()
            .filter(|(targets, _)| targets.contains(&target))
            .map(|(_, rows)| rows.clone())
            .collect_vec();
        if !own.is_empty() {
            let rows = step.aside(Default::default(), |step| step.merge(own));
            step.send(target, rows);
        }
    }
}

pub(super) fn abort(step: &mut Step<'_>) {
    let xml = step.xml;
    step.begin();
    xml.skip("always_log_rows");
    if matches!(xml.code("abort_option").as_str(), "abort" | "safe_stop")
        || xml.flag("abort_with_error") == Some(false)
    {
        step.differs(
            "fails the run, so that nothing is written, where Kettle would stop with no error",
        );
    }
    let message = if xml.text("message").is_some() {
        step.in_yaml(xml.get("message"))
    } else {
        "no row comes here".to_owned()
    };
    let rule = message.replace(',', ";").split_whitespace().join(" ");
    match step.fixed_number("row_threshold") {
        Some(most @ 1..) => step.emit(
            "check",
            json!({"totals": {rule: format!("count(*) <= {most}")}}),
        ),
        _ => step.emit("check", json!({"rules": {rule: "false"}})),
    }
}
