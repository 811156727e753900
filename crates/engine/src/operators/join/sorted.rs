//! Finds the rows of a table that meet a join's inequalities, without trying every one.
//!
//! The rows are sorted by their keys and by the column of the first inequality, so its matches are
//! one range. A tree over that order holds the extreme of a second column, which leads to the rows
//! whose span holds a value.

use std::cmp::Ordering;
use std::collections::HashMap;
use std::ops::Range;

use anabranch_core::Result;
use anabranch_core::columns::columns;
use arrow::array::RecordBatch;
use arrow::buffer::NullBuffer;
use arrow::row::Rows;
use datafusion::logical_expr::Operator;
use itertools::Itertools;

use super::Join;
use crate::operators::keys::KeyEncoder;
use crate::plan::SortKey;

/// The keys and the compared values of one side's rows, as bytes that sort as they do.
pub(super) struct Encoded {
    keys: Option<Rows>,
    values: Vec<Rows>,
    /// The rows that a null keeps from matching.
    nulls: Option<NullBuffer>,
}

impl Encoded {
    pub fn new(join: &Join, side: usize, batch: &RecordBatch) -> Result<Self> {
        let encode = |names: &[String]| {
            let keys = names.iter().map(SortKey::ascending).collect_vec();
            KeyEncoder::new(batch.schema_ref(), &keys)?.encode(batch)
        };
        let keys = &join.keys[side];
        let compared = join
            .inequalities
            .iter()
            .map(|it| it.columns[side].clone())
            .collect_vec();
        let strict_keys = if join.nulls_match { &[][..] } else { keys };
        let strict = columns(batch, &[strict_keys, &compared].concat())?;
        Ok(Self {
            keys: (!keys.is_empty()).then(|| encode(keys)).transpose()?,
            values: compared.chunks(1).map(encode).try_collect()?,
            nulls: strict.iter().fold(None, |all, values| {
                NullBuffer::union(all.as_ref(), values.logical_nulls().as_ref())
            }),
        })
    }

    fn can_match(&self, row: usize) -> bool {
        self.nulls.as_ref().is_none_or(|nulls| nulls.is_valid(row))
    }

    fn key(&self, row: usize) -> &[u8] {
        self.keys.as_ref().map_or(&[], |keys| keys.row(row).data())
    }

    fn value(&self, inequality: usize, row: usize) -> &[u8] {
        self.values[inequality].row(row).data()
    }
}

/// An inequality as `table's value operator other side's value`.
struct Test {
    operator: Operator,
    is_on_sorted_column: bool,
}

impl Test {
    fn holds(&self, ours: &[u8], theirs: &[u8]) -> bool {
        match ours.cmp(theirs) {
            Ordering::Equal => matches!(self.operator, Operator::LtEq | Operator::GtEq),
            order => order.is_lt() == self.wants_less(),
        }
    }

    fn wants_less(&self) -> bool {
        matches!(self.operator, Operator::Lt | Operator::LtEq)
    }
}

pub(super) struct SortedTable {
    encoded: Encoded,
    tests: Vec<Test>,
    /// The rows that can match, in order.
    order: Vec<u32>,
    /// Where each key's rows are in that order.
    groups: HashMap<Box<[u8]>, Range<usize>>,
    /// The first test of another column, and for each node the row below it that passes most easily.
    /// The children of node `n` are `2n` and `2n + 1`, and the leaves are the rows in order.
    tree: Option<(usize, Vec<u32>)>,
}

