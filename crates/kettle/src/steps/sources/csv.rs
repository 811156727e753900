//! CsvInput.

use itertools::Itertools;
use serde_json::json;

use super::dialect::{is_plain_dialect, set_dialect};
use super::file_list::{choices_from_rows, names, read_each, read_texts, with_options};
use super::text::{LINE, split_lines};
use crate::step::Step;
use crate::value::Kind;

pub(super) fn translate(step: &mut Step<'_>) {
    let xml = step.xml;
    xml.skip("parallel|newline_possible|format|filename_field");
    let from_rows = step
        .has_input()
        .then(|| choices_from_rows(step, xml.get("filename_field")));
    let fields = step.parsed_fields();
    xml.skip("filename");
    let choices =
        from_rows.unwrap_or_else(|| vec![json!({"path": step.path_in(xml.get("filename"))})]);
    let names = names(step, &fields);
    let has_header = xml.is("header");
    let separator = step.fixed(xml.get("separator"));
    let enclosure = step.fixed(xml.get("enclosure"));
    let dialect = is_plain_dialect(&separator, &enclosure)
        .then_some((separator.as_str(), enclosure.as_str()));
    let mut options = json!({});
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
    let columns = if dialect.is_some() {
        names
    } else {
        vec![LINE.to_owned()]
    };
    read_each(step, choices, |step, choice| {
        read_texts(
            step,
            with_options(choice, &options),
            &columns,
            file.as_deref(),
        );
    });
    if dialect.is_some() {
        step.empty_is_null();
    } else {
        split_lines(
            step,
            &fields.iter().map(|field| &field.name).collect_vec(),
            [&separator, &enclosure, ""],
        );
    }
    let lazy = fields.iter().filter(|_| xml.is("lazy_conversion"));
    let origins = lazy
        .map(|it| step.keep_original(&it.name, it.tag, it.kind))
        .collect_vec();
    step.parse_or_reject(&fields, "CSVINPUT001");
    for (field, origin) in fields.iter().zip(origins) {
        if let Some(value) = step.rows.fields.get_mut(&field.name) {
            value.lazy = Some(origin);
        }
    }
    step.add_if_named(file_field, file.as_deref().unwrap_or_default(), Kind::Text);
    step.add_if_named(
        xml.text("rownum_field"),
        "row_number() over ()",
        Kind::Integer,
    );
    step.place_source();
}
