//! Has `\d` in a regular expression match only the digits from 0 to 9, and not those of all scripts.

use datafusion::common::Result;
use datafusion::logical_expr::Expr;
use datafusion::logical_expr::Operator::{RegexIMatch, RegexMatch, RegexNotIMatch, RegexNotMatch};

use super::Typer;

/// Their second argument is a pattern.
const FUNCTIONS: [&str; 7] = [
    "regexp_count",
    "regexp_extract",
    "regexp_instr",
    "regexp_like",
    "regexp_match",
    "regexp_replace",
    "regexp_split_to_array",
];

pub(super) fn with_plain_digits(typer: &Typer, mut node: Expr) -> Result<Expr> {
    let pattern = match &mut node {
        Expr::BinaryExpr(both)
            if [RegexMatch, RegexIMatch, RegexNotMatch, RegexNotIMatch].contains(&both.op) =>
        {
            Some(&mut *both.right)
        }
        Expr::ScalarFunction(call) if FUNCTIONS.contains(&call.func.name()) => call.args.get_mut(1),
        _ => None,
    };
    if let Some(pattern) = pattern
        && typer.type_of(pattern)?.is_string()
    {
        *pattern = typer.call("plain_digits", vec![std::mem::take(pattern)])?;
    }
    Ok(node)
}
