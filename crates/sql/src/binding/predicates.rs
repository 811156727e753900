//! Comparisons and other tests, each of which is null where SQL says that its result is unknown.

use anabranch_core::{Error, Result};
use arrow::datatypes::DataType;
use datafusion::common::ScalarValue;
use datafusion::logical_expr::Operator::{
    self, And, Eq, Gt, GtEq, IsDistinctFrom, IsNotDistinctFrom, Lt, LtEq, NotEq, Or,
};
use datafusion::logical_expr::{Expr, Like, lit};
use datafusion::sql::sqlparser::ast::{self, BinaryOperator, ValueWithSpan};
use itertools::Itertools;

use super::operators::comparison;
use super::patterns::{similar_to, with_backslashes};
use super::{Binder, Usage, unbracketed, unsupported};
use crate::typing::Typer;

/// Compares two rows of values, from their first.
pub(crate) fn compare_rows(
    typer: &Typer,
    left: &[Expr],
    operator: Operator,
    right: &[Expr],
) -> Result<Expr> {
    if left.len() != right.len() {
        let [left, right] = [left.len(), right.len()];
        return Err(Error::user(format!(
            "a comparison has {left} values on one side, and {right} on the other"
        )));
    }
    let ([ours, our_rest @ ..], [theirs, their_rest @ ..]) = (left, right) else {
        return unsupported("()");
    };
    let first = |operator| typer.binary(ours.clone(), operator, theirs.clone());
    if our_rest.is_empty() {
        return Ok(first(operator)?);
    }
    let rest = compare_rows(typer, our_rest, operator, their_rest)?;
    Ok(match operator {
        Eq | IsNotDistinctFrom => first(operator)?.and(rest),
        NotEq | IsDistinctFrom => first(operator)?.or(rest),
        Lt | LtEq => first(Lt)?.or(first(Eq)?.and(rest)),
        _ => first(Gt)?.or(first(Eq)?.and(rest)),
    })
}

/// What decides whether an operator holds between a value and any of some others.
pub(crate) struct Quantified {
    pub least: Expr,
    pub greatest: Expr,
    pub has_null: Expr,
    pub has_any: Expr,
}

impl Quantified {
    /// `is_among` says whether `value` equals one of them.
    pub fn any(
        self,
        typer: &Typer,
        value: Expr,
        operator: Operator,
        is_among: impl FnOnce() -> Result<Expr>,
    ) -> Result<Expr> {
        let with = |other: &Expr| typer.binary(value.clone(), operator, other.clone());
        let holds = match operator {
            Eq => is_among()?,
            NotEq => with(&self.least)?.or(with(&self.greatest)?),
            Lt | LtEq => with(&self.greatest)?,
            Gt | GtEq => with(&self.least)?,
            other => return unsupported(format!("{other} any")),
        };
        let is_unknown = self.has_null.or(value.is_null().and(self.has_any));
        Ok(three_valued(typer, holds, is_unknown)?)
    }
}

pub(crate) fn three_valued(
    typer: &Typer,
    holds: Expr,
    is_unknown: Expr,
) -> datafusion::common::Result<Expr> {
    let unknown = lit(ScalarValue::Boolean(None));
    typer.case(
        vec![(holds, lit(true)), (is_unknown, unknown)],
        Some(lit(false)),
    )
}

/// Joins `conditions` in a tree of the least depth, so that a long list needs no deep stack.
fn combined(typer: &Typer, operator: Operator, conditions: Vec<Expr>) -> Result<Expr> {
    let all = conditions
        .into_iter()
        .map(Ok)
        .tree_reduce(|one, other| typer.binary(one?, operator, other?));
    Ok(all.unwrap_or(Ok(lit(operator == And)))?)
}

