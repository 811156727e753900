//! Runs DataFusion's operators inside one of our tasks.

use std::fmt;
use std::sync::Arc;

use anabranch_core::columns::{batch_of, cast};
use anabranch_core::{Error, Result};
use arrow::array::{ArrayRef, RecordBatch};
use arrow::datatypes::SchemaRef;
use datafusion::error::DataFusionError;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_expr::PhysicalSortExpr;
use datafusion::physical_expr::expressions::col;
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::streaming::{PartitionStream, StreamingTableExec};
use datafusion::physical_plan::{ExecutionPlan, execute_stream};
use futures::{StreamExt, TryStreamExt, stream};
use parking_lot::Mutex;

use crate::runtime::{Batches, Task};

/// Our rows, as DataFusion reads them.
pub(super) struct Feed {
    schema: SchemaRef,
    /// Until they are read.
    rows: Mutex<Option<Batches>>,
}

impl Feed {
    pub fn once(schema: &SchemaRef, batches: Batches) -> Arc<Self> {
        Arc::new(Self {
            schema: schema.clone(),
            rows: Mutex::new(Some(batches)),
        })
    }

    /// The rows ascend by the column `sorted_by`.
    pub fn into_plan(self: Arc<Self>, sorted_by: &str) -> Result<Arc<dyn ExecutionPlan>> {
        let order = PhysicalSortExpr::new_default(col(sorted_by, &self.schema)?);
        Ok(Arc::new(StreamingTableExec::try_new(
            self.schema.clone(),
            vec![self],
            None,
            [[order].into()],
            false,
            None,
        )?))
    }
}

impl fmt::Debug for Feed {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Feed")
    }
}

impl PartitionStream for Feed {
    fn schema(&self) -> &SchemaRef {
        &self.schema
    }

    fn execute(&self, _: Arc<TaskContext>) -> SendableRecordBatchStream {
        let batches = self.rows.lock().take().unwrap_or_else(|| {
            stream::iter([Err(Error::Bug("an input is read twice".to_owned()))]).boxed()
        });
        let batches = batches.map_err(|error| DataFusionError::External(Box::new(error)));
        Box::pin(RecordBatchStreamAdapter::new(self.schema.clone(), batches))
    }
}

/// The rows of `plan`.
pub(super) fn execute(task: &Task, plan: Arc<dyn ExecutionPlan>) -> Result<Batches> {
    let config = anabranch_sql::config().with_batch_size(task.run.settings.batch_rows);
    let context = TaskContext::default().with_session_config(config);
    let batches = execute_stream(plan, Arc::new(context))?;
    Ok(batches.map_err(Error::from).boxed())
}

/// The batch's columns, in their order, under the names and types of `schema`.
pub(super) fn relabel(batch: &RecordBatch, schema: &SchemaRef) -> Result<RecordBatch> {
    label(batch.columns(), schema, batch.num_rows())
}

pub(super) fn label(columns: &[ArrayRef], schema: &SchemaRef, rows: usize) -> Result<RecordBatch> {
    let columns = columns
        .iter()
        .zip(schema.fields())
        .map(|(column, field)| cast(column, field.data_type()));
    batch_of(schema, columns.collect::<Result<_>>()?, rows)
}
