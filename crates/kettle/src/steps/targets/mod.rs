//! The steps that write rows, and pass them on.

mod excel;
mod file_name;
mod json;
mod log;
mod parquet;
mod row_by_row;
mod table;
mod text;

use crate::step::translation::Translation;

pub(super) use table::assignment;

pub(super) const STEPS: &[Translation] = &[
    Translation::new("TextFileOutput", "select write", text::translate),
    Translation::new(
        "TypeExitExcelWriterStep TypeExitExcelWriterTransform ExcelWriter ExcelOutput",
        "select write",
        excel::translate,
    ),
    Translation::new("JsonOutput", "aggregate write", json::translate),
    Translation::new("TableOutput", "write", table::output).with_error_hop(),
    Translation::new("InsertUpdate", "aggregate write", table::insert_update).with_error_hop(),
    Translation::new("Update", "aggregate write", table::update).with_error_hop(),
    Translation::new("Delete", "aggregate write", table::delete).with_error_hop(),
    Translation::new("SynchronizeAfterMerge", "write", row_by_row::synchronize).with_error_hop(),
    Translation::new(
        "PGBulkLoader OraBulkLoader MySQLBulkLoader",
        "write",
        table::bulk_load,
    ),
    Translation::new(
        "ParquetFileOutput ParquetOutput",
        "select write",
        parquet::translate,
    ),
    Translation::new("CubeOutput", "write", parquet::serialized),
    Translation::new("WriteToLog", "log", log::translate),
];
