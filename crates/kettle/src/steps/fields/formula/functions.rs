//! A formula's functions.

use itertools::Itertools;

use super::term::{Parsed, Term};
use crate::sql;
use crate::steps::sources::NOW;
use crate::value::Kind;

/// For each function whose SQL is a pattern: its name, the types of its arguments, its own type, and the
/// pattern, in which `{1}` is the first argument. A type is `n`umber, `i`nteger, `t`ext, `d`ate or `l`ogical.
const PATTERNS: &[(&str, &str, Kind, &str)] = &[
    ("TRUE", "", Kind::Boolean, "true"),
    ("FALSE", "", Kind::Boolean, "false"),
    ("NOT", "l", Kind::Boolean, "not {1}"),
    ("XOR", "ll", Kind::Boolean, "{1} <> {2}"),
    ("ISEVEN", "i", Kind::Boolean, "{1} % 2 = 0"),
    ("ISODD", "i", Kind::Boolean, "{1} % 2 <> 0"),
    ("EXACT", "tt", Kind::Boolean, "{1} = {2}"),
    ("INT", "n", Kind::Integer, "cast(floor({1}) as bigint)"),
    ("MOD", "nn", Kind::Number, "{1} - {2} * floor({1} / {2})"),
    (
        "POWER",
        "nn",
        Kind::Number,
        "power(cast({1} as double), {2})",
    ),
    ("SQRT", "n", Kind::Number, "sqrt({1})"),
    ("EXP", "n", Kind::Number, "exp({1})"),
    ("LN", "n", Kind::Number, "ln({1})"),
    ("LOG10", "n", Kind::Number, "log10({1})"),
    ("SIN", "n", Kind::Number, "sin({1})"),
    ("COS", "n", Kind::Number, "cos({1})"),
    ("ASIN", "n", Kind::Number, "asin({1})"),
    ("ACOS", "n", Kind::Number, "acos({1})"),
    ("ATAN", "n", Kind::Number, "atan({1})"),
    ("PI", "", Kind::Number, "pi()"),
    ("SIGN", "n", Kind::Integer, "cast(signum({1}) as bigint)"),
    (
        "ROUND",
        "ni",
        Kind::Number,
        "round_by(cast({1} as double), {2}, 'half_up')",
    ),
    (
        "ROUNDUP",
        "ni",
        Kind::Number,
        "round_by(cast({1} as double), {2}, 'up')",
    ),
    (
        "ROUNDDOWN",
        "ni",
        Kind::Number,
        "round_by(cast({1} as double), {2}, 'down')",
    ),
    ("TRUNC", "n", Kind::Integer, "cast({1} as bigint)"),
    ("VALUE", "n", Kind::Number, "cast({1} as double)"),
    ("LEN", "t", Kind::Integer, "as_bigint(length({1}))"),
    ("LOWER", "t", Kind::Text, "lower({1})"),
    ("UPPER", "t", Kind::Text, "upper({1})"),
    ("PROPER", "t", Kind::Text, "initcap({1})"),
    (
        "TRIM",
        "t",
        Kind::Text,
        "regexp_replace(btrim({1}), ' +', ' ', 'g')",
    ),
    ("LEFT", "t", Kind::Text, "left({1}, 1)"),
    ("LEFT", "ti", Kind::Text, "left({1}, {2})"),
    ("RIGHT", "t", Kind::Text, "right({1}, 1)"),
    ("RIGHT", "ti", Kind::Text, "right({1}, {2})"),
    ("MID", "tii", Kind::Text, "substr({1}, {2}, {3})"),
    ("REPT", "ti", Kind::Text, "repeat({1}, {2})"),
    (
        "REPLACE",
        "tiit",
        Kind::Text,
        "left({1}, {2} - 1) || {4} || substr({1}, {2} + {3})",
    ),
    ("SUBSTITUTE", "ttt", Kind::Text, "replace({1}, {2}, {3})"),
    (
        "FIND",
        "tt",
        Kind::Integer,
        "nullif(as_bigint(strpos({2}, {1})), 0)",
    ),
    (
        "SEARCH",
        "tt",
        Kind::Integer,
        "nullif(as_bigint(strpos(lower({2}), lower({1}))), 0)",
    ),
    ("CHAR", "i", Kind::Text, "chr({1})"),
    ("TEXT", "t", Kind::Text, "{1}"),
    ("YEAR", "d", Kind::Integer, "as_bigint(year({1}))"),
    ("MONTH", "d", Kind::Integer, "as_bigint(month({1}))"),
    ("DAY", "d", Kind::Integer, "as_bigint(day({1}))"),
    ("HOUR", "d", Kind::Integer, "as_bigint(hour({1}))"),
    ("MINUTE", "d", Kind::Integer, "as_bigint(minute({1}))"),
    (
        "SECOND",
        "d",
        Kind::Integer,
        "as_bigint(floor(second({1})))",
    ),
    (
        "WEEKDAY",
        "d",
        Kind::Integer,
        "as_bigint(dayofweek({1})) + 1",
    ),
    (
        "WEEKDAY",
        "di",
        Kind::Integer,
        "as_bigint(case {2} when 1 then dayofweek({1}) + 1 when 2 then isodow({1}) when 3 then isodow({1}) - 1 end)",
    ),
    (
        "DATE",
        "iii",
        Kind::Date,
        "date_add('day', {3} - 1, date_add('month', {2} - 1, as_timestamp(make_date({1}, 1, 1))))",
    ),
    ("DATEVALUE", "d", Kind::Date, "date_trunc('day', {1})"),
    (
        "DAYS",
        "dd",
        Kind::Integer,
        "date_diff('day', date_trunc('day', {1}), date_trunc('day', {2}))",
    ),
    (
        "EDATE",
        "di",
        Kind::Date,
        "date_add('month', {2}, date_trunc('day', {1}))",
    ),
];

