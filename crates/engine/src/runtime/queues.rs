//! The queues between tasks, which no shape of graph can deadlock.
//!
//! A full queue makes its sender wait, so a slow reader slows the source and memory stays flat. But
//! where branches meet again, the reader may want the other branch first, and that needs the same
//! sender:
//!
//! ```text
//!  read ─┬──────────────▶ full queue ──▶ join (reads this side last)
//!        └─ aggregate ──▶ empty queue ─▶ join (waits for this side)
//! ```
//!
//! All queues share one lock, so it is known exactly when every task waits. Then the queue whose
//! reader is looking elsewhere doubles its capacity (Parks, 1995). What a grown queue holds beyond
//! the memory limit goes to disk.

use std::collections::{BTreeSet, VecDeque};
use std::ops::Range;
use std::sync::Arc;
use std::task::{Context, Poll, Waker};

use anabranch_core::Result;
use arrow::array::RecordBatch;
use parking_lot::Mutex;

use super::store::{Held, Store};

/// How many times its first capacity a queue may get ahead in a merge.
const LEAD: usize = 8;

pub(super) struct Queues {
    store: Arc<Store>,
    /// The bytes that the queues of one inlet start with room for.
    inlet_bytes: usize,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    queues: Vec<Queue>,
    inlets: Vec<InletState>,
    tasks: Vec<TaskState>,
    /// The tasks that have neither finished nor begun to wait.
    running: usize,
    /// The queues whose senders wait.
    full: BTreeSet<usize>,
}

struct Queue {
    inlet: usize,
    batches: VecDeque<Held>,
    bytes: usize,
    capacity: usize,
    /// The bytes that it may hold while its reader waits for another sender.
    lead: usize,
    is_closed: bool,
    sender: Option<(usize, Waker)>,
}

struct InletState {
    task: usize,
    queues: Range<usize>,
    open_queues: usize,
    /// The queue to try first, so that no sender starves.
    next: usize,
    is_abandoned: bool,
    /// The reader, if it waits, and the one queue that it waits for, if not any.
    reader: Option<(Option<usize>, Waker)>,
}

#[derive(Default)]
struct TaskState {
    reads: usize,
    sends: usize,
    is_finished: bool,
}

impl TaskState {
    fn is_running(&self) -> bool {
        self.reads + self.sends == 0 && !self.is_finished
    }
}

/// A task's identity among the queues.
pub(super) struct Ticket {
    queues: Arc<Queues>,
    task: usize,
}

/// The writing end of one queue.
pub(super) struct Sender {
    queues: Arc<Queues>,
    queue: usize,
    first_capacity: usize,
    is_staged: bool,
}

/// The reading end of one queue for each sender.
pub(super) struct Inlet {
    queues: Arc<Queues>,
    inlet: usize,
    senders: usize,
    /// Whether all rows go to disk, and none is read before the last has been sent.
    is_staged: bool,
}

impl Queues {
    pub fn new(store: Arc<Store>, inlet_bytes: usize) -> Arc<Self> {
        Arc::new(Self {
            inlet_bytes: inlet_bytes.min(store.limit() / 32),
            store,
            state: Mutex::default(),
        })
    }

    pub fn add_task(self: &Arc<Self>) -> Ticket {
        let mut state = self.state.lock();
        state.tasks.push(TaskState::default());
        state.running += 1;
        Ticket {
            queues: self.clone(),
            task: state.tasks.len() - 1,
        }
    }

    pub fn add_inlet(
        self: &Arc<Self>,
        reader: &Ticket,
        senders: usize,
        is_staged: bool,
    ) -> (Inlet, Vec<Sender>) {
        let mut state = self.state.lock();
        let inlet = state.inlets.len();
        let first = state.queues.len();
        let capacity = if is_staged {
            usize::MAX
        } else {
            (self.inlet_bytes / senders).max(1)
        };
        let queue = |_| Queue {
            inlet,
            batches: VecDeque::new(),
            bytes: 0,
            capacity,
            lead: capacity.saturating_mul(LEAD),
            is_closed: false,
            sender: None,
        };
        let queues = first..first + senders;
        state.queues.extend(queues.clone().map(queue));
        let ends = queues
            .clone()
            .map(|queue| Sender {
                queues: self.clone(),
                queue,
                first_capacity: capacity,
                is_staged,
            })
            .collect();
        state.inlets.push(InletState {
            task: reader.task,
            queues,
            open_queues: senders,
            next: 0,
            is_abandoned: false,
            reader: None,
        });
        (
            Inlet {
                queues: self.clone(),
                inlet,
                senders,
                is_staged,
            },
            ends,
        )
    }
}

impl State {
    fn update_task(&mut self, task: usize, update: impl FnOnce(&mut TaskState)) {
        let task = &mut self.tasks[task];
        self.running -= usize::from(task.is_running());
        update(task);
        self.running += usize::from(task.is_running());
    }

    fn release_sender(&mut self, queue: usize) -> Option<Waker> {
        let (task, waker) = self.queues[queue].sender.take()?;
        self.full.remove(&queue);
        self.update_task(task, |task| task.sends -= 1);
        Some(waker)
    }

    fn release_reader(&mut self, inlet: usize) -> Option<Waker> {
        let (_, waker) = self.inlets[inlet].reader.take()?;
        self.update_task(self.inlets[inlet].task, |task| task.reads -= 1);
        Some(waker)
    }

