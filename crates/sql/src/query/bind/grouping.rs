//! `group by`, with its grouping sets, and the aggregates that it feeds.

use anabranch_core::{Error, Result};
use anabranch_pipeline::Diagnostic;
use arrow::datatypes::DataType;
use datafusion::common::ScalarValue;
use datafusion::logical_expr::{Case, Expr, lit};
use datafusion::sql::sqlparser::ast::{self, GroupByExpr};
use indexmap::IndexSet;
use itertools::Itertools;

use super::clause::Visible;
use super::results::Results;
use super::select::refuse_calls_inside;
use super::{QueryBinder, is_aggregate, is_unnest, is_window, refuse_calls};
use crate::binding::{refuse, unbracketed};
use crate::catalog::Clauses;
use crate::describe::describe;
use crate::expression::Expression;
use crate::query::conditions::{parts, reads_any, replaced};
use crate::query::relation::{Operation, Relation, read_by};

const MAX_SETS: usize = 1024;

/// Positions among the keys.
type Set = Vec<usize>;

pub(super) struct Grouping {
    pub keys: IndexSet<Expr>,
    sets: Vec<Set>,
}

/// All rows are one group.
impl Default for Grouping {
    fn default() -> Self {
        Self {
            keys: IndexSet::new(),
            sets: vec![Set::new()],
        }
    }
}

impl Grouping {
    pub fn by(keys: impl IntoIterator<Item = Expr>) -> Self {
        let keys: IndexSet<_> = keys.into_iter().collect();
        Self {
            sets: vec![(0..keys.len()).collect()],
            keys,
        }
    }
}

fn is_grouping_call(part: &Expr) -> bool {
    matches!(part, Expr::AggregateFunction(call) if call.func.name() == "grouping")
}

