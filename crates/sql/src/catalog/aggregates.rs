//! The aggregate functions, each of which can also stand before `over`.

use std::sync::Arc;

use anabranch_core::columns::schema_of;
use anabranch_core::types::{canonical, field};
use arrow::datatypes::DataType;
use datafusion::common::{DFSchema, Result, ScalarValue, plan_err};
use datafusion::logical_expr::Operator::{And, Eq, Gt, Minus, Multiply, Plus};
use datafusion::logical_expr::expr::{
    AggregateFunction, NullTreatment, Sort, WindowFunction, WindowFunctionParams,
};
use datafusion::logical_expr::type_coercion::functions::fields_with_udf;
use datafusion::logical_expr::{
    Expr, ExprSchemable, WindowFrame, WindowFunctionDefinition, col, lit,
};
use itertools::Itertools;

use super::{Entry, GroupForm, first, json};
use crate::aggregates::{self, COUNT, ITEMS, Pick};
use crate::typing::{Typer, as_json};

pub(super) const ENTRIES: &[Entry<GroupForm>] = entries! {
    "count([value])" => "the number of values that are not null; `count(*)` counts rows", count;
    "count_if(condition)" | "countif" => "the number of rows for which it is true", |typer, clauses, mut it| count(typer, clauses.only_where(typer, it.remove(0))?, Vec::new());
    "approx_count_distinct(value)" | "approx_distinct" => "`count(distinct value)`, exactly", |typer, clauses, it| count(typer, Clauses { is_distinct: true, ..clauses }, it);
    "sum(number)" => "the sum, in which true counts as 1", sum;
    "product(number)" => "the product, as a `double`", product;
    "avg(number)" => "the average. That of a decimal has four more places, and six at least, and is rounded", average;
    "min(value)" => "the least value", |typer, clauses, it| extreme(typer, "min", clauses, it);
    "any_value(value)" => "the least value, or with an `order by` the first that is not null", any_value;
    "max(value)" => "the greatest value", |typer, clauses, it| extreme(typer, "max", clauses, it);
    "min_by(value, key)" | "arg_min" => "the value of the row with the least key, among those that have both", |typer, clauses, it| by_key(typer, true, clauses, it);
    "max_by(value, key)" | "arg_max" => "as `min_by`, but for the greatest key", |typer, clauses, it| by_key(typer, false, clauses, it);
    "first_value(value)" | "first" => "the value of the first row";
    "last_value(value)" | "last" => "the value of the last row";
    "nth_value(value, n)" => "the value of that row";
    "median(number)" | "approx_median" => "the middle value, or the average of the two";
    "percentile_cont(number, fraction [, centroids])" | "approx_percentile_cont" => "the percentile, between two values if need be; also `percentile_cont(fraction) within group (order by number)`", continuous;
    "percentile_disc(value, fraction)" | "quantile_disc" => "the first value at or past that fraction; also with `within group`", discrete;
    "mode(value)" => "the most frequent value, and of several the least; also with `within group`", mode;
    "array_agg(value)" | "list" => "a list of the values, nulls too";
    "json_agg(value)" | "jsonb_agg" | "json_group_array" => "as `array_agg`, as a JSON array", |typer, clauses, it| json::to_json(typer, clauses.call(typer, "array_agg", it)?);
    "json_object_agg(key, value)" | "jsonb_object_agg" | "json_group_object" => "a JSON object, with a member for each row that has a key", json_object;
    "string_agg(text [, separator])" | "group_concat" | "listagg" => "the texts joined, by default with commas", string_agg;
    "bool_and(condition)" | "every" => "whether all are true";
    "bool_or(condition)" => "whether one is true";
    "bit_and(integer)" => "the bits that all have";
    "bit_or(integer)" => "the bits that one has";
    "bit_xor(integer)" => "the bits that an odd number have";
    "stddev(number)" => "the standard deviation of a sample";
    "stddev_pop(number)" => "as `stddev`, but of a population";
    "var(number)" | "variance" => "the variance of a sample";
    "var_pop(number)" => "as `var`, but of a population";
    "covar_samp(y, x)" => "the covariance of a sample";
    "covar_pop(y, x)" => "as `covar_samp`, but of a population";
    "corr(y, x)" => "the correlation";
    "regr_slope(y, x)" => "the slope of the line that fits best";
    "regr_intercept(y, x)" => "where that line meets the y axis";
    "regr_r2(y, x)" => "the square of the correlation, or 1 if only `x` varies", r_squared;
    "regr_count(y, x)" => "the number of rows that have both";
    "regr_avgx(y, x)" => "the average `x` of those rows";
    "regr_avgy(y, x)" => "their average `y`";
    "regr_sxx(y, x)" => "the sum of the squared deviations of `x`";
    "regr_syy(y, x)" => "as `regr_sxx`, but of `y`";
    "regr_sxy(y, x)" => "the sum of the products of both deviations";
    "grouping(key [, ...])" | "grouping_id" => "in a query, a bit for each key, which is 1 where the row's grouping set lacks it";
};

