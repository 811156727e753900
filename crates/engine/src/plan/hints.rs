//! Explains an error by the type that was inferred for a column which the failing step mentions.

use anabranch_pipeline::{Diagnostic, Document, Span};
use itertools::Itertools;

use crate::formats::{Hint, HintKind};

pub(crate) struct Hints {
    /// Each step's place in the file, and its value's text in lower case.
    steps: Vec<(Span, String)>,
    hints: Vec<Hint>,
}

impl Hints {
    pub(super) fn new(document: &Document, text: &str) -> Self {
        let steps = document.steps.iter().map(|step| {
            let Span { start, end } = step.value.span;
            (Span { start: step.name.span.start, end }, text.get(start..end).unwrap_or_default().to_lowercase())
        });
        Self { steps: steps.collect(), hints: Vec::new() }
    }

    pub(super) fn add(&mut self, hints: &[Hint]) {
        self.hints.extend_from_slice(hints);
    }

    pub(super) fn has_ambiguous_dates(&self, column: &str) -> bool {
        self.hints.iter().any(|hint| hint.column == column && hint.kind == HintKind::AmbiguousDates)
    }

    pub fn explain(&self, error: Diagnostic) -> Diagnostic {
        let is_about_types = ["text", "string"].iter().any(|word| error.message.to_lowercase().contains(word));
        let step = self
            .steps
            .iter()
            .find(|(step, _)| error.span.is_some_and(|span| (step.start..=step.end).contains(&span.start)));
        let Some((_, text)) = step.filter(|_| is_about_types) else { return error };
        let relevant = self.hints.iter().filter(|hint| mentions(text, &hint.column.to_lowercase()));
        let help = relevant.map(|hint| hint.diagnostic().to_string()).chain(error.help.clone()).join("\n");
        if help.is_empty() { error } else { error.help(help) }
    }
}

fn mentions(text: &str, name: &str) -> bool {
    let is_in_word = |c: char| c.is_alphanumeric() || c == '_';
    text.match_indices(name)
        .any(|(at, _)| !text[..at].ends_with(is_in_word) && !text[at + name.len()..].starts_with(is_in_word))
}
