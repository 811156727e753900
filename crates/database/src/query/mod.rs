//! `query`: a lookup in a database, or a call of one of its functions, for each row.

mod answers;
mod operator;

use std::sync::Arc;

use anabranch_core::columns::{ORDINAL, assemble, retain};
use anabranch_core::types::TEXT;
use anabranch_core::{Error, Result};
use anabranch_engine::operators::observe::Drain;
use anabranch_engine::plan::{Edge, Outputs, Planned, Purpose, StepPlanner, Terminal, Verb};
use anabranch_pipeline::{ColumnType, Diagnostic, Map, Name, Spanned, Sql};
use anabranch_sql::Expression;
use arrow::array::{Float64Array, Int64Array, RecordBatch, new_null_array};
use arrow::compute::cast;
use arrow::datatypes::{DataType, SchemaRef};
use itertools::Itertools;
use schemars::JsonSchema;
use serde::Deserialize;

use crate::bound_sql::Bindable;
use crate::column::{Column, check_distinct, retyped};
use crate::drivers;
use crate::login::pinned_login;
use crate::select::Query;
use operator::{Access, RunQuery};

/// The words before a parenthesis that cannot make a query answer differently the second time.
const REPEATABLE: &str = "abs all and any array_agg as avg between by case cast ceil char coalesce concat constants \
    count date date_trunc decimal else exists extract filter floor from greatest ifnull in in_quotes join lateral least left \
    length lower ltrim max min not nullif numeric nvl on or over rank replace right round row_number rtrim select \
    string_agg substr substring sum then trim union upper using values varchar when where";

/// Runs a query for each row, and adds the columns of its result. The rows keep their order.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct QueryRows {
    /// A database's URL, or one of the project's connections.
    database: anabranch_pipeline::Connection<Name>,
    /// A SELECT in the database's own SQL, into which `$name` binds a column or a parameter.
    sql: Spanned<Sql>,
    /// Types for the result's columns, in place of the database's own.
    #[serde(default)]
    columns: Map<ColumnType>,
    #[serde(default)]
    pick: Pick,
    #[serde(default)]
    missing: Missing,
    /// Whether rows with equal values share one answer. Default: unless the query calls a function that
    /// is not known to give the same answer again.
    cache: Option<bool>,
    /// Whether the query calls a function that changes the database. Its changes then commit as it goes,
    /// and are not undone if the run fails.
    #[serde(default)]
    writes: bool,
    #[serde(default)]
    on_error: OnError,
}

/// What becomes of a row for whose values the database refuses the query.
#[derive(Clone, Copy, Default, PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
#[schemars(rename = "QueryOnError")]
enum OnError {
    /// Fails the run.
    #[default]
    Fail,
    /// Goes to `step.rejected`.
    Reject,
}

/// What a result of several rows does.
#[derive(Clone, Copy, Default, PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
#[schemars(rename = "QueryPick")]
enum Pick {
    /// The row is repeated for each.
    #[default]
    All,
    /// Fails the run.
    Only,
    /// The first counts.
    First,
}

/// What becomes of a row whose result is empty.
#[derive(Clone, Copy, Default, PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
#[schemars(rename = "QueryMissing")]
enum Missing {
    /// The row gets nulls.
    #[default]
    Keep,
    /// The row goes.
    Drop,
}

impl Verb for QueryRows {
    const NAME: &str = "query";

