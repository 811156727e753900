//! Rules out the segments, row groups and pages in which no row can meet a condition.
//!
//! Statistics are read as loosely as their writers may have meant them: a time floored to a millisecond, a text cut
//! short, a decimal rounded to a double, a NaN left out. Whatever is unknown rules nothing out.

use std::collections::{HashMap, HashSet};
use std::ops::Range;
use std::sync::Arc;

use anabranch_engine::connector::{Condition, Result, Test, hash_rows, scale};
use arrow::array::{
    Array, ArrayRef, AsArray, BooleanArray, Scalar, StringArray, TimestampMicrosecondArray, UInt64Array,
};
use arrow::compute::kernels::cmp;
use arrow::compute::{and_kleene, cast, or_kleene};
use arrow::datatypes::{DataType, Field, Float64Type, Schema, TimestampMicrosecondType};
use arrow::error::ArrowError;
use datafusion::common::ScalarValue;
use datafusion::logical_expr::Operator;
use itertools::Itertools;
use parquet::arrow::arrow_reader::statistics::StatisticsConverter;
use parquet::arrow::arrow_reader::{ArrowReaderMetadata, RowSelection, RowSelector};

use crate::log::Table;
use crate::segment::Segment;

/// Spark cuts texts to this many characters, and other writers to more.
const SHORTEST_CUT: usize = 32;
/// A double holds any decimal of this many digits.
const DOUBLE_DIGITS: u8 = 15;
/// A filter that allows more keys than this is likely to touch every shard.
const MAX_KEYS: usize = 10_000;

/// What is known of one column in each of some stretches that follow one another.
pub(crate) struct Bounds {
    /// The units, rows or segments, that each stretch counts for.
    lengths: Vec<usize>,
    /// Null where unknown, as are the next two.
    pub min: ArrayRef,
    pub max: ArrayRef,
    nulls: UInt64Array,
    rows: Vec<u64>,
}

/// The positions of the table's segments that may hold a row which meets `condition`.
pub(crate) fn segments(table: &Table, condition: &Condition) -> Result<Vec<usize>> {
    let of = |column: &Field| Bounds::of_segments(table, column).map(Some);
    let selection = select(condition, &table.schema, table.segments.len(), of)?;
    let is_selected = selection.iter().flat_map(|run| std::iter::repeat_n(!run.skip, run.row_count));
    let mut hashes: HashMap<&[String], Option<Vec<u64>>> = HashMap::new();
    let mut kept = Vec::new();
    for index in is_selected.positions(|is_selected| is_selected) {
        if let Some((tag, (shard, shards))) = table.segments[index].tag.as_ref().and_then(|tag| Some((tag, tag.shard?)))
        {
            let hashes = hashes.entry(&tag.by).or_insert_with(|| key_hashes(condition, &tag.by, &table.schema));
            if hashes.as_ref().is_some_and(|hashes| hashes.iter().all(|hash| scale(*hash, shards as usize) != shard)) {
                continue;
            }
        }
        kept.push(index);
    }
    Ok(kept)
}

/// The rows of a segment that may meet `condition`.
pub(crate) fn rows(
    segment: &Segment,
    footer: &ArrowReaderMetadata,
    schema: &Schema,
    condition: &Condition,
) -> Result<RowSelection> {
    let rows = footer.metadata().row_groups().iter().map(|group| group.num_rows().unsigned_abs() as usize).sum();
    select(condition, schema, rows, |column| {
        match column.data_type().is_floating() && segment.may_hold_nan(column.name()) {
            true => Ok(None),
            false => Bounds::of_file(footer, column),
        }
    })
}

fn select(
    condition: &Condition,
    schema: &Schema,
    total: usize,
    bounds_of: impl Fn(&Field) -> Result<Option<Bounds>>,
) -> Result<RowSelection> {
    let mut bounds = HashMap::new();
    for name in condition.columns().into_iter().unique() {
        if let Some((_, column)) = schema.column_with_name(name).filter(|(_, column)| !column.data_type().is_nested()) {
            bounds.extend(bounds_of(column)?.map(|found| (name, found)));
        }
    }
    Ok(evaluate(condition, &bounds, total))
}

