//! CsvInput.

use itertools::Itertools;
use serde_json::json;

use super::dialect::{is_plain_dialect, set_dialect};
use super::file_list::{names, read_texts};
use super::text::{LINE, split_lines};
use crate::step::Step;
use crate::value::Kind;

pub(super) fn translate(step: &mut Step<'_>) {
    let xml = step.xml;
    xml.skip("parallel|newline_possible|format|filename_field");
    if step.has_input() {
        step.take_all();
        return step.refuse(
            xml.get("filename_field"),
            "takes the names of its files from a field",
            "use TextFileInput with a mask",
        );
    }
    let fields = step.parsed_fields();
    let path = step.template(xml.get("filename"));
    let names = names(step, &fields);
    let has_header = xml.is("header");
    let separator = step.fixed(xml.get("separator"));
    let enclosure = step.fixed(xml.get("enclosure"));
    let dialect = is_plain_dialect(&separator, &enclosure)
        .then_some((separator.as_str(), enclosure.as_str()));
    let mut options = json!({"path": step.path(path, xml.get("filename"))});
    set_dialect(step, &mut options, dialect);
    if !has_header {
        options["header"] = false.into();
    }
    options["match_by"] = if has_header && dialect.is_some() {
        "kettle"
    } else {
        "position"
    }
    .into();
    options["skip_empty_rows"] = dialect.is_none().into();

    let file_field = xml.text_if("include_filename", "filename_field");
    let file = file_field.map(|_| step.temporary_name("file"));
    if dialect.is_some() {
        read_texts(step, options, &names, file.as_deref());
        step.empty_is_null();
    } else {
        read_texts(step, options, &[LINE.to_owned()], file.as_deref());
        split_lines(
            step,
            &fields.iter().map(|field| &field.name).collect_vec(),
            [&separator, &enclosure, ""],
        );
    }
    step.parse_or_reject(&fields, "CSVINPUT001");
    step.add_if_named(file_field, file.as_deref().unwrap_or_default(), Kind::Text);
    step.add_if_named(
        xml.text("rownum_field"),
        "row_number() over ()",
        Kind::Integer,
    );
    step.place_source();
}
