//! The functions on lists, structs and maps.

use anabranch_core::types::TEXT;
use arrow::datatypes::DataType;
use datafusion::common::{Result, plan_err};
use datafusion::logical_expr::expr::Unnest;
use datafusion::logical_expr::{Expr, lit};
use itertools::Itertools;

use super::{Entry, ScalarForm, first};
use crate::functions::has_own_text;
use crate::typing::{INTERVAL, Typer};

pub(super) const ENTRIES: &[Entry<ScalarForm>] = entries! {
    "make_array([item, ...])" | "list_value" => "a list, as `[a, b]` does";
    "generate_series(start [, stop [, step]])" => "a list of the integers or times from `start` to `stop`. In `from`, it gives rows", |typer, it| series(typer, "generate_series", it);
    "range(start [, stop [, step]])" => "as `generate_series`, but without `stop` itself. `range(n)` starts at 0", |typer, it| series(typer, "range", it);
    "unnest(list)" => "in a query, a row for each item", unnest;
    "array_repeat(item, count)" => "a list of the item, so many times";
    "array_length(list [, dimension])" => "the number of items";
    "cardinality(list)" => "the number of items at all depths, or of a map's entries";
    "empty(list)" => "whether it has no items";
    "array_dims(list)" => "a list of its length at each depth";
    "array_ndims(list)" => "its depth";
    "array_element(list, position)" => "one item, counted from 1, as `list[position]` does";
    "array_slice(list, first, last [, step])" => "some items, as `list[first:last]` does";
    "array_any_value(list)" => "the first item that is not null";
    "array_has(list, item)" => "whether the list holds the item";
    "array_has_all(list, items)" => "whether it holds all of them";
    "array_has_any(list, items)" => "whether it holds one of them that is not null", has_any;
    "array_position(list, item [, start])" => "where the item first stands, or else null";
    "array_positions(list, item)" => "a list of all its places";
    "array_append(list, item)" => "the list with the item at its end";
    "array_prepend(item, list)" => "the list with the item at its start";
    "array_concat(list [, ...])" => "the lists joined";
    "array_pop_back(list)" => "the list without its last item";
    "array_pop_front(list)" => "the list without its first item";
    "array_remove(list, item)" => "the list without the item's first occurrence";
    "array_remove_n(list, item, count)" => "the list without so many occurrences";
    "array_remove_all(list, item)" => "the list without any";
    "array_replace(list, old, new)" => "the list with the first `old` replaced";
    "array_replace_n(list, old, new, count)" => "the list with so many replaced";
    "array_replace_all(list, old, new)" => "the list with each replaced";
    "array_resize(list, length [, filler])" => "the list, cut or filled up";
    "array_compact(list)" => "the list without its nulls";
    "array_distinct(list)" => "the list without repeats";
    "array_reverse(list)" => "the list backwards";
    "array_sort(list [, direction [, nulls]])" => "the list sorted, `'asc'` or `'desc'`, and with `'nulls first'` or `'nulls last'`";
    "array_union(a, b)" => "the distinct items of both";
    "array_intersect(a, b)" => "the distinct items that both hold";
    "array_except(a, b)" => "the distinct items that only `a` holds";
    "arrays_zip(list [, ...])" => "a list of structs, each with one item of every list";
    "flatten(lists)" => "one list from a list of lists";
    "array_to_string(list, separator [, missing])" => "the items joined, with `missing` for a null", to_string;
    "array_min(list)" => "the least item";
    "array_max(list)" => "the greatest item";
    "array_sum(list)" => "the sum of the items";
    "array_avg(list)" => "their average";
    "array_product(list)" => "their product";
    "array_percentile(list, fraction, method)" => "a [percentile](functions.md#numbers) of the items";
    "array_add(a, b)" => "the sums of the items, pair by pair";
    "array_subtract(a, b)" => "their differences";
    "array_scale(list, factor)" => "each item times the factor";
    "array_normalize(list)" => "the vector of length 1 in the same direction";
    "array_distance(a, b)" => "the Euclidean distance of two vectors";
    "cosine_distance(a, b)" => "1 less the cosine of their angle";
    "inner_product(a, b)" => "their dot product";
    "named_struct(name, value [, ...])" => "a struct, as `{'name': value}` does";
    "struct(value [, ...])" => "a struct whose fields are `c0`, `c1` and so on";
    "get_field(value, name [, ...])" => "a field of a struct or a map, as `value['name']` does";
    "map(keys, values [, ...])" | "make_map" => "a map from two lists, or from keys and values in turn", map;
    "map_keys(map)" => "a list of the keys";
    "map_values(map)" => "a list of the values";
    "map_entries(map)" => "a list of structs, each with a key and its value";
    "map_extract(map, key)" => "a list that holds the key's value";
};

fn unnest(typer: &Typer, mut arguments: Vec<Expr>) -> Result<Expr> {
    match typer.type_of(&arguments[0])? {
        DataType::List(_) => Ok(Expr::Unnest(Unnest::new(arguments.remove(0)))),
        _ => Err(typer.cannot_take("unnest", &arguments)),
    }
}

fn has_any(typer: &Typer, mut arguments: Vec<Expr>) -> Result<Expr> {
    if matches!(typer.type_of(&arguments[1])?, DataType::List(_)) {
        arguments[1] = typer.call("array_compact", vec![arguments[1].clone()])?;
    }
    typer.call("array_has_any", arguments)
}

fn to_string(typer: &Typer, mut arguments: Vec<Expr>) -> Result<Expr> {
    let list = typer.type_of(&arguments[0])?;
    if matches!(list, DataType::List(item) if has_own_text(item.data_type())) {
        arguments[0] = typer.cast(arguments[0].clone(), &DataType::new_list(TEXT, true))?;
    }
    typer.call("array_to_string", arguments)
}

fn series(typer: &Typer, function: &str, mut arguments: Vec<Expr>) -> Result<Expr> {
    let types: Vec<_> = arguments.iter().map(|it| typer.type_of(it)).try_collect()?;
    let end = lit(if function == "range" {
        "excluded"
    } else {
        "included"
    });
    if types
        .iter()
        .all(|found| found.is_integer() || found.is_null())
    {
        if arguments.len() == 1 {
            arguments.insert(0, lit(0_i64));
        }
        arguments.resize(3, lit(1_i64));
        arguments.push(end);
        return typer.call("integer_series", arguments);
    }
    if arguments.len() < 3 || types.iter().any(DataType::is_numeric) {
        return plan_err!("{function} takes integers, or two times and an interval");
    }
    let [start, stop, step] = first(&arguments);
    let time = match typer.common_type([&start, &stop].into_iter())? {
        zoned @ DataType::Timestamp(_, Some(_)) => zoned,
        _ => crate::typing::TIMESTAMP,
    };
    let [start, stop] = [start, stop].map(|value| typer.cast(value, &time));
    typer.call(
        "time_series",
        vec![start?, stop?, typer.cast(step, &INTERVAL)?, end],
    )
}

fn map(typer: &Typer, arguments: Vec<Expr>) -> Result<Expr> {
    let is_list = |value: &Expr| matches!(typer.type_of(value), Ok(DataType::List(_)));
    match arguments.len() {
        2 if arguments.iter().all(is_list) => typer.call("map", arguments),
        count if count % 2 == 1 => plan_err!("a map needs a value for each key"),
        _ => {
            let (keys, values) = arguments.into_iter().tuples().unzip();
            let [keys, values] = [keys, values].map(|items| typer.call("make_array", items));
            typer.call("map", vec![keys?, values?])
        }
    }
}
