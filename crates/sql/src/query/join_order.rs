//! Orders inner joins. The two parts whose join is expected to give the fewest rows are joined first.

use std::collections::{BTreeMap, HashMap};

use anabranch_core::Result;
use datafusion::logical_expr::Expr;
use itertools::Itertools;

use super::columns::Columns;
use super::conditions::{equality, implied, is_movable, split};
use super::estimate;
use super::pushdown::optimized;
use super::relation::{JoinKind, Operation, Relation, read_by};

/// A condition on several tables, with the index of each.
struct Link {
    condition: Expr,
    tables: Vec<usize>,
}

/// The rows of `join`, which is an inner one, that meet `conditions`.
pub(super) fn ordered(
    columns: &mut Columns,
    join: Relation,
    conditions: Vec<Expr>,
) -> Result<Relation> {
    let mut tables = Vec::new();
    let mut all = Vec::new();
    flatten(join, &mut tables, &mut all);
    all.extend(conditions);

    let typer = columns.typer();
    let column_sets = tables.iter().map(Relation::column_set).collect_vec();
    let owners = column_sets.iter().enumerate();
    let owners: HashMap<_, _> = owners
        .flat_map(|(at, set)| set.iter().map(move |it| (it.as_str(), at)))
        .collect();
    let tables_of = |it: &Expr| {
        read_by(it)
            .filter_map(|read| owners.get(read).copied())
            .sorted()
            .dedup()
            .collect_vec()
    };
    // A key is worked out for every row of its side even if it may fail, or else all pairs would be tried.
    let (movable, staying) = split(&typer, all, |condition| {
        is_movable(&typer, condition)
            || equality(condition).is_some() && tables_of(condition).len() > 1
    });

    let mut filters = vec![Vec::new(); tables.len()];
    let mut links = Vec::new();
    for condition in movable {
        match tables_of(&condition) {
            few if few.len() < 2 => filters[few.first().copied().unwrap_or(0)].push(condition),
            tables => {
                for &table in &tables {
                    filters[table].extend(implied(&typer, &condition, &column_sets[table]));
                }
                links.push(Link { condition, tables });
            }
        }
    }
    share_key_values(columns, &links);
    let tables = tables
        .into_iter()
        .zip(filters)
        .map(|(table, filters)| optimized(columns, table, filters));
    let tables = tables.collect::<Result<Vec<_>>>()?;
    Ok(joined(columns, tables, links).with(Operation::Filter(staying)))
}

fn is_inner_join(relation: &Relation) -> bool {
    match &relation.operation {
        Operation::Join { kind, .. } => *kind == JoinKind::Inner,
        Operation::Filter(conditions) => {
            !conditions.iter().any(Expr::is_volatile) && is_inner_join(&relation.inputs[0])
        }
        _ => false,
    }
}

fn flatten(relation: Relation, tables: &mut Vec<Relation>, all: &mut Vec<Expr>) {
    if !is_inner_join(&relation) {
        return tables.push(relation);
    }
    relation
        .inputs
        .into_iter()
        .for_each(|input| flatten(input, tables, all));
    if let Operation::Join { conditions, .. } | Operation::Filter(conditions) = relation.operation {
        all.extend(conditions);
    }
}

/// Keys that equal each other have no more values than the smallest table among theirs has rows.
fn share_key_values(columns: &mut Columns, links: &[Link]) {
    let keys = links
        .iter()
        .filter_map(|link| Some(equality(&link.condition)?.0))
        .collect_vec();
    let mut has_changed = true;
    while std::mem::take(&mut has_changed) {
        for [one, other] in &keys {
            let values = columns.origin(one).values.min(columns.origin(other).values);
            for column in [one, other]
                .into_iter()
                .filter_map(|key| read_by(key).exactly_one().ok())
            {
                has_changed |= columns.limit_values(column, values);
            }
        }
    }
}

fn joined(columns: &Columns, tables: Vec<Relation>, mut links: Vec<Link>) -> Relation {
    // Each part goes by the index of its first table.
    let parts = tables
        .into_iter()
        .map(|table| (estimate::rows(columns, &table), table));
    let mut parts: BTreeMap<_, _> = parts.enumerate().collect();
    while let Some((rows, [first, second])) = best_pair(columns, &parts, &links) {
        for link in &mut links {
            let renumbered = link
                .tables
                .iter()
                .map(|&at| if at == second { first } else { at });
            link.tables = renumbered.sorted().dedup().collect();
        }
        let conditions = links.extract_if(.., |link| link.tables.len() == 1);
        let join = Operation::join(JoinKind::Inner, conditions.map(|it| it.condition).collect());
        let sides = [first, second].map(|at| parts.remove(&at).unwrap_or_default().1);
        parts.insert(first, (rows, join.over(sides)));
    }
    parts.into_values().next().unwrap_or_default().1
}

/// The two parts to join next, and the rows that they give. Where no condition links two, they are
/// the smallest.
fn best_pair(
    columns: &Columns,
    parts: &BTreeMap<usize, (f64, Relation)>,
    links: &[Link],
) -> Option<(f64, [usize; 2])> {
    let mut pairs: BTreeMap<[usize; 2], Vec<&Expr>> = BTreeMap::new();
    for link in links {
        if let [first, second] = link.tables[..] {
            pairs
                .entry([first, second])
                .or_default()
                .push(&link.condition);
        }
    }
    if pairs.is_empty() {
        let by_size = parts
            .keys()
            .copied()
            .sorted_by(|one, other| parts[one].0.total_cmp(&parts[other].0));
        pairs.insert(by_size.take(2).sorted().collect_array()?, Vec::new());
    }
    let sized = pairs.into_iter().map(|(pair, conditions)| {
        (
            estimate::pairs(columns, pair.map(|at| parts[&at].0), conditions.into_iter()),
            pair,
        )
    });
    sized.min_by(|one, other| one.0.total_cmp(&other.0))
}