impl SortedTable {
    pub fn new(join: &Join, side: usize, rows: &RecordBatch) -> Result<Self> {
        let encoded = Encoded::new(join, side, rows)?;
        let tests = join.inequalities.iter().map(|it| Test {
            operator: it
                .operator
                .swap()
                .filter(|_| side == 1)
                .unwrap_or(it.operator),
            is_on_sorted_column: it.columns[side] == join.inequalities[0].columns[side],
        });
        let tests = tests.collect_vec();
        let matchable = (0..rows.num_rows()).filter(|&row| encoded.can_match(row));
        let order =
            matchable.sorted_unstable_by_key(|&row| (encoded.key(row), encoded.value(0, row)));
        let order = order.map(|row| row as u32).collect_vec();

        let mut groups = HashMap::new();
        let mut start = 0;
        for group in
            order.chunk_by(|&one, &other| encoded.key(one as usize) == encoded.key(other as usize))
        {
            groups.insert(
                encoded.key(group[0] as usize).into(),
                start..start + group.len(),
            );
            start += group.len();
        }
        let tree = tests
            .iter()
            .position(|test| !test.is_on_sorted_column)
            .map(|index| {
                let mut nodes = [&order[..], &order].concat();
                for node in (1..order.len()).rev() {
                    let children = [nodes[2 * node], nodes[2 * node + 1]];
                    let [one, other] = children.map(|row| encoded.value(index, row as usize));
                    nodes[node] = children[usize::from((one < other) != tests[index].wants_less())];
                }
                (index, nodes)
            });
        Ok(Self {
            encoded,
            tests,
            order,
            groups,
            tree,
        })
    }

    /// The places in the order of the rows that pass the tests of the sorted column.
    fn range(&self, other: &Encoded, row: usize) -> Range<usize> {
        let group = self
            .groups
            .get(other.key(row))
            .filter(|_| other.can_match(row));
        let mut range = group.cloned().unwrap_or_default();
        for (index, test) in self
            .tests
            .iter()
            .enumerate()
            .filter(|(_, it)| it.is_on_sorted_column)
        {
            let theirs = other.value(index, row);
            let is_low = |ours: &u32| {
                test.holds(self.encoded.value(index, *ours as usize), theirs) == test.wants_less()
            };
            let edge = range.start + self.order[range.clone()].partition_point(is_low);
            range = if test.wants_less() {
                range.start..edge
            } else {
                edge..range.end
            };
        }
        range
    }

    /// Adds to `found` the rows that match `row` of the other side, and stops once it has `most`.
    pub fn find(&self, other: &Encoded, row: usize, most: usize, found: &mut Vec<u32>) {
        let range = self.range(other, row);
        let Some((index, nodes)) = &self.tree else {
            return found.extend(self.order[range].iter().take(most));
        };
        let passes = |index: usize, ours: u32| {
            self.tests[index].holds(
                self.encoded.value(index, ours as usize),
                other.value(index, row),
            )
        };
        let leaves = self.order.len();
        let mut pending = covering(range.start + leaves..range.end + leaves);
        let enough = found.len().saturating_add(most);
        while let Some(node) = pending.pop_if(|_| found.len() < enough) {
            match nodes[node] {
                easiest if !passes(*index, easiest) => {}
                _ if node < leaves => pending.extend([2 * node, 2 * node + 1]),
                leaf => found.extend(
                    (0..self.tests.len())
                        .all(|index| passes(index, leaf))
                        .then_some(leaf),
                ),
            }
        }
    }

    /// As [`Self::find`], for the matches that come nearest by the first inequality. All of them
    /// must be on the sorted column.
    pub fn find_nearest(&self, other: &Encoded, row: usize, found: &mut Vec<u32>) {
        let matches = &self.order[self.range(other, row)];
        let nearest = if self.tests[0].wants_less() {
            matches.last()
        } else {
            matches.first()
        };
        let is_tied =
            |ours: &&u32| nearest.is_some_and(|nearest| self.nearness(**ours, *nearest).is_eq());
        match self.tests[0].wants_less() {
            true => found.extend(matches.iter().rev().take_while(is_tied)),
            false => found.extend(matches.iter().take_while(is_tied)),
        }
    }

    pub fn tests_one_column(&self) -> bool {
        self.tree.is_none()
    }

    /// Of two matches, the greater is the nearer by the first inequality.
    pub fn nearness(&self, one: u32, other: u32) -> Ordering {
        let order = self
            .encoded
            .value(0, one as usize)
            .cmp(self.encoded.value(0, other as usize));
        if self.tests[0].wants_less() {
            order
        } else {
            order.reverse()
        }
    }
}

/// The fewest nodes of the tree below which exactly these `leaves` are.
fn covering(Range { mut start, mut end }: Range<usize>) -> Vec<usize> {
    let mut nodes = Vec::new();
    while start < end {
        nodes.extend((start % 2 == 1).then_some(start));
        nodes.extend((end % 2 == 1).then_some(end - 1));
        start = start.div_ceil(2);
        end /= 2;
    }
    nodes
}
