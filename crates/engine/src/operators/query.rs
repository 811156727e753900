//! Runs a whole SQL query with DataFusion. Each table scan in it reads an input of its own.

use std::sync::Arc;

use anabranch_core::columns::{self, Conformer, ORDINAL, with_column};
use anabranch_core::condition::Condition;
use anabranch_core::{Error, Result};
use anabranch_sql::CompiledQuery;
use arrow::array::UInt64Array;
use arrow::datatypes::{Schema, SchemaRef};
use async_trait::async_trait;
use datafusion::catalog::streaming::StreamingTable;
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::datasource::provider_as_source;
use datafusion::error::DataFusionError;
use datafusion::logical_expr::{LogicalPlan, TableScan};
use datafusion::physical_expr::PhysicalSortExpr;
use datafusion::physical_expr::expressions::Column;
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::filter::{FilterExec, FilterExecBuilder};
use datafusion::physical_plan::projection::ProjectionExec;
use datafusion::physical_plan::sorts::sort::SortExec;
use futures::{StreamExt, TryStreamExt};

use super::StreamOperator;
use super::bridge::{self, Feed, relabel};
use super::keys::is_sortable;
use crate::plan::Demand;
use crate::runtime::{Input, Output, Task};

/// DataFusion's sort fails with less than this in each partition.
const PARTITION_MEMORY: usize = 64 << 20;

pub struct Query(pub CompiledQuery);

#[async_trait]
impl StreamOperator for Query {
    fn describe(&self) -> String {
        format!("query {}", self.0.text)
    }

    fn demand(&self, _: &Demand, position: usize, _: &Schema) -> Demand {
        let demand = Demand::of(columns::names(&self.0.scans[position].columns));
        if self.0.sees_order {
            demand.ordered()
        } else {
            demand
        }
    }

    fn condition(&self, _: &Condition, position: usize, _: &Schema) -> Condition {
        self.0.scans[position].condition.clone()
    }

    fn holds_rows(&self) -> bool {
        true
    }

    async fn run(&self, task: &Task, inputs: Vec<Input>, output: &mut Output) -> Result<()> {
        let is_recursive = self
            .0
            .plan
            .exists(|node| Ok(matches!(node, LogicalPlan::RecursiveQuery(_))))?;
        let mut feeds = Vec::new();
        for (input, scan) in inputs.into_iter().zip(&self.0.scans) {
            feeds.push(feed(task, input, &scan.columns, is_recursive).await?);
        }
        let mut feeds = feeds.into_iter();
        let plan = self
            .0
            .plan
            .clone()
            .transform_down_with_subqueries(|node| match node {
                LogicalPlan::TableScan(scan) if anabranch_sql::scanned_input(&scan).is_some() => {
                    let feed = feeds.next().ok_or_else(|| {
                        datafusion::common::internal_datafusion_err!("a scan has no input")
                    })?;
                    let table = StreamingTable::try_new(
                        Arc::clone(scan.projected_schema.inner()),
                        vec![feed],
                    )?;
                    let scan = TableScan {
                        source: provider_as_source(Arc::new(table)),
                        projection: None,
                        ..scan
                    };
                    Ok(Transformed::yes(LogicalPlan::TableScan(scan)))
                }
                other => Ok(Transformed::no(other)),
            })?;

        let memory = task.run.working_memory;
        let partitions = if self.0.sees_order {
            1
        } else {
            (memory / PARTITION_MEMORY).clamp(1, task.run.settings.lanes())
        };
        let mut state = self.0.state.clone();
        state.config_mut().options_mut().execution.target_partitions = partitions;
        // Only the sort-merge join can spill.
        state.config_mut().options_mut().optimizer.prefer_hash_join =
            self.0.input_bytes < memory as u64;
        let plan = state
            .query_planner()
            .create_physical_plan(&plan.data, &state)
            .await?;

        let mut results = bridge::execute(task, plan.transform_up(steady)?.data, Some(memory))?;
        let mut position = 0;
        while let Some(batch) = results.try_next().await? {
            let rows = position..position + batch.num_rows() as u64;
            position = rows.end;
            let ordinals = Arc::new(UInt64Array::from_iter_values(rows));
            output
                .push(with_column(
                    &relabel(&batch, &self.0.schema)?,
                    output.schema(),
                    ORDINAL,
                    ordinals,
                )?)
                .await?;
        }
        Ok(())
    }
}

/// Makes an operator's result the same for any batches: `and` and `or` are guarded, and since
/// DataFusion's sort is not stable, the other columns break its ties.
fn steady(
    node: Arc<dyn ExecutionPlan>,
) -> Result<Transformed<Arc<dyn ExecutionPlan>>, DataFusionError> {
    let steadied: Arc<dyn ExecutionPlan> = if let Some(filter) = node.downcast_ref::<FilterExec>() {
        Arc::new(
            FilterExecBuilder::from(filter)
                .with_predicate(anabranch_sql::guard(filter.predicate().clone())?)
                .build()?,
        )
    } else if let Some(projection) = node.downcast_ref::<ProjectionExec>() {
        let values = projection.expr().iter().map(|value| {
            Ok((
                anabranch_sql::guard(value.expr.clone())?,
                value.alias.clone(),
            ))
        });
        Arc::new(ProjectionExec::try_new(
            values.collect::<Result<Vec<_>, DataFusionError>>()?,
            projection.input().clone(),
        )?)
    } else if let Some(sort) = node.downcast_ref::<SortExec>() {
        let mut keys = sort.expr().clone();
        let schema = sort.schema();
        let others = schema
            .fields()
            .iter()
            .enumerate()
            .filter(|(_, column)| is_sortable(column.data_type()));
        keys.extend(others.map(|(index, column)| {
            PhysicalSortExpr::new_default(Arc::new(Column::new(column.name(), index)))
        }));
        let stable = SortExec::new(keys, sort.input().clone())
            .with_preserve_partitioning(sort.preserve_partitioning());
        Arc::new(stable.with_fetch(sort.fetch()))
    } else {
        return Ok(Transformed::no(node));
    };
    Ok(Transformed::yes(steadied))
}

async fn feed(
    task: &Task,
    input: Input,
    columns: &SchemaRef,
    is_repeated: bool,
) -> Result<Arc<Feed>, Error> {
    let mut conformer = Conformer::new(columns.clone());
    let batches = input.batches().map(move |batch| conformer.conform(&batch?));
    if !is_repeated {
        return Ok(Feed::once(columns, batches.boxed()));
    }
    Ok(Feed::repeatable(
        columns,
        batches
            .map(|batch| task.run.store.hold(batch?))
            .try_collect()
            .await?,
    ))
}
