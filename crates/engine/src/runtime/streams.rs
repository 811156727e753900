//! The rows that pass from one stage to a later one.
//!
//! A stream joins one copy to one copy. Its rows are kept in order, in blocks, by the worker that
//! made them. Each task ends by writing an index of its blocks with their rows. Readers go by that,
//! so an empty stream costs nothing, and a block that is missing or cut short is found out.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use anabranch_core::memory::{bytes_of, compact};
use anabranch_core::{Error, Restart, Result};
use arrow::array::{ArrayRef, AsArray, RecordBatch, UInt64Array};
use arrow::datatypes::UInt64Type;
use async_trait::async_trait;
use futures::{StreamExt, TryStreamExt, stream};
use itertools::Itertools;
use parking_lot::Mutex;

use super::Batches;
use crate::plan::{Cut, Plan, TaskId};

/// A larger block saves little, and a smaller one is mostly overhead.
const BLOCK_BYTES: std::ops::RangeInclusive<usize> = 64 << 10..=4 << 20;
/// The blocks that a reader fetches ahead of its need.
const READ_AHEAD: usize = 2;
const INDEXES_AT_ONCE: usize = 16;

const INDEX: usize = 0;
const PREVIEW: usize = 1;
/// The group of the plan's first cut. The others follow it.
const FIRST_CUT: usize = 2;

/// Keeps a run's blocks on the workers, and fetches them.
#[async_trait]
pub trait Shuffle: Send + Sync {
    /// Keeps batches of one schema on this worker.
    fn put(&self, block: BlockId, batches: &[RecordBatch]) -> Result<()>;

    /// Frees the blocks of `group` that this worker keeps.
    fn discard(&self, group: usize);

    /// Fails with [`Restart::Lost`] if `worker` cannot supply the block.
    async fn get(&self, worker: usize, block: BlockId) -> Result<Vec<RecordBatch>>;
}

#[derive(Clone, Copy, Debug)]
pub struct BlockId {
    pub stream: StreamId,
    /// The block's place in the stream.
    pub number: usize,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct StreamId {
    /// The streams of one cut form a group.
    pub group: usize,
    pub sender: usize,
    pub receiver: usize,
}

impl StreamId {
    /// The rows that a preview has for the client.
    pub const PREVIEW: Self = Self {
        group: PREVIEW,
        sender: 0,
        receiver: 0,
    };

    /// `cut` is an index among the plan's.
    pub(super) fn new(plan: &Plan, cut: usize, sender: usize, receiver: usize) -> Self {
        let is_shared = plan.is_broadcast(&plan.stages.cuts[cut]);
        Self {
            group: FIRST_CUT + cut,
            sender,
            receiver: if is_shared { 0 } else { receiver },
        }
    }
}

/// The streams that one task reads and writes.
pub struct Streams {
    shuffle: Arc<dyn Shuffle>,
    block_bytes: usize,
    /// The blocks of each stream that has any.
    incoming: HashMap<StreamId, Vec<Block>>,
    /// For each block that has been written: its stream's three numbers, and its rows.
    index: Mutex<Vec<u64>>,
    pub bytes_written: AtomicU64,
}

#[derive(Clone, Copy)]
struct Block {
    id: BlockId,
    worker: usize,
    rows: u64,
}

/// The writing end of a stream.
pub struct StreamWriter {
    streams: Arc<Streams>,
    next: BlockId,
    batches: Vec<RecordBatch>,
    bytes: usize,
}

fn index_of(stage: usize) -> BlockId {
    BlockId {
        stream: StreamId {
            group: INDEX,
            sender: 0,
            receiver: 0,
        },
        number: stage,
    }
}

/// The most blocks that `task` is filling or has fetched at one time.
fn blocks_in_hand(plan: &Plan, task: TaskId) -> usize {
    let of_cut = |cut: &Cut| {
        let filled = plan
            .copies_in(cut.from, task)
            .map(|sender| plan.receivers(cut, sender).len());
        let fetched = plan
            .copies_in(cut.to, task)
            .map(|receiver| READ_AHEAD * plan.senders(cut, receiver).len());
        filled.chain(fetched).sum::<usize>()
    };
    plan.stages.cuts.iter().map(of_cut).sum()
}

impl Streams {
    /// The streams of `task`. Its blocks are so large that neither it nor their readers hold more
    /// than about `memory` bytes.
    pub async fn of(
        plan: &Plan,
        task: TaskId,
        shuffle: Arc<dyn Shuffle>,
        memory: usize,
    ) -> Result<Self> {
        let mut feeders = Vec::new();
        let mut concerned = vec![task];
        for (index, cut @ Cut { from, to, .. }) in plan.stages.cuts.iter().enumerate() {
            if plan.stages.stage(*to) < task.stage {
                shuffle.discard(FIRST_CUT + index);
            }
            let senders = plan
                .copies_in(*to, task)
                .flat_map(|receiver| plan.senders(cut, receiver));
            feeders.extend(senders.map(|sender| plan.task_of(*from, sender)));
            if !plan.copies_in(*from, task).is_empty() {
                concerned.extend(plan.tasks_of(*to));
            }
        }
        let blocks = concerned
            .into_iter()
            .unique()
            .map(|task| blocks_in_hand(plan, task))
            .fold(1, usize::max);
        let block_bytes = (memory / blocks).clamp(*BLOCK_BYTES.start(), *BLOCK_BYTES.end());
        Ok(Self {
            block_bytes,
            ..Self::written_by(feeders.into_iter().unique().collect(), shuffle).await?
        })
    }

