//! SQL as tokens. Values and names are put in here, after the text has been split, so they can never be read as SQL.

use std::collections::{HashMap, HashSet};

use anabranch_pipeline::{ColumnType, Diagnostic, Parameter};
use arrow::util::display::array_value_to_string;
use datafusion::sql::sqlparser::dialect::GenericDialect;
use datafusion::sql::sqlparser::keywords::Keyword;
use datafusion::sql::sqlparser::tokenizer::{Token, TokenWithSpan, Tokenizer};

use crate::columns;
use crate::error::Error;
use crate::formats::values::parse_literal;

/// A chain of operators is a tree of that depth, which DataFusion walks by recursion.
const MAX_OPERATORS: usize = 2000;

pub(super) struct Tokens {
    tokens: Vec<TokenWithSpan>,
    /// The names that have been corrected, none of which is corrected again.
    renamed: HashSet<String>,
}

fn tokenize(text: &str) -> Result<Vec<TokenWithSpan>, Diagnostic> {
    let tokens = Tokenizer::new(&GenericDialect, text).tokenize_with_location();
    let tokens = tokens.map_err(|error| Diagnostic::new(format!("invalid SQL: {error}")))?;
    Ok(tokens.into_iter().filter(|token| !matches!(token.token, Token::Whitespace(_))).collect())
}

/// `CAST('value' AS type)`, or null after an error if the value is not of the type.
pub(super) fn literal(name: &str, parameter: &Parameter, errors: &mut Vec<Diagnostic>) -> Vec<Token> {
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
    let cast = tokenize(&format!("cast(null as {column_type})")).unwrap_or_default();
    let mut cast: Vec<Token> = cast.into_iter().map(|token| token.token).collect();
    cast.splice(2..3, [value.unwrap_or_else(|| Token::make_keyword("NULL"))]);
    cast
}

impl Tokens {
    pub fn new(text: &str, params: &HashMap<String, Vec<Token>>) -> Result<Self, Diagnostic> {
        let mut tokens = Vec::new();
        let mut operators = 0;
        for token in tokenize(text)? {
            operators += usize::from(is_operator(&token.token));
            let Token::Placeholder(placeholder) = &token.token else {
                tokens.push(token);
                continue;
            };
            let name = placeholder.trim_start_matches('$');
            if name.is_empty() {
                let spliced = Diagnostic::new("`${...}` is not substituted in SQL");
                return Err(spliced.help("write $name, which binds the parameter as a value"));
            }
            let unknown =
                || Diagnostic::unknown("parameter", name, itertools::sorted(params.keys().map(String::as_str)));
            let value = params.get(name).ok_or_else(unknown)?;
            tokens.extend(value.iter().map(|part| TokenWithSpan::new(part.clone(), token.span)));
        }
        if operators > MAX_OPERATORS {
            let long = Diagnostic::new(format!("this SQL has more than {MAX_OPERATORS} operators"));
            return Err(long.help("use `in (...)` or a join for a long list of values"));
        }
        Ok(Self { tokens, renamed: HashSet::new() })
    }

    pub fn to_vec(&self) -> Vec<TokenWithSpan> {
        self.tokens.clone()
    }

    /// Replaces each `step.column` of `qualified` with the name that it stands for.
    pub fn qualify(&mut self, qualified: &[(String, String, String)]) -> Result<(), Diagnostic> {
        for at in (0..self.tokens.len().saturating_sub(2)).rev() {
            let Some([step, dot, column]) = self.tokens.get(at..at + 3) else { continue };
            let (Token::Word(step), Token::Period, Token::Word(column)) = (&step.token, &dot.token, &column.token)
            else {
                continue;
            };
            let of_step = qualified.iter().filter(|(known, ..)| known.eq_ignore_ascii_case(&step.value));
            if of_step.clone().next().is_none() {
                continue;
            }
            let column = columns::resolve(&column.value, of_step.clone().map(|(_, column, _)| column.as_str()))?;
            let meant = of_step.clone().filter(|(_, known, _)| known == column).take(1);
            let meant: Vec<_> =
                meant.map(|(.., name)| TokenWithSpan::wrap(Token::make_word(name, Some('"')))).collect();
            self.tokens.splice(at..at + 3, meant);
        }
        Ok(())
    }

    /// Replaces the column name `from` with `to`, and says whether that changed anything.
    pub fn rename(&mut self, from: &str, to: &str) -> bool {
        if from == to || !self.renamed.insert(from.to_owned()) {
            return false;
        }
        for at in 0..self.tokens.len() {
            let is_alias =
                at > 0 && matches!(&self.tokens[at - 1].token, Token::Word(word) if word.keyword == Keyword::AS);
            // A function or a typed literal, such as `date '2025-01-01'`, may be named like a column.
            let next = self.tokens.get(at + 1).map(|next| &next.token);
            let is_syntax = matches!(next, Some(Token::LParen | Token::SingleQuotedString(_)));
            if !is_alias && !is_syntax && matches!(&self.tokens[at].token, Token::Word(word) if word.value == from) {
                self.tokens[at].token = Token::make_word(to, Some('"'));
            }
        }
        true
    }
}

fn is_operator(token: &Token) -> bool {
    match token {
        Token::Word(word) => {
            use Keyword::{AND, AT, BETWEEN, EXCEPT, ILIKE, IN, INTERSECT, IS, JOIN, LIKE, OR, UNION};
            [AND, AT, BETWEEN, EXCEPT, ILIKE, IN, INTERSECT, IS, JOIN, LIKE, OR, UNION].contains(&word.keyword)
        }
        Token::Number(..) | Token::SingleQuotedString(_) | Token::Placeholder(_) => false,
        Token::Comma | Token::Period | Token::LParen | Token::RParen => false,
        _ => true,
    }
}
