//! A query as Kettle has it, with variables and `?` in its text, and the same with bound parameters.

use sqlparser::ast::{Expr, SelectItem, SetExpr, Statement};
use sqlparser::dialect::GenericDialect;
use sqlparser::parser::Parser;

use crate::connection::Product;
use crate::sql;
use crate::step::Step;
use crate::variables::{Part, Template, declare};
use crate::xml::Tag;

/// Where the scan of a query is.
#[derive(Clone, Copy, PartialEq)]
enum Within {
    Code,
    Text,
    Until(&'static str),
}

/// Binds each variable that stands for a value. Any other is part of the SQL itself, and keeps the value that it has now.
pub(super) fn bound(
    step: &mut Step<'_>,
    query: &Template,
    mut arguments: Vec<String>,
    product: Product,
    place: Tag<'_>,
) -> String {
    let (mut out, mut within) = (String::new(), Within::Code);
    // The text literal that is being read, in pieces of SQL.
    let (mut pieces, mut piece) = (Vec::new(), String::new());
    arguments.reverse();
    for part in &query.0 {
        let before = out.trim_end().to_lowercase();
        let text = match part {
            Part::Variable(name, value) => {
                let is_typed_literal =
                    ["date", "time", "timestamp", "interval"].iter().any(|word| before.ends_with(word));
                let is_number =
                    value.as_ref().is_none_or(|it| it.current().is_ok_and(|text| text.trim().parse::<f64>().is_ok()));
                if within == Within::Text && !is_typed_literal {
                    pieces.extend((!piece.is_empty()).then(|| format!("'{}'", std::mem::take(&mut piece))));
                    pieces.push(format!("${}", declare(name, value.as_ref(), true, step.draft)));
                    continue;
                } else if within == Within::Code && is_number && before.ends_with(['=', '<', '>']) {
                    out.push_str(&format!("${}", declare(name, value.as_ref(), true, step.draft)));
                    continue;
                }
                step.fix(&Template(vec![part.clone()]), place)
            }
            other => step.fix(&Template(vec![other.clone()]), place),
        };
        let mut rest = text.as_str();
        while let Some(next) = rest.chars().next() {
            let mut length = next.len_utf8();
            match (within, next) {
                (Within::Text, '\'') if rest.starts_with("''") => length = 2,
                (Within::Text, '\\') if product == Product::MySql => {
                    length += rest[1..].chars().next().map_or(0, char::len_utf8)
                }
                (Within::Text, '\'') => {
                    pieces.extend(
                        (!piece.is_empty() || pieces.is_empty()).then(|| format!("'{}'", std::mem::take(&mut piece))),
                    );
                    out.push_str(&concatenation(&std::mem::take(&mut pieces), product));
                    (within, rest) = (Within::Code, &rest[1..]);
                    continue;
                }
                (Within::Code, '\'') => {
                    (within, rest) = (Within::Text, &rest[1..]);
                    continue;
                }
                (Within::Code, '?') if let Some(argument) = arguments.pop() => {
                    out.push_str(&argument);
                    rest = &rest[1..];
                    continue;
                }
                (Within::Code, _) => {
                    let brackets = [("--", "\n"), ("/*", "*/"), ("\"", "\""), ("`", "`")];
                    if let Some((open, close)) = brackets.into_iter().find(|(open, _)| rest.starts_with(open)) {
                        (within, length) = (Within::Until(close), open.len());
                    }
                }
                (Within::Until(close), _) if rest.starts_with(close) => (within, length) = (Within::Code, close.len()),
                _ => {}
            }
            if within == Within::Text { &mut piece } else { &mut out }.push_str(&rest[..length]);
            rest = &rest[length..];
        }
    }
    if within == Within::Text || !arguments.is_empty() {
        step.refuse(place, "has a query with a quote that is not closed, or with fewer `?` than it gets values", "");
    }
    out.replace("\r\n", "\n").trim().to_owned()
}

fn concatenation(pieces: &[String], product: Product) -> String {
    match product {
        Product::MySql if pieces.len() > 1 => format!("concat({})", pieces.join(", ")),
        _ if pieces.len() > 1 => sql::operand(&pieces.join(" || ")),
        _ => pieces.concat(),
    }
}

/// The names of a query's columns, if its text says them all.
pub(super) fn columns(query: &str, product: Product) -> Option<Vec<String>> {
    // The parser builds a chain of operators with no limit, and frees it by recursion.
    if query.len() > 20_000 {
        return None;
    }
    let Statement::Query(query) = Parser::parse_sql(&GenericDialect, query).ok()?.into_iter().next()? else {
        return None;
    };
    let mut body = &*query.body;
    while let SetExpr::SetOperation { left, .. } = body {
        body = left;
    }
    let name = |item: &SelectItem| {
        let name = match item {
            SelectItem::ExprWithAlias { alias: name, .. } | SelectItem::UnnamedExpr(Expr::Identifier(name)) => name,
            SelectItem::UnnamedExpr(Expr::CompoundIdentifier(names)) => names.last()?,
            _ => return None,
        };
        let is_folded = product == Product::Postgres && name.quote_style.is_none();
        Some(if is_folded { name.value.to_lowercase() } else { name.value.clone() })
    };
    body.as_select()?.projection.iter().map(name).collect()
}
