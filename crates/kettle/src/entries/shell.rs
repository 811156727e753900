//! SHELL, and the entries on files that a standard program does the work of.

use anabranch_pipeline::{parameter_name, quote};
use serde_json::{Map, Value as Json, json};

use crate::step::Step;
use crate::variables::{Need, Part, Template, declare};

pub(super) fn translate(step: &mut Step<'_>) -> Json {
    let xml = step.xml;
    xml.skip("add_date|add_time|filename|script");
    let mut options = json!({});
    let mut command = if xml.is("insertScript") {
        let (script, variables) = script(step);
        if !variables.is_empty() {
            options["env"] = variables.into();
        }
        let first_line = script.lines().next().unwrap_or_default();
        let shell = if first_line.starts_with("#!") && first_line.contains("bash") {
            "bash"
        } else {
            "sh"
        };
        vec![shell.to_owned(), "-c".to_owned(), script, shell.to_owned()]
    } else {
        let template = step.template(xml.get("filename")).anywhere();
        vec![template.in_yaml(step.draft)]
    };
    let numbered = (0..)
        .map(|number| xml.get(&format!("argument{number}")))
        .take_while(|it| it.value().is_some());
    for argument in numbered
        .chain(xml.all("arguments/argument"))
        .collect::<Vec<_>>()
    {
        command.push(step.template(argument).anywhere().in_yaml(step.draft));
    }
    options["command"] = json!(command);
    if xml.text("work_directory").is_some() {
        options["folder"] = step.path_in(xml.get("work_directory")).into();
    }
    json!({"shell": options})
}

/// The entry's script, and the variables that it gets through its environment. So a value stays a value,
/// and a name that Kettle does not know is left to the shell, as it is there.
fn script(step: &mut Step<'_>) -> (String, Map<String, Json>) {
    let mut script = String::new();
    let mut variables = Map::new();
    for part in step.template(step.xml.get("script")).anywhere().0 {
        match part {
            Part::Variable(name, value)
                if name
                    .chars()
                    .all(|c| c.is_alphanumeric() || "._".contains(c)) =>
            {
                let parameter = declare(&name, value.as_ref(), Need::Optional, step.draft);
                let own_name = if name.contains('.') {
                    parameter_name(&name)
                } else {
                    name
                };
                let line = script.rsplit('\n').next().unwrap_or_default();
                let is_quoted = line.matches('\'').count() % 2 == 1
                    && line.matches('"').count().is_multiple_of(2);
                script += &match is_quoted {
                    true => format!("'\"${{{own_name}}}\"'"),
                    false => format!("${{{own_name}}}"),
                };
                variables.insert(own_name, format!("${{{parameter}}}").into());
            }
            Part::Variable(name, _) => script += &format!("${{{name}}}"),
            other => script += &Template(vec![other]).current().unwrap_or_default(),
        }
    }
    (
        quote::literal(script.replace("\r\n", "\n").trim()),
        variables,
    )
}

/// A task that runs `script`, which gets the `arguments`.
fn shell(script: &str, arguments: &[String]) -> Json {
    let command = ["sh", "-c", script, "sh"]
        .into_iter()
        .chain(arguments.iter().map(String::as_str));
    json!({"shell": command.collect::<Json>()})
}

pub(super) fn create_folder(step: &mut Step<'_>) -> Json {
    let folder = step.path_in(step.xml.get("foldername"));
    match step.xml.is("fail_of_folder_exists") {
        true => shell(r#"test ! -e "$1" && mkdir -p -- "$1""#, &[folder]),
        false => json!({"shell": ["mkdir", "-p", "--", folder]}),
    }
}

pub(super) fn write_file(step: &mut Step<'_>) -> Json {
    let xml = step.xml;
    xml.skip("createParentFolder");
    if xml.code("encoding") != "utf-8" {
        step.refuse_option(xml.get("encoding"), "use UTF-8");
    }
    let arguments = [
        step.path_in(xml.get("filename")),
        step.template(xml.get("content")).in_message(step.draft),
    ];
    let is_new = if xml.is("fail_if_file_exists") {
        r#"test ! -e "$1" && "#
    } else {
        ""
    };
    let sign = if xml.is("appendFile") || xml.code("type") == "create_file" {
        ">>"
    } else {
        ">"
    };
    shell(
        &format!(r#"{is_new}mkdir -p -- "$(dirname -- "$1")" && printf %s "$2" {sign} "$1""#),
        &arguments,
    )
}

pub(super) fn compare_files(step: &mut Step<'_>) -> Json {
    let [one, other] = ["filename1", "filename2"].map(|option| step.path_in(step.xml.get(option)));
    json!({"shell": ["cmp", "-s", "--", one, other]})
}
