//! The steps that hand variables and rows to the job, take rows from it, or run a file for each row.

use anabranch_pipeline::{parameter_name, quote};
use indexmap::IndexMap;
use serde_json::{Map, Value as Json, json};

use crate::names::{RESULT_ROWS, scope_named};
use crate::step::Step;
use crate::value::{Kind, Value};
use crate::variables::{Need, declare};

/// The options of an executor that name fields of an output which is not carried over.
const RESULT_OPTIONS: &str = "execution_time_field|execution_result_field|execution_errors_field|\
    execution_lines_read_field|execution_lines_written_field|execution_lines_input_field|\
    execution_lines_output_field|execution_lines_rejected_field|execution_lines_updated_field|\
    execution_lines_deleted_field|execution_files_retrieved_field|execution_exit_status_field|\
    execution_log_text_field|execution_log_channelid_field|result_files_file_name_field|result_rows_field|\
    execution_result_target_step|execution_result_target_transform|result_rows_target_step|\
    result_rows_target_transform|result_files_target_step|result_files_target_transform|run_configuration";

pub(super) fn set_variables(step: &mut Step<'_>) {
    let xml = step.xml;
    step.begin();
    let uses_masks = xml.is("use_formatting");
    let mut by_scope = IndexMap::<&str, Json>::new();
    for tag in xml.all("fields/field") {
        let (_, value) = step.field(tag.get("field_name"));
        let name = parameter_name(tag.text("variable_name").unwrap_or_default());
        // To a transformation, the job that runs it is the parent.
        let scope = match scope_named(&tag.code("variable_type")) {
            "parent" => "workflow",
            "grandparent" => "parent",
            _ => "root",
        };
        let options = by_scope.entry(scope).or_insert_with(|| json!({}));
        let text = if uses_masks {
            value.text()
        } else {
            value.plain_text()
        };
        options["values"][&name] = format!("coalesce({text}, '')").into();
        if tag.text("default_value").is_some() {
            options["defaults"][&name] = step.in_yaml(tag.get("default_value")).into();
        }
    }
    for (scope, mut options) in by_scope {
        options["scope"] = scope.into();
        step.emit("export", options);
    }
}

pub(super) fn to_result(step: &mut Step<'_>) {
    step.begin();
    step.refuse_if_cut();
    let is_lost = |value: &Value| {
        let mask = value.format.mask.as_str();
        value.kind.is_time() && !["", "yyyy/MM/dd HH:mm:ss.SSS"].contains(&mask)
    };
    if let Some((name, _)) = step
        .rows
        .fields
        .clone()
        .into_iter()
        .find(|(_, value)| is_lost(value))
    {
        let what = format!("hands on `{name}`, whose mask does not go with it");
        step.refuse(
            step.xml.get("type"),
            &what,
            "make it a String with a SelectValues step",
        );
    }
    step.emit("export", json!({"rows": RESULT_ROWS, "scope": "root"}));
}

/// The rows have the fields that they were given, whatever the step declares.
pub(super) fn from_result(step: &mut Step<'_>) {
    let parameter = declare(RESULT_ROWS, None, Need::Optional, step.draft);
    let mut columns = Map::new();
    for tag in step.xml.all("fields/field") {
        let kind = Kind::named(tag.text("type").unwrap_or_default()).unwrap_or_default();
        columns.insert(step.field_name(tag.get("name")), kind.column_type().into());
    }
    step.source("rows", json!({"parameter": parameter, "columns": columns}));
    step.rows.is_open = true;
    step.rows.lists_its_fields = true;
    step.rows.listed_by = step.rows.from.as_ref().map(|it| it.node);
    for name in columns.keys() {
        step.rows.put(name, Value::default());
    }
    step.empty_is_null();
    step.place_source();
}

/// TransExecutor and JobExecutor, which run a file for each row.
pub(super) fn execute(step: &mut Step<'_>) {
    let xml = step.xml;
    step.begin();
    xml.skip(RESULT_OPTIONS);
    xml.skip("parameters/inherit_all_vars");
    let passes_on = step.target(xml.get("executors_output_step|executors_output_transform"));
    if step
        .targets()
        .into_iter()
        .any(|target| Some(target) != passes_on)
    {
        let help = "let the file write its results, and read them after a BlockUntilStepsFinish";
        step.refuse(
            xml.get("type"),
            "passes on the results of what it runs",
            help,
        );
    }
    if step.fixed_number("group_size") != Some(1) {
        step.refuse(
            xml.get("group_size"),
            "runs its file for groups of rows",
            "give it one row at a time",
        );
    }
    step.differs("fails if the file does, where Kettle would go on");
    let mut columns = Vec::new();
    let mut params = Map::new();
    for tag in xml.all("parameters/variablemapping|variable_mapping") {
        let name = parameter_name(tag.text("variable").unwrap_or_default());
        if tag
            .text("field")
            .is_none_or(|field| step.rows.field(field).is_none())
        {
            params.insert(
                name,
                step.template(tag.get("input"))
                    .anywhere()
                    .in_yaml(step.draft)
                    .into(),
            );
            continue;
        }
        tag.skip("input");
        let (_, value) = step.field(tag.get("field"));
        let column = step.temporary_name(&format!("{name} value"));
        params.insert(name, format!("${{{column}}}").into());
        columns.push((
            column,
            Value::new(format!("coalesce({}, '')", value.text()), Kind::Text),
        ));
    }
    let path = if xml.text_if("filenameInField", "filenameField").is_some() {
        xml.skip("filename");
        let (_, file) = step.field(xml.get("filenameField"));
        let column = step.temporary_name("file");
        columns.push((
            column.clone(),
            Value::new(
                format!("replace({}, 'file://', '')", file.text()),
                Kind::Text,
            ),
        ));
        format!("${{{column}}}")
    } else {
        let is_job = ["job", "workflow"]
            .iter()
            .any(|it| xml.code("type").starts_with(it));
        step.reference(if is_job { "kjb" } else { "ktr" }).path
    };
    let run = json!({"path": path, "share": true, "params": params});
    step.run_for_each_row(RESULT_ROWS, columns, json!({"run": run}));
}

/// ProcessFiles copies, moves or deletes the file that each row names.
pub(super) fn process_files(step: &mut Step<'_>) {
    let xml = step.xml;
    step.begin();
    xml.skip("addresultfilenames");
    let operation = xml.code("operation_type");
    let mut columns = Vec::new();
    let mut path = |option: &str, purpose: &str| {
        let (_, value) = step.field(xml.get(option));
        let column = step.temporary_name(purpose);
        columns.push((column.clone(), value.to(Kind::Text)));
        format!("${{{column}}}")
    };
    let from = path("sourcefilenamefield", "source");
    let task = if operation == "delete" {
        xml.skip("targetfilenamefield|overwritetargetfile");
        json!({"delete": from})
    } else {
        let existing = if xml.is("overwritetargetfile") {
            "overwrite"
        } else {
            "skip_existing"
        };
        let action = if operation == "move" { "move" } else { "copy" };
        json!({action: {"from": from, "to": path("targetfilenamefield", "target"), existing: true}})
    };
    let rows = format!("rows of {}", quote::literal(&step.name));
    step.run_for_each_row(&rows, columns, task);
}
