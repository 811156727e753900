//! An attempt as Ballista sees it: a chain of stages, each with a partition for each of its tasks.
//!
//! Ballista's plans are trees, and a stage of ours can feed any number of later ones. So the chain
//! only puts the stages in order, and a task fetches its blocks by name.

use std::fmt;
use std::sync::Arc;

use anabranch_engine::plan::TaskId;
use arrow::datatypes::Schema;
use ballista_core::serde::{
    BallistaCodec, BallistaLogicalExtensionCodec, BallistaPhysicalExtensionCodec,
};
use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::common::{DataFusionError, Result, internal_err};
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_expr::{Distribution, EquivalenceProperties, PhysicalExpr};
use datafusion::physical_plan::coalesce_partitions::CoalescePartitionsExec;
use datafusion::physical_plan::execution_plan::{Boundedness, EmissionType};
use datafusion::physical_plan::{
    DisplayAs, DisplayFormatType, ExecutionPlan, InputDistributionRequirements, Partitioning,
    PlanProperties,
};
use datafusion_proto::physical_plan::{PhysicalExtensionCodec, PhysicalProtoConverterExtension};
use serde::{Deserialize, Serialize};

use crate::wire::Submission;

/// What our nodes start with. No protobuf message does, as a tag of 0 is invalid.
const MARK: &[u8] = b"\0";

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Stage {
    /// The attempt's.
    pub key: String,
    /// For each partition, its task and the id of the executor that must run it.
    pub tasks: Vec<(TaskId, String)>,
}

#[derive(Debug)]
struct StageExec {
    stage: Stage,
    /// The stage before, if there is one.
    inputs: Vec<Arc<dyn ExecutionPlan>>,
    properties: Arc<PlanProperties>,
}

/// `None` if there is no task.
pub(crate) fn chain(submission: &Submission) -> Option<Arc<dyn ExecutionPlan>> {
    submission
        .tasks
        .chunk_by(|a, b| a.stage == b.stage)
        .fold(None, |before, tasks| {
            let placed =
                |task: &TaskId| Some((*task, submission.workers.get(task.worker)?.id.clone()));
            let stage = Stage {
                key: submission.key.clone(),
                tasks: tasks.iter().filter_map(placed).collect(),
            };
            // Ballista ends a stage where partitions are coalesced.
            let before = before.map(|before| Arc::new(CoalescePartitionsExec::new(before)) as _);
            Some(stage.into_plan(before.into_iter().collect()))
        })
}

impl Stage {
    /// The stage below the shuffle writer that Ballista has put on top.
    pub fn of(plan: &dyn ExecutionPlan) -> Option<&Self> {
        Some(
            &plan
                .children()
                .first()
                .copied()?
                .downcast_ref::<StageExec>()?
                .stage,
        )
    }

    fn into_plan(self, inputs: Vec<Arc<dyn ExecutionPlan>>) -> Arc<dyn ExecutionPlan> {
        let properties = PlanProperties::new(
            EquivalenceProperties::new(Arc::new(Schema::empty())),
            Partitioning::UnknownPartitioning(self.tasks.len()),
            EmissionType::Final,
            Boundedness::Bounded,
        );
        Arc::new(StageExec {
            stage: self,
            inputs,
            properties: Arc::new(properties),
        })
    }
}

impl DisplayAs for StageExec {
    fn fmt_as(&self, _: DisplayFormatType, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())
    }
}

impl ExecutionPlan for StageExec {
    fn name(&self) -> &str {
        Self::static_name()
    }

    fn properties(&self) -> &Arc<PlanProperties> {
        &self.properties
    }

    fn input_distribution_requirements(&self) -> InputDistributionRequirements {
        InputDistributionRequirements::new(vec![Distribution::SinglePartition; self.inputs.len()])
    }

    fn children(&self) -> Vec<&Arc<dyn ExecutionPlan>> {
        self.inputs.iter().collect()
    }

    fn apply_expressions(
        &self,
        _: &mut dyn FnMut(&Arc<dyn PhysicalExpr>) -> Result<TreeNodeRecursion>,
    ) -> Result<TreeNodeRecursion> {
        Ok(TreeNodeRecursion::Continue)
    }

    fn with_new_children(
        self: Arc<Self>,
        children: Vec<Arc<dyn ExecutionPlan>>,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        Ok(self.stage.clone().into_plan(children))
    }

    fn execute(&self, _: usize, _: Arc<TaskContext>) -> Result<SendableRecordBatchStream> {
        internal_err!("a stage is run by an Anabranch executor")
    }
}

/// Ballista's codec, with our stages.
#[derive(Debug, Default)]
struct Codec(BallistaPhysicalExtensionCodec);

pub(crate) fn codec() -> BallistaCodec {
    BallistaCodec::new(
        Arc::new(BallistaLogicalExtensionCodec::default()),
        Arc::new(Codec::default()),
    )
}

impl PhysicalExtensionCodec for Codec {
    fn try_decode(
        &self,
        bytes: &[u8],
        inputs: &[Arc<dyn ExecutionPlan>],
        context: &TaskContext,
        converter: &dyn PhysicalProtoConverterExtension,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        let Some(json) = bytes.strip_prefix(MARK) else {
            return self.0.try_decode(bytes, inputs, context, converter);
        };
        Ok(serde_json::from_slice::<Stage>(json)
            .map_err(external)?
            .into_plan(inputs.to_vec()))
    }

    fn try_encode(
        &self,
        node: Arc<dyn ExecutionPlan>,
        bytes: &mut Vec<u8>,
        converter: &dyn PhysicalProtoConverterExtension,
    ) -> Result<()> {
        let Some(ours) = node.downcast_ref::<StageExec>() else {
            return self.0.try_encode(node, bytes, converter);
        };
        bytes.extend(MARK);
        serde_json::to_writer(bytes, &ours.stage).map_err(external)
    }
}

fn external(error: serde_json::Error) -> DataFusionError {
    DataFusionError::External(error.into())
}
