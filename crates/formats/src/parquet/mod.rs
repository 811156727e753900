//! Parquet, which is read by row groups, unless `statistics` rule them out. `writer` gathers them,
//! and `encode` makes their bytes.

pub mod encode;
mod footer;
mod statistics;
mod writer;

use std::sync::Arc;

use anabranch_core::Result;
use anabranch_core::columns::{self, position};
use anabranch_core::types::canonical;
use anabranch_storage::Blob;
use arrow::datatypes::SchemaRef;
use itertools::Itertools;
use parquet::arrow::ProjectionMask;
use parquet::arrow::arrow_reader::{ArrowReaderMetadata, ParquetRecordBatchReaderBuilder};
use parquet::file::metadata::PageIndexPolicy;

use crate::files::InputFile;
use crate::files::compression::Compression;
use crate::files::part::Part;
use crate::format::columnar::{self, Batches, Container, Piece, Pieces, unreadable};
use crate::format::reader::Request;
use crate::format::{Family, Format};
use crate::types::Layout;

pub use footer::parquet_footer;
pub use statistics::rows_to_read;

pub const PARQUET: Format = Format {
    extensions: &["parquet", "pq"],
    family: Family::Typed,
    compressions: &[
        Compression::Snappy,
        Compression::None,
        Compression::Gzip,
        Compression::Zstd,
        Compression::Lz4,
    ],
    inspect: |files, options, _, _| {
        columnar::inspect(
            files,
            Container {
                format: PARQUET,
                describe,
                cut,
            },
            options,
        )
    },
    tables: None,
    write: Some(|outlet, writing, rows| Box::pin(writer::write(outlet, writing.compression, rows))),
    layout: Layout::Parquet,
};

struct Group {
    index: usize,
    rows_before: u64,
    rows: u64,
}

fn describe(file: &InputFile) -> Result<(SchemaRef, u64)> {
    let footer = footer_of(file)?;
    Ok((
        footer.schema().clone(),
        footer.metadata().file_metadata().num_rows().max(0) as u64,
    ))
}

fn cut(file: &Arc<InputFile>, part: &Part, request: &Request) -> Result<Pieces> {
    let footer = footer_of(file)?;
    let file = file.clone();
    let batch_rows = request.batch_rows;
    let roots = columns::names(&request.columns).filter_map(|name| position(footer.schema(), name));
    let mask = ProjectionMask::roots(footer.parquet_schema(), roots);
    let wanted =
        wanted_groups(&footer, request).map_err(|cause| unreadable(&file, PARQUET, cause))?;
    // Workers share out the rows that are left.
    let total = wanted.iter().map(|group| group.rows).sum();
    let mut end = 0;
    let is_mine = |group: &Group| {
        end += group.rows;
        part.has((end - group.rows).midpoint(end), total)
    };
    let groups = wanted.into_iter().filter(is_mine).collect_vec();
    Ok(Box::new(groups.into_iter().map(
        move |Group {
                  index: group,
                  rows_before,
                  ..
              }| {
            let file = file.clone();
            let footer = footer.clone();
            let mask = mask.clone();
            let batches = move || {
                let batches = row_group(file.open()?, footer, group, mask)?
                    .with_batch_size(batch_rows)
                    .build();
                let batches = batches.map_err(|cause| unreadable(&file, PARQUET, cause))?;
                Ok(Box::new(
                    batches
                        .map(move |batch| batch.map_err(|cause| unreadable(&file, PARQUET, cause))),
                ) as Batches)
            };
            Ok(Piece {
                rows_before,
                batches: Box::new(batches),
            })
        },
    )))
}

/// The row groups that may hold a row which meets the request's condition.
fn wanted_groups(footer: &ArrowReaderMetadata, request: &Request) -> Result<Vec<Group>> {
    // The bounds of a column say nothing of what it is converted to.
    let is_as_stored = |name: &&str| match (
        footer.schema().field_with_name(name),
        request.columns.field_with_name(name),
    ) {
        (Ok(stored), Ok(wanted)) => canonical(stored.data_type()) == *wanted.data_type(),
        _ => false,
    };
    let condition = request
        .condition
        .for_each_file()
        .over(&|name| Some(name).filter(is_as_stored));
    let selections = rows_to_read(footer, &request.columns, &condition, |_| false)?;
    let mut end = 0;
    let groups = footer
        .metadata()
        .row_groups()
        .iter()
        .enumerate()
        .map(|(index, group)| {
            let rows = group.num_rows().max(0) as u64;
            end += rows;
            Group {
                index,
                rows_before: end - rows,
                rows,
            }
        });
    Ok(groups
        .filter(|group| selections[group.index].selects_any())
        .collect())
}

fn footer_of(file: &InputFile) -> Result<ArrowReaderMetadata> {
    parquet_footer(&file.open()?, PageIndexPolicy::Skip)
        .map_err(|cause| unreadable(file, PARQUET, cause))
}

/// A reader of some `columns` of one row group.
pub fn row_group(
    mut file: Blob,
    footer: ArrowReaderMetadata,
    group: usize,
    columns: ProjectionMask,
) -> Result<ParquetRecordBatchReaderBuilder<Blob>> {
    let chunks = footer
        .metadata()
        .row_group(group)
        .columns()
        .iter()
        .enumerate();
    file.prefetch(
        chunks
            .filter(|(leaf, _)| columns.leaf_included(*leaf))
            .map(|(_, chunk)| {
                let start = chunk
                    .dictionary_page_offset()
                    .filter(|offset| *offset > 0)
                    .unwrap_or(chunk.data_page_offset())
                    .unsigned_abs();
                start..start.saturating_add(chunk.compressed_size().unsigned_abs())
            }),
    )?;
    let builder = ParquetRecordBatchReaderBuilder::new_with_metadata(file, footer);
    Ok(builder
        .with_row_groups(vec![group])
        .with_projection(columns))
}
