//! The memory that a batch takes. Its text may be views into buffers that it keeps alive, and
//! mostly does not use.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, RecordBatch, StringViewArray};
use arrow::buffer::Buffer;

use crate::columns::batch_of;
use crate::error::Result;

/// The size of a batch's own values, leaving out the rest of any buffer that it is a slice of.
pub fn bytes_of(batch: &RecordBatch) -> usize {
    size_with(batch, StringViewArray::total_buffer_bytes_used)
}

/// A batch's size with all the text that it keeps alive.
pub fn bytes_kept_by(batch: &RecordBatch) -> usize {
    size_with(batch, kept_alive)
}

fn size_with(batch: &RecordBatch, text_bytes: fn(&StringViewArray) -> usize) -> usize {
    let column_bytes = |column: &ArrayRef| match (
        column.as_string_view_opt(),
        column.data_type().primitive_width(),
    ) {
        (Some(text), _) if text.data_buffers().is_empty() => 16 * text.len(),
        (Some(text), _) => 16 * text.len() + text_bytes(text),
        (_, Some(width)) => width * column.len(),
        _ => column
            .to_data()
            .get_slice_memory_size()
            .unwrap_or_else(|_| column.get_buffer_memory_size()),
    };
    size_of::<RecordBatch>()
        + batch
            .columns()
            .iter()
            .map(|column| 128 + column_bytes(column))
            .sum::<usize>()
}

/// A buffer may itself be a slice. Those of a batch that was spilled are all slices of one.
fn kept_alive(text: &StringViewArray) -> usize {
    text.data_buffers().iter().map(Buffer::capacity).sum()
}

/// Copies the text of each column that keeps alive more than `slack` times what it uses, as a
/// filtered one may.
pub fn compact(batch: &RecordBatch, slack: usize) -> Result<RecordBatch> {
    let columns = batch.columns().iter().map(|column| {
        let Some(text) = column.as_string_view_opt() else {
            return column.clone();
        };
        if kept_alive(text) > 0 && kept_alive(text) > slack * text.total_buffer_bytes_used() {
            Arc::new(crate::texts::copied(text))
        } else {
            column.clone()
        }
    });
    batch_of(batch.schema_ref(), columns.collect(), batch.num_rows())
}
