//! A user's SQL. It stays in the database's own language, and is read only for its `$parameters` and
//! `$columns`, which are bound as values.

use std::iter::repeat;

use anabranch_core::columns::column;
use anabranch_core::names::resolve;
use anabranch_core::{Error, Result};
use anabranch_formats::values::parse_literal;
use anabranch_pipeline::{ColumnType, Diagnostic, Parameters};
use arrow::array::{ArrayRef, RecordBatch, UInt32Array};
use arrow::compute::take;
use datafusion::sql::sqlparser::dialect::Dialect as Grammar;
use datafusion::sql::sqlparser::keywords::Keyword;
use datafusion::sql::sqlparser::tokenizer::{Location, Token, TokenWithSpan, Tokenizer};
use itertools::Itertools;
use serde::{Deserialize, Serialize};

use crate::constants::{self, Constant};
use crate::dialect::{Dialect, Statement};
use crate::table_name::TableName;

/// Part of a stored format.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct BoundSql {
    /// Each parameter, and the text before it.
    parts: Vec<(String, Bound)>,
    end: String,
    /// The values of the parameters that the pipeline declares, which tell one source from another.
    #[serde(skip)]
    pub arguments: Vec<Option<String>>,
}

#[derive(Clone, Serialize, Deserialize)]
enum Bound {
    Value {
        text: Option<String>,
        column_type: String,
    },
    /// From `identifier($name)`.
    Name(TableName),
    /// The value that each row has in this column.
    Column(String),
}

impl Bound {
    fn value(text: Option<String>, column_type: ColumnType) -> Result<Self, Diagnostic> {
        parse_literal(text.as_deref(), column_type)?;
        Ok(Self::Value {
            text,
            column_type: column_type.to_string(),
        })
    }

    /// What stands for the parameter `name`, alone or in a `call`.
    fn parameter(
        parameters: &Parameters,
        name: &str,
        call: Option<Call>,
    ) -> Result<Vec<Self>, Diagnostic> {
        match call {
            None => {
                let parameter = parameters.get(name)?;
                let value = Self::value(parameter.text.clone(), parameter.column_type)?;
                Ok(vec![value])
            }
            Some(Call::Identifier) => {
                let table = TableName::parse(&parameters.text_of(name)?)?;
                Ok(vec![Self::Name(table)])
            }
            Some(Call::InQuotes) => Self::values(constants::in_quotes(parameters, name)?),
            Some(Call::Constants) => Self::values(constants::of(parameters, name)?),
        }
    }

    fn values(constants: Vec<Constant>) -> Result<Vec<Self>, Diagnostic> {
        let values = constants.into_iter();
        values
            .map(|constant| Self::value(constant.text, constant.column_type))
            .collect()
    }
}

/// A function around a parameter, which says how to read its text.
#[derive(Clone, Copy)]
enum Call {
    Identifier,
    Constants,
    InQuotes,
}

impl Call {
    /// The call that `tokens` are, if they are one with a single argument.
    fn of(tokens: &[TokenWithSpan]) -> Option<Self> {
        let [function, open, _, close] = tokens else {
            return None;
        };
        [Self::Identifier, Self::Constants, Self::InQuotes]
            .into_iter()
            .find(|call| function.to_string().eq_ignore_ascii_case(call.name()))
            .filter(|_| open.token == Token::LParen && close.token == Token::RParen)
    }

    fn name(self) -> &'static str {
        match self {
            Self::Identifier => "identifier",
            Self::Constants => "constants",
            Self::InQuotes => "in_quotes",
        }
    }
}

/// What `$name` can stand for.
#[derive(Clone, Copy)]
pub(crate) struct Bindable<'a> {
    pub parameters: &'a Parameters,
    /// The columns of the rows for which the statement runs.
    pub columns: &'a [&'a str],
}

impl<'a> From<&'a Parameters> for Bindable<'a> {
    fn from(parameters: &'a Parameters) -> Self {
        Self {
            parameters,
            columns: &[],
        }
    }
}

