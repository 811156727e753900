//! Takes a pipeline from its text to its report.

use std::collections::BTreeSet;
use std::io::Write;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use anabranch_pipeline::{Diagnostic, RunIdentity, Secrets};
use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;
use itertools::Itertools;
use serde::{Deserialize, Serialize};

use crate::commit::{self, Recovered, Transaction};
use crate::distributed::{self, Cluster};
use crate::error::{Error, Result};
use crate::incremental::{self, CursorAction, CursorSelection, CursorView, Cursors};
use crate::operators::observe::Deliver;
use crate::plan::{self, Goal, Plan, TaskId};
use crate::runtime::{self, Held, Run, Scratch};
use crate::{
    Blueprint, Explanation, Failure, FailureKind, Monitor, Progress, Registry, Report, Status, Survey, threads,
};

/// Each new start widens a type, which can happen only a few times to each column, or follows another writer's commit.
const MAX_STARTS: usize = 100;
/// A run gives up on a cluster that loses so many of its attempts.
const MAX_LOSSES: usize = 8;
/// Runs that have met at one target wait at random for up to this long for each start so far, so that they part.
const BACK_OFF: Duration = Duration::from_millis(50);

/// A pipeline that is ready to be checked, explained, previewed or run.
pub struct Job {
    blueprint: Blueprint,
    registry: Registry,
    monitor: Arc<Monitor>,
    scratch: Arc<Scratch>,
    cluster: Option<Arc<dyn Cluster>>,
    /// Those that the last plan used.
    secrets: Secrets,
    /// Those of the caller, which every plan gets.
    warnings: Vec<Diagnostic>,
    /// Whether incremental reads take all rows.
    ignores_cursors: bool,
}

/// Which rows to show.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Preview {
    /// `step` or `step.output`.
    pub step: String,
    /// Only the rows of the partition of this name.
    pub partition: Option<String>,
    /// Only so many rows from the start.
    pub limit: Option<u64>,
}

/// The rows of a preview, as an iterator over batches.
pub struct Previewed {
    /// Their columns.
    pub schema: SchemaRef,
    /// The figures of the run that made them.
    pub report: Report,
    batches: std::vec::IntoIter<Held>,
}

impl Iterator for Previewed {
    type Item = Result<RecordBatch, Diagnostic>;

    fn next(&mut self) -> Option<Self::Item> {
        Some(self.batches.next()?.into_batch().map_err(Error::into_diagnostic))
    }
}

impl Job {
    /// A job that can name what `registry` holds, and that `monitor` watches.
    pub fn new(blueprint: Blueprint, registry: Registry, monitor: Arc<Monitor>) -> Self {
        let (scratch, cluster, secrets, warnings) = Default::default();
        Self { blueprint, registry, monitor, scratch, cluster, secrets, warnings, ignores_cursors: false }
    }

    /// Has its tasks run on `cluster`, if there is one. Planning and the commit stay here.
    #[must_use]
    pub fn on(mut self, cluster: Option<Arc<dyn Cluster>>) -> Self {
        self.blueprint.settings.workers = cluster.as_ref().map(|cluster| cluster.workers().len());
        Self { cluster, ..self }
    }

    /// Gives these warnings before its own.
    #[must_use]
    pub fn warning_of(self, warnings: Vec<Diagnostic>) -> Self {
        Self { warnings, ..self }
    }

    /// Validates the pipeline against its sources, and returns the warnings.
    pub fn check(self) -> Result<Vec<Diagnostic>, Failure> {
        self.on_own_thread(|job| job.plan(&Goal::Run).map(|plan| job.redact(plan.warnings)))
    }

    /// The plan, and the warnings.
    pub fn explain(self) -> Result<(Explanation, Vec<Diagnostic>), Failure> {
        self.on_own_thread(|job| {
            let (plan, workers) = (job.plan(&Goal::Run)?, job.cluster.as_ref().map(|cluster| cluster.workers()));
            Ok((Explanation::new(&plan, &job.secrets, workers), job.redact(plan.warnings)))
        })
    }

    /// Runs the pipeline, and commits its targets.
    pub fn run(self) -> Result<Report, Failure> {
        self.on_own_thread(|job| job.execute(&Goal::Run))
    }

