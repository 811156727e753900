//! Adds the results of window functions to rows that stay in their order.
//!
//! ```text
//!  input ─┬─ the columns that the calls read ─ buckets ─ sort, work out, put back ─┐
//!         └─ the rows, which wait in the store ────────────────────────────────────┴─▶ output
//! ```
//!
//! `buckets` of whole partitions are worked on side by side, and each fits in the cache. Within one,
//! each `call` gives a column from the `frames` of its rows. A partition too large for the memory is
//! `oversized`, and is sorted on disk. Rows that need only `counting` do not wait while their keys fit.
//! Where only the first ranks are wanted, a `contest` drops most rows as they come.

mod buckets;
mod call;
mod contest;
mod counting;
mod frames;
mod oversized;
mod sliding;

use std::sync::Arc;

use anabranch_core::Result;
use anabranch_core::batches::{concat, take};
use anabranch_core::columns::{self, Conformer, batch_of, schema_of, with_column};
use anabranch_core::types::field;
use anabranch_core::wording::listed;
use arrow::array::{RecordBatch, UInt32Array, UInt64Array};
use arrow::compute::filter_record_batch;
use arrow::compute::kernels::cmp::lt_eq;
use arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use async_trait::async_trait;
use datafusion::logical_expr::{Expr, WindowFrameUnits};
use futures::TryStreamExt;
use itertools::Itertools;

use self::call::Call;
use self::contest::Contest;
use self::counting::Counter;
use self::frames::Partitions;
use super::groups::{Groups, Members};
use super::keys::KeyEncoder;
use super::{ColumnOrigin, StreamOperator, only};
use crate::plan::{Demand, SortKey};
use crate::runtime::{Input, Output, Task};

/// The number of each row's partition.
const PARTITION: &str = "\0partition";

#[derive(Clone)]
pub(crate) struct Window {
    /// The keys of `partition by`.
    pub groups: Vec<String>,
    /// The keys of `order by`.
    pub within: Vec<SortKey>,
    /// What orders peers, unless the order in which they come does.
    pub tie_breakers: Vec<SortKey>,
    /// Each result's name, and its call without `partition by`.
    pub calls: Vec<(String, Expr)>,
    /// The name of a result that is a rank, and the greatest with which a row goes on.
    pub last_rank: Option<(String, u64)>,
}

/// A window that is ready for the rows of one copy.
struct Bound {
    window: Window,
    /// The columns that it reads.
    read: SchemaRef,
    /// Those among them that the calls need once the rows are sorted.
    used: SchemaRef,
    calls: Vec<Call>,
    results: SchemaRef,
}

pub(crate) fn is_row_number(call: &Expr) -> bool {
    matches!(call, Expr::WindowFunction(call) if call.fun.name() == "row_number")
}

/// Whether the call gives a row's place, which no later row changes. A `dense_rank` does not count rows.
fn is_rank(call: &Expr) -> bool {
    is_row_number(call) || matches!(call, Expr::WindowFunction(call) if call.fun.name() == "rank")
}

/// Whether the order among peers can change the call's results.
pub(crate) fn sees_ties(call: &Expr) -> bool {
    let Expr::WindowFunction(call) = call else {
        return true;
    };
    let by_peers = call.params.window_frame.units != WindowFrameUnits::Rows;
    match call.fun.name() {
        "rank" | "dense_rank" | "percent_rank" | "cume_dist" => false,
        "count" | "sum" | "avg" | "min" | "max" => !by_peers,
        _ => true,
    }
}

impl Window {
    /// The columns that it adds.
    pub fn results(&self, input: &SchemaRef) -> Result<Vec<Field>> {
        let results = self.bind(input)?.results;
        Ok(results.fields().iter().map(|it| (**it).clone()).collect())
    }

    fn bind(&self, input: &Schema) -> Result<Bound> {
        let read = Demand::of(self.columns_read()).columns;
        let read = columns::retain(input, |name| read.contains(name));
        let used = Demand::of(self.columns_used()).columns;
        let used = columns::retain(input, |name| used.contains(name));
        let calls = self.calls.iter().map(|(_, call)| Call::new(call, &used));
        let calls: Vec<_> = calls.try_collect()?;
        let results = self.calls.iter().zip(&calls);
        Ok(Bound {
            results: schema_of(results.map(|((name, _), call)| field(name, &call.result))),
            window: self.clone(),
            read,
            used,
            calls,
        })
    }

    /// Later ranks are too low where a contest has dropped rows.
    fn up_to_last_rank(&self, rows: RecordBatch) -> Result<RecordBatch> {
        let Some((name, most)) = &self.last_rank else {
            return Ok(rows);
        };
        let stays = lt_eq(
            columns::column(&rows, name)?,
            &UInt64Array::new_scalar(*most),
        )?;
        Ok(filter_record_batch(&rows, &stays)?)
    }

    fn order(&self) -> impl Iterator<Item = &SortKey> {
        self.within.iter().chain(&self.tie_breakers)
    }

    fn columns_read(&self) -> impl Iterator<Item = &String> {
        let tie_breakers = self.tie_breakers.iter().map(|key| &key.column);
        self.groups
            .iter()
            .chain(tie_breakers)
            .chain(self.columns_used())
    }

    fn columns_used(&self) -> impl Iterator<Item = &String> {
        let of_calls = self.calls.iter().flat_map(|(_, call)| call.column_refs());
        let keys = self.within.iter().map(|key| &key.column);
        keys.chain(of_calls.map(|column| &column.name))
    }
}

