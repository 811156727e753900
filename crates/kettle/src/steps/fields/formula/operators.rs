//! A formula's operators.

use super::term::Term;
use crate::sql;
use crate::value::Kind;

/// `result` is the type of the whole formula.
pub(super) fn apply(left: &Term, sign: &str, right: &Term, is_hop: bool, result: Kind) -> Term {
    let is_time =
        |term: &Term| term.kind.is_time() || term.kind == Kind::Unknown && result.is_time();
    match sign {
        "&" => Term::new(format!("{} || {}", left.text(), right.text()), Kind::Text),
        "+" | "-" if is_time(left) && right.kind.is_numeric() => {
            let millis = format!("as_bigint({sign}{} * 86400000)", right.number());
            Term::new(
                format!(
                    "date_add('millisecond', {millis}, as_timestamp({}))",
                    left.sql
                ),
                Kind::Date,
            )
        }
        "+" | "-" | "*" => {
            let kind = left.number_kind().max(right.number_kind());
            Term::new(format!("{} {sign} {}", left.number(), right.number()), kind)
        }
        "/" => Term::new(
            format!("{} / {}", left.number(), right.number()),
            Kind::Number,
        ),
        "^" => Term::new(
            format!(
                "power(cast({} as double), {})",
                left.number(),
                right.number()
            ),
            Kind::Number,
        ),
        _ => compare(left, sign, right, is_hop),
    }
}

/// Hop compares texts in any letter case.
fn compare(left: &Term, sign: &str, right: &Term, is_hop: bool) -> Term {
    let either = |test: fn(Kind) -> bool| test(left.kind) || test(right.kind);
    let side = |term: &Term| match () {
        () if either(|kind| kind == Kind::Text) && is_hop => format!("lower({})", term.text()),
        () if either(Kind::is_time) && !either(Kind::is_numeric) => term.time(),
        () if either(Kind::is_numeric) && term.kind == Kind::Text => {
            format!("try_cast({} as double)", term.sql)
        }
        () if either(Kind::is_numeric) => term.number(),
        () if either(|kind| kind == Kind::Text) => term.text(),
        () if either(|kind| kind == Kind::Boolean) => term.logical(),
        () => sql::operand(&term.sql),
    };
    Term::new(
        format!("{} {sign} {}", side(left), side(right)),
        Kind::Boolean,
    )
}
