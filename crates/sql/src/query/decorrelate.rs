//! Makes a join of a subquery that reads its outer query's columns.
//!
//! Where only filters read them, those become the join's conditions. Otherwise the subquery is worked
//! out once for each distinct set of outer values, the domain, which each of its operations carries
//! along as more keys. The join then matches those values. This is the method of Neumann and Kemper,
//! "Unnesting Arbitrary Queries" (2015).

use std::collections::HashSet;

use anabranch_core::{Error, Result};
use arrow::datatypes::DataType;
use datafusion::logical_expr::{Expr, Operator, binary_expr, lit};
use itertools::Itertools;

use super::columns::Columns;
use super::conditions::{equality, is_movable, reads_any, replaced, split};
use super::relation::{JoinKind, Operation, Relation};
use crate::expression::Expression;

/// The columns of `outer` that `inner` reads.
pub(super) fn correlated(outer: &Relation, inner: &Relation) -> HashSet<String> {
    match inner.free() {
        none if none.is_empty() => HashSet::new(),
        free => outer
            .column_set()
            .into_iter()
            .filter(|it| free.contains(it))
            .collect(),
    }
}

/// Each row of `outer`, beside each row that `inner` gives for it.
pub(super) fn lateral(
    columns: &mut Columns,
    outer: Relation,
    mut inner: Relation,
) -> Result<Relation> {
    if inner.is_one_row() && inner.columns().is_empty() {
        return Ok(outer);
    }
    if correlated(&outer, &inner).is_empty() {
        return Ok(Operation::join(JoinKind::Inner, Vec::new()).over([outer, inner]));
    }
    match &mut inner.operation {
        Operation::Extend(_) | Operation::Filter(_) | Operation::Explode { .. } => {
            Ok(lateral(columns, outer, inner.inputs.remove(0))?.with(inner.operation))
        }
        Operation::Sort(_) => lateral(columns, outer, inner.inputs.remove(0)),
        Operation::Aggregate { keys, calls } if keys.is_empty() => {
            let defaults = for_no_rows(columns, calls)?;
            let joined = by_domain(
                columns,
                outer,
                inner,
                JoinKind::Left,
                Vec::new(),
                Domain::grouped,
            )?;
            Ok(joined.with(defaults))
        }
        _ => by_domain(
            columns,
            outer,
            inner,
            JoinKind::Inner,
            Vec::new(),
            Domain::carried,
        ),
    }
}

/// A left, semi or anti join whose right side may read the left's columns.
pub(super) fn dependent(
    columns: &mut Columns,
    outer: Relation,
    inner: Relation,
    kind: JoinKind,
    conditions: Vec<Expr>,
) -> Result<Relation> {
    let read = correlated(&outer, &inner);
    if !reads_only_in_filters(&inner, &read) {
        return by_domain(columns, outer, inner, kind, conditions, Domain::carried);
    }
    let (inner, pulled) = without_filters(columns, inner, &read);
    Ok(Operation::join(kind, [pulled, conditions].concat()).over([outer, inner]))
}

fn reads(relation: &Relation, outer: &HashSet<String>) -> bool {
    !outer.is_empty() && relation.free().iter().any(|column| outer.contains(column))
}

/// Whether only filters read the `outer` columns, and those could as well stand at the top.
fn reads_only_in_filters(relation: &Relation, outer: &HashSet<String>) -> bool {
    match &relation.operation {
        _ if !reads(relation, outer) => true,
        Operation::Extend(_) if relation.free_here().iter().any(|it| outer.contains(it)) => false,
        Operation::Filter(_) | Operation::Extend(_) | Operation::Sort(_) => {
            reads_only_in_filters(&relation.inputs[0], outer)
        }
        _ => false,
    }
}

/// Takes those filters out, and gives their conditions.
fn without_filters(
    columns: &mut Columns,
    mut relation: Relation,
    outer: &HashSet<String>,
) -> (Relation, Vec<Expr>) {
    if !reads(&relation, outer) {
        return (relation, Vec::new());
    }
    let (input, pulled) = without_filters(columns, relation.inputs.remove(0), outer);
    match relation.operation {
        Operation::Filter(own) => {
            let (staying, pulled) = split(&columns.typer(), [pulled, own].concat(), |it| {
                !reads_any(it, outer)
            });
            (input.with(Operation::Filter(staying)), pulled)
        }
        other => (input.with(other), pulled),
    }
}

