//! Gives one type to values that need one, where DataFusion would choose badly.
//!
//! It would cast a float to a decimal. `0.5` is one, so `x > 0.5` would fail on 1e20 and on NaN,
//! and `x > 0.0` would be false for 1e-20. It would compare intervals field by field, so that 36
//! hours were less than a day. It would read an integer beside a date as days since 1970. And it
//! would compare mixed times in nanoseconds, which end in 2262.

use anabranch_core::types::{self, TEXT, canonical};
use arrow::datatypes::{DataType, TimeUnit};
use datafusion::common::{Result, plan_err};
use datafusion::logical_expr::Expr;
use datafusion::logical_expr::Operator::{
    self, Eq, Gt, GtEq, IsDistinctFrom, IsNotDistinctFrom, Lt, LtEq, NotEq,
};
use itertools::Itertools;

use super::{DURATION, Typer};

pub(super) const COMPARISONS: [Operator; 8] = [
    Eq,
    NotEq,
    Lt,
    LtEq,
    Gt,
    GtEq,
    IsDistinctFrom,
    IsNotDistinctFrom,
];

/// What values get one type for.
#[derive(Clone, Copy, PartialEq)]
enum Role {
    Compared,
    Results,
}

/// Converts the operands of `node` that must have one type.
pub(super) fn align(typer: &Typer, mut node: Expr) -> Result<Expr> {
    match &mut node {
        Expr::BinaryExpr(both) if COMPARISONS.contains(&both.op) => {
            convert(typer, vec![&mut both.left, &mut both.right], Role::Compared)?
        }
        Expr::InList(among) => {
            let all = among.list.iter_mut().chain([&mut *among.expr]);
            convert(typer, all.collect(), Role::Compared)?
        }
        Expr::ScalarFunction(call) => align_arguments(typer, call.func.name(), &mut call.args)?,
        Expr::Case(case) => {
            let branches = case.when_then_expr.iter_mut();
            let (mut compared, mut results): (Vec<_>, Vec<_>) = branches
                .map(|(when, then)| (&mut **when, &mut **then))
                .unzip();
            compared.extend(case.expr.as_deref_mut());
            results.extend(case.else_expr.as_deref_mut());
            convert(typer, compared, Role::Compared)?;
            convert(typer, results, Role::Results)?;
        }
        _ => {}
    }
    Ok(node)
}

pub(super) fn align_arguments(typer: &Typer, function: &str, arguments: &mut [Expr]) -> Result<()> {
    let (skipped, role) = match function {
        "coalesce" | "make_array" => (0, Role::Results),
        "greatest" | "least" | "nullif" => (0, Role::Compared),
        "nvl2" => (1, Role::Results),
        _ => return Ok(()),
    };
    convert(typer, arguments.iter_mut().skip(skipped).collect(), role)
}

fn convert(typer: &Typer, values: Vec<&mut Expr>, role: Role) -> Result<()> {
    let types: Vec<_> = values.iter().map(|it| typer.type_of(it)).try_collect()?;
    if types.contains(&DataType::Boolean) {
        for value in values.into_iter().filter(|value| is_quoted(value)) {
            *value = typer.cast(std::mem::take(value), &DataType::Boolean)?;
        }
        return Ok(());
    }
    let Some(mut common) = our_choice(&types, role)? else {
        return Ok(());
    };
    let is_too_late = |value: &&mut Expr| {
        value.as_literal().is_some() && typer.cast((**value).clone(), &common).is_err()
    };
    if let DataType::Timestamp(TimeUnit::Nanosecond, zone) = &common
        && values.iter().any(is_too_late)
    {
        common = DataType::Timestamp(TimeUnit::Microsecond, zone.clone());
    }
    for (value, found) in values.into_iter().zip(types) {
        let is_of_its_kind = match &common {
            DataType::Duration(_) => found.is_string() || is_length(&found),
            time if time.is_temporal() => found.is_string() || is_time(&found),
            _ => found.is_numeric(),
        };
        if is_of_its_kind {
            *value = typer.cast(std::mem::take(value), &common)?;
        }
    }
    Ok(())
}

fn is_quoted(value: &Expr) -> bool {
    value
        .as_literal()
        .is_some_and(|it| it.data_type().is_string())
}

fn is_length(found: &DataType) -> bool {
    matches!(found, DataType::Interval(_) | DataType::Duration(_))
}

fn is_time(found: &DataType) -> bool {
    matches!(found, DataType::Date32 | DataType::Timestamp(..))
}

/// `None` where the choice is left to DataFusion.
fn our_choice(types: &[DataType], role: Role) -> Result<Option<DataType>> {
    let has = |is_it: fn(&DataType) -> bool| types.iter().any(is_it);
    if has(is_time) && has(DataType::is_numeric) {
        let has_date = types.contains(&DataType::Date32);
        let time = if has_date { "date" } else { "timestamp" };
        return plan_err!(
            "a {time} does not mix with a number; write a {time} as {time} '2026-03-01'"
        );
    }
    let has_duration = has(|found| matches!(found, DataType::Duration(_)));
    let has_interval = has(|found| matches!(found, DataType::Interval(_)));
    if has_interval && (has_duration || role == Role::Compared)
        || has_duration && has(DataType::is_string)
    {
        return Ok(Some(DURATION));
    }
    let times = types.iter().filter(|found| is_time(found)).map(canonical);
    let time = times.reduce(|one, other| types::common_type(&one, &other).unwrap_or(one));
    let floats = types.iter().filter(|found| found.is_floating());
    Ok(time.or(floats.max_by_key(|found| found.primitive_width()).cloned()))
}

impl Typer {
    /// The type of a column that holds all of `values`. A quoted text takes the others' type.
    pub fn common_type<'a>(
        &self,
        values: impl Iterator<Item = &'a Expr> + Clone,
    ) -> Result<DataType> {
        let typed = values.clone().filter(|value| !is_quoted(value));
        let typed = typed.map(|value| self.type_of(value).map(|found| canonical(&found)));
        let typed: Vec<_> = typed.try_collect()?;
        if our_choice(&typed, Role::Results)? == Some(DURATION) {
            return Ok(DURATION);
        }
        let mut each = typed.iter();
        match each.try_fold(DataType::Null, |all, next| types::common_type(&all, next)) {
            Some(DataType::Null) if values.clone().any(is_quoted) => Ok(TEXT),
            Some(common) => Ok(common),
            None if typed.contains(&TEXT) && !typed.iter().any(DataType::is_nested) => Ok(TEXT),
            None => {
                let distinct = values.unique_by(|value| self.type_of(value).ok());
                plan_err!("no one type holds all of {}", self.type_names(distinct))
            }
        }
    }
}