/// What a call has beside its arguments.
#[derive(Clone, Default)]
pub(crate) struct Clauses {
    pub is_distinct: bool,
    pub filter: Option<Expr>,
    pub order_by: Vec<Sort>,
    pub nulls: Option<NullTreatment>,
    pub over: Option<Over>,
}

#[derive(Clone)]
pub(crate) struct Over {
    pub partition_by: Vec<Expr>,
    pub order_by: Vec<Sort>,
    pub frame: WindowFrame,
}

impl Clauses {
    /// Calls the function of this name in `aggregates`.
    pub fn call(self, typer: &Typer, name: &str, mut args: Vec<Expr>) -> Result<Expr> {
        let of_window = aggregates::window(name).filter(|_| self.over.is_some());
        let (fun, takes_nulls): (WindowFunctionDefinition, _) =
            match (of_window, aggregates::aggregate(name)) {
                (Some(_), _) if self.is_distinct || self.filter.is_some() => {
                    return plan_err!("{name} takes no `distinct` and no `filter` before `over`");
                }
                (Some(function), _) => {
                    (function.clone().into(), !args.is_empty() && name != "ntile")
                }
                (_, Some(function)) => {
                    let fields = args
                        .iter()
                        .map(|it| it.to_field(&typer.schema).map(|it| it.1));
                    fields_with_udf(&fields.collect::<Result<Vec<_>>>()?, &**function)
                        .map_err(|_| typer.cannot_take(name, &args))?;
                    (
                        function.clone().into(),
                        function.supports_null_handling_clause(),
                    )
                }
                _ => return plan_err!("{name} needs `over`"),
            };
        if self.nulls.is_some() && !takes_nulls {
            return plan_err!("{name} takes no `ignore nulls` and no `respect nulls`");
        }
        if self.is_distinct && name == "count" {
            args = args.into_iter().map(|it| typer.key(it)).try_collect()?;
        }
        let call = typer.settle(self.around(fun, args)?)?;
        // The result becomes a column, which has one of the engine's types.
        let stored = match canonical(&typer.type_of(&call)?) {
            DataType::UInt64 if name.ends_with("count") || of_window.is_some() && !takes_nulls => {
                DataType::Int64
            }
            other => other,
        };
        typer.cast(call, &stored)
    }

    fn around(self, fun: WindowFunctionDefinition, args: Vec<Expr>) -> Result<Expr> {
        let Self {
            is_distinct: distinct,
            filter,
            order_by,
            nulls: null_treatment,
            over,
        } = self;
        let filter = filter.map(Box::new);
        match (fun, over) {
            (WindowFunctionDefinition::AggregateUDF(function), None) => {
                let mut call = Expr::AggregateFunction(AggregateFunction::new_udf(
                    function,
                    args,
                    distinct,
                    filter,
                    order_by,
                    null_treatment,
                ));
                let has_order = crate::calls::depends_on_order(&call);
                if let Expr::AggregateFunction(call) = &mut call {
                    call.params.order_by.retain(|_| has_order);
                }
                Ok(call)
            }
            (fun, Some(_)) if distinct && !crate::calls::drops_repeats(fun.name()) => {
                plan_err!("{fun} takes no `distinct` before `over`")
            }
            (fun, Some(over)) if order_by.is_empty() => {
                let params = WindowFunctionParams {
                    args,
                    partition_by: over.partition_by,
                    order_by: over.order_by,
                    window_frame: over.frame,
                    filter,
                    null_treatment,
                    distinct,
                };
                Ok(WindowFunction { fun, params }.into())
            }
            _ => plan_err!("a call with `over` cannot have an order of its own"),
        }
    }

    fn only_where(mut self, typer: &Typer, condition: Expr) -> Result<Self> {
        let condition = typer.condition(condition)?;
        self.filter = Some(match self.filter {
            Some(own) => typer.binary(own, And, condition)?,
            None => condition,
        });
        Ok(self)
    }
}

fn double(typer: &Typer, number: &Expr) -> Result<Expr> {
    match typer.type_of(number)? {
        found if found.is_numeric() || found.is_null() => {
            typer.cast(number.clone(), &DataType::Float64)
        }
        _ => plan_err!(
            "expected a number, and found {}",
            typer.type_names([number])
        ),
    }
}

fn count(typer: &Typer, clauses: Clauses, mut arguments: Vec<Expr>) -> Result<Expr> {
    arguments.resize(1, lit(1_i64));
    clauses.call(typer, "count", arguments)
}

