//! One attempt, from its client's call to the end of its Ballista job.

use std::sync::Arc;
use std::time::Duration;

use anabranch_engine::distributed::Event;
use ballista_core::JobId;
use ballista_core::serde::protobuf::{JobStatus, job_status};
use futures::StreamExt;
use tokio::sync::mpsc;
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;
use tonic::Status;

use super::{Desk, keeping};
use crate::wire::{Replies, Submission, encode};
use crate::{log, stage};

/// A running task tells of its progress each second. Ballista does not repeat a message between an executor and itself,
/// so if it waits for a task that has said nothing for this long, it would wait for good.
const MAX_SILENCE: Duration = Duration::from_secs(15);
const CANCEL_INTERVAL: Duration = Duration::from_millis(200);

pub(super) fn start(desk: Desk, submission: Arc<Submission>) -> Result<Replies<String>, Status> {
    let (client, events) = futures::channel::mpsc::unbounded();
    let ended = desk.roster.lock().begin(submission.clone(), client)?;
    let call = ended.clone().drop_guard();
    tokio::spawn(async move {
        let name = format!("run {:?} of {:?}", submission.run_id, submission.pipeline);
        log(format!("{name} starts an attempt"));
        let has_finished = supervise(&desk, &submission, &ended).await;
        log(format!("{name} {}", if has_finished { "has run every task" } else { "has stopped short" }));
        // A preview's client still fetches its rows.
        ended.cancelled().await;
        desk.roster.lock().end(&submission.key);
    });
    Ok(keeping(events.map(|event| encode(&event)).boxed(), call))
}

/// Runs the attempt's job until Ballista is done with it, and returns whether every task ran.
async fn supervise(desk: &Desk, submission: &Submission, ended: &CancellationToken) -> bool {
    let tell = |event| desk.roster.lock().tell(&submission.key, event);
    // Ballista drops an update that does not fit, and sends one for each stage.
    let (subscriber, mut updates) = mpsc::channel(2 * submission.tasks.len() + 8);
    let submitted = match stage::chain(submission) {
        Some(plan) => {
            desk.ballista.submit_physical_plan(&submission.key, desk.session.clone(), plan, Some(subscriber)).await.ok()
        }
        None => None,
    };
    let Some(job) = submitted else {
        tell(Event::Lost("the scheduler could not start it".to_owned()));
        return false;
    };
    let last = tokio::select! {
        last = last_event(&mut updates) => Some(last),
        () = stalled(desk, &submission.key, &job) => Some(Event::Lost("a task was not heard of again".to_owned())),
        () = ended.cancelled() => None,
    };
    let has_finished = matches!(last, Some(Event::Finished));
    last.into_iter().for_each(tell);
    // The updates end with the job. One that is still being planned misses a cancellation.
    while timeout(CANCEL_INTERVAL, async { while updates.recv().await.is_some() {} }).await.is_err() {
        desk.ballista.cancel_job(job.clone()).await.ok();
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

/// Returns if the job has tasks that Ballista takes to be running, and that are not. Waiting for a slot is no stall.
async fn stalled(desk: &Desk, key: &str, job: &JobId) {
    let mut was_running = false;
    loop {
        sleep(MAX_SILENCE).await;
        let graph = desk.ballista.state.task_manager.get_running_job_cache().get(job).cloned();
        let Some(graph) = graph else { continue };
        let is_running = !graph.execution_graph.read().await.running_tasks().is_empty();
        if std::mem::replace(&mut was_running, is_running)
            && is_running
            && desk.roster.lock().silence(key) >= MAX_SILENCE
        {
            return;
        }
    }
}
