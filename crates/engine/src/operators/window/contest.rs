//! Drops rows that cannot be among the first few of their partition, before they are held and sorted.

use anabranch_core::Result;
use anabranch_core::columns::column;
use arrow::array::{BooleanArray, RecordBatch};
use arrow::buffer::BooleanBuffer;
use arrow::compute::filter_record_batch;

use super::Bound;
use crate::operators::groups::Groups;
use crate::operators::keys::coarse_order;
use crate::plan::SortKey;

/// For more places, their keys would cost more than they save.
const MAX_PLACES: usize = 100;
/// Once so many rows have met a full partition, one in so many must have been dropped. Otherwise the
/// rows seem to come from the worst to the best.
const TRIAL_ROWS: usize = 1 << 16;
const ROWS_PER_DROP: usize = 32;

pub(super) struct Contest {
    partitions: Groups,
    key: SortKey,
    places: usize,
    /// For each partition, the first keys of its best rows so far, ascending.
    best: Vec<i64>,
    contested: usize,
    dropped: usize,
}

impl Contest {
    /// `None` unless only a few rows of each partition are wanted.
    pub fn new(Bound { window, read, .. }: &Bound) -> Result<Option<Self>> {
        let places = window.last_rank.as_ref().map(|(_, most)| *most as usize);
        let (Some(places @ 1..=MAX_PLACES), Some(key)) = (places, window.within.first()) else {
            return Ok(None);
        };
        Ok(Some(Self {
            partitions: Groups::new(read, &window.groups)?,
            key: key.clone(),
            places,
            best: Vec::new(),
            contested: 0,
            dropped: 0,
        }))
    }

    pub fn pays(&self, most_bytes: usize) -> bool {
        let bytes = self.partitions.bytes() + size_of::<i64>() * self.best.capacity();
        let drops_rows = self.contested <= TRIAL_ROWS.max(ROWS_PER_DROP * self.dropped);
        bytes <= most_bytes && drops_rows
    }

    /// `batch` without the rows that enough earlier ones have beaten by the first key alone.
    pub fn contenders(&mut self, batch: RecordBatch) -> Result<RecordBatch> {
        let Some(keys) = coarse_order(column(&batch, &self.key.column)?, self.key.options)? else {
            return Ok(batch);
        };
        let partitions = self.partitions.number(&batch)?;
        let places = self.places;
        self.best.resize(places * self.partitions.count(), i64::MAX);
        let stays = BooleanBuffer::collect_bool(keys.len(), |row| {
            let best = &mut self.best[places * partitions[row] as usize..][..places];
            let last = best[places - 1];
            self.contested += usize::from(last < i64::MAX);
            if keys[row] < last {
                let place = best.partition_point(|&other| other <= keys[row]);
                best[place..].rotate_right(1);
                best[place] = keys[row];
            }
            keys[row] <= last
        });
        self.dropped += stays.len() - stays.count_set_bits();
        Ok(filter_record_batch(
            &batch,
            &BooleanArray::new(stays, None),
        )?)
    }
}
