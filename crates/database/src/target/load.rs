//! What a sink does to its table, the checks of its staged rows, and the tables and columns that it
//! adds.

use anabranch_core::columns::abbreviate;
use anabranch_core::types::TEXT;
use anabranch_core::{Error, Result};
use anabranch_pipeline::Diagnostic;
use anabranch_verbs::tabular::repeated_key;
use itertools::Itertools;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::fill::key_values;
use super::state::{Kind, State};
use crate::column::Column;
use crate::connection::{Connection, Dialect, Staging, single};
use crate::table_name::TableName;

/// The staging table's column for `delete_when`.
pub(crate) const DELETES: &str = "anabranch_deletes";

/// What becomes of the table's rows.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
#[schemars(rename = "DatabaseMode")]
pub(crate) enum Mode {
    /// The old rows all stay.
    #[default]
    Append,
    /// The old rows all go.
    Overwrite,
    /// The rows whose `key` is in the input take the input's values.
    Upsert,
    /// As `Upsert`, but no row is added.
    Update,
}

impl Mode {
    pub fn has_key(self) -> bool {
        matches!(self, Self::Upsert | Self::Update)
    }
}

/// What an upsert or an update leaves undone. Part of a stored format.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(crate) struct Exceptions {
    /// The columns that only a new row gets.
    pub insert_only: Vec<String>,
    /// Whether an update passes over a key that the table lacks.
    pub ignores_missing: bool,
}

/// Part of a stored format.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Load {
    pub table: TableName,
    /// The target's index in the plan.
    pub number: usize,
    pub mode: Mode,
    /// Whether the table was missing when the run was planned.
    pub is_new: bool,
    /// The columns that the input fills.
    pub columns: Vec<Column>,
    /// The filled columns that the table lacked.
    pub added: Vec<String>,
    pub keys: Vec<String>,
    pub flag: Option<Column>,
    pub exceptions: Exceptions,
    /// Whether several connections send its rows.
    pub is_parallel: bool,
}

/// What a load must add to the database. A stored format.
#[derive(Default, PartialEq, Serialize, Deserialize)]
pub(super) struct Additions {
    table: bool,
    columns: Vec<String>,
}

impl Load {
    pub fn sent_columns(&self) -> Vec<Column> {
        self.columns.iter().chain(&self.flag).cloned().collect()
    }

    /// Whether its rows can go to the table as they are sent.
    pub(super) fn is_plain(&self) -> bool {
        let is_as_sent = self.columns.iter().all(|column| column.parsed_as.is_none());
        // Adding a column keeps readers out until the commit.
        !self.mode.has_key()
            && !self.is_parallel
            && is_as_sent
            && (self.is_new || self.added.is_empty())
    }

    /// `room` is what the connection's `enter` has returned.
    pub(super) fn staging(&self, attempt: &str, room: Option<&str>) -> TableName {
        TableName {
            schema: room.unwrap_or(&self.table.schema).to_owned(),
            name: format!("anabranch_{attempt}_{}", self.number),
        }
    }

    pub(super) fn create_staging(
        &self,
        connection: &mut dyn Connection,
        staging: &TableName,
        is_durable: bool,
    ) -> Result<()> {
        let staged = |column: Column| {
            if column.parsed_as.is_some() {
                connection.new_column(&column.name, &TEXT, false)
            } else {
                column
            }
        };
        let columns = self.sent_columns().into_iter().map(staged).collect_vec();
        connection.create_staging(&Staging {
            table: staging,
            target: &self.table,
            columns: &columns,
            keys: &self.keys,
            is_durable,
        })
    }

    /// Refuses staged rows that are wrong in themselves.
    pub(super) fn check(&self, connection: &mut dyn Connection, staging: &TableName) -> Result<()> {
        let from = format!("FROM {} AS new_row", connection.table(staging));
        for column in self
            .columns
            .iter()
            .filter(|column| column.parsed_as.is_some())
        {
            let text = format!("new_row.{}", connection.quote(&column.name));
            let value = staged_value(connection, column);
            let changes = connection
                .would_change(column, &text, &value)
                .unwrap_or("1 = 0".to_owned());
            let sql =
                format!("SELECT min(CASE WHEN {changes} THEN {text} END), count({value}) {from}");
            let found = connection.query(&sql, &[]).map_err(|error| {
                prefixed(error, &format!("`{}` is {}", column.name, column.declared))
            })?;
            if let Some(changed) = single(found).filter(|changed| !changed.is_empty()) {
                return Err(column.refusal(&format!("`{}`", abbreviate(&changed))));
            }
        }
        let keys = key_values(self, connection, |key| staged_value(connection, key));
        if keys.is_empty() {
            return Ok(());
        }
        let keys = keys.join(", ");
        self.refuse_key(
            connection,
            &format!("{from} GROUP BY {keys} HAVING count(*) > 1 ORDER BY {keys}"),
            repeated_key(),
        )
    }

