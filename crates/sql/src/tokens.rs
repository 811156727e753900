//! SQL as tokens. Values and names are put in here, after the text has been split, so they can
//! never be read as SQL.

use std::collections::{HashMap, HashSet};

use anabranch_core::Error;
use anabranch_core::names::resolve;
use anabranch_formats::values::parse_literal;
use anabranch_pipeline::{ColumnType, Diagnostic, Parameter};
use arrow::util::display::array_value_to_string;
use chrono::NaiveDate;
use datafusion::sql::sqlparser::dialect::GenericDialect;
use datafusion::sql::sqlparser::keywords::Keyword;
use datafusion::sql::sqlparser::tokenizer::{Token, TokenWithSpan, Tokenizer};
use itertools::Itertools;

/// A chain of operators is a tree of that depth, which DataFusion walks by recursion.
const MAX_OPERATORS: usize = 2000;

#[derive(Clone)]
pub(crate) struct Tokens {
    tokens: Vec<TokenWithSpan>,
    /// The places whose names have been corrected, none of which is corrected again.
    renamed: HashSet<usize>,
}

fn tokenize(text: &str) -> Result<Vec<TokenWithSpan>, Diagnostic> {
    let tokens = Tokenizer::new(&GenericDialect, text).tokenize_with_location();
    let tokens = tokens.map_err(|error| Diagnostic::new(format!("invalid SQL: {error}")))?;
    Ok(tokens
        .into_iter()
        .filter(|token| !matches!(token.token, Token::Whitespace(_)))
        .collect())
}

/// `CAST('value' AS type)`, or null after an error if the value is not of the type.
pub(crate) fn literal(
    name: &str,
    parameter: &Parameter,
    errors: &mut Vec<Diagnostic>,
) -> Vec<Token> {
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

/// A parameter that a quoted text holds as `${name}`, or is as `$name`.
pub(crate) fn quoted_parameter<'a>(
    text: &str,
    params: &'a HashMap<String, Vec<Token>>,
) -> Option<&'a String> {
    tokenize(text).ok()?.into_iter().find_map(|token| {
        let Token::SingleQuotedString(text) = token.token else {
            return None;
        };
        let braced = text
            .split("${")
            .skip(1)
            .filter_map(|rest| rest.split(['}', ':']).next());
        Some(
            braced
                .chain(text.strip_prefix('$'))
                .find_map(|name| params.get_key_value(name))?
                .0,
        )
    })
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

impl Tokens {
    pub fn new(text: &str, params: &HashMap<String, Vec<Token>>) -> Result<Self, Diagnostic> {
        let written = tokenize(text)?;
        refuse_bare_date(&written)?;
        let operators = written
            .iter()
            .filter(|token| is_operator(&token.token))
            .count();
        let mut tokens = Vec::new();
        for TokenWithSpan { token, span } in written {
            let parts = match token {
                Token::Placeholder(placeholder) => {
                    bound(placeholder.trim_start_matches('$'), params)?
                }
                Token::Number(text, _) if text.contains(['e', 'E']) => {
                    cast(Token::SingleQuotedString(text), ColumnType::Double)
                }
                other => vec![other],
            };
            tokens.extend(parts.into_iter().map(|part| TokenWithSpan::new(part, span)));
        }
        if operators > MAX_OPERATORS {
            let long = Diagnostic::new(format!("this SQL has more than {MAX_OPERATORS} operators"));
            return Err(long.help("use `in (...)` or a join for a long list of values"));
        }
        Ok(Self {
            tokens,
            renamed: HashSet::new(),
        })
    }

    pub fn to_vec(&self) -> Vec<TokenWithSpan> {
        self.tokens.clone()
    }

    /// Whether `name` stands in double quotes that it does not need.
    pub fn is_quoted(&self, name: &str) -> bool {
        let is_it = |token: &Token| matches!(token, Token::Word(word) if word.value == name && word.quote_style.is_some());
        name.chars().all(char::is_alphanumeric)
            && self.tokens.iter().any(|token| is_it(&token.token))
    }

