//! The side of a join that is held in memory, and the search for the rows that may match.

use std::ops::Range;

use anabranch_core::Result;
use anabranch_core::batches::concat;
use anabranch_core::columns::columns;
use arrow::array::RecordBatch;
use arrow::buffer::NullBuffer;
use arrow::datatypes::SchemaRef;

use super::Join;
use super::sorted::{Encoded, SortedTable};
use crate::operators::groups::{FixedGroups, Members, NO_GROUP, RecentViews};

pub(super) struct Table {
    /// The side that it holds.
    pub side: usize,
    /// The columns that the output and the condition read.
    pub rows: RecordBatch,
    pub index: Index,
}

pub(super) enum Index {
    /// Where no key repeats, a group is its row, and there are no members.
    Keys(FixedGroups, Option<Members>),
    Sorted(SortedTable),
}

/// Rows of the batch that is being matched, which ascend, each beside a row of the table.
#[derive(Default)]
pub(super) struct Pairs {
    pub rows: Vec<u32>,
    pub held: Vec<u32>,
}

/// Which of a row's candidates are of use.
#[derive(Clone, Copy)]
pub(super) enum Wanted<'a> {
    All,
    One,
    Nearest,
    /// All, unless they are known to have a match, as these flags of the table's rows say.
    Unmatched(&'a [bool]),
}

/// A batch, ready to be looked up.
pub(super) enum Search<'a> {
    /// With each row's group.
    Keys(Vec<u32>, Option<&'a Members>),
    Sorted(Encoded, &'a SortedTable),
}

impl Index {
    pub fn new(
        join: &Join,
        side: usize,
        schema: &SchemaRef,
        batches: &[RecordBatch],
    ) -> Result<Self> {
        if !join.inequalities.is_empty() {
            return Ok(Self::Sorted(SortedTable::new(
                join,
                side,
                &concat(schema, batches)?,
            )?));
        }
        let (keys, groups) = FixedGroups::new(schema, &join.keys[side], batches)?;
        let members = groups.map(|groups| Members::new(&groups, keys.count()));
        Ok(Self::Keys(keys, members))
    }
}

impl Table {
    pub fn search(
        &self,
        join: &Join,
        batch: &RecordBatch,
        recent: &mut Vec<RecentViews>,
    ) -> Result<Search<'_>> {
        let other = 1 - self.side;
        let (known, members) = match &self.index {
            Index::Keys(known, members) => (known, members),
            Index::Sorted(table) => {
                return Ok(Search::Sorted(Encoded::new(join, other, batch)?, table));
            }
        };
        let keys = columns(batch, &join.keys[other])?;
        let mut groups = known.find(&keys, batch.num_rows(), recent)?;
        let strict = keys.iter().filter(|_| !join.nulls_match);
        let nulls = strict.fold(None, |all, key| {
            NullBuffer::union(all.as_ref(), key.logical_nulls().as_ref())
        });
        if let Some(nulls) = nulls {
            (!nulls.inner())
                .set_indices()
                .for_each(|row| groups[row] = NO_GROUP);
        }
        Ok(Search::Keys(groups, members.as_ref()))
    }
}

impl Search<'_> {
    /// The candidates of the first of these `rows`, which are about `enough`, and the row after them.
    pub fn candidates(
        &self,
        rows: Range<usize>,
        enough: usize,
        wanted: Wanted<'_>,
    ) -> (Pairs, usize) {
        match self {
            Self::Keys(groups, None) => (Pairs::found(groups, rows.clone()), rows.end),
            Self::Keys(groups, Some(members)) => Pairs::gathered(rows, enough, |row, held| {
                if groups[row] == NO_GROUP {
                    return;
                }
                match (members.of(groups[row]), wanted) {
                    ([first, ..], Wanted::Unmatched(is_matched)) if is_matched[*first as usize] => {
                    }
                    ([first, ..], Wanted::One) | ([first], _) => held.push(*first),
                    (all, _) => held.extend_from_slice(all),
                }
            }),
            Self::Sorted(encoded, table) => {
                Pairs::gathered(rows, enough, |row, held| match wanted {
                    Wanted::Nearest if table.tests_one_column() => {
                        table.find_nearest(encoded, row, held)
                    }
                    Wanted::One => table.find(encoded, row, 1, held),
                    _ => table.find(encoded, row, usize::MAX, held),
                })
            }
        }
    }
}

impl Pairs {
    /// Each of `rows` that has a group, beside that.
    fn found(groups: &[u32], rows: Range<usize>) -> Self {
        let mut pairs = Self {
            held: groups[rows.clone()].to_vec(),
            rows: (rows.start as u32..rows.end as u32).collect(),
        };
        if pairs.held.contains(&NO_GROUP) {
            // With no branch, which would often be mispredicted.
            let mut count = 0;
            for row in rows {
                pairs.rows[count] = row as u32;
                pairs.held[count] = groups[row];
                count += usize::from(groups[row] != NO_GROUP);
            }
            pairs.rows.truncate(count);
            pairs.held.truncate(count);
        }
        pairs
    }

    /// `find` appends the candidates of one row.
    fn gathered(
        rows: Range<usize>,
        enough: usize,
        find: impl Fn(usize, &mut Vec<u32>),
    ) -> (Self, usize) {
        let mut pairs = Self::default();
        for row in rows.clone() {
            find(row, &mut pairs.held);
            pairs.rows.resize(pairs.held.len(), row as u32);
            if pairs.rows.len() >= enough {
                return (pairs, row + 1);
            }
        }
        (pairs, rows.end)
    }

    pub fn push(&mut self, row: u32, held: u32) {
        self.rows.push(row);
        self.held.push(held);
    }

    pub fn iter(&self) -> impl Iterator<Item = (u32, u32)> {
        self.rows.iter().copied().zip(self.held.iter().copied())
    }
}
