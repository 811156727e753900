//! The joins of `from`.

use anabranch_core::{Error, Result};
use arrow::datatypes::DataType;
use datafusion::logical_expr::{BinaryExpr, Expr, Operator, lit};
use datafusion::sql::sqlparser::ast::{self, Ident, JoinConstraint, JoinOperator};
use itertools::Itertools;

use super::clause::Visible;
use super::results::parts_of;
use super::subqueries::subqueries_in;
use super::{Bound, QueryBinder, refuse_calls};
use crate::binding::{Named, Names, Reach, is_same_name, refuse, unsupported};
use crate::expression::Expression;
use crate::query::conditions::{across, all, conjuncts, equality, reads_any, replaced};
use crate::query::decorrelate::{correlated, dependent, lateral};
use crate::query::relation::{JoinKind, Operation, Relation};

/// The kind, whether the sides are swapped, and what pairs their rows.
fn kind_of(join: &ast::Join) -> Result<(JoinKind, bool, &JoinConstraint)> {
    use JoinOperator as Written;
    let (kind, is_swapped, constraint) = match &join.join_operator {
        Written::CrossJoin(none @ JoinConstraint::None) => {
            return Ok((JoinKind::Inner, false, none));
        }
        Written::CrossApply => return Ok((JoinKind::Inner, false, &JoinConstraint::None)),
        Written::OuterApply => return Ok((JoinKind::Left, false, &JoinConstraint::None)),
        Written::Join(it) | Written::Inner(it) => (JoinKind::Inner, false, it),
        Written::Left(it) | Written::LeftOuter(it) => (JoinKind::Left, false, it),
        Written::Right(it) | Written::RightOuter(it) => (JoinKind::Left, true, it),
        Written::FullOuter(it) => (JoinKind::Full, false, it),
        Written::Semi(it) | Written::LeftSemi(it) => (JoinKind::Semi, false, it),
        Written::RightSemi(it) => (JoinKind::Semi, true, it),
        Written::Anti(it) | Written::LeftAnti(it) => (JoinKind::Anti, false, it),
        Written::RightAnti(it) => (JoinKind::Anti, true, it),
        _ => return unsupported(join.to_string().trim()),
    };
    match constraint {
        JoinConstraint::None => Err(Error::user(
            "a join needs `on` or `using`; for every pair, write `cross join`",
        )),
        _ => Ok((kind, is_swapped, constraint)),
    }
}

/// The left's column and the right's, for each key of `using` or of `natural`.
fn shared_keys(
    constraint: &JoinConstraint,
    left: &Names,
    right: &Names,
) -> Result<Vec<[Named; 2]>> {
    let names = match constraint {
        JoinConstraint::Using(names) => names
            .iter()
            .map(|it| Ident::new(parts_of(it).join(".").replace('"', "")))
            .collect(),
        JoinConstraint::Natural => {
            let shared = left.listed().filter(|it| {
                right
                    .listed()
                    .any(|other| is_same_name(&it.name, &other.name))
            });
            shared.map(|it| Ident::new(&it.name)).collect()
        }
        _ => Vec::new(),
    };
    names
        .iter()
        .map(|name| Ok([left.require(name)?.clone(), right.require(name)?.clone()]))
        .collect()
}

