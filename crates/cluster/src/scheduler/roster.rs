//! The executors that are members, and the attempts that they are in. One lock covers both, so no
//! attempt begins on an executor that has left, and none outlasts one of its executors unawares.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anabranch_driver::distributed::Event;
use futures::channel::mpsc::UnboundedSender;
use tokio_util::sync::{CancellationToken, DropGuard};
use tonic::Status;

use crate::status::Health;
use crate::wire::{Member, Submission};

/// An executor is silent when its heartbeat, which comes each second, is older than this.
const SILENT_AFTER: Duration = Duration::from_secs(3);

#[derive(Default)]
pub(super) struct Roster {
    /// By id.
    members: HashMap<String, Attendee>,
    /// By key.
    attempts: HashMap<String, RosterAttempt>,
}

pub(super) struct Attendee {
    pub member: Member,
    /// The bytes that its process had in memory at its last heartbeat.
    pub memory_used: u64,
    last_heartbeat: Option<Instant>,
    is_draining: bool,
    _membership: DropGuard,
}

impl Attendee {
    pub fn health(&self) -> Health {
        match self.last_heartbeat {
            _ if self.is_draining => Health::Draining,
            None => Health::Joining,
            Some(last) if last.elapsed() > SILENT_AFTER => Health::Silent,
            Some(_) => Health::Ready,
        }
    }
}

struct RosterAttempt {
    submission: Arc<Submission>,
    client: UnboundedSender<Event>,
    ended: CancellationToken,
    last_heard: Instant,
}

impl RosterAttempt {
    fn includes(&self, id: &str) -> bool {
        self.submission.workers.iter().any(|worker| worker.id == id)
    }

    fn tell(&self, event: Event) {
        // The attempt of a client that has gone is about to end.
        self.client.unbounded_send(event).ok();
    }
}

impl Roster {
    /// Returns a token that is cancelled when the executor ceases to be a member.
    pub fn admit(&mut self, member: Member) -> Result<CancellationToken, Status> {
        if self
            .members
            .values()
            .any(|known| known.member.name == member.name)
        {
            return Err(Status::already_exists(format!(
                "another executor is called `{}`",
                member.name
            )));
        }
        let membership = CancellationToken::new();
        let attendee = Attendee {
            member,
            memory_used: 0,
            last_heartbeat: None,
            is_draining: false,
            _membership: membership.clone().drop_guard(),
        };
        self.members.insert(attendee.member.id.clone(), attendee);
        Ok(membership)
    }

    pub fn members(&self) -> impl Iterator<Item = &Attendee> {
        self.members.values()
    }

    pub fn heartbeat(&mut self, id: &str, memory_used: u64) {
        if let Some(attendee) = self.members.get_mut(id) {
            attendee.last_heartbeat = Some(Instant::now());
            attendee.memory_used = memory_used;
        }
    }

    /// Gives up on an executor, and on the attempts that it is in.
    pub fn remove(&mut self, id: &str) {
        let Some(Attendee { member, .. }) = self.members.remove(id) else {
            return;
        };
        tracing::warn!("executor `{}` is lost", member.name);
        for attempt in self
            .attempts
            .values()
            .filter(|attempt| attempt.includes(id))
        {
            attempt.tell(Event::Lost(format!("worker `{}` was lost", member.name)));
        }
    }

    pub fn drain(&mut self, id: &str) {
        self.members
            .get_mut(id)
            .into_iter()
            .for_each(|attendee| attendee.is_draining = true);
        self.dismiss_drained();
    }

    fn dismiss_drained(&mut self) {
        let is_idle = |id: &str| !self.attempts.values().any(|attempt| attempt.includes(id));
        for (_, Attendee { member, .. }) in self
            .members
            .extract_if(|id, attendee| attendee.is_draining && is_idle(id))
        {
            tracing::info!("executor `{}` has drained", member.name);
        }
    }

    /// Returns a token that ends the attempt when it is cancelled.
    pub fn begin(
        &mut self,
        submission: Arc<Submission>,
        client: UnboundedSender<Event>,
    ) -> Result<CancellationToken, Status> {
        if !submission.workers.iter().all(|worker| {
            self.members
                .get(&worker.id)
                .is_some_and(|one| !one.is_draining)
        }) {
            return Err(Status::aborted("a worker left as it was to start"));
        }
        let ended = CancellationToken::new();
        let attempt = RosterAttempt {
            submission,
            client,
            ended: ended.clone(),
            last_heard: Instant::now(),
        };
        self.attempts
            .insert(attempt.submission.key.clone(), attempt);
        Ok(ended)
    }

    pub fn end(&mut self, key: &str) {
        self.attempts.remove(key);
        self.dismiss_drained();
    }

    /// An attempt's submission, and the token of its end.
    pub fn attempt(&self, key: &str) -> Option<(Arc<Submission>, CancellationToken)> {
        self.attempts
            .get(key)
            .map(|attempt| (attempt.submission.clone(), attempt.ended.clone()))
    }

    /// Passes an event on to the client.
    pub fn tell(&mut self, key: &str, event: Event) {
        if let Some(attempt) = self.attempts.get_mut(key) {
            attempt.last_heard = Instant::now();
            attempt.tell(event);
        }
    }

    /// How long it is since anything was told of an attempt.
    pub fn silence(&self, key: &str) -> Duration {
        self.attempts
            .get(key)
            .map(|attempt| attempt.last_heard.elapsed())
            .unwrap_or_default()
    }
}
