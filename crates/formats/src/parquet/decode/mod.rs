//! Decodes a row group, and leaves out the rows that a sieve drops.
//!
//! Each test gets only its own columns, for the rows that earlier tests have kept. The other columns
//! come last, so a selective filter or join saves most of their decoding.
//!
//! Flat numbers, times and text in the usual encodings have a `column` reader of our own, which can
//! pick single rows and makes each value once. The library decodes all other columns.

mod column;
mod hybrid;
#[cfg(test)]
mod tests;
mod values;

use std::sync::Arc;

use anabranch_core::sieve::RowTest;
use anabranch_storage::Blob;
use arrow::array::{ArrayRef, RecordBatch, RecordBatchOptions, UInt32Array};
use arrow::compute::take;
use arrow::datatypes::SchemaRef;
use itertools::Itertools;
use parquet::arrow::ProjectionMask;
use parquet::arrow::arrow_reader::{
    ArrowReaderMetadata, ParquetRecordBatchReader, ParquetRecordBatchReaderBuilder,
};
use parquet::errors::{ParquetError, Result};

use self::column::{ColumnReader, kind_of};

/// A batch of wide rows has no more than about this many bytes in the file, uncompressed.
const BATCH_BYTES: usize = 4 << 20;
/// After a batch in which a sieve has kept most rows, so many batches go without it.
const UNSIFTED_BATCHES: usize = 7;

fn damaged() -> ParquetError {
    ParquetError::General("it is damaged".to_owned())
}

pub struct RowGroup {
    schema: SchemaRef,
    /// For each column, or `None` where the library decodes it.
    readers: Vec<Option<ColumnReader>>,
    library: Option<ParquetRecordBatchReader>,
    /// Each test, with the positions of its columns.
    tests: Vec<(Arc<dyn RowTest>, Vec<usize>)>,
    unsifted_batches: usize,
    batch_rows: usize,
    rows_left: usize,
}

/// A batch whose columns are decoded as they are asked for.
struct Sifted {
    rows: usize,
    /// The rows that every test so far has kept, or `None` for all.
    kept: Option<UInt32Array>,
    columns: Vec<Option<ArrayRef>>,
}

impl RowGroup {
    /// The top-level columns at `roots`, which ascend.
    pub(super) fn new(
        mut open: impl FnMut(&ProjectionMask) -> Result<Blob>,
        footer: &ArrowReaderMetadata,
        group: usize,
        roots: &[usize],
        most_rows: usize,
    ) -> Result<Self> {
        let stored = footer.parquet_schema();
        let metadata = footer.metadata().row_group(group);
        let rows = usize::try_from(metadata.num_rows()).map_err(|_| damaged())?;
        let mut chunks = vec![Vec::new(); footer.schema().fields().len()];
        for (leaf, chunk) in metadata.columns().iter().enumerate() {
            chunks[stored.get_column_root_idx(leaf)].push(chunk);
        }
        let sizes = roots.iter().flat_map(|&root| &chunks[root]);
        let bytes = sizes.fold(0_usize, |sum, chunk| {
            sum.saturating_add(chunk.uncompressed_size().max(0) as usize)
        });
        let batch_rows = (BATCH_BYTES / (bytes / rows.max(1)).max(1)).clamp(1, most_rows);

        let kinds = roots.iter().map(|&root| match chunks[root][..] {
            [chunk] if chunk.num_values() == metadata.num_rows() => {
                kind_of(chunk, footer.schema().field(root).data_type())
            }
            _ => None,
        });
        let kinds = kinds.collect_vec();
        let mask_of = |is_ours: bool| {
            let some = roots.iter().zip(&kinds);
            let some = some.filter(|(_, kind)| kind.is_some() == is_ours);
            ProjectionMask::roots(stored, some.map(|(root, _)| *root))
        };
        let file = Arc::new(open(&mask_of(true))?);
        let readers = roots.iter().zip(&kinds).map(|(&root, kind)| {
            let data_type = footer.schema().field(root).data_type();
            let reader = |kind| ColumnReader::new(file.clone(), chunks[root][0], kind, data_type);
            kind.map(reader).transpose()
        });
        let library = kinds.iter().any(Option::is_none).then(|| {
            let mask = mask_of(false);
            ParquetRecordBatchReaderBuilder::new_with_metadata(open(&mask)?, footer.clone())
                .with_row_groups(vec![group])
                .with_projection(mask)
                .with_batch_size(batch_rows)
                .build()
        });
        Ok(Self {
            schema: Arc::new(footer.schema().project(roots)?),
            readers: readers.try_collect()?,
            library: library.transpose()?,
            tests: Vec::new(),
            unsifted_batches: 0,
            batch_rows,
            rows_left: rows,
        })
    }

