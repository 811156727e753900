//! TextFileInput.

use anabranch_pipeline::quote;
use itertools::Itertools;
use serde_json::json;

use super::dialect::{is_plain_dialect, set_dialect};
use super::file_list::{
    accepted_choices, describe_file, file_column, names, read_each, read_texts, skip_idle_options,
    with_options,
};
use crate::sql;
use crate::step::Step;
use crate::steps::parsing::{OnError, Parsed, UNREADABLE};
use crate::value::{Kind, Value};

/// The column of a file that is read as whole lines.
pub(super) const LINE: &str = "line_";

pub(super) fn translate(step: &mut Step<'_>) {
    let xml = step.xml;
    xml.skip("format|enclosure_breaks|nr_wraps|nr_lines_per_page|nr_lines_doc_header|date_format_lenient");
    xml.skip("fields/field/position");
    xml.skip("file_error_field|file_error_message_field");
    if !xml.is("error_ignored") {
        xml.skip("skip_bad_files");
    }
    skip_idle_options(xml);
    for compression in [xml.get("file/compression"), xml.get("compression")] {
        if compression
            .value()
            .is_some_and(|name| !["none", "gzip"].contains(&name.to_lowercase().as_str()))
        {
            step.refuse_code(compression, "unpack it, or use gzip");
        }
    }
    let mut fields = step.parsed_fields();
    step.check_locale(
        xml.get("date_format_locale"),
        fields.iter().filter_map(|field| field.tag.text("format")),
    );
    let names = names(step, &fields);
    let is_fixed = [xml.code("file/type"), xml.code("file_type")].contains(&"fixed".to_owned());
    let [separator, enclosure, escape] =
        ["separator", "enclosure", "escapechar"].map(|option| step.fixed(xml.get(option)));
    let filter = line_filter(step);
    let is_plain = !is_fixed
        && filter.is_none()
        && (escape.is_empty() || escape == enclosure)
        && is_plain_dialect(&separator, &enclosure);

    let mut options = json!({});
    set_dialect(
        step,
        &mut options,
        is_plain.then_some((&separator, &enclosure)),
    );
    (options["match_by"], options["header"]) = ("position".into(), false.into());
    for (flag, count, option) in [
        ("header", "nr_headerlines", "skip_rows"),
        ("footer", "nr_footerlines", "skip_footer"),
    ] {
        let lines = xml.number(count).unwrap_or(1);
        if xml.is(flag) {
            options[option] = lines.into();
        }
    }
    // Among several columns, `read` takes a blank line for no row anyway.
    options["skip_empty_rows"] =
        (xml.flag("noempty") != Some(false) && (!is_plain || names.len() == 1)).into();
    let marker = fields
        .iter()
        .map(|field| field.null_if)
        .all_equal_value()
        .ok()
        .flatten();
    if let Some(marker) =
        marker.filter(|marker| is_plain && marker.chars().all(|c| c.is_ascii_punctuation()))
    {
        options["null_values"] = json!([quote::literal(marker)]);
        fields.iter_mut().for_each(|field| field.null_if = None);
    }

    let file_field = xml.text_if("include", "include_field");
    let is_by_file = xml.is("rownumByFile");
    let file = file_column(step, file_field.is_some() || is_by_file);
    let choices = accepted_choices(step);
    read_each(step, choices, |step, choice| {
        read_texts(
            step,
            with_options(choice, &options),
            &if is_plain {
                names.clone()
            } else {
                vec![LINE.to_owned()]
            },
            file.as_deref(),
        );
    });
    filter
        .into_iter()
        .for_each(|filter| step.emit("filter", filter.into()));
    match (is_plain, is_fixed) {
        (true, _) => step.empty_is_null(),
        (_, true) => cut_lines(step, &fields),
        _ => split_lines(
            step,
            &names.iter().collect_vec(),
            [&separator, &enclosure, &escape],
        ),
    }
    step.apply_limit(xml.get("limit"));
    parse(step, &fields);
    step.add_if_named(file_field, file.as_deref().unwrap_or_default(), Kind::Text);
    let window = Step::over(
        file.as_slice()
            .get(..usize::from(is_by_file))
            .unwrap_or_default(),
        "",
    );
    step.add_if_named(
        xml.text_if("rownum", "rownum_field"),
        &format!("row_number() {window}"),
        Kind::Integer,
    );
    describe_file(step, file.as_deref());
    step.place_source();
}

