//! Finds the rows that a Parquet file's statistics leave to be read.

use anabranch_core::Result;
use anabranch_core::condition::{Bounds, Condition};
use anabranch_core::types::may_fit;
use arrow::array::Array;
use arrow::compute::cast;
use arrow::datatypes::{Field, Schema};
use itertools::Itertools;
use parquet::arrow::arrow_reader::statistics::StatisticsConverter;
use parquet::arrow::arrow_reader::{ArrowReaderMetadata, RowSelection};
use parquet::file::statistics::Statistics;

/// For each row group, the rows that may meet `condition`, which is about the columns of `schema`.
///
/// Writers leave NaN out of their bounds, so those of floats count only for a column that
/// `lacks_nan`.
pub fn rows_to_read(
    footer: &ArrowReaderMetadata,
    schema: &Schema,
    condition: &Condition,
    lacks_nan: impl Fn(&str) -> bool,
) -> Result<Vec<RowSelection>> {
    let sizes = footer
        .metadata()
        .row_groups()
        .iter()
        .map(|group| group.num_rows().max(0) as usize);
    let mut rows = condition.select(schema, sizes.clone().sum(), |column| {
        if column.data_type().is_floating() && !lacks_nan(column.name()) {
            Ok(None)
        } else {
            bounds(footer, column)
        }
    })?;
    Ok(sizes.map(|size| rows.split_off(size)).collect())
}

/// By page where the footer has an index of those, and otherwise by row group.
fn bounds(footer: &ArrowReaderMetadata, column: &Field) -> Result<Option<Bounds>> {
    let stored = footer
        .schema()
        .field_with_name(column.name())
        .map(Field::data_type);
    if !stored.is_ok_and(|stored| {
        !stored.is_nested() && !stored.is_null() && may_fit(stored, column.data_type())
    }) {
        return Ok(None);
    }
    let stats =
        StatisticsConverter::try_new(column.name(), footer.schema(), footer.parquet_schema())?;
    let stats = stats.with_missing_null_counts_as_zero(false);
    let metadata = footer.metadata();
    let (Some(leaf), groups) = (stats.parquet_column_index(), metadata.row_groups()) else {
        return Ok(None);
    };
    let chunks = || groups.iter().map(|group| group.column(leaf));
    // Early writers compared bytes as signed numbers. A chunk of nulls has no bounds, and is taken
    // for one of theirs.
    let is_early =
        |stats: &Statistics| stats.is_min_max_deprecated() && stats.min_bytes_opt().is_some();
    if chunks().any(|chunk| chunk.statistics().is_some_and(is_early)) {
        return Ok(None);
    }
    let is_indexed = chunks().all(|chunk| chunk.column_index_offset().is_some());
    let (min, max, nulls, rows) = match metadata
        .column_index()
        .zip(metadata.offset_index())
        .filter(|_| is_indexed)
    {
        Some((values, offsets)) => {
            let all = (0..groups.len()).collect_vec();
            (
                stats.data_page_mins(values, offsets, &all)?,
                stats.data_page_maxes(values, offsets, &all)?,
                stats.data_page_null_counts(values, offsets, &all)?,
                stats.data_page_row_counts(offsets, groups, &all)?,
            )
        }
        None => (
            stats.row_group_mins(groups)?,
            stats.row_group_maxes(groups)?,
            stats.row_group_null_counts(groups)?,
            stats.row_group_row_counts(groups)?,
        ),
    };
    let Some(rows) = rows.filter(|rows| [min.len(), max.len(), nulls.len()] == [rows.len(); 3])
    else {
        return Ok(None);
    };
    let min = cast(&min, column.data_type())?;
    let max = cast(&max, column.data_type())?;
    let rows = rows.values().to_vec();
    Ok(Some(Bounds {
        lengths: rows.iter().map(|rows| *rows as usize).collect(),
        min,
        max,
        nulls,
        rows,
    }))
}
