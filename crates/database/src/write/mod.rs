//! `write` with a `database`.

mod send;

use std::any::Any;
use std::sync::Arc;

use anabranch_commit::{Destination, Effect, Target, TransactionalTarget};
use anabranch_core::Result;
use anabranch_core::columns::type_name;
use anabranch_core::types::{TEXT, may_convert};
use anabranch_engine::plan::{Edge, Outputs, Planned, StepPlanner, Terminal, Verb};
use anabranch_pipeline::{Diagnostic, Name, PathTemplate, Spanned, Sql};
use anabranch_sql::Expression;
use anabranch_verbs::tabular::{NewColumns, with_whole_keys};
use arrow::datatypes::{DataType, Field, Schema};
use itertools::Itertools;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use uuid::Uuid;

use crate::column::{Column, Origin, named};
use crate::connection::Connection;
use crate::drivers;
use crate::table_name::{STATE, TableName};
use crate::target::{DELETES, Database, Exceptions, Load, Mode, TableLedger};
use send::SendRows;

/// Writes to a table of PostgreSQL, MySQL or SQLite in one transaction, and creates it if need be.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct WriteDatabase {
    /// A postgres://, mysql:// or sqlite: URL, or one of the project's connections. With `${partition}`, each partition has a database
    /// of its own.
    database: anabranch_pipeline::Connection<Spanned<PathTemplate>>,
    /// `name` or `schema.name`. With `${partition}`, each partition has a table of its own.
    table: Spanned<PathTemplate>,
    #[serde(default)]
    mode: Mode,
    /// For `upsert` and `update`: the columns that identify a row.
    key: Option<Spanned<Vec<Name>>>,
    /// For `upsert` and `update`: an input row for which this is true deletes the table's row of
    /// its key.
    delete_when: Option<Spanned<Sql>>,
    /// For `upsert`: the columns that only a new row gets.
    insert_only: Option<Spanned<Vec<Name>>>,
    missing: Option<Spanned<Missing>>,
    #[serde(default)]
    new_columns: NewColumns,
    /// Whether the rows that reach this sink are published even if the run fails, as for rejects
    /// and logs.
    #[serde(default)]
    keep_on_failure: bool,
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

/// What the database says of a target.
#[derive(Serialize, Deserialize)]
struct Found {
    table: TableName,
    /// `None` if it is missing.
    columns: Option<Vec<Column>>,
    /// For each column of the input, the one that would be made for it.
    made: Vec<Column>,
    /// The staging table's column for `delete_when`.
    flag: Column,
}

/// The rows to write, whatever their table.
struct Changes {
    /// The input's names for the key.
    keys: Vec<String>,
    deletes: Option<Expression>,
    insert_only: Vec<String>,
}

impl Verb for WriteDatabase {
    const NAME: &str = "write";
    const IS_SINK: bool = true;

    fn plan(self, step: &mut StepPlanner<'_, '_>, inputs: &[Edge]) -> Planned {
        step.keep_on_failure(self.keep_on_failure);
        let has_key = self.mode.has_key();
        let mode = format!("`{:?}`", self.mode).to_lowercase();
        let options = [
            ("key", self.key.as_ref().map(|key| key.span), has_key),
            (
                "delete_when",
                self.delete_when.as_ref().map(|sql| sql.span),
                has_key,
            ),
            (
                "insert_only",
                self.insert_only.as_ref().map(|names| names.span),
                self.mode == Mode::Upsert,
            ),
            (
                "missing",
                self.missing.map(|missing| missing.span),
                self.mode == Mode::Update,
            ),
        ];
        step.refuse_options(&format!("the mode {mode}"), &options);
        let keys = self
            .key
            .as_ref()
            .map_or(&[][..], |key| key)
            .iter()
            .map(|key| inputs[0].resolve(key));
        let keys: Vec<_> = keys.process_results(|keys| keys.unique().collect())?;
        if has_key && keys.is_empty() {
            return Err(Diagnostic::new(format!("{mode} needs `key`")));
        }
        let deletes = self
            .delete_when
            .as_ref()
            .map(|sql| step.predicate(sql, &inputs[0].scope()));
        let insert_only = step.columns(
            self.insert_only.as_ref().map_or(&[], |names| names),
            &inputs[0],
        );
        let changes = Changes {
            keys,
            deletes,
            insert_only,
        };

        let is_per_partition = self.database.is_per_partition() || self.table.is_per_partition();
        let input = if is_per_partition {
            inputs[0].clone()
        } else {
            step.once(&inputs[0])
        };
        let input = step.in_copies(&input);
        let input = step.pass_through(&input);
        step.count_input_at(&input);
        if is_per_partition && (input.is_placed || step.copies().is_some()) {
            for (copy, partition) in input.partitions.iter().enumerate() {
                let rows = step.only(&input, copy, "each partition has a table of its own");
                self.plan_table(step, &rows, partition, &changes)?;
            }
        } else if step.copies().is_some() {
            self.plan_table(step, &input, "0", &changes)?;
        } else {
            let rows = step.single(&input, "one connection sends the rows, in their order");
            self.plan_table(step, &rows, "0", &changes)?;
        }
        Ok(Outputs::default())
    }