    /// Runs the pipeline for an interval of which other runs may have loaded parts, and returns the last part's report.
    /// `remainder` is given a run and the ids that have landed in its targets, and returns the runs to make in its place.
    pub fn run_remainder(
        self,
        remainder: impl Fn(&RunIdentity, &[String]) -> Vec<RunIdentity> + Send,
    ) -> Result<Report, Failure> {
        self.on_own_thread(move |job| {
            let mut later = Vec::new();
            loop {
                // A target's path may hold the run's start, so each part's own targets are asked again.
                let landed = job.landed_runs()?;
                let mut parts = remainder(&job.blueprint.run, &landed).into_iter();
                if let Some(first) = parts.next().filter(|first| first.id != job.blueprint.run.id) {
                    job.blueprint.run = first;
                    later.extend(parts.rev());
                    continue;
                }
                let report = job.execute(&Goal::Run)?;
                match later.pop() {
                    Some(next) => job.blueprint.run = next,
                    None => return Ok(report),
                }
            }
        })
    }

    /// The ids of the runs that have landed in any target since the run's start.
    fn landed_runs(&mut self) -> Result<Vec<String>, Failure> {
        self.blueprint.cursors = None;
        let plan = self.plan_once(&Goal::Run)?;
        let ledgers = plan.targets.iter().filter_map(|target| target.destination.ledger());
        let landed = ledgers.map(|ledger| ledger.landed_runs(self.blueprint.run.start));
        landed.flatten_ok().try_collect().map_err(|error| self.failure(error))
    }

    /// As [`Self::preview`], with all rows of each incremental read.
    pub fn preview_from_start(self, preview: Preview) -> Result<Previewed, Failure> {
        Self { ignores_cursors: true, ..self }.preview(preview)
    }

    /// Runs what one step needs, and writes no target.
    pub fn preview(self, preview: Preview) -> Result<Previewed, Failure> {
        self.on_own_thread(|job| {
            let deliver = Arc::new(Deliver::new(preview.limit));
            let report = job.execute(&Goal::Preview(preview, deliver.clone()))?;
            let (schema, batches) = deliver.take();
            Ok(Previewed { schema, report, batches: batches.into_iter() })
        })
    }

    /// Clears away what dead runs have staged at the pipeline's targets, and finishes the commits that they had decided.
    pub fn tidy(self) -> Result<(), Failure> {
        self.on_own_thread(|job| {
            job.scratch.sweep();
            let plan = job.plan_once(&Goal::Run)?;
            commit::recover(&plan, "", &job.registry, &job.monitor, |_| Ok(())).map_err(|error| job.failure(error))
        })
    }

    /// Does `action` to the chosen cursors of the incremental reads, and returns them.
    pub fn cursors(self, action: &CursorAction, selection: &CursorSelection) -> Result<Vec<CursorView>, Failure> {
        self.on_own_thread(|job| {
            let plan = job.plan_once(&Goal::Run)?;
            let chosen = selection.check(&plan);
            chosen.map_err(|refusal| Failure { kind: FailureKind::Invalid, ..job.failure(refusal.into()) })?;
            let act = || incremental::act(&plan, action, selection, &job.secrets);
            let views = match action {
                CursorAction::Show => act(),
                _ => commit::recover(&plan, "", &job.registry, &job.monitor, |_| act()),
            };
            views.map_err(|error| job.failure(error))
        })
    }

    /// What the pipeline's first step, a `read`, finds in its source. Types that are inferred hold all of its rows.
    pub fn survey(self) -> Result<Survey, Failure> {
        self.on_own_thread(|job| {
            let first = Survey::new(&job.plan(&Goal::Run)?, &job.secrets);
            if !first.is_inferred {
                return Ok(first);
            }
            job.execute(&Goal::Run)?;
            Ok(Survey::new(&job.plan(&Goal::Run)?, &job.secrets))
        })
    }

    /// The thread has a large stack, and no async runtime of the caller's.
    fn on_own_thread<T: Send>(
        mut self,
        work: impl FnOnce(&mut Self) -> Result<T, Failure> + Send,
    ) -> Result<T, Failure> {
        std::thread::scope(|scope| {
            let thread = threads::planner().spawn_scoped(scope, move || work(&mut self));
            let thread = thread.map_err(|error| Failure::from(threads::refused(error)))?;
            thread.join().unwrap_or_else(|_| Err(Error::Bug("the planner panicked".to_owned()).into()))
        })
    }

