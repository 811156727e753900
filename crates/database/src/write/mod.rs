//! `write` with a `database`.
//!
//! Planning takes the `options`, has a `look` at the table, and makes a `design` of the load. At run
//! time, `send` stages what `convert` makes of each row, or `reject` does and finds the refused ones.

mod convert;
mod design;
mod look;
mod options;
mod reject;
mod send;

use std::any::Any;
use std::sync::Arc;

use anabranch_commit::{Destination, Effect, Target, TransactionalTarget};
use anabranch_core::Result;
use anabranch_core::columns::{batch_of, retain, schema_of};
use anabranch_engine::plan::{Edge, NodeId, Outputs, Planned, StepPlanner, Terminal, Verb};
use anabranch_pipeline::{Diagnostic, PathTemplate, Spanned};
use anabranch_sql::Expression;
use anabranch_verbs::tabular::with_whole_keys;
use arrow::array::ArrayRef;
use arrow::datatypes::DataType;
use itertools::Itertools;
use parking_lot::Mutex;
use uuid::Uuid;

use crate::bound_sql::{Bindable, BoundSql};
use crate::login::pinned_login;
use crate::table_name::TableName;
use crate::target::{Database, Load, Mode, TableLedger};
use crate::{drivers, statements};
use convert::Converter;
use design::Design;
use options::Changes;
use send::SendRows;

pub(crate) use options::WriteDatabase;

/// The last node of each sink that has been planned, after the address of its database.
#[derive(Default)]
struct Writers(Mutex<Vec<(String, Edge)>>);

impl Verb for WriteDatabase {
    const NAME: &str = "write";
    const IS_SINK: bool = true;

    fn plan(self, step: &mut StepPlanner<'_, '_>, inputs: &[Edge]) -> Planned {
        self.check(step)?;
        let is_per_partition = self.is_per_partition();
        let input = if is_per_partition {
            inputs[0].clone()
        } else {
            step.once(&inputs[0])
        };
        let input = step.in_copies(&input);
        let input = step.pass_through(&input);
        step.count_input_at(&input);
        let (input, originals) = self.with_values(step, &input);
        let changes = self.changes(step, &input)?;

        // In such a plan, the sink is needed only for its rejected rows.
        let is_kept = step.blueprint.salvaged.contains(&step.step.name.value);
        if step.is_preview || step.is_salvage() && !is_kept {
            let tried = self.rejects().then(|| reject::none(step, &input));
            return Ok(reject::outputs(step, tried, &originals));
        }
        step.keep_on_failure(self.keep_on_failure);
        if is_per_partition && (input.is_placed || step.copies().is_some()) {
            for (copy, partition) in input.partitions.iter().enumerate() {
                let rows = step.only(&input, copy, "each partition has a table of its own");
                self.plan_target(step, &rows, partition, &changes)?;
            }
            return Ok(Outputs::default());
        }
        let rows = match step.copies() {
            Some(_) => input,
            None => step.single(&input, "one connection sends the rows, in their order"),
        };
        let tried = self.plan_target(step, &rows, "0", &changes)?;
        Ok(reject::outputs(step, tried, &originals))
    }

    fn name_target(self, step: &mut StepPlanner<'_, '_>) -> Result<(), Diagnostic> {
        if self.is_per_partition() {
            return Ok(());
        }
        let database =
            database(step, &self.database, "").map_err(|error| error.at(self.database.span))?;
        let name = self.target_name(step, "");
        let table = self.parse_name(&name)?;
        let found = step.pinned("", |_| {
            database.with(|connection| self.locate(connection, &table))
        });
        let (table, exists) =
            found.map_err(|error| error.into_diagnostic().at(self.database.span))?;
        let load = Arc::new(Load::new(table, step.targets.len(), self.mode(), !exists));
        let name = format!("{}/{name}", database.address());
        self.add_target(step, name, TableLedger { database, load }, 0);
        Ok(())
    }
}

