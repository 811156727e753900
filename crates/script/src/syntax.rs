//! A script's syntax tree, and changes to its text that keep each line where it is.

use std::ops::Range;

use anabranch_pipeline::Diagnostic;
use tree_sitter::{Node, Parser, Tree};

use crate::code::Code;

pub(crate) fn parse(code: &Code) -> Result<Tree, Diagnostic> {
    let mut parser = Parser::new();
    parser
        .set_language(&tree_sitter_javascript::LANGUAGE.into())
        .map_err(|error| Diagnostic::new(format!("cannot read JavaScript: {error}")))?;
    let tree = parser.parse(&code.text, None);
    let tree = tree.ok_or_else(|| code.error(&[], "the script cannot be read"))?;
    let first_error = descendants(tree.root_node(), |node| node.has_error())
        .into_iter()
        .find(|node| node.is_error() || node.is_missing());
    match first_error.map(|node| node.start_position().row + 1) {
        Some(line) => Err(code.error(&[line], "this syntax is not supported")),
        None => Ok(tree),
    }
}

/// `root` and the nodes below it, each before its own children. It looks only into those that it
/// `enters`.
pub(crate) fn descendants<'t>(root: Node<'t>, enters: impl Fn(Node<'t>) -> bool) -> Vec<Node<'t>> {
    let mut found = Vec::new();
    let mut pending = vec![root];
    while let Some(node) = pending.pop() {
        found.push(node);
        if enters(node) {
            let first = pending.len();
            pending.extend(node.children(&mut node.walk()));
            pending[first..].reverse();
        }
    }
    found
}

/// Changes to a text, of which none overlaps another.
#[derive(Default)]
pub(crate) struct Edits(Vec<Edit>);

struct Edit {
    replaced: Range<usize>,
    text: String,
    /// At one place, what closes a node comes before what opens the next.
    is_closing: bool,
}

impl Edits {
    pub fn replace(&mut self, node: Node<'_>, text: impl Into<String>) {
        self.add(node.byte_range(), text.into(), false);
    }

    /// Makes `node` the argument list of `function`. Call it for an outer node first.
    pub fn wrap(&mut self, node: Node<'_>, function: &str) {
        let start = node.start_byte();
        self.add(start..start, format!(" {function}("), false);
        self.close(node);
    }

    /// Puts a `)` after `node`.
    pub fn close(&mut self, node: Node<'_>) {
        let end = node.end_byte();
        self.add(end..end, ")".to_owned(), true);
    }

    fn add(&mut self, replaced: Range<usize>, text: String, is_closing: bool) {
        self.0.push(Edit {
            replaced,
            text,
            is_closing,
        });
    }

    pub fn apply(mut self, text: &str) -> String {
        self.0
            .sort_by_key(|edit| (edit.replaced.start, !edit.is_closing));
        let mut result = String::new();
        let mut done = 0;
        for edit in self.0 {
            result.extend([&text[done..edit.replaced.start], &edit.text]);
            done = edit.replaced.end;
        }
        result + &text[done..]
    }
}