fn parse(step: &mut Step<'_>, fields: &[Parsed<'_>]) {
    let xml = step.xml;
    let [count, names, text] = [
        "error_count_field",
        "error_fields_field",
        "error_text_field",
    ]
    .map(|it| xml.text(it));
    let skips = xml.is("error_line_skipped");
    let on_error = if xml.is("error_ignored") {
        OnError::Note
    } else {
        OnError::Fail
    };
    let Some(Value { sql: failed, .. }) = step.parse_columns(fields, on_error) else {
        return;
    };
    if skips {
        step.emit("filter", format!("{failed} is null").into());
    }
    step.add_if_named(
        count,
        &format!("coalesce(as_bigint(cardinality(split({failed}, chr(9)))), 0)"),
        Kind::Integer,
    );
    step.add_if_named(names, &failed, Kind::Text);
    step.add_if_named(
        text,
        &sql::case(
            [(format!("{failed} is not null"), sql::text(UNREADABLE))],
            None,
        ),
        Kind::Text,
    );
}

/// Makes fields of the parts of each line. `marks` are the separator, the enclosure and the escape.
pub(super) fn split_lines(step: &mut Step<'_>, names: &[&String], marks: [&str; 3]) {
    step.discard(LINE);
    let [_, enclosure, escape] = marks;
    if !enclosure.is_empty() {
        let escaped = sql::text(&format!("{escape}{enclosure}"));
        let line = if escape.is_empty() {
            LINE.to_owned()
        } else {
            format!("replace({LINE}, {escaped}, '')")
        };
        let is_closed = format!(
            "coalesce(cardinality(split({line}, {})) % 2, 1) = 1",
            sql::text(enclosure)
        );
        step.emit(
            "check",
            json!({"rules": {"each enclosure is closed on its own line": is_closed}}),
        );
    }
    let parts = if marks[0].is_empty() {
        format!("[{LINE}]")
    } else {
        sql::call("split", LINE, &marks)
    };
    let parts = step.temporary("parts", Value::new(parts, Kind::Unknown));
    for (name, place) in names.iter().zip(1..) {
        step.set(
            name,
            Value::new(format!("nullif({}[{place}], '')", parts.sql), Kind::Text),
        );
    }
}

fn cut_lines(step: &mut Step<'_>, fields: &[Parsed<'_>]) {
    step.discard(LINE);
    if step.xml.code("length") == "bytes" {
        step.refuse_code(step.xml.get("length"), "count the widths in characters");
    }
    for Parsed { name, tag, .. } in fields {
        let [position, length] =
            ["position", "length"].map(|option| tag.number(option).unwrap_or(0).clamp(0, 1 << 30));
        step.set(
            name,
            Value::new(
                format!("nullif(substr({LINE}, {}, {length}), '')", position + 1),
                Kind::Text,
            ),
        );
    }
}

/// The condition for a line to be read, if the step has filters.
fn line_filter(step: &mut Step<'_>) -> Option<String> {
    let mut wanted = Vec::new();
    let mut unwanted = Vec::new();
    for filter in step.xml.all("filters/filter") {
        let is_positive = filter.is("filter_is_positive");
        let position = filter.number("filter_position").unwrap_or(-1);
        let Some(text) = filter.text("filter_string") else {
            continue;
        };
        let text = match text.strip_prefix("Base64: ") {
            Some(encoded) => format!(
                "as_text(decode({}, 'base64'))",
                sql::text(encoded.trim().trim_end_matches('='))
            ),
            None => sql::text(text),
        };
        let test = match position {
            ..0 => format!("contains({LINE}, {text})"),
            _ => format!(
                "starts_with(lower(substr({LINE}, {})), lower({text}))",
                position.saturating_add(1)
            ),
        };
        if is_positive {
            wanted.push(test)
        } else {
            unwanted.push(sql::not(&test))
        }
    }
    unwanted.extend((!wanted.is_empty()).then(|| sql::operand(&wanted.join(" or "))));
    (!unwanted.is_empty()).then(|| unwanted.join(" and "))
}