    /// Uses the tests of `sieve` up to the first whose column the file lacks.
    pub(super) fn sift(&mut self, sieve: &[Arc<dyn RowTest>]) {
        let placed = sieve.iter().map_while(|test| {
            let positions = test
                .columns()
                .iter()
                .map(|it| self.schema.index_of(it).ok());
            Some((test.clone(), positions.collect::<Option<_>>()?))
        });
        self.tests = placed.collect();
    }

    fn next_batch(&mut self, rows: usize) -> Result<RecordBatch> {
        let mut batch = Sifted {
            rows,
            kept: None,
            columns: vec![None; self.readers.len()],
        };
        if let Some(library) = &mut self.library {
            let decoded = library.next().transpose()?;
            let decoded = decoded
                .filter(|it| it.num_rows() == rows)
                .ok_or_else(damaged)?;
            let positions = self.readers.iter().positions(Option::is_none);
            for (at, values) in positions.zip(decoded.columns()) {
                batch.columns[at] = Some(values.clone());
            }
        }
        match self.unsifted_batches.checked_sub(1) {
            Some(left) => self.unsifted_batches = left,
            None => self.apply_tests(&mut batch)?,
        }
        let columns = (0..self.readers.len()).map(|at| batch.column(at, &mut self.readers));
        let columns = columns.try_collect()?;
        let options = RecordBatchOptions::new().with_row_count(Some(batch.kept_rows()));
        let schema = self.schema.clone();
        Ok(RecordBatch::try_new_with_options(
            schema, columns, &options,
        )?)
    }

    fn apply_tests(&mut self, batch: &mut Sifted) -> Result<()> {
        for (test, positions) in self.tests.iter().filter(|(test, _)| test.is_ready()) {
            let columns = positions
                .iter()
                .map(|&at| batch.column(at, &mut self.readers));
            let Some(passes) = test.apply(columns.try_collect()?) else {
                break;
            };
            let count = passes.count_set_bits();
            if count < passes.len() {
                let mut rows = Vec::with_capacity(count);
                rows.extend(passes.set_indices_u32());
                batch.keep(rows.into())?;
            }
            if count == 0 {
                break;
            }
        }
        if 2 * batch.kept_rows() > batch.rows {
            self.unsifted_batches = UNSIFTED_BATCHES;
        }
        Ok(())
    }
}

impl Iterator for RowGroup {
    type Item = Result<RecordBatch>;

    /// A batch may be left with no rows.
    fn next(&mut self) -> Option<Self::Item> {
        let rows = self.rows_left.min(self.batch_rows);
        self.rows_left -= rows;
        (rows > 0).then(|| self.next_batch(rows))
    }
}

impl Sifted {
    fn kept_rows(&self) -> usize {
        self.kept.as_ref().map_or(self.rows, UInt32Array::len)
    }

    fn column(&mut self, at: usize, readers: &mut [Option<ColumnReader>]) -> Result<ArrayRef> {
        if let (None, Some(reader)) = (&self.columns[at], &mut readers[at]) {
            let kept = self.kept.as_ref().map(|kept| &kept.values()[..]);
            self.columns[at] = Some(reader.read(self.rows, kept)?);
        }
        self.columns[at].clone().ok_or_else(damaged)
    }

    /// Keeps these `rows` among those that were kept so far.
    fn keep(&mut self, rows: UInt32Array) -> Result<()> {
        for values in self.columns.iter_mut().flatten() {
            *values = take(values, &rows, None)?;
        }
        self.kept = Some(match &self.kept {
            Some(kept) => rows.unary(|at| kept.values()[at as usize]),
            None => rows,
        });
        Ok(())
    }
}