fn sum(typer: &Typer, clauses: Clauses, mut arguments: Vec<Expr>) -> Result<Expr> {
    if matches!(
        typer.type_of(&arguments[0])?,
        DataType::Boolean | DataType::Null
    ) {
        arguments[0] = typer.cast(arguments[0].clone(), &DataType::Int64)?;
    }
    clauses.call(typer, "sum", arguments)
}

fn average(typer: &Typer, clauses: Clauses, arguments: Vec<Expr>) -> Result<Expr> {
    let (digits, places) = match typer.type_of(&arguments[0])? {
        DataType::Decimal128(digits, places) => (digits, places),
        DataType::Interval(_) | DataType::Duration(_) => {
            return average_length(typer, clauses, arguments);
        }
        _ => return clauses.call(typer, "avg", arguments),
    };
    let [sum, count] =
        ["sum", "count"].map(|name| clauses.clone().call(typer, name, arguments.clone()));
    let mean = typer.call("decimal_mean", vec![sum?, count?])?;
    match typer.type_of(&mean)? {
        DataType::Decimal128(_, finer) => {
            let digits = (digits + (finer - places).unsigned_abs()).min(38);
            typer.cast(mean, &DataType::Decimal128(digits, finer))
        }
        _ => Ok(mean),
    }
}

/// DataFusion would cut the last microsecond, where SQL rounds it.
fn average_length(typer: &Typer, clauses: Clauses, arguments: Vec<Expr>) -> Result<Expr> {
    let [sum, count] =
        ["sum", "count"].map(|name| extreme(typer, name, clauses.clone(), arguments.clone()));
    let sum = sum?;
    let length_type = typer.type_of(&sum)?;
    let units = typer.cast(
        typer.cast(sum, &DataType::Int64)?,
        &DataType::Decimal128(20, 0),
    )?;
    let mean = typer.call("decimal_mean", vec![units, count?])?;
    let mean = super::call(typer, "round", vec![mean])?;
    typer.cast(typer.cast(mean, &DataType::Int64)?, &length_type)
}

/// Calls a function that needs an interval's length.
fn extreme(typer: &Typer, name: &str, clauses: Clauses, mut arguments: Vec<Expr>) -> Result<Expr> {
    clauses.call(typer, name, vec![typer.key(arguments.remove(0))?])
}

fn any_value(typer: &Typer, clauses: Clauses, arguments: Vec<Expr>) -> Result<Expr> {
    if clauses.order_by.is_empty() {
        return extreme(typer, "min", clauses, arguments);
    }
    let clauses = clauses.only_where(typer, arguments[0].clone().is_not_null())?;
    clauses.call(typer, "first_value", arguments)
}

fn r_squared(typer: &Typer, clauses: Clauses, arguments: Vec<Expr>) -> Result<Expr> {
    let [of_x, of_y, square] = ["regr_sxx", "regr_syy", "regr_r2"]
        .map(|name| clauses.clone().call(typer, name, arguments.clone()));
    let is_level = typer
        .binary(of_x?, Gt, lit(0.0))?
        .and(typer.binary(of_y?, Eq, lit(0.0))?);
    typer.case(vec![(is_level, lit(1.0))], Some(square?))
}

fn json_object(typer: &Typer, clauses: Clauses, arguments: Vec<Expr>) -> Result<Expr> {
    let [key, value] = first(&arguments);
    let members = string_agg(typer, clauses, vec![json::member(typer, key, value)?])?;
    json::joined(typer, [lit("{"), members, lit("}")]).map(as_json)
}

fn by_key(typer: &Typer, is_least: bool, clauses: Clauses, arguments: Vec<Expr>) -> Result<Expr> {
    let [value, key] = first(&arguments);
    let has_both = value.clone().is_not_null().and(key.clone().is_not_null());
    let mut clauses = clauses.only_where(typer, has_both)?;
    clauses
        .order_by
        .insert(0, typer.key(key)?.sort(is_least, false));
    clauses.call(typer, "first_value", vec![value])
}

/// The aggregate whose result `finish` works out from the list of the values that are not null.
fn collected(
    typer: &Typer,
    clauses: Clauses,
    value: Expr,
    pick: Option<Pick>,
    finish: impl FnOnce(&Typer, Expr) -> Result<Expr>,
) -> Result<Expr> {
    let value = typer.cast(value.clone(), &canonical(&typer.type_of(&value)?))?;
    let list = DataType::new_list(typer.type_of(&value)?, true);
    let of_list = over_column(typer, ITEMS, &list)?;
    let result = finish(&of_list, col(ITEMS))?;
    let result_type = of_list.type_of(&result)?;
    let function = aggregates::collected(of_list.finish(result)?, result_type, pick);
    let mut clauses = clauses.only_where(typer, value.clone().is_not_null())?;
    clauses.order_by.clear();
    typer.settle(clauses.around(function.into(), vec![value])?)
}

