//! The memory that a batch takes. Its text may be views into buffers that it keeps alive, and
//! mostly does not use.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, MAX_INLINE_VIEW_LEN, RecordBatch, StringViewArray};
use arrow::buffer::Buffer;
use arrow::datatypes::{DataType, Field};

use crate::columns::batch_of;
use crate::error::Result;
use crate::texts::copied;
use crate::types::nesting::convert_leaves;

/// The size of a batch's own values, leaving out the rest of any buffer that it is a slice of.
pub fn bytes_of(batch: &RecordBatch) -> usize {
    size_with(batch, in_use)
}

/// A batch's size with all the text that it keeps alive.
pub fn bytes_kept_by(batch: &RecordBatch) -> usize {
    size_with(batch, kept_alive)
}

fn size_with(batch: &RecordBatch, text_bytes: fn(&StringViewArray) -> usize) -> usize {
    let columns = batch.columns().iter();
    let columns = columns.map(|column| 128 + column_bytes(column, text_bytes));
    size_of::<RecordBatch>() + columns.sum::<usize>()
}

fn column_bytes(column: &dyn Array, text_bytes: fn(&StringViewArray) -> usize) -> usize {
    let with_items = |offsets: &[i32], items: &dyn Array| {
        let first = offsets[0] as usize;
        let own = items.slice(first, offsets[offsets.len() - 1] as usize - first);
        size_of_val(offsets) + column_bytes(&own, text_bytes)
    };
    match (column.data_type(), column.as_string_view_opt()) {
        (_, Some(text)) if text.data_buffers().is_empty() => 16 * text.len(),
        (_, Some(text)) => 16 * text.len() + text_bytes(text),
        (DataType::List(_), _) => {
            let lists = column.as_list::<i32>();
            with_items(lists.offsets(), lists.values())
        }
        (DataType::Map(..), _) => with_items(column.as_map().offsets(), column.as_map().entries()),
        (DataType::Struct(_), _) => {
            let fields = column.as_struct().columns().iter();
            fields.map(|field| column_bytes(field, text_bytes)).sum()
        }
        (other, _) if let Some(width) = other.primitive_width() => width * column.len(),
        _ => (column.to_data().get_slice_memory_size())
            .unwrap_or_else(|_| column.get_buffer_memory_size()),
    }
}

/// The bytes of the texts that no view holds. Arrow's own count is not vectorised.
fn in_use(text: &StringViewArray) -> usize {
    let (views, _) = text.views().inner().typed_data::<u64>().as_chunks::<2>();
    let lengths = views.iter().map(|[head, _]| head & u64::from(u32::MAX));
    lengths
        .map(|length| {
            if length > MAX_INLINE_VIEW_LEN.into() {
                length
            } else {
                0
            }
        })
        .sum::<u64>() as usize
}

/// A buffer may itself be a slice. Those of a batch that was spilled are all slices of one.
fn kept_alive(text: &StringViewArray) -> usize {
    text.data_buffers().iter().map(Buffer::capacity).sum()
}

/// Copies the text of each column that keeps alive more than `slack` times what it uses, as a
/// filtered one may.
pub fn compact(batch: &RecordBatch, slack: usize) -> Result<RecordBatch> {
    let compacted = |values: &ArrayRef, _: &Field, _: &DataType| {
        let is_wasteful = |text: &&StringViewArray| {
            kept_alive(text) > 0 && kept_alive(text) > slack * in_use(text)
        };
        let wasteful = values.as_string_view_opt().filter(is_wasteful);
        Ok((
            wasteful.map_or(values.clone(), |text| Arc::new(copied(text))),
            Vec::new(),
        ))
    };
    let columns = batch.schema_ref().fields().iter().zip(batch.columns());
    let columns = columns.map(|(field, column)| {
        let may_waste = column.as_string_view_opt().is_some()
            || column.data_type().is_nested()
                && column_bytes(column, kept_alive) > column_bytes(column, in_use);
        match may_waste {
            true => Ok(convert_leaves(column, field, column.data_type(), &compacted)?.0),
            false => Ok(column.clone()),
        }
    });
    batch_of(
        batch.schema_ref(),
        columns.collect::<Result<_>>()?,
        batch.num_rows(),
    )
}
