//! Works out a costly function of one column once for each value in a batch.
//!
//! A text from a dictionary or from a join repeats its view, and a short text is its view. So telling
//! the values apart reads no text.

use std::sync::Arc;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;

use anabranch_core::hashing::stir;
use anabranch_core::types::TEXT;
use arrow::array::{Array, ArrayRef, AsArray, RecordBatch, UInt32Array};
use arrow::compute::take;
use arrow::datatypes::{DataType, Date32Type, Schema, SchemaRef};
use datafusion::common::Result;
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::logical_expr::ColumnarValue;
use datafusion::physical_expr::expressions::Column;

use super::{Method, Node, Own, Reads, Tuned};

/// It pays if so many rows share each value.
const ROWS_PER_VALUE: usize = 3;
/// If hardly one of so many rows is a repeat, the others are not looked at.
const TRIAL_ROWS: usize = 512;
/// After a batch in which it has not paid, so many go without a try.
const UNTRIED_BATCHES: u32 = 15;
/// No view is this.
const NULL: u128 = u128::MAX;

/// Its operand is the column.
#[derive(Debug)]
struct Repeats {
    /// Over a batch of that column alone.
    function: Node,
    schema: SchemaRef,
    untried_batches: AtomicU32,
}

/// `part`, worked out in this way if that may pay.
pub(super) fn once_for_each_value(part: Tuned, input: &Schema) -> Result<Node> {
    let (Reads::One(column), false) = (part.reads, part.is_cheap) else {
        return Ok(part.node);
    };
    let data_type = part.node.data_type(input)?;
    let may_pay = match input.field(column.index()).data_type() {
        DataType::Date32 => data_type.is_string(),
        other => *other == TEXT,
    };
    if !may_pay || data_type.is_nested() {
        return Ok(part.node);
    }
    let function = part.node.transform_up(|inner| {
        Ok(match inner.is::<Column>() {
            true => Transformed::yes(Arc::new(Column::new(column.name(), 0)) as Node),
            false => Transformed::no(inner),
        })
    })?;
    let method = Repeats {
        function: function.data,
        schema: Arc::new(input.project(&[column.index()])?),
        untried_batches: AtomicU32::new(0),
    };
    Ok(Own::node(
        Arc::new(method),
        vec![Arc::new(column)],
        data_type,
    ))
}

impl Method for Repeats {
    fn evaluate(&self, batch: &RecordBatch, operands: &[Node]) -> Result<ColumnarValue> {
        let values = operands[0].evaluate(batch)?.into_array(batch.num_rows())?;
        let of = |values| {
            self.function
                .evaluate(&RecordBatch::try_new(self.schema.clone(), vec![values])?)
        };
        let untried = self
            .untried_batches
            .fetch_update(Relaxed, Relaxed, |left| left.checked_sub(1));
        if untried.is_ok() || values.len() < TRIAL_ROWS {
            return of(values);
        }
        let Some((firsts, numbers)) = numbered(&values) else {
            self.untried_batches.store(UNTRIED_BATCHES, Relaxed);
            return of(values);
        };
        let results = of(take(&values, &firsts, None)?)?.into_array(firsts.len())?;
        Ok(ColumnarValue::Array(take(&results, &numbers, None)?))
    }
}

/// The first row of each value, and each row's number among those. `None` if too few repeat.
fn numbered(values: &ArrayRef) -> Option<(UInt32Array, UInt32Array)> {
    let nulls = values.nulls();
    let or_null = |row: usize, key: u128| match nulls {
        Some(nulls) if nulls.is_null(row) => NULL,
        _ => key,
    };
    match values.as_string_view_opt() {
        Some(texts) => {
            let views = texts.views();
            by_keys(views.len(), |row| or_null(row, views[row]))
        }
        None => {
            let days = values.as_primitive::<Date32Type>().values();
            by_keys(days.len(), |row| or_null(row, (days[row] as u32).into()))
        }
    }
}

fn by_keys(rows: usize, key_of: impl Fn(usize) -> u128) -> Option<(UInt32Array, UInt32Array)> {
    // Each has a value's number plus one, or else zero.
    let mut slots = vec![0_u32; rows.next_power_of_two()];
    let mask = slots.len() - 1;
    let mut keys = Vec::new();
    let mut firsts = Vec::new();
    let mut numbers = vec![0; rows];
    for (row, number) in numbers.iter_mut().enumerate() {
        let key = key_of(row);
        let mut at = stir(key as u64 ^ (key >> 64) as u64) as usize & mask;
        while slots[at] != 0 && keys[slots[at] as usize - 1] != key {
            at = (at + 1) & mask;
        }
        if slots[at] == 0 {
            let are_unique = keys.len() == TRIAL_ROWS && row < TRIAL_ROWS + TRIAL_ROWS / 32;
            if are_unique || keys.len() > rows / ROWS_PER_VALUE {
                return None;
            }
            keys.push(key);
            firsts.push(row as u32);
            slots[at] = keys.len() as u32;
        }
        *number = slots[at] - 1;
    }
    Some((firsts.into(), numbers.into()))
}
