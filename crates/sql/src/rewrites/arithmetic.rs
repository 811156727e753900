//! Arithmetic that gives the true value or an error. DataFusion's wraps on overflow, and its `/`
//! drops fractions.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, Datum, Decimal128Array};
use arrow::compute::kernels::numeric;
use arrow::datatypes::{DECIMAL128_MAX_SCALE, DataType, Decimal128Type, Float64Type, i256};
use arrow::error::ArrowError;
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::common::{DFSchema, Result, exec_err};
use datafusion::logical_expr::expr::ScalarFunction;
use datafusion::logical_expr::planner::{ExprPlanner, PlannerResult, RawBinaryExpr};
use datafusion::logical_expr::{
    BinaryExpr, ColumnarValue, Expr, ExprSchemable, Operator, ScalarFunctionArgs, ScalarUDF,
    ScalarUDFImpl, Signature, Volatility, cast, lit,
};
use datafusion::sql::sqlparser::ast::BinaryOperator;

/// Makes `/` on numbers give a `double`, and `//` the whole part of the quotient. A product of
/// decimals that would have more places than a decimal can gets those of the finer operand.
#[derive(Debug)]
pub(crate) struct Division;

impl ExprPlanner for Division {
    fn plan_binary_op(
        &self,
        expr: RawBinaryExpr,
        schema: &DFSchema,
    ) -> Result<PlannerResult<RawBinaryExpr>> {
        let is_number = |side: &Expr| {
            side.get_type(schema)
                .is_ok_and(|found| found.is_numeric() || found.is_null())
        };
        let is_integer = |side: &Expr| side.get_type(schema).is_ok_and(|found| found.is_integer());
        let is_exact = |side: &Expr| {
            side.get_type(schema)
                .is_ok_and(|found| found.is_integer() || found.is_decimal())
        };
        let quotient = |RawBinaryExpr { left, right, .. }| {
            call(
                Operator::Divide,
                DataType::Float64,
                cast(left, DataType::Float64),
                cast(right, DataType::Float64),
            )
        };
        let scale = |side: &Expr| match side.get_type(schema) {
            Ok(DataType::Decimal128(_, scale)) => scale,
            _ => 0,
        };
        Ok(match expr.op {
            BinaryOperator::Multiply
                if scale(&expr.left).saturating_add(scale(&expr.right)) > DECIMAL128_MAX_SCALE =>
            {
                let result = DataType::Decimal128(38, scale(&expr.left).max(scale(&expr.right)));
                PlannerResult::Planned(call(Operator::Multiply, result, expr.left, expr.right))
            }
            BinaryOperator::Divide if is_number(&expr.left) && is_number(&expr.right) => {
                PlannerResult::Planned(quotient(expr))
            }
            BinaryOperator::DuckIntegerDivide
                if is_integer(&expr.left) && is_integer(&expr.right) =>
            {
                PlannerResult::Planned(expr.left / expr.right)
            }
            BinaryOperator::DuckIntegerDivide if is_exact(&expr.left) && is_exact(&expr.right) => {
                PlannerResult::Planned(cast(
                    (expr.left.clone() - expr.left % expr.right.clone()) / expr.right,
                    DataType::Decimal128(38, 0),
                ))
            }
            BinaryOperator::DuckIntegerDivide => PlannerResult::Planned(
                datafusion::functions::math::expr_fn::trunc(vec![quotient(expr)]),
            ),
            _ => PlannerResult::Original(expr),
        })
    }
}

