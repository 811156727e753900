//! The way of a run: plan, recover, execute, commit. A [`Restart`] at any point leads back to the
//! plan.

use std::io::Write;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anabranch_commit::{Published, Recovered, Transaction};
use anabranch_core::{Error, Restart, Result, threads};
use anabranch_engine::plan::{FailureKind, Goal, Plan, TaskId};
use anabranch_engine::runtime::{self, Run};
use anabranch_formats::Shape;
use anabranch_pipeline::Diagnostic;

use super::Job;
use crate::distributed;
use crate::failure::Failure;
use crate::progress::Progress;
use crate::report::{Report, Status};

/// Each new start widens a type, which can happen only a few times to each column, or follows
/// another writer's commit.
const MAX_STARTS: usize = 100;
/// A run gives up on a cluster that loses so many of its attempts.
const MAX_LOSSES: usize = 8;
/// Runs that have met at one target wait at random for up to this long for each start so far, so
/// that they part.
const BACK_OFF: Duration = Duration::from_millis(50);

/// What a run's earlier attempts have left.
#[derive(Default)]
struct History {
    starts: usize,
    /// The report of the last attempt that has read rows.
    report: Option<Report>,
    /// A warning for each attempt that the cluster has lost.
    losses: Vec<Diagnostic>,
}

/// How an attempt has succeeded.
#[derive(PartialEq)]
enum Success {
    Committed,
    /// An earlier attempt of this run has committed.
    LandedBefore,
}

impl Job {
    /// Makes attempts until one succeeds, or fails in a way that another start cannot get past.
    pub(super) fn execute(&mut self, goal: &Goal) -> Result<Report, Failure> {
        let started = Instant::now();
        self.scratch.sweep();
        let mut history = History::default();
        loop {
            history.starts += 1;
            let plan = self
                .plan(goal)
                .map_err(|failure| match history.report.take() {
                    // The data, and not the file, has made the pipeline invalid.
                    Some(report) => Failure {
                        kind: FailureKind::Failed,
                        report: Some(Box::new(report)),
                        ..failure
                    },
                    None => failure,
                })?;
            let settings = &self.blueprint.settings;
            let run = Arc::new(Run::new(
                &plan,
                TaskId::ONLY,
                settings,
                self.scratch.clone(),
                self.monitor.clone(),
            ));
            let mut published = Published::default();
            let attempt = || self.attempt(goal, &plan, &run, &mut published);
            let outcome =
                Progress::during(self.watcher.as_deref(), &plan, &run, &self.secrets, attempt);

            run.metrics.warnings.lock().append(&mut published.warnings);
            let mut report = Report::new(
                &plan,
                &run,
                &self.blueprint.run.id,
                history.report.as_ref(),
                &self.secrets,
            );
            report.seconds = started.elapsed().as_secs_f64();
            report.warnings.extend(history.losses.iter().cloned());
            match outcome {
                Err(Error::Restart(Restart::Recovered)) => {}
                Err(error) if self.prepares_restart(&error, &mut history) => {
                    history.report = Some(report)
                }
                outcome => {
                    self.print_logs(&run);
                    return self.conclude(outcome, report, plan, &published);
                }
            }
        }
    }

    /// Recovers, executes and commits.
    fn attempt(
        &self,
        goal: &Goal,
        plan: &Plan,
        run: &Arc<Run>,
        published: &mut Published,
    ) -> Result<Success> {
        // What is kept of a failure must not pass for the run's own commit when the run is tried
        // again.
        let run_id = &format!(
            "{}{}",
            self.blueprint.run.id,
            if plan.is_salvage { " (failed)" } else { "" }
        );
        let request = self.commit_request(plan, run_id);

        let recovered = anabranch_commit::recover(request, Ok)?;
        if self.monitor.has_landed()? {
            return Ok(Success::LandedBefore);
        }
        if let Some(unmet) = &plan.unmet_total {
            return Err(unmet.clone().into());
        }
        match recovered {
            Recovered::Other => return Err(Restart::Recovered.into()),
            Recovered::ThisRun => return Ok(Success::LandedBefore),
            Recovered::Nothing if plan.idleness.is_some() => return Ok(Success::Committed),
            Recovered::Nothing => {}
        }
        if self.blueprint.is_followed && anabranch_incremental::has_nothing_new(plan, &self.cursors)
        {
            return Ok(Success::Committed);
        }
        if !plan.is_preview && anabranch_incremental::has_landed(plan, run_id, &self.cursors)? {
            return Ok(Success::LandedBefore);
        }

        let transaction = Transaction::begin(
            request,
            &self.scratch,
            self.blueprint.settings.workers.is_some(),
        )?;
        run.staging.get_or_init(|| transaction.staging.clone());
        let executed = match &self.cluster {
            Some(cluster) => threads::messenger()?.block_on(distributed::drive(
                &**cluster,
                &self.blueprint,
                goal,
                plan,
                run,
            )),
            None => threads::pool(self.blueprint.settings.threads)?
                .block_on(runtime::execute(plan, run)),
        };
        executed.map_err(|error| self.state.seen_files.blame(error))?;

        self.hand_over(run)?;

        let cursor_changes =
            || anabranch_incremental::changes(plan, run_id, &self.cursors, &run.metrics);
        transaction
            .commit(cursor_changes, published)
            .map(|()| Success::Committed)
    }