fn evaluate(condition: &Condition, bounds: &HashMap<&str, Bounds>, total: usize) -> RowSelection {
    let whole = |run: fn(usize) -> RowSelector| RowSelection::from(vec![run(total)]);
    let each = |part| evaluate(part, bounds, total);
    match condition {
        Condition::All(parts) => parts.iter().map(each).fold(whole(RowSelector::select), |a, b| a.intersection(&b)),
        Condition::Any(parts) => parts.iter().map(each).fold(whole(RowSelector::skip), |a, b| a.union(&b)),
        Condition::Column(name, test) => {
            bounds.get(name.as_str()).map_or_else(|| whole(RowSelector::select), |known| known.select(test))
        }
    }
}

impl Bounds {
    pub fn of_segments(table: &Table, column: &Field) -> Result<Self> {
        let (name, data_type) = (column.name(), column.data_type());
        let is_partition = table.partition_columns().contains(name);
        let (mut min, mut max, mut nulls) = (Vec::new(), Vec::new(), Vec::new());
        for segment in &table.segments {
            let value = segment.partition_value(name);
            let [least, mut greatest] = match data_type {
                DataType::Binary => [None, None],
                _ if is_partition => [value.map(str::to_owned), value.map(str::to_owned)],
                DataType::Float32 | DataType::Float64 if segment.may_hold_nan(name) => [None, None],
                DataType::Decimal128(digits, _) if *digits > DOUBLE_DIGITS && segment.tag.is_none() => [None, None],
                _ => segment.stats().bounds(name),
            };
            if let Some(text) = greatest.as_mut().filter(|text| data_type.is_string() && text.len() >= SHORTEST_CUT) {
                text.push(char::MAX);
            }
            min.push(least);
            max.push(greatest);
            nulls.push(if is_partition {
                Some(value.map_or(segment.rows, |_| 0))
            } else {
                segment.stats().nulls(name)
            });
        }
        let (min, mut max) = (cast(&StringArray::from(min), data_type)?, cast(&StringArray::from(max), data_type)?);
        if let Some(times) = max.as_primitive_opt::<TimestampMicrosecondType>() {
            let unfloored: TimestampMicrosecondArray =
                times.unary(|time| if time % 1000 == 0 { time.saturating_add(999) } else { time });
            max = Arc::new(unfloored.with_data_type(data_type.clone()));
        }
        let rows = table.segments.iter().map(|segment| segment.rows).collect();
        Ok(Self { lengths: vec![1; table.segments.len()], min, max, nulls: nulls.into(), rows })
    }

    /// By page where the file has an index of those, and otherwise by row group.
    fn of_file(footer: &ArrowReaderMetadata, column: &Field) -> Result<Option<Self>> {
        if footer.schema().column_with_name(column.name()).is_none() {
            return Ok(None);
        }
        let stats = StatisticsConverter::try_new(column.name(), footer.schema(), footer.parquet_schema())?;
        let (stats, metadata) = (stats.with_missing_null_counts_as_zero(false), footer.metadata());
        let (Some(leaf), groups) = (stats.parquet_column_index(), metadata.row_groups()) else { return Ok(None) };
        let chunks = || groups.iter().map(|group| group.column(leaf));
        // Early writers compared bytes as signed numbers.
        if chunks().any(|chunk| chunk.statistics().is_some_and(|stats| stats.is_min_max_deprecated())) {
            return Ok(None);
        }
        let is_indexed = chunks().all(|chunk| chunk.column_index_offset().is_some());
        let (min, max, nulls, rows) = match metadata.column_index().zip(metadata.offset_index()).filter(|_| is_indexed)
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
        let Some(rows) = rows.filter(|rows| [min.len(), max.len(), nulls.len()] == [rows.len(); 3]) else {
            return Ok(None);
        };
        let (min, max, rows) =
            (cast(&min, column.data_type())?, cast(&max, column.data_type())?, rows.values().to_vec());
        Ok(Some(Self { lengths: rows.iter().map(|rows| *rows as usize).collect(), min, max, nulls, rows }))
    }

    /// Whether all values of a stretch are null.
    pub fn is_empty(&self, at: usize) -> bool {
        self.nulls.is_valid(at) && self.nulls.value(at) == self.rows[at]
    }

