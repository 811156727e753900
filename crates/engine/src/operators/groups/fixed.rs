//! The groups of rows that are all known at once, as those of a join's table are.
//!
//! Where the packed keys are dense enough, each possible key has one bit, and a key's rank among the
//! bits that are set leads to its group. That takes so little memory that it stays in the cache.

use std::hint::select_unpredictable;

use anabranch_core::Result;
use anabranch_core::columns::columns;
use anabranch_core::hashing::zeros;
use arrow::array::{ArrayRef, RecordBatch};
use arrow::datatypes::Schema;
use itertools::{Itertools, izip};

use super::column::{KeyColumn, PARTS, Part};
use super::layout::Layout;
use super::table::KeyTable;
use super::{NO_GROUP, RecentViews, check_count};

/// A key may have so many bits, which take as much memory as a slot does.
const BITS_PER_KEY: usize = 64;
const SMALL_BITS: usize = 1 << 21;

pub(in crate::operators) struct FixedGroups {
    columns: Vec<KeyColumn>,
    layout: Layout,
    index: Index,
    count: usize,
}

enum Index {
    Ranked(Ranks),
    Table(KeyTable),
}

struct Ranks {
    /// A bit for each of 32 keys, and how many bits are set before those.
    words: Vec<(u32, u32)>,
    /// The group of each rank. `None` if they are the same, as for rows that are sorted by key.
    groups: Option<Vec<u32>>,
}

impl FixedGroups {
    /// With each row's group, or `None` if each row is a group of its own. The groups are numbered
    /// from 0, in the order of their first rows.
    pub fn new(
        schema: &Schema,
        keys: &[String],
        batches: &[RecordBatch],
    ) -> Result<(Self, Option<Vec<u32>>)> {
        let rows = batches.iter().map(RecordBatch::num_rows).sum();
        check_count(rows)?;
        let mut key_columns = KeyColumn::all(schema, keys)?;
        let mut all_parts: Vec<(Vec<Part>, usize)> = Vec::new();
        for batch in batches.iter().filter(|batch| batch.num_rows() > 0) {
            let values = columns(batch, keys)?;
            let parts = key_columns
                .iter_mut()
                .zip(&values)
                .map(|(it, values)| it.parts(values));
            all_parts.push((parts.flatten_ok().try_collect()?, batch.num_rows()));
        }
        let layout = Layout::holding(
            PARTS * keys.len(),
            all_parts.iter().map(|(parts, _)| &parts[..]),
        );
        let packed = || {
            all_parts
                .iter()
                .map(|(parts, rows)| layout.pack(parts, *rows).0)
        };

        let (index, count, groups) = if layout.bits <= (BITS_PER_KEY * rows).max(SMALL_BITS).ilog2()
        {
            let words = || packed().map(|mut words| words.remove(0));
            let (ranks, count, groups) = Ranks::new(layout.bits, rows, words);
            (Index::Ranked(ranks), count, groups)
        } else {
            let mut table = KeyTable::new(vec![Vec::new(); layout.words], layout.bits, rows);
            let groups = packed().flat_map(|keys| table.number(&keys)).collect_vec();
            let count = table.count();
            (Index::Table(table), count, Some(groups))
        };
        let known = Self {
            columns: key_columns,
            layout,
            index,
            count,
        };
        Ok((known, groups.filter(|_| count < rows)))
    }

    pub fn count(&self) -> usize {
        self.count
    }

    /// The group of each of so many `rows`, whose `keys` have the same types. The caller keeps
    /// `recent` from one batch to the next, for these groups alone.
    pub fn find(
        &self,
        keys: &[ArrayRef],
        rows: usize,
        recent: &mut Vec<RecentViews>,
    ) -> Result<Vec<u32>> {
        recent.resize_with(keys.len(), RecentViews::default);
        let parts = izip!(&self.columns, keys, recent);
        let parts = parts.map(|(column, values, recent)| column.known_parts(values, recent));
        let parts: Vec<_> = parts.flatten_ok().try_collect()?;
        let (keys, holds_all) = self.layout.pack(&parts, rows);
        let mut groups = match &self.index {
            Index::Ranked(ranks) => ranks.find(&keys[0]),
            Index::Table(table) => table.find(&keys),
        };
        if !holds_all {
            self.layout.mark_misfits(&parts, &mut groups, NO_GROUP);
        }
        Ok(groups)
    }
}

impl Ranks {
    /// For the keys that `batches` gives, of so many `bits`. With the number of groups, and the
    /// group of each of the `rows` unless the keys ascend strictly.
    fn new<I: Iterator<Item = Vec<u64>>>(
        bits: u32,
        rows: usize,
        batches: impl Fn() -> I,
    ) -> (Self, usize, Option<Vec<u32>>) {
        let mut words = zeros::<(u32, u32)>((1_usize << bits).div_ceil(32));
        let mut ascends = true;
        let mut next = 0;
        for key in batches().flatten() {
            words[key as usize / 32].0 |= 1 << (key % 32);
            ascends &= key >= next;
            next = key + 1;
        }
        let mut count = 0;
        for (bits, before) in &mut words {
            *before = count;
            count += bits.count_ones();
        }
        let mut ranks = Self {
            words,
            groups: None,
        };
        if ascends {
            return (ranks, rows, None);
        }
        let mut of_ranks = vec![NO_GROUP; count as usize];
        let mut of_rows = Vec::with_capacity(rows);
        let mut known = 0;
        for keys in batches() {
            of_rows.extend(ranks.find(&keys).into_iter().map(|rank| {
                let group = &mut of_ranks[rank as usize];
                let is_new = *group == NO_GROUP;
                *group = known.min(*group);
                known += u32::from(is_new);
                *group
            }));
        }
        ranks.groups = Some(of_ranks);
        (ranks, count as usize, Some(of_rows))
    }

    fn find(&self, keys: &[u64]) -> Vec<u32> {
        let rank = |&key: &u64| {
            let (bits, before) = self.words[key as usize / 32];
            let bit = 1 << (key % 32);
            let rank = before + (bits & (bit - 1)).count_ones();
            select_unpredictable(bits & bit == 0, NO_GROUP, rank)
        };
        let mut found = keys.iter().map(rank).collect_vec();
        if let Some(groups) = &self.groups {
            for rank in &mut found {
                let last = groups.len() as u32 - 1;
                let group = groups[last.min(*rank) as usize];
                *rank = select_unpredictable(*rank == NO_GROUP, NO_GROUP, group);
            }
        }
        found
    }
}
