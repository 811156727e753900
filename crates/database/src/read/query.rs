//! A user's query. It stays in the database's own SQL, and is read only for its `$parameters` and
//! its order.

use anabranch_formats::values::parse_literal;
use anabranch_pipeline::{Diagnostic, Parameters};
use arrow::array::ArrayRef;
use datafusion::sql::sqlparser::dialect::Dialect as Grammar;
use datafusion::sql::sqlparser::keywords::Keyword;
use datafusion::sql::sqlparser::tokenizer::{Location, Token, TokenWithSpan, Tokenizer};
use itertools::Itertools;

use crate::connection::{Dialect, Statement};

/// `OFFSET` may be a column's name. Where it is not, it comes with one of these.
const LIMITS: [Keyword; 4] = [Keyword::LIMIT, Keyword::FETCH, Keyword::ROW, Keyword::ROWS];

pub(super) struct Query {
    /// Each parameter's value, and the text before it.
    parts: Vec<(String, ArrayRef)>,
    end: String,
    pub is_ordered: bool,
    is_limited: bool,
    /// The values of the parameters that the pipeline declares, which tell one source from another.
    pub arguments: Vec<Option<String>>,
}

impl Query {
    pub fn parse(
        sql: &str,
        grammar: &dyn Grammar,
        parameters: &Parameters,
    ) -> Result<Self, Diagnostic> {
        let tokens = Tokenizer::new(grammar, sql).tokenize_with_location();
        let mut tokens =
            tokens.map_err(|error| Diagnostic::new(format!("invalid SQL: {error}")))?;
        tokens.retain(|token| !matches!(token.token, Token::Whitespace(_)));
        tokens.pop_if(|last| last.token == Token::SemiColon);
        let is_query = tokens.first().is_some_and(|first| {
            first.token == Token::LParen
                || [
                    Keyword::SELECT,
                    Keyword::WITH,
                    Keyword::VALUES,
                    Keyword::TABLE,
                ]
                .contains(&keyword(first))
        });
        let Some(last) = tokens
            .last()
            .filter(|_| is_query && tokens.iter().all(|it| it.token != Token::SemiColon))
        else {
            return Err(Diagnostic::new("`query` takes one SELECT statement"));
        };

        let lines = std::iter::once(0)
            .chain(sql.match_indices('\n').map(|(at, _)| at + 1))
            .collect_vec();
        let offset = |Location { line, column }| {
            let start = lines
                .get((line as usize).saturating_sub(1))
                .copied()
                .unwrap_or(sql.len());
            sql[start..]
                .char_indices()
                .nth((column as usize).saturating_sub(1))
                .map_or(sql.len(), |(at, _)| start + at)
        };
        let mut parts = Vec::new();
        let mut arguments = Vec::new();
        let mut done = 0;
        let mut depth = 0;
        let mut outermost = Vec::new();
        let mut is_field = false;
        for token in &tokens {
            depth +=
                i32::from(token.token == Token::LParen) - i32::from(token.token == Token::RParen);
            outermost.extend((depth == 0 && !is_field).then(|| keyword(token)));
            is_field = token.token == Token::Period;
            let Some(name) = parameter_name(token) else {
                continue;
            };
            let unknown = || {
                Diagnostic::unknown("parameter", name, parameters.iter().map(|(known, _)| known))
            };
            let (_, parameter) = parameters
                .iter()
                .find(|(known, _)| *known == name)
                .ok_or_else(unknown)?;
            let before = sql.get(done..offset(token.span.start)).unwrap_or_default();
            parts.push((
                before.to_owned(),
                parse_literal(parameter.text.as_deref(), parameter.column_type)?,
            ));
            arguments.extend(parameter.span.map(|_| parameter.text.clone()));
            done = offset(token.span.end);
        }
        Ok(Self {
            parts,
            end: sql
                .get(done..offset(last.span.end))
                .unwrap_or_default()
                .to_owned(),
            is_ordered: outermost.contains(&Keyword::ORDER),
            is_limited: outermost
                .iter()
                .skip_while(|word| **word != Keyword::ORDER)
                .any(|word| LIMITS.contains(word)),
            arguments,
        })
    }

    /// The query as what follows `FROM`. Its values are added to `statement`.
    pub fn as_table(&self, dialect: &dyn Dialect, statement: &mut Statement) -> String {
        let start = self
            .parts
            .iter()
            .map(|(text, value)| format!("{text}{}", statement.bind(dialect, value.clone())))
            .join("");
        let after = if self.is_ordered && !self.is_limited {
            dialect.after_order()
        } else {
            ""
        };
        format!("({start}{} {after}) AS given", self.end)
    }
}

fn keyword(token: &TokenWithSpan) -> Keyword {
    if let Token::Word(word) = &token.token {
        word.keyword
    } else {
        Keyword::NoKeyword
    }
}

/// In MySQL, `$name` is a word like any other.
fn parameter_name(token: &TokenWithSpan) -> Option<&str> {
    match &token.token {
        Token::Placeholder(text) => text.strip_prefix('$'),
        Token::Word(word) if word.quote_style.is_none() => word.value.strip_prefix('$'),
        _ => None,
    }
}
