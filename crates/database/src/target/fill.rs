//! The statements that change a target's rows. A trigger, a rule, a policy or a view can keep a
//! statement from a row without any error, so each one's effect is counted.

use anabranch_core::Result;
use anabranch_core::wording::counted;
use anabranch_pipeline::Diagnostic;
use itertools::Itertools;

use super::load::{DELETES, Load, Mode, staged_value};
use crate::column::{Column, Origin, Quirk};
use crate::connection::{Connection, count};
use crate::table_name::TableName;

/// The refusal of a write that the database has carried out only in part.
fn held_back(cause: String) -> Diagnostic {
    Diagnostic::new(cause).help(
        "look for a trigger, a rule, a row-level security policy or a view's filter on the table",
    )
}

/// Fails if a statement that was given `rows` has `added` fewer.
pub(super) fn check_all_added(added: u64, rows: u64) -> Result<()> {
    if added >= rows {
        return Ok(());
    }
    Err(held_back(format!(
        "the table took only {added} of {}",
        counted(rows, "row")
    ))
    .into())
}

impl Load {
    /// Deletes the old rows of an overwrite. `TRUNCATE` would keep readers waiting, or show them no
    /// rows at all.
    pub(super) fn clear(&self, connection: &mut dyn Connection, together: &[&Self]) -> Result<()> {
        if self.mode != Mode::Overwrite {
            return Ok(());
        }
        let overwritten = together.iter().filter(|load| load.mode == Mode::Overwrite);
        let cleared: Vec<_> = overwritten
            .map(|load| connection.parts_of(&load.table))
            .flatten_ok()
            .try_collect()?;
        if let Some(other) = connection
            .dependants(&self.table)?
            .into_iter()
            .find(|table| !cleared.contains(table))
        {
            let harm = Diagnostic::new(format!(
                "a foreign key would delete or change the rows of `{other}` too"
            ));
            return Err(harm
                .help("use `mode: upsert`, or overwrite both tables in one pipeline")
                .into());
        }
        if connection.is_plain(&self.table)? {
            return connection.delete_all(&self.table).map(drop);
        }
        let from = format!("FROM {}", connection.table(&self.table));
        let before = count(connection, &from)?;
        // The count leaves out what a cascade has deleted first.
        if connection.delete_all(&self.table)? < before
            && let left @ 1.. = count(connection, &from)?
        {
            return Err(held_back(format!(
                "the table kept {left} of its {}",
                counted(before, "old row")
            ))
            .into());
        }
        Ok(())
    }

    /// Moves the staged rows to the table.
    pub(super) fn fill(&self, connection: &mut dyn Connection, staging: &TableName) -> Result<()> {
        if self.mode.has_key() {
            return Merge::new(self, connection, staging)?.run();
        }
        let from = format!("FROM {} AS new_row", connection.table(staging));
        let rows = count(connection, &from)?;
        self.insert(connection, &from, rows)?;
        if self.mode == Mode::Overwrite && !connection.is_plain(&self.table)? {
            // The next overwrite would not delete a row that the target does not show.
            let all = format!("FROM {}", connection.table(&self.table));
            return check_all_added(count(connection, &all)?, rows);
        }
        Ok(())
    }

    /// Adds the staged rows that `from` selects, which are so many `rows`.
    fn insert(&self, connection: &mut dyn Connection, from: &str, rows: u64) -> Result<()> {
        // MySQL asks for the required columns even if there is no row to insert.
        if rows == 0 {
            return Ok(());
        }
        let columns = self
            .columns
            .iter()
            .filter(|column| column.origin != Origin::Generated);
        let names = columns
            .clone()
            .map(|column| connection.quote(&column.name))
            .join(", ");
        let values = columns
            .map(|column| staged_value(connection, column))
            .join(", ");
        let table = connection.table(&self.table);
        let sql = format!(
            "INSERT INTO {table} ({names}){} SELECT {values} {from}",
            connection.after_columns()
        );
        check_all_added(connection.change(&self.table, &sql)?, rows)
    }
}

