//! Questions about the calls in an expression: whether a result varies, whether it depends on the
//! order of rows, and whether it may fail.

use arrow::datatypes::DataType;
use datafusion::common::DFSchema;
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::logical_expr::expr::WindowFunction;
use datafusion::logical_expr::{Expr, Operator, WindowFrameUnits, WindowFunctionDefinition};

use crate::typing::{keeps_values, type_of, unconverted};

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

/// Whether `expr` calls an aggregate whose state grows with each row, so that an early stage in each
/// copy would save nothing.
pub fn keeps_every_value(expr: &Expr) -> bool {
    const COLLECTING: [&str; 5] = ["array_agg", "collect", "median", "nth_value", "string_agg"];
    matches!(expr, Expr::AggregateFunction(call) if COLLECTING.contains(&call.func.name()))
}

/// `value`, without the conversions that only make equal numbers look alike.
pub fn bare(value: &Expr) -> &Expr {
    unconverted(value).map_or(value, bare)
}

/// Whether the aggregate of this name heeds `distinct` in a window.
pub(crate) fn drops_repeats(function: &str) -> bool {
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
const TOTAL: [&str; 41] = [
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
    "full_upper",
    "get_field",
    "greatest",
    "least",
    "left",
    "lower",
    "ltrim",
    "matches",
    "month",
    "nullif",
    "plain_digits",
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