/// Replaces each operator that could overflow with one that fails then. The operands' types must
/// already be coerced.
pub(crate) fn check_overflow(expr: Expr, schema: &DFSchema) -> Result<Transformed<Expr>> {
    // A sum or a product of decimals gets more digits, until it has the most that there are.
    let can_overflow =
        |found: DataType| found.is_integer() || matches!(found, DataType::Decimal128(38, _));
    expr.transform_down(|expr| {
        let is_arithmetic = match &expr {
            Expr::BinaryExpr(both) => matches!(
                both.op,
                Operator::Plus | Operator::Minus | Operator::Multiply
            ),
            other => matches!(other, Expr::Negative(_)),
        };
        let Some(result) = is_arithmetic
            .then(|| expr.get_type(schema).ok())
            .flatten()
            .filter(|found| can_overflow(found.clone()))
        else {
            return Ok(Transformed::no(expr));
        };
        Ok(match expr {
            Expr::BinaryExpr(BinaryExpr { left, op, right })
                if left.get_type(schema)?.is_numeric() =>
            {
                Transformed::yes(call(op, result, *left, *right))
            }
            Expr::Negative(value) if result.is_integer() => Transformed::yes(call(
                Operator::Minus,
                result.clone(),
                cast(lit(0), result),
                *value,
            )),
            other => Transformed::no(other),
        })
    })
}

fn call(operator: Operator, result: DataType, left: Expr, right: Expr) -> Expr {
    let function = Checked {
        name: operator.to_string(),
        operator,
        result,
        signature: Signature::any(2, Volatility::Immutable),
    };
    Expr::ScalarFunction(ScalarFunction::new_udf(
        Arc::new(ScalarUDF::new_from_impl(function)),
        vec![left, right],
    ))
}

#[derive(Debug, PartialEq, Eq, Hash)]
struct Checked {
    name: String,
    operator: Operator,
    result: DataType,
    signature: Signature,
}

impl ScalarUDFImpl for Checked {
    fn name(&self) -> &str {
        &self.name
    }

    fn schema_name(&self, args: &[Expr]) -> Result<String> {
        Ok(format!(
            "({} {} {})",
            args[0].schema_name(),
            self.name,
            args[1].schema_name()
        ))
    }

    fn signature(&self) -> &Signature {
        &self.signature
    }

    fn return_type(&self, _: &[DataType]) -> Result<DataType> {
        Ok(self.result.clone())
    }

    fn invoke_with_args(&self, args: ScalarFunctionArgs) -> Result<ColumnarValue> {
        let left = args.args[0].to_array(args.number_rows)?;
        let right = args.args[1].to_array(args.number_rows)?;
        let kernel: fn(&dyn Datum, &dyn Datum) -> _ = match self.operator {
            Operator::Plus => numeric::add,
            Operator::Minus => numeric::sub,
            Operator::Multiply => numeric::mul,
            _ => numeric::div,
        };
        let result = match (
            self.operator,
            left.as_primitive_opt(),
            right.as_primitive_opt(),
        ) {
            (Operator::Multiply, Some(left), Some(right)) if is_too_fine(left, right) => {
                fine_product(left, right)?
            }
            _ => kernel(&left, &right)?,
        };
        if let Some(divisors) = right.as_primitive_opt::<Float64Type>()
            && divisors
                .values()
                .iter()
                .enumerate()
                .any(|(row, divisor)| *divisor == 0.0 && result.is_valid(row))
        {
            return exec_err!("division by zero; to get null instead, divide by nullif(x, 0)");
        }
        if let Some(decimals) = result.as_primitive_opt::<Decimal128Type>() {
            decimals.validate_decimal_precision(decimals.precision())?;
        }
        Ok(ColumnarValue::Array(result))
    }
}

fn is_too_fine(left: &Decimal128Array, right: &Decimal128Array) -> bool {
    left.scale().saturating_add(right.scale()) > DECIMAL128_MAX_SCALE
}

/// The exact product, in the greater of the two scales.
fn fine_product(left: &Decimal128Array, right: &Decimal128Array) -> Result<ArrayRef> {
    let scale = left.scale().max(right.scale());
    let surplus =
        i256::from(10).wrapping_pow(left.scale().min(right.scale()).unsigned_abs().into());
    let product: Decimal128Array = arrow::compute::try_binary(left, right, |left, right| {
        let product = i256::from_i128(left).wrapping_mul(i256::from_i128(right));
        let exact = (product % surplus == i256::ZERO)
            .then(|| (product / surplus).to_i128())
            .flatten();
        exact.ok_or_else(|| {
            ArrowError::ComputeError(format!(
                "a product does not fit decimal(38,{scale}); round or cast an operand first"
            ))
        })
    })?;
    Ok(Arc::new(product.with_precision_and_scale(38, scale)?))
}
