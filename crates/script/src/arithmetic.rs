//! Turns a script's arithmetic into calls of the functions in `arithmetic.js`, which give the exact
//! result or fail. `a * b` becomes `$times(a, b)`.

use anabranch_pipeline::Diagnostic;
use tree_sitter::Node;

use crate::code::Code;
use crate::syntax::{Edits, descendants, parse};

const FUNCTIONS: [(&str, &str); 6] = [
    ("+", "$plus"),
    ("-", "$minus"),
    ("*", "$times"),
    ("/", "$over"),
    ("%", "$remainder"),
    ("**", "$power"),
];
/// Checks a result whose operands are not at hand.
const RESULT_CHECK: &str = "$whole";

/// The text of `code` with checked arithmetic.
pub(crate) fn checked(code: &Code) -> Result<String, Diagnostic> {
    let tree = parse(code)?;
    let spelt = |node: Node<'_>| &code.text[node.byte_range()];
    let mut edits = Edits::default();
    for node in descendants(tree.root_node(), |_| true) {
        match node.kind() {
            "binary_expression" | "augmented_assignment_expression" => {
                rewrite(node, &code.text, &mut edits)
            }
            "update_expression" if node.parent().is_none_or(|it| it.kind() != "for_statement") => {
                edits.wrap(node, RESULT_CHECK);
            }
            "identifier" if ["eval", "Function"].contains(&spelt(node)) => {
                let cause = format!(
                    "the integers and decimals of code in `{}` cannot be kept exact",
                    spelt(node)
                );
                return Err(code.error(&[node.start_position().row + 1], &cause));
            }
            // A BigInt would make a rounded Number look exact.
            "call_expression"
                if node.child_by_field_name("function").map(spelt) == Some("BigInt") =>
            {
                let argument = node
                    .child_by_field_name("arguments")
                    .and_then(|it| it.named_child(0));
                let is_power_of_ten =
                    |it: &Node<'_>| it.kind() == "number" && spelt(*it).starts_with("1e");
                let is_value = |it: &Node<'_>| !["comment", "spread_element"].contains(&it.kind());
                if let Some(argument) = argument.filter(|it| is_value(it) && !is_power_of_ten(it)) {
                    edits.wrap(argument, RESULT_CHECK);
                }
            }
            _ => {}
        }
    }
    Ok(edits.apply(&code.text))
}

fn rewrite(node: Node<'_>, text: &str, edits: &mut Edits) {
    let [Some(left), Some(operator), Some(right)] =
        ["left", "operator", "right"].map(|field| node.child_by_field_name(field))
    else {
        return;
    };
    let sign = operator.kind().trim_end_matches('=');
    let Some((_, function)) = FUNCTIONS.iter().find(|(known, _)| *known == sign) else {
        return;
    };
    if sign == "+" && (is_text(left) || is_text(right)) {
        return;
    }
    let target = &text[left.byte_range()];
    if node.kind() == "binary_expression" {
        edits.wrap(node, function);
        edits.replace(operator, ",");
    } else if is_repeatable(left) && !target.contains('\n') {
        edits.replace(operator, format!("= {function}({target},"));
        edits.close(node);
    } else if let Some(parts) = key_parts(left, text) {
        edits.wrap(node, "$store");
        edits.wrap(left, "$place");
        parts
            .into_iter()
            .for_each(|(part, new)| edits.replace(part, new));
        edits.replace(operator, format!(", {function},"));
    } else {
        edits.wrap(node, RESULT_CHECK);
    }
}

fn is_text(node: Node<'_>) -> bool {
    matches!(node.kind(), "string" | "template_string")
}

/// Whether to name the `target` of an assignment twice does no more than to name it once.
fn is_repeatable(target: Node<'_>) -> bool {
    let plain = [
        "identifier",
        "this",
        "super",
        "property_identifier",
        "private_property_identifier",
        "string",
        "number",
    ];
    target
        .named_children(&mut target.walk())
        .all(|part| plain.contains(&part.kind()))
}

/// The changes that turn `object.name` or `object[key]` into two arguments.
fn key_parts<'t>(target: Node<'t>, text: &str) -> Option<[(Node<'t>, String); 2]> {
    let child = |kind| {
        target
            .children(&mut target.walk())
            .find(|it| it.kind() == kind)
    };
    target
        .child_by_field_name("object")
        .filter(|it| it.kind() != "super")?;
    if let Some((open, close)) = child("[").zip(child("]")) {
        return Some([(open, ", (".to_owned()), (close, ")".to_owned())]);
    }
    let name = child("property_identifier")?;
    Some([
        (child(".")?, ",".to_owned()),
        (name, format!("\"{}\"", &text[name.byte_range()])),
    ])
}
