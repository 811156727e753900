//! The keys of a database's `write`, and which of them go together.

use anabranch_engine::plan::{Edge, StepPlanner};
use anabranch_pipeline::{Diagnostic, Map, Name, PathTemplate, Span, Spanned, Sql};
use anabranch_sql::Expression;
use anabranch_verbs::tabular::history::{History, HistoryOptions};
use anabranch_verbs::tabular::{NewColumns, deletes_missing};
use itertools::Itertools;
use schemars::JsonSchema;
use serde::Deserialize;

use crate::target::Mode;

/// Writes to a database's table in one transaction, and creates it if need be.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct WriteDatabase {
    /// A postgres://, mysql://, sqlite: or odbc: URL, or one of the project's connections. With `${partition}`, each partition has a
    /// database of its own.
    pub(super) database: anabranch_pipeline::Connection<Spanned<PathTemplate>>,
    /// `name` or `schema.name`. With `${partition}`, each partition has a table of its own.
    pub(super) table: Option<Spanned<PathTemplate>>,
    /// In place of `table`: SQL that runs for each row, into which `$name` binds a column or a parameter.
    pub(super) statement: Option<Spanned<Sql>>,
    /// For each of the table's columns, an expression. Default: the input's columns, by their names.
    pub(super) values: Option<Spanned<Map<Sql>>>,
    mode: Option<Spanned<Mode>>,
    /// For `upsert`, `update` and `history`: the columns that identify a row.
    key: Option<Spanned<Vec<Name>>>,
    /// With `key`: an input row for which this is true deletes the table's row of its key, or closes its version.
    delete_when: Option<Spanned<Sql>>,
    /// For `upsert` and `history`: whether the input is complete, so that the table's other keys are deleted or closed.
    delete_missing: Option<Spanned<bool>>,
    /// For `upsert`: the columns that only a new row gets.
    insert_only: Option<Spanned<Vec<Name>>>,
    missing: Option<Spanned<Missing>>,
    /// For `history`: the columns in which a change opens a version. The others are updated in place. Default: all.
    track: Option<Spanned<Vec<Name>>>,
    /// For `history`: when a row's change took effect. Default: `run_start`.
    at: Option<Spanned<Sql>>,
    /// For `history`: a column that numbers the versions.
    surrogate_key: Option<Name>,
    /// For `history`: another name for the column `valid_from`.
    valid_from: Option<Name>,
    /// For `history`: another name for the column `valid_to`.
    valid_to: Option<Name>,
    new_columns: Option<Spanned<NewColumns>>,
    /// Whether a column takes a wider type where a value needs that.
    widen: Option<Spanned<bool>>,
    /// Statements that run before the rows are written, in the same transaction.
    #[serde(default)]
    pub(super) before: Vec<Spanned<Sql>>,
    /// Statements that run after the rows are written, in the same transaction.
    #[serde(default)]
    pub(super) after: Vec<Spanned<Sql>>,
    on_error: Option<Spanned<OnError>>,
    /// With `on_error: reject`, how many rows may be rejected. Default: any number.
    pub(super) max_errors: Option<Spanned<u64>>,
    /// Whether the rows that reach this sink are published even if the run fails, as for rejects
    /// and logs.
    #[serde(default)]
    pub(super) keep_on_failure: bool,
}

/// For `update`: what a key does that the table lacks.
#[derive(Clone, Copy, PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
#[schemars(rename = "MissingKey")]
enum Missing {
    /// Fails the run, which is the default.
    Fail,
    /// Nothing.
    Ignore,
}

/// What a row does that the database refuses.
#[derive(Clone, Copy, PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
#[schemars(rename = "OnRefusal")]
enum OnError {
    /// Fails the run, which is the default.
    Fail,
    /// Goes to `step.rejected`, with the reason in `error`.
    Reject,
}

/// What the options say of the input's columns, whatever the table.
pub(super) struct Changes {
    pub keys: Vec<String>,
    pub deletes: Option<Expression>,
    pub deletes_missing: bool,
    pub insert_only: Vec<String>,
    pub history: Option<History>,
}

fn place<T>(option: &Option<Spanned<T>>) -> Option<Span> {
    option.as_ref().map(|option| option.span)
}

