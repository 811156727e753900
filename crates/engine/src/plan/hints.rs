//! Sharpens an error by the names that its step mentions: where they stand, and what types were
//! inferred for them.

use anabranch_formats::{Hint, HintKind};
use anabranch_pipeline::{Diagnostic, Document, Span};
use itertools::Itertools;

pub struct Hints {
    /// Each step's place in the file, and its value's text in lower case.
    steps: Vec<(Span, String)>,
    hints: Vec<Hint>,
}

impl Hints {
    pub(super) fn new(document: &Document, text: &str) -> Self {
        let steps = document.steps.iter().map(|step| {
            let Span { start, end } = step.value.span;
            (
                Span {
                    start: step.name.span.start,
                    end,
                },
                text.get(start..end).unwrap_or_default().to_lowercase(),
            )
        });
        Self {
            steps: steps.collect(),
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

    pub fn add_help(&self, error: Diagnostic) -> Diagnostic {
        let is_about_types = ["text", "string"]
            .iter()
            .any(|word| error.message.to_lowercase().contains(word));
        let step = self.steps.iter().find(|(step, _)| {
            error
                .span
                .is_some_and(|span| (step.start..=step.end).contains(&span.start))
        });
        let Some((_, text)) = step.filter(|_| is_about_types) else {
            return error;
        };
        let subject = error
            .message
            .split_once("` is text")
            .and_then(|(before, _)| before.rsplit('`').next());
        let text = subject.map_or(text.clone(), str::to_lowercase);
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
pub(super) fn narrow(error: Diagnostic, text: &str) -> Diagnostic {
    let narrower =
        error
            .span
            .zip(error.message.split('`').nth(1))
            .and_then(|(Span { start, end }, name)| {
                let start = start
                    + mention(
                        text.get(start..end)
                            .filter(|value| value.trim().contains('\n'))?,
                        name,
                    )?;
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
pub(super) fn mention(text: &str, name: &str) -> Option<usize> {
    let is_in_word = |c: char| c.is_alphanumeric() || c == '_';
    let mut places = text.match_indices(name).map(|(at, _)| at);
    places.find(|&at| {
        !text[..at].ends_with(is_in_word) && !text[at + name.len()..].starts_with(is_in_word)
    })
}
