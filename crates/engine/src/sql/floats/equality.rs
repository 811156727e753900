//! Makes floating-point numbers that SQL holds equal compare so. Arrow and DataFusion often compare their bits.
//!
//! A NaN with its sign set, as processors make them, would be less than any number. So every NaN gets the same bits
//! where it arises: in an expression, or in the output of a task. A `-0` is kept, and becomes `0` only as a key.

use std::sync::Arc;

use arrow::array::{ArrayRef, ArrowPrimitiveType, AsArray};
use arrow::datatypes::{DataType, Float32Type, Float64Type};
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::common::utils::normalize_float_zero;
use datafusion::common::{DFSchema, Result};
use datafusion::logical_expr::expr::ScalarFunction;
use datafusion::logical_expr::utils::merge_schema;
use datafusion::logical_expr::{
    BinaryExpr, ColumnarValue, Distinct, Expr, LogicalPlan, Operator, ScalarFunctionArgs, ScalarUDF, ScalarUDFImpl,
    Signature, SortExpr, Volatility,
};

use super::is_float;

/// The same values, with one kind of NaN.
pub(crate) fn with_one_nan(values: &ArrayRef) -> ArrayRef {
    fn replace<T: ArrowPrimitiveType>(
        values: &ArrayRef,
        is_nan: impl Fn(T::Native) -> bool,
        nan: T::Native,
    ) -> ArrayRef {
        let numbers = values.as_primitive::<T>();
        // Without an early exit, this is vectorised.
        match numbers.values().iter().fold(false, |found, number| found | is_nan(*number)) {
            true => Arc::new(numbers.unary::<_, T>(|number| if is_nan(number) { nan } else { number })),
            false => values.clone(),
        }
    }
    match values.data_type() {
        DataType::Float32 => replace::<Float32Type>(values, f32::is_nan, f32::NAN),
        DataType::Float64 => replace::<Float64Type>(values, f64::is_nan, f64::NAN),
        _ => values.clone(),
    }
}

/// Evens out the NaNs that `expr` computes, and the zeros that it matches. Its types must already be coerced.
pub(crate) fn in_expression(expr: Expr, schema: &DFSchema) -> Result<Transformed<Expr>> {
    let settle = |part: Expr| {
        let is_call = matches!(part, Expr::TryCast(_) | Expr::ScalarFunction(_)) && evened(&part).is_none();
        Ok(if is_call || is_arithmetic(&part) { Kind::Nan.even(part, schema) } else { Transformed::no(part) })
    };
    let as_key = |operand| settle(operand)?.transform_data(|operand| Ok(Kind::Zero.even(operand, schema)));
    let inside = expr.transform_up(|part| match part {
        _ if is_arithmetic(&part) || evened(&part).is_some() => Ok(Transformed::no(part)),
        _ if matches_bits(&part, schema) => part.map_children(as_key),
        _ => part.map_children(settle),
    })?;
    inside.transform_data(settle)
}

/// What a query needs besides, since it hands on the results of its aggregates and windows inside one task.
pub(crate) fn in_query(expr: Expr, schema: &DFSchema) -> Result<Transformed<Expr>> {
    expr.transform_up(|part| match &part {
        // The columns of its inputs are qualified.
        Expr::Column(column) if column.relation.is_none() => Ok(Kind::Nan.even(part, schema)),
        _ => Ok(in_window(part, schema)),
    })
}

/// Evens out the zeros in the keys of `call`, if it is that of a window function.
pub(crate) fn in_window(call: Expr, schema: &DFSchema) -> Transformed<Expr> {
    let Expr::WindowFunction(mut window) = call else { return Transformed::no(call) };
    even_keys(&mut window.params.partition_by, &mut window.params.order_by, schema);
    Transformed::yes(Expr::WindowFunction(window))
}

/// Evens out the zeros in the keys by which a node of a query sorts.
pub(crate) fn in_sort(mut node: LogicalPlan) -> LogicalPlan {
    let schema = merge_schema(&node.inputs());
    match &mut node {
        LogicalPlan::Sort(sort) => even_keys(&mut [], &mut sort.expr, &schema),
        LogicalPlan::Distinct(Distinct::On(on)) => {
            even_keys(&mut [], on.sort_expr.as_deref_mut().unwrap_or_default(), &schema)
        }
        _ => {}
    }
    node
}

fn even_keys(groups: &mut [Expr], order: &mut [SortExpr], schema: &DFSchema) {
    for key in groups.iter_mut().chain(order.iter_mut().map(|key| &mut key.expr)) {
        *key = Kind::Zero.even(std::mem::take(key), schema).data;
    }
}

/// What `expr` evens out, if that is all it does.
pub(crate) fn evened(expr: &Expr) -> Option<&Expr> {
    let Expr::ScalarFunction(call) = expr else { return None };
    call.func.inner().downcast_ref::<Evened>().and(call.args.first())
}

/// Whether `expr` turns a NaN into a NaN, so that only its result needs evening out.
fn is_arithmetic(expr: &Expr) -> bool {
    match expr {
        Expr::Negative(_) => true,
        Expr::BinaryExpr(both) => both.op.is_numerical_operators(),
        Expr::ScalarFunction(call) => call.name() == "/",
        Expr::Cast(cast) => cast.field.data_type().is_floating(),
        _ => false,
    }
}

/// Whether `expr` would tell the two zeros apart in its operands.
fn matches_bits(expr: &Expr, schema: &DFSchema) -> bool {
    match expr {
        Expr::InList(_) => true,
        // The optimiser makes a list of several such comparisons.
        Expr::BinaryExpr(BinaryExpr { left, op: Operator::Eq | Operator::NotEq, right }) => {
            [left, right].iter().any(|side| !side.any_column_refs() && !side.contains_outer())
        }
        Expr::Case(case) => case.expr.as_ref().is_some_and(|subject| is_float(subject, schema)),
        Expr::ScalarFunction(call) => call.name() == "nullif",
        Expr::AggregateFunction(call) => call.params.distinct,
        Expr::WindowFunction(call) => call.params.distinct,
        _ => false,
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
enum Kind {
    Nan,
    Zero,
}

impl Kind {
    fn even(self, expr: Expr, schema: &DFSchema) -> Transformed<Expr> {
        if !is_float(&expr, schema) {
            return Transformed::no(expr);
        }
        let function = ScalarUDF::new_from_impl(Evened(self, Signature::any(1, Volatility::Immutable)));
        Transformed::yes(Expr::ScalarFunction(ScalarFunction::new_udf(Arc::new(function), vec![expr])))
    }
}

/// It has no name, so messages and plans show it as a pair of brackets.
#[derive(Debug, PartialEq, Eq, Hash)]
struct Evened(Kind, Signature);

impl ScalarUDFImpl for Evened {
    fn name(&self) -> &str {
        ""
    }

    fn signature(&self) -> &Signature {
        &self.1
    }

    fn return_type(&self, args: &[DataType]) -> Result<DataType> {
        Ok(args[0].clone())
    }

    fn invoke_with_args(&self, args: ScalarFunctionArgs) -> Result<ColumnarValue> {
        let values = args.args[0].to_array(args.number_rows)?;
        Ok(ColumnarValue::Array(match self.0 {
            Kind::Nan => with_one_nan(&values),
            Kind::Zero => normalize_float_zero(&values),
        }))
    }
}