/// Gives the `calls` that are not null for no rows, such as `count`, other columns. The operation
/// that it returns fills their own from those, after a left join.
fn for_no_rows(columns: &mut Columns, calls: &mut [(String, Expr)]) -> Result<Operation> {
    let mut filled = Vec::new();
    for (name, call) in calls {
        let Expr::AggregateFunction(call) = call else {
            continue;
        };
        let default = call.func.default_value(columns.type_of(name))?;
        if !default.is_null() {
            let found = columns.add_like(name);
            let value = vec![Expression::reference(&found), lit(default)];
            filled.push((
                std::mem::replace(name, found),
                columns.typer().call("coalesce", value)?,
            ));
        }
    }
    Ok(Operation::Extend(filled))
}

fn matching(ours: &[String], theirs: &[String]) -> Vec<Expr> {
    let pairs = ours
        .iter()
        .zip(theirs)
        .map(|(ours, theirs)| [ours, theirs].map(|it| Expression::reference(it)));
    pairs
        .map(|[ours, theirs]| binary_expr(ours, Operator::IsNotDistinctFrom, theirs))
        .collect()
}

/// A relation for all values of the domain at once, and its columns that say for which a row is.
type Carrying = (Relation, Vec<String>);

fn by_domain(
    columns: &mut Columns,
    outer: Relation,
    inner: Relation,
    kind: JoinKind,
    conditions: Vec<Expr>,
    carry: fn(&Domain, &mut Columns, Relation) -> Result<Carrying>,
) -> Result<Relation> {
    let read = correlated(&outer, &inner);
    let keys = read.iter().cloned().sorted().collect_vec();
    let outer = outer.shared();
    let distinct = Operation::Aggregate {
        keys: keys.clone(),
        calls: Vec::new(),
    };
    let domain = Domain {
        values: outer.clone().with(distinct).shared(),
        keys,
        read,
    };
    let (inner, carried) = carry(&domain, columns, inner)?;
    let conditions = [matching(&domain.keys, &carried), conditions].concat();
    Ok(Operation::join(kind, conditions).over([outer, inner]))
}

struct Domain {
    values: Relation,
    /// The outer columns, in the order in which they are carried.
    keys: Vec<String>,
    read: HashSet<String>,
}

impl Domain {
    fn new_columns(&self, columns: &mut Columns) -> Vec<String> {
        self.keys.iter().map(|key| columns.add_like(key)).collect()
    }

    fn alone(&self, columns: &mut Columns) -> Carrying {
        let carried = self.new_columns(columns);
        let renamed = Operation::Rename(carried.iter().cloned().zip(self.keys.clone()).collect());
        (self.values.clone().with(renamed), carried)
    }

    /// `operation`, reading the `carried` columns in the place of the outer ones.
    fn rebound(&self, mut operation: Operation, carried: &[String]) -> Result<Operation> {
        for value in operation.expressions_mut() {
            *value = replaced(std::mem::take(value), |part| {
                let column = &part.try_as_col()?.name;
                Some(Expression::reference(
                    &carried[self.keys.iter().position(|key| key == column)?],
                ))
            })?;
        }
        Ok(operation)
    }

    /// The result may also have rows for values outside the domain.
    fn carried(&self, columns: &mut Columns, mut relation: Relation) -> Result<Carrying> {
        columns.check_count()?;
        if reads_only_in_filters(&relation, &self.read) {
            return self.filtered(columns, relation);
        }
        match &mut relation.operation {
            Operation::Shared(shared) => self.carried(columns, shared.relation.borrow().clone()),
            Operation::Join { .. } => self.joined(columns, relation),
            Operation::Union(_) => self.united(columns, relation),
            Operation::Limit { skipped, rows } => {
                self.limited(columns, relation.inputs.remove(0), *skipped, *rows)
            }
            Operation::Recursion { .. } => Err(Error::user(
                "a recursive query cannot read an outer query's columns",
            )),
            Operation::Aggregate { keys, calls } if keys.is_empty() => {
                let defaults = for_no_rows(columns, calls)?;
                let (groups, of_groups) = self.grouped(columns, relation)?;
                let (all, carried) = self.alone(columns);
                let join = Operation::join(JoinKind::Left, matching(&carried, &of_groups));
                Ok((join.over([all, groups]).with(defaults), carried))
            }
            _ => self.grouped(columns, relation),
        }
    }

    /// Carries the domain through an operation with one input, as more keys where that has any.
    fn grouped(&self, columns: &mut Columns, mut relation: Relation) -> Result<Carrying> {
        let (input, carried) = self.carried(columns, relation.inputs.remove(0))?;
        let mut operation = self.rebound(relation.operation, &carried)?;
        match &mut operation {
            Operation::Aggregate { keys, .. } | Operation::Number { groups: keys, .. } => {
                keys.extend(carried.clone())
            }
            Operation::Rename(pairs) => {
                pairs.extend(carried.iter().map(|it| (it.clone(), it.clone())))
            }
            Operation::Window(calls) => {
                for (_, call) in calls {
                    if let Expr::WindowFunction(call) = call {
                        call.params
                            .partition_by
                            .extend(carried.iter().map(|it| Expression::reference(it)));
                    }
                }
            }
            _ => {}
        }
        Ok((input.with(operation), carried))
    }