pub(super) fn call(name: &str, arguments: &[Term], is_hop: bool) -> Parsed {
    let all = |convert: fn(&Term) -> String, sign: &str| arguments.iter().map(convert).join(sign);
    let number_kind = || {
        arguments
            .iter()
            .map(Term::number_kind)
            .max()
            .unwrap_or(Kind::Integer)
    };
    Ok(match (name, arguments) {
        ("NA", []) => Term::not_available(),
        ("NOW", []) => Term::new(NOW, Kind::Date),
        ("TODAY", []) => Term::new(format!("date_trunc('day', {NOW})"), Kind::Date),
        ("IF", [test, yes]) => choice(test, yes, &Term::new("false", Kind::Boolean), is_hop),
        ("IF", [test, yes, no]) => choice(test, yes, no, is_hop),
        ("ISNA", [value]) if value.may_be_blank => Term::new("false", Kind::Boolean),
        ("ISBLANK", [value]) if is_hop && !value.may_be_blank => Term::new("false", Kind::Boolean),
        ("ISNA" | "ISBLANK", [value]) => Term::new(
            format!("{} is null", sql::operand(&value.sql)),
            Kind::Boolean,
        ),
        ("IFNA", [value, other]) => {
            let kind = common_kind(value, other);
            Term::new(
                format!(
                    "coalesce({}, {})",
                    value.converted(kind),
                    other.converted(kind)
                ),
                kind,
            )
        }
        ("AND", [_, ..]) => Term::new(all(Term::logical, " and "), Kind::Boolean),
        ("OR", [_, ..]) => Term::new(all(Term::logical, " or "), Kind::Boolean),
        ("CONCATENATE", [_, ..]) => Term::new(all(Term::text, " || "), Kind::Text),
        ("SUM", [_, ..]) => Term::new(all(Term::number, " + "), number_kind()),
        ("MAX", [_, ..]) => Term::new(
            format!("greatest({})", all(Term::number, ", ")),
            number_kind(),
        ),
        ("MIN", [_, ..]) => Term::new(format!("least({})", all(Term::number, ", ")), number_kind()),
        ("ABS", [value]) => Term::new(format!("abs({})", value.number()), value.number_kind()),
        ("DAYS", [end, start]) if is_hop => {
            return call(name, &[start.clone(), end.clone()], false);
        }
        // Kettle's masks are Java's, and Hop's are a spreadsheet's.
        ("TEXT", [value, mask]) if !is_hop => Term::new(
            format!("as_text({}, {})", value.sql, mask.text()),
            Kind::Text,
        ),
        _ => return by_pattern(name, arguments),
    })
}

fn by_pattern(name: &str, arguments: &[Term]) -> Parsed {
    let mut known = PATTERNS
        .iter()
        .filter(|(known, ..)| *known == name)
        .peekable();
    known.peek().ok_or_else(|| format!("it calls {name}"))?;
    let (_, types, kind, pattern) = known
        .find(|(_, types, ..)| types.len() == arguments.len())
        .ok_or_else(|| format!("it calls {name} with {} arguments", arguments.len()))?;
    let arguments = types
        .chars()
        .zip(arguments)
        .map(|(wanted, term)| match wanted {
            'n' => term.number(),
            'i' => term.integer(),
            't' => term.text(),
            'd' => term.time(),
            _ => term.logical(),
        });
    let arguments = arguments.collect_vec();
    let pieces = pattern.split(['{', '}']).enumerate().map(|(at, piece)| {
        let number = piece.parse::<usize>().ok().filter(|_| at % 2 == 1);
        number.map_or(piece, |number| &arguments[number - 1])
    });
    Ok(Term::new(pieces.collect::<String>(), *kind))
}

fn common_kind(one: &Term, other: &Term) -> Kind {
    match (one.kind, other.kind) {
        (Kind::Unknown, kind) | (kind, Kind::Unknown) if kind.is_numeric() => Kind::Number,
        (Kind::Unknown, kind) | (kind, Kind::Unknown) => kind,
        (one, other) => one.common(other),
    }
}

/// A test that is not available makes the result so. Kettle gives FALSE for a null field after the second `;`.
fn choice(test: &Term, yes: &Term, no: &Term, is_hop: bool) -> Term {
    let kind = common_kind(yes, no);
    let branch = |term: &Term| {
        let kept = Term {
            may_be_blank: false,
            ..term.clone()
        };
        kept.converted(kind)
    };
    let otherwise = match !is_hop && no.is_field && kind == Kind::Text {
        true => format!("coalesce({}, 'false')", branch(no)),
        false => branch(no),
    };
    Term {
        may_be_blank: yes.may_be_blank || no.may_be_blank,
        ..Term::new(
            format!(
                "case {} when true then {} when false then {otherwise} end",
                test.logical(),
                branch(yes)
            ),
            kind,
        )
    }
}