    fn select(&self, test: &Test) -> RowSelection {
        let compared = match test {
            Test::Compare(None, op, value) => may_compare(&self.min, &self.max, *op, value).ok(),
            Test::Compare(Some(function), op, value) => {
                let ends = function.apply(&self.min).zip(function.apply(&self.max));
                ends.and_then(|(min, max)| may_compare(&min, &max, *op, value).ok())
            }
            Test::IsNull | Test::IsNotNull => None,
        };
        let may_pass = |at: usize| match test {
            Test::IsNull => self.nulls.is_null(at) || self.nulls.value(at) > 0,
            _ => !self.is_empty(at) && compared.as_ref().is_none_or(|may| may.is_null(at) || may.value(at)),
        };
        let runs = self.lengths.iter().enumerate();
        runs.map(|(at, &row_count)| RowSelector { row_count, skip: !may_pass(at) }).collect()
    }
}

/// Whether something from `min` to `max` may compare so with `value`.
fn may_compare(min: &ArrayRef, max: &ArrayRef, op: Operator, value: &ScalarValue) -> Result<BooleanArray, ArrowError> {
    // Bounds do not tell the two zeros apart, and Arrow's comparisons do.
    let widened = |bound: &ArrayRef, zero: f64| -> Result<ArrayRef, ArrowError> {
        if !bound.data_type().is_floating() {
            return Ok(bound.clone());
        }
        let doubles = cast(bound, &DataType::Float64)?;
        Ok(Arc::new(doubles.as_primitive::<Float64Type>().unary::<_, Float64Type>(|x| if x == 0.0 { zero } else { x })))
    };
    let (min, max) = (widened(min, -0.0)?, widened(max, 0.0)?);
    let value = Scalar::new(cast(&value.to_array()?, min.data_type())?);
    match op {
        Operator::Eq => and_kleene(&cmp::lt_eq(&min, &value)?, &cmp::gt_eq(&max, &value)?),
        Operator::Lt => cmp::lt(&min, &value),
        Operator::LtEq => cmp::lt_eq(&min, &value),
        Operator::Gt => cmp::gt(&max, &value),
        Operator::GtEq => cmp::gt_eq(&max, &value),
        _ => or_kleene(&cmp::neq(&min, &value)?, &cmp::neq(&max, &value)?),
    }
}

/// The hash of each key that `condition` allows, unless it leaves a column of the key open.
fn key_hashes(condition: &Condition, by: &[String], schema: &Schema) -> Option<Vec<u64>> {
    let columns =
        by.iter().map(|name| allowed(condition, schema.field_with_name(name).ok()?)).collect::<Option<Vec<_>>>()?;
    let count = columns.iter().try_fold(1_usize, |count, values| count.checked_mul(values.len()))?;
    if count == 0 || count > MAX_KEYS {
        return (count == 0).then(Vec::new);
    }
    let keys = columns.iter().map(|values| values.iter().collect_vec()).multi_cartesian_product().collect_vec();
    let arrays = (0..by.len()).map(|at| ScalarValue::iter_to_array(keys.iter().map(|key| key[at].clone())).ok());
    hash_rows(&arrays.collect::<Option<Vec<_>>>()?, 0).ok()
}

/// All values that `condition` allows in `column`, if it lists them.
fn allowed(condition: &Condition, column: &Field) -> Option<HashSet<ScalarValue>> {
    let value = match condition {
        Condition::All(parts) => return parts.iter().filter_map(|part| allowed(part, column)).min_by_key(HashSet::len),
        Condition::Any(parts) => {
            return parts
                .iter()
                .map(|part| allowed(part, column))
                .collect::<Option<Vec<_>>>()
                .map(|sets| sets.into_iter().flatten().collect());
        }
        Condition::Column(name, _) if name != column.name() => return None,
        Condition::Column(_, Test::IsNull) => ScalarValue::try_from(column.data_type()),
        Condition::Column(_, Test::Compare(None, Operator::Eq, value)) => value.cast_to(column.data_type()),
        Condition::Column(..) => return None,
    };
    Some(HashSet::from([value.ok()?]))
}

/// For each segment, the times that it may hold, or `None` if it holds only nulls.
pub(crate) fn time_ranges(table: &Table, column: &str) -> Result<Vec<Option<Range<i64>>>> {
    let bounds = Bounds::of_segments(table, table.schema.field_with_name(column)?)?;
    let (min, max) = (crate::chunk::times(&bounds.min)?, crate::chunk::times(&bounds.max)?);
    let ranges = min
        .iter()
        .zip(&max)
        .map(|(min, max)| min.unwrap_or(i64::MIN)..max.map_or(i64::MAX, |max| max.saturating_add(1)));
    Ok(ranges.enumerate().map(|(at, range)| (!bounds.is_empty(at)).then_some(range)).collect())
}
