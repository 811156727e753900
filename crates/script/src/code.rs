//! The text of one script, and the places of its lines in the pipeline file.

use anabranch_pipeline::{Diagnostic, Node, SourceMap, Span};
use itertools::Itertools;

const MAX_BYTES: usize = 1 << 20;

pub(crate) struct Code {
    /// The option that holds it, which is also its file name in a stack trace.
    pub key: &'static str,
    pub text: String,
    /// What QuickJS runs for it, on the same lines. Planning fills it in last.
    pub source: String,
    pub span: Span,
    /// The place of each line, or of the whole text where YAML has spelt the line differently.
    line_spans: Vec<Span>,
}

/// A name or a keyword, wherever it stands: in a comment or a string too.
#[derive(Clone, Copy)]
pub(crate) struct Word<'a> {
    pub text: &'a str,
    pub start: usize,
    /// All that comes before, without the spaces at its end.
    pub before: &'a str,
    /// All that comes after.
    pub after: &'a str,
}

impl Word<'_> {
    /// Whether it follows a dot, as a property does.
    pub fn is_property(&self) -> bool {
        let is_adjacent = self.before.len() == self.start;
        is_adjacent && self.before.ends_with('.') && !self.before.ends_with("...")
    }
}

pub(crate) fn is_in_name(character: char) -> bool {
    character.is_alphanumeric() || matches!(character, '_' | '$')
}

impl Code {
    /// Takes the text as it is written, since `${...}` is JavaScript's own syntax.
    pub fn read(key: &'static str, node: &Node, files: &SourceMap) -> Result<Self, Diagnostic> {
        let refusal = |message: String| Diagnostic::new(message).at(node.span);
        let Some(text) = node.text() else {
            return Err(
                refusal(format!("`{key}` must be the text of a script")).help(format!(
                    "write `{key}: |`, with the script on the lines below"
                )),
            );
        };
        if text.len() > MAX_BYTES {
            return Err(refusal(format!(
                "a script may hold {} MB at most",
                MAX_BYTES >> 20
            )));
        }
        Ok(Self {
            key,
            text: text.to_owned(),
            source: String::new(),
            span: node.span,
            line_spans: line_spans(text, files.text_at(node.span), node.span),
        })
    }

    pub fn words(&self) -> impl Iterator<Item = Word<'_>> {
        let text = self.text.as_str();
        let mut end = 0;
        std::iter::from_fn(move || {
            let start = end + text[end..].find(is_in_name)?;
            let length = text[start..].find(|character| !is_in_name(character));
            end = length.map_or(text.len(), |length| start + length);
            Some(Word {
                text: &text[start..end],
                start,
                before: text[..start].trim_end(),
                after: &text[end..],
            })
        })
    }

    /// The line that holds the byte at `offset`, counted from 1.
    pub fn line_at(&self, offset: usize) -> usize {
        self.text[..offset].matches('\n').count() + 1
    }

    /// The first few lines that hold one of the `offsets`.
    pub fn lines_at(&self, offsets: impl Iterator<Item = usize>) -> Vec<usize> {
        const LISTED: usize = 8;
        let lines = offsets.map(|offset| self.line_at(offset));
        lines.dedup().take(LISTED).collect()
    }

    /// The first few lines on which `word` stands.
    pub fn lines_with(&self, word: &str) -> Vec<usize> {
        let found = self.words().filter(|it| it.text == word);
        self.lines_at(found.map(|it| it.start))
    }

    /// An error whose cause is on one of the `lines`, or anywhere if there are none.
    pub fn error(&self, lines: &[usize], cause: &str) -> Diagnostic {
        // What is missing at the end is found on the line after the last.
        let last = self.line_spans.len().max(1);
        let lines = lines.iter().map(|line| (*line).clamp(1, last));
        let lines = lines.chain((last == 1).then_some(1)).dedup();
        let (place, span) = match lines.collect_vec()[..] {
            [] => (format!("`{}`", self.key), None),
            [line] => (
                format!("line {line} of `{}`", self.key),
                self.line_spans.get(line - 1),
            ),
            ref several => (
                format!("line {} of `{}`", several.iter().join(" or "), self.key),
                None,
            ),
        };
        Diagnostic::new(format!("{place}: {cause}")).at(*span.unwrap_or(&self.span))
    }
}

/// Finds each line of `text` in the YAML that is `written` at `span`.
fn line_spans(text: &str, written: &str, span: Span) -> Vec<Span> {
    let mut rest = Some(0);
    let place = |line: &str| {
        let start = rest.and_then(|from| Some(from + written[from..].find(line)?));
        rest = start.map(|start| start + line.len());
        start.map_or(span, |start| Span {
            start: span.start + start,
            end: span.start + start + line.len(),
        })
    };
    text.trim_end().lines().map(str::trim).map(place).collect()
}
