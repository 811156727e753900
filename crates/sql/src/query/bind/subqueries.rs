//! Subqueries inside expressions. A call stands in for each until its expression meets the rows
//! that it is worked out for. Then the subquery is joined to those.

use anabranch_core::{Error, Result};
use arrow::datatypes::DataType;
use datafusion::common::internal_err;
use datafusion::logical_expr::{
    ColumnarValue, Expr, Operator, ScalarFunctionArgs, ScalarUDF, ScalarUDFImpl, Signature,
    Volatility, lit,
};
use itertools::Itertools;

use super::{Bound, QueryBinder, is_aggregate};
use crate::binding::{Quantified, Usage, compare_rows, three_valued};
use crate::catalog::{self, Clauses};
use crate::expression::Expression;
use crate::query::conditions::{all, conjuncts, equality, parts, reads_only, replaced, split};
use crate::query::decorrelate::{dependent, lateral};
use crate::query::relation::{JoinKind, Operation, Relation};
use crate::typing::as_json;

#[derive(Clone)]
pub(super) struct Subquery {
    relation: Relation,
    results: Vec<Expr>,
    is_one_row: bool,
    asked: Asked,
}

#[derive(Clone, Copy, PartialEq)]
enum Asked {
    Value,
    Exists,
    Any(Operator),
}

/// Its arguments are the values that the subquery's rows are compared with, and then the outer
/// columns that it reads.
#[derive(Debug, PartialEq, Eq, Hash)]
struct StandIn {
    index: usize,
    data_type: DataType,
    signature: Signature,
}

impl ScalarUDFImpl for StandIn {
    fn name(&self) -> &str {
        "subquery"
    }

    fn signature(&self) -> &Signature {
        &self.signature
    }

    fn return_type(&self, _: &[DataType]) -> datafusion::common::Result<DataType> {
        Ok(self.data_type.clone())
    }

    fn invoke_with_args(&self, _: ScalarFunctionArgs) -> datafusion::common::Result<ColumnarValue> {
        internal_err!("a subquery was not joined to its rows")
    }
}

/// The index of the subquery that `part` stands in for, and its arguments.
fn stood_for(part: &Expr) -> Option<(usize, &[Expr])> {
    let Expr::ScalarFunction(call) = part else {
        return None;
    };
    Some((
        call.func.inner().downcast_ref::<StandIn>()?.index,
        &call.args,
    ))
}

pub(super) fn subqueries_in(value: &Expr) -> Vec<&Expr> {
    parts(value, |part| stood_for(part).is_some())
}

