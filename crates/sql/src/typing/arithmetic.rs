//! Arithmetic that gives the true value or an error. DataFusion's wraps on overflow, and its `/`
//! drops fractions.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, Datum, Decimal128Array};
use arrow::compute::kernels::numeric;
use arrow::datatypes::{DECIMAL128_MAX_SCALE, DataType, Decimal128Type, Float64Type, i256};
use arrow::error::ArrowError;
use datafusion::common::{Result, exec_err, plan_err};
use datafusion::logical_expr::binary::BinaryTypeCoercer;
use datafusion::logical_expr::expr::ScalarFunction;
use datafusion::logical_expr::{
    BinaryExpr, ColumnarValue, Expr, Operator, ScalarFunctionArgs, ScalarUDF, ScalarUDFImpl,
    Signature, Volatility, binary_expr, lit,
};

use super::decimals::{self, Operand};
use super::{Typer, constants};

/// A product of decimals that would have more places than a decimal can gets those of the finer
/// operand.
pub(super) fn product(typer: &Typer, left: Expr, right: Expr) -> Result<Expr> {
    match [typer.type_of(&left)?, typer.type_of(&right)?] {
        [DataType::Decimal128(_, one), DataType::Decimal128(_, other)]
            if one.saturating_add(other) > DECIMAL128_MAX_SCALE =>
        {
            let result = DataType::Decimal128(38, one.max(other));
            constants::fold(call(Operator::Multiply, result, left, right))
        }
        _ => typer.settle(left * right),
    }
}

/// An operator on the bits of integers. DataFusion would drop a fraction.
pub(super) fn on_bits(typer: &Typer, left: Expr, operator: Operator, right: Expr) -> Result<Expr> {
    let types = [typer.type_of(&left)?, typer.type_of(&right)?];
    if !types.iter().all(|it| it.is_integer() || it.is_null()) {
        return plan_err!(
            "only integers have bits, and these are {}",
            typer.type_names([&left, &right])
        );
    }
    typer.settle(binary_expr(left, operator, right))
}

/// `/`, which gives a `double`.
pub(super) fn quotient(typer: &Typer, left: Expr, right: Expr) -> Result<Expr> {
    let types = [typer.type_of(&left)?, typer.type_of(&right)?];
    if !types
        .iter()
        .all(|found| found.is_numeric() || found.is_null())
    {
        return plan_err!("`/` cannot take ({})", typer.type_names([&left, &right]));
    }
    let left = typer.cast(left, &DataType::Float64)?;
    let right = typer.cast(right, &DataType::Float64)?;
    constants::fold(call(Operator::Divide, DataType::Float64, left, right))
}

/// `//`, which gives the whole part of the quotient.
pub(super) fn whole_quotient(typer: &Typer, left: Expr, right: Expr) -> Result<Expr> {
    let types = [typer.type_of(&left)?, typer.type_of(&right)?];
    if types.iter().all(DataType::is_integer) {
        return typer.settle(left / right);
    }
    if !types
        .iter()
        .all(|found| found.is_integer() || found.is_decimal())
    {
        return typer.call_library("trunc", vec![quotient(typer, left, right)?]);
    }
    let rest = typer.settle(left.clone() % right.clone())?;
    let exact = typer.settle(typer.settle(left - rest)? / right)?;
    typer.cast(exact, &DataType::Decimal128(38, 0))
}

/// Replaces an operator on integers or decimals with one that fails on overflow. Its operands must have the
/// types that it needs.
pub(super) fn checked(typer: &Typer, node: Expr) -> Result<Expr> {
    use Operator::{Minus, Multiply, Plus};
    let is_arithmetic = match &node {
        Expr::BinaryExpr(both) => matches!(both.op, Plus | Minus | Multiply),
        other => matches!(other, Expr::Negative(_)),
    };
    let is_ours =
        |found: &DataType| found.is_integer() || matches!(found, DataType::Decimal128(..));
    let result = match &node {
        _ if !is_arithmetic => None,
        Expr::BinaryExpr(BinaryExpr { left, op, right }) => {
            let [left, right] = [typer.type_of(left)?, typer.type_of(right)?];
            Some(BinaryTypeCoercer::new(&left, op, &right).get_result_type()?)
        }
        other => Some(typer.type_of(other)?),
    };
    Ok(match (node, result.filter(is_ours)) {
        (Expr::BinaryExpr(BinaryExpr { left, op, right }), Some(result))
            if typer.type_of(&left)?.is_numeric() =>
        {
            call(op, result, *left, *right)
        }
        (Expr::Negative(value), Some(result)) if result.is_integer() => {
            call(Minus, result.clone(), typer.cast(lit(0), &result)?, *value)
        }
        (other, _) => other,
    })
}

/// The type of `value`, if it is checked arithmetic, without a look at its operands.
pub(super) fn result_type(value: &Expr) -> Option<DataType> {
    let Expr::ScalarFunction(call) = value else {
        return None;
    };
    let checked: &Checked = call.func.inner().downcast_ref()?;
    Some(checked.result.clone())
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

    fn signature(&self) -> &Signature {
        &self.signature
    }

    fn return_type(&self, _: &[DataType]) -> Result<DataType> {
        Ok(self.result.clone())
    }

    fn invoke_with_args(&self, args: ScalarFunctionArgs) -> Result<ColumnarValue> {
        let [left, right] = [0, 1].map(|side| args.args[side].to_array(1));
        let given = [left?, right?];
        let operands = [0, 1].map(|side| Operand {
            values: &given[side],
            is_constant: matches!(args.args[side], ColumnarValue::Scalar(_)),
        });
        if let Some(result) = decimals::of_small(self.operator, operands, &self.result) {
            return Ok(ColumnarValue::Array(Arc::new(result)));
        }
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
            && divisors.values().contains(&0.0)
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
