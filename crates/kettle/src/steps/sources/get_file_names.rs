//! GetFileNames: a row for each file.

use std::rc::Rc;

use serde_json::{Value as Json, json};

use super::file_list::{choices, read_each};
use crate::step::Step;
use crate::stream::Stream;
use crate::value::{Kind, Value};
use crate::variables::{Need, declare};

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
    xml.skip("doNotFailIfNoFile");
    match xml.code("filter/filterfiletype").as_str() {
        "only_folders" => step.refuse_code(
            xml.get("filter/filterfiletype"),
            "`files` gives each file's `folder`",
        ),
        "all_files" => step.differs("lists no folders"),
        _ => {}
    }
    xml.skip("filename_Field|wildcard_Field|exclude_wildcard_Field|dynamic_include_subfolders");
    let is_dynamic = xml.is("filefield");
    let (given, choices) = match is_dynamic {
        true => choice_from_row(step),
        false => (Stream::default(), choices(step)),
    };
    read_each(step, choices.clone(), |step, choice| {
        step.source("files", choice);
        step.select(
            FIELDS
                .map(|(name, sql, kind)| (name.to_owned(), Value::new(sql, kind)))
                .into(),
        );
    });
    if is_dynamic {
        let found = std::mem::replace(&mut step.rows, given);
        crate::steps::joins::join(step, &found, json!({"type": "cross"}));
    }
    let files = Some(Rc::new(choices));
    for name in ["filename", "uri"] {
        if let Some(value) = step.rows.fields.get_mut(name) {
            value.files.clone_from(&files);
        }
    }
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

/// The step's one row, and the files that its fields choose.
fn choice_from_row(step: &mut Step<'_>) -> (Stream, Vec<Json>) {
    let xml = step.xml;
    xml.skip("file|files");
    step.begin();
    let mut choice = json!({"subfolders": xml.is("dynamic_include_subfolders")});
    let options = [
        ("path", "filename_Field", "''"),
        ("matching", "wildcard_Field", "'.*'"),
        ("excluding", "exclude_wildcard_Field", "'^$'"),
    ];
    let mut values = json!({});
    for (key, option, otherwise) in options
        .into_iter()
        .filter(|(_, option, _)| xml.text(option).is_some())
    {
        let (_, value) = step.field(xml.get(option));
        let parameter = declare(
            &format!("{key} of {}", step.name),
            None,
            Need::Optional,
            step.draft,
        );
        values[&parameter] = format!("coalesce({}, {otherwise})", value.or_null().text()).into();
        choice[key] = format!("${{{parameter}}}").into();
    }
    if !step.rows.is_one_row {
        step.differs("takes its folder from one row, and fails if there are several or none");
    }
    step.branch(|step| step.emit("export", json!({"values": values})));
    step.start_stage();
    (step.rows.clone(), vec![choice])
}
