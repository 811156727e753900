//! Runs a flow: from its first task, along each hop that the task's outcome chooses.
//!
//! Several hops are followed one after the other, each to its end, unless the task forks. A task runs
//! each time that a hop leads to it, so hops may meet and may form loops. The flow ends as its last task
//! does.
//!
//! The journal has the verdict of each task that did not succeed, so that a run which was cut short
//! takes the same way again. When a flow fails its verdicts are dropped, so that a retry tries those
//! tasks anew.

use std::collections::HashMap;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use anabranch_pipeline::Parameter;
use parking_lot::Mutex;

use super::handed::Latest;
use super::site::Site;
use super::task::Ended;
use super::{Execution, Finish, Verdict};
use crate::definition::{Task, Workflow};
use crate::fault::Fault;
use crate::host::Event;
use crate::journal::Entry;
use crate::report::{TaskReport, TaskStatus};
use crate::scope::{Scope, failure_parameters};

/// Forks inside the branches of forks, as a loop can make them.
const MAX_FORK_DEPTH: usize = 32;

struct Flow<'a> {
    execution: &'a Execution<'a>,
    workflow: &'a Workflow,
    site: &'a Site,
    width: usize,
    /// For each task, a report on each time that it ran.
    visits: Mutex<Vec<Vec<TaskReport>>>,
    /// The keys of the verdicts that are in the journal.
    verdicts: Mutex<Vec<String>>,
    /// Set by a `fail` with no `else`.
    is_aborted: AtomicBool,
}

/// A task that is to run, and what comes to it along its hop.
#[derive(Clone)]
struct Arrival {
    position: usize,
    rows: Latest,
    /// What is known of the last failure on the way here.
    failure: Vec<(&'static str, Parameter)>,
}

/// Tasks that run one after the other.
#[derive(Clone, Default)]
struct Branch {
    /// Tells it from the other branches of the flow. That of the first task is empty.
    name: String,
    depth: usize,
    visits: HashMap<usize, usize>,
    /// The values from before its fork.
    inherited: Latest,
    /// The values that its own tasks have handed on.
    values: Latest,
    /// The rows that its last task had.
    rows: Latest,
    verdict: Verdict,
}

impl Execution<'_> {
    pub(super) fn run_flow(&self, workflow: &Workflow, site: &Site) -> Finish {
        let flow = Flow {
            execution: self,
            workflow,
            site,
            width: workflow.width(),
            visits: Mutex::new(vec![Vec::new(); workflow.tasks.len()]),
            verdicts: Mutex::default(),
            is_aborted: AtomicBool::new(false),
        };
        let start = Arrival {
            position: 0,
            rows: Latest::default(),
            failure: failure_parameters(workflow, &workflow.tasks[0], &[]),
        };
        let mut branch = flow.walk(Branch::default(), start);
        if matches!(branch.verdict, Verdict::Failed { .. }) && !self.is_over(site) {
            for key in flow.verdicts.lock().iter() {
                // Its failure halts the run.
                self.note_at(key, &Entry::Started).unwrap_or_default();
            }
        }
        branch.values.add(branch.rows.iter().cloned());
        Finish {
            tasks: flow.reports(),
            values: branch.values,
            verdict: branch.verdict,
        }
    }
}

