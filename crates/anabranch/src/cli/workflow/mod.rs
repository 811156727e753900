//! `run`, `check` and `explain` for a workflow.

mod host;
mod pruning;
mod resuming;
mod summary;

use std::path::Path;
use std::sync::Arc;

use anabranch_pipeline::Diagnostic;
use anabranch_workflow::{Execution, Explanation, Report, RunStatus};
use serde_json::json;

pub(super) use self::host::LocalHost;
pub(super) use self::summary::summary;
use super::args::PlanFormat;
use super::watch::ReportFile;
use super::{console, process};
use crate::origin::Origin;
use crate::{Error, Pipeline};

pub(super) fn run(file: Pipeline, report_path: Option<&Path>, is_quiet: bool) -> Result<(), Error> {
    let report_file = ReportFile::new(report_path)?;
    let result = execute(file, is_quiet);
    report_file.write(|| match &result {
        Ok(report) => json!(report),
        Err(error) => {
            json!({"status": "failed", "error": error.causes(), "seconds": 0, "tasks": []})
        }
    })?;
    let report = result?;
    if !is_quiet {
        console::note(&summary(&report));
    }
    let resume = format!(
        "to go on from here, run it again with --run-id {}",
        report.run_id
    );
    match failure(&report) {
        Some(cause) => Err(Error::failed_because(cause.help(resume))),
        None => Ok(()),
    }
}

/// Why the run has not succeeded, if it has not.
pub(super) fn failure(report: &Report) -> Option<Diagnostic> {
    (report.status != RunStatus::Succeeded)
        .then(|| Diagnostic::new(report.error.clone().unwrap_or_default()))
}

fn execute(mut file: Pipeline, is_quiet: bool) -> Result<Report, Error> {
    let monitor = process::prepare()?;
    let owner = resuming::owner(&file)?;
    let journal = Arc::new(resuming::open(&file, &owner, &monitor)?);
    let mut warnings = resuming::go_on(&mut file, &journal)?;
    warnings.extend(file.differences.iter().map(ToString::to_string));
    let workflow = file.workflow()?;
    let host = LocalHost {
        caller: file,
        journal: Some(journal.clone()),
        is_quiet,
    };
    let execution = Execution::new(&workflow, &host, &*journal, monitor.token())?;
    resuming::begin(&host.caller, &workflow.run, &journal)?;
    warn(&warnings);
    let mut report = execution.run(&format!("{}-{owner}", workflow.name));
    warn(&report.warnings);
    report.warnings.splice(..0, warnings);
    Ok(report)
}

pub(super) fn warn(warnings: &[String]) {
    let warnings = warnings.iter().map(Diagnostic::new);
    console::warnings(&Origin::hidden(), &warnings.collect::<Vec<_>>());
}

/// Returns the warnings, each with its files.
pub(super) fn check(file: Pipeline) -> Result<Vec<(Origin, Vec<Diagnostic>)>, Error> {
    let workflow = file.workflow()?;
    let host = LocalHost {
        caller: file,
        journal: None,
        is_quiet: true,
    };
    let findings = anabranch_workflow::check(&workflow, &host);
    match findings
        .errors
        .into_iter()
        .map(Error::from)
        .reduce(Error::and)
    {
        Some(error) => Err(error),
        None => Ok(findings
            .warnings
            .into_iter()
            .map(|it| (Origin::of(it.files), it.errors))
            .collect()),
    }
}

pub(super) fn explain(file: &Pipeline, format: PlanFormat) -> Result<(), Error> {
    let graph = Explanation::new(&file.workflow()?);
    format.print(&graph, Explanation::mermaid)
}
