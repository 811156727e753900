//! Works out at planning what is the same for every row.

use anabranch_core::columns::schema_of;
use arrow::array::{RecordBatch, RecordBatchOptions};
use datafusion::common::tree_node::{Transformed, TreeNode, TreeNodeRecursion};
use datafusion::common::{DFSchema, Result, ScalarValue};
use datafusion::logical_expr::physical_planning_context::PhysicalPlanningContext;
use datafusion::logical_expr::{Expr, ExprSchemable, Volatility};
use datafusion::physical_expr::create_physical_expr;

use super::conversion::with_one_nan;
use super::floats;
use crate::settings::props;

/// The value of `node`, if its operands are constants. One that fails stays, since no row may reach
/// it. A constant that is not of its type is an error at once.
pub(super) fn fold(node: Expr) -> Result<Expr> {
    let mut is_constant = match &node {
        Expr::ScalarFunction(call) => call.func.signature().volatility == Volatility::Immutable,
        Expr::Column(_) | Expr::Literal(..) | Expr::Unnest(_) => false,
        Expr::AggregateFunction(_) | Expr::WindowFunction(_) => false,
        _ => true,
    };
    node.apply_children(|operand| {
        is_constant &= operand.as_literal().is_some();
        Ok(TreeNodeRecursion::Continue)
    })?;
    match is_constant.then(|| evaluate(&node)) {
        Some(Ok(value)) => Ok(Expr::Literal(value, None)),
        Some(Err(error)) if matches!(node, Expr::Cast(_)) => Err(error),
        _ => Ok(node),
    }
}

pub(super) fn fold_all(value: Expr) -> Result<Expr> {
    let folded = value.transform_up(|node| fold(node).map(Transformed::yes))?;
    Ok(folded.data)
}

fn evaluate(constant: &Expr) -> Result<ScalarValue> {
    let schema = DFSchema::empty();
    let context = PhysicalPlanningContext::default();
    let options = RecordBatchOptions::new().with_row_count(Some(1));
    let row = RecordBatch::try_new_with_options(schema_of([]), Vec::new(), &options)?;
    let evened = floats::evened(constant.clone(), &schema)?.data;
    let values = create_physical_expr(&evened, &schema, &props(), &context)?
        .evaluate(&row)?
        .into_array(1)?;
    let value = ScalarValue::try_from_array(&with_one_nan(&values), 0)?;
    match constant.get_type(&schema)? {
        planned if planned == value.data_type() => Ok(value),
        planned => value.cast_to(&planned),
    }
}
