//! Gives a source the tests by which the nodes below it would drop rows: the conditions of filters,
//! the keys that a join holds, and the threshold of a sort that a limit follows.
//!
//! Nothing shows whether a source has used a test. The search stops at a fork, and at whatever may
//! fail on a row. A dropped row is counted for each node that it would have reached.

use std::collections::HashMap;
use std::sync::Arc;

use anabranch_core::Monitor;
use anabranch_core::batches::true_rows;
use anabranch_core::columns::{self, batch_of};
use anabranch_core::sieve::{RowTest, Sieve};
use anabranch_sql::{Expression, Scope};
use arrow::array::{ArrayRef, AsArray};
use arrow::buffer::BooleanBuffer;
use arrow::datatypes::{DataType, SchemaRef};
use datafusion::logical_expr::Expr;
use datafusion::logical_expr::utils::split_conjunction;
use datafusion::physical_expr::PhysicalExpr;
use indexmap::IndexMap;
use itertools::Itertools;

use super::metrics::Counter;
use super::wiring::{Port, Wiring};
use crate::operators::ValueTest;
use crate::plan::{NodeId, Passage, Work};

/// Later tests would cost more than they save.
const MAX_TESTS: usize = 16;

#[derive(Clone)]
enum Check {
    /// With the names that it has for its columns.
    Predicate(Arc<dyn PhysicalExpr>, SchemaRef),
    Value(Arc<dyn ValueTest>),
}

/// A place where rows are counted.
#[derive(Clone, Copy)]
enum Count {
    In(NodeId),
    Out(NodeId),
}

/// Follows the rows of one source downstream.
struct Search<'a> {
    wiring: &'a Wiring<'a>,
    /// The source's name for each column that has come unchanged so far.
    names: HashMap<&'a str, &'a str>,
    /// The counts that every row reaches, if it passes the tests so far.
    counts: Vec<Count>,
    /// Set once the rows have met a node that drops some by no test. The search can then go on only
    /// inside this step, whose report does not show the counts of its inner nodes.
    inside: Option<usize>,
    found: Vec<(Vec<String>, Check, Vec<Count>)>,
}

/// A sieve for each copy of the `source` instance that runs here.
pub(super) fn sieves(wiring: &Wiring<'_>, source: usize) -> Vec<Sieve> {
    let instance = &wiring.plan.instances[source];
    let mut search = Search {
        wiring,
        names: columns::names(&instance.output)
            .map(|name| (name, name))
            .collect(),
        counts: vec![Count::Out(instance.node)],
        inside: None,
        found: Vec::new(),
    };
    let mut at = source;
    while let [port] = wiring.readers[at][..]
        && search.found.len() < MAX_TESTS
        && search.pass(port).is_some()
    {
        at = port.0;
    }
    let run = wiring.run;
    let sieve = |copy: usize| {
        let counter = |node: NodeId| {
            let counters = run.metrics.counters(node);
            counters[copy % counters.len()].clone()
        };
        let tests = search.found.iter().map(|(columns, check, counts)| {
            let counters = counts.iter().map(|&count| match count {
                Count::In(node) | Count::Out(node) => (counter(node), count),
            });
            Arc::new(CountedTest {
                columns: columns.clone(),
                check: check.clone(),
                counters: counters.collect(),
                monitor: run.monitor.clone(),
            }) as _
        });
        tests.collect()
    };
    wiring.plan.copies_in(source, run.part).map(sieve).collect()
}

