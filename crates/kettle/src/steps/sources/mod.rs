//! The steps that bring rows in.

mod csv;
mod dialect;
mod excel;
mod file_list;
mod get_file_names;
mod grid;
mod json;
mod parquet;
mod system_info;
mod table;
mod text;
mod variables;
mod xml;

use crate::step::translation::Translation;

pub(super) use system_info::NOW;

pub(super) const STEPS: &[Translation] = &[
    Translation::source("DataGrid", "rows", grid::data_grid),
    Translation::source("RowGenerator", "generate derive", grid::row_generator),
    Translation::source("CsvInput", "read derive", csv::translate).with_error_hop(),
    Translation::source(
        "TextFileInput TextFileInput2 OldTextFileInput",
        "read derive",
        text::translate,
    ),
    Translation::source("ExcelInput", "read", excel::translate),
    Translation::source(
        "JsonInput JsonNormalizeInput",
        "files derive explode",
        json::translate,
    ),
    Translation::source("getXMLData", "files derive explode", xml::translate),
    Translation::source("LoadFileInput", "files derive", xml::load_file),
    Translation::source(
        "ParquetFileInput ParquetInput",
        "read select",
        parquet::translate,
    ),
    Translation::source("CubeInput", "read", parquet::serialized),
    Translation::source(
        "DataSetInput",
        "read derive",
        super::data_sets::data_set_input,
    ),
    Translation::source("TableInput", "read query", table::translate),
    Translation::with_optional_input("GetVariable", "derive", variables::translate),
    Translation::with_optional_input("SystemInfo", "derive", system_info::translate),
    Translation::source("GetFileNames", "files select", get_file_names::translate),
];
