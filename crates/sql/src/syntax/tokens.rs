//! SQL as tokens. Values are put in here, after the text has been split, so they can never be read
//! as SQL.

use std::collections::HashMap;

use anabranch_core::Error;
use anabranch_formats::values::parse_literal;
use anabranch_pipeline::{ColumnType, Diagnostic, Parameter, Parameters};
use arrow::util::display::array_value_to_string;
use chrono::NaiveDate;
use datafusion::sql::sqlparser::keywords::Keyword;
use datafusion::sql::sqlparser::tokenizer::{Token, TokenWithSpan, Tokenizer};
use itertools::Itertools;

use super::dialect::OurDialect;

/// A chain of operators is a tree of that depth, which is walked by recursion.
const MAX_OPERATORS: usize = 2000;

pub(crate) struct Params {
    /// Each parameter's value, as the tokens of a typed literal.
    values: HashMap<String, Vec<Token>>,
    /// For each one that holds a secret, the token that names it.
    secret: Vec<Token>,
}

impl Params {
    pub fn new(params: &Parameters, errors: &mut Vec<Diagnostic>) -> Self {
        let values = params
            .iter()
            .map(|(name, value)| (name.to_owned(), literal(name, value, errors)));
        let secrets = params.secrets();
        let is_secret = |text: &String| secrets.redact(text) != *text;
        let secret = params
            .iter()
            .filter(|(_, value)| value.text.as_ref().is_some_and(is_secret))
            .map(|(name, _)| Token::Placeholder(format!("${name}")));
        Self {
            values: values.collect(),
            secret: secret.collect(),
        }
    }

    /// Each parameter that holds a secret, as SQL names it.
    pub fn secret_names(&self) -> impl Iterator<Item = String> {
        self.secret.iter().map(Token::to_string)
    }

    pub fn has_secret_in(&self, text: &str) -> bool {
        let is_named =
            |tokens: Vec<TokenWithSpan>| tokens.iter().any(|it| self.secret.contains(&it.token));
        !self.secret.is_empty() && tokenize(text).is_ok_and(is_named)
    }

    /// A parameter that a quoted text holds as `${name}`, or is as `$name`.
    pub fn quoted_in(&self, text: &str) -> Option<&String> {
        tokenize(text).ok()?.into_iter().find_map(|token| {
            let Token::SingleQuotedString(text) = token.token else {
                return None;
            };
            let braced = text
                .split("${")
                .skip(1)
                .filter_map(|rest| rest.split(['}', ':']).next());
            let mut names = braced.chain(text.strip_prefix('$'));
            Some(names.find_map(|name| self.values.get_key_value(name))?.0)
        })
    }

    fn bound(&self, name: &str) -> Result<Vec<Token>, Diagnostic> {
        if name.is_empty() {
            let spliced = Diagnostic::new("`${...}` is not substituted in SQL");
            return Err(spliced.help("write $name, which binds the parameter as a value"));
        }
        let known = || itertools::sorted(self.values.keys().map(String::as_str));
        let value = self.values.get(name).cloned();
        value.ok_or_else(|| Diagnostic::unknown("parameter", name, known()))
    }
}

/// The tokens of `text`, as the parser gets them.
pub(super) fn prepared(text: &str, params: &Params) -> Result<Vec<TokenWithSpan>, Diagnostic> {
    let written = tokenize(text)?;
    refuse_bare_date(&written)?;
    refuse_foreign_forms(&written)?;
    let operators = written.iter().filter(|token| is_operator(&token.token));
    if operators.count() > MAX_OPERATORS {
        let long = Diagnostic::new(format!("this SQL has more than {MAX_OPERATORS} operators"));
        return Err(long.help("use `in (...)` or a join for a long list of values"));
    }
    let mut tokens = Vec::new();
    for (at, TokenWithSpan { token, span }) in written.iter().enumerate() {
        let parts = match token {
            Token::Placeholder(name) => params.bound(name.trim_start_matches('$'))?,
            _ => respelt(&written, at)?,
        };
        tokens.extend(
            parts
                .into_iter()
                .map(|part| TokenWithSpan::new(part, *span)),
        );
    }
    Ok(tokens)
}

/// The token at `at`, or what stands for it where the parser lacks a form.
fn respelt(tokens: &[TokenWithSpan], at: usize) -> Result<Vec<Token>, Diagnostic> {
    use Keyword::{
        AS, ASOF, BOTH, FROM, GLOBAL, INNER, JOIN, LEADING, LEFT, MATERIALIZED, NOT, SELECT,
        TRAILING,
    };
    let token = tokens[at].token.clone();
    let next = tokens.get(at + 1).map_or(Keyword::NoKeyword, keyword);
    let previous = at
        .checked_sub(1)
        .map_or(Keyword::NoKeyword, |at| keyword(&tokens[at]));
    let opens = |ahead: usize| {
        tokens
            .get(at + ahead)
            .is_some_and(|it| it.token == Token::LParen)
    };
    let follows_bracket = at > 0 && tokens[at - 1].token == Token::LParen;
    Ok(match (keyword(&tokens[at]), next) {
        // The parser marks a join as global, which has no other use here.
        (ASOF, JOIN | LEFT | INNER) => vec![Token::make_keyword("GLOBAL")],
        (GLOBAL, JOIN | LEFT | INNER) => return Err(Diagnostic::new("`global` is not supported")),
        // Each table of a `with` is worked out once, and a hint changes no row.
        (NOT, MATERIALIZED) if previous == AS && opens(2) => Vec::new(),
        (MATERIALIZED, _) if [AS, NOT].contains(&previous) && opens(1) => Vec::new(),
        (LEADING | TRAILING | BOTH, FROM) if follows_bracket => {
            vec![token, Token::SingleQuotedString(" ".to_owned())]
        }
        (FROM, _) if at == 0 && !outside_brackets(tokens).any(|it| keyword(it) == SELECT) => {
            vec![Token::make_keyword("SELECT"), Token::Mul, token]
        }
        _ => vec![token],
    })
}

