//! A user's statements: cut apart, checked, and run.

use anabranch_core::Result;
use anabranch_pipeline::{Diagnostic, Parameters, Span, Spanned, Sql};
use datafusion::sql::sqlparser::keywords::Keyword;
use datafusion::sql::sqlparser::tokenizer::{Token, TokenWithSpan};
use itertools::Itertools;

use crate::batches::Batches;
use crate::bound_sql::{Bindable, BoundSql, keyword, spliced, tokens_of};
use crate::connection::Connection;
use crate::login::Login;
use crate::splicing::splice;

const TRANSACTION_WORDS: [&str; 5] = ["ABORT", "BEGIN", "COMMIT", "END", "START"];
/// The body of one of these may have statements of its own.
const ROUTINES: [Keyword; 4] = [
    Keyword::EVENT,
    Keyword::FUNCTION,
    Keyword::PROCEDURE,
    Keyword::TRIGGER,
];

pub(crate) struct UserStatement {
    pub sql: BoundSql,
    pub span: Span,
    /// Its text in capitals, without comments and space.
    pub words: Vec<String>,
}

/// How a user's statements are sent.
#[derive(Clone, Copy, PartialEq)]
pub enum Sending {
    /// Together, in one transaction.
    InTransaction,
    /// Each commits on its own.
    OneByOne,
    /// Each text is one block of the database's own language, such as `begin ... end;`.
    AsBlocks,
}

/// Each of `texts` has one statement or several.
pub(crate) fn parse(
    login: &dyn Login,
    texts: &[Spanned<Sql>],
    bindable: Bindable<'_>,
    sending: Sending,
) -> Result<Vec<UserStatement>, Diagnostic> {
    let mut statements = Vec::new();
    for text in texts {
        let placed = |error: Diagnostic| error.at(text.span);
        let sql = splice(&text.0, &*login.grammar(), bindable.parameters).map_err(placed)?;
        if sending == Sending::AsBlocks {
            statements.push(UserStatement {
                words: sql.split_whitespace().map(str::to_uppercase).collect(),
                sql: BoundSql::unbound(sql),
                span: text.span,
            });
            continue;
        }
        let tokens = tokens_of(&sql, &*login.grammar()).map_err(placed)?;
        for tokens in split(&tokens) {
            let words = tokens
                .iter()
                .map(|it| it.to_string().to_uppercase())
                .collect_vec();
            if sending == Sending::OneByOne && words == ["COMMIT"] {
                continue;
            }
            check(tokens, &words, bindable.parameters).map_err(placed)?;
            let sql = BoundSql::new(&sql, tokens[0].span.start, tokens, bindable);
            statements.push(UserStatement {
                sql: sql.map_err(placed)?,
                span: text.span,
                words,
            });
        }
    }
    Ok(statements)
}

/// As [`parse`], for statements that must be part of a load's transaction.
pub(crate) fn parse_for_load(
    login: &dyn Login,
    texts: &[Spanned<Sql>],
    bindable: Bindable<'_>,
) -> Result<Vec<BoundSql>, Diagnostic> {
    let checked = parse(login, texts, bindable, Sending::InTransaction)?
        .into_iter()
        .map(|statement| {
            if !login.stands_alone(&statement.words) {
                return Ok(statement.sql);
            }
            let refusal = Diagnostic::new(format!(
                "this database cannot run this `{}` inside the load's transaction",
                statement.words[0]
            ));
            Err(refusal
                .at(statement.span)
                .help("run it in a workflow, as a `sql` task of its own"))
        });
    checked.collect()
}

/// Runs a statement that binds no column.
pub(crate) fn run(connection: &mut dyn Connection, sql: &BoundSql) -> Result<()> {
    let statement = sql.statement(connection, None)?;
    if statement.values.is_empty() {
        return connection.execute(&statement.text);
    }
    connection.fetch(
        &statement,
        &mut Batches::new(&[], usize::MAX, &mut |_| Ok(())),
    )
}

/// The tokens of each statement.
fn split(mut tokens: &[TokenWithSpan]) -> Vec<&[TokenWithSpan]> {
    let mut statements = Vec::new();
    while !tokens.is_empty() {
        let is_routine = keyword(&tokens[0]) == Keyword::CREATE
            && tokens
                .iter()
                .take_while(|it| it.token != Token::LParen)
                .any(|it| ROUTINES.contains(&keyword(it)));
        let mut depth = 0;
        let end = (0..tokens.len()).find(|&at| {
            let follows_end = at > 0 && keyword(&tokens[at - 1]) == Keyword::END;
            let word = tokens[at].to_string().to_uppercase();
            depth += match word.as_str() {
                "(" => 1,
                ")" => -1,
                _ if !is_routine => 0,
                "BEGIN" | "CASE" if !follows_end => 1,
                "END" => -1,
                // What these end was not counted where it began.
                "IF" | "LOOP" | "REPEAT" | "WHILE" if follows_end => 1,
                _ => 0,
            };
            word == ";" && depth <= 0
        });
        let end = end.unwrap_or(tokens.len());
        statements.extend((end > 0).then_some(&tokens[..end]));
        tokens = tokens.get(end + 1..).unwrap_or_default();
    }
    statements
}

fn check(
    tokens: &[TokenWithSpan],
    words: &[String],
    parameters: &Parameters,
) -> Result<(), Diagnostic> {
    let ends_all = words[0] == "ROLLBACK" && !words.iter().any(|word| word == "TO");
    if TRANSACTION_WORDS.contains(&words[0].as_str()) || ends_all {
        let own = Diagnostic::new(format!("a statement cannot be `{}`", words[0]));
        return Err(own.help("these statements are part of one transaction already"));
    }
    let quoted = tokens
        .iter()
        .map(ToString::to_string)
        .filter(|it| it.contains("${"));
    for text in quoted {
        let mut names = parameters.iter().map(|(name, _)| name);
        if let Some(name) = names.find(|name| text.contains(&format!("${{{name}}}"))) {
            return Err(spliced(format!(
                "inside quotes, the parameter `{name}` is not substituted"
            )));
        }
    }
    Ok(())
}