impl QueryBinder<'_> {
    pub(super) fn stand_in(&mut self, bound: Bound, usage: Usage) -> Result<Expr> {
        let results = bound.listed_values();
        let typer = self.columns.typer();
        let (asked, mut arguments, data_type) = match usage {
            Usage::Value if results.len() == 1 => {
                (Asked::Value, Vec::new(), typer.type_of(&results[0])?)
            }
            Usage::Value => {
                return Err(Error::user(
                    "a subquery that stands for one value must have one column",
                ));
            }
            Usage::Exists => (Asked::Exists, Vec::new(), DataType::Boolean),
            Usage::Any(values, operator) => {
                compare_rows(&typer, &values, operator, &results)?;
                (Asked::Any(operator), values, DataType::Boolean)
            }
        };
        let gives_json = asked == Asked::Value && typer.holds_json(&results[0]);
        let free = bound.relation.free();
        arguments.extend(free.iter().map(|column| Expression::reference(column)));
        let signature = match arguments.len() {
            0 => Signature::nullary(Volatility::Stable),
            count => Signature::any(count, Volatility::Stable),
        };
        let index = self.subqueries.len();
        self.subqueries.push(Subquery {
            is_one_row: bound.relation.is_one_row(),
            relation: if free.is_empty() {
                bound.relation.shared()
            } else {
                bound.relation
            },
            results,
            asked,
        });
        let stand_in = StandIn {
            index,
            data_type,
            signature,
        };
        let value = ScalarUDF::from(stand_in).call(arguments);
        Ok(if gives_json { as_json(value) } else { value })
    }

    /// Keeps the rows of `relation` for which `condition` is true.
    pub(super) fn filter(&mut self, relation: &mut Relation, condition: Expr) -> Result<()> {
        let typer = self.columns.typer();
        let (plain, others) = split(&typer, conjuncts(&typer, condition), |it| {
            subqueries_in(it).is_empty()
        });
        relation.add(Operation::Filter(plain));
        for condition in others {
            if !self.filter_by_join(relation, &condition)? {
                let condition = self.attach(relation, condition)?;
                relation.add(Operation::Filter(vec![condition]));
            }
        }
        Ok(())
    }

    /// Tests `condition` with a semi or an anti join, if one can.
    fn filter_by_join(&mut self, relation: &mut Relation, condition: &Expr) -> Result<bool> {
        let (tested, kind) = match condition {
            Expr::Not(operand) => (&**operand, JoinKind::Anti),
            other => (other, JoinKind::Semi),
        };
        let Some((index, arguments)) = stood_for(tested) else {
            return Ok(false);
        };
        let subquery = self.subqueries[index].clone();
        let conditions = match (subquery.asked, kind) {
            (Asked::Exists, _) if !arguments.is_empty() => Vec::new(),
            (Asked::Any(Operator::Eq), JoinKind::Semi) => {
                self.equalities(relation, arguments, &subquery)?
            }
            _ => return Ok(false),
        };
        *relation = dependent(
            self.columns,
            std::mem::take(relation),
            subquery.relation,
            kind,
            conditions,
        )?;
        Ok(true)
    }

    /// That each result of the subquery equals its value, which becomes a column of `relation`.
    fn equalities(
        &mut self,
        relation: &mut Relation,
        values: &[Expr],
        subquery: &Subquery,
    ) -> Result<Vec<Expr>> {
        let mut conditions = Vec::new();
        for (value, result) in values.iter().zip(&subquery.results) {
            let condition =
                self.columns
                    .typer()
                    .binary(value.clone(), Operator::Eq, result.clone())?;
            let Some(([value, result], _)) = equality(&condition) else {
                return Err(Error::Bug(
                    "an equality has become something else".to_owned(),
                ));
            };
            let column =
                Expression::reference(&self.materialize(relation, vec![value.clone()])?[0]);
            conditions.push(
                self.columns
                    .typer()
                    .binary(column, Operator::Eq, result.clone())?,
            );
        }
        Ok(conditions)
    }

    /// Joins the subqueries in `value` to `relation`, and gives `value` over the columns that they add.
    pub(super) fn attach(&mut self, relation: &mut Relation, mut value: Expr) -> Result<Expr> {
        while let Some(call) = subqueries_in(&value).first().map(|call| (*call).clone()) {
            let known = self
                .attached
                .get(&call)
                .filter(|it| reads_only(it, &relation.column_set()));
            let result = match known {
                Some(known) => known.clone(),
                None => self.joined(relation, &call)?,
            };
            value = replaced(value, |part| (*part == call).then(|| result.clone()))?;
            self.attached.insert(call, result);
        }
        Ok(value)
    }

    fn joined(&mut self, relation: &mut Relation, call: &Expr) -> Result<Expr> {
        let (index, arguments) = stood_for(call).unwrap_or_default();
        let subquery = self.subqueries[index].clone();
        match (subquery.asked, &subquery.results[..]) {
            (Asked::Exists, _) => self.exists(relation, &subquery, Vec::new()),
            (Asked::Value, [result, ..]) if subquery.is_one_row => {
                *relation = lateral(
                    self.columns,
                    std::mem::take(relation),
                    subquery.relation.clone(),
                )?;
                Ok(result.clone())
            }
            (Asked::Value, [result, ..]) => {
                let typer = self.columns.typer();
                let pick = if typer.type_of(result)?.is_nested() {
                    "first_value"
                } else {
                    "min"
                };
                let value = Clauses::default().call(&typer, pick, vec![result.clone()])?;
                let count = self.summed_up("count", Vec::new())?;
                let [value, count] = self.summary(relation, subquery.relation, [value, count])?;
                Ok(self.columns.typer().call("only_row", vec![value, count])?)
            }
            (Asked::Any(operator), [_]) => {
                self.any_value(relation, &subquery, &arguments[0], operator)
            }
            (Asked::Any(Operator::Eq), results) => {
                self.any_row(relation, &subquery, &arguments[..results.len()])
            }
            _ => Err(Error::user(
                "several values can be compared with a subquery only by `in`",
            )),
        }
    }

    fn summed_up(&mut self, function: &str, arguments: Vec<Expr>) -> Result<Expr> {
        let entry = catalog::aggregate(function)
            .ok_or_else(|| Error::Bug(format!("there is no {function}")))?;
        Ok(entry.call(&self.columns.typer(), Clauses::default(), arguments)?)
    }

    /// Gives each row of `relation` the `values`, which are aggregates of what `rows` are for it.
    fn summary<const N: usize>(
        &mut self,
        relation: &mut Relation,
        rows: Relation,
        mut values: [Expr; N],
    ) -> Result<[Expr; N]> {
        let calls = self.extract(&mut values.each_mut(), is_aggregate)?;
        let one_row = rows.with(Operation::Aggregate {
            keys: Vec::new(),
            calls,
        });
        *relation = lateral(self.columns, std::mem::take(relation), one_row)?;
        Ok(values)
    }

    fn exists(
        &mut self,
        relation: &mut Relation,
        subquery: &Subquery,
        conditions: Vec<Expr>,
    ) -> Result<Expr> {
        let count = self.summed_up("count", Vec::new())?;
        let rows = subquery
            .relation
            .clone()
            .with(Operation::Filter(conditions));
        let [count] = self.summary(relation, rows, [count])?;
        Ok(count.gt(lit(0_i64)))
    }

    fn any_value(
        &mut self,
        relation: &mut Relation,
        subquery: &Subquery,
        value: &Expr,
        operator: Operator,
    ) -> Result<Expr> {
        let value = Expression::reference(&self.materialize(relation, vec![value.clone()])?[0]);
        let mut is_among = lit(false);
        let mut ends = [Expr::default(), Expr::default()];
        if operator == Operator::Eq {
            let conditions = self.equalities(relation, std::slice::from_ref(&value), subquery)?;
            is_among = self.exists(relation, subquery, conditions)?;
        } else {
            // The results are compared in the type that they share with the value.
            let compared = self.columns.typer().binary(
                value.clone(),
                Operator::Eq,
                subquery.results[0].clone(),
            )?;
            let results =
                Vec::from_iter(equality(&compared).map(|([_, result], _)| result.clone()));
            ends = [
                self.summed_up("min", results.clone())?,
                self.summed_up("max", results)?,
            ];
        }
        let [least, greatest] = ends;
        let rows = self.summed_up("count", Vec::new())?;
        let values = self.summed_up("count", subquery.results.clone())?;
        let [least, greatest, rows, values] = self.summary(
            relation,
            subquery.relation.clone(),
            [least, greatest, rows, values],
        )?;
        let results = Quantified {
            least,
            greatest,
            has_null: rows.clone().gt(values),
            has_any: rows.gt(lit(0_i64)),
        };
        results.any(&self.columns.typer(), value, operator, || Ok(is_among))
    }

    /// A comparison of two rows is unknown only if one holds a null, so few pairs are tried for that.
    fn any_row(
        &mut self,
        relation: &mut Relation,
        subquery: &Subquery,
        values: &[Expr],
    ) -> Result<Expr> {
        let conditions = self.equalities(relation, values, subquery)?;
        let is_among = self.exists(relation, subquery, conditions.clone())?;
        let is_unknown = all(conditions.clone()).unwrap_or_default().is_null();
        let mut some_unknown = lit(false);
        for side in [0, 1] {
            let operands = conditions
                .iter()
                .filter_map(|it| Some(equality(it)?.0[side].clone()));
            let has_null = operands.map(Expr::is_null).reduce(Expr::or);
            let tests = has_null
                .into_iter()
                .chain([is_unknown.clone()])
                .collect_vec();
            some_unknown = some_unknown.or(self.exists(relation, subquery, tests)?);
        }
        Ok(three_valued(&self.columns.typer(), is_among, some_unknown)?)
    }
}