impl WriteDatabase {
    pub(super) fn mode(&self) -> Mode {
        self.mode.map_or(Mode::Append, |mode| mode.value)
    }

    pub(super) fn ignores_missing(&self) -> bool {
        self.missing.is_some_and(|it| it.value == Missing::Ignore)
    }

    pub(super) fn adds_columns(&self) -> bool {
        self.new_columns
            .is_some_and(|it| it.value == NewColumns::Add)
    }

    pub(super) fn widens(&self) -> bool {
        self.widen.is_some_and(|widen| widen.value)
    }

    pub(super) fn rejects(&self) -> bool {
        self.on_error.is_some_and(|it| it.value == OnError::Reject)
    }

    pub(super) fn is_per_partition(&self) -> bool {
        self.database.is_per_partition()
            || self.table.as_ref().is_some_and(|it| it.is_per_partition())
    }

    /// The place of `table` or `statement`.
    pub(super) fn target_span(&self) -> Span {
        place(&self.table)
            .or(place(&self.statement))
            .unwrap_or(self.database.span)
    }

    fn history(&self) -> HistoryOptions<'_> {
        HistoryOptions {
            track: &self.track,
            at: &self.at,
            surrogate_key: &self.surrogate_key,
            valid_from: &self.valid_from,
            valid_to: &self.valid_to,
        }
    }

    /// Refuses the options that do not go together.
    pub(super) fn check(&self, step: &mut StepPlanner<'_, '_>) -> Result<(), Diagnostic> {
        let has_table = self.table.is_some();
        if has_table == self.statement.is_some() {
            return Err(Diagnostic::new(
                "`database` goes with either `table` or `statement`",
            ));
        }
        let mode = if has_table { self.mode() } else { Mode::Append };
        let can_delete_missing = matches!(mode, Mode::Upsert | Mode::History);
        let options = [
            ("mode", place(&self.mode), has_table),
            ("values", place(&self.values), has_table),
            ("new_columns", place(&self.new_columns), has_table),
            ("widen", place(&self.widen), has_table),
            ("key", place(&self.key), mode.has_key()),
            ("delete_when", place(&self.delete_when), mode.has_key()),
            (
                "delete_missing",
                place(&self.delete_missing),
                can_delete_missing,
            ),
            (
                "insert_only",
                place(&self.insert_only),
                mode == Mode::Upsert,
            ),
            ("missing", place(&self.missing), mode == Mode::Update),
        ];
        let subject = match has_table {
            true => format!("the mode `{mode}`"),
            false => "a `statement`".to_owned(),
        };
        step.refuse_options(&subject, &options);
        step.refuse_options(&subject, &self.history().places(mode == Mode::History));
        let max_errors = ("max_errors", place(&self.max_errors), self.rejects());
        step.refuse_options("`on_error: fail`", &[max_errors]);
        let on_error = (
            "on_error",
            place(&self.on_error),
            !self.rejects() || !self.is_per_partition(),
        );
        step.refuse_options("a target with `${partition}`", &[on_error]);
        if !self.is_per_partition() && (self.rejects() || !has_table) {
            step.refuse_copies(
                "the database takes its rows one after another",
                "leave out `copies`",
            )?;
        }
        Ok(())
    }

    pub(super) fn changes(
        &self,
        step: &mut StepPlanner<'_, '_>,
        input: &Edge,
    ) -> Result<Changes, Diagnostic> {
        let mode = self.mode();
        let keys = self
            .key
            .iter()
            .flat_map(|key| key.iter())
            .map(|key| input.resolve(key));
        let keys: Vec<_> = keys.process_results(|keys| keys.unique().collect())?;
        if mode.has_key() && keys.is_empty() {
            return Err(Diagnostic::new(format!("`{mode}` needs `key`")));
        }
        let history = (mode == Mode::History).then(|| self.history().resolve(step, input, &keys));
        Ok(Changes {
            history: history.transpose()?,
            deletes: self
                .delete_when
                .as_ref()
                .map(|sql| step.predicate(sql, &input.scope())),
            deletes_missing: deletes_missing(step, self.delete_missing, self.keep_on_failure)?,
            insert_only: step.columns(self.insert_only.as_ref().map_or(&[], |names| names), input),
            keys,
        })
    }
}
