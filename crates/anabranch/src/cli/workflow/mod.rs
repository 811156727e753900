//! `run`, `check` and `explain` for a workflow.

mod host;
mod summary;

use std::path::Path;
use std::sync::Arc;

use anabranch_pipeline::Diagnostic;
use anabranch_workflow::{Execution, Explanation, FileJournal, Report, RunStatus};
use serde_json::json;

pub(super) use self::host::LocalHost;
pub(super) use self::summary::summary;
use super::args::PlanFormat;
use super::watch::ReportFile;
use super::{console, process};
use crate::identity::file_of_run;
use crate::origin::Origin;
use crate::{Error, Pipeline, private};

/// A stored format: a journal for each run, named by a hash.
const JOURNALS: &str = "workflows-1";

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

fn execute(file: Pipeline, is_quiet: bool) -> Result<Report, Error> {
    let workflow = file.workflow()?;
    let monitor = process::prepare()?;
    let path = file_of_run(&file.blueprint, JOURNALS).and_then(|path| {
        private::create_folder(&path.with_file_name(""))?;
        Ok(path)
    });
    let path = path.map_err(|error| {
        let lacking = Diagnostic::new(format!("the workflow's journal cannot be kept: {error}"));
        Error::failed_because(lacking.help("set XDG_STATE_HOME to a folder that you may write to"))
    })?;
    let on_wait = || console::note("another process has this run, so this one waits for its end\n");
    let journal = Arc::new(FileJournal::open(path, &monitor, on_wait).map_err(Error::failed)?);
    let host = LocalHost {
        caller: file,
        journal: Some(journal.clone()),
        is_quiet,
    };
    Ok(Execution::new(&workflow, &host, &*journal, monitor.token())?.run())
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
