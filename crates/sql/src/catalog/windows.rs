//! The functions that need `over`.

use arrow::datatypes::DataType;
use datafusion::common::{Result, ScalarValue, plan_err};
use datafusion::logical_expr::expr::NullTreatment;
use datafusion::logical_expr::{Expr, lit};

use super::{Clauses, Entry, GroupForm, first};
use crate::typing::Typer;

pub(super) const ENTRIES: &[Entry<GroupForm>] = entries! {
    "row_number()" => "the row's place in its partition, from 1";
    "rank()" => "the place of the first row that ties with it";
    "dense_rank()" => "as `rank`, with no gaps after ties";
    "percent_rank()" => "the rank, scaled to run from 0 to 1";
    "cume_dist()" => "the share of the rows up to the last that ties with it";
    "ntile(count)" => "which of so many even parts the row is in", |typer, clauses, it| with_count(typer, "ntile", clauses, it);
    "lag(value [, rows [, default]])" => "the value of an earlier row, or else `default`", |typer, clauses, it| shifted(typer, "lag", clauses, it);
    "lead(value [, rows [, default]])" => "the value of a later row, or else `default`", |typer, clauses, it| shifted(typer, "lead", clauses, it);
    "first_value(value)" | "first" => "the value of the frame's first row";
    "last_value(value)" | "last" => "the value of the frame's last row";
    "nth_value(value, n)" => "the value of that row of the frame", |typer, clauses, it| with_count(typer, "nth_value", clauses, it);
};

/// The value of a constant integer, which may be null.
fn constant(typer: &Typer, function: &str, count: &Expr) -> Result<Option<i64>> {
    let found = typer.type_of(count)?;
    match typer.cast(count.clone(), &DataType::Int64)?.as_literal() {
        Some(ScalarValue::Int64(count)) if found.is_integer() || found.is_null() => Ok(*count),
        _ => plan_err!("the count of rows in {function} must be a constant integer"),
    }
}

fn null_like(typer: &Typer, value: &Expr) -> Result<Expr> {
    Ok(lit(ScalarValue::try_new_null(&typer.type_of(value)?)?))
}

/// Calls a function whose last argument is a count.
fn with_count(
    typer: &Typer,
    name: &str,
    clauses: Clauses,
    mut arguments: Vec<Expr>,
) -> Result<Expr> {
    let last = arguments.len() - 1;
    match constant(typer, name, &arguments[last])? {
        Some(count @ 1..) => arguments[last] = lit(count),
        Some(_) => return plan_err!("the count in {name} must be 1 or more"),
        None => return null_like(typer, &arguments[0]),
    }
    clauses.call(typer, name, arguments)
}

fn shifted(typer: &Typer, name: &str, clauses: Clauses, mut arguments: Vec<Expr>) -> Result<Expr> {
    arguments.resize(arguments.len().max(2), lit(1_i64));
    let [value, rows, default] = first(&arguments);
    let common = typer.common_type([&value, &default].into_iter())?;
    let [value, default] = [value, default].map(|it| typer.cast(it, &common));
    let (value, default) = (value?, default?);
    let Some(rows) = constant(typer, name, &rows)?.map(lit) else {
        return null_like(typer, &value);
    };
    if default.as_literal().is_some() {
        return clauses.call(typer, name, vec![value, rows, default]);
    }
    let found = clauses
        .clone()
        .call(typer, name, vec![value, rows.clone()])?;
    let exists = match clauses.nulls {
        Some(NullTreatment::IgnoreNulls) => found.clone(),
        _ => clauses.call(typer, name, vec![lit(true), rows])?,
    };
    typer.case(vec![(exists.is_not_null(), found)], Some(default))
}
