//! Plans each relation of a query with the nodes that the other verbs use.

use std::collections::{BTreeSet, HashMap};

use anabranch_core::Error;
use anabranch_engine::plan::join::{self, PairOrder, Pairing, Side};
use anabranch_engine::plan::{Edge, SortKey, StepPlanner};
use anabranch_pipeline::Diagnostic;
use anabranch_sql::{CompiledQuery, Expression, JoinKind, Key, Operation, Relation};
use arrow::datatypes::DataType;
use datafusion::functions_aggregate::expr_fn::count;
use datafusion::logical_expr::{Expr, lit};
use itertools::Itertools;

use crate::reduce::reduce;
use crate::window::{Call, with_windows};
use crate::{explode, generate, limit, rows, sort, union};

type Lowered = Result<Edge, Diagnostic>;

/// The columns that something above reads. A relation need give no other.
type Needed = BTreeSet<String>;

pub(super) fn plan(
    step: &mut StepPlanner<'_, '_>,
    query: &CompiledQuery,
    inputs: &[Edge],
) -> Lowered {
    let needed = query
        .results
        .iter()
        .map(|(_, column)| column.clone())
        .collect();
    let mut lowering = Lowering {
        step,
        query,
        inputs,
        planned: HashMap::new(),
        latest: None,
    };
    let edge = lowering.lower(&query.relation, &needed)?;
    let results = query
        .results
        .iter()
        .map(|(name, column)| (name.clone(), edge.column(column)));
    Ok(step.project(&edge, results.collect()))
}

struct Lowering<'l, 'p, 'a> {
    step: &'l mut StepPlanner<'p, 'a>,
    query: &'l CompiledQuery,
    inputs: &'l [Edge],
    /// The relations that have their edges already, by address.
    planned: HashMap<*const Relation, Edge>,
    /// In the plan of a recursion's round, the rows of the round before.
    latest: Option<Edge>,
}

fn all_of(relation: &Relation) -> Needed {
    relation.columns().into_iter().map(str::to_owned).collect()
}

fn sort_keys(keys: &[Key]) -> Vec<SortKey> {
    keys.iter()
        .map(|key| SortKey {
            column: key.column.clone(),
            options: key.options,
        })
        .collect()
}

fn and<'a>(needed: &Needed, more: impl IntoIterator<Item = &'a String>) -> Needed {
    needed
        .iter()
        .cloned()
        .chain(more.into_iter().cloned())
        .collect()
}

fn and_read_by<'a>(needed: &Needed, values: impl IntoIterator<Item = &'a Expr>) -> Needed {
    and(
        needed,
        values
            .into_iter()
            .flat_map(Expr::column_refs)
            .map(|column| &column.name),
    )
}

