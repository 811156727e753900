//! The functions on values of any type.

use anabranch_core::types::TEXT;
use datafusion::common::Result;
use datafusion::logical_expr::Operator::{self, Gt, Lt};
use datafusion::logical_expr::{Expr, lit};
use itertools::Itertools;

use super::{Entry, ScalarForm, first};
use crate::typing::Typer;

pub(super) const ENTRIES: &[Entry<ScalarForm>] = entries! {
    "coalesce(value [, ...])" => "the first value that is not null", coalesce;
    "nvl(value, default)" => "`default` where `value` is null", coalesce;
    "nvl2(test, given, missing)" => "`given`, or `missing` where `test` is null";
    "nullif(value, other)" => "`value`, or null where it equals `other`";
    "if(condition, yes, no)" | "iff" => "`yes` where the condition is true, and otherwise `no`", choose;
    "greatest(value [, ...])" => "the greatest value that is not null", |typer, it| extreme(typer, "greatest", Gt, it);
    "least(value [, ...])" => "the least value that is not null", |typer, it| extreme(typer, "least", Lt, it);
    "typeof(value)" => "the name of the value's type", |typer, values| typer.cast(lit(typer.type_names(&values)), &TEXT);
    "cast_to_type(value, model)" => "`value`, cast to the type of `model`";
    "try_cast_to_type(value, model)" => "as `cast_to_type`, or null if it does not convert";
    "arrow_typeof(value)" => "Arrow's name for the value's type";
    "arrow_cast(value, type)" => "`value`, cast to the type that Arrow names so";
    "arrow_try_cast(value, type)" => "as `arrow_cast`, or null if it does not convert";
    "as_text(value [, mask [, symbols [, rounding]]])" => "text, by a [Java mask](functions.md#conversions)";
    "as_bigint(value [, mask [, symbols]])" => "a `bigint`, by a Java mask";
    "as_double(value [, mask [, symbols]])" => "a `double`, by a Java mask";
    "as_decimal(value [, mask [, symbols]])" => "a `decimal(38,12)`, by a Java mask";
    "as_timestamp(value [, mask])" => "a `timestamp`, by a Java mask";
    "as_boolean(value)" => "a `boolean`, from words such as `Y` and `no`, or from a number";
    "as_binary(value)" => "the UTF-8 bytes of a text";
    "as_type_of(model, value [, mask [, symbols]])" => "`value` in the type of `model`";
    "try_as_bigint(value [, mask [, symbols]])" => "as `as_bigint`, or null if it does not convert";
    "try_as_double(value [, mask [, symbols]])" => "as `as_double`, or null";
    "try_as_decimal(value [, mask [, symbols]])" => "as `as_decimal`, or null";
    "try_as_timestamp(value [, mask])" => "as `as_timestamp`, or null";
    "java_as_bigint(value [, mask [, symbols]])" => "as `as_bigint`, with [Java's leniency](functions.md#javas-leniency)";
    "java_as_double(value [, mask [, symbols]])" => "as `as_double`, with Java's leniency";
    "java_as_decimal(value [, mask [, symbols]])" => "as `as_decimal`, with Java's leniency";
    "java_as_timestamp(value [, mask])" => "as `as_timestamp`, with Java's leniency";
    "java_as_boolean(value)" => "as `as_boolean`, but false for any other text";
    "java_as_type_of(model, value [, mask [, symbols]])" => "as `as_type_of`, with Java's leniency";
    "try_java_as_bigint(value [, mask [, symbols]])" => "as `java_as_bigint`, or null";
    "try_java_as_double(value [, mask [, symbols]])" => "as `java_as_double`, or null";
    "try_java_as_decimal(value [, mask [, symbols]])" => "as `java_as_decimal`, or null";
    "try_java_as_timestamp(value [, mask])" => "as `java_as_timestamp`, or null";
    "uuid()" | "gen_random_uuid" => "a random UUID, as text";
};

fn coalesce(typer: &Typer, values: Vec<Expr>) -> Result<Expr> {
    typer.call("coalesce", values)
}

/// `greatest` or `least`. Lists and structs are compared by the operator `beats`, since DataFusion's
/// functions order the nulls inside them differently.
fn extreme(typer: &Typer, function: &str, beats: Operator, values: Vec<Expr>) -> Result<Expr> {
    if !typer.type_of(&values[0])?.is_nested() {
        return typer.call(function, values);
    }
    let better = |one: Expr, other: Expr| {
        let wins = typer.binary(other.clone(), beats, one.clone())?;
        typer.case(vec![(one.clone().is_null().or(wins), other)], Some(one))
    };
    let best = values
        .into_iter()
        .map(Ok)
        .tree_reduce(|one, other| better(one?, other?));
    best.unwrap_or(Ok(Expr::default()))
}

fn choose(typer: &Typer, arguments: Vec<Expr>) -> Result<Expr> {
    let [condition, yes, no] = first(&arguments);
    typer.case(vec![(typer.condition(condition)?, yes)], Some(no))
}
