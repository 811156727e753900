//! Joins one copy's share of two inputs with DataFusion's hash join, which cannot spill. A join with
//! an inequality searches a sorted table instead (`ranges`).
//!
//! If the side that was expected to be small does not fit, both sides are cut into buckets by key,
//! and wait in the store. Each pair of buckets is then joined on its own, with the smaller one in
//! the table, or else cut again.

mod ranges;
mod sorted;

use std::sync::Arc;

use anabranch_core::Result;
use anabranch_core::batches::{blocks, concat};
use anabranch_core::columns::{self, columns, schema_of};
use anabranch_core::error::out_of_memory;
use anabranch_core::names::shown;
use anabranch_sql::Expression;
use arrow::datatypes::{Schema, SchemaRef};
use async_trait::async_trait;
use datafusion::common::{JoinSide, JoinType, NullEquality};
use datafusion::logical_expr::Operator;
use datafusion::physical_expr::expressions::col;
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::joins::utils::{ColumnIndex, JoinFilter, build_join_schema};
use datafusion::physical_plan::joins::{HashJoinExec, NestedLoopJoinExec, PartitionMode};
use futures::{StreamExt, TryStreamExt, stream};
use itertools::Itertools;

use self::ranges::RangeJoin;
use super::bridge::{self, Feed};
use super::buckets::{BUCKETS, buckets_of};
use super::repeats::with_fewer_repeats;
use super::{StreamOperator, pair, released};
use crate::exchange::scatter;
use crate::plan::{Demand, Passage};
use crate::runtime::{Batches, Held, Input, Output, Task};

/// What a row costs in the hash table, beside its values.
const ENTRY_BYTES: usize = 24;
/// After this many cuts, a bucket that is still too large is so because of one key.
const MAX_CUTS: u64 = 5;

/// The two inputs have no column name in common.
#[derive(Clone)]
pub(crate) struct Join {
    pub kind: JoinType,
    /// Each side's keys, of the same types.
    pub keys: [Vec<String>; 2],
    pub nulls_match: bool,
    pub inequalities: Vec<Inequality>,
    /// Whether only the nearest matches by the first inequality count. The right side is then held.
    pub is_as_of: bool,
    /// What else a pair must meet.
    pub condition: Option<Expression>,
    /// The inequalities and that condition, as they were written.
    pub terms: Vec<String>,
    /// For each side.
    pub estimated_rows: [u64; 2],
}

/// `left operator right`, between columns of one type.
#[derive(Clone)]
pub(crate) struct Inequality {
    pub columns: [String; 2],
    pub operator: Operator,
}

#[async_trait]
impl StreamOperator for Join {
    fn describe(&self) -> String {
        let keys = self.keys[0]
            .iter()
            .zip(&self.keys[1])
            .map(|(left, right)| format!("{} = {}", shown(left), shown(right)));
        let terms = keys.chain(self.terms.iter().cloned()).join(" and ");
        let kind = self
            .kind
            .to_string()
            .to_lowercase()
            .replace("left", "left ");
        let table = ["left", "right"][self.build()];
        let on = if terms.is_empty() { "" } else { " on " };
        format!(
            "{} join{on}{terms}, holding the {table} side",
            if self.is_as_of {
                "as-of"
            } else {
                kind.trim_end()
            }
        )
    }

    fn demand(&self, wanted: &Demand, position: usize, _: &Schema) -> Demand {
        wanted
            .and(&self.keys[position])
            .and(self.inequalities.iter().map(|it| &it.columns[position]))
            .and(self.condition.iter().flat_map(Expression::columns))
    }

    fn passage(&self, position: usize) -> Passage<'_> {
        // Where a side's row is missing, nulls would stand in its place.
        let is_padded = matches!(
            (self.kind, position),
            (JoinType::Full, _) | (JoinType::Left, 1) | (JoinType::Right, 0)
        );
        if is_padded {
            Passage::Closed
        } else {
            Passage::Open
        }
    }

    fn thinned(&self, position: usize, share: f64) -> Option<Arc<dyn StreamOperator>> {
        let mut thinned = self.clone();
        thinned.estimated_rows[position] = (self.estimated_rows[position] as f64 * share) as u64;
        Some(Arc::new(thinned))
    }

    fn holds_rows(&self) -> bool {
        true
    }

    async fn run(&self, task: &Task, inputs: Vec<Input>, output: &mut Output) -> Result<()> {
        let (left, right) = pair(inputs)?;
        let schemas = [left.schema().clone(), right.schema().clone()];
        let mut sides = [left.batches(), right.batches()];
        let build = self.build();
        let mut table = Vec::new();
        let mut bytes = 0;
        while bytes <= task.run.working_memory {
            let Some(batch) = sides[build].try_next().await? else {
                sides[build] = released(table);
                return self.join(task, &schemas, sides, build, output).await;
            };
            table.push(task.run.store.hold(batch)?);
            bytes += table_bytes(&table[table.len() - 1..]);
        }
        let rest = std::mem::replace(&mut sides[build], stream::empty().boxed());
        sides[build] = released(table).chain(rest).boxed();

        let mut pending = self.cut(task, sides, 1).await?;
        while let Some((buckets, cuts)) = pending.pop() {
            let build =
                usize::from(self.is_as_of || table_bytes(&buckets[1]) <= table_bytes(&buckets[0]));
            if table_bytes(&buckets[build]) <= task.run.working_memory {
                self.join(task, &schemas, buckets.map(released), build, output)
                    .await?;
            } else if cuts < MAX_CUTS && !self.keys[0].is_empty() {
                pending.extend(self.cut(task, buckets.map(released), cuts + 1).await?);
            } else {
                return Err(out_of_memory(
                    "on both sides, the rows that share one key do not fit in memory",
                )
                .into());
            }
        }
        Ok(())
    }
}

