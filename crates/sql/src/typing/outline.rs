//! Finds the type of an expression in one walk.
//!
//! To learn a call's type, DataFusion names every part of it in full, which takes very long in a
//! long sum. So it is shown only the call, with a stand-in for each operand.

use std::sync::Arc;

use anabranch_core::types::TEXT;
use arrow::datatypes::{DataType, Field};
use datafusion::common::{DFSchema, Result};
use datafusion::logical_expr::binary::BinaryTypeCoercer;
use datafusion::logical_expr::expr::Placeholder;
use datafusion::logical_expr::{Expr, ExprSchemable, Operator};
use itertools::Itertools;

use super::arithmetic;

pub(crate) fn type_of(value: &Expr, schema: &DFSchema) -> Result<DataType> {
    match value {
        _ if let Some(known) = arithmetic::result_type(value) => Ok(known),
        // A chain of operators grows on the left, so the right operand decides wherever it can.
        Expr::BinaryExpr(both) => match (both.op, type_of(&both.right, schema)?) {
            (Operator::And | Operator::Or, _) => Ok(DataType::Boolean),
            (Operator::StringConcat, TEXT) => Ok(TEXT),
            (operator, DataType::Float64) if operator.is_numerical_operators() => {
                Ok(DataType::Float64)
            }
            (operator, right) => {
                let left = type_of(&both.left, schema)?;
                BinaryTypeCoercer::new(&left, &operator, &right).get_result_type()
            }
        },
        Expr::ScalarFunction(call) => {
            let arguments = call.args.iter().map(|it| stand_in(it, "", schema));
            call.func.call(arguments.try_collect()?).get_type(schema)
        }
        other => other.get_type(schema),
    }
}

/// A placeholder called `id` with the type of `value`. A constant stands for itself, since a type
/// may depend on its value.
pub(super) fn stand_in(value: &Expr, id: &str, schema: &DFSchema) -> Result<Expr> {
    if value.as_literal().is_some() {
        return Ok(value.clone());
    }
    let field = Arc::new(Field::new("", type_of(value, schema)?, true));
    let placeholder = Placeholder::new_with_field(id.to_owned(), Some(field));
    Ok(Expr::Placeholder(placeholder))
}
