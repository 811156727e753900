//! Merges sorted streams, a round at a time.
//!
//! ```text
//!  stream 0   1 4 5 │ 9 ...
//!  stream 1   2 3 6 7│ ...      7 is the least of the last keys in hand, so no row that is still
//!  stream 2   6 │ 8 8 ...       to come can precede it: everything up to 7 makes a round.
//! ```
//!
//! Rounds do not overlap, so they can be sorted side by side.

use std::collections::VecDeque;
use std::sync::Arc;

use anabranch_core::Result;
use anabranch_core::columns::ORDINAL;
use arrow::array::RecordBatch;
use arrow::datatypes::Schema;
use arrow::row::OwnedRow;
use futures::{Stream, StreamExt, TryStreamExt, stream};
use itertools::Itertools;

use super::keys::KeyEncoder;
use crate::plan::SortKey;
use crate::runtime::Batches;

/// Consecutive rows of one stream, with the keys at their two ends.
pub(super) struct Piece {
    batch: RecordBatch,
    first: OwnedRow,
    last: OwnedRow,
}

struct MergeInput {
    /// `None` once it has ended.
    stream: Option<Batches>,
    in_hand: VecDeque<Piece>,
}

pub(crate) fn merge_by_ordinal(schema: &Schema, streams: Vec<Batches>) -> Batches {
    let encoder = match KeyEncoder::new(schema, &[SortKey::ascending(ORDINAL)]) {
        Ok(encoder) => Arc::new(encoder),
        Err(error) => return stream::iter([Err(error)]).boxed(),
    };
    let merged = rounds(encoder.clone(), streams, 1).map(move |round| {
        let round = round?;
        let longest = round
            .iter()
            .map(|piece| piece.batch.num_rows())
            .max()
            .unwrap_or(1);
        Result::<_>::Ok(stream::iter(sort_round(&encoder, round, longest)?).map(Ok))
    });
    merged.try_flatten().boxed()
}

/// The rounds of a merge, with at least `lookahead` rows of each stream in hand. Of equal keys, an
/// earlier stream's come first.
pub(super) fn rounds(
    encoder: Arc<KeyEncoder>,
    streams: Vec<Batches>,
    lookahead: usize,
) -> impl Stream<Item = Result<Vec<Piece>>> + Send {
    let cursors = streams.into_iter().map(|stream| MergeInput {
        stream: Some(stream),
        in_hand: VecDeque::new(),
    });
    stream::try_unfold(
        (cursors.collect_vec(), encoder),
        move |(mut cursors, encoder)| async move {
            for cursor in &mut cursors {
                cursor.top_up(&encoder, lookahead).await?;
            }
            let unfinished = cursors
                .iter()
                .enumerate()
                .filter(|(_, cursor)| cursor.stream.is_some());
            let bound = unfinished
                .filter_map(|(index, cursor)| Some((&cursor.in_hand.back()?.last, index)))
                .min();
            let bound = bound.map(|(key, index)| (key.clone(), index));
            let mut round = Vec::new();
            for (index, cursor) in cursors.iter_mut().enumerate() {
                let is_due = |key: &OwnedRow| {
                    bound
                        .as_ref()
                        .is_none_or(|(bound, owner)| (key, index) <= (bound, *owner))
                };
                cursor.take_while(&encoder, is_due, &mut round)?;
            }
            Ok((!round.is_empty()).then_some((round, (cursors, encoder))))
        },
    )
}

/// A round's rows in order. Pieces that do not overlap are passed on as they are.
pub(super) fn sort_round(
    encoder: &KeyEncoder,
    round: Vec<Piece>,
    chunk_rows: usize,
) -> Result<Vec<RecordBatch>> {
    let in_turn = round
        .iter()
        .enumerate()
        .sorted_by_key(|(_, piece)| &piece.first)
        .collect_vec();
    if in_turn
        .iter()
        .tuple_windows()
        .all(|((a, before), (b, after))| (&before.last, a) < (&after.first, b))
    {
        return Ok(in_turn
            .into_iter()
            .map(|(_, piece)| piece.batch.clone())
            .collect());
    }
    encoder.sort(
        &round.into_iter().map(|piece| piece.batch).collect_vec(),
        chunk_rows,
        usize::MAX,
    )
}

impl Piece {
    fn new(encoder: &KeyEncoder, batch: RecordBatch) -> Result<Self> {
        Ok(Self {
            first: encoder.key(&batch, 0)?,
            last: encoder.key(&batch, batch.num_rows() - 1)?,
            batch,
        })
    }
}

impl MergeInput {
    async fn top_up(&mut self, encoder: &KeyEncoder, rows: usize) -> Result<()> {
        let mut in_hand: usize = self
            .in_hand
            .iter()
            .map(|piece| piece.batch.num_rows())
            .sum();
        while let Some(stream) = self.stream.as_mut().filter(|_| in_hand < rows) {
            match stream.try_next().await? {
                Some(batch) => {
                    in_hand += batch.num_rows();
                    self.in_hand.push_back(Piece::new(encoder, batch)?);
                }
                None => self.stream = None,
            }
        }
        Ok(())
    }

    fn take_while(
        &mut self,
        encoder: &KeyEncoder,
        is_due: impl Fn(&OwnedRow) -> bool,
        round: &mut Vec<Piece>,
    ) -> Result<()> {
        while let Some(piece) = self.in_hand.pop_front_if(|piece| is_due(&piece.last)) {
            round.push(piece);
        }
        let Some(Piece { batch, .. }) = self.in_hand.pop_front_if(|piece| is_due(&piece.first))
        else {
            return Ok(());
        };
        let mut due = 0;
        let mut not_due = batch.num_rows() - 1;
        while not_due - due > 1 {
            let middle = due.midpoint(not_due);
            *(if is_due(&encoder.key(&batch, middle)?) {
                &mut due
            } else {
                &mut not_due
            }) = middle;
        }
        round.push(Piece::new(encoder, batch.slice(0, not_due))?);
        self.in_hand.push_front(Piece::new(
            encoder,
            batch.slice(not_due, batch.num_rows() - not_due),
        )?);
        Ok(())
    }
}
