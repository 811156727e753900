use std::io::Read;
use std::ops::RangeInclusive;
use std::path::Path;
use std::sync::Arc;

use anabranch_core::columns::{ORDINAL, arrow_type, assemble, schema_of};
use anabranch_core::types::field;
use anabranch_core::wording::counted;
use anabranch_core::{AtPath, Error, Result};
use anabranch_engine::operators::{Lane, Source};
use anabranch_engine::plan::{Edge, Planned, StepPlanner, Verb};
use anabranch_engine::runtime::{Share, SourceMetrics, Task};
use anabranch_formats::files::InputFile;
use anabranch_formats::files::name_filter::NameFilter;
use anabranch_formats::xml::declared_encoding;
use anabranch_pipeline::{ColumnType, Name};
use arrow::array::{ArrayRef, Int64Array, StringViewArray, TimestampMicrosecondArray, UInt64Array};
use arrow::datatypes::SchemaRef;
use chrono::{DateTime, Utc};
use encoding_rs::{Encoding, UTF_8};
use schemars::JsonSchema;
use serde::Deserialize;

const MAX_CONTENT_BYTES: u64 = 128 << 20;
const COLUMNS: [(&str, ColumnType); 5] = [
    ("path", ColumnType::Text),
    ("folder", ColumnType::Text),
    ("name", ColumnType::Text),
    ("bytes", ColumnType::BigInt),
    ("modified", ColumnType::TimestampTz),
];

/// Gives a row for each file that a `read` would take, with its path, folder, name, bytes and when
/// it was modified.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct Files {
    /// A file, a folder or a glob.
    path: Name,
    /// A regular expression that the whole name of a file must match.
    matching: Option<Name>,
    /// One that it must not match.
    excluding: Option<Name>,
    /// Whether a folder's own folders count too. Default: true.
    subfolders: Option<bool>,
    /// Whether to add the column `content`, with each file's text.
    #[serde(default)]
    content: bool,
    /// With `content`: the files' encoding, or `xml` for the one that each file declares. Default: UTF-8.
    encoding: Option<Name>,
}

impl Verb for Files {
    const NAME: &str = "files";
    const INPUTS: RangeInclusive<usize> = 0..=0;

    fn plan(self, step: &mut StepPlanner<'_, '_>, _: &[Edge]) -> Planned {
        let matching = self.matching.as_ref();
        let excluding = self.excluding.as_ref();
        let filter = NameFilter {
            path: &self.path,
            matching,
            excluding,
            subfolders: self.subfolders,
        };
        let listing = step.pinned("files", |step| step.list_files(&self.path));
        let files = filter
            .apply(listing.map_err(|error| error.into_diagnostic().at(self.path.span))?)?
            .files;
        let columns = COLUMNS
            .into_iter()
            .chain(self.content.then_some(("content", ColumnType::Text)));
        let schema = schema_of(columns.map(|(name, kind)| field(name, &arrow_type(kind))));
        let rows = files.len();
        let decoding = match &self.encoding {
            Some(label) if !self.content => {
                return Err(label.error("`encoding` goes with `content`"));
            }
            Some(label) if label.value == "xml" => Decoding::AsDeclared,
            Some(label) => Decoding::Given(anabranch_formats::encoding(label)?),
            None => Decoding::Given(UTF_8),
        };
        Ok(step
            .source(Listed(files, decoding), schema, 1, rows as u64)
            .into())
    }
}

struct Listed(Vec<Arc<InputFile>>, Decoding);

#[derive(Clone, Copy)]
enum Decoding {
    Given(&'static Encoding),
    AsDeclared,
}

impl Source for Listed {
    fn describe(&self) -> String {
        format!("list {}", counted(self.0.len() as u64, "file"))
    }

    fn scan(
        &self,
        _: &Task,
        columns: &SchemaRef,
        share: &Share,
        _: Arc<SourceMetrics>,
    ) -> Vec<Lane> {
        let lane = |copy: usize| -> Lane {
            let columns = columns.clone();
            let decoding = self.1;
            let files = self
                .0
                .clone()
                .into_iter()
                .zip(0..)
                .skip(copy)
                .step_by(share.of);
            Box::new(files.map(move |(file, place)| {
                assemble(&columns, 1, |column| {
                    value(&file, place, column.name(), decoding)
                })
            }))
        };
        share.copies.clone().map(lane).collect()
    }
}

fn value(file: &InputFile, place: u64, column: &str, decoding: Decoding) -> Result<ArrayRef> {
    let text = |text: &str| Arc::new(StringViewArray::from_iter_values([text]));
    let path: std::path::PathBuf = file.path.components().collect();
    let path = if anabranch_storage::is_object(&file.path) {
        &file.path
    } else {
        &path
    };
    Ok(match column {
        ORDINAL => Arc::new(UInt64Array::from_value(place, 1)),
        "path" => text(&path.to_string_lossy()),
        "folder" => text(&path.parent().unwrap_or(Path::new("")).to_string_lossy()),
        "name" => text(&path.file_name().unwrap_or_default().to_string_lossy()),
        "bytes" => Arc::new(Int64Array::from_value(file.stamp.bytes as i64, 1)),
        "modified" => {
            // An object has no such file, and so no time.
            let time = path.metadata().and_then(|found| found.modified()).ok();
            let micros = time.map(|time| DateTime::<Utc>::from(time).timestamp_micros());
            Arc::new(TimestampMicrosecondArray::from(vec![micros]).with_timezone("UTC"))
        }
        _ if file.stamp.bytes > MAX_CONTENT_BYTES => {
            return Err(Error::user(format!(
                "{} is larger than the 128 MiB that `content` may have",
                file.name
            )));
        }
        _ => {
            let encoding = match decoding {
                Decoding::Given(encoding) => encoding,
                Decoding::AsDeclared => declared_encoding(file)?.unwrap_or(UTF_8),
            };
            let mut bytes = Vec::new();
            file.open()?
                .take(MAX_CONTENT_BYTES)
                .read_to_end(&mut bytes)
                .at_path(&file.name)?;
            let (content, encoding, is_malformed) = encoding.decode(&bytes);
            if is_malformed {
                return Err(Error::user(format!(
                    "{} is not valid {}",
                    file.name,
                    encoding.name()
                )));
            }
            text(&content)
        }
    })
}