    /// Replaces each `step.column` of `qualified` with the name that it stands for.
    pub fn qualify(&mut self, qualified: &[(String, String, String)]) -> Result<(), Diagnostic> {
        for at in (0..self.tokens.len().saturating_sub(2)).rev() {
            let Some([step, dot, column]) = self.tokens.get(at..at + 3) else {
                continue;
            };
            let (Token::Word(step), Token::Period, Token::Word(column)) =
                (&step.token, &dot.token, &column.token)
            else {
                continue;
            };
            let of_step = qualified
                .iter()
                .filter(|(known, ..)| known.eq_ignore_ascii_case(&step.value));
            if of_step.clone().next().is_none() {
                continue;
            }
            let known = of_step.clone().map(|(_, column, _)| column.as_str());
            let column = resolve(&column.value, known.unique())?;
            let Ok((.., meant)) = of_step
                .clone()
                .filter(|(_, known, _)| known == column)
                .exactly_one()
            else {
                let ambiguous =
                    Diagnostic::new(format!("`{}.{column}` could mean either side", step.value));
                return Err(ambiguous.help(format!(
                    "write `{column}` for the left, and `{column}_right` for the right"
                )));
            };
            self.tokens.splice(
                at..at + 3,
                [TokenWithSpan::wrap(Token::make_word(meant, Some('"')))],
            );
        }
        Ok(())
    }

    fn at(&self, place: usize) -> &Token {
        self.tokens
            .get(place)
            .map_or(&Token::EOF, |token| &token.token)
    }

    fn before(&self, place: usize) -> &Token {
        place
            .checked_sub(1)
            .map_or(&Token::EOF, |place| self.at(place))
    }

    /// Where `name` may stand for a column, and has not been renamed.
    pub fn places_of(&self, name: &str) -> Vec<usize> {
        let places = (0..self.tokens.len()).filter(|&at| {
            // A function or a typed literal, such as `date '2025-01-01'`, may be named like a
            // column.
            let is_syntax = matches!(
                self.at(at + 1),
                Token::LParen | Token::SingleQuotedString(_)
            );
            word(self.at(at)) == Some(name) && keyword(self.before(at)) != Keyword::AS && !is_syntax
        });
        places.filter(|at| !self.renamed.contains(at)).collect()
    }

    /// The `table` of `table.column`.
    pub fn qualifier_at(&self, place: usize) -> Option<&str> {
        (*self.before(place) == Token::Period).then(|| word(self.before(place - 1)))?
    }

    /// The places from this one to the end of its `select`, without those of the queries inside
    /// that.
    pub fn rest_of_select(&self, place: usize) -> HashSet<usize> {
        // For each open bracket, where its `select` starts.
        let selects = (0..self.tokens.len()).scan(vec![0], |open, at| {
            match self.at(at) {
                Token::LParen => open.push(*open.last()?),
                Token::RParen => drop(open.pop()),
                token if keyword(token) == Keyword::SELECT => *open.last_mut()? = at,
                _ => {}
            }
            open.last().copied()
        });
        let selects = selects.collect_vec();
        (place..selects.len())
            .filter(|&at| selects[at] == selects[place])
            .collect()
    }

    /// Whether the word at `place` is a whole key of an `order by`, and is an alias somewhere.
    pub fn may_sort_by_alias(&self, place: usize) -> bool {
        use Keyword::{AS, ASC, BY, DESC, GROUP, LIMIT, NULLS, OFFSET, ORDER, PARTITION, SELECT};
        let before = self.before(place);
        let after = self.at(place + 1);
        let clause = || {
            (0..place)
                .map(|at| keyword(self.at(at)))
                .rfind(|it| [SELECT, GROUP, PARTITION, ORDER].contains(it))
        };
        (*before == Token::Comma || keyword(before) == BY)
            && (matches!(
                after,
                Token::Comma | Token::RParen | Token::SemiColon | Token::EOF
            ) || [ASC, DESC, NULLS, LIMIT, OFFSET].contains(&keyword(after)))
            && clause() == Some(ORDER)
            && (0..place).any(|at| {
                keyword(self.before(at)) == AS && word(self.at(at)) == word(self.at(place))
            })
    }

    pub fn renamed(mut self, places: &[usize], name: &str) -> Self {
        places
            .iter()
            .for_each(|&at| self.tokens[at].token = Token::make_word(name, Some('"')));
        self.renamed.extend(places);
        self
    }
}

fn word(token: &Token) -> Option<&str> {
    if let Token::Word(word) = token {
        Some(&word.value)
    } else {
        None
    }
}

fn keyword(token: &Token) -> Keyword {
    if let Token::Word(word) = token {
        word.keyword
    } else {
        Keyword::NoKeyword
    }
}

fn bound(name: &str, params: &HashMap<String, Vec<Token>>) -> Result<Vec<Token>, Diagnostic> {
    if name.is_empty() {
        let spliced = Diagnostic::new("`${...}` is not substituted in SQL");
        return Err(spliced.help("write $name, which binds the parameter as a value"));
    }
    let unknown = || {
        Diagnostic::unknown(
            "parameter",
            name,
            itertools::sorted(params.keys().map(String::as_str)),
        )
    };
    params.get(name).cloned().ok_or_else(unknown)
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