impl Bindable<'_> {
    /// The column that `$name` means, unless it means a parameter.
    fn column(&self, name: &str) -> Result<Option<String>, Diagnostic> {
        let is_parameter = self.parameters.iter().any(|(known, _)| known == name);
        match resolve(name, self.columns.iter().copied()) {
            Ok(column) if is_parameter && column == name => Err(Diagnostic::new(format!(
                "`${name}` is both a column and a parameter"
            ))
            .help("rename one of them")),
            _ if is_parameter || self.columns.is_empty() => Ok(None),
            column => column.map(|column| Some(column.to_owned())),
        }
    }
}

/// The position in `sql` of a token's `location`.
pub(crate) fn offset_of(sql: &str, location: Location) -> usize {
    let lines = sql.split_inclusive('\n');
    let before = lines.take((location.line as usize).saturating_sub(1));
    let start: usize = before.map(str::len).sum();
    sql[start..]
        .char_indices()
        .nth((location.column as usize).saturating_sub(1))
        .map_or(sql.len(), |(at, _)| start + at)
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
        bindable: Bindable<'_>,
    ) -> Result<Self, Diagnostic> {
        let parameters = bindable.parameters;
        let offset = |location| offset_of(sql, location);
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
            let around = at
                .checked_sub(2)
                .and_then(|first| tokens.get(first..at + 2));
            let call = around.and_then(Call::of);
            let values = match (bindable.column(name)?, call) {
                (Some(_), Some(call)) => {
                    return Err(Diagnostic::new(format!(
                        "`{name}` is a column, and `{}` takes a parameter",
                        call.name()
                    )));
                }
                (Some(column), None) => vec![Bound::Column(column)],
                (None, call) => {
                    let parameter = parameters.get(name)?;
                    arguments.extend(parameter.span.map(|_| parameter.text.clone()));
                    Bound::parameter(parameters, name, call)?
                }
            };
            let written = call.and(around).unwrap_or(std::slice::from_ref(token));
            let before = sql.get(done..offset(written[0].span.start));
            let texts = [before.unwrap_or_default()].into_iter().chain(repeat(", "));
            parts.extend(texts.map(str::to_owned).zip(values));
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

    /// SQL that is sent as it is.
    pub fn unbound(sql: String) -> Self {
        Self {
            parts: Vec::new(),
            end: sql,
            arguments: Vec::new(),
        }
    }

    /// The columns that it binds, each once.
    pub fn columns(&self) -> Vec<String> {
        let bound = self.parts.iter().filter_map(|(_, bound)| match bound {
            Bound::Column(name) => Some(name.clone()),
            _ => None,
        });
        bound.unique().collect()
    }

    /// The statement for one kind of database. It runs once for each of `rows`, or else just once.
    pub fn statement(
        &self,
        dialect: &dyn Dialect,
        rows: Option<&RecordBatch>,
    ) -> Result<Statement> {
        let mut statement = Statement::default();
        for (before, bound) in &self.parts {
            let mark = match bound {
                Bound::Value { text, column_type } => {
                    let times = rows.map_or(1, RecordBatch::num_rows);
                    statement.bind(dialect, repeated(text.as_deref(), column_type, times)?)
                }
                Bound::Name(name) if name.schema.is_empty() => dialect.quote(&name.name),
                Bound::Name(name) => dialect.table(name),
                Bound::Column(name) => {
                    let rows = rows.ok_or_else(|| Error::Bug(format!("no row gives `{name}`")))?;
                    statement.bind(dialect, column(rows, name)?.clone())
                }
            };
            statement.text += &format!("{before}{mark}");
        }
        statement.text += &self.end;
        Ok(statement)
    }
}

/// A parameter's value, so many `times`.
fn repeated(text: Option<&str>, column_type: &str, times: usize) -> Result<ArrayRef> {
    let unknown = |_| Error::Bug(format!("`{column_type}` is no type"));
    let value = parse_literal(text, column_type.parse().map_err(unknown)?)?;
    Ok(take(&value, &UInt32Array::from(vec![0; times]), None)?)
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

/// In MySQL, `$name` is a word like any other.
fn parameter_name(token: &TokenWithSpan) -> Option<&str> {
    match &token.token {
        Token::Placeholder(text) => text.strip_prefix('$'),
        Token::Word(word) if word.quote_style.is_none() => word.value.strip_prefix('$'),
        _ => None,
    }
}
