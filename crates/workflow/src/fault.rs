//! Errors, with the files that their places are in.

use anabranch_pipeline::{Diagnostic, DiagnosticKind, SourceMap};
use itertools::Itertools;

/// What is wrong with a workflow, or with a file that it runs.
#[derive(Clone, Debug)]
pub struct Fault {
    pub kind: FaultKind,
    pub files: SourceMap,
    /// They hold no secret.
    pub errors: Vec<Diagnostic>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum FaultKind {
    /// The file is at fault, and nothing of it ran.
    Invalid,
    Failed,
    /// This process must stop, and another attempt will go on from here.
    Suspended,
}

impl Fault {
    /// A failure that has no place.
    pub fn failed(cause: impl Into<String>) -> Self {
        Self {
            kind: FaultKind::Failed,
            files: SourceMap::default(),
            errors: vec![Diagnostic::new(cause)],
        }
    }

    /// Each cause with its help, and without the file's text.
    pub fn causes(&self) -> String {
        self.errors.iter().join("\n")
    }

    pub(crate) fn is_outage(&self) -> bool {
        let mut kinds = self.errors.iter().map(|error| error.kind);
        kinds.any(|kind| kind == DiagnosticKind::Unreachable)
    }
}