    /// Plans with the cursors that the targets hold now. It takes a first plan to find the targets.
    fn plan(&mut self, goal: &Goal) -> Result<Plan, Failure> {
        // A salvage keeps the cursors of the run that has failed.
        if self.blueprint.salvaged.is_empty() {
            self.blueprint.cursors = self.ignores_cursors.then(Cursors::default);
        }
        let first = self.plan_once(goal)?;
        if first.readings.is_empty() || self.ignores_cursors {
            return Ok(first.without_idle_targets());
        }
        // A step can be previewed before its pipeline has a valid sink.
        let whole = if first.is_preview { self.plan_once(&Goal::Run) } else { Ok(first) };
        let cursors = whole.as_ref().map_or_else(|_| Ok(Cursors::default()), incremental::load);
        let mut cursors = cursors.map_err(|error| self.failure(error))?;
        if let Goal::Preview(preview, _) = goal {
            cursors.narrow_to(&preview.step);
        }
        self.blueprint.cursors = Some(cursors);
        let mut plan = self.plan_once(goal).map_err(|failure| Failure { kind: FailureKind::Failed, ..failure })?;
        let unknown = "no cursor was looked up, because the pipeline cannot run; `anabranch check` says why";
        plan.warnings.extend(whole.is_err().then(|| Diagnostic::new(unknown)));
        Ok(plan.without_idle_targets())
    }

    /// Plans with the cursors that the blueprint has, if any.
    fn plan_once(&mut self, goal: &Goal) -> Result<Plan, Failure> {
        let plan = || plan::plan(&self.blueprint, &self.registry, &self.scratch, goal, None);
        let (plan, secrets) = self.scratch.seen.while_planning(plan, |(plan, _)| plan.is_err());
        self.secrets = secrets;
        let plan = plan.map_err(|failure| Failure { errors: self.redact(failure.errors), ..failure })?;
        Ok(Plan { warnings: [&self.warnings[..], &plan.warnings].concat(), ..plan })
    }

    fn failure(&self, error: Error) -> Failure {
        Failure { kind: FailureKind::Failed, errors: self.redact(vec![error.into_diagnostic()]), report: None }
    }

    fn redact(&self, diagnostics: Vec<Diagnostic>) -> Vec<Diagnostic> {
        let redact = |Diagnostic { span, message, help }| Diagnostic {
            span,
            message: self.secrets.redact(&message),
            help: help.map(|help| self.secrets.redact(&help)),
        };
        diagnostics.into_iter().map(redact).collect()
    }

    fn execute(&mut self, goal: &Goal) -> Result<Report, Failure> {
        let started = Instant::now();
        self.scratch.sweep();
        let mut earlier: Option<Report> = None;
        let (mut starts, mut losses) = (0, Vec::new());
        loop {
            starts += 1;
            let plan = match self.plan(goal) {
                Ok(plan) => plan,
                // The data, and not the file, has made the pipeline invalid.
                Err(failure) if earlier.is_some() => {
                    return Err(Failure { kind: FailureKind::Failed, report: earlier.map(Box::new), ..failure });
                }
                Err(failure) => return Err(failure),
            };
            let (scratch, monitor) = (self.scratch.clone(), self.monitor.clone());
            let run = Arc::new(Run::new(&plan, TaskId::ONLY, &self.blueprint.settings, scratch, monitor));
            let outcome = Progress::during(&plan, &run, &self.secrets, || self.attempt(goal, &plan, &run));
            let mut report = Report::new(&plan, &run, &self.blueprint.run.id, earlier.as_ref(), &self.secrets);
            report.seconds = started.elapsed().as_secs_f64();
            report.warnings.extend(losses.iter().cloned());
            let error = match outcome {
                // That commit may have replaced a source.
                Ok(Recovered::Other) => continue,
                Err(error) if starts < MAX_STARTS && self.prepares_restart(&error, starts, &mut losses) => {
                    earlier = Some(report);
                    continue;
                }
                Ok(recovered) => {
                    let finished = Diagnostic::new("an earlier attempt of this run has committed, so nothing ran");
                    report.warnings.extend((recovered == Recovered::ThisRun).then_some(finished));
                    report.status = Status::Succeeded;
                    None
                }
                Err(Error::Lost { cause, .. }) => {
                    Some(Error::user(format!("the run has lost {MAX_LOSSES} attempts, the last because {cause}")))
                }
                Err(error) => Some(error),
            };
            for (title, rows) in run.figures.logs.lock().iter() {
                // The run may have committed, so a closed standard error must not fail it.
                writeln!(std::io::stderr(), "{}", self.secrets.redact(&format!("{title}:\n{rows}"))).ok();
            }
            report.warnings = self.redact(report.warnings);
            let Some(error) = error else { return Ok(report) };
            report.status = if matches!(error, Error::Cancelled) { Status::Cancelled } else { Status::Failed };
            report.failed_step = if let Error::Step { step, .. } = &error { Some(step.clone()) } else { None };
            let errors = self.redact(vec![plan.hints.add_help(error.into_diagnostic())]);
            report.error = errors.first().map(Diagnostic::to_string);
            let may_salvage = report.status == Status::Failed && !plan.is_preview && !plan.is_salvage;
            if may_salvage && !plan.kept_sinks.is_empty() && !run.has_published_kept_sinks.load(Relaxed) {
                self.salvage(plan.kept_sinks, &mut report);
            }
            return Err(Failure { kind: FailureKind::Failed, errors, report: Some(Box::new(report)) });
        }
    }

