//! The steps that write workbooks.

use serde_json::json;

use super::file_name;
use crate::step::Step;

pub(super) fn translate(step: &mut Step<'_>) {
    let xml = step.xml;
    let file = step.xml.get("file");
    step.begin();
    xml.skip("makeSheetActive|rowWritingMethod|forceFormulaRecalculation|leaveExistingStylesUnchanged|appendOffset|appendEmpty|appendOmitHeader");
    xml.skip("template/filename|sheetname|hidden");
    xml.skip("custom|encoding");
    file.skip("nullisblank|usetempfiles|tempdirectory");
    file.skip("if_sheet_exists|stream_data|autosizecolums|password|protected_by|filename_field");
    if file.code("if_file_exists") == "reuse" {
        step.refuse_code(
            file.get("if_file_exists"),
            "a workbook is written whole, with one sheet",
        );
    }
    if !["", "a1"].contains(&xml.code("startingCell").as_str()) {
        step.refuse_code(xml.get("startingCell"), "start at A1");
    }
    let mut path = file_name::of(step, None);
    if path.to_lowercase().ends_with(".xls") {
        step.differs("writes an .xlsx file, where Kettle would write an .xls file");
        path.push('x');
    }
    let mut options = json!({"path": path});
    if !path.to_lowercase().ends_with(".xlsx") {
        options["format"] = "xlsx".into();
    }
    if file.text("sheetname").is_some() {
        options["sheet"] = step.in_yaml(file.get("sheetname")).into();
    }
    if !xml.is("header") {
        options["header"] = false.into();
    }
    step.write(|step| {
        let columns: Vec<_> = xml
            .all("fields/field")
            .into_iter()
            .map(|tag| {
                let (name, value) = step.field(tag.get("name"));
                tag.skip("type");
                if tag
                    .all("format|styleCell|titleStyleCell")
                    .into_iter()
                    .filter_map(|style| style.value())
                    .count()
                    > 0
                {
                    step.differs("writes its cells in the plain style of their types");
                }
                (
                    tag.text("title")
                        .map_or(name, |_| step.field_name(tag.get("title"))),
                    value.or_null(),
                )
            })
            .collect();
        if !columns.is_empty() {
            step.select(columns);
        }
        options
    });
}
