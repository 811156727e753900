//! Gives each task to the executor that the plan has placed it on, when that has a free slot.

use std::collections::HashMap;
use std::sync::Arc;

use async_trait::async_trait;
use ballista_core::JobId;
use ballista_core::serde::protobuf::AvailableVcores;
use ballista_core::serde::scheduler::TaskKey;
use ballista_scheduler::cluster::{BoundTask, DistributionPolicy};
use ballista_scheduler::state::execution_graph::{
    ExecutionGraphBox, TaskDescription, create_task_info,
};
use ballista_scheduler::state::task_manager::JobInfoCache;
use datafusion::error::Result;

use crate::stage::Stage;

/// Ballista calls it for each poll, with the executor that polls and the slots that it has free.
#[derive(Debug)]
pub(super) struct Binder;

#[async_trait]
impl DistributionPolicy for Binder {
    async fn bind_tasks(
        &self,
        executors: Vec<&mut AvailableVcores>,
        jobs: Arc<HashMap<JobId, JobInfoCache>>,
    ) -> Result<Vec<BoundTask>> {
        let mut free: HashMap<_, _> = executors
            .iter()
            .map(|one| (one.executor_id.clone(), one.vcores))
            .collect();
        let mut by_age = Vec::new();
        for job in jobs.values() {
            by_age.push((job.execution_graph.read().await.start_time(), job));
        }
        by_age.sort_by_key(|(started, _)| *started);
        let mut bound = Vec::new();
        for (_, job) in by_age {
            bound.extend(
                bind(&mut *job.execution_graph.write().await, &mut free).unwrap_or_default(),
            );
        }
        Ok(bound)
    }

    fn name(&self) -> &str {
        "anabranch"
    }
}

/// Binds what it can of a job's current stage.
fn bind(graph: &mut ExecutionGraphBox, free: &mut HashMap<String, u32>) -> Option<Vec<BoundTask>> {
    // Fetching a stage would start the next one, and only a start by Ballista's event loop wakes
    // the other executors.
    if graph.running_stages().is_empty() {
        return None;
    }
    let job_id = graph.job_id().clone();
    let session_id = graph.session_id().to_owned();
    // After a loss, Ballista offers stages and tasks again. They stay unbound until the attempt is
    // cancelled.
    let running = graph
        .fetch_running_stage(&[])
        .filter(|running| running.stage_attempt_num == 0)?;
    let plan = running.plan.clone();
    let mut bound = Vec::new();
    let stage = Stage::of(&*plan)?;
    let mut pending = running.pending.next_slice(usize::MAX);
    pending.retain(|&partition| {
        let executor = &stage.tasks[partition].1;
        let has_run = running
            .task_infos
            .iter()
            .any(|task| task.global_input_partition_ids == [partition]);
        let Some(slots) = free
            .get_mut(executor)
            .filter(|slots| **slots > 0 && !has_run)
        else {
            return true;
        };
        *slots -= 1;
        let key = TaskKey {
            job_id: job_id.clone(),
            stage_id: running.stage_id,
            task_id: running.task_infos.len(),
        };
        let mut info = create_task_info(executor.clone(), key.task_id);
        info.global_input_partition_ids = vec![partition];
        running.task_infos.push(info);
        let task = TaskDescription {
            session_id: session_id.clone(),
            key,
            stage_attempt_num: 0,
            task_attempt: 0,
            global_input_partition_ids: vec![partition],
            vcores_consumed: 0,
            plan: plan.clone(),
            session_config: running.session_config.clone(),
        };
        bound.push((executor.clone(), task));
        false
    });
    running.pending.reschedule(pending);
    Some(bound)
}