fn over_column(typer: &Typer, name: &str, data_type: &DataType) -> Result<Typer> {
    Ok(Typer {
        schema: Arc::new(DFSchema::try_from(schema_of([field(name, data_type)]))?),
        now: typer.now,
    })
}

/// Picks at the `position`, from 1, that follows from the number of values.
fn pick_at(typer: &Typer, position: impl FnOnce(&Typer, Expr) -> Result<Expr>) -> Result<Pick> {
    let of_count = over_column(typer, COUNT, &DataType::Int64)?;
    let position = double(&of_count, &position(&of_count, col(COUNT))?)?;
    Ok(Pick::Position(of_count.finish(position)?))
}

fn product(typer: &Typer, clauses: Clauses, arguments: Vec<Expr>) -> Result<Expr> {
    collected(
        typer,
        clauses,
        double(typer, &arguments[0])?,
        None,
        |typer, items| typer.call("array_product", vec![items]),
    )
}

fn check_fraction(typer: &Typer, fraction: &Expr) -> Result<()> {
    match double(typer, fraction)?.as_literal() {
        Some(ScalarValue::Float64(Some(0.0..=1.0))) => Ok(()),
        _ => plan_err!("a percentile's fraction must be a constant from 0 to 1"),
    }
}

fn is_descending(clauses: &Clauses) -> bool {
    clauses.order_by.first().is_some_and(|key| !key.asc)
}

/// `within group` has become the first argument, and an `order by`.
fn continuous(typer: &Typer, clauses: Clauses, arguments: Vec<Expr>) -> Result<Expr> {
    let [number, mut fraction] = first(&arguments);
    check_fraction(typer, &fraction)?;
    if is_descending(&clauses) {
        fraction = typer.binary(lit(1_i64), Minus, fraction)?;
    }
    let pick = pick_at(typer, |typer, count| {
        let gaps = double(typer, &typer.binary(count, Minus, lit(1_i64))?)?;
        let passed = typer.binary(double(typer, &fraction)?, Multiply, gaps)?;
        typer.binary(lit(1.0), Plus, passed)
    })?;
    collected(
        typer,
        clauses,
        double(typer, &number)?,
        Some(pick),
        |typer, items| typer.call("array_percentile", vec![items, fraction, lit("inclusive")]),
    )
}

fn discrete(typer: &Typer, clauses: Clauses, arguments: Vec<Expr>) -> Result<Expr> {
    let [value, fraction] = first(&arguments);
    if typer.type_of(&value)?.is_nested() {
        return Err(typer.cannot_take("percentile_disc", &[value]));
    }
    check_fraction(typer, &fraction)?;
    let is_descending = is_descending(&clauses);
    let position = |typer: &Typer, count: Expr| {
        let share = typer.binary(count.clone(), Multiply, fraction.clone())?;
        let rank = typer.cast(super::call(typer, "ceil", vec![share])?, &DataType::Int64)?;
        let rank = typer.call("greatest", vec![rank, lit(1_i64)])?;
        match is_descending {
            true => typer.binary(typer.binary(count, Plus, lit(1_i64))?, Minus, rank),
            false => Ok(rank),
        }
    };
    let pick = pick_at(typer, position)?;
    collected(typer, clauses, value, Some(pick), |typer, items| {
        let count = typer.call("array_length", vec![items.clone()])?;
        let position = position(typer, typer.cast(count, &DataType::Int64)?)?;
        let sorted = typer.call("array_sort", vec![items, lit("ASC")])?;
        typer.call("array_element", vec![sorted, position])
    })
}

fn mode(typer: &Typer, clauses: Clauses, mut arguments: Vec<Expr>) -> Result<Expr> {
    if is_descending(&clauses) {
        return plan_err!("mode takes no `desc`");
    }
    collected(
        typer,
        clauses,
        arguments.remove(0),
        Some(Pick::Commonest),
        |typer, items| typer.call("array_mode", vec![items]),
    )
}

fn string_agg(typer: &Typer, mut clauses: Clauses, mut arguments: Vec<Expr>) -> Result<Expr> {
    arguments.resize(2, lit(","));
    let [value, separator] = first(&arguments);
    if !clauses.is_distinct || typer.type_of(&value)?.is_string() {
        return clauses.call(typer, "string_agg", vec![typer.text(value)?, separator]);
    }
    // The values sort by their own type, and a distinct call can be ordered only by its argument.
    clauses = clauses.only_where(typer, value.clone().is_not_null())?;
    super::call(
        typer,
        "array_to_string",
        vec![clauses.call(typer, "array_agg", vec![value])?, separator],
    )
}