fn outside_brackets(tokens: &[TokenWithSpan]) -> impl Iterator<Item = &TokenWithSpan> {
    let mut depth = 0;
    tokens.iter().filter(move |token| {
        depth += i32::from(token.token == Token::LParen) - i32::from(token.token == Token::RParen);
        depth == 0
    })
}

fn keyword(token: &TokenWithSpan) -> Keyword {
    match &token.token {
        Token::Word(word) => word.keyword,
        _ => Keyword::NoKeyword,
    }
}

fn tokenize(text: &str) -> Result<Vec<TokenWithSpan>, Diagnostic> {
    let tokens = Tokenizer::new(&OurDialect, text).tokenize_with_location();
    let tokens = tokens.map_err(|error| Diagnostic::new(format!("invalid SQL: {error}")))?;
    Ok(tokens
        .into_iter()
        .filter(|token| !matches!(token.token, Token::Whitespace(_)))
        .collect())
}

/// `CAST('value' AS type)`, or null after an error if the value is not of the type.
fn literal(name: &str, parameter: &Parameter, errors: &mut Vec<Diagnostic>) -> Vec<Token> {
    let column_type = parameter.column_type;
    let value = parameter.text.as_deref().map(|text| {
        let value = parse_literal(Some(text), column_type)?;
        let canonical = array_value_to_string(&value, 0).map_err(Error::from)?;
        Ok(if column_type == ColumnType::Binary {
            Token::HexStringLiteral(canonical)
        } else {
            Token::SingleQuotedString(canonical)
        })
    });
    let value = value.transpose().unwrap_or_else(|error: Diagnostic| {
        errors.push(Diagnostic {
            span: parameter.span,
            message: format!("parameter `{name}`: {}", error.message),
            ..error
        });
        None
    });
    cast(
        value.unwrap_or_else(|| Token::make_keyword("NULL")),
        column_type,
    )
}

fn cast(value: Token, to: ColumnType) -> Vec<Token> {
    let cast = tokenize(&format!("cast(null as {to})")).unwrap_or_default();
    let mut cast: Vec<Token> = cast.into_iter().map(|token| token.token).collect();
    cast.splice(2..3, [value]);
    cast
}

/// Refuses `2026-03-01` with no quotes, which SQL would take for a subtraction.
fn refuse_bare_date(tokens: &[TokenWithSpan]) -> Result<(), Diagnostic> {
    let unspaced = tokens.windows(5).filter(|parts| {
        parts[1].token == Token::Minus
            && parts
                .windows(2)
                .all(|pair| pair[0].span.end == pair[1].span.start)
    });
    let mut texts = unspaced.map(|parts| {
        parts
            .iter()
            .map(|part| part.token.to_string())
            .collect::<String>()
    });
    match texts.find(|text| text.len() == 10 && text.parse::<NaiveDate>().is_ok()) {
        Some(date) => Err(
            Diagnostic::new(format!("`{date}` with no quotes is a subtraction"))
                .help(format!("for the date, write date '{date}'")),
        ),
        None => Ok(()),
    }
}

/// Names the forms of DuckDB's that the parser would call a mistake in the syntax.
fn refuse_foreign_forms(tokens: &[TokenWithSpan]) -> Result<(), Diagnostic> {
    use Keyword::{
        ASOF, CURRENT, EXCLUDE, FOLLOWING, FULL, GROUP, NO, ON, PIVOT, PRECEDING, RIGHT, ROW, TIES,
        UNPIVOT,
    };
    let keywords = std::iter::once(Keyword::NoKeyword).chain(tokens.iter().map(keyword));
    for (previous, first, second, third) in keywords.tuple_windows() {
        let (form, help) = match (first, second, third) {
            // After `join`, a word is a table's name.
            _ if previous == Keyword::JOIN => continue,
            (PIVOT, _, ON) => (
                "`pivot t on`",
                "write `from t pivot (sum(x) for k in ('a', 'b'))`, or use the verb `pivot`",
            ),
            (UNPIVOT, _, ON) => (
                "`unpivot t on`",
                "write `from t unpivot (value for name in (a, b))`",
            ),
            (ASOF, RIGHT | FULL, _) => (
                "a right or a full `asof join`",
                "use `asof join` or `asof left join`",
            ),
            (PRECEDING | FOLLOWING | ROW, EXCLUDE, CURRENT | GROUP | TIES | NO) => (
                "a frame's `exclude`",
                "add up the frames before and after the row",
            ),
            _ => continue,
        };
        return Err(Diagnostic::new(format!("{form} is not supported")).help(help));
    }
    Ok(())
}

fn is_operator(token: &Token) -> bool {
    match token {
        Token::Word(word) => {
            use Keyword::{
                AND, AT, BETWEEN, EXCEPT, ILIKE, IN, INTERSECT, IS, JOIN, LIKE, OR, UNION,
            };
            [
                AND, AT, BETWEEN, EXCEPT, ILIKE, IN, INTERSECT, IS, JOIN, LIKE, OR, UNION,
            ]
            .contains(&word.keyword)
        }
        Token::Number(..) | Token::SingleQuotedString(_) | Token::Placeholder(_) => false,
        Token::Comma | Token::Period | Token::LParen | Token::RParen => false,
        _ => true,
    }
}
