//! The steps that write Parquet, or whose own format Parquet replaces.

use serde_json::json;

use crate::step::Step;
use crate::steps::targets::file_name::strftime;

pub(super) fn translate(step: &mut Step<'_>) {
    let xml = step.xml;
    step.begin();
    xml.skip(
        "data_page_size|dictionary_page_size|row_group_size|version|filename_create_parent_folders|filename_split_size|\
        overrideOutput|parquetVersion|rowGroupSize|dataPageSize|dictPageSize|enableDictionary|dateTimeFormat",
    );
    let mut path = step.path_in(xml.get("filename_base|filename"));
    let own_mask = xml.text_if("filename_include_datetime", "filename_datetime_format");
    let masks = [
        xml.is("filename_include_date").then_some("yyyyMMdd"),
        xml.is("filename_include_time").then_some("HHmmss"),
        own_mask,
    ];
    for mask in masks.into_iter().flatten() {
        match strftime(mask) {
            Some(format) => path += &format!("-${{run_start:{format}}}"),
            None => step.refuse_code(
                xml.get("filename_datetime_format"),
                "write it as `${run_start:%Y%m%d}`",
            ),
        }
    }
    path.extend(xml.is("filename_include_copy").then_some("-00"));
    if xml.is("filename_include_split") {
        step.differs("writes all rows to its first file");
        path += "-0001";
    }
    path += &format!(
        ".{}",
        xml.text("filename_ext|extension").unwrap_or("parquet")
    );
    let codec = xml.code("compression_codec|compression");
    let compression = match codec.as_str() {
        "" | "uncompressed" | "none" => "none",
        "gzip" => "gzip",
        "zstd" => "zstd",
        _ => "snappy",
    };
    if step.file.is_hop() && compression != "none" {
        path += &format!(
            ".{}",
            if compression == "gzip" {
                "gz"
            } else {
                compression
            }
        );
    }
    step.write(|step| {
        let columns = xml.all("fields/field").into_iter().map(|tag| {
            tag.skip("type|nullable|scale");
            let (name, value) = step.field(tag.get("source_field|name"));
            (
                tag.text("target_field|path").map_or(name, str::to_owned),
                value.or_null(),
            )
        });
        let columns: Vec<_> = columns.collect();
        if !columns.is_empty() {
            step.select(columns);
        }
        json!({"path": path, "format": "parquet", "compression": compression})
    });
}

/// CubeOutput, whose file only CubeInput reads.
pub(super) fn serialized(step: &mut Step<'_>) {
    let xml = step.xml;
    xml.skip("file/do_not_open_newfile_init|filename_create_parent_folders");
    step.begin();
    step.differs("writes Parquet, which an imported CubeInput reads and Kettle's does not");
    let path = step.path_in(xml.get("file/name"));
    step.write(|_| json!({"path": path, "format": "parquet"}));
}
