//! From text to a syntax tree.

mod dialect;
mod tokens;

use anabranch_core::Result;
use datafusion::error::DataFusionError;
use datafusion::sql::sqlparser::parser::{Parser, ParserError};
use datafusion::sql::sqlparser::tokenizer::Token;

use dialect::OurDialect;
pub(crate) use dialect::POWER;
pub(crate) use tokens::Params;

/// How deep brackets may nest.
const MAX_DEPTH: usize = 100;

/// Parses all of `text`, with each parameter's value in its place.
pub(crate) fn parse<T>(
    text: &str,
    params: &Params,
    rule: impl Fn(&mut Parser<'_>) -> Result<T, ParserError>,
) -> Result<T> {
    let mut parser = Parser::new(&OurDialect)
        .with_recursion_limit(MAX_DEPTH)
        .with_tokens_with_locations(tokens::prepared(text, params)?);
    let parsed = rule(&mut parser).and_then(|parsed| {
        parser.expect_token(&Token::EOF)?;
        Ok(parsed)
    });
    Ok(parsed.map_err(DataFusionError::from)?)
}