    /// Whether another start can get past `error`. If so, learns from it.
    fn prepares_restart(&mut self, error: &Error, history: &mut History) -> bool {
        let Error::Restart(restart) = error else {
            return false;
        };
        match restart {
            _ if history.starts >= MAX_STARTS => return false,
            Restart::WiderTypes { step, .. } => {
                self.blueprint
                    .shapes
                    .extend(Shape::asked_for_by(error).map(|shape| (step.clone(), shape)));
            }
            Restart::WholeFiles(step) => self.blueprint.undivided.extend(step.clone()),
            Restart::MorePages { step, rows } => {
                self.blueprint.rows_needed.insert(step.clone(), *rows);
            }
            Restart::Conflict(_) => {
                let chance = f64::from(uuid::Uuid::new_v4().as_bytes()[0]) / 256.0;
                std::thread::sleep(BACK_OFF.mul_f64(chance * history.starts as f64));
            }
            Restart::Lost { .. } if history.losses.len() + 1 >= MAX_LOSSES => return false,
            Restart::Lost { cause, .. } => {
                history.losses.push(Diagnostic::new(format!(
                    "an attempt was given up, because {cause}"
                )));
            }
            Restart::Recovered => {}
        }
        true
    }

    /// Gives the workflow the values of the `export` steps, as templates that hold nothing of the
    /// environment.
    fn hand_over(&self, run: &Run) -> Result<()> {
        let by_step = std::mem::take(&mut *run.metrics.exports.lock());
        if by_step.is_empty() {
            return Ok(());
        }
        let mut exports: Vec<_> = by_step.into_values().flatten().collect();
        for text in exports.iter_mut().filter_map(|it| it.text.as_mut()) {
            *text = self.secrets.template_of(text);
        }
        self.monitor.hand_over(exports)
    }

    /// Prints the rows of the `log` steps.
    fn print_logs(&self, run: &Run) {
        for (title, rows) in run.metrics.logs.lock().iter() {
            // The run may have committed, so a closed standard error must not fail it.
            writeln!(
                std::io::stderr(),
                "{}",
                self.secrets.redact(&format!("{title}:\n{rows}"))
            )
            .ok();
        }
    }

    /// Completes the `report` of the last attempt.
    fn conclude(
        &mut self,
        outcome: Result<Success>,
        mut report: Report,
        plan: Plan,
        published: &Published,
    ) -> Result<Report, Failure> {
        report.warnings = self.redact(report.warnings);
        let error = match outcome {
            Ok(success) => {
                let landed =
                    Diagnostic::new("an earlier attempt of this run has committed, so nothing ran");
                report
                    .warnings
                    .extend((success == Success::LandedBefore).then_some(landed));
                report.status = Status::Succeeded;
                return Ok(report);
            }
            Err(Error::Restart(Restart::Lost { cause, .. })) => Error::user(format!(
                "the run has lost {MAX_LOSSES} attempts, the last because {cause}"
            )),
            Err(error) => error,
        };
        report.status = if matches!(error, Error::Cancelled) {
            Status::Cancelled
        } else {
            Status::Failed
        };
        report.failed_step = if let Error::Step { step, .. } = &error {
            Some(step.clone())
        } else {
            None
        };
        let errors = self.redact(vec![plan.hints.add_help(error.into_diagnostic())]);
        report.error = errors.first().map(Diagnostic::to_string);
        let may_salvage = report.status == Status::Failed && !plan.is_preview && !plan.is_salvage;
        if may_salvage
            && !plan.kept_sinks.is_empty()
            && plan.kept_sinks.is_disjoint(&published.steps)
        {
            self.blueprint.salvaged = plan.kept_sinks;
            self.salvage(&mut report);
            self.blueprint.salvaged.clear();
        }
        Err(Failure {
            kind: FailureKind::Failed,
            errors,
            report: Some(Box::new(report)),
        })
    }

    /// After a failure, runs the steps above the sinks with `keep_on_failure` once more, and
    /// publishes only those sinks.
    fn salvage(&mut self, report: &mut Report) {
        match self.execute(&Goal::Run) {
            Ok(salvage) => report.add_salvage(salvage),
            Err(failure) => report.warnings.extend(failure.errors.first().map(|error| {
                Diagnostic::new(format!(
                    "the sinks with `keep_on_failure` could not be kept: {}",
                    error.message
                ))
            })),
        }
    }
}

#[cfg(test)]
mod tests {
    use anabranch_engine::plan::Blueprint;
    use anabranch_pipeline::RunIdentity;

    use super::*;

    #[test]
    fn a_value_past_the_sample_starts_the_run_again_once() {
        let folder = tempfile::tempdir().unwrap();
        std::fs::write(
            folder.path().join("in.csv"),
            format!("n\n{}2.5\n", "1000000\n".repeat(50_000)),
        )
        .unwrap();
        let text = "steps: {numbers: {read: in.csv}, out: {write: out.csv}}".to_owned();
        let run = RunIdentity {
            id: "1".to_owned(),
            start: Default::default(),
            end: Default::default(),
        };
        let blueprint = Blueprint::new(text, "copy".to_owned(), folder.path().to_owned(), run);
        let report = Job::new(blueprint, anabranch_verbs::built_in(), Arc::default())
            .run()
            .unwrap();
        assert_eq!(
            (report.sources[0].scans, report.targets[0].rows),
            (2, 50_001)
        );
        assert!(
            std::fs::read_to_string(folder.path().join("out.csv"))
                .unwrap()
                .ends_with("1000000.0\n2.5\n")
        );
    }
}
