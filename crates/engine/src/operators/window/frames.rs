//! Finds the partition, the peers and the frame of each row, among rows that are sorted.

use std::cell::OnceCell;
use std::cmp::Ordering;
use std::ops::Range;

use anabranch_core::Result;
use anabranch_core::columns::column;
use arrow::array::{Array, RecordBatch, make_comparator};
use arrow::compute::kernels::numeric;
use datafusion::common::ScalarValue;
use datafusion::logical_expr::{WindowFrame, WindowFrameBound, WindowFrameUnits};
use itertools::Itertools;

use crate::operators::keys::KeyChanges;
use crate::plan::SortKey;

/// Whole partitions, each in its order.
pub(super) struct Partitions<'a> {
    pub rows: RecordBatch,
    /// Where each partition starts, and then where the last one ends.
    starts: Vec<u32>,
    within: &'a [SortKey],
    /// The same for each stretch of peers.
    peer_starts: OnceCell<Vec<u32>>,
}

/// For each row, where its frame starts and where it ends. Neither ever descends.
pub(super) struct Frames {
    pub starts: Vec<u32>,
    pub ends: Vec<u32>,
}

impl Frames {
    pub fn iter(&self) -> impl Iterator<Item = Range<usize>> {
        let both = self.starts.iter().zip(&self.ends);
        both.map(|(&start, &end)| start as usize..end.max(start) as usize)
    }
}

pub(super) fn spans(starts: &[u32]) -> impl Iterator<Item = Range<u32>> {
    starts
        .iter()
        .tuple_windows()
        .map(|(&start, &end)| start..end)
}

impl<'a> Partitions<'a> {
    pub fn new(rows: RecordBatch, starts: Vec<u32>, within: &'a [SortKey]) -> Self {
        Self {
            rows,
            starts,
            within,
            peer_starts: OnceCell::new(),
        }
    }

    pub fn spans(&self) -> impl Iterator<Item = Range<u32>> {
        spans(&self.starts)
    }

    /// What `value` gives for each row, which it gets with the rows of its partition.
    pub fn map<T>(&self, value: impl Fn(u32, &Range<u32>) -> T) -> Vec<T> {
        let mut values = Vec::with_capacity(self.rows.num_rows());
        for span in self.spans() {
            values.extend(span.clone().map(|row| value(row, &span)));
        }
        values
    }

    /// What `value` gives for each row. It gets the row's peers, the rows of its partition, and how
    /// many stretches of peers come before in that.
    pub fn map_peers<T: Clone>(
        &self,
        value: impl Fn(&Range<u32>, &Range<u32>, u32) -> T,
    ) -> Result<Vec<T>> {
        let mut values = Vec::with_capacity(self.rows.num_rows());
        let mut all_peers = spans(self.peer_starts()?).peekable();
        for span in self.spans() {
            let own = all_peers.peeking_take_while(|peers| peers.start < span.end);
            for (peers, before) in own.zip(0..) {
                values.resize(peers.end as usize, value(&peers, &span, before));
            }
        }
        Ok(values)
    }

    fn peer_starts(&self) -> Result<&[u32]> {
        if let Some(known) = self.peer_starts.get() {
            return Ok(known);
        }
        let keys = self
            .within
            .iter()
            .map(|key| key.column.clone())
            .collect_vec();
        let changes = KeyChanges::new(self.rows.schema_ref(), &keys)?.starts(&self.rows)?;
        let changes = changes.into_iter().map(|row| row as u32);
        let starts = changes.merge(self.starts.iter().copied()).dedup().collect();
        Ok(self.peer_starts.get_or_init(|| starts))
    }

    /// `None` for the frames that are left to DataFusion.
    pub fn frames(&self, frame: &WindowFrame) -> Result<Option<Frames>> {
        let starts = self.edges(frame.units, &frame.start_bound, false)?;
        let ends = self.edges(frame.units, &frame.end_bound, true)?;
        Ok(starts
            .zip(ends)
            .map(|(starts, ends)| Frames { starts, ends }))
    }

    fn edges(
        &self,
        units: WindowFrameUnits,
        bound: &WindowFrameBound,
        is_end: bool,
    ) -> Result<Option<Vec<u32>>> {
        use WindowFrameBound::{CurrentRow, Following, Preceding};
        let by_rows = |rows: i64| {
            let shift = rows + i64::from(is_end);
            self.map(|row, span| {
                (i64::from(row) + shift).clamp(span.start.into(), span.end.into()) as u32
            })
        };
        let count = |rows: u64| rows.min(u32::MAX.into()) as i64;
        Ok(Some(match (units, bound) {
            (_, Preceding(distance)) if distance.is_null() => self.map(|_, span| span.start),
            (_, Following(distance)) if distance.is_null() => self.map(|_, span| span.end),
            (WindowFrameUnits::Rows, CurrentRow) => by_rows(0),
            (WindowFrameUnits::Rows, Preceding(ScalarValue::UInt64(Some(rows)))) => {
                by_rows(-count(*rows))
            }
            (WindowFrameUnits::Rows, Following(ScalarValue::UInt64(Some(rows)))) => {
                by_rows(count(*rows))
            }
            (_, CurrentRow) => {
                self.map_peers(|peers, _, _| if is_end { peers.end } else { peers.start })?
            }
            (WindowFrameUnits::Range, Preceding(distance)) => {
                return self.by_value(distance, false, is_end);
            }
            (WindowFrameUnits::Range, Following(distance)) => {
                return self.by_value(distance, true, is_end);
            }
            _ => return Ok(None),
        }))
    }

    /// The edges that lie at a `distance` from each row's key. `None` if one overflows, or if they do
    /// not ascend, as a month before the times around a month's end do not.
    fn by_value(
        &self,
        distance: &ScalarValue,
        is_later: bool,
        is_end: bool,
    ) -> Result<Option<Vec<u32>>> {
        let [key] = self.within else { return Ok(None) };
        let keys = column(&self.rows, &key.column)?;
        let shift = if is_later == key.options.descending {
            numeric::sub
        } else {
            numeric::add
        };
        let targets = shift(keys, &distance.to_scalar()?).ok();
        let Some(targets) = targets.filter(|_| !keys.data_type().is_floating()) else {
            return Ok(None);
        };
        let compare = make_comparator(keys, &targets, key.options)?;
        let among_targets = make_comparator(&targets, &targets, key.options)?;
        let passed = if is_end {
            Ordering::Equal
        } else {
            Ordering::Less
        };
        let mut edges = Vec::with_capacity(keys.len());
        for span in self
            .spans()
            .map(|span| span.start as usize..span.end as usize)
        {
            let mut edge = span.start;
            for row in span.clone() {
                if row > span.start && among_targets(row - 1, row).is_gt() {
                    return Ok(None);
                }
                while edge < span.end && compare(edge, row) <= passed {
                    edge += 1;
                }
                edges.push(edge as u32);
            }
        }
        Ok(Some(edges))
    }
}
