//! Runs DataFusion's operators inside one of our tasks.

use std::fmt;
use std::sync::Arc;
use std::task::{Poll, ready};

use anabranch_core::columns::{batch_of, cast};
use anabranch_core::error::out_of_memory;
use anabranch_core::{Error, Result};
use arrow::array::{ArrayRef, RecordBatch};
use arrow::datatypes::SchemaRef;
use datafusion::error::DataFusionError;
use datafusion::execution::disk_manager::{DiskManagerBuilder, DiskManagerMode};
use datafusion::execution::runtime_env::RuntimeEnvBuilder;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::streaming::{PartitionStream, StreamingTableExec};
use datafusion::physical_plan::{ExecutionPlan, execute_stream};
use futures::{StreamExt, TryStreamExt, stream};
use parking_lot::Mutex;

use super::pool::Pool;
use crate::runtime::{Batches, Task};

/// What a step may hold when it cannot spill. DataFusion counts a shared buffer once for each batch
/// that points into it, so its metrics run high.
pub(super) fn ceiling(task: &Task) -> usize {
    task.run.settings.memory.max(256 << 20)
}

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

    pub fn into_plan(self: Arc<Self>) -> Result<Arc<dyn ExecutionPlan>> {
        Ok(Arc::new(StreamingTableExec::try_new(
            self.schema.clone(),
            vec![self],
            None,
            [],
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

    fn execute(&self, context: Arc<TaskContext>) -> SendableRecordBatchStream {
        // An operator that has run out of memory may try to read its input again.
        let mut batches = self.rows.lock().take().unwrap_or_else(|| {
            let refusal = out_of_memory("this step does not fit in its share of the memory limit");
            stream::iter([Err(refusal.into())]).boxed()
        });
        let pool = context.session_config().get_extension::<Pool>();
        let batches = stream::poll_fn(move |waker| {
            let next = ready!(batches.poll_next_unpin(waker));
            pool.iter().for_each(|pool| pool.set_fed(next.is_some()));
            Poll::Ready(next)
        });
        let batches = batches.map_err(|error| DataFusionError::External(Box::new(error)));
        Box::pin(RecordBatchStreamAdapter::new(self.schema.clone(), batches))
    }
}

/// The rows of `plan`, which may use `memory` and spills to the run's scratch folder; `None` leaves
/// it unbounded.
pub(super) fn execute(
    task: &Task,
    plan: Arc<dyn ExecutionPlan>,
    memory: Option<usize>,
) -> Result<Batches> {
    let mut runtime = RuntimeEnvBuilder::new();
    let mut config = anabranch_sql::config().with_batch_size(task.run.settings.batch_rows);
    if let Some(memory) = memory {
        let disk = DiskManagerBuilder::default()
            .with_mode(DiskManagerMode::Directories(vec![task.run.scratch.path()?]))
            .with_max_temp_directory_size(u64::MAX);
        let pool = Arc::new(Pool::new(memory, ceiling(task)));
        config = config
            .with_extension(pool.clone())
            .with_sort_spill_reservation_bytes((memory / 8).min(10 << 20));
        runtime = runtime
            .with_memory_pool(pool)
            .with_disk_manager_builder(disk);
    }
    let context = TaskContext::default()
        .with_session_config(config)
        .with_runtime(runtime.build_arc()?);
    Ok(execute_stream(plan, Arc::new(context))?
        .map_err(Error::from)
        .boxed())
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