impl<'a> Search<'a> {
    /// Notes the tests of the node at `port`. `None` if the search ends there.
    fn pass(&mut self, (index, position): Port) -> Option<()> {
        let plan = self.wiring.plan;
        let instance = &plan.instances[index];
        let node = &plan.nodes[instance.node];
        let (from, input) = &instance.inputs[position];
        let task = self.wiring.task(index, 0);
        // A worker reports only the counts of its own copies.
        let is_beside = task.siblings.copies == plan.copies_in(*from, task.run.part);
        let is_here =
            task.run.streams.is_none() || is_beside && !matches!(node.work, Work::Exchange(_));
        if !is_here || node.edge.is_placed || self.inside.is_some_and(|step| step != node.step) {
            return None;
        }
        let given = &plan.node_of(*from).edge;
        self.names.retain(|name, _| {
            input
                .field_with_name(name)
                .is_ok_and(|it| *it.data_type() == given.type_of(name))
        });
        let scope = Scope::of(input);
        let is_safe =
            |value: &Expression| !value.expr.is_volatile() && !scope.may_fail(&value.expr);
        let passage = node.work.passage(position);
        let keeps_count = match (&node.work, node.work.predicate(), passage) {
            (_, Some(predicate), _) if is_safe(predicate) => {
                self.reach(Count::In(instance.node));
                self.add_predicate(predicate, input)?
            }
            (_, _, Passage::Projection(outputs)) => {
                let is_used = |name: &String| instance.output.column_with_name(name).is_some();
                let mut used = outputs.iter().filter(|(name, _)| is_used(name));
                used.all(|(_, value)| is_safe(value)).then_some(())?;
                self.reach(Count::In(instance.node));
                true
            }
            (Work::Exchange(exchange), ..) if exchange.routing.is_plain() => {
                self.reach(Count::In(instance.node));
                true
            }
            (Work::Stream(operator), ..) => {
                self.reach(Count::In(instance.node));
                for (column, test) in operator.value_tests(&task, position) {
                    self.add(&[column], Check::Value(test));
                }
                let inputs = instance
                    .inputs
                    .iter()
                    .map(|(_, schema)| schema)
                    .collect_vec();
                (!operator.may_fail(&inputs)).then_some(false)?
            }
            _ => return None,
        };
        if keeps_count {
            self.reach(Count::Out(instance.node));
        } else {
            self.inside = Some(node.step);
            (!plan.steps[node.step].intakes.is_empty()).then_some(())?;
        }
        let outputs = instance.output.fields().iter().filter_map(|column| {
            let source = passage.source(column.name(), input)?;
            let is_unchanged =
                input.field_with_name(source).ok()?.data_type() == column.data_type();
            Some((column.name().as_str(), *self.names.get(source)?)).filter(|_| is_unchanged)
        });
        self.names = outputs.collect();
        (!self.names.is_empty()).then_some(())
    }

    fn reach(&mut self, count: Count) {
        self.counts.extend(self.inside.is_none().then_some(count));
    }

    /// Adds a test for each set of columns, and says whether those are all of `predicate`.
    fn add_predicate(&mut self, predicate: &Expression, input: &SchemaRef) -> Option<bool> {
        let mut by_columns: IndexMap<Vec<String>, Vec<Expr>> = IndexMap::new();
        for condition in split_conjunction(&predicate.expr) {
            let is_read = |name: &&str| condition.column_refs().iter().any(|it| it.name == *name);
            let read = columns::names(input).filter(is_read).map(str::to_owned);
            by_columns
                .entry(read.collect())
                .or_default()
                .push(condition.clone());
        }
        let mut has_all = true;
        for (read, conditions) in by_columns {
            let schema = columns::retain(input, |name| read.iter().any(|it| it == name));
            let all = conditions.into_iter().tree_reduce(Expr::and)?;
            let bound = Expression::new(all, &DataType::Boolean)
                .bind(&schema)
                .ok()?;
            has_all &= self.add(&read, Check::Predicate(bound, schema));
        }
        Some(has_all)
    }

    /// False if the source does not have its `columns`.
    fn add(&mut self, columns: &[String], check: Check) -> bool {
        let at_source = columns
            .iter()
            .map(|name| Some((*self.names.get(name.as_str())?).to_owned()));
        let at_source = at_source.collect::<Option<Vec<_>>>();
        let Some(columns) = at_source.filter(|columns| !columns.is_empty()) else {
            return false;
        };
        self.found.push((columns, check, self.counts.clone()));
        true
    }
}

struct CountedTest {
    columns: Vec<String>,
    check: Check,
    counters: Vec<(Arc<Counter>, Count)>,
    monitor: Arc<Monitor>,
}

impl CountedTest {
    fn passes(&self, columns: Vec<ArrayRef>) -> anabranch_core::Result<BooleanBuffer> {
        match &self.check {
            Check::Value(test) => test.passes(&anabranch_sql::with_one_nan(&columns[0])),
            Check::Predicate(predicate, schema) => {
                let rows = columns[0].len();
                let columns = columns.iter().map(anabranch_sql::with_one_nan).collect();
                let passes = predicate.evaluate(&batch_of(schema, columns, rows)?)?;
                Ok(true_rows(passes.into_array(rows)?.as_boolean()))
            }
        }
    }
}

impl RowTest for CountedTest {
    fn columns(&self) -> &[String] {
        &self.columns
    }

    fn is_ready(&self) -> bool {
        match &self.check {
            Check::Predicate(..) => true,
            Check::Value(test) => test.is_ready(),
        }
    }

    /// The step that the test comes from meets the same failure, and reports it as its own.
    fn apply(&self, columns: Vec<ArrayRef>) -> Option<BooleanBuffer> {
        let passes = self.passes(columns).ok()?;
        let dropped = passes.len() - passes.count_set_bits();
        self.monitor.count_rows(dropped);
        for (counter, count) in &self.counters {
            match count {
                Count::In(_) => counter.count_in(dropped),
                Count::Out(_) => counter.count_out(dropped),
            }
        }
        Some(passes)
    }
}
