//! A query as Kettle has it, with variables and `?` in its text, and the same with bound
//! parameters.

use sqlparser::ast::{Expr, SelectItem, SetExpr, Statement};
use sqlparser::dialect::{Dialect, GenericDialect, MsSqlDialect};
use sqlparser::parser::Parser;
use sqlparser::tokenizer::{Token, Tokenizer};

use crate::draft::Draft;
use crate::sql;
use crate::step::{Product, Step};
use crate::variables::{Need, Part, Template, declare};
use crate::xml::Tag;

/// Where the scan of a query is.
#[derive(Clone, Copy, PartialEq)]
enum Within {
    Code,
    Text,
    Until(&'static str),
}

/// A query that is being copied.
struct Scan {
    product: Product,
    out: String,
    within: Within,
    /// The text literal that is being read.
    literal: Template,
    /// What stands for each `?` that is yet to come, the last first.
    arguments: Vec<String>,
}

/// The step's `sql`, with its variables found if the option `flag` is on.
pub(super) fn template(step: &mut Step<'_>, flag: &str) -> Template {
    let sql = step.xml.get("sql");
    if step.xml.is(flag) {
        step.template(sql)
    } else {
        Template(vec![Part::Text(sql.value().unwrap_or_default().to_owned())])
    }
}

/// Binds each variable that stands for a value. Any other is part of the SQL itself, and its text is
/// put there when the step runs.
pub(super) fn bound(
    step: &mut Step<'_>,
    query: &Template,
    mut arguments: Vec<String>,
    product: Product,
    place: Tag<'_>,
) -> String {
    arguments.reverse();
    let mut scan = Scan {
        product,
        out: String::new(),
        within: Within::Code,
        literal: Template::default(),
        arguments,
    };
    for (index, part) in query.0.iter().enumerate() {
        let before = scan.out.trim_end();
        let ends_with = |word: &&str| {
            before
                .get(before.len().saturating_sub(word.len())..)
                .is_some_and(|end| end.eq_ignore_ascii_case(word))
        };
        let is_whole_word = match query.0.get(index + 1) {
            Some(Part::Text(next)) => {
                !next.starts_with(|c: char| c.is_alphanumeric() || "_.".contains(c))
            }
            next => next.is_none(),
        };
        match (part, scan.within) {
            // A typed literal cannot be bound.
            (Part::Variable(..), Within::Text)
                if !["date", "time", "timestamp", "interval"]
                    .iter()
                    .any(ends_with) =>
            {
                scan.literal.0.push(part.clone());
            }
            (Part::Variable(name, value), Within::Code)
                if is_whole_word
                    && !step.scope.project().is_some_and(|it| it.sets(name))
                    && calls_for_value(before)
                    && may_be_constants(value.as_ref()) =>
            {
                let parameter = declare(name, value.as_ref(), Need::Required, step.draft);
                scan.out.extend(["constants($", &parameter, ")"]);
            }
            // A comment needs no value.
            (Part::Variable(name, _), Within::Until("\n" | "*/")) => scan.out += name,
            _ => scan.copy(
                &Template(vec![part.clone()]).in_statement(step.draft),
                step.draft,
            ),
        }
    }
    if scan.within == Within::Text || !scan.arguments.is_empty() {
        step.refuse(
            place,
            "has a query with a quote that is not closed, or with fewer `?` than it gets values",
            "",
        );
    }
    scan.out.replace("\r\n", "\n").trim().to_owned()
}

/// How many `?` the `sql` has outside its texts and comments.
pub(super) fn count_marks(sql: &str) -> usize {
    let most = sql.matches('?').count();
    let mut scan = Scan {
        product: Product::Generic,
        out: String::new(),
        within: Within::Code,
        literal: Template::default(),
        arguments: vec![String::new(); most],
    };
    scan.copy(sql, &mut Draft::default());
    most - scan.arguments.len()
}

/// Whether a bound value can stand after `sql`, and means what a constant would.
fn calls_for_value(sql: &str) -> bool {
    let is = |word: &str, keyword: &str| word.eq_ignore_ascii_case(keyword);
    if let Some(before_list) = sql.strip_suffix('(') {
        let word = before_list.split_whitespace().next_back();
        return word.is_some_and(|word| is(word, "in"));
    }
    let last_words: Vec<_> = sql.split_whitespace().rev().take(3).collect();
    match last_words[..] {
        [and, _, between] if is(and, "and") => is(between, "between"),
        [word, ..] => {
            word.ends_with(['=', '<', '>'])
                || ["between", "like", "limit"].iter().any(|it| is(word, it))
        }
        [] => false,
    }
}

/// Whether a variable's value is numbers and quoted texts, as far as it is known.
fn may_be_constants(value: Option<&Template>) -> bool {
    let Some(value) = value else {
        return true;
    };
    let text = value.current().unwrap_or_default();
    let tokens = Tokenizer::new(&GenericDialect, &text).tokenize();
    let mut tokens = tokens.unwrap_or_default();
    tokens.retain(|token| !token.to_string().trim().is_empty());
    let mut items = tokens.split(|token| *token == Token::Comma);
    items.all(|item| match item {
        [Token::Number(..)] | [Token::Minus, Token::Number(..)] => true,
        [Token::SingleQuotedString(text)] => !text.contains('\\'),
        _ => false,
    })
}

impl Scan {
    fn copy(&mut self, mut rest: &str, draft: &mut Draft) {
        while let Some(next) = rest.chars().next() {
            let mut length = next.len_utf8();
            let was_text = self.within == Within::Text;
            match (self.within, next) {
                (Within::Text, '\'') if rest.starts_with("''") => length = 2,
                (Within::Text, '\\') if self.product == Product::MySql => {
                    length += rest[1..].chars().next().map_or(0, char::len_utf8);
                }
                (Within::Text, '\'') => self.within = Within::Code,
                (Within::Code, '\'') => self.within = Within::Text,
                (Within::Code, _) => {
                    let product_brackets = match self.product {
                        Product::MySql => Some(("#", "\n")),
                        Product::SqlServer => Some(("[", "]")),
                        _ => None,
                    };
                    let mut brackets = [("--", "\n"), ("/*", "*/"), ("\"", "\""), ("`", "`")]
                        .into_iter()
                        .chain(product_brackets);
                    if let Some((open, close)) = brackets.find(|(open, _)| rest.starts_with(open)) {
                        (self.within, length) = (Within::Until(close), open.len());
                    }
                }
                (Within::Until(close), _) if rest.starts_with(close) => {
                    (self.within, length) = (Within::Code, close.len())
                }
                _ => {}
            }
            let taken = &rest[..length];
            match (was_text, self.within, self.literal.0.last_mut()) {
                (true, Within::Text, Some(Part::Text(text))) => text.push_str(taken),
                (true, Within::Text, _) => self.literal.0.push(Part::Text(taken.to_owned())),
                (true, ..) => self.end_literal(draft),
                (_, Within::Text, _) => {}
                (_, Within::Code, _) if next == '?' && !self.arguments.is_empty() => {
                    self.out
                        .extend(self.arguments.pop().map(|argument| sql::operand(&argument)));
                }
                _ => self.out.push_str(taken),
            }
            rest = &rest[length..];
        }
    }

