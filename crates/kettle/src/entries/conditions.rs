//! The entries that compare a value with others.

use itertools::Itertools;
use serde_json::{Value as Json, json};

use super::files::selections;
use crate::names::RESULT_ROWS;
use crate::sql;
use crate::step::Step;
use crate::variables::{Need, Part, Template, declare};

/// The sign for each of Kettle's conditions on numbers and times.
const SIGNS: [(&str, &str); 6] = [
    ("equal", "="),
    ("different", "<>"),
    ("smaller", "<"),
    ("smallequal", "<="),
    ("greater", ">"),
    ("greaterequal", ">="),
];

/// `code` may also be spelt as in `rows_count_smaller_equal`.
pub(super) fn sign_of(code: &str) -> Option<&'static str> {
    let code = code
        .trim_start_matches("rows_count_")
        .replace('_', "")
        .replace("smallerequal", "smallequal");
    SIGNS
        .iter()
        .find(|(name, _)| *name == code)
        .map(|(_, sign)| *sign)
}

/// The SQL for a text. As in Kettle, a variable with no value stays as it is written.
fn text_of(step: &mut Step<'_>, template: &Template) -> String {
    let parts = template.anywhere().0.into_iter().map(|part| match &part {
        Part::Variable(name, None) => {
            let parameter = declare(name, None, Need::Optional, step.draft);
            format!(
                "coalesce(${parameter}, '$' || {})",
                sql::text(&format!("{{{name}}}"))
            )
        }
        _ => Template(vec![part]).in_sql(step.draft),
    });
    let text = parts.collect_vec().join(" || ");
    sql::operand(if text.is_empty() { "''" } else { &text })
}

fn option(step: &mut Step<'_>, name: &str) -> String {
    let template = step.template(step.xml.get(name));
    text_of(step, &template)
}

/// SIMPLE_EVAL.
pub(super) fn evaluate(step: &mut Step<'_>) -> Json {
    let xml = step.xml;
    xml.skip("fieldname|variablename|fieldtype|mask|comparevalue|minvalue|maxvalue");
    xml.skip("successcondition|successnumbercondition|successbooleancondition|successwhenvarset");
    match xml.code("valuetype").as_str() {
        "field" | "" => {
            let field = step.fixed(xml.get("fieldname"));
            let test = comparison(
                step,
                &format!("coalesce(as_text({}), '')", sql::name(&field)),
            );
            let rows = declare(RESULT_ROWS, None, Need::Optional, step.draft);
            json!({"if": {"rows": {"parameter": rows, "columns": {"holds": test}}}})
        }
        "variable" => json!({"if": {"condition": of_variable(step)}}),
        _ => {
            step.refuse_code(xml.get("valuetype"), "");
            json!({})
        }
    }
}

fn of_variable(step: &mut Step<'_>) -> String {
    let xml = step.xml;
    let written = xml.text("variablename").unwrap_or_default().trim();
    let is_bare = !written.contains("${") && !written.contains("%%");
    let variable = step.scope.resolve(&if is_bare {
        format!("${{{written}}}")
    } else {
        written.to_owned()
    });
    let parameter = match &variable.0[..] {
        [Part::Variable(name, value)] => {
            Some(declare(name, value.as_ref(), Need::Optional, step.draft))
        }
        _ => None,
    };
    if xml.is("successwhenvarset") {
        return parameter.map_or("true".to_owned(), |name| format!("${name} is not null"));
    }
    let is_equality = ["", "string"].contains(&xml.code("fieldtype").as_str())
        && xml.code("successcondition") == "equal";
    let value = match parameter {
        Some(name) if is_equality && xml.text("comparevalue").is_none() => {
            format!("coalesce(${name}, '')")
        }
        Some(name)
            if is_equality && xml.text("comparevalue").is_some_and(|it| !it.contains('$')) =>
        {
            format!("${name}")
        }
        _ => text_of(step, &variable),
    };
    comparison(step, &value)
}

/// The entry's test of the text `value`.
fn comparison(step: &mut Step<'_>, value: &str) -> String {
    let xml = step.xml;
    match xml.code("fieldtype").as_str() {
        "boolean" if xml.code("successbooleancondition") == "true" => {
            format!("java_as_boolean({value})")
        }
        "boolean" => format!("java_as_boolean({value}) is not true"),
        "number" => in_order(step, value, &|text| format!("cast({text} as double)")),
        "datetime" => {
            let mask = match xml.text("mask") {
                Some(_) => option(step, "mask"),
                None => sql::text("M/d/yy h:mm a"),
            };
            in_order(step, value, &|text| {
                format!("java_as_timestamp({text}, {mask})")
            })
        }
        _ => {
            let other = option(step, "comparevalue");
            let code = xml.code("successcondition");
            let test = match code.trim_start_matches("not") {
                "equal" | "" => format!("{value} = {other}"),
                "different" => format!("{value} <> {other}"),
                "contains" => format!("contains({value}, {other})"),
                "startswith" | "statwith" | "startwith" => format!("starts_with({value}, {other})"),
                "endswith" | "endwith" => format!("ends_with({value}, {other})"),
                "regexp" => format!("matches({value}, {other})"),
                "inlist" => format!("array_has(regexp_split(btrim({other}), ' *, *'), {value})"),
                _ => {
                    step.refuse_code(xml.get("successcondition"), "");
                    String::new()
                }
            };
            if code.starts_with("not") {
                format!("not ({test})")
            } else {
                test
            }
        }
    }
}

/// The entry's test of a `value` that is a number or a time once it is `converted`.
fn in_order(step: &mut Step<'_>, value: &str, converted: &dyn Fn(&str) -> String) -> String {
    let place = step.xml.get("successnumbercondition");
    let code = step.xml.code("successnumbercondition");
    let value = converted(value);
    match (code.as_str(), sign_of(&code)) {
        (_, Some(sign)) => format!(
            "{value} {sign} {}",
            converted(&option(step, "comparevalue"))
        ),
        ("between", _) => {
            let [least, most] = ["minvalue", "maxvalue"].map(|name| converted(&option(step, name)));
            format!("{value} between {least} and {most}")
        }
        ("inlist" | "notinlist", _) => {
            let list = step.fixed(step.xml.get("comparevalue"));
            let mut items = list
                .split(',')
                .map(|item| converted(&sql::text(item.trim())));
            format!(
                "{value} {}in ({})",
                if code == "inlist" { "" } else { "not " },
                items.join(", ")
            )
        }
        _ => {
            step.refuse_code(place, "");
            String::new()
        }
    }
}

/// EVAL_FILES_METRICS.
pub(super) fn count_files(step: &mut Step<'_>) -> Json {
    let xml = step.xml;
    xml.skip("scale|minvalue|maxvalue");
    for (option, supported) in [("source_files", "files"), ("evaluation_type", "count")] {
        if xml.code(option) != supported {
            step.refuse_code(xml.get(option), "");
        }
    }
    let mut sources = selections(step, "files", "source_filefolder");
    for (source, tag) in sources.iter_mut().zip(xml.all("fields/field")) {
        source["subfolders"] = tag.is("include_subFolders").into();
    }
    if sources.len() != 1 {
        step.refuse(
            xml.get("fields"),
            "counts the files of several folders together",
            "",
        );
    }
    let condition = in_order(step, "$rows", &|text| format!("cast({text} as bigint)"));
    json!({"if": {"rows": sources.pop(), "condition": condition}})
}