impl QueryBinder<'_> {
    pub(super) fn with_joins(
        &mut self,
        syntax: &ast::TableWithJoins,
        beside: &Names,
    ) -> Result<Bound> {
        let first = self.table(&syntax.relation, beside)?;
        syntax
            .joins
            .iter()
            .try_fold(first, |left, join| self.join(left, join, beside))
    }

    fn join(&mut self, left: Bound, join: &ast::Join, beside: &Names) -> Result<Bound> {
        let (kind, is_swapped, constraint) = kind_of(join)?;
        // `syntax` marks an as-of join so.
        let is_as_of = join.global;
        let beside = Names([&beside.0[..], &left.names.0].concat());
        let is_applied = matches!(
            join.join_operator,
            JoinOperator::CrossApply | JoinOperator::OuterApply
        );
        let seen = if is_applied {
            &beside
        } else {
            &Names::default()
        };
        let right = self.inside(seen, |binder| binder.table(&join.relation, &beside))?;
        if (is_swapped || is_as_of || kind == JoinKind::Full)
            && !correlated(&left.relation, &right.relation).is_empty()
        {
            return Err(Error::user(
                "the right side of a right, full or as-of join cannot read the left's columns",
            ));
        }

        let keys = shared_keys(constraint, &left.names, &right.names)?;
        let mut both = Names([&left.names.0[..], &right.names.0].concat());
        let condition = match constraint {
            JoinConstraint::On(syntax) => self.condition(Visible::only(&both), syntax)?,
            _ => self.on_keys(&keys, is_as_of)?,
        };
        refuse_calls(&condition, "`on`")?;
        let [left, right] = if is_swapped {
            [right, left]
        } else {
            [left, right]
        };
        let mut relation =
            self.paired([left.relation, right.relation], kind, condition, is_as_of)?;
        if matches!(kind, JoinKind::Semi | JoinKind::Anti) {
            return Ok(Bound {
                relation,
                names: left.names,
            });
        }

        let mut merged = Vec::new();
        for pair in &keys {
            let values = pair
                .iter()
                .map(|it| Expression::reference(&it.column))
                .collect_vec();
            let value = match kind {
                JoinKind::Full => self.columns.typer().call("coalesce", values)?,
                _ => values[usize::from(is_swapped)].clone(),
            };
            merged.push(Named::new(
                &pair[0].name,
                &self.materialize(&mut relation, vec![value])?[0],
            ));
            let is_key = |it: &&mut Named| {
                pair.iter()
                    .any(|key| key.column == it.column && key.name == it.name)
            };
            both.0
                .iter_mut()
                .filter(is_key)
                .for_each(|named| named.reach = Reach::Qualified);
        }
        Ok(Bound {
            relation,
            names: Names([merged, both.0].concat()),
        })
    }

    /// The last key of an as-of join is its time.
    fn on_keys(&mut self, keys: &[[Named; 2]], is_as_of: bool) -> Result<Expr> {
        let typer = self.columns.typer();
        let conditions = keys.iter().enumerate().map(|(at, pair)| {
            let [left, right] = pair.each_ref().map(|it| Expression::reference(&it.column));
            typer.binary(
                left,
                if is_as_of && at + 1 == keys.len() {
                    Operator::GtEq
                } else {
                    Operator::Eq
                },
                right,
            )
        });
        Ok(all(conditions.collect::<Result<Vec<_>, _>>()?).unwrap_or(lit(true)))
    }

    fn paired(
        &mut self,
        mut sides: [Relation; 2],
        kind: JoinKind,
        mut condition: Expr,
        is_as_of: bool,
    ) -> Result<Relation> {
        if kind == JoinKind::Inner && !is_as_of {
            let [left, right] = sides;
            let mut pairs = lateral(self.columns, left, right)?;
            self.filter(&mut pairs, condition)?;
            return Ok(pairs);
        }
        for call in subqueries_in(&condition).into_iter().cloned().collect_vec() {
            let reads = sides
                .each_ref()
                .map(|side| reads_any(&call, &side.column_set()));
            refuse(&[(
                "a subquery on both sides of an outer join",
                reads == [true, true],
            )])?;
            let value = self.attach(&mut sides[usize::from(!reads[0])], call.clone())?;
            condition = replaced(condition, |part| (*part == call).then(|| value.clone()))?;
        }
        let conditions = conjuncts(&self.columns.typer(), condition);
        let [left, right] = sides;
        match kind {
            _ if is_as_of => self.as_of([left, right], kind, conditions),
            JoinKind::Full => Ok(Operation::join(kind, conditions).over([left, right])),
            _ => dependent(self.columns, left, right, kind, conditions),
        }
    }

    /// Of the right's rows with one key and one time, the first counts.
    fn as_of(
        &mut self,
        [left, mut right]: [Relation; 2],
        kind: JoinKind,
        conditions: Vec<Expr>,
    ) -> Result<Relation> {
        use Operator::{Gt, GtEq, Lt, LtEq};
        let sides = [left.column_set(), right.column_set()];
        let mut keys = Vec::new();
        let mut equalities = Vec::new();
        let mut inequalities = Vec::new();
        let unclear = || {
            Error::user(
                "an as-of join needs one inequality between its sides, and may have equal keys",
            )
        };
        for condition in conditions {
            let (operands, list) = match &condition {
                _ if !reads_any(&condition, &sides[0]) => {
                    right.add(Operation::Filter(vec![condition]));
                    continue;
                }
                Expr::BinaryExpr(BinaryExpr {
                    left,
                    op: Lt | LtEq | Gt | GtEq,
                    right,
                }) => ([&**left, right], &mut inequalities),
                other => (equality(other).ok_or_else(unclear)?.0, &mut equalities),
            };
            keys.push(across(operands, sides.each_ref()).ok_or_else(unclear)?[1].clone());
            list.push(condition);
        }
        let as_of = inequalities
            .into_iter()
            .exactly_one()
            .map_err(|_| unclear())?;
        let groups = self
            .materialize(&mut right, keys)?
            .into_iter()
            .unique()
            .collect();
        let column = self.columns.add("row_number", &DataType::Int64);
        let is_first = vec![Expression::reference(&column).eq(lit(1_i64))];
        right.add(Operation::Number {
            groups,
            order: Vec::new(),
            column,
        });
        let join = Operation::Join {
            kind: JoinKind::Left,
            conditions: equalities,
            as_of: Some(Box::new(as_of)),
        };
        let joined = join.over([left, right.with(Operation::Filter(is_first.clone()))]);
        Ok(if kind == JoinKind::Inner {
            joined.with(Operation::Filter(is_first))
        } else {
            joined
        })
    }
}
