//! Turns a script's arithmetic into calls of the functions in `arithmetic.js`, which give the exact
//! result or fail. `a * b` becomes `$times(a, b)`.

use anabranch_pipeline::Diagnostic;
use tree_sitter::Node;

use crate::code::Code;
use crate::syntax::{Edits, descendants, parse};

const FUNCTIONS: [(&str, &str); 5] = [
    ("+", "$plus"),
    ("-", "$minus"),
    ("*", "$times"),
    ("%", "$remainder"),
    ("**", "$power"),
];
/// Checks a result whose operands are not at hand.
const RESULT_CHECK: &str = "$whole";
/// The nodes that can change something when they are worked out.
const WITH_EFFECTS: [&str; 6] = [
    "assignment_expression",
    "augmented_assignment_expression",
    "call_expression",
    "new_expression",
    "update_expression",
    "yield_expression",
];

/// The text of `code` with checked arithmetic.
pub(crate) fn checked(code: &Code) -> Result<String, Diagnostic> {
    let tree = parse(code)?;
    let mut edits = Edits::default();
    for node in descendants(tree.root_node(), |_| true) {
        let [Some(left), Some(operator), Some(right)] =
            ["left", "operator", "right"].map(|field| node.child_by_field_name(field))
        else {
            continue;
        };
        let sign = operator.kind().trim_end_matches('=');
        let Some((_, function)) = FUNCTIONS.iter().find(|(known, _)| *known == sign) else {
            continue;
        };
        if sign == "+" && (is_text(left) || is_text(right)) {
            continue;
        }
        let target = &code.text[left.byte_range()];
        if node.kind() == "binary_expression" {
            edits.wrap(node, function);
            edits.replace(operator, ",");
        } else if target.contains('\n') || has_effects(left) {
            edits.wrap(node, RESULT_CHECK);
        } else {
            edits.replace(operator, format!("= {function}({target},"));
            edits.close(node);
        }
    }
    Ok(edits.apply(&code.text))
}

fn is_text(node: Node<'_>) -> bool {
    matches!(node.kind(), "string" | "template_string")
}

fn has_effects(node: Node<'_>) -> bool {
    let parts = descendants(node, |_| true);
    parts.iter().any(|part| WITH_EFFECTS.contains(&part.kind()))
}
