//! One `select`, whose clauses apply in the order in which they are bound here.

use anabranch_core::{Error, Result};
use arrow::datatypes::DataType;
use datafusion::common::tree_node::TreeNode;
use datafusion::logical_expr::{Expr, lit};
use datafusion::sql::sqlparser::ast::{self, Distinct, SelectFlavor, SelectItem};
use indexmap::IndexSet;
use itertools::Itertools;

use super::clause::Visible;
use super::ordering::{OrderKey, Term};
use super::{Bound, QueryBinder, is_aggregate, is_unnest, is_window, refuse_calls};
use crate::binding::refuse;
use crate::expression::Expression;
use crate::query::conditions::{parts, reads_any};
use crate::query::relation::{Key, Operation, Relation};

/// The expressions that are worked out after `where`.
struct Later {
    results: Vec<Expr>,
    having: Option<Expr>,
    qualify: Option<Expr>,
    distinct_on: Vec<Term>,
    order: Vec<OrderKey>,
}

impl Later {
    fn values(&mut self) -> Vec<&mut Expr> {
        let terms = self
            .distinct_on
            .iter_mut()
            .chain(self.order.iter_mut().map(|key| &mut key.term));
        let conditions = self.having.iter_mut().chain(&mut self.qualify);
        self.results
            .iter_mut()
            .chain(conditions)
            .chain(terms.filter_map(Term::value_mut))
            .collect()
    }
}

fn refuse_other_clauses(select: &ast::Select) -> Result<()> {
    let ast::Select {
        select_token: _,
        optimizer_hints: _,
        distinct: _,
        select_modifiers,
        top,
        top_before_distinct: _,
        projection: _,
        exclude,
        into,
        from: _,
        lateral_views,
        prewhere,
        selection: _,
        connect_by,
        group_by: _,
        cluster_by,
        distribute_by,
        sort_by,
        having: _,
        named_window: _,
        qualify: _,
        window_before_qualify: _,
        value_table_mode,
        flavor: _,
    } = select;
    if into.is_some() {
        return Err(super::sets::cannot_write());
    }
    refuse(&[
        (
            "select with a modifier",
            select_modifiers.is_some() || value_table_mode.is_some(),
        ),
        ("top", top.is_some()),
        ("exclude after the list", exclude.is_some()),
        ("lateral view", !lateral_views.is_empty()),
        ("prewhere", prewhere.is_some()),
        ("connect by", !connect_by.is_empty()),
        ("cluster by", !cluster_by.is_empty()),
        ("distribute by", !distribute_by.is_empty()),
        ("sort by", !sort_by.is_empty()),
    ])
}

