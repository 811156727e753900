//! Checks a pipeline that a workflow runs, whose sources may not be there yet.

use std::path::Path;

use anabranch_pipeline::{
    Diagnostic, DiagnosticKind, Document, PathTemplate, SourceMap, Span, Step,
};
use anabranch_storage::locate;
use arrow::datatypes::SchemaRef;

use super::{Checker, Knowledge, add};
use crate::fault::{Fault, FaultKind};
use crate::host::{Call, Source};
use crate::paths::{Resource, UNKNOWN_TEXT};
use crate::scope::Scope;

#[derive(Default)]
pub(super) struct Checked {
    pub made: Vec<Resource>,
    pub columns: Option<SchemaRef>,
}

impl Checker<'_> {
    /// `span` is where the workflow names the pipeline.
    pub(super) fn pipeline(
        &mut self,
        call: &Call,
        step: Option<&str>,
        scope: &Scope<'_>,
        span: Span,
        known: &Knowledge,
    ) -> Checked {
        let is_guessed =
            known.is_guessed_in(scope.workflow.files.text_at(span)) || known.may_give_more(call);
        let is_made = |needed: &Resource| known.made.iter().any(|made| made.overlaps(needed));
        let found = match self.host.inspect(call, step) {
            Ok(found) => found,
            Err(fault) => {
                if !may_come(call, known) && !is_translated_later(call, known) {
                    self.report(scope.placed(fault, span));
                }
                return Checked {
                    made: vec![Resource::Anything],
                    columns: None,
                };
            }
        };
        let document = &found.document;
        let resource = |step: &Step| resource_of(step, document, &found.folder);
        let mut errors = Vec::new();
        let mut warnings = found.warnings;
        for error in found.errors {
            let step = error.span.and_then(|span| step_at(document, span));
            let is_of_text = matches!(
                error.kind,
                DiagnosticKind::Malformed | DiagnosticKind::MissingKey
            );
            let written = error
                .span
                .map(|span| document.files.text_at(span))
                .unwrap_or_default();
            // What the failing step needs from outside, unless its own text is at fault.
            let needed =
                step.and_then(|step| Some((step, resource(step)?)))
                    .filter(|(step, it)| {
                        !is_of_text && (*step.verb == "read" || *it == Resource::Tables)
                    });
            let is_in_params = step.is_none() && !is_of_text && error.span.is_some();
            let depends_on_values = written.contains('$') || is_in_params || needed.is_some();
            if is_guessed && depends_on_values {
                continue;
            }
            let is_of_server = matches!(
                error.kind,
                DiagnosticKind::Unreachable | DiagnosticKind::Denied
            );
            match needed.filter(|(_, needed)| is_made(needed) || known.is_conditional) {
                Some((step, _)) if !is_of_server => {
                    let later = format!(
                        "`{}` and the steps below it are checked only when they run",
                        step.name.value
                    );
                    warnings.push(step.name.error(later).help(format!(
                        "this may change before the task runs: {}",
                        error.message
                    )));
                }
                _ => errors.push(error),
            }
        }
        let files = match call.source {
            Source::File(_) => document.files.clone(),
            Source::Generated { .. } => SourceMap::default(),
        };
        let fault = |errors: Vec<Diagnostic>| {
            let fault = Fault {
                kind: FaultKind::Invalid,
                files: files.clone(),
                errors,
            };
            scope.placed(fault, span)
        };
        let (placed, unplaced): (Vec<_>, Vec<_>) =
            errors.into_iter().partition(|error| error.span.is_some());
        self.report(fault(placed));
        self.report(scope.fault(
            FaultKind::Invalid,
            unplaced.into_iter().map(|it| it.at(span)).collect(),
        ));
        if !is_guessed {
            add(&mut self.findings.warnings, fault(warnings));
        }
        let writes = document.steps.iter().filter(|step| *step.verb == "write");
        Checked {
            made: writes.filter_map(resource).collect(),
            columns: found.columns,
        }
    }
}

/// Whether the file of a `call` may be there by the time of its task.
fn may_come(call: &Call, known: &Knowledge) -> bool {
    let Source::File(path) = &call.source else {
        return false;
    };
    let file = Resource::at(path);
    let is_made = |made: &Resource| *made != Resource::Anything && made.overlaps(&file);
    path.to_string_lossy().contains(UNKNOWN_TEXT) || known.made.iter().any(is_made)
}

/// Whether the file is there, and may be of another product, whose translation needs the run's values.
fn is_translated_later(call: &Call, known: &Knowledge) -> bool {
    known.may_give_more(call) && matches!(&call.source, Source::File(path) if path.is_file())
}

/// The step that is written last before `span`, in the same file.
fn step_at(document: &Document, span: Span) -> Option<&Step> {
    let file = document.files.position(span);
    let above = document.steps.iter().filter(|step| {
        step.name.span.start <= span.start && document.files.position(step.name.span) == file
    });
    above.max_by_key(|step| step.name.span.start)
}

/// What a `read` or a `write` works on.
fn resource_of(step: &Step, document: &Document, folder: &Path) -> Option<Resource> {
    if !["read", "write"].contains(&step.verb.as_str()) {
        return None;
    }
    if step.value.has_key("database") {
        return Some(Resource::Tables);
    }
    let node = ["path", "table"]
        .iter()
        .find_map(|key| step.value.get(key))
        .unwrap_or(&step.value);
    let path = document.decode::<PathTemplate>(node, &mut Vec::new());
    let path = path
        .and_then(|it| locate(&it.fill("*"), &document.files.folder_at(node.span, folder)).ok());
    Some(path.map_or(Resource::Anything, |path| Resource::at(&path)))
}
