//! How a job fails, as its caller sees it.

use anabranch_core::Error;
use anabranch_engine::plan::FailureKind;
use anabranch_pipeline::Diagnostic;

use crate::report::Report;

/// Why a job did not succeed.
#[derive(Debug)]
pub struct Failure {
    /// How far it got.
    pub kind: FailureKind,
    /// Every error that was found, in the file's order.
    pub errors: Vec<Diagnostic>,
    /// The figures up to the failure, if the run had started.
    pub report: Option<Box<Report>>,
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        Self {
            kind: FailureKind::Failed,
            errors: vec![error.into_diagnostic()],
            report: None,
        }
    }
}
