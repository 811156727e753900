//! One attempt, from its client's call to the end of its Ballista job.

use std::sync::Arc;
use std::time::Duration;

use anabranch_core::OrLog;
use anabranch_driver::distributed::Event;
use ballista_core::JobId;
use ballista_core::serde::protobuf::{JobStatus, job_status};
use futures::StreamExt;
use tokio::sync::mpsc;
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;
use tonic::Status;

use super::{SchedulerHandler, keeping};
use crate::stage;
use crate::wire::{Replies, Submission, encode};

/// A running task tells of its progress each second. Ballista does not repeat a message between an
/// executor and itself, so if it waits for a task that has said nothing for this long, it would
/// wait for good.
const MAX_SILENCE: Duration = Duration::from_secs(15);
const CANCEL_INTERVAL: Duration = Duration::from_millis(200);

pub(super) fn start(
    handler: SchedulerHandler,
    submission: Arc<Submission>,
) -> Result<Replies<String>, Status> {
    let (client, events) = futures::channel::mpsc::unbounded();
    let ended = handler.roster.lock().begin(submission.clone(), client)?;
    let call = ended.clone().drop_guard();
    tokio::spawn(async move {
        let name = format!("run {:?} of {:?}", submission.run_id, submission.pipeline);
        tracing::info!("{name} starts an attempt");
        let has_finished = supervise(&handler, &submission, &ended).await;
        tracing::info!(
            "{name} {}",
            if has_finished {
                "has run every task"
            } else {
                "has stopped short"
            }
        );
        // A preview's client still fetches its rows.
        ended.cancelled().await;
        handler.roster.lock().end(&submission.key);
    });
    Ok(keeping(events.map(|event| encode(&event)).boxed(), call))
}

/// Runs the attempt's job until Ballista is done with it, and returns whether every task ran.
async fn supervise(
    handler: &SchedulerHandler,
    submission: &Submission,
    ended: &CancellationToken,
) -> bool {
    let tell = |event| handler.roster.lock().tell(&submission.key, event);
    // Ballista drops an update that does not fit, and sends one for each stage.
    let (subscriber, mut updates) = mpsc::channel(2 * submission.tasks.len() + 8);
    let submitted = match stage::chain(submission) {
        Some(plan) => handler
            .ballista
            .submit_physical_plan(
                &submission.key,
                handler.session.clone(),
                plan,
                Some(subscriber),
            )
            .await
            .ok(),
        None => None,
    };
    let Some(job) = submitted else {
        tell(Event::Lost("the scheduler could not start it".to_owned()));
        return false;
    };
    let last = tokio::select! {
        last = last_event(&mut updates) => Some(last),
        () = stalled(handler, &submission.key, &job) => Some(Event::Lost("a task was not heard of again".to_owned())),
        () = ended.cancelled() => None,
    };
    let has_finished = matches!(last, Some(Event::Finished));
    last.into_iter().for_each(tell);
    // The updates end with the job. One that is still being planned misses a cancellation.
    while timeout(CANCEL_INTERVAL, async {
        while updates.recv().await.is_some() {}
    })
    .await
    .is_err()
    {
        handler
            .ballista
            .cancel_job(job.clone())
            .await
            .or_log("cancel Ballista's job");
    }
    has_finished
}

async fn last_event(updates: &mut mpsc::Receiver<JobStatus>) -> Event {
    while let Some(update) = updates.recv().await {
        match update.status {
            Some(job_status::Status::Successful(_)) => return Event::Finished,
            Some(job_status::Status::Failed(failure)) => {
                return Event::Lost(format!("Ballista failed: {}", failure.error));
            }
            _ => {}
        }
    }
    Event::Lost("Ballista dropped the job".to_owned())
}

/// Returns if the job has tasks that Ballista takes to be running, and that are not. Waiting for a
/// slot is no stall.
async fn stalled(handler: &SchedulerHandler, key: &str, job: &JobId) {
    let mut was_running = false;
    loop {
        sleep(MAX_SILENCE).await;
        let graph = handler
            .ballista
            .state
            .task_manager
            .get_running_job_cache()
            .get(job)
            .cloned();
        let Some(graph) = graph else { continue };
        let is_running = !graph
            .execution_graph
            .read()
            .await
            .running_tasks()
            .is_empty();
        if std::mem::replace(&mut was_running, is_running)
            && is_running
            && handler.roster.lock().silence(key) >= MAX_SILENCE
        {
            return;
        }
    }
}
