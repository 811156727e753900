//! Sharpens an error by the names that its step mentions: where they stand, and what types were
//! inferred for them.

use anabranch_formats::{Hint, HintKind};
use anabranch_pipeline::{Diagnostic, DiagnosticKind, Document, SourceMap, Span};
use itertools::Itertools;

pub struct Hints {
    files: SourceMap,
    /// The places of each step's name and of its value.
    steps: Vec<(Span, Span)>,
    hints: Vec<Hint>,
}

impl Hints {
    pub(super) fn new(document: &Document) -> Self {
        let steps = document.steps.iter();
        Self {
            files: document.files.clone(),
            steps: steps
                .map(|step| (step.name.span, step.value.span))
                .collect(),
            hints: Vec::new(),
        }
    }

    pub(super) fn add(&mut self, hints: &[Hint]) {
        self.hints.extend_from_slice(hints);
    }

    pub(super) fn has(&self, column: &str, kind: HintKind) -> bool {
        self.hints
            .iter()
            .any(|hint| hint.column == column && hint.kind == kind)
    }

    pub fn all(&self) -> &[Hint] {
        &self.hints
    }

    /// To an error about a type, adds why the columns that its place mentions are text.
    pub fn add_help(&self, error: Diagnostic) -> Diagnostic {
        let is_about_a_type = error.kind == DiagnosticKind::WrongType;
        let Some(place) = error.span.filter(|_| is_about_a_type) else {
            return error;
        };
        // An error that points at a step's name or verb is about all of its value.
        let mut steps = self.steps.iter();
        let step = steps.find(|(name, value)| (name.start..value.start).contains(&place.start));
        let text = self.files.text_at(step.map_or(place, |(_, value)| *value));
        let text = text.to_lowercase();
        let relevant = self
            .hints
            .iter()
            .filter(|hint| mention(&text, &hint.column.to_lowercase()).is_some());
        let help = relevant
            .map(|hint| hint.diagnostic().to_string())
            .chain(error.help.clone())
            .join("\n");
        if help.is_empty() {
            error
        } else {
            error.help(help)
        }
    }
}

/// In a value of several lines, points at the first name that the message quotes.
pub(super) fn narrow(error: Diagnostic, files: &SourceMap) -> Diagnostic {
    let narrower = error
        .span
        .zip(error.message.split('`').nth(1))
        .and_then(|(span, name)| {
            let value = Some(files.text_at(span)).filter(|value| value.trim().contains('\n'))?;
            let start = span.start + mention(value, name)?;
            Some(Span {
                start,
                end: start + name.len(),
            })
        });
    Diagnostic {
        span: narrower.or(error.span),
        ..error
    }
}

/// Where `name` first stands as a whole word.
fn mention(text: &str, name: &str) -> Option<usize> {
    let is_in_word = |c: char| c.is_alphanumeric() || c == '_';
    let mut places = text.match_indices(name).map(|(at, _)| at);
    places.find(|&at| {
        !text[..at].ends_with(is_in_word) && !text[at + name.len()..].starts_with(is_in_word)
    })
}