impl QueryBinder<'_> {
    /// `None` if there is no `group by`.
    pub(super) fn grouping(
        &mut self,
        visible: Visible<'_>,
        syntax: &GroupByExpr,
        results: &Results,
    ) -> Result<Option<Grouping>> {
        let (GroupByExpr::All(modifiers) | GroupByExpr::Expressions(_, modifiers)) = syntax;
        refuse(&[("group by ... with", !modifiers.is_empty())])?;
        let GroupByExpr::Expressions(elements, _) = syntax else {
            let is_plain = |it: &&Expr| {
                parts(it, |it| is_aggregate(it) || is_window(it) || is_unnest(it)).is_empty()
            };
            let keys = results
                .values
                .iter()
                .filter(is_plain)
                .filter(|it| it.as_literal().is_none());
            return Ok(Some(Grouping::by(keys.cloned())));
        };
        let mut grouping = Grouping::default();
        for element in elements {
            let sets = self.sets(visible, results, element, &mut grouping.keys)?;
            let combined = grouping
                .sets
                .iter()
                .cartesian_product(&sets)
                .map(|(one, other)| [&one[..], other].concat());
            grouping.sets = combined.take(MAX_SETS + 1).collect();
        }
        if grouping.sets.len() > MAX_SETS {
            return Err(Error::user(format!(
                "`group by` has more than {MAX_SETS} grouping sets"
            )));
        }
        Ok((!elements.is_empty()).then_some(grouping))
    }

    /// The grouping sets of one element of `group by`.
    fn sets(
        &mut self,
        visible: Visible<'_>,
        results: &Results,
        element: &ast::Expr,
        keys: &mut IndexSet<Expr>,
    ) -> Result<Vec<Set>> {
        let lists = match unbracketed(element) {
            ast::Expr::Rollup(lists) | ast::Expr::Cube(lists) | ast::Expr::GroupingSets(lists) => {
                lists
            }
            ast::Expr::Tuple(list) => &vec![list.clone()],
            single => &vec![vec![single.clone()]],
        };
        let mut units = Vec::new();
        for list in lists {
            let values = list.iter().map(|syntax| {
                let value = match results.numbered(syntax)? {
                    Some(position) => results.values[position].clone(),
                    None => self.value(visible, syntax)?,
                };
                refuse_calls(&value, "`group by`")?;
                Ok(keys.insert_full(value).0)
            });
            units.push(values.collect::<Result<Set>>()?);
        }
        Ok(match element {
            ast::Expr::Rollup(_) => (0..=units.len())
                .rev()
                .map(|count| units[..count].concat())
                .collect(),
            ast::Expr::Cube(_) => units
                .into_iter()
                .powerset()
                .take(MAX_SETS + 1)
                .map(|it| it.concat())
                .collect(),
            _ => units,
        })
    }

    /// Groups `relation`, and makes `values` read its keys and aggregates.
    pub(super) fn group(
        &mut self,
        relation: &mut Relation,
        grouping: Grouping,
        values: &mut [&mut Expr],
    ) -> Result<()> {
        let Grouping { keys, sets } = grouping;
        let set_number = self.columns.add("grouping set", &DataType::Int64);
        for value in values.iter_mut() {
            let calls: IndexSet<_> = parts(value, is_grouping_call)
                .into_iter()
                .cloned()
                .collect();
            let bits: Vec<_> = calls
                .iter()
                .map(|call| grouping_bits(call, &keys, &sets, &set_number))
                .try_collect()?;
            **value = replaced(std::mem::take(value), |part| {
                Some(bits[calls.get_index_of(part)?].clone())
            })?;
        }
        let own = relation.column_set();
        let mut calls = self.extract(values, is_aggregate)?;
        for (_, call) in &mut calls {
            refuse_calls_inside(call, "an aggregate")?;
            if call.any_column_refs() && !reads_any(call, &own) {
                let call = describe(call);
                return Err(Error::user(format!(
                    "`{call}` reads only an outer query's columns; work it out there"
                )));
            }
            *call = self.attach(relation, std::mem::take(call))?;
        }
        let key_columns = self.materialize(relation, keys.iter().cloned().collect())?;
        self.substitute(values, &keys, &key_columns)?;
        let read = values.iter().flat_map(|value| read_by(value));
        if let Some(stray) = read
            .filter(|it| own.contains(*it) && !key_columns.iter().any(|key| key == it))
            .min()
        {
            let help = format!("add it to `group by`, or use an aggregate such as max({stray})");
            return Err(
                Diagnostic::new(format!("`{stray}` has many values in a group"))
                    .help(help)
                    .into(),
            );
        }
        match sets.len() {
            1 => self.aggregate(relation, key_columns, calls),
            _ => self.aggregate_each(relation, &sets, &key_columns, calls, set_number),
        }
    }

    pub(super) fn aggregate(
        &mut self,
        relation: &mut Relation,
        keys: Vec<String>,
        mut calls: Vec<(String, Expr)>,
    ) -> Result<()> {
        let typer = self.columns.typer();
        let keys = keys.into_iter().unique().collect_vec();
        let values: Vec<_> = keys
            .iter()
            .map(|key| typer.key(Expression::reference(key)))
            .try_collect()?;
        let columns = self.materialize(relation, values)?;
        // Intervals of one length are one group, which shows one of them.
        for (key, _) in keys
            .iter()
            .zip(&columns)
            .filter(|(key, column)| key != column)
        {
            calls.push((
                key.clone(),
                Clauses::default().call(&typer, "min", vec![Expression::reference(key)])?,
            ));
        }
        relation.add(Operation::Aggregate {
            keys: columns,
            calls,
        });
        Ok(())
    }

    /// One aggregate for each set, in which the keys that it lacks are null.
    fn aggregate_each(
        &mut self,
        relation: &mut Relation,
        sets: &[Set],
        keys: &[String],
        calls: Vec<(String, Expr)>,
        set_number: String,
    ) -> Result<()> {
        let input = std::mem::take(relation).shared();
        let results = calls.iter().map(|(name, _)| name);
        let all = keys
            .iter()
            .unique()
            .chain(results)
            .chain([&set_number])
            .cloned()
            .collect_vec();
        let mut branches = Vec::new();
        for (number, set) in sets.iter().enumerate() {
            let own = set.iter().map(|&at| keys[at].clone()).collect_vec();
            let mut added = vec![(set_number.clone(), lit(number as i64))];
            for missing in keys.iter().unique().filter(|key| !own.contains(key)) {
                added.push((
                    missing.clone(),
                    lit(ScalarValue::try_new_null(self.columns.type_of(missing))?),
                ));
            }
            let mut branch = input.clone();
            self.aggregate(&mut branch, own, calls.clone())?;
            branches.push(branch.with(Operation::Extend(added)).with_only(&all));
        }
        *relation = Operation::Union(all).over(branches);
        Ok(())
    }
}

/// The value of a call of `grouping`, by the number of the row's set.
fn grouping_bits(
    call: &Expr,
    keys: &IndexSet<Expr>,
    sets: &[Set],
    set_number: &str,
) -> Result<Expr> {
    let Expr::AggregateFunction(call) = call else {
        return Ok(call.clone());
    };
    let places = call
        .params
        .args
        .iter()
        .map(|it| keys.get_index_of(it))
        .collect::<Option<Vec<_>>>();
    let Some(places) = places.filter(|places| places.len() < 32) else {
        return Err(Error::user(
            "`grouping` takes up to 31 of the keys of `group by`",
        ));
    };
    let bits = |set: &Set| {
        lit(places
            .iter()
            .fold(0, |bits, at| 2 * bits + i32::from(!set.contains(at))))
    };
    if let [only] = sets {
        return Ok(bits(only));
    }
    let each = sets
        .iter()
        .enumerate()
        .map(|(number, set)| (lit(number as i64).into(), bits(set).into()));
    Ok(Expr::Case(Case::new(
        Some(Expression::reference(set_number).into()),
        each.collect(),
        None,
    )))
}
