//! getXMLData, and LoadFileInput.

use itertools::Itertools;

use super::file_list::{describe_file, documents, names};
use crate::sql;
use crate::step::Step;
use crate::steps::parsing::OnError;
use crate::value::{Kind, Value};

pub(super) fn translate(step: &mut Step<'_>) {
    let xml = step.xml;
    xml.skip("doNotFailIfNoFile|encoding|ignorecomments");
    let mut fields = step.parsed_fields();
    names(step, &fields);
    let file_field = xml.text_if("include", "include_field");
    let (document, file) = documents(
        step,
        xml.get("XmlField"),
        Some("xml".to_owned()),
        file_field.is_some(),
    );
    let mut rows = step.template(xml.get("loopxpath"));
    if !xml
        .text("loopxpath")
        .unwrap_or_default()
        .starts_with(['/', '$'])
    {
        rows.0
            .insert(0, crate::variables::Part::Text("/".to_owned()));
    }
    let rows = rows.in_sql(step.draft);
    for field in &mut fields {
        let mut path = step.fixed(field.tag.get("xpath"));
        let last = path.rfind('/').map_or(0, |slash| slash + 1);
        if field.tag.code("element_type").starts_with("attribut") && !path[last..].starts_with('@')
        {
            path.insert(last, '@');
        }
        if !["", "valueof"].contains(&field.tag.code("result_type").as_str()) {
            step.refuse_code(
                field.tag.get("result_type"),
                "take the values inside the node",
            );
        }
        field.name = step.rows.free(&field.name);
        let values = format!("xpath_values({document}, {rows}, {})", sql::text(&path));
        step.set(&field.name, Value::new(values, Kind::Text).perhaps_empty());
    }
    step.explode(
        &fields.iter().map(|it| it.name.clone()).collect_vec(),
        None,
        false,
    );
    step.parse_columns(&fields, OnError::Fail);
    finish(step, file_field, file.as_deref());
}

pub(super) fn load_file(step: &mut Step<'_>) {
    let xml = step.xml;
    xml.skip("IsIgnoreMissingPath");
    let mut fields = step.parsed_fields();
    let file_field = xml.text_if("include", "include_field");
    let encoding = xml
        .text("encoding")
        .map(|_| step.in_yaml(xml.get("encoding")));
    let (content, file) = documents(
        step,
        xml.get("DynamicFilenameField"),
        encoding,
        file_field.is_some(),
    );
    for field in &mut fields {
        let value = match (field.tag.code("element_type").as_str(), field.kind) {
            (_, Kind::Binary) => {
                return step.refuse_code(field.tag.get("type"), "read the file as a String");
            }
            ("size", _) => Value::new(format!("as_bigint(octet_length({content}))"), Kind::Integer),
            _ => Value::new(content.clone(), Kind::Text).perhaps_empty(),
        };
        field.name = step.rows.free(&field.name);
        step.set(&field.name, value);
    }
    step.parse_columns(&fields, OnError::Fail);
    finish(step, file_field, file.as_deref());
}

/// Adds the fields that say where a row is from. `file` is the column of its file's name.
fn finish(step: &mut Step<'_>, file_field: Option<&str>, file: Option<&str>) {
    let xml = step.xml;
    let file = file.unwrap_or("cast(null as text)");
    step.apply_limit(xml.get("limit"));
    step.add_if_named(file_field, file, Kind::Text);
    step.add_if_named(
        xml.text_if("rownum", "rownum_field"),
        "row_number() over ()",
        Kind::Integer,
    );
    describe_file(step, Some(file));
}
