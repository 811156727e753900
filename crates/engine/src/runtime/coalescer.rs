//! Joins the slivers that many partitions or a narrow filter make of a batch, and copies no other
//! batch.

use anabranch_core::Result;
use anabranch_core::batches::concat;
use anabranch_core::memory::{bytes_kept_by, bytes_of, compact};
use arrow::array::RecordBatch;

/// A batch that is cut into more parts than this gives slivers.
pub(super) const PARTS_PER_BATCH: usize = 8;
/// So many bytes make a batch, however few its rows.
const BATCH_BYTES: usize = 512 << 10;
/// Each sliver keeps the text of its whole batch alive. Beyond so much, its own is copied.
const MAX_KEPT_BYTES: usize = 4 << 20;

#[derive(Default)]
pub(super) struct BatchCoalescer {
    batch_rows: usize,
    waiting: Vec<RecordBatch>,
    rows: usize,
    bytes: usize,
    kept_bytes: usize,
}

impl BatchCoalescer {
    pub fn new(batch_rows: usize) -> Self {
        Self {
            batch_rows,
            ..Self::default()
        }
    }

    /// Takes the next batch, and returns those that are ready, in order.
    pub fn add(&mut self, mut batch: RecordBatch) -> Result<Vec<RecordBatch>> {
        if batch.num_rows() >= self.batch_rows / PARTS_PER_BATCH {
            return Ok(self.take()?.into_iter().chain([batch]).collect());
        }
        if self.kept_bytes + bytes_kept_by(&batch) > MAX_KEPT_BYTES {
            batch = compact(&batch, 4)?;
        }
        self.rows += batch.num_rows();
        self.bytes += bytes_of(&batch);
        self.kept_bytes += bytes_kept_by(&batch);
        self.waiting.push(batch);
        let is_full = self.rows >= self.batch_rows / 2 || self.bytes >= BATCH_BYTES;
        Ok(if is_full {
            Vec::from_iter(self.take()?)
        } else {
            Vec::new()
        })
    }

    /// The rows that wait, as one batch.
    pub fn take(&mut self) -> Result<Option<RecordBatch>> {
        let Self { waiting, .. } = std::mem::replace(self, Self::new(self.batch_rows));
        waiting
            .first()
            .map(|first| concat(first.schema_ref(), &waiting))
            .transpose()
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use arrow::array::{ArrayRef, AsArray, StringViewArray};

    use super::*;

    #[test]
    fn slivers_keep_their_order_and_let_go_of_their_batches() {
        let mut coalescer = BatchCoalescer::new(8192);
        let text = |number: usize| format!("{number:01000}");
        for number in 0..100 {
            let texts: ArrayRef = Arc::new(StringViewArray::from_iter_values(std::iter::repeat_n(
                text(number),
                1000,
            )));
            let sliver = RecordBatch::try_from_iter([("text", texts)])
                .unwrap()
                .slice(7, 1);
            assert_eq!(coalescer.add(sliver).unwrap(), []);
        }
        let joined = coalescer.take().unwrap().unwrap();
        assert!(
            joined
                .column(0)
                .as_string_view()
                .iter()
                .flatten()
                .eq((0..100).map(text))
        );
        assert!(bytes_kept_by(&joined) < MAX_KEPT_BYTES + BATCH_BYTES);
    }
}