impl Binder<'_> {
    pub(super) fn predicate(&mut self, syntax: &ast::Expr) -> Result<Expr> {
        use ast::Expr as Syntax;
        let (test, is_negated) = match syntax {
            Syntax::IsNull(value) => (self.test(value, Expr::IsNull)?, false),
            Syntax::IsNotNull(value) => (self.test(value, Expr::IsNotNull)?, false),
            Syntax::IsTrue(value) => (self.test(value, Expr::IsTrue)?, false),
            Syntax::IsNotTrue(value) => (self.test(value, Expr::IsNotTrue)?, false),
            Syntax::IsFalse(value) => (self.test(value, Expr::IsFalse)?, false),
            Syntax::IsNotFalse(value) => (self.test(value, Expr::IsNotFalse)?, false),
            Syntax::IsUnknown(value) => (self.test(value, Expr::IsUnknown)?, false),
            Syntax::IsNotUnknown(value) => (self.test(value, Expr::IsNotUnknown)?, false),
            Syntax::IsDistinctFrom(left, right) => {
                (self.compare(left, IsDistinctFrom, right)?, false)
            }
            Syntax::IsNotDistinctFrom(left, right) => {
                (self.compare(left, IsNotDistinctFrom, right)?, false)
            }
            Syntax::Between {
                expr,
                negated,
                low,
                high,
            } => {
                let [value, low, high] = [self.row(expr)?, self.row(low)?, self.row(high)?];
                let typer = self.typer();
                let from = compare_rows(&typer, &value, GtEq, &low)?;
                (
                    typer.binary(from, And, compare_rows(&typer, &value, LtEq, &high)?)?,
                    *negated,
                )
            }
            Syntax::InList {
                expr,
                list,
                negated,
            } => (self.any_listed(expr, Eq, list)?, *negated),
            Syntax::InSubquery {
                expr,
                subquery,
                negated,
            } => {
                let values = self.row(expr)?;
                (
                    self.context.subquery(subquery, Usage::Any(values, Eq))?,
                    *negated,
                )
            }
            Syntax::Exists { subquery, negated } => {
                (self.context.subquery(subquery, Usage::Exists)?, *negated)
            }
            Syntax::AnyOp {
                left,
                compare_op,
                right,
                ..
            } => (self.any(left, quantified(compare_op)?, right)?, false),
            Syntax::AllOp {
                left,
                compare_op,
                right,
            } => {
                let opposite = quantified(compare_op)?.negate().unwrap_or(Eq);
                (self.any(left, opposite, right)?, true)
            }
            Syntax::Like {
                negated,
                any,
                expr,
                pattern,
                escape_char,
            }
            | Syntax::ILike {
                negated,
                any,
                expr,
                pattern,
                escape_char,
            } => {
                let like = Like::new(
                    *negated,
                    self.bind(expr)?.into(),
                    Box::default(),
                    None,
                    matches!(syntax, Syntax::ILike { .. }),
                );
                (self.like(like, *any, pattern, escape_char.as_ref())?, false)
            }
            Syntax::SimilarTo {
                negated,
                expr,
                pattern,
                escape_char: None,
            } => {
                let arguments = vec![self.bind(expr)?, similar_to(&self.bind(pattern)?)?];
                (self.call("regexp_like", arguments)?, *negated)
            }
            other => return unsupported(other),
        };
        Ok(if is_negated {
            self.typer().settle(Expr::Not(Box::new(test)))?
        } else {
            test
        })
    }

    /// A row passes a test if all of its values do.
    fn test(&mut self, syntax: &ast::Expr, test: fn(Box<Expr>) -> Expr) -> Result<Expr> {
        let values = self.row(syntax)?;
        let typer = self.typer();
        let tests = values
            .into_iter()
            .map(|value| typer.settle(test(Box::new(value))));
        combined(&typer, And, tests.try_collect()?)
    }

    /// The values of `(a, b)`, or else the one value.
    fn row(&mut self, syntax: &ast::Expr) -> Result<Vec<Expr>> {
        match unbracketed(syntax) {
            ast::Expr::Tuple(values) => self.all(values),
            single => self.all([single]),
        }
    }

    pub(super) fn compare(
        &mut self,
        left: &ast::Expr,
        operator: Operator,
        right: &ast::Expr,
    ) -> Result<Expr> {
        let [left, right] = [self.row(left)?, self.row(right)?];
        compare_rows(&self.typer(), &left, operator, &right)
    }

    fn any_listed(
        &mut self,
        left: &ast::Expr,
        operator: Operator,
        list: &[ast::Expr],
    ) -> Result<Expr> {
        let left = self.row(left)?;
        let rows: Vec<_> = list.iter().map(|row| self.row(row)).try_collect()?;
        let typer = self.typer();
        if let ([value], Eq) = (&left[..], operator)
            && rows
                .iter()
                .all(|row| matches!(row[..], [Expr::Literal(..)]))
            && rows.len() > 1
        {
            return Ok(typer.settle(value.clone().in_list(rows.concat(), false))?);
        }
        let each = rows
            .iter()
            .map(|row| compare_rows(&typer, &left, operator, row));
        combined(&typer, Or, each.try_collect()?)
    }

    fn any(&mut self, left: &ast::Expr, operator: Operator, right: &ast::Expr) -> Result<Expr> {
        let list = match unbracketed(right) {
            ast::Expr::Subquery(query) => {
                let values = self.row(left)?;
                return self.context.subquery(query, Usage::Any(values, operator));
            }
            ast::Expr::Array(list) => return self.any_listed(left, operator, &list.elem),
            other => self.bind(other)?,
        };
        let value = self.bind(left)?;
        let typer = self.typer();
        let of_list = |function| typer.call(function, vec![list.clone()]);
        let count = |list| typer.cast(typer.call("array_length", vec![list])?, &DataType::Int64);
        let has_null = typer.binary(count(list.clone())?, Gt, count(of_list("array_compact")?)?)?;
        let items = Quantified {
            least: of_list("array_min")?,
            greatest: of_list("array_max")?,
            has_null: list.clone().is_null().or(has_null),
            has_any: typer.binary(count(list.clone())?, Gt, lit(0_i64))?,
        };
        let is_among = || Ok(typer.call("array_has", vec![list.clone(), value.clone()])?);
        items.any(&typer, value.clone(), operator, is_among)
    }

    /// `like` lacks its pattern, of which there is a list if it `takes_any`.
    fn like(
        &mut self,
        like: Like,
        takes_any: bool,
        pattern: &ast::Expr,
        escape: Option<&ValueWithSpan>,
    ) -> Result<Expr> {
        let patterns = match unbracketed(pattern) {
            ast::Expr::Array(ast::Array { elem: list, .. }) | ast::Expr::Tuple(list)
                if takes_any =>
            {
                self.all(list)?
            }
            single => self.all([single])?,
        };
        let typer = self.typer();
        let mut tests = Vec::new();
        for pattern in patterns {
            let pattern = Box::new(escape.map_or(Ok(pattern.clone()), |escape| {
                with_backslashes(&pattern, escape)
            })?);
            tests.push(typer.settle(Expr::Like(Like {
                pattern,
                ..like.clone()
            }))?);
        }
        combined(&typer, Or, tests)
    }

    /// Whether two periods share a time. Each has its start and not its end, unless those are one.
    pub(super) fn overlaps(&mut self, left: &ast::Expr, right: &ast::Expr) -> Result<Expr> {
        let [(our_start, our_end), (their_start, their_end)] =
            [self.period(left)?, self.period(right)?];
        let typer = self.typer();
        let starts_within = |start: &Expr, other_start: &Expr, other_end: Expr| -> Result<Expr> {
            let is_later = typer.binary(start.clone(), Gt, other_start.clone())?;
            Ok(is_later.and(typer.binary(start.clone(), Lt, other_end)?))
        };
        let cases = vec![
            starts_within(&our_start, &their_start, their_end.clone())?,
            starts_within(&their_start, &our_start, our_end.clone())?,
            typer.binary(our_start, Eq, their_start)?.and(
                our_end
                    .is_not_null()
                    .and(their_end.is_not_null())
                    .or(lit(ScalarValue::Boolean(None))),
            ),
        ];
        combined(&typer, Or, cases)
    }

    /// The earlier of a period's two ends, or the one that is known, and then the other.
    fn period(&mut self, syntax: &ast::Expr) -> Result<(Expr, Expr)> {
        let Ok([start, mut end]) = <[Expr; 2]>::try_from(self.row(syntax)?) else {
            return Err(Error::user(
                "`overlaps` needs a start and an end on each side",
            ));
        };
        let typer = self.typer();
        if matches!(typer.type_of(&end)?, DataType::Interval(_)) {
            end = typer.binary(start.clone(), Operator::Plus, end)?;
        }
        let has_both = start.clone().is_not_null().and(end.clone().is_not_null());
        let [earlier, later] =
            ["least", "greatest"].map(|it| typer.call(it, vec![start.clone(), end.clone()]));
        Ok((earlier?, typer.case(vec![(has_both, later?)], None)?))
    }
}

fn quantified(written: &BinaryOperator) -> Result<Operator> {
    let operator = comparison(written).filter(|operator| *operator != IsNotDistinctFrom);
    operator.map_or_else(|| unsupported(format!("{written} any")), Ok)
}
