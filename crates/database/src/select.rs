//! A user's query, which is read for its parameters and its order.

use anabranch_core::Result;
use anabranch_pipeline::Diagnostic;
use arrow::array::RecordBatch;
use datafusion::sql::sqlparser::dialect::Dialect as Grammar;
use datafusion::sql::sqlparser::keywords::Keyword;
use datafusion::sql::sqlparser::tokenizer::{Location, Token};
use itertools::Itertools;

use crate::bound_sql::{Bindable, BoundSql, keyword, tokens_of};
use crate::dialect::{Dialect, Statement};
use crate::splicing::splice;

/// `OFFSET` may be a column's name. Where it is not, it comes with one of these.
const LIMITS: [Keyword; 4] = [Keyword::LIMIT, Keyword::FETCH, Keyword::ROW, Keyword::ROWS];

pub(crate) struct Query {
    pub sql: BoundSql,
    pub is_ordered: bool,
    is_limited: bool,
    starts_with_ctes: bool,
    /// The words that stand before a parenthesis, in lower case. The functions that it calls are
    /// among them.
    pub calls: Vec<String>,
}

impl Query {
    pub fn parse(
        sql: &str,
        grammar: &dyn Grammar,
        bindable: Bindable<'_>,
    ) -> Result<Self, Diagnostic> {
        let sql = &splice(sql, grammar, bindable.parameters)?;
        let mut tokens = tokens_of(sql, grammar)?;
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
        if !is_query || tokens.iter().any(|it| it.token == Token::SemiColon) {
            return Err(Diagnostic::new("`query` takes one SELECT statement"));
        }
        let mut depth = 0;
        let mut outermost = Vec::new();
        let mut is_field = false;
        for token in &tokens {
            depth +=
                i32::from(token.token == Token::LParen) - i32::from(token.token == Token::RParen);
            outermost.extend((depth == 0 && !is_field).then(|| keyword(token)));
            is_field = token.token == Token::Period;
        }
        let calls = tokens
            .iter()
            .tuple_windows()
            .filter_map(|(name, next)| match &name.token {
                Token::Word(word) if next.token == Token::LParen => Some(word.value.to_lowercase()),
                _ => None,
            });
        Ok(Self {
            calls: calls.collect(),
            starts_with_ctes: outermost.first() == Some(&Keyword::WITH),
            sql: BoundSql::new(sql, Location::new(1, 1), &tokens, bindable)?,
            is_ordered: outermost.contains(&Keyword::ORDER),
            is_limited: outermost
                .iter()
                .skip_while(|word| **word != Keyword::ORDER)
                .any(|word| LIMITS.contains(word)),
        })
    }

    /// The query as what follows `FROM`, for each of `rows` if it binds columns.
    pub fn as_table(&self, dialect: &dyn Dialect, rows: Option<&RecordBatch>) -> Result<Statement> {
        let Statement { text, values, .. } = self.sql.statement(dialect, rows)?;
        let after = if self.is_ordered && !self.is_limited {
            dialect.after_order()
        } else {
            ""
        };
        Ok(Statement {
            text: format!("({text} {after}) given"),
            values,
            bare: (self.is_ordered || self.starts_with_ctes).then_some(text),
        })
    }
}
