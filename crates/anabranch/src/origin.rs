//! The files that errors and warnings point into, and how those are shown.

use std::sync::{Arc, OnceLock};

use anabranch_pipeline::{Diagnostic, MaskedSource, SourceFile, SourceMap, Span};
use miette::{
    GraphicalReportHandler, GraphicalTheme, LabeledSpan, MietteDiagnostic, NamedSource, Severity,
};

/// A longer line, such as a generated one, is no help to look at.
const MAX_QUOTED_LINE: usize = 400;
const MAX_SHOWN: usize = 100;

/// A pipeline or a workflow, with its project's file and its blocks.
#[derive(Clone, Default)]
pub(crate) struct Origin {
    pub files: SourceMap,
    masked: Arc<[OnceLock<MaskedSource>]>,
}

impl Origin {
    pub fn new(name: &str, text: &str) -> Self {
        Self::of(SourceMap::of(name, text))
    }

    pub fn of(files: SourceMap) -> Self {
        Self {
            masked: files.files().iter().map(|_| OnceLock::new()).collect(),
            files,
        }
    }

    /// For a pipeline that the user did not write, and should not see.
    pub fn hidden() -> Self {
        Self::default()
    }

    pub fn is_hidden(&self) -> bool {
        self.masked.is_empty()
    }

    /// The first file's text, with its passwords masked.
    pub fn text(&self) -> &str {
        self.file_at(Span::default())
            .map_or("", |(_, source, _)| source.text())
    }

    /// The file that holds `span`, its masked text, and the place within that text.
    fn file_at(&self, span: Span) -> Option<(&SourceFile, &MaskedSource, Span)> {
        let position = self.files.position(span);
        let file = self.files.files().get(position)?;
        let source = self.masked[position].get_or_init(|| MaskedSource::new(&file.text));
        let within = Span {
            start: span.start - file.start,
            end: span.end - file.start,
        };
        Some((file, source, within))
    }

    /// `diagnostic` without any password.
    pub fn redact(&self, diagnostic: Diagnostic) -> Diagnostic {
        let span = diagnostic.span;
        let redacted = match span.and_then(|span| self.file_at(span)) {
            Some((_, source, within)) => source.redact(Diagnostic {
                span: Some(within),
                ..diagnostic
            }),
            None => MaskedSource::default().redact(diagnostic),
        };
        Diagnostic { span, ..redacted }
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
        theme.characters.error = "error:".to_owned();
        theme.characters.warning = "warning:".to_owned();
        theme.characters.advice = "note:".to_owned();
        let handler = GraphicalReportHandler::new_themed(theme).with_wrap_lines(false);
        let mut rendered = String::new();
        for diagnostic in diagnostics.iter().take(MAX_SHOWN) {
            let uses =
                std::iter::successors(diagnostic.span, |span| self.file_at(*span)?.0.used_at);
            let notes = uses
                .skip(1)
                .map(|span| Diagnostic::new("the block is used here").at(span));
            let notes = notes.map(|note| self.place(&note, Severity::Advice));
            for report in [self.place(diagnostic, severity)].into_iter().chain(notes) {
                // Writing to a string cannot fail.
                handler.render_report(&mut rendered, report.as_ref()).ok();
            }
        }
        match diagnostics.len().saturating_sub(MAX_SHOWN) {
            0 => rendered,
            more => format!("{rendered}  and {more} more\n"),
        }
    }

    fn place(&self, diagnostic: &Diagnostic, severity: Severity) -> miette::Report {
        let message = &diagnostic.message;
        let mut shown = MietteDiagnostic::new(message).with_severity(severity);
        shown.help.clone_from(&diagnostic.help);
        let Some((file, source, span)) = diagnostic.span.and_then(|span| self.file_at(span)) else {
            return shown.into();
        };
        let text = source.text();
        let Some((before, after)) = text
            .split_at_checked(span.start)
            .filter(|_| !text.is_empty())
        else {
            return shown.into();
        };
        let line_start = before.rsplit('\n').next().unwrap_or_default();
        let line_rest = after.lines().next().unwrap_or_default();
        if line_start.len() + line_rest.len() > MAX_QUOTED_LINE {
            shown.message = format!(
                "{}:{}:{}: {message}",
                file.name,
                before.matches('\n').count() + 1,
                line_start.chars().count() + 1
            );
            return shown.into();
        }
        // A value of many lines is shown by its first.
        let label =
            LabeledSpan::underline((span.start, line_rest.len().min(span.end - span.start)));
        miette::Report::from(shown.with_label(label))
            .with_source_code(NamedSource::new(&file.name, text.to_owned()))
    }
}
