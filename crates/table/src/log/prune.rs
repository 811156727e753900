//! Rules out the segments in which no row can meet a condition.
//!
//! The log's statistics are read as loosely as their writers may have meant them: a time floored to
//! a millisecond, a text cut short, a decimal rounded to a double, a NaN left out.

use std::collections::{HashMap, HashSet};
use std::ops::Range;
use std::sync::Arc;

use anabranch_core::Result;
use anabranch_core::condition::{Bounds, Condition, Test};
use anabranch_engine::exchange::{hash_rows, scale};
use arrow::array::{AsArray, StringArray, TimestampMicrosecondArray, new_null_array};
use arrow::compute::cast;
use arrow::datatypes::{DataType, Field, TimestampMicrosecondType};
use datafusion::common::ScalarValue;
use datafusion::logical_expr::Operator;
use itertools::Itertools;

use crate::log::Table;

/// Spark cuts texts to this many characters, and other writers to more.
const SHORTEST_CUT: usize = 32;
/// A double holds any decimal of this many digits.
const DOUBLE_DIGITS: u8 = 15;
/// A filter that allows more keys than this is likely to touch every shard.
const MAX_KEYS: usize = 10_000;

/// The positions of the table's segments that may hold a row which meets `condition`.
pub(crate) fn segments(table: &Table, condition: &Condition) -> Result<Vec<usize>> {
    let of = |column: &Field| bounds(table, column).map(Some);
    let may_match = condition.may_match(&table.schema, table.segments.len(), of)?;
    let mut hashes: HashMap<&[String], Option<Vec<u64>>> = HashMap::new();
    let mut kept = Vec::new();
    for index in may_match.into_iter().positions(|may_match| may_match) {
        if let Some((tag, (shard, shards))) = table.segments[index]
            .tag
            .as_ref()
            .and_then(|tag| Some((tag, tag.shard?)))
        {
            let hashes = hashes
                .entry(&tag.by)
                .or_insert_with(|| key_hashes(condition, &tag.by, table));
            if hashes.as_ref().is_some_and(|hashes| {
                hashes
                    .iter()
                    .all(|hash| scale(*hash, shards as usize) != shard)
            }) {
                continue;
            }
        }
        kept.push(index);
    }
    Ok(kept)
}

/// What the log says of `column` in each segment.
pub(crate) fn bounds(table: &Table, column: &Field) -> Result<Bounds> {
    let name = table.mapping.physical_name(column.name());
    let data_type = column.data_type();
    let is_partition = table.partition_columns().contains(column.name());
    let mut min = Vec::new();
    let mut max = Vec::new();
    let mut nulls = Vec::new();
    for segment in &table.segments {
        let value = segment.partition_value(name);
        let [least, mut greatest] = match data_type {
            DataType::Binary => [None, None],
            _ if is_partition => [value.map(str::to_owned), value.map(str::to_owned)],
            DataType::Float32 | DataType::Float64 if segment.may_hold_nan(name) => [None, None],
            DataType::Decimal128(digits, _) if *digits > DOUBLE_DIGITS && segment.tag.is_none() => {
                [None, None]
            }
            _ => segment.stats().bounds(name),
        };
        if let Some(text) = greatest
            .as_mut()
            .filter(|text| data_type.is_string() && text.len() >= SHORTEST_CUT)
        {
            text.push(char::MAX);
        }
        min.push(least);
        max.push(greatest);
        nulls.push(if is_partition {
            Some(value.map_or(segment.rows, |_| 0))
        } else {
            segment.nulls(name)
        });
    }
    let typed = |texts: Vec<Option<String>>| match data_type.is_null() || data_type.is_nested() {
        true => Ok(new_null_array(data_type, texts.len())),
        false => cast(&StringArray::from(texts), data_type),
    };
    let min = typed(min)?;
    let mut max = typed(max)?;
    if let Some(times) = max.as_primitive_opt::<TimestampMicrosecondType>() {
        let unfloored: TimestampMicrosecondArray = times.unary(|time| {
            if time % 1000 == 0 {
                time.saturating_add(999)
            } else {
                time
            }
        });
        max = Arc::new(unfloored.with_data_type(data_type.clone()));
    }
    let rows = table.segments.iter().map(|segment| segment.rows).collect();
    Ok(Bounds {
        lengths: vec![1; table.segments.len()],
        min,
        max,
        nulls: nulls.into(),
        rows,
    })
}

/// The hash of each key that `condition` allows, unless it leaves a column of the key open.
fn key_hashes(condition: &Condition, by: &[String], table: &Table) -> Option<Vec<u64>> {
    let column = |physical_name| {
        table
            .schema
            .field_with_name(table.mapping.logical_name(physical_name)?)
            .ok()
    };
    let columns = by
        .iter()
        .map(|name| allowed(condition, column(name)?))
        .collect::<Option<Vec<_>>>()?;
    let count = columns
        .iter()
        .try_fold(1_usize, |count, values| count.checked_mul(values.len()))?;
    if count == 0 || count > MAX_KEYS {
        return (count == 0).then(Vec::new);
    }
    let keys = columns
        .iter()
        .map(|values| values.iter().collect_vec())
        .multi_cartesian_product()
        .collect_vec();
    let arrays = (0..by.len())
        .map(|at| ScalarValue::iter_to_array(keys.iter().map(|key| key[at].clone())).ok());
    hash_rows(&arrays.collect::<Option<Vec<_>>>()?, 0).ok()
}

/// All values that `condition` allows in `column`, if it lists them.
fn allowed(condition: &Condition, column: &Field) -> Option<HashSet<ScalarValue>> {
    let value = match condition {
        Condition::All(parts) => {
            return parts
                .iter()
                .filter_map(|part| allowed(part, column))
                .min_by_key(HashSet::len);
        }
        Condition::Any(parts) => {
            return parts
                .iter()
                .map(|part| allowed(part, column))
                .collect::<Option<Vec<_>>>()
                .map(|sets| sets.into_iter().flatten().collect());
        }
        Condition::Column(name, _) if name != column.name() => return None,
        Condition::Column(_, Test::IsNull) => ScalarValue::try_from(column.data_type()),
        Condition::Column(_, Test::Compare(None, Operator::Eq, value)) => {
            value.cast_to(column.data_type())
        }
        Condition::Column(..) => return None,
    };
    Some(HashSet::from([value.ok()?]))
}

/// For each segment, the times that it may hold, or `None` if it holds only nulls.
pub(crate) fn time_ranges(table: &Table, column: &str) -> Result<Vec<Option<Range<i64>>>> {
    let bounds = bounds(table, table.schema.field_with_name(column)?)?;
    let min = crate::chunk::times(&bounds.min)?;
    let max = crate::chunk::times(&bounds.max)?;
    let ranges = min.iter().zip(&max).map(|(min, max)| {
        min.unwrap_or(i64::MIN)..max.map_or(i64::MAX, |max| max.saturating_add(1))
    });
    Ok(ranges
        .enumerate()
        .map(|(at, range)| (!bounds.is_empty(at)).then_some(range))
        .collect())
}