impl WriteDatabase {
    /// The rows as they are written, and for each of the input's columns the one that still has it.
    fn with_values(
        &self,
        step: &mut StepPlanner<'_, '_>,
        input: &Edge,
    ) -> (Edge, Vec<(String, String)>) {
        let names = input.visible_names().map(str::to_owned);
        let Some(values) = &self.values else {
            return (input.clone(), names.map(|it| (it.clone(), it)).collect());
        };
        let kept = names.filter(|_| self.rejects());
        let originals = kept
            .map(|name| (name.clone(), step.hidden(&name)))
            .collect_vec();
        let mut columns = values
            .iter()
            .map(|(name, sql)| (name.value.clone(), step.expression(sql, &input.scope())))
            .collect_vec();
        columns.extend(
            originals
                .iter()
                .map(|(name, copy)| (copy.clone(), input.column(name))),
        );
        (step.project(input, columns), originals)
    }

    /// The table's name, or what the notes of a `statement` are filed under, which is a stored format.
    fn target_name(&self, step: &StepPlanner<'_, '_>, partition: &str) -> String {
        match &self.table {
            Some(table) => table.fill(partition),
            None => {
                TableName::plain(&format!("(statement of {})", step.step.name.value)).to_string()
            }
        }
    }

    fn parse_name(&self, name: &str) -> Result<TableName, Diagnostic> {
        TableName::parse(name).map_err(|error| error.at(self.target_span()))
    }

    /// Returns the rows that have been tried, if it rejects any.
    fn plan_target(
        &self,
        step: &mut StepPlanner<'_, '_>,
        input: &Edge,
        partition: &str,
        changes: &Changes,
    ) -> Result<Option<reject::Tried>, Diagnostic> {
        let database = database(step, &self.database, partition)
            .map_err(|error| error.at(self.database.span))?;
        let name = self.target_name(step, partition);
        let mut design = self.plan_load(step, input, &database, &name, partition, changes)?;
        let rows = self.with_given_columns(step, input, &mut design, changes);
        design.load.is_parallel = rows.copies() > 1;
        let moment = moment(step, &design.load, changes)?;

        let load = Arc::new(design.load);
        let name = format!("{}/{name}", database.address());
        let sender = SendRows {
            name: name.clone(),
            database: database.clone(),
            converter: Arc::new(Converter::new(load.clone(), design.sources)),
            moment,
        };
        let writers = step.memo::<Writers>();
        let mut writers = writers.0.lock();
        let (writer, tried) = if self.rejects() {
            let earlier = writers
                .iter()
                .filter(|(address, _)| address == database.address());
            let earlier = earlier.map(|(_, end)| end.clone()).collect_vec();
            let max_errors = self.max_errors.map(|most| most.value);
            let (writer, tried) = reject::plan(step, &rows, sender, &earlier, max_errors);
            (writer, Some(tried))
        } else {
            (step.terminal(Arc::new(sender), &rows, Terminal::Sink), None)
        };
        writers.push((
            database.address().to_owned(),
            Edge {
                node: writer,
                ..rows
            },
        ));
        self.add_target(step, name, TableLedger { database, load }, writer);
        Ok(tried)
    }

    fn plan_load(
        &self,
        step: &mut StepPlanner<'_, '_>,
        input: &Edge,
        database: &Database,
        name: &str,
        partition: &str,
        changes: &Changes,
    ) -> Result<Design, Diagnostic> {
        let parameters = &step.names().params;
        let parse = |texts, columns| {
            statements::parse_for_load(
                &*database.login,
                texts,
                Bindable {
                    parameters,
                    columns,
                },
            )
        };
        let before = parse(&self.before, &[])?;
        let after = parse(&self.after, &[])?;
        let names = input.visible_names().collect_vec();
        let statements = statements::parse_for_load(
            &*database.login,
            self.statement.as_slice(),
            Bindable {
                parameters,
                columns: &names,
            },
        )?;
        if let Some(empty) = self.statement.as_ref().filter(|_| statements.is_empty()) {
            return Err(empty.error("the `statement` is empty"));
        }
        let bound = statements.iter().flat_map(BoundSql::columns).collect_vec();
        let written = retain(&input.visible(), |name| {
            self.table.is_some() || bound.iter().any(|it| it == name)
        });

        let table = self.parse_name(name)?;
        let found = step.pinned(partition, |_| {
            database.with(|connection| self.look(connection, &table, &written, changes))
        });
        let found = found.map_err(|error| error.into_diagnostic().at(self.database.span))?;
        let design = self.design(step, &written, &found, changes);
        let design = design.map_err(|error| error.at(self.target_span()))?;
        Ok(Design {
            load: Load {
                statements,
                before,
                after,
                ..design.load
            },
            ..design
        })
    }

