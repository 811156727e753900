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
use twox_hash::XxHash3_64;

use crate::bound_sql::BoundSql;
use crate::connection::{Connection, atomically};
use crate::drivers;
use crate::login::Login;
use crate::statements::{self, Sending, UserStatement};
use crate::table_name::TableName;
use crate::target::{Kind, State};

/// What the notes on tasks are filed under, in the place of a table.
const TASKS: &str = "(workflow tasks)";
/// The statements that change only their own session.
const SESSION_WORDS: [&str; 6] = ["ATTACH", "PRAGMA", "PREPARE", "RESET", "SET", "USE"];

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
        sending: Sending,
    ) -> Result<Self, Diagnostic> {
        let login = drivers::parse(url, folder).map_err(|error| error.at(url.span))?;
        let entry = |statement: UserStatement| Entry {
            is_in_transaction: sending == Sending::InTransaction
                && !login.stands_alone(&statement.words),
            words: statement.words.join(" "),
            sql: statement.sql,
            span: statement.span,
        };
        let statements = statements::parse(&*login, texts, parameters.into(), sending)?;
        let statements: Vec<_> = statements.into_iter().map(entry).collect();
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
        statements::run(connection, &self.sql).map_err(|error| match error {
            Error::User(refusal) => refusal.at(self.span).into(),
            other => other,
        })
    }
}