#[async_trait]
impl StreamOperator for Window {
    fn describe(&self) -> String {
        let order = match self.within.as_slice() {
            [] => String::new(),
            keys => format!(", by {}", keys.iter().join(", ")),
        };
        let last = self.last_rank.as_ref();
        let last = last.map_or_else(String::new, |(_, most)| format!(", up to rank {most}"));
        match self.groups.as_slice() {
            [] => format!("window over all rows{order}{last}"),
            groups => format!("window over each {}{order}{last}", listed(groups)),
        }
    }

    fn demand(&self, wanted: &Demand, _: usize, _: &Schema) -> Demand {
        let needs_order = self.calls.iter().any(|(_, call)| sees_ties(call));
        let demand = wanted.and(self.columns_read());
        if needs_order {
            demand.ordered()
        } else {
            demand
        }
    }

    fn origin(&self, column: &str) -> ColumnOrigin {
        let call = self.calls.iter().find(|(name, _)| name == column);
        call.map_or(ColumnOrigin::Passed, |(_, call)| {
            ColumnOrigin::of_call(call)
        })
    }

    fn up_to(&self, column: &str, most: i64) -> Option<Arc<dyn StreamOperator>> {
        let is_own = self.calls.iter().any(|(name, _)| name == column);
        let only_ranks = self.calls.iter().all(|(_, call)| is_rank(call));
        let limited = Self {
            last_rank: Some((column.to_owned(), most.try_into().ok()?)),
            ..self.clone()
        };
        (is_own && only_ranks && !self.within.is_empty()).then(|| Arc::new(limited) as _)
    }

    fn holds_rows(&self) -> bool {
        true
    }

    async fn run(&self, task: &Task, inputs: Vec<Input>, output: &mut Output) -> Result<()> {
        let input = only(inputs)?;
        let bound = Arc::new(self.bind(input.schema())?);
        let is_passed = |name: &str| {
            output.schema().column_with_name(name).is_some()
                && bound.results.column_with_name(name).is_none()
        };
        let passed = columns::retain(input.schema(), is_passed);
        let both = passed.fields().iter().chain(bound.results.fields());
        let widened = schema_of(both.map(|field| (**field).clone()));

        let joined = |rows: RecordBatch, results: RecordBatch| {
            let both = [rows.columns(), results.columns()].concat();
            self.up_to_last_rank(batch_of(&widened, both, rows.num_rows())?)
        };

        let mut to_pass = Conformer::new(passed);
        let mut to_read = Conformer::new(bound.read.clone());
        let mut counter = Counter::new(&bound)?;
        let mut contest = Contest::new(&bound)?;
        let mut waiting = Vec::new();
        let mut read = Vec::new();
        let mut batches = input.batches();
        while let Some(mut batch) = batches.try_next().await? {
            contest.take_if(|contest| !contest.pays(task.run.working_memory / 2));
            if let Some(contest) = &mut contest {
                batch = contest.contenders(batch)?;
            }
            if batch.num_rows() == 0 {
                continue;
            }
            let rows = to_pass.conform(&batch)?;
            let keys = to_read.conform(&batch)?;
            counter.take_if(|counter| counter.bytes() > task.run.working_memory / 2);
            match &mut counter {
                Some(counter) => {
                    output
                        .push(joined(rows, counter.results(&bound, &keys)?)?)
                        .await?
                }
                None => waiting.push(task.run.store.hold(rows)?),
            }
            read.push(task.run.store.hold(keys)?);
        }
        drop(contest);
        if waiting.is_empty() {
            return Ok(());
        }
        let mut results = buckets::results(&bound, task, read, 0).await?;
        results.drain(..results.len() - waiting.len());
        for (rows, results) in waiting.into_iter().zip(results) {
            output
                .push(joined(rows.into_batch()?, results.into_batch()?)?)
                .await?;
        }
        Ok(())
    }
}

impl Bound {
    /// The results of whole partitions, in the order in which their rows come.
    fn results(&self, batches: Vec<RecordBatch>) -> Result<RecordBatch> {
        let rows = concat(&self.read, &batches)?;
        drop(batches);
        let mut partitions = Groups::new(&self.read, &self.window.groups)?;
        let numbers = UInt32Array::from(partitions.number(&rows)?);
        let starts = Members::starts(numbers.values(), partitions.count());
        drop(partitions);

        let numbered = self.with_field(PARTITION, &DataType::UInt32);
        let keys = [SortKey::ascending(PARTITION)]
            .into_iter()
            .chain(self.window.order().cloned());
        let encoder = KeyEncoder::new(&numbered, &keys.collect_vec())?;
        let order =
            encoder.order(&[with_column(&rows, &numbered, PARTITION, Arc::new(numbers))?])?;
        let places = (!order.is_sorted()).then(|| inverse(&order));
        let used = Conformer::new(self.used.clone()).conform(&rows)?;
        let sorted = if places.is_some() {
            take(&used, &order.into())?
        } else {
            used
        };

        let partitions = Partitions::new(sorted, starts, &self.window.within);
        let results = self.calls.iter().map(|call| call.results(&partitions));
        let results = batch_of(&self.results, results.try_collect()?, rows.num_rows())?;
        places.map_or(Ok(results.clone()), |places| take(&results, &places))
    }

    /// The columns that it reads, and one more.
    fn with_field(&self, name: &str, data_type: &DataType) -> SchemaRef {
        let fields = self.read.fields().iter().map(|field| (**field).clone());
        schema_of(fields.chain([field(name, data_type)]))
    }
}

/// The place of each row in `order`.
fn inverse(order: &[u32]) -> UInt32Array {
    let mut places = vec![0; order.len()];
    order
        .iter()
        .zip(0..)
        .for_each(|(&row, place)| places[row as usize] = place);
    places.into()
}
