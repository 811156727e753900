//! GetFileNames: a row for each file.

use serde_json::json;

use super::file_list::{choices, read_each, refuse_names_in_field};
use crate::step::Step;
use crate::value::{Kind, Value};

const FIELDS: [(&str, &str, Kind); 13] = [
    ("filename", "path", Kind::Text),
    ("short_filename", "name", Kind::Text),
    ("path", "folder", Kind::Text),
    ("type", "'file'", Kind::Text),
    ("exists", "true", Kind::Boolean),
    ("ishidden", "false", Kind::Boolean),
    ("isreadable", "true", Kind::Boolean),
    ("iswriteable", "true", Kind::Boolean),
    (
        "lastmodifiedtime",
        "date_trunc('millisecond', as_timestamp(modified))",
        Kind::Date,
    ),
    ("size", "bytes", Kind::Integer),
    (
        "extension",
        "nullif(regexp_replace(name, '.*[.]|.*', ''), '')",
        Kind::Text,
    ),
    ("uri", "'file://' || path", Kind::Text),
    ("rooturi", "'file:///'", Kind::Text),
];

pub(super) fn translate(step: &mut Step<'_>) {
    let xml = step.xml;
    refuse_names_in_field(
        step,
        "filefield",
        "filename_Field|wildcard_Field|exclude_wildcard_Field|dynamic_include_subfolders",
    );
    xml.skip("doNotFailIfNoFile");
    match xml.code("filter/filterfiletype").as_str() {
        "only_folders" => step.refuse_code(
            xml.get("filter/filterfiletype"),
            "`files` gives each file's `folder`",
        ),
        "all_files" => step.differs("lists no folders"),
        _ => {}
    }
    let choices = choices(step);
    read_each(step, choices, |step, choice| {
        step.source("files", choice);
        step.select(
            FIELDS
                .map(|(name, sql, kind)| (name.to_owned(), Value::new(sql, kind)))
                .into(),
        );
    });
    if xml.is("raiseAnExceptionIfNoFile") {
        step.emit(
            "check",
            json!({"totals": {"there is a file": "count(*) > 0"}}),
        );
    }
    step.apply_limit(xml.get("limit"));
    step.add_if_named(
        xml.text_if("rownum", "rownum_field"),
        "row_number() over ()",
        Kind::Integer,
    );
    step.place_source();
}