    /// While a merge waits for one sender, the others may get ahead, or else their threads would idle.
    fn has_room(&self, id: usize) -> bool {
        let queue = &self.queues[id];
        let reader = &self.inlets[queue.inlet].reader;
        let may_lead = matches!(reader, Some((Some(awaited), _)) if *awaited != id);
        queue.bytes < queue.capacity || may_lead && queue.bytes < queue.lead
    }

    fn wake_reader_of(&mut self, queue: usize) {
        let inlet = self.queues[queue].inlet;
        if self.inlets[inlet]
            .reader
            .as_ref()
            .is_some_and(|(awaited, _)| awaited.is_none_or(|awaited| awaited == queue))
        {
            self.release_reader(inlet).into_iter().for_each(Waker::wake);
        }
    }

    /// If every task waits, makes room in the smallest of the full queues whose readers wait for
    /// other rows.
    fn break_deadlock(&mut self) {
        if self.running > 0 {
            return;
        }
        let rank = |&queue: &usize| {
            let queue = &self.queues[queue];
            (
                self.tasks[self.inlets[queue.inlet].task].reads == 0,
                queue.capacity,
            )
        };
        if let Some(id) = self.full.iter().copied().min_by_key(rank) {
            self.queues[id].capacity = 2 * self.queues[id].bytes;
            self.release_sender(id).into_iter().for_each(Waker::wake);
        }
    }
}

impl Ticket {
    pub fn finish(self) {
        let mut state = self.queues.state.lock();
        state.update_task(self.task, |task| task.is_finished = true);
        state.break_deadlock();
    }
}

impl Sender {
    pub async fn send(&self, batch: RecordBatch, ticket: &Ticket) -> Result<()> {
        let Some(queued) = std::future::poll_fn(|context| self.poll_room(ticket, context)).await
        else {
            return Ok(());
        };
        let store = &self.queues.store;
        // Only a queue that has grown holds its batches for long.
        let room = self.first_capacity.saturating_mul(2).saturating_sub(queued);
        let held = if self.is_staged {
            store.spill(batch)?
        } else {
            store.hold_briefly(batch, room)?
        };
        let mut state = self.queues.state.lock();
        let queue = &mut state.queues[self.queue];
        queue.bytes += held.bytes();
        queue.batches.push_back(held);
        if !self.is_staged {
            state.wake_reader_of(self.queue);
        }
        Ok(())
    }

    /// Ready with the bytes in the queue, or with `None` if the reader wants no more.
    fn poll_room(&self, ticket: &Ticket, context: &Context<'_>) -> Poll<Option<usize>> {
        let mut state = self.queues.state.lock();
        state.release_sender(self.queue);
        let queue = &state.queues[self.queue];
        let is_wanted = !state.inlets[queue.inlet].is_abandoned;
        if !is_wanted || state.has_room(self.queue) {
            return Poll::Ready(is_wanted.then_some(queue.bytes));
        }
        state.queues[self.queue].sender = Some((ticket.task, context.waker().clone()));
        state.full.insert(self.queue);
        state.update_task(ticket.task, |task| task.sends += 1);
        state.break_deadlock();
        Poll::Pending
    }

    pub fn close(self) {
        let mut state = self.queues.state.lock();
        let inlet = state.queues[self.queue].inlet;
        state.queues[self.queue].is_closed = true;
        state.inlets[inlet].open_queues -= 1;
        state
            .release_reader(inlet)
            .into_iter()
            .for_each(Waker::wake);
    }
}

impl Inlet {
    pub fn senders(&self) -> usize {
        self.senders
    }

    /// The next batch from one sender, or from any.
    pub fn poll(&self, sender: Option<usize>, context: &Context<'_>) -> Poll<Option<Held>> {
        let mut state = self.queues.state.lock();
        state.release_reader(self.inlet);
        let InletState {
            task,
            open_queues,
            next,
            queues: Range { start, .. },
            ..
        } = state.inlets[self.inlet];
        if !self.is_staged || open_queues == 0 {
            let candidates = sender.map_or(next..next + self.senders, |sender| sender..sender + 1);
            for id in candidates.map(|sender| start + sender % self.senders) {
                let queue = &mut state.queues[id];
                let Some(held) = queue.batches.pop_front() else {
                    continue;
                };
                queue.bytes -= held.bytes();
                if queue.bytes < queue.capacity {
                    state.release_sender(id).into_iter().for_each(Waker::wake);
                }
                state.inlets[self.inlet].next = id - start + 1;
                return Poll::Ready(Some(held));
            }
            if sender.map_or(open_queues == 0, |sender| {
                state.queues[start + sender].is_closed
            }) {
                return Poll::Ready(None);
            }
        }
        state.inlets[self.inlet].reader =
            Some((sender.map(|sender| start + sender), context.waker().clone()));
        state.update_task(task, |task| task.reads += 1);
        let others = state.full.range(start..start + self.senders).copied();
        for id in others.filter(|&id| state.has_room(id)).collect::<Vec<_>>() {
            state.release_sender(id).into_iter().for_each(Waker::wake);
        }
        state.break_deadlock();
        Poll::Pending
    }
}

impl Drop for Inlet {
    fn drop(&mut self) {
        let mut state = self.queues.state.lock();
        state.release_reader(self.inlet);
        state.inlets[self.inlet].is_abandoned = true;
        for queue in state.inlets[self.inlet].queues.clone() {
            state.queues[queue].batches.clear();
            state
                .release_sender(queue)
                .into_iter()
                .for_each(Waker::wake);
        }
    }
}
