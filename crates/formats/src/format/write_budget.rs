//! What the writers of a run share, so that sixteen need little more memory than one.
//!
//! A writer gathers its rows into blocks, such as row groups, and has them encoded on all threads.
//! Together they gather a whole block for every two lanes, and they take turns to have one encoded.

use std::sync::Arc;

use anabranch_core::batches::in_parallel;
use anabranch_core::{Error, Result};
use futures::{Stream, TryStreamExt};
use tokio::sync::Semaphore;

/// A block keeps at least this fraction of its size, since tiny ones make large files that are slow
/// to read.
const LEAST_SHARE: usize = 16;

pub struct WriteBudget {
    count: usize,
    lanes: usize,
    /// A block has a turn from when it is full until its writer takes what it has become.
    turns: Arc<Semaphore>,
}

impl WriteBudget {
    pub fn new(count: usize, lanes: usize) -> Self {
        Self {
            count: count.max(1),
            lanes,
            turns: Arc::new(Semaphore::new(lanes + 1)),
        }
    }

    /// The most blocks that are being encoded at once. One more than the lanes leaves none idle
    /// while a block is written.
    pub fn width(&self) -> usize {
        self.lanes + 1
    }

    /// The bytes of a block that would have `alone` if its writer were the only one.
    pub fn share_of(&self, alone: usize) -> usize {
        (alone * self.lanes.div_ceil(2) / self.count).clamp(alone / LEAST_SHARE, alone)
    }

    /// Encodes `blocks` on any of the run's threads, and gives the results in order.
    pub fn encode<T: Send + 'static, U: Send + 'static>(
        &self,
        blocks: impl Stream<Item = Result<T>> + Send,
        encode: impl Fn(T) -> Result<U> + Send + Sync + 'static,
    ) -> impl Stream<Item = Result<U>> + Send {
        let admitted = blocks.and_then(|block| async {
            Ok((
                block,
                self.turns
                    .clone()
                    .acquire_owned()
                    .await
                    .map_err(|closed| Error::Bug(closed.to_string()))?,
            ))
        });
        in_parallel(admitted, self.width(), move |(block, turn)| {
            Ok((encode(block)?, turn))
        })
        .map_ok(|(done, _)| done)
    }
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

    use futures::{StreamExt, future, stream};

    use super::*;

    #[tokio::test]
    async fn writers_take_turns_and_keep_their_order() {
        let writers = WriteBudget::new(16, 2);
        let encoded = Arc::new(AtomicUsize::new(0));
        let write = async |_| {
            let counter = encoded.clone();
            let blocks = writers.encode(stream::iter(0..50).map(Ok), move |block| {
                assert!(
                    counter.fetch_add(1, Relaxed) < 3,
                    "too many blocks wait to be written"
                );
                Ok(block)
            });
            let written = blocks
                .inspect(|_| _ = encoded.fetch_sub(1, Relaxed))
                .try_collect::<Vec<_>>()
                .await;
            assert_eq!(written.unwrap(), Vec::from_iter(0..50));
        };
        future::join_all((0..16).map(write)).await;
    }

    #[test]
    fn blocks_shrink_once_there_are_many_writers() {
        assert_eq!(
            [0, 1, 2, 4, 16, 1000].map(|count| WriteBudget::new(count, 4).share_of(64)),
            [64, 64, 64, 32, 8, 4]
        );
    }
}