    /// The rows with the values of `delete_when` and `at`, which join the design's sources.
    fn with_given_columns(
        &self,
        step: &mut StepPlanner<'_, '_>,
        input: &Edge,
        design: &mut Design,
        changes: &Changes,
    ) -> Edge {
        let rows = match self.rejects() {
            true => input.clone(),
            false => with_whole_keys(step, input, &changes.keys),
        };
        let mut added = Vec::new();
        if let Some(deletes) = &changes.deletes {
            let is_true = Expression::new(deletes.expr.clone().is_true(), &DataType::Boolean);
            added.push((
                step.hidden("delete_when"),
                is_true.labelled(&deletes.to_string()),
            ));
        }
        if let Some((history, stored)) = changes.history.as_ref().zip(design.load.history.as_ref())
        {
            added.push((
                step.hidden("at"),
                history.row_time(step, stored.valid_from.tick()),
            ));
        }
        design
            .sources
            .extend(added.iter().map(|(name, _)| name.clone()));
        step.extend(&rows, added)
    }

    fn add_target(
        &self,
        step: &mut StepPlanner<'_, '_>,
        name: String,
        ledger: TableLedger,
        writer: NodeId,
    ) {
        ledger.database.add(ledger.load.clone());
        let destination = Destination::Database(
            ledger.database.clone(),
            ledger.load.table.to_string(),
            Arc::new(ledger),
        );
        let effect = match self.mode() {
            Mode::Append => Effect::Append,
            Mode::Upsert | Mode::Update | Mode::History => Effect::Merge,
            Mode::Overwrite => Effect::Replace,
        };
        let target = Target {
            step: step.step.name.clone(),
            span: self.target_span(),
            name,
            destination,
            writer,
            effect,
            sources: None,
        };
        step.targets.push(target);
    }
}

/// For the complete input of a history, the moment for which it speaks, as the table stores it.
fn moment(step: &StepPlanner<'_, '_>, load: &Load, changes: &Changes) -> Result<Option<ArrayRef>> {
    let history = changes.history.as_ref().zip(load.history.as_ref());
    let Some((history, stored)) = history.filter(|_| load.deletes_missing) else {
        return Ok(None);
    };
    let no_columns = schema_of([]);
    let moment = history
        .moment(step, stored.valid_from.tick())
        .bind(&no_columns)?;
    let value = moment
        .evaluate(&batch_of(&no_columns, Vec::new(), 1)?)?
        .into_array(1)?;
    if value.is_null(0) {
        return Err(Diagnostic::new("`at` is null").into());
    }
    stored.valid_from.fit(&value).map(Some)
}

/// The database of `url`. The targets of one database share it, and so commit together.
fn database(
    step: &mut StepPlanner<'_, '_>,
    url: &Spanned<PathTemplate>,
    partition: &str,
) -> Result<Arc<Database>, Diagnostic> {
    let login = pinned_login(step, &url.fill(partition), url.span, drivers::parse)?;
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
        Some((database, other))
            if database.login.opening_statements() != login.opening_statements() =>
        {
            let two = Diagnostic::new(format!(
                "`{}` writes to this database with another `on_connect`",
                other.value
            ));
            Err(two
                .help("the sinks of one database commit in one transaction, so give them one URL"))
        }
        Some((database, _)) => Ok(database),
        None => Ok(Arc::new(Database::new(login, plan_id))),
    }
}
