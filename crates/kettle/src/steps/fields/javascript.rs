//! ScriptValueMod. Its JavaScript stays as it is, and runs in the `script` verb's dialect for Kettle.

use std::collections::BTreeSet;

use serde_json::json;
use tree_sitter::{Node, Parser};

use crate::step::Step;
use crate::value::{Kind, Value};
use crate::variables::{Need, declare};
use crate::xml::Tag;

/// The names through which a script reaches Java, and Kettle's functions that the dialect lacks.
const UNSUPPORTED: &str = "java javax org com Packages importPackage importClass JavaImporter XML _step_ _transform_ \
    _TransformationName_ _PipelineName_ setVariable setEnvironmentVar fireToDB execProcess sendMail appendToFile \
    LoadScriptFile LoadScriptFromTab loadFileContent createFolder deleteFile copyFile moveFile fileExists isFile \
    isFolder getFileSize getFileExtension getParentFoldername getShortFilename getLastModifiedTime resolveIP \
    getProcessCount getFiscalDate isCodepage escapeHtml unEscapeHtml escapeXml unEscapeXml";

pub(super) fn translate(step: &mut Step<'_>) {
    let xml = step.xml;
    xml.skip("optimizationLevel|languageVersion");
    step.begin();
    let dialect = if xml.is("compatible") {
        "kettle_compatible"
    } else {
        "kettle"
    };
    let mut options = json!({"dialect": dialect, "javascript": ""});
    for tab in xml.all("jsScripts/jsScript") {
        tab.skip("jsScript_name");
        let script = tab.get("jsScript_script");
        let text = script.value().unwrap_or_default().replace("\r\n", "\n");
        let key = match tab.number("jsScript_type") {
            Some(0) => "javascript",
            Some(1) => "setup",
            Some(2) => "finish",
            // Kettle runs no other tab, such as a function's sample.
            _ => continue,
        };
        options[key] = prepared(step, &text, script).trim().into();
    }

    let input = step.rows.clone();
    let mut renames = Vec::new();
    let mut results = Vec::new();
    let mut names = input.clone();
    for tag in xml.all("fields/field") {
        let variable = step.field_name(tag.get("name"));
        let new_name = tag.text("rename").unwrap_or(&variable);
        let kind = step.kind(tag.get("type")).unwrap_or(Kind::Text);
        let column = if tag.is("replace") {
            let replaced = if input.spelling(&variable).is_some() {
                &variable
            } else {
                new_name
            };
            let (column, _) = step.field_called(replaced, tag.get("name"));
            renames.push((column.clone(), new_name.to_owned()));
            column
        } else {
            names.free(new_name)
        };
        names.put(&column, Value::default());
        options["columns"][&column] = kind.column_type().into();
        if column != variable {
            options["variables"][&column] = variable.into();
        }
        let length = tag.number("length").filter(|length| *length >= 0);
        results.push((
            column,
            Value {
                length,
                ..Value::new("", kind).perhaps_empty()
            },
        ));
    }
    if step.has_error_hop() {
        options["on_error"] = "reject".into();
    }
    let keeps_count =
        !options.to_string().contains("_Status") && !options.to_string().contains("putRow");
    step.emit("script", options);
    let failed = step.rows.clone();
    step.rows.is_one_row = input.is_one_row && keeps_count && !step.has_error_hop();
    step.reject_output(failed, "SCR-001");
    for (column, value) in results {
        step.rows.put(&column, value);
    }
    let renames = renames
        .into_iter()
        .filter_map(|(column, name)| Some((step.rows.field(&column)?, name)));
    step.rename(renames.collect());
}

/// Declares the variable `name`. If a Mapping step gives it its value, returns the other name that it needs.
fn declare_variable(step: &mut Step<'_>, name: &str) -> Option<String> {
    if !step.scope.is_passed(name) {
        step.scope.declare(name, step.draft);
        return None;
    }
    let value = step.scope.resolve(&format!("${{{name}}}"));
    let own = format!("{name} of {}", step.name);
    Some(declare(&own, Some(&value), Need::Optional, step.draft))
}

/// Refuses what the dialect cannot run, and declares the variables that the script asks for.
fn prepared(step: &mut Step<'_>, text: &str, place: Tag<'_>) -> String {
    let mut parser = Parser::new();
    let tree = parser
        .set_language(&tree_sitter_javascript::LANGUAGE.into())
        .ok();
    let tree = tree.and_then(|()| parser.parse(text, None));
    let Some(tree) = tree.filter(|tree| !tree.root_node().has_error()) else {
        step.refuse(
            place,
            "has a script that is not standard JavaScript",
            "Rhino's `for each` and XML literals are not",
        );
        return String::new();
    };
    let spelt = |node: Node<'_>| &text[node.byte_range()];
    let mut renames = Vec::new();
    let mut used = BTreeSet::new();
    let mut declared = BTreeSet::new();
    let mut pending = vec![tree.root_node()];
    while let Some(node) = pending.pop() {
        pending.extend(node.children(&mut node.walk()));
        match node.kind() {
            "identifier" => drop(used.insert(spelt(node))),
            "variable_declarator" | "function_declaration" => {
                declared.extend(node.child_by_field_name("name").map(spelt))
            }
            "formal_parameters" => {
                declared.extend(node.named_children(&mut node.walk()).map(spelt))
            }
            "call_expression" => {
                let function = node
                    .child_by_field_name("function")
                    .map(spelt)
                    .unwrap_or_default();
                let argument = node
                    .child_by_field_name("arguments")
                    .and_then(|it| it.named_child(0));
                match argument.filter(|_| ["getVariable", "getEnvironmentVar"].contains(&function))
                {
                    Some(name) if name.kind() == "string" => {
                        let other = declare_variable(step, spelt(name).trim_matches(['"', '\'']));
                        renames.extend(other.map(|other| (name.byte_range(), other)));
                    }
                    Some(_) => step.refuse(
                        place,
                        "has a script that works out the name of a variable",
                        "write the name out",
                    ),
                    None => {}
                }
            }
            _ => {}
        }
    }
    let is_own = |name: &str| declared.contains(name) || step.rows.fields.contains_key(name);
    if let Some(name) = UNSUPPORTED
        .split_whitespace()
        .find(|name| used.contains(name) && !is_own(name))
    {
        let help = match name {
            "setVariable" => "put the value in a field, for a SetVariable step",
            _ => "a script has no Java, files or databases; use other steps for that part",
        };
        step.refuse(place, &format!("has a script that uses `{name}`"), help);
    }
    let mut result = text.to_owned();
    renames.sort_by_key(|(place, _)| place.start);
    for (place, name) in renames.into_iter().rev() {
        result.replace_range(place, &format!("\"{name}\""));
    }
    result
}
