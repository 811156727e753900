//! Parquet, which is read by row groups (`decode`), unless `statistics` rule them out. `writer`
//! gathers them, and `encode` makes their bytes.

mod decode;
pub mod encode;
mod footer;
mod statistics;
mod writer;

use std::sync::Arc;

use anabranch_core::columns::{self, position};
use anabranch_core::sieve::{RowTest, Sieve};
use anabranch_core::types::canonical;
use anabranch_core::{Error, Result};
use anabranch_storage::Blob;
use arrow::datatypes::SchemaRef;
use itertools::Itertools;
use parquet::arrow::ProjectionMask;
use parquet::arrow::arrow_reader::{ArrowReaderMetadata, ParquetRecordBatchReaderBuilder};
use parquet::errors::ParquetError;
use parquet::file::metadata::PageIndexPolicy;

pub use self::decode::RowGroup;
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
    let roots = roots.sorted().dedup().collect_vec();
    // A value that does not convert must fail the run, and name its row, whatever a sieve drops.
    let may_sift = request.columns.fields().iter().all(|wanted| {
        let stored = position(footer.schema(), wanted.name()).map(|at| footer.schema().field(at));
        stored.is_none_or(|it| it.data_type() == wanted.data_type() && !it.data_type().is_nested())
    });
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
    let reading = Arc::new(Reading {
        file,
        footer,
        roots,
        may_sift,
        batch_rows,
    });
    Ok(Box::new(groups.into_iter().map(move |group| {
        let reading = reading.clone();
        Ok(Piece {
            rows_before: group.rows_before,
            batches: Box::new(move |sieve| reading.batches(group.index, sieve)),
        })
    })))
}

/// What the row groups of one file are read with.
struct Reading {
    file: Arc<InputFile>,
    footer: ArrowReaderMetadata,
    roots: Vec<usize>,
    may_sift: bool,
    batch_rows: usize,
}

impl Reading {
    fn batches(self: Arc<Self>, group: usize, sieve: &Sieve) -> Result<Batches> {
        let sieve = if self.may_sift { &sieve[..] } else { &[] };
        let open = || self.file.open();
        let batches = whole_row_group(
            open,
            &self.footer,
            group,
            &self.roots,
            self.batch_rows,
            sieve,
        )
        .map_err(|cause| self.failure(cause))?;
        Ok(Box::new(batches.map(move |batch| {
            batch.map_err(|cause| self.failure(cause))
        })))
    }

    /// An error of the store stays as it is, since it may be worth another run.
    fn failure(&self, cause: ParquetError) -> Error {
        match cause {
            ParquetError::External(cause) => cause
                .downcast()
                .map_or_else(|other| unreadable(&self.file, PARQUET, other), |ours| *ours),
            ParquetError::General(cause) => unreadable(&self.file, PARQUET, cause),
            other => unreadable(&self.file, PARQUET, other),
        }
    }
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

/// The top-level columns at `roots`, which ascend, of the rows in one row group that pass `sieve`.
pub fn whole_row_group(
    open: impl Fn() -> Result<Blob>,
    footer: &ArrowReaderMetadata,
    group: usize,
    roots: &[usize],
    batch_rows: usize,
    sieve: &[Arc<dyn RowTest>],
) -> Result<RowGroup, ParquetError> {
    let open = |columns: &ProjectionMask| {
        let file = open().and_then(|file| with_chunks(file, footer, group, columns));
        file.map_err(|error| ParquetError::External(Box::new(error)))
    };
    let mut batches = RowGroup::new(open, footer, group, roots, batch_rows)?;
    batches.sift(sieve);
    Ok(batches)
}

/// The library's reader of some `columns` of one row group.
pub fn row_group(
    file: Blob,
    footer: ArrowReaderMetadata,
    group: usize,
    columns: ProjectionMask,
) -> Result<ParquetRecordBatchReaderBuilder<Blob>> {
    let file = with_chunks(file, &footer, group, &columns)?;
    let builder = ParquetRecordBatchReaderBuilder::new_with_metadata(file, footer);
    Ok(builder
        .with_row_groups(vec![group])
        .with_projection(columns))
}

/// `file`, with the bytes of some `columns` of one row group at hand if it is an object.
fn with_chunks(
    mut file: Blob,
    footer: &ArrowReaderMetadata,
    group: usize,
    columns: &ProjectionMask,
) -> Result<Blob> {
    let chunks = footer.metadata().row_group(group).columns().iter();
    let wanted = chunks
        .enumerate()
        .filter(|(leaf, _)| columns.leaf_included(*leaf));
    file.prefetch(wanted.map(|(_, chunk)| {
        let start = chunk
            .dictionary_page_offset()
            .filter(|offset| *offset > 0)
            .unwrap_or(chunk.data_page_offset())
            .unsigned_abs();
        start..start.saturating_add(chunk.compressed_size().unsigned_abs())
    }))?;
    Ok(file)
}