impl Flow<'_> {
    /// Runs the task of `start`, and all that follows it.
    fn walk(&self, mut branch: Branch, start: Arrival) -> Branch {
        let mut pending = vec![start];
        while let Some(arrival) = pending.pop() {
            if self.is_aborted.load(Relaxed) || self.execution.is_over(self.site) {
                break;
            }
            let task = &self.workflow.tasks[arrival.position];
            let count = branch.visits.entry(arrival.position).or_default();
            *count += 1;
            let site = self.site.task(&task.name, arrival.position, self.width);
            let site = site.visit(&branch.name, *count);
            let Ended { report, values } = self.visit(task, &branch, &arrival, &site);

            let (rows, values): (Vec<_>, Vec<_>) = values.into_iter().partition(|it| it.is_rows);
            branch.values.add(values);
            branch.rows = arrival.rows;
            branch.rows.add(rows);
            branch.verdict = Verdict::of(&report);
            let (targets, failure) = match report.status {
                TaskStatus::Succeeded => (&task.hops.then, arrival.failure),
                TaskStatus::Failed => (
                    &task.hops.otherwise,
                    failure_parameters(self.workflow, task, &[&report]),
                ),
                _ => (&task.hops.otherwise, arrival.failure),
            };
            if targets.is_empty() && task.action == "fail" && report.status == TaskStatus::Failed {
                self.is_aborted.store(true, Relaxed);
            }
            self.visits.lock()[arrival.position].push(report);
            let next = targets.iter().map(|&position| Arrival {
                position,
                rows: branch.rows.clone(),
                failure: failure.clone(),
            });
            let next: Vec<_> = next.collect();
            if task.hops.forks && next.len() > 1 {
                self.fork(&mut branch, &site, next);
            } else {
                pending.extend(next.into_iter().rev());
            }
        }
        branch
    }

    /// Walks from each of `starts` on a thread of its own. The `parent` has failed if one of them has.
    fn fork(&self, parent: &mut Branch, site: &Site, starts: Vec<Arrival>) {
        if parent.depth == MAX_FORK_DEPTH {
            let deep = format!("forks may be nested {MAX_FORK_DEPTH} deep at most");
            self.execution.halt(Fault::failed(deep));
            return;
        }
        let mut inherited = parent.inherited.clone();
        inherited.add(parent.values.iter().cloned());
        let ended = Mutex::new(vec![Branch::default(); starts.len()]);
        let walk = |number: usize| {
            let branch = Branch {
                name: format!("{}/{number}", site.key()),
                depth: parent.depth + 1,
                inherited: inherited.clone(),
                ..Branch::default()
            };
            let branch = self.walk(branch, starts[number].clone());
            ended.lock()[number] = branch;
        };
        std::thread::scope(|threads| {
            for number in 0..starts.len() {
                let is_last = number + 1 == starts.len();
                if is_last || !self.execution.spawn(threads, move || walk(number)) {
                    walk(number);
                }
            }
        });
        parent.verdict = Verdict::Succeeded;
        for branch in ended.into_inner() {
            parent.values.add(branch.values.iter().cloned());
            if let (Verdict::Succeeded, Verdict::Failed { .. }) = (&parent.verdict, &branch.verdict)
            {
                parent.verdict = branch.verdict;
            }
        }
    }

    /// Runs a task, unless the journal has its verdict.
    fn visit(&self, task: &Task, branch: &Branch, arrival: &Arrival, site: &Site) -> Ended {
        let execution = self.execution;
        let values = branch
            .inherited
            .parameters()
            .chain(branch.values.parameters());
        let values = values.chain(arrival.rows.parameters());
        let values = values.chain(arrival.failure.iter().map(|(name, it)| (*name, it.clone())));
        let scope = match Scope::of(self.workflow).with(values) {
            Ok(scope) => scope,
            Err(error) => return Ended::failed(task, error.to_string()),
        };
        let key = format!("{}#verdict", site.key());
        let (mut ended, is_earlier) = match execution.journal.get(&key) {
            Ok(Some(Entry::Skipped)) => (Ended::skipped(task), true),
            Ok(Some(Entry::Failed(cause))) => (Ended::failed(task, cause), true),
            Ok(_) => (execution.end_task(task, Some(scope.clone()), site), false),
            Err(error) => {
                return Ended::failed(task, execution.lost_journal(error.into()).causes());
            }
        };
        let verdict = match &ended.report.error {
            _ if ended.report.status == TaskStatus::Succeeded || execution.is_over(site) => {
                return ended;
            }
            Some(cause) => Entry::Failed(cause.clone()),
            None => Entry::Skipped,
        };
        if is_earlier {
            ended.report.earlier = true;
            ended.values = execution.exports_of(task, &scope, site).unwrap_or_default();
            execution.show(site, |it| it.status = ended.report.status);
            execution
                .host
                .tell(&site.label, Event::Ended(&ended.report));
        } else if let Err(unnoted) = execution.note_at(&key, &verdict) {
            ended.fail(unnoted.causes());
        }
        self.verdicts.lock().push(key);
        ended
    }

    /// For each task, the report of its last run, with those of all its runs if it had several.
    fn reports(&self) -> Vec<TaskReport> {
        let visits = std::mem::take(&mut *self.visits.lock());
        let reports = visits.into_iter().zip(&self.workflow.tasks).zip(0..);
        let reports = reports.map(|((mut visits, task), position)| {
            let Some(last) = visits.last().filter(|_| visits.len() > 1) else {
                let site = self.site.task(&task.name, position, self.width);
                let unreached = || self.execution.end_task(task, None, &site).report;
                return visits.pop().unwrap_or_else(unreached);
            };
            TaskReport {
                seconds: visits.iter().map(|it| it.seconds).sum(),
                rows: TaskReport::total_rows(&visits),
                items: Some(visits.clone()),
                ..last.clone()
            }
        });
        reports.collect()
    }
}
