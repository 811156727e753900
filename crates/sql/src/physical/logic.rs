//! Makes `a and b` fail by `b` only for the rows that `a` leaves undecided, and likewise `or`.
//!
//! DataFusion picks those rows in some batches and not in others, so whether `x <> 0 and 1 / x > 2`
//! failed would depend on the batch size.

use std::sync::Arc;

use arrow::array::{Array, AsArray, BooleanArray, RecordBatch};
use arrow::compute::{and_kleene, or_kleene};
use datafusion::common::Result;
use datafusion::logical_expr::{ColumnarValue, Operator};
use datafusion::physical_expr::expressions::BinaryExpr;

use super::{Method, Node};

#[derive(Debug)]
struct Logic {
    is_and: bool,
    /// If so, it is first tried on all rows.
    is_right_cheap: bool,
}

pub(super) fn is_logic(expr: &Node) -> bool {
    expr.downcast_ref::<BinaryExpr>()
        .is_some_and(|both| both.op().is_logic_operator())
}

pub(super) fn method(expr: &Node, are_cheap: &[bool]) -> Option<Arc<dyn Method>> {
    let operator = expr.downcast_ref::<BinaryExpr>()?.op();
    operator.is_logic_operator().then(|| {
        Arc::new(Logic {
            is_and: *operator == Operator::And,
            is_right_cheap: are_cheap[1],
        }) as _
    })
}

impl Method for Logic {
    fn evaluate(&self, batch: &RecordBatch, operands: &[Node]) -> Result<ColumnarValue> {
        let rows = batch.num_rows();
        let left = operands[0].evaluate(batch)?.into_array(rows)?;
        let left = left.as_boolean();
        let mut undecided = if self.is_and {
            left.values().clone()
        } else {
            !left.values()
        };
        if let Some(nulls) = left.nulls() {
            undecided = &undecided | &!nulls.inner();
        }
        if undecided.count_set_bits() == 0 {
            return Ok(ColumnarValue::Array(Arc::new(left.clone())));
        }
        let of_all = self
            .is_right_cheap
            .then(|| operands[1].evaluate(batch).ok());
        let right = match of_all.flatten() {
            Some(right) => right,
            None => operands[1].evaluate_selection(batch, &BooleanArray::new(undecided, None))?,
        };
        let combine = if self.is_and { and_kleene } else { or_kleene };
        let both = combine(left, right.into_array(rows)?.as_boolean())?;
        Ok(ColumnarValue::Array(Arc::new(both)))
    }
}