    fn name_target(self, step: &mut StepPlanner<'_, '_>) -> Result<(), Diagnostic> {
        if self.database.is_per_partition() || self.table.is_per_partition() {
            return Ok(());
        }
        let database =
            database(step, &self.database, "").map_err(|error| error.at(self.database.span))?;
        let table =
            TableName::parse(&self.table.fill("")).map_err(|error| error.at(self.table.span))?;
        let found = step.pinned("", |_| {
            database.with(|connection| connection.locate(&table))
        });
        let (table, exists) =
            found.map_err(|error| error.into_diagnostic().at(self.database.span))?;
        let number = step.targets.len();
        let mode = self.mode;
        let (columns, added, keys, flag, exceptions) = Default::default();
        let load = Load {
            table,
            number,
            mode,
            is_new: !exists,
            columns,
            added,
            keys,
            flag,
            exceptions,
            is_parallel: false,
        };
        let name = format!("{}/{}", database.address(), self.table.fill(""));
        self.add_target(
            step,
            name,
            TableLedger {
                database,
                load: Arc::new(load),
            },
            0,
        );
        Ok(())
    }
}

impl WriteDatabase {
    fn plan_table(
        &self,
        step: &mut StepPlanner<'_, '_>,
        input: &Edge,
        partition: &str,
        changes: &Changes,
    ) -> Result<(), Diagnostic> {
        let database = database(step, &self.database, partition)
            .map_err(|error| error.at(self.database.span))?;
        let table = TableName::parse(&self.table.fill(partition))
            .map_err(|error| error.at(self.table.span))?;
        let found = step.pinned(partition, |_| {
            database.with(|connection| {
                let found = look(connection, &table, &input.visible(), &changes.keys)?;
                self.check_can_find_rows(connection, &found, &changes.keys)
                    .map(|()| found)
            })
        });
        let found = found.map_err(|error| error.into_diagnostic().at(self.database.span))?;
        let (mut sources, mut load) = self.design(step, input, found, changes)?;

        let mut rows = with_whole_keys(step, input, &changes.keys);
        if let Some(deletes) = &changes.deletes {
            let flag = step.hidden("delete_when");
            let is_true = Expression::new(deletes.expr.clone().is_true(), &DataType::Boolean);
            rows = step.extend(
                &rows,
                vec![(flag.clone(), is_true.labelled(&deletes.to_string()))],
            );
            sources.push(flag);
        }
        load.is_parallel = rows.copies() > 1;
        let load = Arc::new(load);
        let name = format!("{}/{}", database.address(), self.table.fill(partition));
        let sender = SendRows {
            name: name.clone(),
            database: database.clone(),
            load: load.clone(),
            sources: sources.into(),
        };
        let writer = step.terminal(Arc::new(sender), &rows, Terminal::Sink);
        self.add_target(step, name, TableLedger { database, load }, writer);
        Ok(())
    }

