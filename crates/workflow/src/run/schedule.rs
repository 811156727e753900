//! Starts each task of one workflow once those before it have ended as it asks.

use std::collections::{BTreeMap, BTreeSet, HashMap, VecDeque};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::mpsc;
use std::time::Duration;

use anabranch_pipeline::Parameter;
use itertools::Itertools;

use super::handed::{Handed, Latest};
use super::site::Site;
use super::task::Ended;
use super::{Execution, Finish, Verdict};
use crate::definition::{Dependency, Task, Workflow};
use crate::fault::Fault;
use crate::host::Event;
use crate::report::{TaskReport, TaskStatus};
use crate::scope::{Scope, failure_parameters};

const THREAD_RETRY: Duration = Duration::from_millis(100);

/// The parameters that earlier tasks have given, each with that task's place in the workflow's order.
type Values = HashMap<String, (usize, Parameter)>;

struct Board<'a> {
    workflow: &'a Workflow,
    followers: Vec<Vec<usize>>,
    /// The tasks that may be able to start, or to be skipped.
    unsettled: BTreeSet<usize>,
    is_started: Vec<bool>,
    /// What each task that has ended hands on.
    values: Vec<Values>,
    reports: Vec<Option<TaskReport>>,
    places: Vec<usize>,
    /// By a task's place, what it hands to the workflows above.
    leaving: BTreeMap<usize, Vec<Handed>>,
}

impl Execution<'_> {
    pub(super) fn run_tasks(&self, workflow: &Workflow, site: &Site) -> Finish {
        let mut board = Board::new(workflow);
        let width = workflow.width();
        let (sender, endings) = mpsc::channel();
        std::thread::scope(|threads| {
            // The tasks that have not ended, and those of them that wait for a thread.
            let mut open = 0;
            let mut ready = VecDeque::new();
            loop {
                while let Some((position, may_run)) = board.next() {
                    let task = &workflow.tasks[position];
                    let site = site.task(&task.name, position, width);
                    let scope = board.scope_of(position).filter(|_| may_run);
                    let sender = sender.clone();
                    let work = move || {
                        sender
                            .send((position, self.end_task(task, scope, &site)))
                            .unwrap_or_default()
                    };
                    if may_run {
                        ready.push_back(work)
                    } else {
                        work()
                    }
                    open += 1;
                }
                while let Some(work) = ready.pop_front() {
                    if self.spawn(threads, work.clone()) {
                        continue;
                    }
                    // With no task of its own under way, every thread may belong to a workflow
                    // that waits for it.
                    if open == ready.len() + 1 {
                        work();
                    } else {
                        ready.push_front(work);
                    }
                    break;
                }
                if open == 0 {
                    break;
                }
                if let Ok((position, ended)) = endings.recv_timeout(THREAD_RETRY) {
                    open -= 1;
                    board.end(position, ended);
                }
            }
        });
        let tasks = board.reports.into_iter().flatten().collect_vec();
        let mut values = Latest::default();
        values.add(board.leaving.into_values().flatten());
        Finish {
            verdict: Verdict::of_all(&tasks),
            tasks,
            values,
        }
    }

    /// Runs the task, or without a `scope` skips it.
    pub(super) fn end_task(&self, task: &Task, scope: Option<Scope<'_>>, site: &Site) -> Ended {
        let ended = scope.filter(|_| !self.is_over(site)).map_or_else(
            || Ended::skipped(task),
            |scope| {
                self.show(site, |it| it.status = TaskStatus::Running);
                catch_unwind(AssertUnwindSafe(|| self.run_task(task, &scope, site))).unwrap_or_else(
                    |_| {
                        let bug = self.halt(Fault::failed(
                            "internal error, please report it: a task panicked",
                        ));
                        Ended::failed(task, bug.causes())
                    },
                )
            },
        );
        self.show(site, |it| {
            it.status = ended.report.status;
            it.seconds = Some(ended.report.seconds);
        });
        self.host.tell(&site.label, Event::Ended(&ended.report));
        ended
    }
}

impl<'a> Board<'a> {
    fn new(workflow: &'a Workflow) -> Self {
        let count = workflow.tasks.len();
        let mut followers = vec![Vec::new(); count];
        let mut places = vec![0; count];
        for (place, &position) in workflow.order.iter().enumerate() {
            places[position] = place;
            for dependency in workflow.tasks[position].dependencies() {
                followers[dependency.task].push(position);
            }
        }
        Self {
            workflow,
            followers,
            unsettled: (0..count).collect(),
            is_started: vec![false; count],
            values: vec![Values::new(); count],
            reports: vec![None; count],
            places,
            leaving: BTreeMap::new(),
        }
    }

    /// A task whose turn has come, and whether it is to run.
    fn next(&mut self) -> Option<(usize, bool)> {
        while let Some(position) = self.unsettled.pop_first() {
            if let Some(may_run) = self
                .verdict(position)
                .filter(|_| !self.is_started[position])
            {
                self.is_started[position] = true;
                return Some((position, may_run));
            }
        }
        None
    }

    /// `None` while it depends on tasks that have not ended.
    fn verdict(&self, position: usize) -> Option<bool> {
        let task = &self.workflow.tasks[position];
        let is_met =
            |it: &Dependency| Some(it.awaited.is_met_by(self.reports[it.task].as_ref()?.status));
        let all = task.after.iter().map(is_met).collect_vec();
        let any = task.after_any.iter().map(is_met).collect_vec();
        if all.contains(&Some(false)) || !any.is_empty() && any.iter().all(|it| *it == Some(false))
        {
            return Some(false);
        }
        (!all.contains(&None) && (any.is_empty() || any.contains(&Some(true)))).then_some(true)
    }

    /// Gathers what the tasks before it hand on. Of two values for one name, the later task's stands.
    fn scope_of(&mut self, position: usize) -> Option<Scope<'a>> {
        let task = &self.workflow.tasks[position];
        let earlier = task
            .dependencies()
            .filter_map(|it| Some((it.task, self.reports[it.task].as_ref()?)));
        let earlier = earlier.unique_by(|(task, _)| *task).collect_vec();
        let handed = earlier
            .iter()
            .flat_map(|(task, _)| self.values[*task].clone());
        let mut values: Values = handed.sorted_by_key(|(_, (place, _))| *place).collect();
        let failed = earlier
            .iter()
            .map(|(_, report)| *report)
            .filter(|it| it.status == TaskStatus::Failed);
        let failed = failed.collect_vec();
        for (name, value) in failure_parameters(self.workflow, task, &failed) {
            if !failed.is_empty() || !values.contains_key(name) {
                values.insert(name.to_owned(), (self.places[position], value));
            }
        }
        let named = values
            .iter()
            .map(|(name, (_, value))| (name.as_str(), value.clone()));
        let scope = Scope::of(self.workflow)
            .with(named.sorted_by_key(|(name, _)| *name))
            .ok();
        self.values[position] = values;
        for earlier in task.dependencies().map(|it| it.task) {
            if self.followers[earlier]
                .iter()
                .rev()
                .all(|it| self.is_started[*it])
            {
                self.values[earlier] = Values::new();
            }
        }
        scope
    }

    fn end(&mut self, position: usize, Ended { report, values }: Ended) {
        let place = self.places[position];
        let leaving = values.iter().filter(|it| it.reach.above().is_some());
        self.leaving.insert(place, leaving.cloned().collect());
        let values = values.into_iter();
        self.values[position].extend(values.map(|it| (it.name, (place, it.parameter))));
        self.reports[position] = Some(report);
        self.unsettled.extend(&self.followers[position]);
    }
}
