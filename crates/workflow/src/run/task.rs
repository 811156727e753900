//! One task: its `when`, and its `for_each`.

use std::collections::{BTreeMap, HashMap};
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Instant;

use anabranch_core::wording::counted;
use anabranch_pipeline::Node;
use parking_lot::Mutex;

use super::Execution;
use super::handed::{Handed, Latest};
use super::site::Site;
use crate::definition::Task;
use crate::fault::Fault;
use crate::host::Event;
use crate::journal::Entry;
use crate::report::{TaskReport, TaskStatus};
use crate::row::Row;
use crate::row_source::RowSource;
use crate::scope::{Condition, Scope};

/// A task, or a row of its loop, that has ended.
pub(super) struct Ended {
    pub report: TaskReport,
    /// The parameters that it has set.
    pub values: Vec<Handed>,
}

impl Ended {
    pub fn skipped(task: &Task) -> Self {
        Self {
            report: TaskReport {
                task: task.name.value.clone(),
                action: task.action,
                lands_once: task.may_land_once(),
                may_fail: task.may_fail,
                ..TaskReport::default()
            },
            values: Vec::new(),
        }
    }

    pub fn failed(task: &Task, cause: String) -> Self {
        let mut ended = Self::skipped(task);
        ended.fail(cause);
        ended
    }

    pub fn fail(&mut self, cause: String) {
        self.report.status = TaskStatus::Failed;
        self.report.error = Some(cause);
    }
}

