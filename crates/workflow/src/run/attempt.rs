//! Does a task's action for one row: with its retries and its timeout, and so that the journal knows
//! how far it got.

use std::time::{Duration, Instant};

use anabranch_core::exports::Reach;
use anabranch_pipeline::{Diagnostic, Span};

use super::handed::Handed;
use super::site::Site;
use super::task::Ended;
use super::{Execution, Verdict};
use crate::actions::{Action, Context, Effect, Question, Run};
use crate::check::validate;
use crate::definition::{Task, Workflow};
use crate::fault::{Fault, FaultKind};
use crate::host::{Event, Launch};
use crate::journal::Entry;
use crate::report::{TaskReport, TaskStatus};
use crate::row_source::RowSource;
use crate::scope::{Patience, Scope};
use crate::time::{cancel_after, sleep};

/// The wait after a first failure. It doubles with each further one.
const BACK_OFF: Duration = Duration::from_secs(1);
const MAX_BACK_OFF: Duration = Duration::from_secs(60);

/// A task's action, about to be done for one row.
struct Attempt<'a> {
    execution: &'a Execution<'a>,
    scope: &'a Scope<'a>,
    site: &'a Site,
    patience: Patience,
    /// The place of the action's value.
    span: Span,
    /// What earlier attempts of the run have left.
    entry: Option<Entry>,
}

impl Execution<'_> {
    pub(super) fn act(
        &self,
        task: &Task,
        scope: &Scope<'_>,
        site: &Site,
        entry: Option<Entry>,
        ended: &mut Ended,
    ) -> Result<(), Fault> {
        let action = Action::decode(scope, task)?;
        let attempt = Attempt {
            execution: self,
            scope,
            site,
            patience: scope.patience(task)?,
            span: task.value().span,
            entry,
        };
        ended.report.lands_once = action.lands_once();
        match action {
            Action::Run(run) => attempt.run(&run, &mut ended.report)?,
            Action::Set(source) => attempt.set(&source, task.reach, ended)?,
            Action::If(question) => {
                if !attempt.ask(&question)? {
                    return Ok(());
                }
            }
            Action::Effect(effect) => attempt.perform(&*effect)?,
        }
        ended.report.status = TaskStatus::Succeeded;
        Ok(())
    }

    /// Tries `work` until it succeeds or no retry is left.
    pub(super) fn persist<T>(
        &self,
        patience: &Patience,
        scope: &Scope<'_>,
        site: &Site,
        span: Span,
        mut work: impl FnMut(&Site) -> Result<T, Fault>,
    ) -> Result<T, Fault> {
        let mut retries = patience.retries;
        let mut outage_start = None;
        let mut pause = BACK_OFF;
        loop {
            let mut timed = site.clone();
            timed.token = site.token.child_token();
            let _timer = timed.token.clone().drop_guard();
            if let Some(timeout) = patience.timeout {
                cancel_after(timeout.0, &timed.token).map_err(|error| scope.failed(error, span))?;
            }
            let fault = match (work(&timed), patience.timeout) {
                (Ok(done), _) => return Ok(done),
                (Err(fault), _) if fault.kind == FaultKind::Suspended => {
                    return Err(self.halt(fault));
                }
                (Err(fault), _) if self.is_over(site) => return Err(fault),
                (Err(_), Some(timeout)) if timed.token.is_cancelled() => scope.failed(
                    Diagnostic::new(format!("it timed out after {timeout}")),
                    span,
                ),
                (Err(fault), _) => scope.placed(fault, span),
            };
            let is_outage = fault.is_outage()
                && outage_start.get_or_insert_with(Instant::now).elapsed() < self.host.outage();
            match retries.checked_sub(u32::from(!is_outage)) {
                Some(left) => retries = left,
                None => return Err(fault),
            }
            self.host
                .tell(&site.label, Event::Faulted(&fault, Some(pause)));
            sleep(pause, [&site.token, &self.halted]).map_err(|_| fault)?;
            pause = (pause * 2).min(MAX_BACK_OFF);
        }
    }
}

