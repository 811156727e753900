//! What each verb means, written plainly over vectors. It shares no code with the engine.

use std::collections::{BTreeMap, HashSet};
use std::fmt;

/// Every step has these three columns, so any step can follow any other.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Row {
    pub k: Option<i64>,
    pub t: Option<String>,
    pub v: i64,
}

#[derive(Clone, Default)]
pub struct Table {
    pub rows: Vec<Row>,
    /// Whether the manual promises this order.
    pub is_ordered: bool,
}

impl fmt::Display for Row {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let text = self
            .t
            .as_deref()
            .map_or("", |text| if text.is_empty() { "\"\"" } else { text });
        write!(
            f,
            "{},{text},{}",
            self.k.map_or(String::new(), |k| k.to_string()),
            self.v
        )
    }
}

/// Sorts as SQL's `nulls last` does.
pub fn nulls_last<T>(value: Option<T>) -> (bool, Option<T>) {
    (value.is_none(), value)
}

impl Table {
    pub fn open(rows: impl IntoIterator<Item = Row>) -> Self {
        Self {
            rows: rows.into_iter().collect(),
            is_ordered: false,
        }
    }

    pub fn row_wise(&self, change: impl FnMut(Row) -> Option<Row>) -> Self {
        Self {
            rows: self.rows.iter().cloned().filter_map(change).collect(),
            is_ordered: self.is_ordered,
        }
    }

    pub fn filter(&self, mut keeps: impl FnMut(&Row) -> bool) -> Self {
        self.row_wise(|row| keeps(&row).then_some(row))
    }

    pub fn sorted_by<K: Ord>(&self, key: impl Fn(&Row) -> K) -> Self {
        let mut rows = self.rows.clone();
        rows.sort_by_cached_key(key);
        Self {
            rows,
            is_ordered: true,
        }
    }

    /// `[v desc, k, t]`.
    pub fn fully_sorted(&self) -> Self {
        self.sorted_by(|row| (-row.v, nulls_last(row.k), nulls_last(row.t.clone())))
    }

    pub fn groups<K: Ord>(&self, key: impl Fn(&Row) -> K) -> BTreeMap<K, Vec<&Row>> {
        let mut groups = BTreeMap::<K, Vec<&Row>>::new();
        self.rows
            .iter()
            .for_each(|row| groups.entry(key(row)).or_default().push(row));
        groups
    }

    pub fn first_of_each<K: Eq + std::hash::Hash>(&self, key: impl Fn(&Row) -> K) -> Self {
        let mut seen = HashSet::new();
        self.filter(|row| seen.insert(key(row)))
    }

    /// How many pairs have equal `k`.
    pub fn matches(&self, right: &Self) -> usize {
        let right = right.groups(|row| row.k);
        self.rows
            .iter()
            .filter_map(|row| row.k.and(right.get(&row.k)))
            .map(Vec::len)
            .sum()
    }

    /// A join on `k` and `condition`. A pair has the left `t`, and the sum of the two `v`.
    pub fn join(&self, right: &Self, kind: &str, condition: impl Fn(&Row, &Row) -> bool) -> Self {
        let unmatched = |ours: &Self, theirs: &Self, is_pair: &dyn Fn(&Row, &Row) -> bool| {
            let theirs = theirs.groups(|row| row.k);
            ours.filter(|row| {
                !row.k
                    .and(theirs.get(&row.k))
                    .is_some_and(|others| others.iter().any(|other| is_pair(row, other)))
            })
            .rows
        };
        let lone_left = unmatched(self, right, &condition);
        let lone_right = unmatched(right, self, &|right, left| condition(left, right));
        let by_key = right.groups(|row| row.k);
        let partners = |left: &Row| {
            left.k
                .and(by_key.get(&left.k))
                .into_iter()
                .flatten()
                .filter(|right| condition(left, right))
                .map(|right| right.v)
                .collect::<Vec<_>>()
        };
        let pairs = self.rows.iter().flat_map(|left| {
            partners(left).into_iter().map(|v| Row {
                v: left.v + v,
                ..left.clone()
            })
        });
        let lone_right = lone_right.into_iter().map(|row| Row { t: None, ..row });
        match kind {
            "inner" => Self::open(pairs),
            "left" => Self::open(pairs.chain(lone_left)),
            "right" => Self::open(pairs.chain(lone_right)),
            "full" => Self::open(pairs.chain(lone_left).chain(lone_right)),
            "semi" => Self::open(self.filter(|left| !partners(left).is_empty()).rows),
            _ => Self::open(lone_left),
        }
    }
}
