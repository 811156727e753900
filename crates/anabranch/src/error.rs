//! Errors and warnings, shown with the part of the pipeline file that they are about.

use std::fmt;
use std::path::Path;

use anabranch_driver::{Failure, Report};
use anabranch_engine::plan::FailureKind;
use anabranch_kettle::Import;
use anabranch_pipeline::{Diagnostic, MaskedSource};
use miette::{
    GraphicalReportHandler, GraphicalTheme, LabeledSpan, MietteDiagnostic, NamedSource, Severity,
};

/// A longer line, such as a generated one, is no help to look at.
const MAX_QUOTED_LINE: usize = 400;
const MAX_SHOWN: usize = 100;

/// Why a pipeline did not succeed. It displays every cause, each with its place in the file.
pub struct Error {
    failure: Box<Failure>,
    origin: Origin,
}

/// The pipeline file.
#[derive(Clone, Default)]
pub(crate) struct Origin {
    name: String,
    source: MaskedSource,
}

impl Error {
    /// Every error of the program is made here, so that none shows a password, whatever it quotes.
    pub(crate) fn new(mut failure: Failure, origin: Origin) -> Self {
        failure.errors = failure
            .errors
            .into_iter()
            .map(|cause| origin.source.redact(cause))
            .collect();
        Self {
            failure: Box::new(failure),
            origin,
        }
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
        self.diagnostics()
            .iter()
            .map(Diagnostic::to_string)
            .collect::<Vec<_>>()
            .join("\n")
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
        self.origin
            .render(self.diagnostics(), Severity::Error, in_colour)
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

impl Origin {
    pub fn new(name: &str, text: &str) -> Self {
        Self {
            name: name.to_owned(),
            source: MaskedSource::new(text),
        }
    }

    /// For a pipeline that the user did not write, and should not see.
    pub fn hidden() -> Self {
        Self::default()
    }

    /// The file's text, with its passwords masked.
    pub fn text(&self) -> &str {
        self.source.text()
    }

    pub fn render(
        &self,
        diagnostics: &[Diagnostic],
        severity: Severity,
        in_colour: bool,
    ) -> String {
        let mut theme = if in_colour {
            GraphicalTheme::unicode()
        } else {
            GraphicalTheme::none()
        };
        (theme.characters.error, theme.characters.warning) =
            ("error:".to_owned(), "warning:".to_owned());
        let handler = GraphicalReportHandler::new_themed(theme).with_wrap_lines(false);
        let mut rendered = String::new();
        for diagnostic in diagnostics.iter().take(MAX_SHOWN) {
            // Writing to a string cannot fail.
            handler
                .render_report(&mut rendered, self.place(diagnostic, severity).as_ref())
                .ok();
        }
        match diagnostics.len().saturating_sub(MAX_SHOWN) {
            0 => rendered,
            more => format!("{rendered}  and {more} more\n"),
        }
    }

    fn place(
        &self,
        Diagnostic {
            span,
            message,
            help,
            ..
        }: &Diagnostic,
        severity: Severity,
    ) -> miette::Report {
        let mut shown = MietteDiagnostic::new(message).with_severity(severity);
        shown.help.clone_from(help);
        let Some((span, (before, after))) = span
            .filter(|_| !self.text().is_empty())
            .and_then(|span| Some((span, self.text().split_at_checked(span.start)?)))
        else {
            return shown.into();
        };
        let line_start = before.rsplit('\n').next().unwrap_or_default();
        let line_rest = after.lines().next().unwrap_or_default();
        if line_start.len() + line_rest.len() > MAX_QUOTED_LINE {
            shown.message = format!(
                "{}:{}:{}: {message}",
                self.name,
                before.matches('\n').count() + 1,
                line_start.chars().count() + 1
            );
            return shown.into();
        }
        // A value of many lines is shown by its first.
        let label =
            LabeledSpan::underline((span.start, line_rest.len().min(span.end - span.start)));
        miette::Report::from(shown.with_label(label))
            .with_source_code(NamedSource::new(&self.name, self.text().to_owned()))
    }
}