    fn plan(self, step: &mut StepPlanner<'_, '_>, inputs: &[Edge]) -> Planned {
        let login = pinned_login(step, &self.database, self.database.span, drivers::parse)
            .map_err(|error| error.at(self.database.span))?;
        let bindable = Bindable {
            parameters: &step.names().params,
            columns: &inputs[0].visible_names().collect_vec(),
        };
        let query = Query::parse(&self.sql.0, &*login.grammar(), bindable)
            .map_err(|error| error.at(self.sql.span))?;
        if self.pick == Pick::First && !query.is_ordered {
            return Err(self.sql.error("`pick: first` needs a query with ORDER BY"));
        }
        let bound = query.sql.columns();
        let bound_schema = retain(&inputs[0].schema, |name| bound.iter().any(|it| it == name));
        let found = step.pinned("columns", |step| {
            let connection = &mut *login.connect(step.stop.child_token())?;
            connection.begin_reading(None)?;
            let mut statement = query.as_table(connection, Some(&sample(&bound_schema)?))?;
            statement.text = connection.select("*", &statement.text, &[]);
            let columns = connection.describe(&statement).and_then(check_distinct);
            columns.map_err(|error| match error {
                Error::User(refusal) => refusal.at(self.sql.span).into(),
                other => other,
            })
        });
        let found = found.map_err(|error| error.into_diagnostic().at(self.database.span))?;
        let columns = retyped(step, found, &self.columns);
        self.check_names(&inputs[0], &columns)?;

        let input = match step.copies() {
            Some(_) => step.in_copies(&inputs[0]),
            None if inputs[0].is_placed => inputs[0].clone(),
            None => step.single(
                &inputs[0],
                "one connection runs the queries, on one snapshot",
            ),
        };
        let position = step.hidden("the result's row");
        let reason = (self.on_error == OnError::Reject).then(|| step.hidden("error"));
        let mut output = input.with_column(&position, &DataType::Int64);
        for column in &columns {
            output = output.with_column(&column.name, &column.data_type);
        }
        if let Some(reason) = &reason {
            output = output.with_column(reason, &TEXT);
        }
        let unknown_calls = query
            .calls
            .iter()
            .filter(|call| !REPEATABLE.split(' ').contains(&call.as_str()))
            .collect_vec();
        let calls = unknown_calls.iter().dedup().map(|it| it.as_str());
        let access = self.access(step, calls.eq(["nextval"]))?;
        let operator = RunQuery {
            login,
            caches: self
                .cache
                .unwrap_or(unknown_calls.is_empty() && !self.writes),
            access,
            query: Arc::new(query),
            bound,
            columns,
            position: position.clone(),
            reason: reason.clone(),
            pick: self.pick,
            missing: self.missing,
        };
        let rows = step.stream(operator, &[&input], output);
        // A second pass could get other answers.
        step.share(&rows);
        if access == Access::Write {
            step.terminal(Arc::new(Drain), &rows, Terminal::Observer);
        }
        let rows = match self.pick == Pick::All && rows.has_ordinal() {
            true => step.renumbered(&rows, &[ORDINAL.to_owned(), position]),
            false => rows,
        };
        Ok(match reason {
            Some(reason) => split_off_rejected(step, &input, &rows, &reason),
            None => rows.into(),
        })
    }
}

/// The `rows` that have no `reason`, and the others as they were in the `input`.
fn split_off_rejected(
    step: &mut StepPlanner<'_, '_>,
    input: &Edge,
    rows: &Edge,
    reason: &str,
) -> Outputs {
    step.share(rows);
    let test = |expr, label| Expression::new(expr, &DataType::Boolean).labelled(label);
    let cause = Expression::reference(reason);
    let refused = step.filter(rows, test(cause.clone().is_not_null(), "the query fails"));
    let has_error = input
        .visible_names()
        .any(|name| name.eq_ignore_ascii_case("error"));
    let error = if has_error { "query_error" } else { "error" };
    let own = input.visible_names().filter(|name| *name != error);
    let own = own.map(|name| (name.to_owned(), refused.column(name)));
    let columns = own
        .chain([(error.to_owned(), refused.column(reason))])
        .collect();
    let rejected = step.project(&refused, columns);
    let answered = step.filter(rows, test(cause.is_null(), "the query succeeds"));
    Outputs {
        main: Some(step.pass_through(&answered)),
        named: vec![("rejected".to_owned(), rejected)],
    }
}

impl QueryRows {
    fn access(
        &self,
        step: &mut StepPlanner<'_, '_>,
        only_draws: bool,
    ) -> Result<Access, Diagnostic> {
        let is_for_workflow = step.blueprint.includes.is_task;
        match step.blueprint.purpose {
            _ if !self.writes && only_draws => Ok(Access::DrawNumbers),
            _ if !self.writes => Ok(Access::Read),
            Purpose::Run if !step.is_salvage() => Ok(Access::Write),
            Purpose::Inspect => Ok(Access::None),
            Purpose::Preview if !is_for_workflow => {
                let skipped = self
                    .sql
                    .error("this query writes, so it does not run now, and gives nulls");
                step.warnings.push(skipped);
                Ok(Access::None)
            }
            Purpose::Run | Purpose::Preview => Err(self
                .sql
                .error("a query that `writes` runs only once, when its pipeline is run")),
        }
    }

    fn check_names(&self, input: &Edge, columns: &[Column]) -> Result<(), Diagnostic> {
        match columns
            .iter()
            .find(|column| input.visible_names().contains(&column.name.as_str()))
        {
            Some(column) => Err(self
                .sql
                .error(format!("the rows already have a column `{}`", column.name))
                .help("leave it out of the query, or rename it with AS")),
            None => Ok(()),
        }
    }
}

/// One row of values from which a database can tell the types of what is computed from them.
fn sample(schema: &SchemaRef) -> Result<RecordBatch> {
    assemble(schema, 1, |field| {
        let one = match field.data_type() {
            // SQLite takes a whole decimal for an integer.
            kind if kind.is_numeric() => cast(&Float64Array::from(vec![1.1]), kind),
            kind => cast(&Int64Array::from(vec![1]), kind),
        };
        Ok(one.unwrap_or_else(|_| new_null_array(field.data_type(), 1)))
    })
}
