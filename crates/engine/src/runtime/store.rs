//! Keeps batches that must wait: in memory up to a limit, and on disk beyond it.

use std::fs::File;
use std::os::unix::fs::FileExt;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU64, AtomicUsize};

use anabranch_core::memory::{bytes_kept_by, bytes_of, compact};
use anabranch_core::{AtPath, Error, Result};
use anabranch_storage::Scratch;
use arrow::array::RecordBatch;
use arrow::buffer::{Buffer, MutableBuffer};
use arrow::ipc::reader::StreamDecoder;
use arrow::ipc::writer::StreamWriter;
use parking_lot::Mutex;

/// Spilled batches share files of about this size. A file has no name, and goes when its last batch
/// has been read.
const SEGMENT_BYTES: u64 = 256 << 20;

pub struct Store {
    limit: usize,
    used: AtomicUsize,
    spilled: AtomicU64,
    scratch: Arc<Scratch>,
    /// The file being filled, and its length.
    segment: Mutex<Option<(Arc<File>, u64)>>,
}

/// A batch in the store.
pub struct Held {
    store: Arc<Store>,
    rows: usize,
    bytes: usize,
    place: Place,
}

enum Place {
    Memory(RecordBatch),
    Disk {
        file: Arc<File>,
        offset: u64,
        length: usize,
    },
}

impl Store {
    pub fn new(limit: usize, scratch: Arc<Scratch>) -> Self {
        Self {
            limit,
            used: AtomicUsize::new(0),
            spilled: AtomicU64::new(0),
            scratch,
            segment: Mutex::default(),
        }
    }

    pub fn limit(&self) -> usize {
        self.limit
    }

    pub fn spilled_bytes(&self) -> u64 {
        self.spilled.load(Relaxed)
    }

    pub fn hold(self: &Arc<Self>, batch: RecordBatch) -> Result<Held> {
        self.hold_briefly(batch, 0)
    }

    /// Holds a batch that will soon be read, if it fits in `room`. It is copied only if the text
    /// that it keeps alive does not.
    pub(crate) fn hold_briefly(
        self: &Arc<Self>,
        mut batch: RecordBatch,
        room: usize,
    ) -> Result<Held> {
        let mut bytes = bytes_kept_by(&batch);
        if bytes > room {
            batch = compact(&batch, 4)?;
            bytes = bytes_of(&batch);
        }
        // Batches that stay leave some memory free, or else each queue would go through the disk
        // once a sort has filled it.
        let limit = if bytes <= room {
            self.limit
        } else {
            self.limit - self.limit / 8
        };
        match self.used.fetch_update(Relaxed, Relaxed, |used| {
            Some(used + bytes).filter(|used| *used <= limit)
        }) {
            Ok(_) => Ok(Held {
                store: self.clone(),
                rows: batch.num_rows(),
                bytes,
                place: Place::Memory(batch),
            }),
            Err(_) => self.spill(batch),
        }
    }

    pub(crate) fn spill(self: &Arc<Self>, batch: RecordBatch) -> Result<Held> {
        let batch = compact(&batch, 1)?;
        let bytes = bytes_of(&batch);
        let mut writer =
            StreamWriter::try_new(Vec::with_capacity(bytes + 4096), batch.schema_ref())?;
        writer.write(&batch)?;
        let encoded = writer.into_inner()?;
        let (file, offset) = self.reserve(encoded.len() as u64)?;
        file.write_all_at(&encoded, offset)
            .at_path(self.scratch.path()?)?;
        self.spilled.fetch_add(encoded.len() as u64, Relaxed);
        Ok(Held {
            store: self.clone(),
            rows: batch.num_rows(),
            bytes,
            place: Place::Disk {
                file,
                offset,
                length: encoded.len(),
            },
        })
    }

    fn reserve(&self, length: u64) -> Result<(Arc<File>, u64)> {
        let mut segment = self.segment.lock();
        let (file, offset) = match segment.take() {
            Some((file, end)) if end < SEGMENT_BYTES => (file, end),
            _ => {
                let folder = self.scratch.path()?;
                (
                    Arc::new(tempfile::tempfile_in(&folder).at_path(&folder)?),
                    0,
                )
            }
        };
        *segment = Some((file.clone(), offset + length));
        Ok((file, offset))
    }
}

impl Held {
    pub fn rows(&self) -> usize {
        self.rows
    }

    pub fn bytes(&self) -> usize {
        self.bytes
    }

    pub fn batch(&self) -> Result<RecordBatch> {
        match &self.place {
            Place::Memory(batch) => Ok(batch.clone()),
            Place::Disk {
                file,
                offset,
                length,
            } => {
                let mut encoded = MutableBuffer::from_len_zeroed(*length);
                file.read_exact_at(&mut encoded, *offset)
                    .at_path(self.store.scratch.path()?)?;
                let batch = StreamDecoder::new().decode(&mut Buffer::from(encoded))?;
                batch.ok_or_else(|| Error::Bug("a spilled batch is incomplete".to_owned()))
            }
        }
    }

    pub fn into_batch(self) -> Result<RecordBatch> {
        self.batch()
    }
}

impl Drop for Held {
    fn drop(&mut self) {
        if let Place::Memory(_) = self.place {
            self.store.used.fetch_sub(self.bytes, Relaxed);
        }
    }
}

#[cfg(test)]
mod tests {
    use anabranch_core::memory::compact;
    use arrow::array::{ArrayRef, AsArray, StringViewArray};

    use super::*;

    #[test]
    fn text_lets_go_of_the_batch_that_it_was_spilled_with() {
        let texts = StringViewArray::from_iter(
            (0..10_000).map(|row| (row == 0).then_some("more than a view holds")),
        );
        let batch = RecordBatch::try_from_iter([("text", Arc::new(texts) as ArrayRef)]).unwrap();
        let read = Arc::new(Store::new(0, Arc::default()))
            .spill(batch.clone())
            .unwrap()
            .into_batch()
            .unwrap();
        let compacted = compact(&read, 4).unwrap();
        assert_eq!(compacted, batch);
        assert!(compacted.column(0).as_string_view().data_buffers()[0].capacity() < 100);
    }
}