impl Attempt<'_> {
    fn persist<T>(&self, work: impl FnMut(&Site) -> Result<T, Fault>) -> Result<T, Fault> {
        let Self {
            execution, site, ..
        } = self;
        execution.host.tell(&site.label, Event::Started);
        execution.persist(&self.patience, self.scope, site, self.span, work)
    }

    fn run(&self, run: &Run, report: &mut TaskReport) -> Result<(), Fault> {
        let Self {
            execution, scope, ..
        } = self;
        let call = run.call(scope, self.site.run(&execution.workflow.run));
        let nested = scope.workflow.nested(&call, run.memory, execution.host);
        if let Some(workflow) = nested.map_err(|fault| scope.placed(fault, self.span))? {
            self.run_workflow(&workflow, report)?;
            return execution.note(self.site, &Entry::Done);
        }
        report.run_id = Some(call.run.id.clone());
        report.earlier = self.entry == Some(Entry::Landed);
        let mut has_tried = false;
        report.rows = self.persist(|site| {
            let is_repeat = std::mem::replace(&mut has_tried, true);
            if report.earlier || is_repeat && execution.recall(site)? == Some(Entry::Landed) {
                execution.host.tidy(&call);
                return Ok(None);
            }
            let outermost = &execution.workflow.tasks[site.outermost.unwrap_or_default()];
            execution.host.run(&Launch {
                call: &call,
                key: &site.key(),
                label: &site.label,
                task: &outermost.name,
                memory: run.memory.map(|size| size.0),
                settings: scope.workflow.settings,
                width: site.width,
                token: &site.token,
            })
        })?;
        execution.note(self.site, &Entry::Done)
    }

    fn run_workflow(&self, workflow: &Workflow, report: &mut TaskReport) -> Result<(), Fault> {
        let execution = self.execution;
        validate(workflow, execution.host)?;
        self.persist(|site| {
            let finish = execution.run_all(workflow, site);
            report.tasks = finish.tasks;
            report.lands_once = report.tasks.iter().all(|it| it.lands_once);
            report.rows = TaskReport::total_rows(&report.tasks);
            execution.export(&finish.values, &workflow.params, site)?;
            let cause = match finish.verdict {
                Verdict::Failed { cause, .. } => cause,
                _ if execution.is_over(site) => "it was stopped".to_owned(),
                Verdict::Skipped(task) => format!("it ended at `{task}`, whose answer was no"),
                Verdict::Succeeded => return Ok(()),
            };
            Err(Fault::failed(cause))
        })
    }

    fn ask(&self, question: &Question) -> Result<bool, Fault> {
        let Self {
            execution, scope, ..
        } = self;
        let is_yes =
            self.persist(
                |site| match question.answer(scope, execution.host, &site.token)? {
                    false if question.is_required => {
                        Err(Fault::failed("what this `if` requires does not hold"))
                    }
                    answer => Ok(answer),
                },
            )?;
        if is_yes {
            execution.note(self.site, &Entry::Done)?;
        }
        Ok(is_yes)
    }

    fn set(&self, source: &RowSource, reach: Reach, ended: &mut Ended) -> Result<(), Fault> {
        let Self {
            execution, scope, ..
        } = self;
        let row = match &self.entry {
            Some(Entry::Rows(rows)) if let [row] = rows.as_slice() => {
                ended.report.earlier = true;
                row.clone()
            }
            _ => self.persist(|site| source.only(scope, execution.host, &site.token))?,
        };
        let params = scope.with_row(&row, self.span)?.params;
        if !ended.report.earlier {
            execution.note(self.site, &Entry::Rows(vec![row.clone()]))?;
        }
        let set = params.iter().filter(|(name, _)| row.has(name));
        ended.values = set
            .map(|(name, value)| Handed {
                name: name.to_owned(),
                parameter: value.clone(),
                reach,
                is_rows: false,
            })
            .collect();
        Ok(())
    }

    fn perform(&self, effect: &dyn Effect) -> Result<(), Fault> {
        let Self {
            execution,
            scope,
            site,
            ..
        } = self;
        let mut has_begun = self.entry == Some(Entry::Started);
        if has_begun {
            let label = &site.label;
            let warning = format!(
                "an earlier attempt had started `{label}`, so some of its work may be done twice"
            );
            execution.warnings.lock().push(warning);
        }
        let id = site.run(&execution.workflow.run).id;
        self.persist(|site| {
            let context = Context {
                scope,
                host: execution.host,
                id: &id,
                label: &site.label,
                is_repeat: has_begun,
                token: &site.token,
                halted: &execution.halted,
            };
            if !has_begun && !effect.lands_once() {
                effect
                    .check_start()
                    .map_err(|error| scope.failed(error, self.span))?;
                execution.note(site, &Entry::Started)?;
                has_begun = true;
            }
            effect
                .perform(&context)
                .map_err(|error| scope.failed(error, self.span))
        })?;
        execution.note(site, &Entry::Done)
    }
}
