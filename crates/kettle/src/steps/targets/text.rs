//! TextFileOutput.

use anabranch_pipeline::quote;
use itertools::Itertools;
use serde_json::{Value as Json, json};

use super::file_name;
use crate::step::Step;
use crate::steps::printing::{Enclosure, joined};
use crate::stream::Stream;
use crate::value::{Kind, Value};

pub(super) fn translate(step: &mut Step<'_>) {
    let xml = step.xml;
    step.begin();
    let mut options = json!({"path": path(step), "format": "csv"});
    let appends = xml.is("file/append");
    if appends {
        options["mode"] = "append".into();
    }
    match xml.code("compression").as_str() {
        "" | "none" => {}
        "gzip" => {
            options["path"] = format!("{}.gz", options["path"].as_str().unwrap_or_default()).into()
        }
        _ => step.refuse_code(xml.get("compression"), "use GZip"),
    }
    match xml.code("format").as_str() {
        "dos" => options["line_end"] = "crlf".into(),
        "cr" => options["line_end"] = "cr".into(),
        "none" => step.refuse_code(xml.get("format"), "end each row with a line break"),
        _ => {}
    }
    step.set_encoding(&mut options);
    let enclosure = Enclosure::of(step);
    let has_header = xml.is("header");
    let has_footer = xml.is("footer");
    let ending = step.fixed(xml.get("endedLine"));
    if appends && has_header {
        step.differs("writes its header only to a new file");
    }
    let is_delimiter =
        enclosure.separator.len() == 1 && !enclosure.separator.contains(['"', '\n', '\r', '\0']);
    step.write(|step| {
        if is_delimiter && !has_footer && ending.is_empty() {
            as_columns(step, &enclosure, &mut options);
            if !has_header {
                options["header"] = false.into();
            }
        } else {
            as_lines(
                step,
                &enclosure,
                [has_header, has_footer],
                ending.trim_end_matches(['\r', '\n']),
            );
            (options["header"], options["quote"]) = (false.into(), "none".into());
        }
        options
    });
}

/// A name that comes from a field must be the same in every row.
fn path(step: &mut Step<'_>) -> String {
    let xml = step.xml;
    if xml.text_if("fileNameInField", "fileNameField").is_none() {
        return file_name::of(step, None);
    }
    let (name, value) = step.field(xml.get("fileNameField"));
    let parameter = step.one_file_name(&name, &value);
    file_name::of(step, Some(parameter))
}

fn as_columns(step: &mut Step<'_>, enclosure: &Enclosure, options: &mut Json) {
    options["delimiter"] = if enclosure.separator == "\t" {
        "tab"
    } else {
        &enclosure.separator
    }
    .into();
    let is_as_ours = enclosure.mark == "\"" && enclosure.is_where_needed && !enclosure.is_forced;
    let has_none = !enclosure.is_where_needed && !enclosure.is_forced;
    if !is_as_ours {
        options["quote"] = "none".into();
    }
    if step.rows.is_open && step.xml.all("fields/field").is_empty() && (is_as_ours || has_none) {
        for (name, value) in step.rows.fields.clone() {
            let original = step.original_text(&value, None);
            step.set(
                &name,
                original.map_or(value.to(Kind::Text), |it| Value::new(it, Kind::Text)),
            );
        }
        return step.emit(
            "derive_each",
            json!({"other": "nullif(as_text(value), '')"}),
        );
    }
    let cells = step
        .cells()
        .into_iter()
        .map(|(name, cell)| match is_as_ours {
            true => (name, cell),
            false => (
                enclosure.around_name(&name, cell.kind),
                cell.with(enclosure.around(&cell.sql, cell.kind)),
            ),
        });
    step.select(cells.collect());
}

/// For what `write` has no option for, each line is made whole.
fn as_lines(
    step: &mut Step<'_>,
    enclosure: &Enclosure,
    [has_header, has_footer]: [bool; 2],
    ending: &str,
) {
    let cells = step.cells();
    let names = cells
        .iter()
        .map(|(name, cell)| enclosure.around_name(name, cell.kind))
        .join(&enclosure.separator);
    let line = joined(
        cells
            .iter()
            .map(|(_, cell)| enclosure.around(&cell.sql, cell.kind)),
        &enclosure.separator,
    );
    step.select(vec![("line".to_owned(), Value::new(line, Kind::Text))]);
    let rows = step.rows.clone();
    let mut fixed = |is_there: bool, text: &str| {
        is_there.then(|| {
            step.aside(Stream::default(), |step| {
                step.source(
                    "rows",
                    json!({"columns": {"line": "text"}, "values": [[quote::literal(text)]]}),
                );
                step.rows.put("line", Value::new("", Kind::Text));
            })
        })
    };
    let streams = [
        fixed(has_header, &names),
        Some(rows),
        fixed(has_footer, &names),
        fixed(!ending.is_empty(), ending),
    ];
    step.merge(streams.into_iter().flatten().collect());
}
