//! The receiving side of a task.

use std::sync::Arc;

use anabranch_core::Result;
use anabranch_core::columns::ORDINAL;
use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;
use futures::stream::{self, BoxStream};
use futures::{StreamExt, TryStreamExt};

use super::metrics::Counter;
use super::queues::Inlet;
use super::{HeldRows, StreamId, Streams};
use crate::operators::merge::merge_by_ordinal;

pub type Batches = BoxStream<'static, Result<RecordBatch>>;

/// One input of one copy. Dropping it discards the rest of the rows, and holds up no other branch.
pub struct Input {
    feed: Feed,
    schema: SchemaRef,
    counter: Arc<Counter>,
}

/// Where the rows of each sender come from.
pub(super) enum Feed {
    Queues(Arc<Inlet>),
    Streams(Arc<Streams>, Vec<StreamId>),
    Held(HeldRows),
}

impl Input {
    pub(super) fn new(feed: Feed, schema: SchemaRef, counter: Arc<Counter>) -> Self {
        Self {
            feed,
            schema,
            counter,
        }
    }

    /// Exactly the columns that the operator demanded.
    pub fn schema(&self) -> &SchemaRef {
        &self.schema
    }

    /// The batches as they arrive. None is empty.
    pub fn batches(self) -> Batches {
        self.stream(None)
    }

    /// The batches of all senders: in order if the ordinal was demanded, and otherwise as they
    /// arrive.
    pub(super) fn merged(self) -> Batches {
        let senders = match &self.feed {
            Feed::Queues(inlet) => inlet.senders(),
            Feed::Streams(_, streams) => streams.len(),
            Feed::Held(_) => 1,
        };
        if senders == 1 || self.schema.column_with_name(ORDINAL).is_none() {
            return self.batches();
        }
        merge_by_ordinal(
            &self.schema,
            (0..senders)
                .map(|sender| self.stream(Some(sender)))
                .collect(),
        )
    }

    fn stream(&self, sender: Option<usize>) -> Batches {
        let batches = match &self.feed {
            Feed::Queues(inlet) => {
                let inlet = inlet.clone();
                stream::poll_fn(move |context| inlet.poll(sender, context))
                    .map(|held| held.into_batch())
                    .boxed()
            }
            Feed::Streams(streams, all) => {
                streams.read(sender.map_or(all, |sender| &all[sender..=sender]))
            }
            Feed::Held(rows) => rows.batches(&self.schema),
        };
        let counter = self.counter.clone();
        batches
            .inspect_ok(move |batch| counter.count_in(batch.num_rows()))
            .boxed()
    }
}
