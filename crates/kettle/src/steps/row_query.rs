//! Runs a query for each row, for DBJoin and the other steps that ask a database about their rows.

use std::num::NonZeroU64;

use itertools::Itertools;
use serde_json::json;

use super::query;
use crate::step::{Connection, Field, Step};
use crate::value::{Kind, Value};
use crate::variables::Template;

pub(super) struct RowQuery {
    pub connection: Connection,
    pub sql: Template,
    /// The value for each `?`.
    pub arguments: Vec<Value>,
    /// The most rows that are taken from one result.
    pub limit: Option<NonZeroU64>,
    pub mode: Mode,
}

/// What a row of the input becomes.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Mode {
    /// The rows of its result.
    Results,
    /// Its own fields beside each row of its result.
    InnerJoin,
    /// The same, and its own fields beside nulls if the result is empty.
    OuterJoin,
    /// Its own fields beside the first row of its ordered result, or beside nulls.
    First,
    /// Its own fields beside the result of a function that may change the database.
    Call,
}

impl RowQuery {
    pub fn run(self, step: &mut Step<'_>) {
        // Each argument gets a column of its own, because a field's name may hold spaces or be that
        // of a parameter, and then `$name` could not bind it.
        let mut helper_columns: Vec<Field> = Vec::new();
        for (value, number) in self.arguments.iter().zip(1..) {
            let name = step.temporary_name(&format!("argument {number}"));
            let value = step.set(&name, self.connection.stored(value));
            helper_columns.push((name, value));
        }
        let placeholders = helper_columns
            .iter()
            .map(|(name, _)| format!("${name}"))
            .collect();
        let limited = self.limit.map(|limit| {
            let name = step.temporary_name("input row");
            let row = step.set(&name, Value::new("row_number() over ()", Kind::Integer));
            helper_columns.push((name.clone(), row));
            (name, limit)
        });
        if self.mode == Mode::Results {
            step.select(helper_columns);
        }

        let product = self.connection.product;
        let sql = query::bound(step, &self.sql, placeholders, product, step.xml.get("sql"));
        let columns = query::columns(&sql, product);
        let mut options = json!({"database": self.connection.url, "sql": sql});
        match self.mode {
            Mode::Results | Mode::InnerJoin => options["missing"] = "drop".into(),
            Mode::OuterJoin => {}
            Mode::First => options["pick"] = "first".into(),
            Mode::Call => options["writes"] = true.into(),
        }
        match self.mode {
            Mode::Call => step.reads_any_table(),
            _ => step.reads_tables(&sql),
        }
        let was_one_row = step.rows.is_one_row;
        let displaced = rename_clashing_fields(step, columns.as_deref().unwrap_or_default());
        if step.has_error_hop() {
            options["on_error"] = "reject".into();
        }
        step.emit("query", options);
        step.reject_output_with(step.rows.clone(), "DBJOIN001", |step| {
            restore_field_names(step, displaced.clone())
        });
        if self.mode == Mode::Call {
            step.rows.is_one_row = was_one_row;
        }
        step.rows.is_open |= columns.is_none();
        step.rows.lists_its_fields &= columns.is_some();
        for name in columns.iter().flatten() {
            step.rows.put(name, Value::default());
        }
        restore_field_names(step, displaced);

        if let Some((row, limit)) = limited {
            let place = format!("row_number() {}", Step::over(&[row], ""));
            let place = step.temporary("result row", Value::new(place, Kind::Integer));
            step.emit("filter", format!("{} <= {limit}", place.sql).into());
        }
        if !matches!(self.mode, Mode::First | Mode::Call) {
            step.empty_is_null();
        }
    }
}

/// A field that has made way for a query's column of the same name.
#[derive(Clone)]
pub(super) struct Displaced {
    name: String,
    stand_in: String,
}

/// Renames the fields that have the name of one of `columns`, since `query` adds only new names.
pub(super) fn rename_clashing_fields(step: &mut Step<'_>, columns: &[String]) -> Vec<Displaced> {
    let taken = columns.iter().filter_map(|it| step.rows.spelling(it));
    let mut displaced = Vec::new();
    let mut renames = Vec::new();
    for name in taken.unique().cloned().collect_vec() {
        let stand_in = step.temporary_name(&format!("own {name}"));
        renames.extend(step.rows.field(&name).zip(Some(stand_in.clone())));
        displaced.push(Displaced { name, stand_in });
    }
    step.rename(renames);
    displaced
}

/// As in Kettle, a field keeps its name, and the query's column gets a number.
pub(super) fn restore_field_names(step: &mut Step<'_>, displaced: Vec<Displaced>) {
    let mut renames = Vec::new();
    for Displaced { name, stand_in } in displaced {
        if let Some(column) = step.rows.field(&name) {
            let numbered = step.rows.free(&column.0);
            renames.push((column, numbered));
        }
        renames.extend(step.rows.field(&stand_in).zip(Some(name)));
    }
    step.rename(renames);
}
