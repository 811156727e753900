//! Questions about the calls in an expression: whether a result varies, and whether it depends on
//! the order of rows.

use datafusion::logical_expr::expr::WindowFunction;
use datafusion::logical_expr::{Expr, WindowFrameUnits, WindowFunctionDefinition};

/// The aggregates whose results depend on the order of their rows.
pub(crate) const ORDERED: [&str; 5] = [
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

/// An aggregate call, much as the user wrote it.
pub fn describe_call(call: &Expr) -> String {
    call.human_display()
        .to_string()
        .replace("count(1)", "count(*)")
}