/// DataFusion keeps the batches while it copies them into one.
fn table_bytes(batches: &[Held]) -> usize {
    batches
        .iter()
        .map(|batch| 2 * batch.bytes() + ENTRY_BYTES * batch.rows())
        .sum()
}

impl Join {
    /// The side to hold in memory.
    fn build(&self) -> usize {
        usize::from(self.is_as_of || self.estimated_rows[1] <= self.estimated_rows[0])
    }

    fn is_by_keys_alone(&self) -> bool {
        !self.keys[0].is_empty() && self.inequalities.is_empty() && self.condition.is_none()
    }

    /// The pairs of buckets, each with the number of cuts that made it, which also seeds the hash.
    async fn cut(
        &self,
        task: &Task,
        sides: [Batches; 2],
        cuts: u64,
    ) -> Result<Vec<([Vec<Held>; 2], u64)>> {
        let mut buckets = (0..BUCKETS)
            .map(|_| ([Vec::new(), Vec::new()], cuts))
            .collect_vec();
        // Many batches are cut as one, or else each cut would leave the parts smaller, and soon all
        // overhead.
        let most_rows = BUCKETS * task.run.settings.batch_rows;
        let most_bytes = task.run.working_memory / 8;
        let sides = sides.into_iter().enumerate().map(|(side, batches)| {
            let blocks = blocks(batches, move |rows, bytes| {
                rows >= most_rows || bytes >= most_bytes
            });
            blocks.map_ok(move |block| (side, block)).boxed()
        });
        let mut both = stream::select_all(sides.collect_vec());
        while let Some((side, block)) = both.try_next().await? {
            let batch = concat(block[0].schema_ref(), &block)?;
            let keys = columns(&batch, &self.keys[side])?;
            let mut places = buckets_of(&keys, batch.num_rows(), cuts)?;
            // Where a null key matches nothing, its rows can go anywhere, and need not crowd one
            // bucket.
            for nulls in keys
                .iter()
                .filter(|_| !self.nulls_match)
                .filter_map(|key| key.logical_nulls())
            {
                (!nulls.inner())
                    .set_indices()
                    .for_each(|row| places[row] = (row % BUCKETS) as u32);
            }
            for (bucket, part) in scatter(&batch, &places, BUCKETS)? {
                buckets[bucket].0[side].push(task.run.store.hold(part)?);
            }
        }
        buckets.retain(|(sides, _)| sides.iter().any(|side| !side.is_empty()));
        Ok(buckets)
    }

    async fn join(
        &self,
        task: &Task,
        schemas: &[SchemaRef; 2],
        sides: [Batches; 2],
        build: usize,
        output: &mut Output,
    ) -> Result<()> {
        let [left, mut right] = sides;
        // The hash join would list every pair of equal keys, where only one match counts.
        if matches!(self.kind, JoinType::LeftSemi | JoinType::LeftAnti) && self.is_by_keys_alone() {
            let keys = self.keys[1].clone();
            let most_bytes = task.run.working_memory / 8;
            right = with_fewer_repeats(right, schemas[1].clone(), keys, most_bytes)?;
        }
        let (table, probe, kind) = if build == 0 {
            (left, right, self.kind)
        } else {
            (right, left, self.kind.swap())
        };
        if !self.inequalities.is_empty() {
            let ranges = RangeJoin::new(self, task, schemas, build, table).await?;
            return ranges.run(probe, output).await;
        }
        let table_schema = &schemas[build];
        let probe_schema = &schemas[1 - build];
        let table = Feed::once(table_schema, table).into_plan()?;
        let probe = Feed::once(probe_schema, probe).into_plan()?;

        let filter = self
            .condition
            .as_ref()
            .map(|condition| join_filter(condition, table_schema, probe_schema))
            .transpose()?;
        let (joined, _) = build_join_schema(table_schema, probe_schema, &kind);
        let projection = Some(
            columns::names(output.schema())
                .map(|name| joined.index_of(name))
                .try_collect()?,
        );
        let keys = self.keys[build].iter().zip(&self.keys[1 - build]);
        let on: Vec<_> = keys
            .map(|(ours, theirs)| {
                Result::<_>::Ok((col(ours, table_schema)?, col(theirs, probe_schema)?))
            })
            .try_collect()?;
        let plan: Arc<dyn ExecutionPlan> = if on.is_empty() {
            Arc::new(NestedLoopJoinExec::try_new(
                table, probe, filter, &kind, projection,
            )?)
        } else {
            let nulls = if self.nulls_match {
                NullEquality::NullEqualsNull
            } else {
                NullEquality::NullEqualsNothing
            };
            let mode = PartitionMode::CollectLeft;
            Arc::new(HashJoinExec::try_new(
                table, probe, on, filter, &kind, projection, mode, nulls, false,
            )?)
        };
        output.push_all(bridge::execute(task, plan, None)?).await
    }
}

fn join_filter(condition: &Expression, table: &Schema, probe: &Schema) -> Result<JoinFilter> {
    let read = Demand::of(condition.columns()).columns;
    let (indices, fields): (Vec<_>, Vec<_>) = [(JoinSide::Left, table), (JoinSide::Right, probe)]
        .into_iter()
        .flat_map(|(side, schema)| {
            schema
                .fields()
                .iter()
                .enumerate()
                .map(move |(index, field)| (ColumnIndex { index, side }, field))
        })
        .filter(|(_, field)| read.contains(field.name()))
        .map(|(index, field)| (index, (**field).clone()))
        .unzip();
    let schema = schema_of(fields);
    Ok(JoinFilter::new(condition.bind(&schema)?, indices, schema))
}