    /// After a failure, runs the steps above the `kept` sinks once more, and publishes only those sinks.
    fn salvage(&mut self, kept: BTreeSet<String>, report: &mut Report) {
        self.blueprint.salvaged = kept;
        match self.execute(&Goal::Run) {
            Ok(salvage) => report.add_salvage(salvage),
            Err(failure) => report.warnings.extend(failure.errors.first().map(|error| {
                Diagnostic::new(format!("the sinks with `keep_on_failure` could not be kept: {}", error.message))
            })),
        }
        self.blueprint.salvaged.clear();
    }

    /// Whether another start can get past `error`. If so, learns from it.
    fn prepares_restart(&mut self, error: &Error, starts: usize, losses: &mut Vec<Diagnostic>) -> bool {
        match error {
            Error::Widen { step, shape } => drop(self.blueprint.shapes.insert(step.clone(), (**shape).clone())),
            Error::Undivided(step) => self.blueprint.undivided.extend(step.clone()),
            Error::Stale(_) => {
                let chance = f64::from(uuid::Uuid::new_v4().as_bytes()[0]) / 256.0;
                std::thread::sleep(BACK_OFF.mul_f64(chance * starts as f64));
            }
            Error::Lost { cause, .. } if losses.len() + 1 < MAX_LOSSES => {
                losses.push(Diagnostic::new(format!("an attempt was given up, because {cause}")));
            }
            _ => return false,
        }
        true
    }

    /// Runs and commits the plan, unless there was a dead run's commit to finish first.
    fn attempt(&self, goal: &Goal, plan: &Plan, run: &Arc<Run>) -> Result<Recovered> {
        // What is kept of a failure must not pass for the run's own commit when the run is tried again.
        let run_id = &format!("{}{}", self.blueprint.run.id, if plan.is_salvage { " (failed)" } else { "" });
        let recovered = commit::recover(plan, run_id, &self.registry, &self.monitor, Ok)?;
        if recovered != Recovered::Nothing || plan.idleness.is_some() {
            return plan.unmet_total.clone().map_or(Ok(recovered), |unmet| Err(unmet.into()));
        }
        let none = Cursors::default();
        let cursors = self.blueprint.cursors.as_ref().filter(|_| !plan.is_salvage).unwrap_or(&none);
        if !plan.is_preview && incremental::has_landed(plan, run_id, cursors)? {
            return Ok(Recovered::ThisRun);
        }
        let transaction = Transaction::begin(plan, run_id, run)?;
        run.staging.get_or_init(|| transaction.staging.clone());
        let executed = match &self.cluster {
            Some(cluster) => {
                threads::messenger()?.block_on(distributed::drive(&**cluster, &self.blueprint, goal, plan, run))
            }
            None => threads::pool(self.blueprint.settings.threads)?.block_on(runtime::execute(plan, run)),
        };
        executed.map_err(|error| self.scratch.seen.blame(error))?;
        transaction.commit(cursors, &self.registry).map(|()| Recovered::Nothing)
    }
}