    /// Fails with `refusal` and the first key, if `from` selects any staged row.
    pub(super) fn refuse_key(
        &self,
        connection: &mut dyn Connection,
        from: &str,
        refusal: Diagnostic,
    ) -> Result<()> {
        let shown = self
            .key_columns()
            .map(|key| connection.printed(&staged_value(connection, key)))
            .join(", ");
        let Some(values) = connection
            .query(&format!("SELECT {shown} {from} LIMIT 1"), &[])?
            .pop()
        else {
            return Ok(());
        };
        let key = self
            .key_columns()
            .zip(values)
            .map(|(key, value)| format!("{} = {}", key.name, abbreviate(&value)))
            .join(", ");
        Err(Diagnostic {
            message: format!("{}: {key}", refusal.message),
            ..refusal
        }
        .into())
    }

    pub(super) fn key_columns(&self) -> impl Iterator<Item = &Column> {
        self.keys
            .iter()
            .filter_map(|key| self.columns.iter().find(|column| column.name == *key))
    }

    /// Fails if the table has come or gone since the plan was made, since what it remembers was not
    /// heeded then.
    pub(super) fn check_is_as_planned(&self, connection: &mut dyn Connection) -> Result<()> {
        let is_as_planned = connection.locate(&self.table)?.1 != self.is_new;
        if is_as_planned {
            Ok(())
        } else {
            Err(Error::conflict(format!(
                "another writer has made or dropped `{}`",
                self.table
            )))
        }
    }

    pub(super) fn additions(&self, connection: &mut dyn Connection) -> Result<Additions> {
        if !connection.locate(&self.table)?.1 {
            return Ok(Additions {
                table: true,
                columns: Vec::new(),
            });
        }
        let present = if self.added.is_empty() {
            Vec::new()
        } else {
            connection.columns_of(&self.table)?
        };
        let missing = self
            .added
            .iter()
            .filter(|name| present.iter().all(|column| column.name != **name));
        Ok(Additions {
            table: false,
            columns: missing.cloned().collect(),
        })
    }

    pub(super) fn define(
        &self,
        connection: &mut dyn Connection,
        additions: &Additions,
    ) -> Result<()> {
        let table = connection.table(&self.table);
        if additions.table {
            // What is noted is about a table that has been dropped.
            [Kind::Landed, Kind::Cursor, Kind::HadRows]
                .into_iter()
                .try_for_each(|kind| State::of(connection, &self.table).delete_all(kind))?;
            let key = self.keys.iter().map(|key| connection.quote(key)).join(", ");
            let key = match key.is_empty() {
                true => connection.required_key()?.map(str::to_owned),
                false => Some(format!("PRIMARY KEY ({key})")),
            };
            let definition = std::iter::once(connection.definitions(&self.columns))
                .chain(key)
                .join(", ");
            connection.execute(&format!("CREATE TABLE {table} ({definition})"))?;
        }
        self.columns
            .iter()
            .filter(|column| additions.columns.contains(&column.name))
            .try_for_each(|column| {
                connection.execute(&format!(
                    "ALTER TABLE {table} ADD COLUMN {}",
                    connection.definitions(std::slice::from_ref(column))
                ))
            })
    }

    /// Takes back what [`Self::define`] has added, as far as it is there and nobody has filled it.
    pub(super) fn undefine(
        &self,
        connection: &mut dyn Connection,
        additions: &Additions,
    ) -> Result<()> {
        let table = connection.table(&self.table);
        let missing = self.additions(connection)?;
        let is_empty = |connection: &mut dyn Connection, test: &str| {
            connection
                .query(&format!("SELECT 1 FROM {table} WHERE {test} LIMIT 1"), &[])
                .map(|rows| rows.is_empty())
        };
        if missing.table {
            return Ok(());
        }
        if additions.table && is_empty(connection, "1 = 1")? {
            connection.execute(&format!("DROP TABLE {table}"))?;
        }
        for name in additions
            .columns
            .iter()
            .filter(|name| !missing.columns.contains(name))
        {
            let name = connection.quote(name);
            if is_empty(connection, &format!("{name} IS NOT NULL"))? {
                connection.execute(&format!("ALTER TABLE {table} DROP COLUMN {name}"))?;
            }
        }
        Ok(())
    }
}

/// A column's value in the staging table, which is called `new_row`.
pub(super) fn staged_value(dialect: &dyn Dialect, column: &Column) -> String {
    let value = format!("new_row.{}", dialect.quote(&column.name));
    column
        .parsed_as
        .as_ref()
        .map_or(value.clone(), |kind| format!("CAST({value} AS {kind})"))
}

/// Says what a database's refusal is about.
pub(super) fn prefixed(error: Error, subject: &str) -> Error {
    match error {
        Error::User(refusal) => Diagnostic {
            message: format!("{subject}: {}", refusal.message),
            ..refusal
        }
        .into(),
        other => other,
    }
}