impl QueryBinder<'_> {
    /// Also gives the keys of `order_by`, which can read columns that are no results.
    pub(super) fn select(
        &mut self,
        select: &ast::Select,
        order_by: Option<&ast::OrderBy>,
    ) -> Result<(Bound, Vec<Key>)> {
        refuse_other_clauses(select)?;
        let Bound {
            mut relation,
            names,
        } = self.tables(&select.from)?;
        let visible = Visible {
            windows: &select.named_window,
            ..Visible::only(&names)
        };
        let results = match select.flavor {
            SelectFlavor::FromFirstNoSelect => {
                self.results(visible, &[SelectItem::Wildcard(Default::default())])?
            }
            _ => self.results(visible, &select.projection)?,
        };
        let visible = Visible {
            aliases: &results.aliases,
            ..visible
        };
        if let Some(syntax) = &select.selection {
            let condition = self.condition(visible, syntax)?;
            refuse_calls(&condition, "`where`")?;
            self.filter(&mut relation, condition)?;
        }

        let grouping = self.grouping(visible, &select.group_by, &results)?;
        let keys = grouping
            .iter()
            .flat_map(|it| it.keys.iter().cloned())
            .collect_vec();
        let has_groups = grouping.is_some()
            || select.having.is_some()
            || results
                .values
                .iter()
                .any(|it| !parts(it, is_aggregate).is_empty());
        let visible = Visible {
            keys: has_groups.then_some(&keys),
            ..visible
        };
        let distinct_on = match &select.distinct {
            Some(Distinct::On(keys)) => &keys[..],
            _ => &[],
        };
        let mut later = Later {
            having: select
                .having
                .as_ref()
                .map(|it| self.condition(visible, it))
                .transpose()?,
            qualify: select
                .qualify
                .as_ref()
                .map(|it| self.condition(visible, it))
                .transpose()?,
            distinct_on: distinct_on
                .iter()
                .map(|it| self.term(visible, &results, it))
                .try_collect()?,
            order: self.order(visible, &results, order_by)?,
            results: results.values.clone(),
        };
        if has_groups
            || later
                .values()
                .iter()
                .any(|it| !parts(it, is_aggregate).is_empty())
        {
            self.group(
                &mut relation,
                grouping.unwrap_or_default(),
                &mut later.values(),
            )?;
        }
        if let Some(condition) = later.having.take() {
            refuse_calls(&condition, "`having`")?;
            self.filter(&mut relation, condition)?;
        }
        self.windows(&mut relation, &mut later.values())?;
        if let Some(condition) = later.qualify.take() {
            refuse_calls(&condition, "`qualify`")?;
            self.filter(&mut relation, condition)?;
        }
        self.unnest(&mut relation, &mut later.values())?;
        let is_distinct = select.distinct == Some(Distinct::Distinct);
        let (columns, keys) = self.finish(&mut relation, later, is_distinct)?;
        Ok((Bound::new(relation, results.names.clone(), &columns), keys))
    }

    fn windows(&mut self, relation: &mut Relation, values: &mut [&mut Expr]) -> Result<()> {
        let mut calls = self.extract(values, is_window)?;
        for (_, call) in &mut calls {
            refuse_calls_inside(call, "a window function")?;
            *call = self.attach(relation, std::mem::take(call))?;
        }
        relation.add(Operation::Window(calls));
        Ok(())
    }

    fn unnest(&mut self, relation: &mut Relation, values: &mut [&mut Expr]) -> Result<()> {
        let mut items = Vec::new();
        let mut lists = Vec::new();
        for (item, call) in self.extract(values, is_unnest)? {
            if let Expr::Unnest(list) = call {
                items.push(item);
                lists.push(*list.expr);
            }
        }
        if items.is_empty() {
            return Ok(());
        }
        self.unnest(relation, &mut lists.iter_mut().collect_vec())?;
        let lists = items
            .into_iter()
            .zip(self.materialize(relation, lists)?)
            .collect();
        let position = self.columns.add("ordinality", &DataType::Int64);
        relation.add(Operation::Explode { lists, position });
        Ok(())
    }

    /// Works out the results and drops their repeats. Gives their columns, and the keys of the order.
    fn finish(
        &mut self,
        relation: &mut Relation,
        mut later: Later,
        is_distinct: bool,
    ) -> Result<(Vec<String>, Vec<Key>)> {
        let columns = self.materialize(relation, later.results.clone())?;
        if is_distinct {
            let dropped = &relation.column_set() - &columns.iter().cloned().collect();
            self.aggregate(relation, columns.clone(), Vec::new())?;
            let by_value: indexmap::IndexMap<_, _> =
                later.results.iter().cloned().zip(columns.clone()).collect();
            let (originals, kept): (IndexSet<_>, Vec<_>) = by_value.into_iter().unzip();
            let mut keys = later
                .order
                .iter_mut()
                .filter_map(|it| it.term.value_mut())
                .collect_vec();
            self.substitute(&mut keys, &originals, &kept)?;
            if keys.iter().any(|key| reads_any(key, &dropped)) {
                return Err(Error::user(
                    "with `distinct`, `order by` can use only the query's results",
                ));
            }
        }
        let keys = self.keys(relation, later.order, &columns)?;
        if !later.distinct_on.is_empty() {
            let groups = self
                .terms(relation, later.distinct_on, &columns)?
                .into_iter()
                .unique()
                .collect_vec();
            let order = keys
                .iter()
                .filter(|key| !groups.contains(&key.column))
                .cloned()
                .collect();
            let column = self.columns.add("row_number", &DataType::Int64);
            let is_first = Expression::reference(&column).eq(lit(1_i64));
            relation.add(Operation::Number {
                groups,
                order,
                column,
            });
            relation.add(Operation::Filter(vec![is_first]));
        }
        Ok((columns, keys))
    }
}

pub(super) fn refuse_calls_inside(call: &Expr, place: &str) -> Result<()> {
    let mut outcome = Ok(());
    call.apply_children(|operand| {
        outcome =
            std::mem::replace(&mut outcome, Ok(())).and_then(|()| refuse_calls(operand, place));
        Ok(datafusion::common::tree_node::TreeNodeRecursion::Continue)
    })?;
    outcome
}
