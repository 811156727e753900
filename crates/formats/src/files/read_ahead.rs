//! Asks a store for the next objects while earlier ones are read, so that their waits overlap.

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::Arc;

use anabranch_core::Result;
use anabranch_storage::Prefetch;

use super::InputFile;

const MAX_REQUESTS: usize = 64;
const MAX_BYTES: u64 = 32 << 20;
/// With fewer files, the waits cost less than the bytes that might go unused.
const MIN_FILES: usize = 8;
/// Enough for the footer of most Parquet files.
const TAIL_BYTES: u64 = 64 << 10;
const SMALL_BYTES: u64 = 4 << 20;

/// Which bytes of each object are fetched.
#[derive(Clone, Copy)]
pub enum Ahead {
    /// The last bytes, where a footer is.
    Tail,
    /// All of an object that is no longer than such a tail, and nothing of a larger one.
    Tiny,
    /// All of a small object, and nothing of a larger one.
    Small,
    SmallOrTail,
}

/// Gives the files in their order. An object's bytes are then on their way, or have come.
pub struct ReadAhead {
    waiting: std::vec::IntoIter<Arc<InputFile>>,
    /// Each with the bytes that were asked for.
    started: VecDeque<(Arc<InputFile>, u64)>,
    bytes: u64,
    ahead: Option<Ahead>,
}

impl ReadAhead {
    pub fn new(files: Vec<Arc<InputFile>>, ahead: Ahead) -> Self {
        Self {
            ahead: (files.len() >= MIN_FILES).then_some(ahead),
            waiting: files.into_iter(),
            started: VecDeque::new(),
            bytes: 0,
        }
    }

    fn range_of(&self, file: &InputFile) -> Range<u64> {
        let length = file.stamp.bytes;
        match self.ahead.filter(|_| file.is_plain_object()) {
            Some(Ahead::Small | Ahead::SmallOrTail) if length <= SMALL_BYTES => 0..length,
            Some(Ahead::Tiny) if length <= TAIL_BYTES => 0..length,
            Some(Ahead::Tail | Ahead::SmallOrTail) => length.saturating_sub(TAIL_BYTES)..length,
            _ => 0..0,
        }
    }

    fn fill(&mut self) -> Result<()> {
        while self.started.len() < MAX_REQUESTS
            && self.bytes < MAX_BYTES
            && let Some(mut file) = self.waiting.next()
        {
            let range = self.range_of(&file);
            let bytes = range.end - range.start;
            if bytes > 0 {
                let prefetch = Prefetch::start(&file.path, &file.stamp, range)?;
                Arc::make_mut(&mut file).prefetch = prefetch.map(Arc::new);
            }
            self.bytes += bytes;
            self.started.push_back((file, bytes));
        }
        Ok(())
    }
}

impl Iterator for ReadAhead {
    type Item = Result<Arc<InputFile>>;

    fn next(&mut self) -> Option<Self::Item> {
        if let Err(error) = self.fill() {
            return Some(Err(error));
        }
        let (file, bytes) = self.started.pop_front()?;
        self.bytes -= bytes;
        Some(Ok(file))
    }
}
