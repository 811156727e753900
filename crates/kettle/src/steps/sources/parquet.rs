//! The steps that read Parquet, or whose own format Parquet replaces.

use serde_json::json;

use super::file_list::{choices_from_rows, read_each, with_options};
use crate::step::Step;
use crate::value::{Format, Kind, Value};

pub(super) fn translate(step: &mut Step<'_>) {
    let xml = step.xml;
    xml.skip("metadata_filename|ignore_empty_folder|file/environment|filemask|exclude_filemask|file_required|include_subfolders");
    let choices = match xml.text("filename_field") {
        Some(_) if step.has_input() => {
            step.differs(
                "gives only the files' fields, without those of the rows that name the files",
            );
            choices_from_rows(step, xml.get("filename_field"))
        }
        _ => xml
            .all("file/name")
            .into_iter()
            .map(|name| json!({"path": step.path_in(name)}))
            .collect(),
    };
    read_each(step, choices, |step, choice| {
        step.source("read", with_options(choice, &json!({"format": "parquet"})));
        step.rows.is_open = true;
    });
    let fields = xml.all("fields/field").into_iter().map(|tag| {
        tag.skip("parquet_type|scale");
        let (_, value) = step.field(tag.get("source_field|path"));
        let kind = step
            .kind(tag.get("target_type|type"))
            .unwrap_or(Kind::Unknown);
        let value: Value = value.formatted(Format::of(tag)).to(kind).perhaps_empty();
        (step.field_name(tag.get("target_field|name")), value)
    });
    let fields: Vec<_> = fields.collect();
    if !fields.is_empty() {
        step.select(fields);
    }
    step.place_source();
}

/// CubeInput, whose file only CubeOutput writes.
pub(super) fn serialized(step: &mut Step<'_>) {
    let xml = step.xml;
    xml.skip("addfilenameresult");
    step.differs("reads Parquet, which an imported CubeOutput writes and Kettle's does not");
    let path = step.path_in(xml.get("file/name"));
    step.source("read", json!({"path": path, "format": "parquet"}));
    step.rows.is_open = true;
    step.apply_limit(xml.get("limit"));
    step.place_source();
}