/// An upsert or an update. Its SQL calls the target `old_row`, and the staging table `new_row`.
struct Merge<'a> {
    load: &'a Load,
    connection: &'a mut dyn Connection,
    target: String,
    staging: String,
    /// True where the two rows have one key.
    same_key: String,
    /// True for the staged rows that delete nothing.
    is_kept: String,
}

/// The expressions by which keys are told apart, where `value` gives each column's own.
pub(super) fn key_values(
    load: &Load,
    connection: &dyn Connection,
    value: impl Fn(&Column) -> String,
) -> Vec<String> {
    let values = load.key_columns().flat_map(|key| {
        // MySQL compares the times on the clock, which repeat when daylight saving ends.
        let instant = matches!(key.quirk, Some(Quirk::LocalTime))
            .then(|| connection.selected(key, &value(key)));
        std::iter::once(value(key)).chain(instant)
    });
    values.collect()
}

fn old_value(connection: &dyn Connection, column: &Column) -> String {
    format!("old_row.{}", connection.quote(&column.name))
}

impl<'a> Merge<'a> {
    fn new(
        load: &'a Load,
        connection: &'a mut dyn Connection,
        staging: &TableName,
    ) -> Result<Self> {
        let staging =
            connection.with_stored_keys(&load.table, staging, &load.key_columns().collect_vec())?;
        let old = key_values(load, connection, |key| old_value(connection, key));
        let new = key_values(load, connection, |key| staged_value(connection, key));
        Ok(Self {
            load,
            target: connection.table(&load.table),
            staging: connection.table(&staging),
            same_key: old
                .iter()
                .zip(new)
                .map(|(old, new)| format!("{old} = {new}"))
                .join(" AND "),
            is_kept: if load.flag.is_some() {
                format!("NOT new_row.{DELETES}")
            } else {
                "1 = 1".to_owned()
            },
            connection,
        })
    }

    fn run(mut self) -> Result<()> {
        self.check_identities()?;
        if self.connection.refers_to_itself(&self.load.table)? {
            return self.run_on_tree();
        }
        // In this order, a value of a unique column is free before another row takes it.
        self.delete()?;
        let updated = self.update(&format!("{} AND {}", self.same_key, self.is_kept))?;
        let missing = self.count(&self.missing())?;
        let kept = self.count(&format!(
            "FROM {} AS new_row WHERE {}",
            self.staging, self.is_kept
        ))?;
        self.check_updated(updated, kept.saturating_sub(missing))?;
        self.add(missing)
    }

    /// In this order, a row is there before another refers to it, and until none does.
    fn run_on_tree(mut self) -> Result<()> {
        let missing = self.count(&self.missing())?;
        self.add(missing)?;
        let is_outdated = self.is_outdated();
        let outdated = self.count(&self.matched(&is_outdated))?;
        let updated = self.update(&format!("{} AND {is_outdated}", self.same_key))?;
        self.check_updated(updated, outdated)?;
        self.delete()
    }

    fn count(&mut self, from: &str) -> Result<u64> {
        count(self.connection, from)
    }

    /// Selects the staged rows whose key the table has, and that meet `condition`.
    fn matched(&self, condition: &str) -> String {
        let Self {
            target,
            staging,
            same_key,
            ..
        } = self;
        format!(
            "FROM {staging} AS new_row JOIN {target} AS old_row ON {same_key} WHERE {condition}"
        )
    }

    /// Selects the staged rows whose key the table lacks, and that delete nothing.
    fn missing(&self) -> String {
        let Self {
            target,
            staging,
            same_key,
            is_kept,
            ..
        } = self;
        let is_unmatched = self
            .load
            .key_columns()
            .map(|key| format!("{} IS NULL", old_value(self.connection, key)))
            .next();
        let condition = is_unmatched.iter().chain([is_kept]).join(" AND ");
        format!(
            "FROM {staging} AS new_row LEFT JOIN {target} AS old_row ON {same_key} WHERE {condition}"
        )
    }

    /// The columns of this `origin` in which a row that is there takes the staged value.
    fn changed_columns(&self, origin: Origin) -> impl Iterator<Item = &'a Column> + use<'a> {
        let Load {
            columns,
            keys,
            exceptions,
            ..
        } = self.load;
        let columns = columns.iter().filter(move |column| column.origin == origin);
        columns.filter(|column| {
            !keys.contains(&column.name) && !exceptions.insert_only.contains(&column.name)
        })
    }

