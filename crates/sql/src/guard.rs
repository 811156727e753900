//! Makes `a and b` work out `b` only for the rows that `a` leaves undecided, and likewise `or`.
//!
//! DataFusion does that for some batches and not for others, so whether `x <> 0 and 1 / x > 2`
//! failed would depend on the batch size.

use std::fmt;
use std::sync::Arc;

use arrow::array::{Array, AsArray, BooleanArray, RecordBatch};
use arrow::compute::{and_kleene, or_kleene};
use arrow::datatypes::{DataType, Schema};
use datafusion::common::Result;
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::logical_expr::{ColumnarValue, Operator};
use datafusion::physical_expr::expressions::{BinaryExpr, CastExpr};
use datafusion::physical_expr::{PhysicalExpr, ScalarFunctionExpr};

#[derive(Debug, PartialEq, Eq, Hash)]
struct Guarded {
    is_and: bool,
    operands: [Arc<dyn PhysicalExpr>; 2],
}

pub(crate) fn guard(expr: Arc<dyn PhysicalExpr>) -> Result<Arc<dyn PhysicalExpr>> {
    let guarded = expr.transform_up(|expr| match expr.downcast_ref::<BinaryExpr>() {
        Some(both) if both.op().is_logic_operator() && can_fail(both.right())? => {
            let is_and = *both.op() == Operator::And;
            let operands = [both.left().clone(), both.right().clone()];
            Ok(Transformed::yes(Arc::new(Guarded { is_and, operands }) as _))
        }
        _ => Ok(Transformed::no(expr)),
    })?;
    Ok(guarded.data)
}

fn can_fail(expr: &Arc<dyn PhysicalExpr>) -> Result<bool> {
    expr.exists(|part| {
        let is_arithmetic = part
            .downcast_ref::<BinaryExpr>()
            .is_some_and(|part| part.op().is_numerical_operators());
        Ok(is_arithmetic || part.is::<CastExpr>() || part.is::<ScalarFunctionExpr>())
    })
}

impl PhysicalExpr for Guarded {
    fn data_type(&self, _: &Schema) -> Result<DataType> {
        Ok(DataType::Boolean)
    }

    fn nullable(&self, _: &Schema) -> Result<bool> {
        Ok(true)
    }

    fn evaluate(&self, batch: &RecordBatch) -> Result<ColumnarValue> {
        let left = self.operands[0]
            .evaluate(batch)?
            .into_array(batch.num_rows())?;
        let left = left.as_boolean();
        let mut undecided = if self.is_and {
            left.values().clone()
        } else {
            !left.values()
        };
        if let Some(nulls) = left.nulls() {
            undecided = &undecided | &!nulls.inner();
        }
        let right =
            self.operands[1].evaluate_selection(batch, &BooleanArray::new(undecided, None))?;
        let combine = if self.is_and { and_kleene } else { or_kleene };
        Ok(ColumnarValue::Array(Arc::new(combine(
            left,
            right.into_array(batch.num_rows())?.as_boolean(),
        )?)))
    }

    fn children(&self) -> Vec<&Arc<dyn PhysicalExpr>> {
        self.operands.iter().collect()
    }

    fn with_new_children(
        self: Arc<Self>,
        children: Vec<Arc<dyn PhysicalExpr>>,
    ) -> Result<Arc<dyn PhysicalExpr>> {
        Ok(Arc::new(Self {
            is_and: self.is_and,
            operands: [children[0].clone(), children[1].clone()],
        }))
    }

    fn fmt_sql(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl fmt::Display for Guarded {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "({} {} {})",
            self.operands[0],
            if self.is_and { "AND" } else { "OR" },
            self.operands[1]
        )
    }
}
