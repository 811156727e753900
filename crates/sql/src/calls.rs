//! Questions about the calls in an expression: whether a result varies, whether it depends on the
//! order of rows, and whether it may fail.

use arrow::datatypes::{DataType, TimeUnit};
use datafusion::common::DFSchema;
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::logical_expr::expr::WindowFunction;
use datafusion::logical_expr::{Expr, Operator, WindowFrameUnits, WindowFunctionDefinition};

use crate::typing::type_of;

/// The aggregates whose results depend on the order of their rows.
const ORDERED: [&str; 5] = [
    "array_agg",
    "first_value",
    "last_value",
    "nth_value",
    "string_agg",
];

/// Whether `expr` calls an aggregate whose result depends on the order of its rows.
pub fn depends_on_order(expr: &Expr) -> bool {
    matches!(expr, Expr::AggregateFunction(call) if ORDERED.contains(&call.func.name()))
}

/// Whether the aggregate of this name heeds `distinct` by itself. Others must be kept from the
/// repeats.
pub fn drops_repeats(function: &str) -> bool {
    [
        "array_agg",
        "avg",
        "collect",
        "count",
        "max",
        "min",
        "string_agg",
        "sum",
    ]
    .contains(&function)
}

/// `value`, with each of its aggregates taking only the rows for which `condition` is true.
pub fn only_where(value: Expr, condition: &Expr) -> anabranch_core::Result<Expr> {
    let filtered = value.transform_up(|mut part| {
        if let Expr::AggregateFunction(call) = &mut part {
            let both = call
                .params
                .filter
                .take()
                .map(|own| condition.clone().and(*own));
            call.params.filter = Some(Box::new(both.unwrap_or_else(|| condition.clone())));
        }
        Ok(Transformed::yes(part))
    })?;
    Ok(filtered.data)
}

/// Whether `expr` can differ between two rows.
pub fn varies(expr: &Expr) -> bool {
    expr.any_column_refs() || expr.is_volatile()
}

/// Whether a window's result depends on an order that it does not give.
pub fn lacks_order(WindowFunction { fun, params }: &WindowFunction) -> bool {
    // DataFusion orders a window that has no `order by` by a constant.
    let is_ordered = params.order_by.iter().any(|key| varies(&key.expr));
    let frame = &params.window_frame;
    let counts_rows = frame.units == WindowFrameUnits::Rows
        && !(frame.start_bound.is_unbounded() && frame.end_bound.is_unbounded());
    !is_ordered
        && (counts_rows
            || matches!(fun, WindowFunctionDefinition::WindowUDF(_))
            || ORDERED.contains(&fun.name()))
}

/// The functions that give a value for any arguments of the right types. An overflow is taken to be
/// too rare to count.
const TOTAL: [&str; 39] = [
    "",
    "*",
    "+",
    "-",
    "abs",
    "as_plain_text",
    "btrim",
    "ceil",
    "character_length",
    "concat",
    "concat_ws",
    "contains",
    "date_add",
    "date_diff",
    "date_part",
    "date_trunc",
    "day",
    "ends_with",
    "floor",
    "fold_case",
    "get_field",
    "greatest",
    "least",
    "left",
    "lower",
    "ltrim",
    "matches",
    "month",
    "nullif",
    "regexp_like",
    "replace",
    "right",
    "round",
    "rtrim",
    "starts_with",
    "strpos",
    "substr",
    "upper",
    "year",
];

/// Whether some row could make `value` fail, so that it must not be worked out for rows which the
/// query keeps from it.
pub(crate) fn may_fail(value: &Expr, schema: &DFSchema) -> bool {
    let may_fail = |part: &Expr| match part {
        Expr::Cast(cast) => type_of(&cast.expr, schema).map(|from| {
            let to = cast.field.data_type();
            let is_to_float = from.is_numeric() && to.is_floating();
            let is_to_day = from.is_temporal() && *to == DataType::Date32;
            !(keeps_values(&from, to) || is_to_float || is_to_day || to.is_string())
        }),
        Expr::BinaryExpr(both) if matches!(both.op, Operator::Divide | Operator::Modulo) => {
            Ok(both.right.as_literal().is_none())
        }
        Expr::ScalarFunction(call) if call.name() == "/" => Ok(call.args[1].as_literal().is_none()),
        Expr::ScalarFunction(call) => Ok(!TOTAL.contains(&call.name())),
        _ => Ok(false),
    };
    value.exists(may_fail).unwrap_or(true)
}

/// Whether a cast changes no value, and so neither their order.
pub(crate) fn keeps_values(from: &DataType, to: &DataType) -> bool {
    use DataType::*;
    // The digits before the point, and those after it.
    let digits = |number: &DataType| match number {
        Int8 | UInt8 => Some((3, 0)),
        Int16 | UInt16 => Some((5, 0)),
        Int32 | UInt32 => Some((10, 0)),
        Int64 | UInt64 => Some((20, 0)),
        Decimal128(digits, places) => Some((i16::from(*digits) - i16::from(*places), *places)),
        _ => None,
    };
    match (from, to) {
        (Null, _) | (Float32, Float64) | (Date32, Timestamp(TimeUnit::Microsecond, _)) => true,
        (Timestamp(from, _), Timestamp(to, _)) => from == to,
        _ if from.is_integer() && to.is_integer() => {
            to.is_signed_integer() && from.primitive_width() < to.primitive_width()
        }
        (_, Decimal128(..)) => (digits(from).zip(digits(to)))
            .is_some_and(|(from, to)| from.0 <= to.0 && from.1 <= to.1),
        _ => from.is_string() && to.is_string(),
    }
}