    /// The streams that `tasks` have written.
    pub async fn written_by(tasks: Vec<TaskId>, shuffle: Arc<dyn Shuffle>) -> Result<Self> {
        let mut incoming: HashMap<StreamId, Vec<Block>> = HashMap::new();
        let fetch = async |TaskId { stage, worker }| {
            Ok::<_, Error>((worker, shuffle.get(worker, index_of(stage)).await?))
        };
        let indexes: Vec<_> = stream::iter(tasks)
            .map(fetch)
            .buffered(INDEXES_AT_ONCE)
            .try_collect()
            .await?;
        for (worker, index) in indexes {
            let [index] = index.as_slice() else {
                return Err(incomplete(worker));
            };
            for (&group, &sender, &receiver, &rows) in index
                .column(0)
                .as_primitive::<UInt64Type>()
                .values()
                .iter()
                .tuples()
            {
                let stream = StreamId {
                    group: group as usize,
                    sender: sender as usize,
                    receiver: receiver as usize,
                };
                let blocks = incoming.entry(stream).or_default();
                blocks.push(Block {
                    id: BlockId {
                        stream,
                        number: blocks.len(),
                    },
                    worker,
                    rows,
                });
            }
        }
        let (index, bytes_written) = Default::default();
        Ok(Self {
            shuffle,
            block_bytes: *BLOCK_BYTES.end(),
            incoming,
            index,
            bytes_written,
        })
    }

    /// The batches of `streams`, one after another.
    pub fn read(&self, streams: &[StreamId]) -> Batches {
        let blocks = streams
            .iter()
            .filter_map(|stream| self.incoming.get(stream))
            .flatten()
            .copied()
            .collect_vec();
        let shuffle = self.shuffle.clone();
        let fetched = stream::iter(blocks).map(move |Block { id, worker, rows }| {
            let shuffle = shuffle.clone();
            async move {
                let batches = shuffle.get(worker, id).await?;
                let is_whole = batches
                    .iter()
                    .map(|batch| batch.num_rows() as u64)
                    .sum::<u64>()
                    == rows;
                if is_whole {
                    Ok(stream::iter(batches).map(Ok))
                } else {
                    Err(incomplete(worker))
                }
            }
        });
        fetched.buffered(READ_AHEAD).try_flatten().boxed()
    }

    pub fn writer(self: &Arc<Self>, stream: StreamId) -> StreamWriter {
        StreamWriter {
            streams: self.clone(),
            next: BlockId { stream, number: 0 },
            batches: Vec::new(),
            bytes: 0,
        }
    }

    /// Makes what the task of this stage has written readable. Its writers must all have been
    /// closed.
    pub fn finish(&self, stage: usize) -> Result<()> {
        let index: ArrayRef = Arc::new(UInt64Array::from(std::mem::take(&mut *self.index.lock())));
        self.shuffle.put(
            index_of(stage),
            &[RecordBatch::try_from_iter([("index", index)])?],
        )
    }
}

fn incomplete(worker: usize) -> Error {
    Error::Restart(Restart::Lost {
        worker: Some(worker),
        cause: "a shuffle file does not have the rows that were written".to_owned(),
    })
}

impl StreamWriter {
    pub fn write(&mut self, batch: &RecordBatch) -> Result<()> {
        // All the text that a batch keeps alive would be written with it.
        let batch = compact(batch, 1)?;
        self.bytes += bytes_of(&batch);
        self.batches.push(batch);
        if self.bytes >= self.streams.block_bytes {
            self.flush()
        } else {
            Ok(())
        }
    }

    pub fn close(mut self) -> Result<()> {
        if self.batches.is_empty() {
            Ok(())
        } else {
            self.flush()
        }
    }

    fn flush(&mut self) -> Result<()> {
        let batches = std::mem::take(&mut self.batches);
        let StreamId {
            group,
            sender,
            receiver,
        } = self.next.stream;
        self.streams.shuffle.put(self.next, &batches)?;
        let rows = batches.iter().map(RecordBatch::num_rows).sum();
        self.streams
            .index
            .lock()
            .extend([group, sender, receiver, rows].map(|number| number as u64));
        self.streams
            .bytes_written
            .fetch_add(std::mem::take(&mut self.bytes) as u64, Relaxed);
        self.next.number += 1;
        Ok(())
    }
}
