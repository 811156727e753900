//! The entries that run a transformation or a job.

use anabranch_pipeline::{parameter_name, quote};
use serde_json::{Map, Value as Json, json};

use crate::document::Document;
use crate::names::RESULT_ROWS;
use crate::step::{Step, relative};
use crate::unit_test::UnitTest;
use crate::variables::{Need, declare};
use crate::{UNIT_TEST, sql};

/// Kettle takes so many arguments from a row.
const MAX_ARGUMENTS: usize = 10;
/// The variables with which a transformation asks about its job, and what they stand for in the job.
const OF_JOB: [&str; 6] = [
    "Internal.Job.Name",
    "Internal.Job.Filename.Name",
    "Internal.Job.Filename.Directory",
    "Internal.Workflow.Name",
    "Internal.Workflow.Filename.Name",
    "Internal.Workflow.Filename.Folder",
];

/// `extension` is that of the file in a repository.
pub(super) fn run(step: &mut Step<'_>, extension: &str) -> Json {
    let xml = step.xml;
    xml.skip(
        "add_date|add_time|clear_files|cluster|wait_until_finished|follow_abort_remote|expand_remote_job|pass_export|\
        logging_remote_work|run_configuration|force_separate_logging|suppress_result_data",
    );
    if xml.text("slave_server_name").is_some() {
        step.differs("runs its file where the workflow runs, and not on a slave server");
    }
    let reference = step.reference(extension);
    let callee = reference.file.as_deref().and_then(|path| {
        let text = Document::read(path).ok()?;
        Some((Document::parse(path, &text, Default::default()).ok()?, text))
    });
    let mut params = Map::new();
    let passes_all = xml.flag("parameters/pass_all_parameters") != Some(false);
    match &callee {
        Some((file, text)) => implied_values(step, file, text, passes_all, &mut params),
        None if !passes_all => {
            step.differs("gives its file's parameters the job's variables of their names")
        }
        None => {}
    }
    let mut keys = json!({});
    let columns = given_values(step, &mut params);
    if xml.is("clear_rows") && !xml.is("exec_per_row") {
        params.insert(
            RESULT_ROWS.to_owned(),
            r#"{"columns": [], "values": []}"#.into(),
        );
    }
    let mut run = json!({"path": reference.path, "share": true});
    if !params.is_empty() {
        run["params"] = params.into();
    }
    keys["run"] = run;
    if xml.is("exec_per_row") || !columns.is_empty() {
        let rows = declare(RESULT_ROWS, None, Need::Optional, step.draft);
        keys["for_each"] = json!({"parameter": rows, "columns": columns});
        keys["stop_on_failure"] = true.into();
    }
    keys
}

/// Adds what the `file`, which has this `text`, gets without the entry listing it.
fn implied_values(
    step: &mut Step<'_>,
    file: &Document,
    text: &str,
    passes_all: bool,
    params: &mut Map<String, Json>,
) {
    for (name, default, _) in file.parameters().filter(|_| !passes_all) {
        params.insert(
            parameter_name(name),
            step.scope
                .resolve(default)
                .anywhere()
                .in_yaml(step.draft)
                .into(),
        );
    }
    let is_beside = file.folder() == crate::project::normal(step.file.folder());
    for name in OF_JOB
        .into_iter()
        .filter(|name| !file.is_job() && text.contains(name))
    {
        if !is_beside || name.ends_with("Name") {
            let value = step.scope.resolve(&format!("${{{name}}}")).anywhere();
            params.insert(parameter_name(name), value.in_yaml(step.draft).into());
        }
    }
}

/// Adds the values that the entry lists. Returns the columns that a loop makes of each result row.
fn given_values(step: &mut Step<'_>, params: &mut Map<String, Json>) -> Map<String, Json> {
    let xml = step.xml;
    let mut columns = Map::new();
    let takes_fields = xml.is("params_from_previous");
    for tag in xml.all("parameters/parameter") {
        let name = parameter_name(tag.text("name").unwrap_or_default());
        let value = step.template(tag.get("value"));
        match tag.text("stream_name").map(str::trim) {
            // A null leaves the file's own default.
            Some(field) if takes_fields || xml.is("exec_per_row") => {
                params.shift_remove(&name);
                columns.insert(
                    name,
                    format!("nullif(as_text({}), '')", sql::name(field)).into(),
                );
            }
            _ if value.0.is_empty() => {}
            _ => drop(params.insert(name, value.anywhere().in_yaml(step.draft).into())),
        }
    }
    if !columns.is_empty() && !xml.is("exec_per_row") {
        step.differs(
            "runs its file for each result row, where Kettle would take the values of just one",
        );
    }
    if xml.is("arg_from_previous") {
        step.differs(
            "gives its file no arguments from the result rows; RowsFromResult reads those",
        );
    }
    for number in 0..MAX_ARGUMENTS {
        let argument = xml.get(&format!("argument{number}"));
        if argument.value().is_some() {
            params.insert(
                format!("ARGUMENT_{}", number + 1),
                step.in_yaml(argument).into(),
            );
        }
    }
    columns
}

/// Each of Hop's unit tests is its pipeline, translated with the test's data sets.
pub(super) fn unit_tests(step: &mut Step<'_>) -> Json {
    let mut tests = Vec::new();
    for name in step.xml.all("test_names/test_name/name") {
        let text = name.value().unwrap_or_default();
        match UnitTest::find(step.file, text) {
            Ok(test) => {
                let path = step
                    .file
                    .way
                    .join(relative(&test.pipeline(step.file), step.file.folder()));
                tests.push(json!({"test": quote::literal(text), "pipeline": quote::literal(&path.to_string_lossy())}));
            }
            Err(error) => step.refuse(name, &format!("cannot run its test: {}", error.message), ""),
        }
    }
    json!({
        "for_each": {"values": tests},
        "run": {"path": "${pipeline}", "share": true, "params": {UNIT_TEST: "${test}"}},
    })
}
