//! Plans the work on each group's rows in their order, for any verb.

use anabranch_core::Result;
use anabranch_sql::Expression;
use arrow::datatypes::DataType;
use datafusion::functions_window::expr_fn::row_number;
use datafusion::logical_expr::{Expr, lit};
use itertools::Itertools;

use super::{Edge, SortKey, StepPlanner};
use crate::operators::sequence::NumberRepeats;
use crate::operators::window::{Window, is_row_number, sees_ties};

impl StepPlanner<'_, '_> {
    /// Adds the results of window `calls`, each by its name, over the `groups` in the order of
    /// `within`. The rows keep their order.
    pub fn windowed(
        &mut self,
        input: &Edge,
        groups: &[String],
        within: &[SortKey],
        calls: Vec<(String, Expr)>,
    ) -> Result<Edge> {
        let input = self.for_one_pass(input, groups);
        let keys = input.cluster_keys(groups, within);
        let is_sorted = input.sorted_by.starts_with(&keys);
        if is_sorted && calls.iter().all(|(_, call)| is_row_number(call)) {
            return Ok(calls.into_iter().fold(input, |edge, (column, _)| {
                let output = edge.with_column(&column, &DataType::UInt64);
                let keys = groups.to_vec();
                self.rows(NumberRepeats { keys, column }, &edge, output)
            }));
        }
        let has_ties =
            input.has_ties && !is_sorted && calls.iter().any(|(_, call)| sees_ties(call));
        let is_volatile = calls.iter().any(|(_, call)| call.is_volatile());
        let window = Window {
            groups: groups.to_vec(),
            within: within.to_vec(),
            tie_breakers: if has_ties {
                input.tie_breakers(&keys)
            } else {
                Vec::new()
            },
            calls,
            last_rank: None,
        };
        let results = window.results(&input.schema)?;
        let output = results.iter().fold(input.clone(), |edge, result| {
            edge.with_column(result.name(), result.data_type())
        });
        let output = self.stream(window, &[&input], output);
        Ok(self.share_if(is_volatile, output))
    }

    /// Adds `column`, which counts the rows of each of the `groups` from 1, in the order of `within`.
    pub fn numbered_within(
        &mut self,
        input: &Edge,
        groups: &[String],
        within: &[SortKey],
        column: &str,
    ) -> Result<Edge> {
        let number = self.hidden("its place in its group");
        let calls = vec![(number.clone(), row_number())];
        let numbered = self.windowed(input, groups, within, calls)?;
        let number = numbered.column(&number).cast(&DataType::Int64);
        Ok(self.extend(&numbered, vec![(column.to_owned(), number)]))
    }

    /// The same rows, and the condition that holds for the first of each of the `groups`, in the order
    /// of `within`.
    pub fn with_firsts(
        &mut self,
        input: &Edge,
        groups: &[String],
        within: &[SortKey],
    ) -> Result<(Edge, Expression)> {
        let place = self.hidden("its place in its group");
        let numbered = self.numbered_within(input, groups, within, &place)?;
        let is_first = Expression::reference(&place).eq(lit(1_i64));
        Ok((numbered, Expression::new(is_first, &DataType::Boolean)))
    }

    /// Each of the `groups` in one copy. On one machine that is the only copy, unless the user has
    /// placed the rows, or they are grouped already.
    fn for_one_pass(&mut self, input: &Edge, groups: &[String]) -> Edge {
        let input = self.once(input);
        let is_spread =
            input.is_placed || self.copies().is_some() || self.blueprint.settings.workers() > 1;
        if is_spread || input.keeps_together(groups) && input.copies() > 1 {
            return self.grouped(&input, groups);
        }
        let reason = format!(
            "`{}` runs in one copy that uses every thread, so that the rows keep their order",
            self.step.verb.value
        );
        self.single(&input, &reason)
    }
}

impl Edge {
    /// The keys that put each of the `groups` in one piece, sorted by `within`.
    pub(super) fn cluster_keys(&self, groups: &[String], within: &[SortKey]) -> Vec<SortKey> {
        // Groups may come in either direction.
        let groups = groups.iter().map(|group| {
            let known = self.sorted_by.iter().find(|key| key.column == *group);
            known.cloned().unwrap_or_else(|| SortKey::ascending(group))
        });
        groups.chain(within.iter().cloned()).collect_vec()
    }
}
