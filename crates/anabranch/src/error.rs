//! Why a command or a pipeline did not succeed.

use std::fmt;
use std::path::Path;

use anabranch_driver::{Failure, Report};
use anabranch_engine::plan::FailureKind;
use anabranch_kettle::Import;
use anabranch_pipeline::{Diagnostic, DiagnosticKind};
use anabranch_workflow::{Fault, FaultKind};
use itertools::Itertools;
use miette::Severity;

use crate::origin::Origin;

/// Why a pipeline did not succeed. It displays every cause, each with its place in the file.
pub struct Error {
    failure: Box<Failure>,
    origin: Origin,
    /// Those in other files of the same workflow.
    others: Vec<Error>,
}

impl Error {
    /// Every error of the program is made here, so that none shows a password, whatever it quotes.
    pub(crate) fn new(mut failure: Failure, origin: Origin) -> Self {
        failure.errors = failure
            .errors
            .into_iter()
            .map(|cause| origin.redact(cause))
            .collect();
        Self {
            failure: Box::new(failure),
            origin,
            others: Vec::new(),
        }
    }

    /// This one, and then `other`.
    pub(crate) fn and(mut self, other: Self) -> Self {
        self.others.push(other);
        self
    }

    /// Whether a database or a store does not answer.
    pub(crate) fn is_outage(&self) -> bool {
        self.diagnostics()
            .iter()
            .any(|cause| cause.kind == DiagnosticKind::Unreachable)
    }

    pub(crate) fn invalid(message: impl Into<String>) -> Self {
        Self::invalid_because(Diagnostic::new(message))
    }

    pub(crate) fn invalid_because(cause: Diagnostic) -> Self {
        Self::new(
            Failure {
                kind: FailureKind::Invalid,
                errors: vec![cause],
                report: None,
            },
            Origin::default(),
        )
    }

    /// What keeps a file of Kettle's or Hop's from being translated.
    pub(crate) fn blocked(path: &Path, import: &Import) -> Self {
        let failure = Failure {
            kind: FailureKind::Invalid,
            errors: import.blockers.clone(),
            report: None,
        };
        Self::new(
            failure,
            Origin::new(&path.to_string_lossy(), &import.source),
        )
    }

    pub(crate) fn failed_because(cause: Diagnostic) -> Self {
        Self::new(
            Failure {
                kind: FailureKind::Failed,
                errors: vec![cause],
                report: None,
            },
            Origin::default(),
        )
    }

    pub(crate) fn failed(message: impl fmt::Display) -> Self {
        Self::failed_because(Diagnostic::new(message.to_string()))
    }

    /// Whether the pipeline itself is at fault, so that nothing ran and trying again cannot help.
    pub fn is_invalid(&self) -> bool {
        self.failure.kind == FailureKind::Invalid
    }

    /// The causes.
    pub fn diagnostics(&self) -> &[Diagnostic] {
        &self.failure.errors
    }

    /// The figures up to the failure, if the run had started.
    pub fn report(&self) -> Option<&Report> {
        self.failure.report.as_deref()
    }

    /// Each cause with its help, and without the file's text.
    pub(crate) fn causes(&self) -> String {
        let others = self.others.iter().flat_map(Self::diagnostics);
        self.diagnostics().iter().chain(others).join("\n")
    }

    /// Where the pipeline went wrong, without the cause, which may quote a row's values.
    pub(crate) fn outline(&self) -> Option<String> {
        if let Some(step) = self.report().and_then(|report| report.failed_step.as_ref()) {
            return Some(format!("step `{step}` failed"));
        }
        let span = self.diagnostics().iter().find_map(|cause| cause.span)?;
        let line = self.origin.text().get(..span.start)?.matches('\n').count() + 1;
        let fault = if self.is_invalid() {
            "is invalid"
        } else {
            "failed"
        };
        Some(format!("the pipeline {fault} at line {line}"))
    }

    pub(crate) fn render(&self, in_colour: bool) -> String {
        let all = [self].into_iter().chain(&self.others);
        all.map(|it| {
            it.origin
                .render(it.diagnostics(), Severity::Error, in_colour)
        })
        .join("")
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.render(false).trim_end())
    }
}

impl fmt::Debug for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl std::error::Error for Error {}

impl From<Fault> for Error {
    fn from(fault: Fault) -> Self {
        let kind = match fault.kind {
            FaultKind::Invalid => FailureKind::Invalid,
            FaultKind::Failed | FaultKind::Suspended => FailureKind::Failed,
        };
        let failure = Failure {
            kind,
            errors: fault.errors,
            report: None,
        };
        Self::new(failure, Origin::of(fault.files))
    }
}

impl From<Error> for Fault {
    fn from(error: Error) -> Self {
        Self {
            kind: if error.is_invalid() {
                FaultKind::Invalid
            } else {
                FaultKind::Failed
            },
            files: error.origin.files,
            errors: error.failure.errors,
        }
    }
}
