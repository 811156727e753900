//! The statements of a workflow's `sql` task, which land once.
//!
//! They run in one transaction, which also notes in `anabranch_state` how many of the task's
//! statements have landed. A statement that a database keeps out of transactions runs on its own, and is
//! noted after it. A process that dies between the two makes the next run repeat that one.

use std::path::Path;
use std::sync::Arc;

use anabranch_commit::LOCK_RETRY;
use anabranch_core::wording::counted;
use anabranch_core::{Error, Monitor, Result};
use anabranch_pipeline::{Diagnostic, Parameters, Span, Spanned, Sql};
use datafusion::sql::sqlparser::keywords::Keyword;
use datafusion::sql::sqlparser::tokenizer::{Token, TokenWithSpan};
use twox_hash::XxHash3_64;

use crate::batches::Batches;
use crate::bound_sql::{BoundSql, keyword, spliced, tokens_of};
use crate::connection::{Connection, Statement, atomically};
use crate::drivers;
use crate::login::Login;
use crate::table_name::TableName;
use crate::target::{Kind, State};

/// What the notes on tasks are filed under, in the place of a table.
const TASKS: &str = "(workflow tasks)";
/// The statements that change only their own session.
const SESSION_WORDS: [&str; 6] = ["ATTACH", "PRAGMA", "PREPARE", "RESET", "SET", "USE"];
const TRANSACTION_WORDS: [&str; 5] = ["ABORT", "BEGIN", "COMMIT", "END", "START"];
/// The body of one of these may have statements of its own.
const ROUTINES: [Keyword; 4] = [
    Keyword::EVENT,
    Keyword::FUNCTION,
    Keyword::PROCEDURE,
    Keyword::TRIGGER,
];

/// Statements for one database.
pub struct Script {
    login: Arc<dyn Login>,
    statements: Vec<Entry>,
}

struct Entry {
    sql: BoundSql,
    span: Span,
    /// Its text, without comments and space.
    words: String,
    is_in_transaction: bool,
}

impl Script {
    /// Each of `texts` has one statement or several. The files that `url` names are found from `folder`.
    pub fn parse(
        url: &Spanned<String>,
        folder: &Path,
        texts: &[Spanned<Sql>],
        parameters: &Parameters,
        wants_transaction: bool,
    ) -> Result<Self, Diagnostic> {
        let login = drivers::parse(url, folder).map_err(|error| error.at(url.span))?;
        let mut statements = Vec::new();
        for Spanned {
            value: Sql(text),
            span,
        } in texts
        {
            let placed = |error: Diagnostic| error.at(*span);
            let tokens = tokens_of(text, &*login.grammar()).map_err(placed)?;
            for tokens in split(&tokens) {
                let words: Vec<_> = tokens
                    .iter()
                    .map(|it| it.to_string().to_uppercase())
                    .collect();
                check(tokens, &words, parameters).map_err(placed)?;
                statements.push(Entry {
                    sql: BoundSql::new(text, tokens[0].span.start, tokens, parameters)
                        .map_err(placed)?,
                    span: *span,
                    words: words.join(" "),
                    is_in_transaction: wants_transaction && !login.stands_alone(&words),
                });
            }
        }
        if statements.is_empty() {
            return Err(Diagnostic::new("give at least one statement"));
        }
        Ok(Self { login, statements })
    }

    /// Whether no statement can run twice, wherever the process dies.
    pub fn lands_once(&self) -> bool {
        self.statements.iter().all(|it| it.is_in_transaction)
    }

    /// What says that so many statements have landed, and which those were.
    // A stored format.
    fn note(&self, count: usize) -> String {
        let texts = self
            .statements
            .iter()
            .take(count)
            .map(|it| it.words.as_str());
        format!(
            "{count} {:016x}",
            XxHash3_64::oneshot(texts.collect::<Vec<_>>().join(";").as_bytes())
        )
    }

    /// How many statements an earlier attempt has landed, by its `note`.
    fn landed(&self, note: &str) -> Result<usize, Diagnostic> {
        let count = note
            .split(' ')
            .next()
            .and_then(|count| count.parse().ok())
            .unwrap_or(0);
        if count <= self.statements.len() && self.note(count) == note {
            return Ok(count);
        }
        let ran = counted(count as u64, "statement");
        let changed = Diagnostic::new(format!(
            "an earlier attempt has run this task's first {ran}, and the file now has others"
        ));
        Err(changed
            .help("keep those as they were, or rename the task to run all of its statements"))
    }

    /// Runs those statements that no run of the task `id` has landed.
    pub fn run(&self, id: &str, monitor: &Monitor) -> Result<()> {
        let connection = &mut *self.login.connect(monitor.token())?;
        connection.create_database()?;
        connection.begin_session()?;
        let lock = XxHash3_64::oneshot(format!("{TASKS}/{id}").as_bytes());
        monitor.wait_for(LOCK_RETRY, || Ok(connection.try_lock(lock)?.then_some(())))?;
        let (tasks, _) = connection.locate(&TableName::plain(TASKS))?;
        let mut state = State::of(connection, &tasks);
        state.create()?;
        let note = state.get(Kind::Landed, id)?;
        let mut landed = note.map_or(Ok(0), |note| self.landed(&note))?;

        let (done, rest) = self.statements.split_at(landed);
        for statement in done.iter().filter(|_| !rest.is_empty()) {
            statement.restore_session(connection)?;
        }
        for group in rest.chunk_by(|one, next| one.is_in_transaction && next.is_in_transaction) {
            landed += group.len();
            let run_all = |connection: &mut dyn Connection| {
                group.iter().try_for_each(|it| it.run(connection))
            };
            if !group[0].is_in_transaction {
                monitor.proceed()?;
                run_all(connection)?;
            }
            atomically(connection, |connection| {
                if group[0].is_in_transaction {
                    run_all(connection)?;
                    monitor.proceed()?;
                }
                // A statement may have dropped the whole schema.
                let mut state = State::of(connection, &tasks);
                match state.is_there()? {
                    true => state.put(Kind::Landed, id, &self.note(landed)),
                    false => Ok(()),
                }
            })?;
        }
        Ok(())
    }
}

impl Entry {
    /// Gives a new connection what this statement gave that of an earlier attempt.
    fn restore_session(&self, connection: &mut dyn Connection) -> Result<()> {
        let words: Vec<_> = self.words.split(' ').take(4).collect();
        if words[0] == "CREATE"
            && words
                .iter()
                .any(|word| ["TEMP", "TEMPORARY"].contains(word))
        {
            let lost = Diagnostic::new(
                "this task cannot go on, because what this statement made has ended with its connection",
            );
            return Err(lost
                .at(self.span)
                .help("rename the task to run all of its statements again")
                .into());
        }
        match SESSION_WORDS.contains(&words[0]) {
            true => self.run(connection),
            false => Ok(()),
        }
    }

    fn run(&self, connection: &mut dyn Connection) -> Result<()> {
        let mut statement = Statement::default();
        statement.text = self.sql.text(connection, &mut statement);
        let done = match statement.values.is_empty() {
            true => connection.execute(&statement.text),
            false => connection.fetch(
                &statement,
                &mut Batches::new(&[], usize::MAX, &mut |_| Ok(())),
            ),
        };
        done.map_err(|error| match error {
            Error::User(refusal) => refusal.at(self.span).into(),
            other => other,
        })
    }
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
        return Err(own.help("the statements of a task are one transaction already"));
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