    /// Refuses a write that would pass over a row, or add it again, because the database hides that
    /// row.
    fn check_can_find_rows(
        &self,
        connection: &mut dyn Connection,
        found: &Found,
        keys: &[String],
    ) -> Result<()> {
        let Some(columns) = found.columns.as_ref().filter(|_| self.mode != Mode::Append) else {
            return Ok(());
        };
        let ignores_missing = self
            .missing
            .is_some_and(|missing| missing.value == Missing::Ignore);
        let mut unless_unique = Vec::new();
        match self.mode {
            _ if self.delete_when.is_some() || ignores_missing => {}
            // A hidden row counts as missing, which is an error.
            Mode::Update => return Ok(()),
            _ => unless_unique.extend(
                keys.iter()
                    .filter_map(|key| Some(named(columns, key).ok()?.name.clone())),
            ),
        }
        connection.check_shows_all_rows(&found.table, &unless_unique)
    }

    fn add_target(
        &self,
        step: &mut StepPlanner<'_, '_>,
        name: String,
        ledger: TableLedger,
        writer: usize,
    ) {
        ledger.database.add(ledger.load.clone());
        let destination = Destination::Database(
            ledger.database.clone(),
            ledger.load.table.to_string(),
            Arc::new(ledger),
        );
        let effect = match self.mode {
            Mode::Append => Effect::Append,
            Mode::Upsert | Mode::Update => Effect::Merge,
            Mode::Overwrite => Effect::Replace,
        };
        let target = Target {
            step: step.step.name.clone(),
            span: self.table.span,
            name,
            destination,
            writer,
            effect,
            sources: None,
        };
        step.targets.push(target);
    }

    /// The load, and the input's name for each of its columns.
    fn design(
        &self,
        step: &mut StepPlanner<'_, '_>,
        input: &Edge,
        found: Found,
        changes: &Changes,
    ) -> Result<(Vec<String>, Load), Diagnostic> {
        let Found {
            table,
            columns: existing,
            made,
            flag,
        } = found;
        if existing.is_none() && self.mode == Mode::Update {
            return Err(self
                .table
                .error(format!("there is no table `{table}` to update")));
        }
        let mut sources = Vec::new();
        let mut columns = Vec::new();
        let mut added = Vec::new();
        let errors = step.errors.len();
        for (field, made) in input.visible().fields().iter().zip(made) {
            let name = field.name();
            let is_blank = step.is_blank(field.name()) && *field.data_type() == TEXT;
            let column = match existing.as_deref().map(|existing| named(existing, name)) {
                // The database computes it.
                Some(Ok(column))
                    if column.origin == Origin::Generated && !changes.keys.contains(name) =>
                {
                    continue;
                }
                Some(Ok(column)) => check_type(field, column).map(|()| column.clone()),
                Some(Err(unknown)) if self.new_columns == NewColumns::Fail => {
                    // A flag that says what to delete need not be stored.
                    let is_flag = changes
                        .deletes
                        .as_ref()
                        .is_some_and(|deletes| deletes.columns().contains(&name.as_str()));
                    if is_flag && !changes.keys.contains(name) {
                        continue;
                    }
                    Err(NewColumns::refusal(&table.to_string(), name, unknown))
                }
                _ => {
                    step.warnings
                        .extend(is_blank.then(|| NewColumns::blank(name).at(self.table.span)));
                    added.push(name.clone());
                    check_type(field, &made).map(|()| made)
                }
            };
            columns.extend(step.recover(column.map_err(|error| error.at(self.table.span))));
            sources.push(name.clone());
        }
        if step.errors.len() > errors {
            return Err(step.reported());
        }
        if columns.is_empty() {
            return Err(self.table.error(format!(
                "the input has no column that `{table}` can be given"
            )));
        }
        if let Some(twice) = columns
            .iter()
            .map(|column| &column.name)
            .duplicates()
            .next()
        {
            return Err(self
                .table
                .error(format!("two columns of the input would go to `{twice}`")));
        }
        let in_table = |key: &String| {
            sources
                .iter()
                .position(|source| source == key)
                .map(|at| columns[at].name.clone())
        };
        let keys = changes.keys.iter().filter_map(in_table).collect();
        let flag = changes.deletes.is_some().then_some(flag);
        let exceptions = Exceptions {
            insert_only: changes.insert_only.iter().filter_map(in_table).collect(),
            ignores_missing: self
                .missing
                .is_some_and(|missing| missing.value == Missing::Ignore),
        };
        let number = step.targets.len();
        let mode = self.mode;
        let is_new = existing.is_none();
        Ok((
            sources,
            Load {
                table,
                number,
                mode,
                is_new,
                columns,
                added,
                keys,
                flag,
                exceptions,
                is_parallel: false,
            },
        ))
    }
}