impl Lowering<'_, '_, '_> {
    fn lower(&mut self, relation: &Relation, needed: &Needed) -> Lowered {
        if let Some(edge) = self.planned.get(&std::ptr::from_ref(relation)) {
            return Ok(edge.clone());
        }
        let mut edge = self.operation(relation, needed)?;
        if self.latest.is_none() {
            edge.estimated_rows = self.query.estimated_rows(relation);
        }
        Ok(edge)
    }

    /// With no other columns than those needed. A sort would break ties by them, and so read them.
    fn narrow(&mut self, relation: &Relation, needed: &Needed) -> Lowered {
        let edge = self.lower(relation, needed)?;
        if edge.visible_names().all(|name| needed.contains(name)) {
            return Ok(edge);
        }
        let kept = edge
            .visible_columns()
            .filter(|(name, _)| needed.contains(name));
        Ok(self.step.project(&edge, kept.collect()))
    }

    /// The values that are needed, in the form in which they run.
    fn used(
        &self,
        values: &[(String, Expr)],
        needed: &Needed,
    ) -> Result<Vec<(String, Expression)>, Error> {
        let used = values.iter().filter(|(name, _)| needed.contains(name));
        used.map(|(name, value)| Ok((name.clone(), self.query.expression(value)?)))
            .collect()
    }

    fn renamed(&mut self, input: &Edge, pairs: &[(String, String)], needed: &Needed) -> Edge {
        let used = pairs.iter().filter(|(new, _)| needed.contains(new));
        self.step.project(
            input,
            used.map(|(new, old)| (new.clone(), input.column(old)))
                .collect(),
        )
    }

    fn operation(&mut self, relation: &Relation, needed: &Needed) -> Lowered {
        let inputs = &relation.inputs[..];
        match &relation.operation {
            Operation::Input { index, columns, .. } => {
                let input = self.step.once(&self.inputs[*index]);
                let edge = self.renamed(&input, columns, needed);
                self.step.count_intake_at(&edge);
                Ok(edge)
            }
            Operation::Rows(batch) => Ok(rows::source_of(self.step, batch.clone())),
            Operation::Series { column, rows } => {
                Ok(generate::generate(self.step, *rows, Some(column)))
            }
            Operation::Shared(shared) => {
                let relation = shared.relation.borrow();
                let edge = self.lower(&relation, &all_of(&relation))?;
                self.planned.insert(&*relation, edge.clone());
                Ok(edge)
            }
            Operation::Latest(_) => Ok(self
                .latest
                .clone()
                .ok_or_else(|| Error::Bug("no recursion is open".to_owned()))?),
            Operation::Rename(pairs) => {
                let used = pairs.iter().filter(|(new, _)| needed.contains(new));
                let input = self.lower(&inputs[0], &used.map(|(_, old)| old.clone()).collect())?;
                let is_idle = pairs.iter().all(|(new, old)| new == old)
                    && input.visible_names().all(|it| needed.contains(it));
                Ok(if is_idle {
                    input
                } else {
                    self.renamed(&input, pairs, needed)
                })
            }
            Operation::Filter(conditions) => {
                let input = self.lower(&inputs[0], &and_read_by(needed, conditions))?;
                let predicate = self.query.all_of(conditions)?;
                Ok(predicate.map_or(input.clone(), |it| self.step.filter(&input, it)))
            }
            Operation::Extend(values) => {
                let values = self.used(values, needed)?;
                let input = self.lower(
                    &inputs[0],
                    &and_read_by(needed, values.iter().map(|(_, it)| &it.expr)),
                )?;
                Ok(self.step.extend(&input, values))
            }
            Operation::Join {
                kind,
                conditions,
                as_of,
            } => self.join(inputs, *kind, conditions, as_of.as_deref(), needed),
            Operation::Aggregate { keys, calls } => {
                self.aggregate(&inputs[0], keys, self.used(calls, needed)?)
            }
            Operation::Window(calls) => self.window(&inputs[0], self.used(calls, needed)?, needed),
            Operation::Number {
                groups,
                order,
                column,
            } => {
                let keys = groups.iter().chain(order.iter().map(|key| &key.column));
                let input = self.narrow(&inputs[0], &and(needed, keys))?;
                Ok(self
                    .step
                    .numbered_within(&input, groups, &sort_keys(order), column)?)
            }
            Operation::Sort(keys) => {
                let input =
                    self.narrow(&inputs[0], &and(needed, keys.iter().map(|key| &key.column)))?;
                Ok(sort::sort(self.step, &input, &sort_keys(keys)))
            }
            Operation::Limit { skipped, rows } => self.limit(&inputs[0], *skipped, *rows, needed),
            Operation::Union(columns) => {
                let needed = columns
                    .iter()
                    .filter(|it| needed.contains(*it))
                    .cloned()
                    .collect();
                let inputs = inputs
                    .iter()
                    .map(|input| self.narrow(input, &needed))
                    .try_collect()?;
                Ok(union::union(self.step, inputs))
            }
            Operation::Explode { lists, position } => {
                let input =
                    self.lower(&inputs[0], &and(needed, lists.iter().map(|(_, list)| list)))?;
                let copies = lists
                    .iter()
                    .map(|(item, list)| (item.clone(), input.column(list)));
                let input = self.step.extend(&input, copies.collect());
                let items = lists.iter().map(|(item, _)| item.clone()).collect();
                explode::explode(self.step, &input, items, position.clone(), false)
            }
            Operation::Recursion {
                columns,
                is_distinct,
            } => self.recursion(inputs, columns, *is_distinct),
        }
    }

    fn join(
        &mut self,
        inputs: &[Relation],
        kind: JoinKind,
        conditions: &[Expr],
        as_of: Option<&Expr>,
        needed: &Needed,
    ) -> Lowered {
        let matching = self.query.matching(inputs, conditions)?;
        let needed = and_read_by(needed, conditions.iter().chain(as_of));
        let mut keys = [Vec::new(), Vec::new()];
        for [left, right] in &matching.keys {
            let left = self.query.expression(left)?;
            keys[1].push(self.query.expression(right)?.cast(&left.data_type));
            keys[0].push(left);
        }
        let [left, right] = [0, 1].map(|side| {
            let edge = self.narrow(&inputs[side], &needed)?;
            let (edge, keys) = self
                .step
                .materialize(&edge, std::mem::take(&mut keys[side]));
            let name = ["the left side", "the right side"][side].to_owned();
            Ok::<_, Diagnostic>(Side { name, edge, keys })
        });
        let pairing = Pairing {
            kind: match kind {
                JoinKind::Inner => join::JoinKind::Inner,
                JoinKind::Left => join::JoinKind::Left,
                JoinKind::Full => join::JoinKind::Full,
                JoinKind::Semi => join::JoinKind::Semi,
                JoinKind::Anti => join::JoinKind::Anti,
            },
            condition: self.query.all_of(&matching.rest)?,
            as_of: as_of.map(|it| self.query.expression(it)).transpose()?,
            nulls_match: matching.nulls_match,
            order: PairOrder::Open,
        };
        join::join(self.step, [left?, right?], pairing)
    }

    fn aggregate(
        &mut self,
        input: &Relation,
        keys: &[String],
        calls: Vec<(String, Expression)>,
    ) -> Lowered {
        let (mut results, mut calls): (Vec<_>, Vec<_>) =
            calls.into_iter().map(|(name, it)| (name, it.expr)).unzip();
        let input = self.narrow(input, &and_read_by(&keys.iter().cloned().collect(), &calls))?;
        // Its one row needs some column to stand on.
        if keys.is_empty() && calls.is_empty() {
            results.push(self.step.hidden("rows"));
            calls.push(count(lit(1)));
        }
        reduce(self.step, &input, keys, calls, &results)
    }

    fn window(
        &mut self,
        input: &Relation,
        calls: Vec<(String, Expression)>,
        needed: &Needed,
    ) -> Lowered {
        let input = self.narrow(
            input,
            &and_read_by(needed, calls.iter().map(|(_, it)| &it.expr)),
        )?;
        let span = self.step.step.verb.span;
        let calls = calls
            .into_iter()
            .filter_map(|(column, call)| match call.expr {
                Expr::WindowFunction(function) => Some(Call {
                    column,
                    function: *function,
                    span,
                }),
                _ => None,
            });
        with_windows(self.step, input, calls.collect())
    }

    fn limit(
        &mut self,
        input: &Relation,
        skipped: u64,
        rows: Option<u64>,
        needed: &Needed,
    ) -> Lowered {
        let mut edge = self.lower(input, needed)?;
        if rows != Some(0)
            && !needed
                .iter()
                .all(|name| edge.schema.column_with_name(name).is_none())
        {
            self.step
                .depends_on_order(&edge, "`limit` with no `order by`");
        }
        if let Some(rows) = rows {
            edge = limit::first_rows(self.step, &edge, skipped.saturating_add(rows), false);
        }
        if skipped == 0 {
            return Ok(edge);
        }
        let number = self.step.hidden("row");
        let numbered = self.step.with_row_number(&edge, &number);
        let is_kept =
            Expression::reference(&number).gt(lit(i64::try_from(skipped).unwrap_or(i64::MAX)));
        Ok(self
            .step
            .filter(&numbered, Expression::new(is_kept, &DataType::Boolean)))
    }

    /// The parts of a round that are the same in every round are worked out once, outside it.
    fn recursion(&mut self, parts: &[Relation], columns: &[String], is_distinct: bool) -> Lowered {
        let all = columns.iter().cloned().collect();
        let mut inputs = vec![self.narrow(&parts[0], &all)?];
        let mut addresses = Vec::new();
        for_each_fixed_part(&parts[1], columns, &mut |part| {
            addresses.push(std::ptr::from_ref(part));
            inputs.push(self.lower(part, &all_of(part))?);
            Ok(())
        })?;
        let Self {
            query,
            inputs: of_step,
            ..
        } = *self;
        self.step.recursion(&inputs, is_distinct, |step, mut fed| {
            let latest = Some(fed.remove(0));
            let planned = addresses.into_iter().zip(fed).collect();
            Lowering {
                step,
                query,
                inputs: of_step,
                planned,
                latest,
            }
            .narrow(&parts[1], &all)
        })
    }
}

/// Visits the largest parts of `relation` that do not read the latest rows of the `recursion`.
fn for_each_fixed_part(
    relation: &Relation,
    recursion: &[String],
    visit: &mut dyn FnMut(&Relation) -> Result<(), Diagnostic>,
) -> Result<(), Diagnostic> {
    match &relation.operation {
        _ if !relation.reads_latest(recursion) => visit(relation),
        Operation::Shared(shared) => {
            for_each_fixed_part(&shared.relation.borrow(), recursion, visit)
        }
        Operation::Recursion { .. } => Err(Diagnostic::new(
            "a recursive query cannot read another that is around it",
        )),
        _ => relation
            .inputs
            .iter()
            .try_for_each(|input| for_each_fixed_part(input, recursion, visit)),
    }
}
