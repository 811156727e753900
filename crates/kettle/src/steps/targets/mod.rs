//! The steps that write rows, and pass them on.

mod excel;
mod file_name;
mod json;
mod log;
mod table;
mod text;

use crate::step::translation::Translation;

pub(super) const STEPS: &[Translation] = &[
    Translation::new("TextFileOutput", "select write", text::translate),
    Translation::new(
        "TypeExitExcelWriterStep TypeExitExcelWriterTransform ExcelWriter",
        "select write",
        excel::translate,
    ),
    Translation::new("JsonOutput", "aggregate write", json::translate),
    Translation::new("TableOutput", "write", table::output),
    Translation::new("InsertUpdate", "aggregate write", table::insert_update),
    Translation::new("Update", "aggregate write", table::update),
    Translation::new("Delete", "aggregate write", table::delete),
    Translation::new("WriteToLog", "log", log::translate),
];