    fn differs(&self, column: &Column) -> String {
        self.connection.differs(
            column,
            &old_value(self.connection, column),
            &staged_value(self.connection, column),
        )
    }

    /// True where an update would change the old row.
    fn is_outdated(&self) -> String {
        let differences = self
            .changed_columns(Origin::Given)
            .map(|column| self.differs(column));
        format!(
            "{} AND ({})",
            self.is_kept,
            differences
                .pad_using(1, |_| "1 = 0".to_owned())
                .join(" OR ")
        )
    }

    /// No statement can change an identity, so a row that is there must already have the staged
    /// one.
    fn check_identities(&mut self) -> Result<()> {
        self.changed_columns(Origin::Identity)
            .try_for_each(|column| {
                let from = self.matched(&format!("{} AND {}", self.is_kept, self.differs(column)));
                let refusal = Diagnostic::new(format!(
                    "`{}` is an identity, and the input would change a row's",
                    column.name
                ));
                self.load.refuse_key(
                    self.connection,
                    &from,
                    refusal.help("leave the column out of the input"),
                )
            })
    }

    fn delete(&mut self) -> Result<()> {
        if self.load.flag.is_none() {
            return Ok(());
        }
        let Self {
            load,
            target,
            staging,
            ..
        } = self;
        let connection = &*self.connection;
        let old = key_values(load, connection, |key| connection.quote(&key.name)).join(", ");
        let new = key_values(load, connection, |key| staged_value(connection, key)).join(", ");
        let sql = format!(
            "DELETE FROM {target} WHERE ({old}) IN (SELECT {new} FROM {staging} AS new_row WHERE {DELETES})"
        );
        self.connection.change(&load.table, &sql)?;
        let left = self.matched(&format!("new_row.{DELETES}"));
        self.load.refuse_key(
            self.connection,
            &left,
            held_back("the table kept a row that was to be deleted".to_owned()),
        )
    }

    /// Returns how many rows it has reached, or `None` if there is no column to set.
    fn update(&mut self, condition: &str) -> Result<Option<u64>> {
        let pair = |column: &Column| {
            (
                self.connection.quote(&column.name),
                staged_value(self.connection, column),
            )
        };
        let values = self.changed_columns(Origin::Given).map(pair).collect_vec();
        if values.is_empty() {
            return Ok(None);
        }
        let sql = self
            .connection
            .update(&self.target, &self.staging, condition, &values);
        self.connection.change(&self.load.table, &sql).map(Some)
    }

    /// A trigger may skip an update that would change nothing, so a low count alone is no fault.
    fn check_updated(&mut self, updated: Option<u64>, expected: u64) -> Result<()> {
        if updated.is_none_or(|updated| updated >= expected) {
            return Ok(());
        }
        let outdated = self.matched(&self.is_outdated());
        self.load.refuse_key(
            self.connection,
            &outdated,
            held_back("the table did not take a row's new values".to_owned()),
        )
    }

    /// Deals with the staged rows whose key the table lacks, which are so many `rows`.
    fn add(&mut self, rows: u64) -> Result<()> {
        let load = self.load;
        let missing = self.missing();
        if rows == 0 || load.exceptions.ignores_missing {
            return Ok(());
        }
        if load.mode == Mode::Update {
            let refusal = Diagnostic::new(format!("`{}` has no row to update", load.table));
            let refusal = refusal.help(
                "pass over such rows with `missing: ignore`, or add them with `mode: upsert`",
            );
            return load.refuse_key(self.connection, &missing, refusal);
        }
        load.insert(self.connection, &missing, rows)?;
        if self.connection.is_plain(&load.table)?
            && load
                .key_columns()
                .all(|key| key.origin != Origin::Generated)
        {
            return Ok(());
        }
        // The next upsert would add such a row again.
        load.refuse_key(
            self.connection,
            &missing,
            held_back("the table does not show a new row under its key".to_owned()),
        )
    }
}
