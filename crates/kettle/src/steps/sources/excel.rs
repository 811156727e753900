//! ExcelInput.

use anabranch_pipeline::quote;
use itertools::Itertools;
use serde_json::{Map, json};

use super::file_list::{
    accepted_choices, describe_file, file_column, names, read_each, skip_idle_options,
};
use crate::sql;
use crate::step::Step;
use crate::steps::parsing::{OnError, Parsed};
use crate::stream::Stream;
use crate::value::{Kind, Value};
use crate::xml::Tag;

const SHEET: &str = "sheet_";
const ROW: &str = "sheet_row_";

pub(super) fn translate(step: &mut Step<'_>) {
    let xml = step.xml;
    xml.skip("encoding");
    skip_idle_options(xml);
    let fields = step.parsed_fields();
    // A step that lists no sheet reads every one.
    let mut sheets = xml.all("sheets/sheet");
    sheets.extend(sheets.is_empty().then(|| xml.get("sheets/sheet")));
    names(step, &fields);
    let is_ods = xml.code("spreadsheet_type") == "ods";
    let is_numbered = xml.is("stoponempty") || xml.text("sheetrownumfield").is_some();
    let file = file_column(step, xml.text("filefield").is_some() || is_numbered);
    let choices = accepted_choices(step)
        .into_iter()
        .cartesian_product(0..sheets.len())
        .map(|(mut choice, sheet)| {
            choice["sheet"] = sheet.into();
            let path = choice["matching"]
                .as_str()
                .or(choice["path"].as_str())
                .unwrap_or_default();
            let is_xls = path.trim_end_matches('$').to_lowercase().ends_with("xls")
                || xml.code("spreadsheet_type") == "jxl";
            choice["format"] = if is_ods {
                "ods"
            } else if is_xls {
                "xls"
            } else {
                "xlsx"
            }
            .into();
            choice
        });
    let choices = choices.collect_vec();
    let has_mask = choices
        .iter()
        .any(|choice| choice.get("matching").is_some());
    if has_mask && sheets.len() > 1 {
        step.differs("gives its rows sheet by sheet, where Kettle would go file by file");
    }
    if has_mask && fields.iter().any(|field| field.tag.is("repeat")) {
        step.differs("repeats a value from one file into the next");
    }
    read_each(step, choices, |step, choice| {
        let sheet = sheets[choice["sheet"].as_u64().unwrap_or_default() as usize];
        read_sheet(step, choice, sheet, &fields, file.as_deref());
        step.parse_columns(&fields, OnError::Fail);
    });
    step.apply_limit(xml.get("limit"));
    step.add_if_named(
        xml.text("filefield"),
        file.as_deref().unwrap_or_default(),
        Kind::Text,
    );
    step.add_if_named(xml.text("sheetfield"), SHEET, Kind::Text);
    step.add_if_named(xml.text("sheetrownumfield"), ROW, Kind::Integer);
    step.add_if_named(
        xml.text("rownumfield"),
        "row_number() over ()",
        Kind::Integer,
    );
    describe_file(step, file.as_deref());
    step.place_source();
}

fn read_sheet(
    step: &mut Step<'_>,
    mut options: serde_json::Value,
    sheet: Tag<'_>,
    fields: &[Parsed<'_>],
    file: Option<&str>,
) {
    let xml = step.xml;
    let name = step.fixed(sheet.get("name"));
    if name.is_empty()
        && (xml.is("stoponempty") || xml.text("sheetfield|sheetrownumfield").is_some())
    {
        step.refuse(
            xml.get("sheets"),
            "counts or names the rows of every sheet",
            "list the sheets in the step",
        );
    }
    let skipped =
        sheet.number("startrow").unwrap_or(0).clamp(0, 1 << 20) + i64::from(xml.is("header"));
    let unused = (0..sheet.number("startcol").unwrap_or(0).min(1 << 14))
        .map(|column| (format!("unused_{column}_"), Kind::Text));
    // A cell's number is a double, which Kettle rounds for an Integer.
    let read_as = |field: &Parsed<'_>| {
        if field.kind == Kind::Integer {
            Kind::Number
        } else {
            field.kind
        }
    };
    let columns = unused
        .chain(
            fields
                .iter()
                .map(|field| (field.name.clone(), read_as(field))),
        )
        .collect_vec();
    let stops = xml.is("stoponempty");
    let is_numbered = xml.text("sheetrownumfield").is_some();
    let skips_empty = xml.is("noempty");
    let more = json!({
        "sheet": if name.is_empty() { "*".to_owned() } else { quote::literal(&name) },
        "skip_rows": skipped,
        "skip_footer": 0,
        "header": false,
        "match_by": "position",
        "skip_empty_rows": skips_empty && !stops && !is_numbered,
        "columns": columns.iter().map(|(name, kind)| (name.clone(), kind.column_type().into())).collect::<Map<_, _>>(),
    });
    options
        .as_object_mut()
        .into_iter()
        .for_each(|options| options.extend(more.as_object().cloned().unwrap_or_default()));
    file.iter()
        .for_each(|column| options["file_name"] = (*column).into());
    step.source("read", options);
    step.rows = Stream {
        from: step.rows.from.take(),
        ..Stream::default()
    };
    for (name, kind) in columns
        .iter()
        .cloned()
        .chain(file.map(|column| (column.to_owned(), Kind::Text)))
    {
        step.rows.put(&name, Value::new("", kind));
    }

    let is_empty = columns
        .iter()
        .map(|(name, _)| format!("{} is null", sql::name(name)))
        .join(" and ");
    let in_file = Vec::from_iter(file.map(str::to_owned));
    if xml.text("sheetfield").is_some() {
        step.set(SHEET, Value::new(sql::text(&name), Kind::Text));
        step.discard(SHEET);
    }
    if is_numbered {
        step.set(
            ROW,
            Value::new(
                format!("row_number() {} + {skipped}", Step::over(&in_file, "")),
                Kind::Integer,
            ),
        );
        step.discard(ROW);
    }
    if stops {
        let frame = Step::over(&in_file, "rows between unbounded preceding and 1 preceding");
        step.set(
            "empty_above_",
            Value::new(
                format!("count(case when {is_empty} then 1 end) {frame}"),
                Kind::Integer,
            ),
        );
        step.emit("filter", "empty_above_ = 0".into());
        step.discard("empty_above_");
    }
    if skips_empty && (stops || is_numbered) {
        step.emit("filter", format!("not ({is_empty})").into());
    }
    let kept = step
        .rows
        .fields
        .clone()
        .into_iter()
        .skip(columns.len() - fields.len());
    step.select(kept.collect());
}
