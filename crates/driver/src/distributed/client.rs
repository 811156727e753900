//! The client's side of an attempt on a cluster.

use std::collections::BTreeSet;
use std::path::absolute;
use std::sync::Arc;

use anabranch_core::{AtPath, Error, Restart, Result};
use anabranch_engine::plan::{Blueprint, Goal, Plan, TaskId};
use anabranch_engine::runtime::{Run, StreamId, Streams, on_worker};
use anabranch_pipeline::Diagnostic;
use futures::{StreamExt, TryStreamExt};

use super::{Cluster, ClusterAttempt, Event, Fault, PREPARE, WorkOrder};

/// Has `cluster` run every task of `plan`, and adds their metrics to those of `run`.
pub(crate) async fn drive(
    cluster: &dyn Cluster,
    blueprint: &Blueprint,
    goal: &Goal,
    plan: &Plan,
    run: &Arc<Run>,
) -> Result<()> {
    let order = order(blueprint, goal, plan, run)?;
    let driven = async {
        let mut attempt = cluster.start(&order).await?;
        follow(&mut attempt, order.tasks.iter().copied().collect(), run).await?;
        let Goal::Preview(_, deliver) = goal else {
            return Ok(());
        };
        let fetched = async {
            let streams =
                Streams::written_by(plan.tasks_of(plan.delivery()).collect(), attempt.shuffle)
                    .await?;
            streams
                .read(&[StreamId::PREVIEW])
                .try_for_each(async |batch| deliver.keep(run, batch))
                .await
        };
        tokio::select! {
            fetched = fetched => fetched.map_err(|error| match error {
                Error::Restart(Restart::Lost { worker: Some(other), cause }) => unsupplied("the client", &attempt.workers[other], &cause),
                other => other,
            }),
            _ = attempt.events.next() => Err(lost("a worker was lost while its rows were fetched")),
        }
    };
    tokio::select! {
        biased;
        () = run.monitor.cancelled() => Err(Error::Cancelled),
        result = driven => result,
    }
}

fn order(blueprint: &Blueprint, goal: &Goal, plan: &Plan, run: &Run) -> Result<WorkOrder> {
    let folder = absolute(blueprint.folder.join(".")).at_path(&blueprint.folder)?;
    let preparations = (0..blueprint.settings.workers()).map(|worker| TaskId {
        stage: PREPARE,
        worker,
    });
    Ok(WorkOrder {
        blueprint: Blueprint {
            folder,
            ..blueprint.clone()
        },
        preview: if let Goal::Preview(preview, _) = goal {
            Some(preview.clone())
        } else {
            None
        },
        plan_inputs: plan.plan_inputs.clone(),
        fingerprint: plan.fingerprint(),
        staging: run.staging.get().cloned().unwrap_or_default(),
        tasks: preparations.chain(plan.tasks()).collect(),
        pipeline: plan.plan_inputs.environment.redact_stored_name(&plan.name),
    })
}

/// Succeeds if each of the `awaited` tasks ends well, and exactly once.
async fn follow(
    attempt: &mut ClusterAttempt,
    mut awaited: BTreeSet<TaskId>,
    run: &Run,
) -> Result<()> {
    loop {
        match attempt
            .events
            .next()
            .await
            .ok_or_else(|| lost("the scheduler has gone"))?
        {
            Event::Progress(rows) => run.monitor.count_rows(rows as usize),
            Event::Ended(task, outcome) if awaited.remove(&task) => {
                let worker = &attempt.workers[task.worker];
                run.metrics.add(outcome.tally, worker);
                outcome
                    .fault
                    .map_or(Ok(()), |fault| Err(error(fault, worker, &attempt.workers)))?;
            }
            Event::Finished if awaited.is_empty() => return Ok(()),
            Event::Ended(..) | Event::Finished => {
                return Err(lost("a task was repeated or left out"));
            }
            Event::Lost(cause) => return Err(lost(&cause)),
        }
    }
}

fn lost(cause: &str) -> Error {
    Error::Restart(Restart::Lost {
        worker: None,
        cause: cause.to_owned(),
    })
}

fn unsupplied(reader: &str, worker: &str, cause: &str) -> Error {
    lost(&format!(
        "{reader} could not get the rows of worker `{worker}`: {cause}"
    ))
}

fn error(fault: Fault, worker: &str, workers: &[String]) -> Error {
    let placed = |cause: Diagnostic| Diagnostic {
        message: on_worker(&cause.message, worker),
        ..cause
    };
    match fault {
        Fault::User(cause) => placed(cause).into(),
        Fault::Step { step, cause } => Error::Step {
            step,
            cause: placed(cause),
        },
        Fault::Restart(Restart::Lost {
            worker: Some(other),
            cause,
        }) => unsupplied(&format!("worker `{worker}`"), &workers[other], &cause),
        Fault::Restart(Restart::Lost {
            worker: None,
            cause,
        }) => lost(&on_worker(&cause, worker)),
        Fault::Restart(other) => other.into(),
    }
}