    /// One with variables is bound whole, so that the database gives it the type that its place
    /// calls for.
    fn end_literal(&mut self, draft: &mut Draft) {
        let literal = std::mem::take(&mut self.literal);
        if let Some(text) = literal.plain() {
            return self.out.extend(["'", &text, "'"]);
        }
        let name = match &literal.0[..] {
            [Part::Variable(name, value)] => declare(name, value.as_ref(), Need::Required, draft),
            _ => declare(
                &format!("text {}", draft.parameters.len() + 1),
                Some(&literal),
                Need::Required,
                draft,
            ),
        };
        self.out.extend(["in_quotes($", &name, ")"]);
    }
}

/// The names of a query's columns, if its text says them all.
pub(super) fn columns(query: &str, product: Product) -> Option<Vec<String>> {
    // The parser builds a chain of operators with no limit, and frees it by recursion.
    if query.len() > 20_000 {
        return None;
    }
    let dialect: &dyn Dialect = match product {
        Product::SqlServer => &MsSqlDialect {},
        _ => &GenericDialect,
    };
    let query = query.replace("${", "spliced_").replace(":sql}", "");
    let Statement::Query(query) = Parser::parse_sql(dialect, &query)
        .ok()?
        .into_iter()
        .next()?
    else {
        return None;
    };
    let mut body = &*query.body;
    while let SetExpr::SetOperation { left, .. } = body {
        body = left;
    }
    let name = |item: &SelectItem| {
        let name = match item {
            SelectItem::ExprWithAlias { alias: name, .. }
            | SelectItem::UnnamedExpr(Expr::Identifier(name)) => name,
            SelectItem::UnnamedExpr(Expr::CompoundIdentifier(names)) => names.last()?,
            _ => return None,
        };
        if name.value.contains("spliced_") {
            return None;
        }
        Some(match (product, name.quote_style) {
            (Product::Postgres, None) => name.value.to_lowercase(),
            (Product::Oracle, None) => name.value.to_uppercase(),
            _ => name.value.clone(),
        })
    };
    body.as_select()?.projection.iter().map(name).collect()
}