    /// Where each outer column must equal a value of the row, that value stands for it, and the
    /// domain is not needed.
    fn filtered(&self, columns: &mut Columns, relation: Relation) -> Result<Carrying> {
        let (input, conditions) = without_filters(columns, relation, &self.read);
        let typer = columns.typer();
        let value_of = |key: &String| {
            let equalities = conditions.iter().filter_map(equality);
            let mut pairs = equalities.flat_map(|([one, other], _)| [(one, other), (other, one)]);
            let (_, value) = pairs.find(|(outer, value)| {
                **outer == Expression::reference(key)
                    && !reads_any(value, &self.read)
                    && is_movable(&typer, value)
            })?;
            Some(value.clone())
        };
        let (input, carried) = match self.keys.iter().map(value_of).collect::<Option<Vec<_>>>() {
            Some(values) => {
                let carried = self.new_columns(columns);
                (
                    input.with(Operation::Extend(
                        carried.iter().cloned().zip(values).collect(),
                    )),
                    carried,
                )
            }
            None => {
                let (domain, carried) = self.alone(columns);
                (
                    Operation::join(JoinKind::Inner, Vec::new()).over([domain, input]),
                    carried,
                )
            }
        };
        Ok((
            input.with(self.rebound(Operation::Filter(conditions), &carried)?),
            carried,
        ))
    }

    fn joined(&self, columns: &mut Columns, mut join: Relation) -> Result<Carrying> {
        let is_full = matches!(
            join.operation,
            Operation::Join {
                kind: JoinKind::Full,
                ..
            }
        );
        let mut right = join.inputs.remove(1);
        let (left, mut carried) = self.carried(columns, join.inputs.remove(0))?;
        let mut of_right = Vec::new();
        if is_full || reads(&right, &self.read) {
            (right, of_right) = self.carried(columns, right)?;
        }
        let mut operation = self.rebound(join.operation, &carried)?;
        if let Operation::Join { conditions, .. } = &mut operation {
            conditions.splice(..0, matching(&carried, &of_right));
        }
        let mut joined = operation.over([left, right]);
        if is_full {
            let typer = columns.typer();
            let either = carried.iter().zip(&of_right).map(|(left, right)| {
                typer.call(
                    "coalesce",
                    vec![Expression::reference(left), Expression::reference(right)],
                )
            });
            let either: Vec<_> = either.try_collect()?;
            carried = self.new_columns(columns);
            joined.add(Operation::Extend(
                carried.iter().cloned().zip(either).collect(),
            ));
        }
        Ok((joined, carried))
    }

    fn united(&self, columns: &mut Columns, union: Relation) -> Result<Carrying> {
        let own = union.columns().into_iter().map(str::to_owned).collect_vec();
        let carried = self.new_columns(columns);
        let all = [own.clone(), carried.clone()].concat();
        let mut inputs = Vec::new();
        for input in union.inputs {
            let (input, of_input) = self.carried(columns, input)?;
            let sources = own.iter().cloned().chain(of_input);
            inputs.push(input.with(Operation::Rename(
                all.iter().cloned().zip(sources).collect(),
            )));
        }
        Ok((Operation::Union(all).over(inputs), carried))
    }

    fn limited(
        &self,
        columns: &mut Columns,
        mut input: Relation,
        skipped: u64,
        rows: Option<u64>,
    ) -> Result<Carrying> {
        let mut order = Vec::new();
        if let Operation::Sort(keys) = input.operation {
            order = keys;
            input = input.inputs.remove(0);
        }
        let (input, carried) = self.carried(columns, input)?;
        let column = columns.add("row_number", &DataType::Int64);
        let count = |rows: u64| lit(i64::try_from(rows).unwrap_or(i64::MAX));
        let number = || Expression::reference(&column);
        let last = rows.map(|rows| number().lt_eq(count(skipped.saturating_add(rows))));
        let kept = Operation::Filter(
            last.into_iter()
                .chain([number().gt(count(skipped))])
                .collect(),
        );
        let numbered = input.with(Operation::Number {
            groups: carried.clone(),
            order: order.clone(),
            column,
        });
        Ok((numbered.with(kept).with(Operation::Sort(order)), carried))
    }
}