/// The database of `url`. The targets of one database share it, and so commit together.
fn database(
    step: &StepPlanner<'_, '_>,
    url: &Spanned<PathTemplate>,
    partition: &str,
) -> Result<Arc<Database>, Diagnostic> {
    let login = drivers::parse(&url.fill(partition), &step.folder_at(url.span))?;
    let mut databases = step
        .targets
        .iter()
        .filter_map(|target| match &target.destination {
            Destination::Database(database, ..) => (database.clone() as Arc<dyn Any + Send + Sync>)
                .downcast::<Database>()
                .ok()
                .zip(Some(&target.step)),
            _ => None,
        });
    let plan_id = databases.clone().next().map_or_else(
        || Uuid::new_v4().to_string().into(),
        |(database, _)| database.plan_id.clone(),
    );
    match databases.find(|(database, _)| database.address() == login.address()) {
        Some((database, other)) if database.login.user() != login.user() => {
            let two = Diagnostic::new(format!(
                "`{}` writes to this database as another user",
                other.value
            ));
            Err(two
                .help("the sinks of one database commit in one transaction, so give them one URL"))
        }
        Some((database, _)) => Ok(database),
        None => Ok(Arc::new(Database::new(login, plan_id))),
    }
}

fn look(
    connection: &mut dyn Connection,
    table: &TableName,
    input: &Schema,
    keys: &[String],
) -> Result<Found> {
    let most = connection.longest_name();
    if let Some(long) = input
        .fields()
        .iter()
        .map(|field| field.name())
        .chain([&table.name])
        .find(|name| name.len() > most)
    {
        return Err(Diagnostic::new(format!(
            "`{long}` is longer than the {most} bytes that a name may have there"
        ))
        .into());
    }
    let (table, exists) = connection.locate(table)?;
    if table
        .name
        .strip_prefix(STATE)
        .is_some_and(|end| end.is_empty() || is_hash_of_role(end))
    {
        return Err(
            Diagnostic::new(format!("`{STATE}` is where runs and cursors are noted")).into(),
        );
    }
    let mut columns = None;
    if exists {
        connection.check_is_transactional(&table)?;
        let existing = connection.columns_of(&table)?;
        let adapt = |column: Column| match input
            .fields()
            .iter()
            .find(|field| field.name().to_lowercase() == column.name.to_lowercase())
        {
            Some(field) => connection.adapted(column, field.data_type()),
            None => column,
        };
        columns = Some(existing.into_iter().map(adapt).collect());
    }
    let made = input.fields().iter().map(|field| {
        connection.new_column(field.name(), field.data_type(), keys.contains(field.name()))
    });
    let made = made.collect();
    let made = if exists {
        connection.addable(&table, made)?
    } else {
        made
    };
    Ok(Found {
        table,
        columns,
        made,
        flag: connection.new_column(DELETES, &DataType::Boolean, false),
    })
}

/// Whether `end` is what follows the name of a second role's state table.
fn is_hash_of_role(end: &str) -> bool {
    end.strip_prefix('_')
        .is_some_and(|hash| hash.len() == 8 && hash.bytes().all(|digit| digit.is_ascii_hexdigit()))
}

fn check_type(field: &Field, column: &Column) -> Result<(), Diagnostic> {
    if may_convert(field.data_type(), &column.data_type) {
        return Ok(());
    }
    let name = field.name();
    let kind = type_name(field.data_type());
    Err(Diagnostic::new(format!(
        "`{name}` is {kind} here, and {} in the table",
        column.declared
    ))
    .of_wrong_type()
    .help("cast it in a `derive`"))
}
