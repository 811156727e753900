//! A user's SQL. It stays in the database's own language, and is read only for its `$parameters`, which
//! are bound as values.

use anabranch_formats::values::parse_literal;
use anabranch_pipeline::{Diagnostic, Parameters};
use arrow::array::ArrayRef;
use datafusion::sql::sqlparser::dialect::Dialect as Grammar;
use datafusion::sql::sqlparser::keywords::Keyword;
use datafusion::sql::sqlparser::tokenizer::{Location, Token, TokenWithSpan, Tokenizer};
use itertools::Itertools;

use crate::connection::{Dialect, Statement};
use crate::table_name::TableName;

pub(crate) struct BoundSql {
    /// Each parameter, and the text before it.
    parts: Vec<(String, Bound)>,
    end: String,
    /// The values of the parameters that the pipeline declares, which tell one source from another.
    pub arguments: Vec<Option<String>>,
}

enum Bound {
    Value(ArrayRef),
    /// From `identifier($name)`.
    Name(TableName),
}

/// The tokens of `sql`, without space and comments.
pub(crate) fn tokens_of(
    sql: &str,
    grammar: &dyn Grammar,
) -> Result<Vec<TokenWithSpan>, Diagnostic> {
    let tokens = Tokenizer::new(grammar, sql).tokenize_with_location();
    let mut tokens = tokens.map_err(|error| Diagnostic::new(format!("invalid SQL: {error}")))?;
    tokens.retain(|token| !matches!(token.token, Token::Whitespace(_)));
    Ok(tokens)
}

impl BoundSql {
    /// The part of `sql` that these `tokens` are, with the text from `start` on before them.
    pub fn new(
        sql: &str,
        start: Location,
        tokens: &[TokenWithSpan],
        parameters: &Parameters,
    ) -> Result<Self, Diagnostic> {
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
        let mut done = offset(start);
        for (at, token) in tokens.iter().enumerate() {
            let Some(name) = parameter_name(token) else {
                continue;
            };
            if name.is_empty() {
                return Err(spliced("`${...}` is not substituted in SQL".to_owned()));
            }
            let parameter = parameters.get(name)?;
            let call = at
                .checked_sub(2)
                .and_then(|first| tokens.get(first..at + 2));
            let (written, bound) = match call.filter(|call| is_identifier_call(call)) {
                Some(call) => (
                    call,
                    Bound::Name(TableName::parse(&parameters.text_of(name)?)?),
                ),
                None => {
                    let value = parse_literal(parameter.text.as_deref(), parameter.column_type)?;
                    (std::slice::from_ref(token), Bound::Value(value))
                }
            };
            let before = sql.get(done..offset(written[0].span.start));
            parts.push((before.unwrap_or_default().to_owned(), bound));
            arguments.extend(parameter.span.map(|_| parameter.text.clone()));
            done = offset(written[written.len() - 1].span.end);
        }
        let end = tokens
            .last()
            .and_then(|last| sql.get(done..offset(last.span.end)));
        Ok(Self {
            parts,
            end: end.unwrap_or_default().to_owned(),
            arguments,
        })
    }

    /// The text for one kind of database. The values are added to `statement`.
    pub fn text(&self, dialect: &dyn Dialect, statement: &mut Statement) -> String {
        let mut parts = self.parts.iter().map(|(before, bound)| {
            let mark = match bound {
                Bound::Value(value) => statement.bind(dialect, value.clone()),
                Bound::Name(name) if name.schema.is_empty() => dialect.quote(&name.name),
                Bound::Name(name) => dialect.table(name),
            };
            format!("{before}{mark}")
        });
        parts.join("") + &self.end
    }
}

/// The refusal of a parameter that was meant to be spliced into the text.
pub(crate) fn spliced(cause: String) -> Diagnostic {
    Diagnostic::new(cause).help(
        "write $name with no quotes, which binds the parameter as a value, or identifier($name) for a table or a column",
    )
}

pub(crate) fn keyword(token: &TokenWithSpan) -> Keyword {
    if let Token::Word(word) = &token.token {
        word.keyword
    } else {
        Keyword::NoKeyword
    }
}

fn is_identifier_call(tokens: &[TokenWithSpan]) -> bool {
    matches!(tokens, [function, open, _, close]
        if function.to_string().eq_ignore_ascii_case("identifier")
            && open.token == Token::LParen
            && close.token == Token::RParen)
}

/// In MySQL, `$name` is a word like any other.
fn parameter_name(token: &TokenWithSpan) -> Option<&str> {
    match &token.token {
        Token::Placeholder(text) => text.strip_prefix('$'),
        Token::Word(word) if word.quote_style.is_none() => word.value.strip_prefix('$'),
        _ => None,
    }
}