impl Execution<'_> {
    pub(super) fn run_task(&self, task: &Task, scope: &Scope<'_>, site: &Site) -> Ended {
        self.settle(task, scope, site, |entry, ended| {
            let condition = scope.condition(task)?;
            let Some(node) = task.node.get("for_each") else {
                return match self.holds(condition.as_ref(), scope, site)? {
                    true => self.act(task, scope, site, entry, ended),
                    false => Ok(()),
                };
            };
            let of_rows = condition
                .as_ref()
                .filter(|it| self.names_a_column(it, node, scope));
            if of_rows.is_none() && !self.holds(condition.as_ref(), scope, site)? {
                return Ok(());
            }
            let rows = self.rows_of_loop(task, node, scope, site, entry)?;
            self.run_loop(task, scope, site, &rows, of_rows, ended)
        })
    }

    /// Whether a `condition` is about the rows of the loop `for_each`. A column hides a parameter of
    /// its name.
    fn names_a_column(&self, condition: &Condition, for_each: &Node, scope: &Scope<'_>) -> bool {
        if condition
            .names()
            .any(|name| scope.params.get(name).is_err())
        {
            return true;
        }
        // A source that is wrong is reported when its rows are needed, which the condition may prevent.
        let rows = RowSource::decode(scope, for_each)
            .map(|source| source.shapes(&scope.params, self.host));
        rows.iter()
            .flatten()
            .any(|row| condition.names().any(|name| row.has(name)))
    }

    /// Does `work` unless the journal says how it has ended, and makes its failure a part of the report.
    fn settle(
        &self,
        task: &Task,
        scope: &Scope<'_>,
        site: &Site,
        work: impl FnOnce(Option<Entry>, &mut Ended) -> Result<(), Fault>,
    ) -> Ended {
        let started = Instant::now();
        let mut ended = Ended::skipped(task);
        let result = self.recall(site).and_then(|entry| {
            match entry {
                Some(Entry::Done) => ended.report.status = TaskStatus::Succeeded,
                Some(Entry::Failed(cause)) if task.may_fail => ended.fail(cause),
                entry => return work(entry, &mut ended),
            }
            ended.report.earlier = true;
            Ok(())
        });
        // A workflow that has failed still hands on what it had set.
        let handed = self.exports_of(task, scope, site);
        if let Err(fault) = result.and(handed.map(|values| ended.values.extend(values))) {
            let is_interrupted = self.is_over(site);
            if !is_interrupted && ended.report.tasks.is_empty() {
                self.host.tell(&site.label, Event::Faulted(&fault, None));
            }
            ended.fail(fault.causes());
            let is_final = task.may_fail && !is_interrupted;
            if is_final && let Err(unnoted) = self.note(site, &Entry::Failed(fault.causes())) {
                ended.fail(unnoted.causes());
            }
        }
        ended.report.seconds = started.elapsed().as_secs_f64();
        ended
    }

    fn holds(
        &self,
        condition: Option<&Condition>,
        scope: &Scope<'_>,
        site: &Site,
    ) -> Result<bool, Fault> {
        condition.map_or(Ok(true), |it| it.holds(scope, self.host, &site.token))
    }

    /// The loop's rows: from the journal, if an earlier attempt has read them.
    fn rows_of_loop(
        &self,
        task: &Task,
        node: &Node,
        scope: &Scope<'_>,
        site: &Site,
        entry: Option<Entry>,
    ) -> Result<Vec<Row>, Fault> {
        if let Some(Entry::Rows(rows)) = entry {
            return Ok(rows);
        }
        let source = RowSource::decode(scope, node)?;
        // Its `retries` and `timeout` may depend on a row.
        let patience = scope.patience(task).unwrap_or_default();
        let rows = self.persist(&patience, scope, site, node.span, |site| {
            source.all(scope, self.host, &site.token)
        })?;
        self.note(site, &Entry::Rows(rows.clone()))?;
        Ok(rows)
    }

    /// Rows that run one after the other get what those before them have handed on.
    fn run_loop(
        &self,
        task: &Task,
        scope: &Scope<'_>,
        site: &Site,
        rows: &[Row],
        condition: Option<&Condition>,
        ended: &mut Ended,
    ) -> Result<(), Fault> {
        let parallel = scope.parallel(task)?.min(rows.len());
        self.host.tell(&site.label, Event::Started);
        self.show(site, |it| it.items = Some(rows.len()));
        let mut seen = HashMap::new();
        let sites = rows.iter().enumerate().map(|(at, row)| {
            let values = row.values_as_json();
            let count = *seen
                .entry(values.clone())
                .and_modify(|it| *it += 1)
                .or_insert(1);
            let shown = row
                .label(&scope.params)
                .unwrap_or_else(|| (at + 1).to_string());
            (at, site.row(&format!("{values}{count}"), &shown, parallel))
        });
        let pending = Mutex::new(sites);
        let items = Mutex::new(vec![TaskReport::default(); rows.len()]);
        let handed = Mutex::new(BTreeMap::new());
        let has_failed = AtomicBool::new(false);
        let work = || {
            let mut so_far = Latest::default();
            while let Some((at, site)) = { pending.lock().next() } {
                let scope = scope.with(so_far.parameters()).ok();
                let scope = scope.filter(|_| !(task.stops_on_failure && has_failed.load(Relaxed)));
                let Ended { report, values } =
                    self.run_row(task, scope, &site, &rows[at], condition);
                has_failed.fetch_or(report.status == TaskStatus::Failed, Relaxed);
                items.lock()[at] = report;
                if parallel == 1 {
                    so_far.add(values.iter().cloned());
                }
                handed.lock().insert(at, values);
            }
        };
        std::thread::scope(|threads| {
            for _ in 1..parallel {
                self.spawn(threads, work);
            }
            work();
        });
        let mut values = Latest::default();
        values.add(handed.into_inner().into_values().flatten());
        ended.values.extend(values.iter().cloned());
        sum_up(items.into_inner(), self.is_over(site), ended);
        Ok(())
    }

    /// Without a `scope`, the row is skipped.
    fn run_row(
        &self,
        task: &Task,
        scope: Option<Scope<'_>>,
        site: &Site,
        row: &Row,
        condition: Option<&Condition>,
    ) -> Ended {
        let named = |mut ended: Ended| {
            ended.report.task.clone_from(&site.label);
            ended
        };
        let Some(scope) = scope.as_ref().filter(|_| !self.is_over(site)) else {
            return named(Ended::skipped(task));
        };
        let ended = named(self.settle(task, scope, site, |entry, ended| {
            let scope = scope.with_own_secrets();
            let scope =
                scope.with_row(row, task.node.get("for_each").unwrap_or(&task.node).span)?;
            match self.holds(condition, &scope, site)? {
                true => self.act(task, &scope, site, entry, ended),
                false => Ok(()),
            }
        }));
        self.show(site, |it| {
            it.items_ended += 1;
            it.items_failed += usize::from(ended.report.status == TaskStatus::Failed);
        });
        self.host.tell(&site.label, Event::Ended(&ended.report));
        ended
    }
}

fn sum_up(items: Vec<TaskReport>, is_cut_short: bool, ended: &mut Ended) {
    let report = &mut ended.report;
    let attempted = || items.iter().filter(|it| it.status != TaskStatus::Skipped);
    report.status = TaskStatus::Succeeded;
    report.earlier = attempted().count() > 0 && attempted().all(|it| it.earlier);
    report.lands_once &= items.iter().all(|it| it.lands_once);
    report.rows = TaskReport::total_rows(&items);
    let mut failed = items.iter().filter(|it| it.status == TaskStatus::Failed);
    if let Some(first) = failed.next() {
        let count = failed.count() + 1;
        let cause = first.error.as_deref().unwrap_or_default();
        let all = counted(items.len() as u64, "row");
        ended.fail(format!(
            "{count} of its {all} failed, first `{}`: {cause}",
            first.task
        ));
    } else if is_cut_short && attempted().count() < items.len() {
        ended.fail("it was stopped before its last row".to_owned());
    }
    ended.report.items = Some(items);
}
